//! Plain lines.

use crate::{
    FileReader, FileWriter, Format, LineFormat, Place, Text, WriteError,
    dialect::Dialect,
    error::Flaw,
    read::syntax::{Lines, Parses},
};
use std::{fmt::Display, io::Write, path::Path};

/// Reads each line, an empty one too, without its line break.
pub fn lines(path: impl AsRef<Path>) -> FileReader<Text<Lines, String>> {
    FileReader::new(path, Text::new(Lines))
}

/// Writes each item's `Display` as a line. An item whose text has a line break is an `InvalidValue`.
pub fn to_lines(path: impl AsRef<Path>) -> FileWriter<Lines> {
    FileWriter::new(path, Lines)
}

impl LineFormat for Lines {}

impl Parses<String> for Lines {
    #[inline]
    fn parse(&mut self, record: &[u8], dialect: &Dialect) -> Result<String, Flaw> {
        dialect.text(record).map(str::to_owned)
    }
}

impl<I: Display> Format<I> for Lines {
    fn encode(&mut self, items: &[I], at: Place, out: &mut Vec<u8>) -> Result<(), WriteError> {
        for item in items {
            let start = out.len();
            write!(out, "{item}").map_err(|error| WriteError(error.into()))?;
            end_only_line(start, at, out)?;
        }
        Ok(())
    }
}

/// Ends the record that began at `start`. Fails if the record contains a line break, which would split it in two.
#[inline]
pub fn end_only_line(start: usize, at: Place, out: &mut Vec<u8>) -> Result<(), WriteError> {
    if memchr::memchr2(b'\n', b'\r', &out[start..]).is_some() {
        return Err(WriteError("it has a line break, which this format cannot hold".into()));
    }
    at.end_line(out);
    Ok(())
}
