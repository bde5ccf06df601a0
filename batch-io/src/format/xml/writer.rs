//! Writes items as the child elements of an XML root.

use super::numbers::Plain;
use crate::{FileWriter, Format, Place, WriteError, write::encoding::is_utf16};
use quick_xml::se::{Serializer, Utf8Writer};
use serde::Serialize;
use std::path::Path;

/// Writes each item as an `element` inside `root`. A field renamed to `@name` is an attribute.
pub fn to_xml(path: impl AsRef<Path>, root: &str, element: &str) -> FileWriter<XmlFormat> {
    FileWriter::new(
        path,
        XmlFormat { root: root.to_owned(), element: element.to_owned(), attributes: String::new() },
    )
}

/// The format of [`to_xml`].
pub struct XmlFormat {
    root: String,
    element: String,
    attributes: String,
}

impl FileWriter<XmlFormat> {
    /// Writes in an encoding other than UTF-8. An item with a character that the encoding lacks is an `InvalidValue`.
    pub fn encoding(self, label: &str) -> Self {
        self.in_encoding(label)
    }

    /// Gives the root element this default namespace.
    pub fn namespace(mut self, uri: &str) -> Self {
        self.format.attributes = format!(" xmlns=\"{}\"", quick_xml::escape::escape(uri));
        self
    }
}

impl<I: Serialize> Format<I> for XmlFormat {
    fn start(&mut self, _: Option<&I>, at: Place, out: &mut Vec<u8>) -> Result<(), WriteError> {
        let Self { root, element, attributes } = self;
        for name in [&*root, &*element] {
            Serializer::with_root(&mut String::new(), Some(name)).map(drop).map_err(|error| {
                WriteError::of_code(format!("{name:?} cannot name an element: {error}"))
            })?;
        }
        let encoding = if is_utf16(at.encoding) { "UTF-16" } else { at.encoding.name() };
        out.extend(
            format!("<?xml version=\"1.0\" encoding=\"{encoding}\"?>\n<{root}{attributes}>\n")
                .bytes(),
        );
        Ok(())
    }

    fn encode(&mut self, items: &[I], _: Place, out: &mut Vec<u8>) -> Result<(), WriteError> {
        let start = out.len();
        for item in items {
            let mut text = Utf8Writer(&mut *out);
            let written = Serializer::with_root(&mut text, Some(&self.element))
                .and_then(|xml| item.serialize(Plain(xml)));
            written.map_err(|error| WriteError(error.into()))?;
            out.push(b'\n');
        }
        let is_control = |byte: u8| (byte < b' ') & (byte != b'\t') & (byte != b'\n');
        let has_noncharacter = memchr::memmem::find_iter(&out[start..], b"\xef\xbf")
            .any(|at| out[start + at + 2] >= 0xbe);
        if has_noncharacter
            || out[start..].iter().fold(false, |found, &byte| found | is_control(byte))
        {
            return Err(WriteError("it has a control character, which XML cannot hold".into()));
        }
        Ok(())
    }

    fn end(&mut self, _: Place, out: &mut Vec<u8>) -> Result<(), WriteError> {
        out.extend(format!("</{}>\n", self.root).bytes());
        Ok(())
    }
}
