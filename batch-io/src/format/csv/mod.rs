//! CSV and TSV, as people save them.

mod header;
mod other_dialects;
mod reader;
mod row;
mod split;
mod writer;

pub use reader::{Csv, csv};
pub use writer::{CsvFormat, Quoting, to_csv};
