//! What a step commits: its checkpoint, counts, positions and rejects.

use super::{DataFile, DataQuery, ExportFormat, data::one_or_several};
use crate::fault::{BoxError, Refusal};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::{collections::BTreeMap, fmt};

/// What a step has committed, over all executions of its instance.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Checkpoint {
    /// Grows with every commit. After a lost connection, it shows whether the last commit succeeded.
    pub sequence: u64,
    /// How far the step has come.
    pub milestone: Milestone,
    /// A hash of the step's arguments.
    pub arguments: String,
    /// The committed work.
    pub counts: Counts,
    /// The number of skips for each class that a rule names, to check the skip limits.
    pub skips: BTreeMap<String, u64>,
    /// The number of rejects, by phase and class.
    pub reasons: Vec<Reason>,
    /// Where the reader resumes.
    pub reader: Option<Position>,
    /// Where each writer resumes.
    pub writers: Vec<Position>,
    /// The most recent files that the step has touched. [`Checkpoint::all_files`] gives the earlier files too.
    #[serde(default, alias = "input", deserialize_with = "one_or_several")]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<DataFile>,
    /// How many pages of earlier files are stored as notes beside the checkpoint.
    #[serde(default)]
    pub file_pages: u32,
    /// The query that the step reads.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub query: Option<DataQuery>,
    /// The tables and files that the step adds to, as far as its writers name them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub targets: Vec<String>,
    /// Whether the step only replaces files, so that running it again duplicates no records.
    #[serde(default)]
    pub only_replaces: bool,
    /// The number and hash of a few records from the first chunk that the step wrote, if the input is a file.
    /// They identify a repaired copy of that file.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub first_records: Vec<(u64, String)>,
    /// What a tasklet returned.
    pub value: serde_json::Value,
    /// The total that `.tally(..)` keeps.
    pub tally: Option<Position>,
    /// The state of a step that is a struct.
    pub state: Option<Position>,
    /// The state of each `.scan(..)`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub scans: Vec<Position>,
    /// How rejects are written so that the reader can read them again.
    pub export: Option<ExportFormat>,
    /// Whether rejects are stored without their content.
    pub is_redacted: bool,
}

/// How many of a step's rejects have one phase and class.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Reason {
    /// The phase in which the records failed.
    pub phase: Phase,
    /// The class of their errors.
    pub class: String,
    /// The number of rejects.
    pub count: u64,
}

impl Checkpoint {
    /// A checkpoint that holds only `value`, which is how a note is stored.
    pub fn of_note(value: serde_json::Value) -> Self {
        Self { value, ..Self::default() }
    }

    pub(crate) fn count_reason(&mut self, phase: Phase, class: &str, count: u64) {
        match self.reasons.iter_mut().find(|reason| reason.phase == phase && reason.class == class)
        {
            Some(reason) => reason.count += count,
            None => self.reasons.push(Reason { phase, class: class.to_owned(), count }),
        }
    }

    /// Whether the checkpoint must be kept out of logs, because it holds users' own values or belongs to a step with
    /// `redact`.
    pub fn is_private(&self) -> bool {
        let has_state = self.state.is_some() || self.tally.is_some() || !self.scans.is_empty();
        self.is_redacted || has_state || !self.value.is_null()
    }

    /// Whether the step has committed anything that starting it afresh would repeat.
    pub fn has_work(&self) -> bool {
        self.counts.records() + self.counts.commits > 0 || self.milestone > Milestone::Reading
    }

    /// The name that bookmarks are stored under in place of an instance's UUID, since they outlast instances.
    pub const BOOKMARKS: &str = "bookmarks";

    /// A checkpoint that holds only a reader's position, which is how a bookmark is stored.
    pub fn of_bookmark(position: &Position) -> Self {
        Self { reader: Some(position.clone()), ..Self::default() }
    }
}

/// How far a step has come. A step reaches the milestones in this order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Milestone {
    /// There is more to read.
    #[default]
    Reading,
    /// Every record is committed.
    Read,
    /// Output files are whole and on disk, and may have been renamed.
    Sealed,
    /// Nothing is left to do.
    Completed,
}

