//! The file readers and writers of batch, a feature for each format.
//!
//! Programs depend on `batch-dsl`, which re-exports this crate and shows it at work.

mod chores;
#[cfg(feature = "csv")]
mod csv;
mod error;
#[cfg(feature = "csv")]
mod input;
#[cfg(feature = "json")]
mod json_lines;
mod output;

pub use chores::{Chore, delete_old_files, move_file, run_program};
#[cfg(feature = "csv")]
pub use csv::{Csv, CsvFormat, DateOrder, DecimalMark, csv, to_csv};
pub use error::{ReadError, WriteError};
#[cfg(feature = "json")]
pub use json_lines::{JsonLines, to_json_lines};
pub use output::{FileWriter, Format};
