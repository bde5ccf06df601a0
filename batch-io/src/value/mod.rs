//! From text to a struct's fields and back, for every format. A decimal never passes through a float.

pub mod cells;
pub mod field;
pub mod members;
pub mod names;
pub mod row;
pub mod shape;
mod spelling;

use std::any::TypeId;

/// Whether `Unknown` is the type `T`. serde treats dates and decimals as plain text, so only their
/// type identifies them.
#[inline]
pub fn is<Unknown: ?Sized, T: 'static>() -> bool {
    typeid::of::<Unknown>() == TypeId::of::<T>()
}
