//! Parquet, with flat columns.

mod column;
mod draft;
mod reader;
mod schema;
mod writer;

pub use reader::parquet;
pub use writer::{ParquetFormat, to_parquet};
