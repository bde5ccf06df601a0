//! Rows whose columns are known at run time.
//! Formats and databases exchange values in them, without an allocation for each.

mod cell;
pub(crate) mod digits;
mod rows;
mod schema;

pub use cell::Cell;
pub use rows::{Row, Rows};
pub use schema::{Column, Kind, Schema};
