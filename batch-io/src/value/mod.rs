//! From text to a struct's fields and back, for every format. A decimal never passes through a float.

pub mod cells;
mod dates;
pub mod field;
pub mod members;
mod moment;
pub mod names;
mod numbers;
pub mod row;
pub mod shape;
mod times;

use std::any::TypeId;

/// The name under which serde_json passes a number with all its digits through serde, as a struct with one text field.
pub const JSON_NUMBER: &str = "$serde_json::private::Number";

/// Whether `Unknown` is the type `T`. serde treats dates and decimals as plain text, so only their
/// type identifies them.
#[inline]
pub fn is<Unknown: ?Sized, T: 'static>() -> bool {
    typeid::of::<Unknown>() == TypeId::of::<T>()
}
