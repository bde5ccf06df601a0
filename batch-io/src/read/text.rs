//! Reads one file of any text format.

use super::{
    Part,
    input::{Input, Prefix},
    parser::{Detached, SeenSoFar},
    records::{Next, Records, Span},
    slices::{Slice, unsliceable},
    syntax::Parses,
    trailer::{Control, Totals},
};
use crate::{
    ReadError,
    dialect::Dialect,
    error::{Flaw, cannot, shown},
};
use batch_core::{
    BoxError, Parser, Position, Record,
    fault::{self, NeedsSetting, Refusal},
    store::{DataFile, ExportFormat},
};
use serde::{Deserialize, Serialize};
use std::path::Path;

pub type OnLine = Box<dyn FnMut(&str) -> Result<(), BoxError> + Send>;
pub type OnHeader<S> = Box<dyn FnMut(&mut S, &[u8], &Dialect) -> Result<(), BoxError> + Send>;

/// Text in the syntax `S`, whose records become items of type `T`.
pub struct Text<S, T> {
    pub(crate) syntax: S,
    pub(super) on_skipped_line: Option<OnLine>,
    /// The header record's tag, and the callback that parses the record.
    pub(super) header: Option<(String, OnHeader<S>)>,
    pub(super) trailer: Option<Control<S, T>>,
    pub(super) slice: Option<Slice>,
    file: Option<Opened>,
}

struct Opened {
    input: Input,
    totals: Totals,

    /// Whether each record follows a line with its reject id, as in some replays.
    is_marked: bool,
    /// The line on which the last record began. `None` before the first record.
    last_line: Option<u64>,
}

#[derive(Serialize, Deserialize)]
struct Committed {
    prefix: Prefix,
    syntax: Position,
    totals: Totals,
}

pub fn made_longer(path: &Path) -> BoxError {
    Refusal(format!("the last committed record of {} has since been made longer", shown(path)))
        .into()
}

pub fn of_header(problem: BoxError, path: &Path) -> BoxError {
    match problem.downcast::<NeedsSetting>() {
        Ok(unclear) => {
            NeedsSetting { message: format!("{}: {unclear}", shown(path)), ..*unclear }.into()
        }
        Err(problem) if fault::is::<fault::Fatal>(&*problem) => problem,
        Err(problem) => cannot("read", path, fault::describe(&*problem)),
    }
}

const NOT_OPENED: &str = "the reader has not been opened";

impl<S: Parses<T>, T> Text<S, T> {
    pub(crate) fn new(syntax: S) -> Self {
        Self { syntax, on_skipped_line: None, header: None, trailer: None, slice: None, file: None }
    }

    /// Consumes everything above the first record. A restart does this too, so that the callbacks run in every run.
    pub(super) fn pass_header(
        &mut self,
        input: &mut Input,
        dialect: &Dialect,
    ) -> Result<(), BoxError> {
        let mut records = Records { syntax: &mut self.syntax, input, dialect };
        if dialect.is_replay {
            let length = records.syntax.start(records.input, dialect)?;
            records.consume(length);
            return Ok(());
        }
        for _ in 0..dialect.skip_lines {
            let Some(line) = records.line()? else { break };
            if let Some(on_line) = &mut self.on_skipped_line {
                on_line(dialect.text(records.text(line)).map_err(Flaw::of_file)?)?;
            }
            records.consume(line.taken);
        }
        while let Some(start) = dialect.comments.as_deref().filter(|_| S::HAS_LINES)
            && let Some(line) = records.line()?
            && records.text(line).starts_with(start.as_bytes())
        {
            records.consume(line.taken);
        }
        let end = records.syntax.start(records.input, dialect)? as u64 + records.input.offset();
        if let Some((tag, on_header)) = &mut self.header {
            let missing = || format!("it does not start with its header record, `{tag}`");
            let Next::Record(span) = records.next(false)? else { return Err(missing().into()) };
            let text = &records.input.unread()[..span.length];
            if !records.syntax.has_tag(text, tag) {
                return Err(missing().into());
            }
            on_header(records.syntax, text, dialect)?;
            records.consume(span.taken);
        }
        records.consume(end.saturating_sub(records.input.offset()) as usize);
        Ok(())
    }

    fn resume(
        &mut self,
        input: &mut Input,
        committed: &Committed,
        path: &Path,
    ) -> Result<(), BoxError> {
        input.resume_after(&committed.prefix)?;
        if S::HAS_LINES && !input.is_between_lines()? {
            return Err(made_longer(path));
        }
        self.syntax.restore(&committed.syntax)
    }

