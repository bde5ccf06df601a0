//! Puts an error into words, with its place: as a reject, or as the step's failure.

use super::{
    chunk::{Chunk, Skip},
    env::StepEnv,
    error::StageError,
};
use crate::{
    fault::{self, ConstraintViolation, DynError, InvalidValue, ParseError},
    store::{Failure, Phase, Reject, Remedy, checkpoint::place},
};
use std::any::Any;

#[derive(Clone, Copy)]
pub(crate) struct Describer<'a> {
    pub(super) step: &'a StepEnv,
    pub(super) chunk: &'a Chunk,
}

impl<'a> Describer<'a> {
    /// The reject of one of the records that a skip stands for.
    pub(super) fn reject(self, skip: &Skip, record: usize) -> Reject {
        let unparsed = fault::find::<ParseError>(&*skip.error)
            .filter(|_| skip.phase == Phase::Read && record == skip.origin);
        let mut message = self.error(&*skip.error, skip.class).cause;
        if record != skip.origin {
            message = format!("skipped with its group: {}: {message}", self.record(skip.origin));
        }
        let raw = match (&*self.chunk.records.raw(record), self.item_of(record)) {
            _ if self.step.is_redacted => Vec::new(),
            ([], Some(item)) => (self.step.reader.render)(item).into_bytes(),
            ([], None) => unparsed.map(ParseError::record).unwrap_or_default().to_vec(),
            (raw, _) => raw.to_vec(),
        };
        Reject {
            number: self.chunk.number(record),
            line: self.chunk.records.line(record).or(unparsed.and_then(ParseError::line)),
            source: self.source(record).to_owned(),
            phase: skip.phase,
            class: skip.class.to_owned(),
            message,
            record: raw,
            is_resolved: false,
        }
    }

    /// The item that the reader has made from a record.
    fn item_of(self, record: usize) -> Option<&'a dyn Any> {
        let read = &self.chunk.outputs[0];
        let entry = read.of(record).first()?;
        let Some(member) = self.step.member else { return Some(read.items.at(entry.item)) };
        let (leader, groups) = (self.chunk.leader_of(record), &self.chunk.outputs[1]);
        let first = (leader..=record).find_map(|member| read.of(member).first())?;
        member(groups.items.at(groups.of(leader).first()?.item), entry.item - first.item)
    }

    /// The failure with which this error ends the step.
    pub(super) fn failure(self, failed: &StageError) -> Failure {
        let error = &*failed.error;
        let mut failure =
            self.error(error, fault::builtin_name(error).unwrap_or(failed.error_type));
        if failed.is_exhausted() {
            failure = failure.at(format_args!(
                "gave up after {} attempt(s)",
                self.chunk.attempts.of(failed.key).failures
            ));
        }
        let is_a_records_fault =
            fault::is::<ConstraintViolation>(error) || fault::is::<InvalidValue>(error);
        if is_a_records_fault
            && failed.record.is_none()
            && self.chunk.len() > 1
            && failure.remedy == Remedy::Repair
        {
            failure.remedy = Remedy::FindRecord;
        }
        failure.at(self.place_of(failed))
    }

    /// Describes an error. A step with `redact` gives only the class, since the error's text may quote the item.
    pub(super) fn error(self, error: &DynError, class: &str) -> Failure {
        match Failure::of(error) {
            failure if self.step.is_redacted => {
                Failure { cause: format!("{class} (redacted)"), ..failure }
            }
            failure => failure,
        }
    }

    pub(super) fn place_of(self, failed: &StageError) -> String {
        match (failed.culprit(), failed.record) {
            (Some(record), _) => self.record(record),
            (None, Some(suspect)) => format!("probably {}", self.record(suspect)),
            (None, None) if failed.phase == Phase::Read => self.step.reader.name.clone(),
            (None, None) => self.whole_chunk(),
        }
    }

    /// A record's place, such as `trades.csv:17`.
    pub fn record(self, record: usize) -> String {
        let (line, number) = (self.chunk.records.line(record), self.chunk.number(record));
        let place = place(self.source(record), line, number);
        match line.filter(|_| self.step.reader.shares_lines) {
            Some(_) => format!("{place}, record {number}"),
            None => place,
        }
    }

    /// The place of all the chunk's records, such as `trades.csv:2-1001`.
    pub(super) fn whole_chunk(self) -> String {
        match self.chunk.len().checked_sub(1) {
            None => "the checkpoint".to_owned(),
            Some(0) => self.record(0),
            Some(last) if self.step.reader.shares_lines => {
                format!("{} to {}", self.record(0), self.record(last))
            }
            Some(last) => {
                let line = self.chunk.records.line(last).unwrap_or(self.chunk.number(last));
                format!("{}-{line}", self.record(0))
            }
        }
    }

    fn source(self, record: usize) -> &'a str {
        self.chunk.records.source(record).map_or(&self.step.reader.name, |source| source)
    }
}
