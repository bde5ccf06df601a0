//! The file, Kafka and HTTP readers and writers of batch.
//!
//! `read` and `write` hold all that formats share: positions, compression, encoding and publishing.
//! `value` turns text into fields and back. A module of `format` adds only its own syntax.
//!
//! Programs depend on `batch-dsl`, which re-exports this crate and shows it at work.

#![cfg_attr(
    not(all(feature = "csv", feature = "parquet", feature = "xml")),
    allow(dead_code, unused_imports, reason = "each format uses only a part of what they share")
)]

mod chores;
mod compression;
mod disk;
mod error;
mod format;
#[cfg(feature = "http")]
pub mod http;
#[cfg(feature = "kafka")]
pub mod kafka;
mod moving;
mod read;
mod value;
mod write;

pub use chores::{Chore, delete_old_files, run_program};
pub use error::{ReadError, WriteError};
pub use format::*;
pub use moving::move_file;
pub use read::{
    DateOrder, DecimalMark, FileReader, Files, RecordsFrom, Slice, Slices, Text, Trailer, files,
};
pub use write::{FileWriter, Format, LineFormat, Place};

pub use {chrono, rust_decimal};
