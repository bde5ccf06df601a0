//! CSV, as people save it.

mod dialect;
mod header;
mod reader;
mod row;
mod spelling;
mod split;
mod writer;

pub use dialect::{DateOrder, DecimalMark};
pub use reader::{Csv, csv};
pub use writer::{CsvFormat, to_csv};
