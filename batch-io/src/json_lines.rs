use crate::{FileWriter, Format, WriteError};
use serde::Serialize;
use std::path::Path;

/// Writes each item as one line of JSON. Decimals are strings, so that no reader rounds them.
pub fn to_json_lines(path: impl AsRef<Path>) -> FileWriter<JsonLines> {
    FileWriter::new(path, JsonLines)
}

/// The format of [`to_json_lines`].
pub struct JsonLines;

impl<I: Serialize> Format<I> for JsonLines {
    fn encode(&mut self, items: &[I], _: bool, out: &mut Vec<u8>) -> Result<(), WriteError> {
        for item in items {
            serde_json::to_writer(&mut *out, item).map_err(|error| WriteError(error.into()))?;
            out.push(b'\n');
        }
        Ok(())
    }
}
