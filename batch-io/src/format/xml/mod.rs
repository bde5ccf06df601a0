//! XML with a repeated element. No entity of a DTD is ever expanded.

mod reader;
mod tree;
mod value;
mod writer;

pub use reader::{Xml, xml};
pub use writer::{XmlFormat, to_xml};