    /// Finds the next record. In a replay, a marker's reject id is passed to `record`. A trailer is
    /// checked and skipped.
    #[inline]
    pub(super) fn find(
        &mut self,
        record: &mut Record<'_>,
        dialect: &Dialect,
    ) -> Result<Option<Span>, ReadError> {
        let file = self.file.as_mut().ok_or_else(|| ReadError::Input(NOT_OPENED.into()))?;
        let trailer = self.trailer.as_ref().filter(|_| !dialect.is_replay);
        let mut records = Records { syntax: &mut self.syntax, input: &mut file.input, dialect };
        let mut expects_marker = file.is_marked;
        let problem = loop {
            match (records.next(expects_marker), trailer) {
                (Ok(Next::Record(span)), None) => return Ok(Some(span)),
                (Ok(Next::Record(_)), Some(_)) if file.totals.has_met_trailer => {
                    break "a record follows the trailer; remove it, or put it in a file of its own".into();
                }
                (Ok(Next::Record(span)), Some(trailer)) => {
                    let text = &records.input.unread()[..span.length];
                    if !records.syntax.has_tag(text, &trailer.tag) {
                        return Ok(Some(span));
                    }
                    if let Err(mismatch) =
                        trailer.check(records.syntax, text, &file.totals, dialect)
                    {
                        break mismatch;
                    }
                    file.totals.has_met_trailer = true;
                    records.consume(span.taken);
                }
                (Ok(Next::Marker(span)), _) => {
                    let reject_id =
                        &records.consume(span.taken)[ExportFormat::MARKER.len()..span.length];
                    record.reject_id(String::from_utf8_lossy(reject_id).into_owned());
                    expects_marker = false;
                }
                (Ok(Next::End), Some(trailer)) if !file.totals.has_met_trailer => {
                    break trailer.is_missing();
                }
                (Ok(Next::End), _) => return Ok(None),
                (Err(ReadError::Input(problem)), _) => break problem,
                (Err(other), _) => return Err(other),
            }
        };
        record.keep(&[], Some(records.input.line()));
        Err(ReadError::Input(match S::HAS_LINES || fault::is::<NeedsSetting>(&*problem) {
            true => problem,
            false => format!("after byte {}: {problem}", records.input.offset()).into(),
        }))
    }

    /// Finds the next record, unless that record is the trailer, has this tag or starts another reject.
    pub(super) fn find_other_than(
        &mut self,
        tag: &str,
        dialect: &Dialect,
    ) -> Result<Option<Span>, ReadError> {
        let Some(file) = &mut self.file else { return Ok(None) };
        let mut records = Records { syntax: &mut self.syntax, input: &mut file.input, dialect };
        let span = match (records.next(file.is_marked)?, &self.trailer) {
            (Next::Record(span), _) => span,
            // The file is truncated, so the current record may have lost some of its lines.
            (Next::End, Some(trailer)) if !dialect.is_replay && !file.totals.has_met_trailer => {
                return Err(ReadError::Input(trailer.is_missing()));
            }
            _ => return Ok(None),
        };
        let mut tags =
            std::iter::once(tag).chain(self.trailer.as_ref().map(|trailer| &*trailer.tag));
        Ok((!tags.any(|tag| records.syntax.has_tag(records.text(span), tag))).then_some(span))
    }

    /// The text and the first line number of the record that was found last.
    #[inline]
    pub(super) fn found(&self, span: Span) -> (&[u8], u64) {
        self.file
            .as_ref()
            .map_or((&[], 0), |file| (&file.input.unread()[..span.length], file.input.line()))
    }

    /// Parses and consumes the record that was found last.
    #[inline(always)]
    pub(super) fn take(&mut self, span: Span, dialect: &Dialect) -> Option<Result<T, ReadError>> {
        let file = self.file.as_mut()?;
        let text = &file.input.unread()[..span.length];
        let is_one_line = self.syntax.is_one_line(text);
        let item = match self.syntax.parse(text, dialect) {
            Ok(item) => item,
            Err(flaw) => return self.reject(flaw, span, dialect).map(Err),
        };
        file.last_line = Some(file.input.line());
        Records { syntax: &mut self.syntax, input: &mut file.input, dialect }
            .consume_record(span, is_one_line);
        if let Some(trailer) = &self.trailer
            && let Err(overflow) = trailer.add(&mut file.totals, Some(&item))
        {
            return Some(Err(ReadError::Input(overflow)));
        }
        Some(Ok(item))
    }

    #[cold]
    fn reject(&mut self, mut flaw: Flaw, span: Span, dialect: &Dialect) -> Option<ReadError> {
        let file = self.file.as_mut()?;
        let mut records = Records { syntax: &mut self.syntax, input: &mut file.input, dialect };
        let line = records.input.line();
        match file.last_line.replace(line) {
            None if flaw.may_be_skipped() => match records.judge_first::<T>(
                span,
                flaw,
                self.slice.is_none(),
                self.trailer.as_ref().map(|trailer| &*trailer.tag),
            ) {
                Ok(judged) => flaw = judged,
                Err(unreadable) => return Some(ReadError::Input(unreadable)),
            },
            Some(last) if last == line => {
                flaw = flaw.within(format_args!("after byte {}", records.input.offset()))
            }
            _ => {}
        }
        let error = flaw.in_record(Some(line), records.text(span));
        records.consume(span.taken);
        let counted =
            self.trailer.as_ref().map_or(Ok(()), |trailer| trailer.add(&mut file.totals, None));
        Some(counted.map_or_else(ReadError::Input, |()| error))
    }
}

