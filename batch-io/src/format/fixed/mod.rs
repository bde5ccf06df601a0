//! Fixed-width files, in which each field has a fixed position in its line.

pub mod layout;
mod read;
mod write;

pub use {read::LineIn, write::LineOut};

use super::lines::end_only_line;
use crate::{
    FileReader, FileWriter, Format, LineFormat, Place, Text, WriteError,
    dialect::Dialect,
    error::Flaw,
    read::syntax::{Cut, LineSyntax, Parses, Syntax},
    write::encoding,
};

use std::path::Path;

/// Reads lines into a type with `#[derive(FixedWidth)]`.
pub fn fixed_width<T: FixedWidth>(path: impl AsRef<Path>) -> FileReader<Text<Fixed, T>> {
    FileReader::new(path, Text::new(Fixed::default()))
}

/// Writes items with `#[derive(FixedWidth)]`. A value that does not fit is an `InvalidValue`, and is never truncated.
pub fn to_fixed_width(path: impl AsRef<Path>) -> FileWriter<Fixed> {
    FileWriter::new(path, Fixed::default())
}

/// A record whose fields have fixed positions in a line. Implement it with `#[derive(FixedWidth)]`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not say where its fields are in a line",
    note = "give it `#[derive(FixedWidth)]`, and each field `#[fixed(width = ..)]` or `#[fixed(at = ..)]`"
)]
pub trait FixedWidth: Sized {
    /// The text that each line of this record type starts with.
    const TAG: &str;

    #[doc(hidden)]
    fn read(line: LineIn<'_>) -> Result<Self, Flaw>;

    #[doc(hidden)]
    fn write(&self, line: LineOut<'_>) -> Result<(), WriteError>;

    /// Formats the record as a line, for use as a title or a footer.
    fn to_line(&self) -> Result<String, WriteError> {
        self.to_line_in("utf-8")
    }

    /// Formats the record as a line, for a layout that counts bytes in an encoding other than UTF-8.
    fn to_line_in(&self, encoding: &str) -> Result<String, WriteError> {
        let (mut out, encoding) = (Vec::new(), encoding::named(encoding)?);
        self.write(LineOut::new(&mut out, &mut Default::default(), encoding))?;
        String::from_utf8(out).map_err(|error| WriteError(error.into()))
    }
}

/// The format of [`fixed_width`] and [`to_fixed_width`].
#[derive(Default)]
pub struct Fixed {
    offsets: Vec<usize>,
}

impl LineSyntax for Fixed {}
impl LineFormat for Fixed {}

impl Syntax for Fixed {
    fn replica(&self, _: &Dialect) -> Option<Self> {
        Some(Self { offsets: Vec::new() })
    }

    #[inline]
    fn cut(&mut self, text: &[u8], is_all: bool, _: &Dialect) -> Result<Cut, Flaw> {
        Ok(Cut::filled_line(text, is_all))
    }
}

impl<T: FixedWidth> Parses<T> for Fixed {
    #[inline]
    fn parse(&mut self, record: &[u8], dialect: &Dialect) -> Result<T, Flaw> {
        T::read(LineIn::new(record, &mut self.offsets, dialect)?)
    }
}

impl<I: FixedWidth> Format<I> for Fixed {
    fn encode(&mut self, items: &[I], at: Place, out: &mut Vec<u8>) -> Result<(), WriteError> {
        let mut cells = Default::default();
        for item in items {
            let start = out.len();
            item.write(LineOut::new(out, &mut cells, at.encoding))?;
            end_only_line(start, at, out)?;
        }
        Ok(())
    }
}
