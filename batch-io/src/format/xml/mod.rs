//! XML files in which each record is a repeated element. Entities that a DTD defines are never expanded.

mod numbers;
mod reader;
mod tree;
mod value;
mod writer;

pub use reader::{Xml, xml};
pub use writer::{XmlFormat, to_xml};
