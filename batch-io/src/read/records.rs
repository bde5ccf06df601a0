//! Moves through a text file from one record to the next.

use super::{
    input::Input,
    syntax::{Cut, Parses, Syntax},
};
use crate::{
    ReadError,
    dialect::Dialect,
    error::{Flaw, Problem},
};
use batch_core::{BoxError, store::ExportFormat};

/// If this many records at the start of a file all lack the item's structure, it is taken to be the wrong file.
const MISFITS: usize = 10;

/// How much of a file is searched for a good record, if its first record is bad.
const BYTES_JUDGED: usize = 4 << 20;

/// The next unconsumed record: `length` is its size without the line break, and `taken` its size with the line break.
#[derive(Clone, Copy)]
pub struct Span {
    pub length: usize,
    pub taken: usize,
}

pub enum Next {
    Record(Span),
    /// In a replay, the line that gives the id of the following reject.
    Marker(Span),
    End,
}

pub struct Records<'a, S> {
    pub syntax: &'a mut S,
    pub input: &'a mut Input,
    pub dialect: &'a Dialect,
}

impl<S: Syntax> Records<'_, S> {
    /// Finds the next record, and consumes the comments and gaps before it.
    #[inline]
    pub fn next(&mut self, expects_marker: bool) -> Result<Next, ReadError> {
        let comments =
            self.dialect.comments.as_deref().filter(|_| S::HAS_LINES && !self.dialect.is_replay);
        let ignored = if expects_marker { Some(ExportFormat::MARKER) } else { comments };
        loop {
            let (text, is_all) = (self.input.unread(), self.input.has_ended());
            let line = ignored.and_then(|start| line_with(start, text, is_all));
            let cut = match line {
                _ if text.is_empty() && is_all => {
                    return self.syntax.finish(self.dialect).map(|()| Next::End).map_err(of_file);
                }
                _ if text.is_empty() => Cut::More,
                Some(Cut::Record { taken, .. }) if !expects_marker => Cut::Gap(taken),
                Some(cut) => cut,
                None => self.syntax.cut(text, is_all, self.dialect).map_err(of_file)?,
            };
            match cut {
                Cut::Record { length, taken } => {
                    self.dialect.check_size(length).map_err(of_file)?;
                    let span = Span { length, taken };
                    return Ok(if line.is_some() {
                        Next::Marker(span)
                    } else {
                        Next::Record(span)
                    });
                }
                Cut::Gap(length) => _ = self.consume(length),
                Cut::More if is_all => return Err(ReadError::Input(CUT_SHORT.into())),
                Cut::More => self.read_more().map_err(ReadError::Input)?,
            }
        }
    }

    fn read_more(&mut self) -> Result<(), BoxError> {
        // The last one or two bytes may be a line break, which does not count towards the record's size.
        self.dialect.check_size(self.input.unread().len().saturating_sub(2))?;
        self.input.read_more()
    }

    #[inline]
    pub fn text(&self, span: Span) -> &[u8] {
        &self.input.unread()[..span.length]
    }

    #[inline]
    pub fn consume(&mut self, length: usize) -> &[u8] {
        self.consume_with(length, None)
    }

    #[inline]
    pub fn consume_record(&mut self, span: Span, is_one_line: bool) {
        self.consume_with(span.taken, is_one_line.then_some((span.taken > span.length).into()));
    }

    #[inline]
    fn consume_with(&mut self, length: usize, breaks: Option<u64>) -> &[u8] {
        let consumed = self.input.consume(length, breaks);
        if self.dialect.is_transcoded
            && !(consumed.is_ascii()
                && self.dialect.encoding.is_some_and(|named| named.is_ascii_compatible()))
        {
            self.dialect.note(|seen| seen.decoded_text = true);
        }
        consumed
    }

    /// Finds the next line of text, regardless of the format's syntax.
    pub fn line(&mut self) -> Result<Option<Span>, BoxError> {
        loop {
            match Cut::line(self.input.unread(), self.input.has_ended()) {
                Cut::Record { length, taken } => {
                    return Ok((taken > 0).then_some(Span { length, taken }));
                }
                _ => self.read_more()?,
            }
        }
    }

    /// Called when a file's first record is bad. The error becomes an error of the whole file if the next records all lack
    /// the item's structure, or if `is_whole_file` and no record at all can be read.
    #[cold]
    pub fn judge_first<T>(
        &mut self,
        first: Span,
        flaw: Flaw,
        is_whole_file: bool,
        trailer: Option<&str>,
    ) -> Result<Flaw, BoxError>
    where
        S: Parses<T>,
    {
        let (state, seen) = (self.syntax.state()?, self.dialect.seen.get());
        let (mut bad, mut misfits, mut offset) = (1, usize::from(flaw.is_of_layout()), first.taken);
        let comments = self.dialect.comments.as_deref().filter(|_| S::HAS_LINES);
        let is_all_bad = loop {
            let (text, is_all) = (&self.input.unread()[offset..], self.input.has_ended());
            let cut = match comments.and_then(|start| line_with(start, text, is_all)) {
                _ if text.is_empty() && is_all => break true,
                _ if text.is_empty() => Ok(Cut::More),
                Some(Cut::Record { taken, .. }) => Ok(Cut::Gap(taken)),
                Some(cut) => Ok(cut),
                None => self.syntax.cut(text, is_all, self.dialect),
            };
            match cut {
                Ok(Cut::Gap(length)) => offset += length,
                Ok(Cut::Record { length, taken })
                    if trailer.is_some_and(|tag| self.syntax.has_tag(&text[..length], tag)) =>
                {
                    offset += taken
                }
                Ok(Cut::Record { length, taken }) => {
                    match self.syntax.parse(&text[..length], self.dialect) {
                        Err(flaw) if flaw.may_be_skipped() => {
                            misfits += usize::from(misfits == bad && flaw.is_of_layout());
                            (bad, offset) = (bad + 1, offset + taken);
                        }
                        _ => break false,
                    }
                }
                Ok(Cut::More)
                    if !is_all && self.input.unread().len() < BYTES_JUDGED.max(first.taken * 2) =>
                {
                    self.input.read_more()?
                }
                _ => break false,
            }
        };
        self.syntax.restore(&state)?;
        self.dialect.seen.set(seen);
        Ok(match () {
        () if misfits >= MISFITS => Problem::File(format!(
            "{flaw}\nNone of the first {MISFITS} records fits; check that this is the right file, in the right format."
        )).into(),
        () if is_all_bad && is_whole_file && bad > 1 => flaw.in_all_records(bad),
        () => flaw,
    })
    }
}

pub const CUT_SHORT: &str =
    "the file ends half-way; get the whole file, or close what is open here";

fn line_with(start: &str, text: &[u8], is_all: bool) -> Option<Cut> {
    let may_become_one = !is_all && start.as_bytes().starts_with(text);
    (text.starts_with(start.as_bytes()) || may_become_one).then(|| Cut::line(text, is_all))
}

fn of_file(flaw: impl Into<Flaw>) -> ReadError {
    ReadError::Input(flaw.into().of_file())
}
