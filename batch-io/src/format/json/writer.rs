//! Writes items as JSON Lines or as one JSON array.

use super::JsonLines;
use crate::{
    FileWriter, Format, LineFormat, Place, WriteError,
    value::cells::{Cells, Sink},
};
use batch_core::row::Cell;
use serde::Serialize;
use std::path::Path;

/// Writes each item as one line of JSON. Decimals are strings, so that no reader rounds them.
pub fn to_json_lines(path: impl AsRef<Path>) -> FileWriter<JsonLines> {
    FileWriter::new(path, JsonLines::default())
}

/// Writes one JSON array, with an item a line. Decimals are strings, so that no reader rounds them.
pub fn to_json(path: impl AsRef<Path>) -> FileWriter<JsonArrayFormat> {
    FileWriter::new(path, JsonArrayFormat)
}

/// The format of [`to_json`].
pub struct JsonArrayFormat;

impl LineFormat for JsonLines {}

impl<I: Serialize> Format<I> for JsonLines {
    fn encode(&mut self, items: &[I], at: Place, out: &mut Vec<u8>) -> Result<(), WriteError> {
        items.iter().try_for_each(|item| write(item, out).map(|()| at.end_line(out)))
    }
}

impl<I: Serialize> Format<I> for JsonArrayFormat {
    fn start(&mut self, _: Option<&I>, _: Place, out: &mut Vec<u8>) -> Result<(), WriteError> {
        out.push(b'[');
        Ok(())
    }

    fn encode(&mut self, items: &[I], at: Place, out: &mut Vec<u8>) -> Result<(), WriteError> {
        (at.items_before..).zip(items).try_for_each(|(index, item)| {
            out.extend_from_slice(if index == 0 { b"\n" } else { b",\n" });
            write(item, out)
        })
    }

    fn end(&mut self, at: Place, out: &mut Vec<u8>) -> Result<(), WriteError> {
        out.extend_from_slice(if at.items_before == 0 { b"]\n" } else { b"\n]\n" });
        Ok(())
    }
}

#[inline]
pub fn write(item: &impl Serialize, out: &mut Vec<u8>) -> Result<(), WriteError> {
    let mut has_null = false;
    let mut json = serde_json::Serializer::with_formatter(out, NotesNull(&mut has_null));
    item.serialize(&mut json).map_err(|error| WriteError(error.into()))?;
    if has_null { Cells::default().split(item, &mut FiniteOnly) } else { Ok(()) }
}

struct NotesNull<'a>(&'a mut bool);

impl serde_json::ser::Formatter for NotesNull<'_> {
    #[inline]
    fn write_null<W: ?Sized + std::io::Write>(&mut self, out: &mut W) -> std::io::Result<()> {
        *self.0 = true;
        out.write_all(b"null")
    }

    /// Removes the line breaks from a `RawValue`. That is safe, because a line break in JSON can only be whitespace.
    fn write_raw_fragment<W: ?Sized + std::io::Write>(
        &mut self,
        out: &mut W,
        text: &str,
    ) -> std::io::Result<()> {
        text.split(['\r', '\n']).try_for_each(|line| out.write_all(line.as_bytes()))
    }
}

/// Rejects NaN and infinity, which serde_json would silently write as `null`.
struct FiniteOnly;

impl Sink for FiniteOnly {
    const WANTS_ONLY_NUMBERS: bool = true;

    #[inline]
    fn take(&mut self, name: Option<&str>, cell: Cell<'_>) -> Result<(), WriteError> {
        let number: f64 = match cell {
            Cell::Single(number) if !number.is_finite() => number.into(),
            Cell::Double(number) if !number.is_finite() => number,
            _ => return Ok(()),
        };
        let name = name.filter(|name| !name.is_empty()).map(|name| format!("`{name}`: "));
        Err(WriteError(format!("{}JSON has no {number}", name.unwrap_or_default()).into()))
    }
}
