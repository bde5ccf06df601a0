//! What steps and executions report.

use super::{Checkpoint, Counts, Execution, Failure, Position, StepRecord};
use crate::fault::BoxError;
use serde::de::DeserializeOwned;
use std::ops::Deref;

/// What a chunk step has done over the whole instance. It derefs to its [`Counts`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StepOutcome {
    /// The step's counters.
    pub counts: Counts,
    /// The step's exit status, which an after-step hook may have set. Empty while a footer is written.
    pub exit_status: String,
    tally: Option<Position>,
}

impl StepOutcome {
    pub(crate) fn of(checkpoint: &Checkpoint, exit_status: String) -> Self {
        Self { counts: checkpoint.counts, exit_status, tally: checkpoint.tally.clone() }
    }

    /// The total that the step's `.tally(..)` has kept.
    pub fn tally<T: DeserializeOwned>(&self) -> Result<T, BoxError> {
        let stored = self
            .tally
            .as_ref()
            .ok_or("the step has kept no total; add `.tally(..)` to its pipeline")?;
        let other_type =
            |_| format!("the step's total is not a `{}`", crate::fault::short_type_name::<T>());
        Ok(stored.parse().map_err(other_type)?)
    }
}

/// The outcome of a part of a step, which has no total of its own.
impl From<Counts> for StepOutcome {
    fn from(counts: Counts) -> Self {
        Self { counts, exit_status: String::new(), tally: None }
    }
}

impl Deref for StepOutcome {
    type Target = Counts;

    fn deref(&self) -> &Counts {
        &self.counts
    }
}

/// An execution with its steps. The steps' counts cover the whole instance, up to and including this execution.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Report {
    /// The execution.
    pub execution: Execution,
    /// The steps of this execution and of the instance's earlier executions.
    pub steps: Vec<StepRecord>,
}

impl Report {
    /// The step of this name.
    pub fn step(&self, name: &str) -> Option<&StepRecord> {
        self.steps.iter().find(|step| step.name == name)
    }

    /// Each step's failure, even if the job continued after it, and then the job's own failure.
    pub fn failures(&self) -> impl Iterator<Item = &Failure> {
        let of_steps = self.steps.iter().filter_map(|step| step.failure.as_ref());
        let is_own = |failure: &&Failure| {
            self.steps.iter().all(|step| step.failure.as_ref() != Some(failure))
        };
        of_steps.chain(self.execution.failure.as_ref().filter(is_own))
    }
}

/// How far a running step has come.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Progress {
    /// The step's name.
    pub step: String,
    /// The step's counts, over the whole instance.
    pub counts: Counts,
    /// The share of its input that is done, from 0 to 1, if the reader knows.
    pub share_read: Option<f64>,
}
