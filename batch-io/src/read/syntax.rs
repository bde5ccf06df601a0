//! The traits that a text format implements, so that [`Text`](super::Text) can read it.

use super::input::{Declaration, Input, UNDECLARED};
use crate::{dialect::Dialect, error::Flaw};
use batch_core::{BoxError, Position, store::ExportFormat};

/// What a syntax has found at the start of the unread text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cut {
    /// A record of `length` bytes. `taken` is its length including its line break.
    Record { length: usize, taken: usize },
    /// This many bytes that are not part of a record, such as a blank line.
    Gap(usize),
    /// More text is needed to decide.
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

/// Whether the text is only whitespace or Ctrl-Z, with which old programs end a file.
#[inline]
pub fn is_blank(text: &[u8]) -> bool {
    text.iter().all(|byte| byte.is_ascii_whitespace() || *byte == 0x1a)
}

/// Finds where records end.
pub trait Syntax: Sized + Send + 'static {
    /// Whether records end at line breaks, so that two records never share a line.
    const HAS_LINES: bool = true;

    const DECLARATION: Declaration = UNDECLARED;

    /// Inspects the start of a file without consuming it, and returns the length of the header.
    fn start(&mut self, _: &mut Input, _: &Dialect) -> Result<usize, BoxError> {
        Ok(0)
    }

    /// Finds what `text` starts with; `text` is never empty. A gap is consumed at once, but the
    /// same record may be passed in again.
    fn cut(&mut self, text: &[u8], is_all: bool, dialect: &Dialect) -> Result<Cut, Flaw>;

    /// A copy of the syntax that parses single records on another thread. `None` if records depend on earlier records.
    fn replica(&self, _: &Dialect) -> Option<Self> {
        None
    }

    /// Fails if the file may not end here.
    fn finish(&self, _: &Dialect) -> Result<(), Flaw> {
        Ok(())
    }

    /// The state that the checkpoint keeps, so that a restart can continue from here.
    fn state(&self) -> Result<Position, BoxError> {
        Ok(Position::default())
    }

    fn restore(&mut self, _state: &Position) -> Result<(), BoxError> {
        Ok(())
    }

    /// Whether the record that `cut` last found is known to contain no line break.
    #[inline]
    fn is_one_line(&self, _record: &[u8]) -> bool {
        Self::HAS_LINES
    }

    /// Whether the record that `cut` last found has this tag.
    fn has_tag(&self, record: &[u8], tag: &str) -> bool {
        record.starts_with(tag.as_bytes())
    }

    fn export_format(&self) -> ExportFormat {
        ExportFormat::Marked
    }

    /// In a replay of an exported table, the reject id of the record that `cut` last found.
    fn reject_id(&self) -> Option<String> {
        None
    }
}

/// A syntax whose records are lines.
pub trait LineSyntax: Syntax {}

/// Parses the record that `cut` last found into a `T`.
pub trait Parses<T>: Syntax {
    fn parse(&mut self, record: &[u8], dialect: &Dialect) -> Result<T, Flaw>;

    /// Parses a header or trailer record, which starts with a tag and has its own layout.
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
