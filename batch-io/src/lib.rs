//! The file, Kafka and HTTP readers and writers of batch.
//!
//! `read` and `write` hold what all formats share: positions, compression, encoding and publishing. `value` turns text
//! into fields and back. A module of `format` adds only its own syntax.
//!
//! Programs depend on `batch-dsl`, which re-exports this crate and has the examples.

#![cfg_attr(
    not(all(feature = "csv", feature = "parquet", feature = "xml")),
    allow(dead_code, unused_imports, reason = "each format uses only a part of what they share")
)]

mod chores;
mod compression;
mod dialect;

mod error;
mod export;
mod file_names;
mod format;
mod gzip;
#[cfg(feature = "http")]
pub mod http;
#[cfg(feature = "kafka")]
pub mod kafka;
mod moving;
mod offset;
mod read;
mod value;
mod write;

pub use chores::{Chore, delete_old_files, run_program};
pub use dialect::{DateOrder, DecimalMark};
pub use error::{ReadError, WriteError};
#[cfg(feature = "csv")]
pub use format::{Csv, CsvFormat, Quoting, csv, to_csv};
pub use format::{Fixed, FixedWidth, Lines, fixed_width, lines, to_fixed_width, to_lines};
#[cfg(feature = "json")]
pub use format::{InputFormat, Tabular, tabular};
#[cfg(feature = "json")]
pub use format::{JsonArray, JsonArrayFormat, JsonLines, json, json_lines, to_json, to_json_lines};
#[cfg(feature = "parquet")]
pub use format::{ParquetFormat, parquet, to_parquet};
#[cfg(feature = "xml")]
pub use format::{Xml, XmlFormat, to_xml, xml};
pub use moving::move_file;
pub use read::{FileReader, Files, RecordsFrom, Slice, Slices, Text, Trailer, files};
pub use write::{FileWriter, Format, LineFormat, Place};

pub use {chrono, rust_decimal};

/// What `#[derive(FixedWidth)]` and our other crates need. It may change in any version.
#[doc(hidden)]
pub mod __private {
    pub use crate::export::{export_entry, export_heading, guard_formulas, unguarded};
    pub mod fixed {
        pub use crate::{
            error::Flaw,
            format::fixed::{
                LineIn, LineOut,
                layout::{Layout, Slot, tags_differ},
            },
        };
    }
}
