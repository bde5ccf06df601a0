//! What a text format adds to [`Text`](super::Text).

use super::input::{Declaration, Input, UNDECLARED};
use crate::{dialect::Dialect, error::Flaw};
use batch_core::{BoxError, Position, store::ExportFormat};

/// What some text starts with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cut {
    /// A record of `length` bytes, which with its line break take up `taken`.
    Record { length: usize, taken: usize },
    /// So many bytes that are no record.
    Gap(usize),
    /// There is too little to tell.
    More,
}

impl Cut {
    /// The first line, which may be empty.
    #[inline]
    pub fn line(text: &[u8], is_all: bool) -> Self {
        let length = memchr::memchr2(b'\n', b'\r', text).unwrap_or(text.len());
        match text[length..] {
            [] | [b'\r'] if !is_all => Self::More,
            [b'\r', b'\n', ..] => Self::Record { length, taken: length + 2 },
            _ => Self::Record { length, taken: text.len().min(length + 1) },
        }
    }

    /// The first line, which is a gap if it is blank.
    #[inline]
    pub fn filled_line(text: &[u8], is_all: bool) -> Self {
        match Self::line(text, is_all) {
            Self::Record { length, taken } if is_blank(&text[..length]) => Self::Gap(taken),
            other => other,
        }
    }
}

/// Old programs end a file with Ctrl-Z.
#[inline]
pub fn is_blank(text: &[u8]) -> bool {
    text.iter().all(|byte| byte.is_ascii_whitespace() || *byte == 0x1a)
}

/// Finds where records end.
pub trait Syntax: Sized + Send + 'static {
    /// Whether each record has lines of its own.
    const HAS_LINES: bool = true;

    const DECLARATION: Declaration = UNDECLARED;

    /// Looks at a file's start, consumes nothing, and returns how much of it is a header.
    fn start(&mut self, _: &mut Input, _: &Dialect) -> Result<usize, BoxError> {
        Ok(0)
    }

    /// `text` is not empty. A gap is consumed, while a record may be cut again.
    fn cut(&mut self, text: &[u8], is_all: bool, dialect: &Dialect) -> Result<Cut, Flaw>;

    /// Another that parses single records of this file, if records do not depend on those before.
    fn replica(&self, _: &Dialect) -> Option<Self> {
        None
    }

    /// Fails if the file may not end here.
    fn finish(&self, _: &Dialect) -> Result<(), Flaw> {
        Ok(())
    }

    /// What it must know to go on from here.
    fn state(&self) -> Result<Position, BoxError> {
        Ok(Position::default())
    }

    fn restore(&mut self, _state: &Position) -> Result<(), BoxError> {
        Ok(())
    }

    /// Whether the record, which was the last to be cut, is known to have no line break in it.
    #[inline]
    fn is_one_line(&self, _record: &[u8]) -> bool {
        Self::HAS_LINES
    }

    /// Whether that record is of this type.
    fn has_tag(&self, record: &[u8], tag: &str) -> bool {
        record.starts_with(tag.as_bytes())
    }

    fn export_format(&self) -> ExportFormat {
        ExportFormat::Marked
    }

    /// In a replay of a table, the reject id of the last record cut.
    fn reject_id(&self) -> Option<String> {
        None
    }
}

/// A syntax whose records are lines.
pub trait LineSyntax: Syntax {}

/// Makes a `T` of the record that was the last to be cut.
pub trait Parses<T>: Syntax {
    fn parse(&mut self, record: &[u8], dialect: &Dialect) -> Result<T, Flaw>;

    /// The same for a header or trailer, which has its tag and a layout of its own.
    fn parse_tagged(&mut self, record: &[u8], dialect: &Dialect) -> Result<T, Flaw> {
        self.parse(record, dialect)
    }
}

/// The format of [`lines`](crate::lines) and [`to_lines`](crate::to_lines).
pub struct Lines;

impl LineSyntax for Lines {}

impl Syntax for Lines {
    #[inline]
    fn cut(&mut self, text: &[u8], is_all: bool, _: &Dialect) -> Result<Cut, Flaw> {
        Ok(Cut::line(text, is_all))
    }
}
