//! Puts an error into words, with its place: as a reject, or as the step's failure.

use super::{Retried, Run, Trouble};
use crate::{
    Failure, Phase, Reject,
    engine::{
        Halt,
        chunk::{Chunk, Skip},
    },
    fault::{self, ParseError},
    store::checkpoint::place,
};
use std::any::Any;

impl Run<'_> {
    /// The reject of one of the records that a skip stands for.
    pub fn reject(&self, chunk: &Chunk, skip: &Skip, record: usize) -> Reject {
        let unparsed = fault::find::<ParseError>(&*skip.error)
            .filter(|_| skip.phase == Phase::Read && record == skip.origin);
        let mut message = self.faults.describe(&*skip.error, skip.class).cause;
        if record != skip.origin {
            message =
                format!("skipped with its group: {}: {message}", self.place(chunk, skip.origin));
        }
        let raw = match chunk.records.raw(record) {
            _ if self.faults.is_redacted => Vec::new(),
            [] => (self
                .read_item(chunk, record)
                .map(|item| (self.faults.origin.render)(item).into_bytes()))
            .unwrap_or_else(|| unparsed.map(ParseError::record).unwrap_or_default().to_vec()),
            raw => raw.to_vec(),
        };
        Reject {
            number: chunk.number(record),
            line: chunk.records.line(record).or(unparsed.and_then(ParseError::line)),
            source: self.source(chunk, record).to_owned(),
            phase: skip.phase,
            class: skip.class.to_owned(),
            message,
            record: raw,
            is_resolved: false,
        }
    }

    /// What the reader made of a record.
    pub(super) fn read_item<'c>(&self, chunk: &'c Chunk, record: usize) -> Option<&'c dyn Any> {
        let read = &chunk.outputs[0];
        let entry = read.of(record).first()?;
        let Some(member) = self.faults.member else { return Some(read.items.at(entry.item)) };
        let leader = chunk.leader_of(record);
        let first = (leader..=record).find_map(|member| read.of(member).first())?;
        member(
            chunk.outputs[1].items.at(chunk.outputs[1].of(leader).first()?.item),
            entry.item - first.item,
        )
    }

    pub fn fail(&self, chunk: &Chunk, trouble: &Trouble) -> Halt {
        let class = fault::builtin_name(&*trouble.error).unwrap_or(trouble.error_type);
        let mut failure = self.faults.describe(&*trouble.error, class);
        if let (Retried::Exhausted, Some(tries)) = (trouble.retried, chunk.tries.get(&trouble.spot))
        {
            failure = failure.at(format_args!("gave up after {} attempt(s)", tries.failures));
        }
        let is_a_records_fault = fault::is::<fault::ConstraintViolation>(&*trouble.error)
            || fault::is::<fault::InvalidValue>(&*trouble.error);
        if is_a_records_fault
            && trouble.record.is_none()
            && chunk.records.len() > 1
            && failure.remedy == crate::store::Remedy::Repair
        {
            failure.remedy = crate::store::Remedy::FindRecord;
        }
        self.locate(chunk, trouble, failure).into()
    }

    pub(super) fn locate(&self, chunk: &Chunk, trouble: &Trouble, failure: Failure) -> Failure {
        failure.at(self.place_of(chunk, trouble))
    }

    pub(super) fn place_of(&self, chunk: &Chunk, trouble: &Trouble) -> String {
        match (trouble.culprit(), trouble.record) {
            (Some(record), _) => self.place(chunk, record),
            (None, Some(suspect)) => format!("probably {}", self.place(chunk, suspect)),
            (None, None) => self.place_of_chunk(chunk),
        }
    }

    pub(super) fn source<'c>(&'c self, chunk: &'c Chunk, record: usize) -> &'c str {
        chunk.records.source(record).map_or(&self.faults.origin.name, |source| source)
    }

    pub fn place(&self, chunk: &Chunk, record: usize) -> String {
        let (line, number) = (chunk.records.line(record), chunk.number(record));
        let place = place(self.source(chunk, record), line, number);
        match line.filter(|_| self.faults.origin.shares_lines) {
            Some(_) => format!("{place}, record {number}"),
            None => place,
        }
    }

    pub fn place_of_chunk(&self, chunk: &Chunk) -> String {
        match chunk.records.len() {
            0 => "the checkpoint".to_owned(),
            1 => self.place(chunk, 0),
            length if self.faults.origin.shares_lines => {
                format!("{} to {}", self.place(chunk, 0), self.place(chunk, length - 1))
            }
            length => {
                let last = chunk.records.line(length - 1).unwrap_or(chunk.number(length - 1));
                format!("{}-{last}", self.place(chunk, 0))
            }
        }
    }
}