impl<S: Parses<T>, T: Send + 'static> Part for Text<S, T> {
    type Item = T;
    const SHARES_LINES: bool = !S::HAS_LINES;

    fn open(
        &mut self,
        path: &Path,
        from: Option<&Position>,
        dialect: &mut Dialect,
    ) -> Result<(), BoxError> {
        let committed = from.map(Position::parse::<Committed>).transpose()?;
        let mut input = Input::open(path, dialect.encoding, S::DECLARATION)?;
        dialect.is_transcoded = input.encoding != encoding_rs::UTF_8;
        let passed = self.pass_header(&mut input, dialect);
        if let Some(slice) = self.slice.as_ref().filter(|_| !dialect.is_replay) {
            if self.trailer.is_some() {
                return Err(unsliceable("a file with a trailer"));
            }
            slice.narrow(&mut input, path, dialect)?;
        }
        // Check for changes before reporting a bad header, so that a changed file is always refused as changed.
        if let Some(committed) = &committed {
            self.resume(&mut input, committed, path)?;
        }
        passed.map_err(|problem| of_header(problem, path))?;
        let last_line = (committed.is_some() || dialect.is_replay).then_some(0);
        let totals = self
            .trailer
            .as_ref()
            .map(|trailer| trailer.start(committed.map(|committed| committed.totals)));
        let totals = totals.transpose()?.unwrap_or_default();
        let is_marked = dialect.is_replay && self.syntax.export_format() == ExportFormat::Marked;
        self.file = Some(Opened { input, totals, is_marked, last_line });
        Ok(())
    }

    #[inline(always)]
    fn read(&mut self, record: &mut Record<'_>, dialect: &Dialect) -> Option<Result<T, ReadError>> {
        let span = match self.find(record, dialect) {
            Ok(span) => span?,
            Err(error) => return Some(Err(error)),
        };
        let (text, line) = self.found(span);
        record.keep(text, Some(line));
        if dialect.is_replay
            && let Some(reject_id) = self.syntax.reject_id()
        {
            record.reject_id(reject_id);
        }
        self.take(span, dialect)
    }

    /// There is no separate parser until the first record has been read, since the first records show whether this is
    /// the right file. There is none with a trailer either, since the trailer's sums need every item.
    fn parser(&self, dialect: &Dialect, so_far: &SeenSoFar) -> Option<Box<dyn Parser<T>>> {
        self.file.as_ref()?.last_line.filter(|_| self.trailer.is_none())?;
        let (syntax, so_far) = (self.syntax.replica(dialect)?, so_far.clone());
        Some(Box::new(Detached { syntax, dialect: dialect.clone(), so_far, line: Vec::new() }))
    }

    fn cut(&mut self, record: &mut Record<'_>, dialect: &Dialect) -> Option<Result<(), ReadError>> {
        self.find(record, dialect).transpose().map(|span| {
            let (span, Some(file)) = (span?, &mut self.file) else { return Ok(()) };
            let mut records = Records { syntax: &mut self.syntax, input: &mut file.input, dialect };
            record.keep(records.text(span), Some(records.input.line()));
            records.consume_record(span, records.syntax.is_one_line(records.text(span)));
            Ok(())
        })
    }

    fn position(&mut self) -> Result<Position, BoxError> {
        let Opened { input, totals, .. } = self.file.as_mut().ok_or(NOT_OPENED)?;
        Position::of(&Committed {
            prefix: input.prefix(),
            syntax: self.syntax.state()?,
            totals: totals.clone(),
        })
    }

    fn progress(&self) -> Option<f64> {
        self.file.as_ref()?.input.progress()
    }

    fn starts_with(
        &self,
        path: &Path,
        other: &Position,
        dialect: &Dialect,
    ) -> Result<bool, BoxError> {
        let Ok(other) = other.parse::<Committed>() else { return Ok(false) };
        let mut input = Input::open(path, dialect.encoding, S::DECLARATION)?;
        if let Some(slice) = &self.slice {
            slice.narrow(&mut input, path, dialect)?;
        }
        input.starts_with(&other.prefix)
    }

    fn export_format(&self) -> Option<ExportFormat> {
        Some(self.syntax.export_format())
    }

    fn file(&self) -> Option<DataFile> {
        self.file.as_ref()?.input.file()
    }
}
