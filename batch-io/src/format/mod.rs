//! The file formats. Each module adds only its format's syntax to the shared reader and writer.

#[cfg(feature = "csv")]
mod csv;
pub(crate) mod fixed;
#[cfg(feature = "json")]
pub(crate) mod json;
mod lines;
#[cfg(feature = "parquet")]
mod parquet;
#[cfg(feature = "json")]
mod tabular;
#[cfg(feature = "xml")]
mod xml;

#[cfg(feature = "csv")]
pub use self::csv::{Csv, CsvFormat, Quoting, csv, to_csv};
#[cfg(feature = "json")]
pub use self::json::{
    JsonArray, JsonArrayFormat, JsonLines, json, json_lines, to_json, to_json_lines,
};
#[cfg(feature = "parquet")]
pub use self::parquet::{ParquetFormat, parquet, to_parquet};

pub use crate::read::syntax::Lines;
pub use fixed::{Fixed, FixedWidth, fixed_width, to_fixed_width};
pub use lines::{lines, to_lines};
#[cfg(feature = "json")]
pub use tabular::{InputFormat, Tabular, tabular};
#[cfg(feature = "xml")]
pub use xml::{Xml, XmlFormat, to_xml, xml};
