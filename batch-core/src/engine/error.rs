//! What can go wrong in a step, from one stage's error to the end of the step.

use crate::{
    fault::{BoxError, DATABASE_ERROR},
    pipeline::erased::Stage,
    rules::{Recovery, Verdict},
    store::{Failure, Phase},
};
use std::sync::Arc;

/// Why a step ends before it is complete.
#[derive(Debug)]
pub(crate) enum Halt {
    Stopped,
    Failed(Failure),
}

impl<F: Into<Failure>> From<F> for Halt {
    fn from(failure: F) -> Self {
        Self::Failed(failure.into())
    }
}

/// Why a chunk's transaction is rolled back.
pub enum Rollback {
    /// The chunk is written again at once, without a wait, because the next attempt must differ from the beginning.
    Rewrite,
    /// A retry rule has allowed another attempt, and its wait is over.
    Retry,
    /// The transaction itself has failed, and the retry rules have yet to decide.
    Error(BoxError),
    Halt(Halt),
}

impl From<Halt> for Rollback {
    fn from(halt: Halt) -> Self {
        Self::Halt(halt)
    }
}

impl From<BoxError> for Rollback {
    fn from(error: BoxError) -> Self {
        Self::Error(error)
    }
}

/// For work that has no retry rules.
impl From<Rollback> for Halt {
    fn from(reason: Rollback) -> Self {
        match reason {
            Rollback::Halt(halt) => halt,
            Rollback::Error(error) => error.into(),
            Rollback::Rewrite | Rollback::Retry => {
                Failure::new("its transaction was rolled back").into()
            }
        }
    }
}

/// An operation that has its own count of attempts. A stage is known by the index of its output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RetryKey {
    Transaction,
    /// A writer, on several records at once.
    Slice {
        stage: usize,
    },
    /// A writer or the reader, on one record.
    Record {
        stage: usize,
        record: usize,
    },
    /// A per-item stage, on the `nth` item of a record.
    Item {
        stage: usize,
        record: usize,
        nth: usize,
    },
}

/// An error, with all that is known of where it arose.
pub struct StageError {
    pub error: BoxError,
    /// The name of the stage's error type.
    pub error_type: &'static str,
    pub phase: Phase,
    pub key: RetryKey,
    /// The record that failed, or that the writer suspects.
    pub record: Option<usize>,
    /// The output that owns that record's items.
    pub store: usize,
    /// The indexes of the failed items in that output.
    pub items: Vec<usize>,
    /// What the retry rules have said, once they have been asked.
    pub verdict: Option<Verdict>,
}

impl StageError {
    pub fn of_transaction(error: BoxError) -> Self {
        Self {
            error,
            error_type: DATABASE_ERROR,
            phase: Phase::Write,
            key: RetryKey::Transaction,
            record: None,
            store: 0,
            items: Vec::new(),
            verdict: None,
        }
    }

    /// `record` is `None` for an error that belongs to no record, such as a failure to reopen.
    pub fn of_reader(error: BoxError, error_type: &'static str, record: Option<usize>) -> Self {
        let key = RetryKey::Record { stage: 0, record: record.unwrap_or(0) };
        Self { error_type, phase: Phase::Read, key, record, ..Self::of_transaction(error) }
    }

    /// The record that is known to have failed, as opposed to a record that is only suspected.
    pub fn culprit(&self) -> Option<usize> {
        match self.key {
            RetryKey::Record { .. } | RetryKey::Item { .. } => self.record,
            RetryKey::Transaction | RetryKey::Slice { .. } => None,
        }
    }

    pub fn is_of(&self, own: &Stage) -> bool {
        matches!(
            self.key,
            RetryKey::Slice { stage } | RetryKey::Record { stage, .. } | RetryKey::Item { stage, .. } if stage == own.wiring.output
        )
    }

    pub fn is_exhausted(&self) -> bool {
        matches!(self.verdict, Some(Verdict::Exhausted(_)))
    }

    /// The `recover` function that stands in for this stage now that its retries are spent, if there is one.
    pub fn recovery_for(&self, stage: &Stage) -> Option<Arc<Recovery>> {
        let Some(Verdict::Exhausted(Some(recovery))) = &self.verdict else { return None };
        recovery.fits(stage.shape, &*self.error).then(|| recovery.clone())
    }
}