/// A step's counters. `read = written + filtered + process_skips + write_skips`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Counts {
    /// Records that became items.
    pub read: u64,
    /// Records that reached the writers.
    pub written: u64,
    /// Records that a stage dropped on purpose.
    pub filtered: u64,
    /// Records skipped while reading.
    pub read_skips: u64,
    /// Records skipped while processing.
    pub process_skips: u64,
    /// Records skipped while writing.
    pub write_skips: u64,
    /// Attempts after a first one.
    pub retries: u64,
    /// Chunks committed.
    pub commits: u64,
    /// Transactions rolled back for a retry or a failure.
    pub rollbacks: u64,
}

impl Counts {
    /// Records skipped in any phase.
    pub fn skipped(&self) -> u64 {
        self.read_skips + self.process_skips + self.write_skips
    }

    /// Records taken from the input, whatever became of them.
    pub fn records(&self) -> u64 {
        self.read + self.read_skips
    }

    /// What was added since `earlier`.
    #[must_use]
    pub fn since(&self, earlier: &Self) -> Self {
        self.with_each(earlier, u64::saturating_sub)
    }

    /// These counts without retries and rollbacks, which can differ between runs that have the same result.
    #[must_use]
    pub fn without_retries(self) -> Self {
        Self { retries: 0, rollbacks: 0, ..self }
    }

    fn with_each(&self, other: &Self, join: fn(u64, u64) -> u64) -> Self {
        Self {
            read: join(self.read, other.read),
            written: join(self.written, other.written),
            filtered: join(self.filtered, other.filtered),
            read_skips: join(self.read_skips, other.read_skips),
            process_skips: join(self.process_skips, other.process_skips),
            write_skips: join(self.write_skips, other.write_skips),
            retries: join(self.retries, other.retries),
            commits: join(self.commits, other.commits),
            rollbacks: join(self.rollbacks, other.rollbacks),
        }
    }

    pub(crate) fn skips_in(&mut self, phase: Phase) -> &mut u64 {
        match phase {
            Phase::Read => &mut self.read_skips,
            Phase::Process => &mut self.process_skips,
            Phase::Write => &mut self.write_skips,
        }
    }
}

impl std::iter::Sum for Counts {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |sum, part| sum.with_each(&part, u64::saturating_add))
    }
}

/// `48,211` for 48211.
pub fn grouped(number: u64) -> String {
    match number {
        0..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}

/// Where a reader or writer resumes, in a form of its own choosing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Position(serde_json::Value);

impl Position {
    /// Stores any serde data.
    pub fn of(state: &impl Serialize) -> Result<Self, BoxError> {
        // The state is wrapped in a list, so that a state of `None` is not read back as a missing position.
        Ok(Self(serde_json::Value::Array(vec![serde_json::to_value(state)?])))
    }

    /// Returns what [`Position::of`] stored.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, Refusal> {
        T::deserialize(&self.0[0]).map_err(|error| {
            Refusal(format!(
                "the checkpoint was made by another kind of reader, writer or total: {error}"
            ))
        })
    }
}

/// The part of a step in which a record failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    /// The reader.
    Read,
    /// A processor.
    Process,
    /// A writer.
    Write,
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A skipped record, as it is stored.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Reject {
    /// The record's number in the input, from 1.
    pub number: u64,
    /// The record's first line, from 1, counting the header, if the input has lines.
    pub line: Option<u64>,
    /// The input's name.
    pub source: String,
    /// The phase in which the record failed.
    pub phase: Phase,
    /// The class of the error.
    pub class: String,
    /// The error and its causes.
    pub message: String,
    /// The record as the input has it.
    pub record: Vec<u8>,
    /// Whether a replay has since processed the record successfully.
    pub is_resolved: bool,
}

impl Reject {
    /// A reject with no line, error or record, for example to test a skip listener.
    pub fn new(source: impl Into<String>, number: u64, phase: Phase) -> Self {
        let (line, class, message, record, is_resolved) = Default::default();
        Self { number, line, source: source.into(), phase, class, message, record, is_resolved }
    }

    /// `trades.csv:48211`, or `trades, record 48210`.
    pub fn place(&self) -> String {
        place(&self.source, self.line, self.number)
    }
}

pub(crate) fn place(source: &str, line: Option<u64>, number: u64) -> String {
    match line {
        Some(line) => format!("{source}:{line}"),
        None => format!("{source}, record {number}"),
    }
}
