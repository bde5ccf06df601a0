//! Records that take several lines.

use super::{Part, Text, syntax::Parses, text::made_longer};
use crate::{ReadError, dialect::Dialect};
use batch_core::{
    BoxError, Position, Record,
    fault::ParseError,
    store::{DataFile, ExportFormat},
};
use std::path::Path;

/// Reads text whose records have several lines. A record runs from a line with a given tag up to the next such line.
pub struct RecordsFrom<S, T> {
    pub(super) lines: Text<S, T>,
    pub(super) tag: String,
    pub(super) raw: Vec<u8>,
}

impl<S: Parses<T>, T: Send + 'static> Part for RecordsFrom<S, T> {
    type Item = Vec<T>;

    fn open(
        &mut self,
        path: &Path,
        from: Option<&Position>,
        dialect: &mut Dialect,
    ) -> Result<(), BoxError> {
        if self.lines.slice.is_some() {
            return Err(super::slices::unsliceable("records of several lines"));
        }
        self.lines.open(path, from, dialect)?;
        let goes_on =
            from.is_some() && matches!(self.lines.find_other_than(&self.tag, dialect), Ok(Some(_)));
        if goes_on { Err(made_longer(path)) } else { Ok(()) }
    }

    fn read(
        &mut self,
        record: &mut Record<'_>,
        dialect: &Dialect,
    ) -> Option<Result<Vec<T>, ReadError>> {
        self.gather(record, dialect).transpose()
    }

    fn position(&mut self) -> Result<Position, BoxError> {
        self.lines.position()
    }

    fn progress(&self) -> Option<f64> {
        self.lines.progress()
    }

    fn starts_with(
        &self,
        path: &Path,
        other: &Position,
        dialect: &Dialect,
    ) -> Result<bool, BoxError> {
        self.lines.starts_with(path, other, dialect)
    }

    /// These rejects cannot be exported as a table, because a table needs a reject id on every line.
    fn export_format(&self) -> Option<ExportFormat> {
        self.lines.export_format().filter(|format| *format == ExportFormat::Marked)
    }

    fn file(&self) -> Option<DataFile> {
        self.lines.file()
    }
}

impl<S: Parses<T>, T> RecordsFrom<S, T> {
    /// Reads one record's lines. Only the tags decide where the record ends, so a bad line affects only its own record.
    fn gather(
        &mut self,
        record: &mut Record<'_>,
        dialect: &Dialect,
    ) -> Result<Option<Vec<T>>, ReadError> {
        let Self { lines, tag, raw } = self;
        let Some(mut span) = lines.find(record, dialect)? else { return Ok(None) };
        let (text, first_line) = lines.found(span);
        let mut problem = (!lines.syntax.has_tag(text, tag))
            .then(|| format!("it does not start with a line `{tag}`"));
        let mut items = Vec::new();
        raw.clear();
        let mut take_lines = || loop {
            let (text, line) = lines.found(span);
            raw.extend_from_slice(text);
            dialect
                .check_size(raw.len())
                .map_err(|too_large| ReadError::Input(too_large.into()))?;
            match lines.take(span, dialect).transpose() {
                Ok(item) => items.extend(item),
                Err(ReadError::Record(bad)) => {
                    _ = problem.get_or_insert_with(|| format!("line {line}: {bad}"))
                }
                Err(of_file) => return Err(of_file),
            }
            let Some(next) = lines.find_other_than(tag, dialect)? else { return Ok(()) };
            raw.push(b'\n');
            span = next;
        };
        let taken = take_lines();
        record.keep(raw, Some(first_line));
        taken?;
        problem.map_or(Ok(Some(items)), |problem| {
            Err(ParseError::new(problem, Some(first_line), &raw[..]).into())
        })
    }
}
