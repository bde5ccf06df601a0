//! Why a step or job failed, and what can be done about it.

use crate::{
    fault::{self, BoxError, DynError, NeedsSetting, Refusal},
    passwords::hide_passwords,
};
use futures_util::FutureExt;
use serde::{Deserialize, Deserializer, Serialize};
use std::{
    fmt,
    panic::{AssertUnwindSafe, catch_unwind},
    path::PathBuf,
};

/// Why a step or job failed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub struct Failure {
    /// The step, unless the job's own code failed.
    pub step: Option<String>,
    /// The cause in one line, then any details.
    #[serde(deserialize_with = "without_passwords")]
    pub cause: String,
    /// What an operator can do.
    pub remedy: Remedy,
}

/// Hides passwords while deserializing, since version 1 of the history stored them in its messages.
fn without_passwords<'de, D: Deserializer<'de>>(from: D) -> Result<String, D::Error> {
    String::deserialize(from).map(|cause| hide_passwords(&cause))
}

impl Failure {
    /// Says what the operator can do about it.
    #[must_use]
    pub fn with_remedy(self, remedy: Remedy) -> Self {
        Self { remedy, ..self }
    }

    /// A failure whose remedy is to repair the cause and resume.
    pub fn new(cause: impl Into<String>) -> Self {
        Self { step: None, cause: hide_passwords(&cause.into()), remedy: Remedy::Repair }
    }

    /// Describes an error.
    pub fn of(error: &DynError) -> Self {
        if let Some(failure) = error.downcast_ref::<Self>() {
            return failure.clone();
        }
        let remedy = match fault::find::<NeedsSetting>(error) {
            Some(needs) => Remedy::Set(needs.settings.clone()),
            None if fault::is::<Refusal>(error) => Remedy::Refused,
            None => fault::find::<Self>(error).map_or(Remedy::Repair, |inner| inner.remedy.clone()),
        };
        Self::new(fault::describe(error)).with_remedy(remedy)
    }

    /// Whether the step or job was refused, as opposed to having run and failed.
    pub fn is_refusal(&self) -> bool {
        !matches!(
            self.remedy,
            Remedy::Repair
                | Remedy::FindRecord
                | Remedy::RaiseLimit(_)
                | Remedy::Set(_)
                | Remedy::StartOver
        )
    }

    /// Puts the place where the failure happened before its cause.
    pub(crate) fn at(self, place: impl fmt::Display) -> Self {
        Self { cause: format!("{place}: {}", self.cause), ..self }
    }

    pub(crate) fn of_panic(payload: &(dyn std::any::Any + Send)) -> Self {
        let owned = payload.downcast_ref::<String>().map(String::as_str);
        let message = owned.or(payload.downcast_ref::<&str>().copied()).unwrap_or("no message");
        Self::new(format!("the code panicked: {message}"))
    }
}

impl From<BoxError> for Failure {
    fn from(error: BoxError) -> Self {
        Self::of(&*error)
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self::of(&refusal)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.step {
            Some(step) if self.is_refusal() => write!(f, "{step} was refused: {}", self.cause),
            Some(step) => write!(f, "{step} failed: {}", self.cause),
            None => f.write_str(&self.cause),
        }
    }
}

/// What an operator can do to continue after a [`Failure`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Remedy {
    /// Repair the cause, and resume.
    Repair,
    /// Repair the cause, and resume. A chunk size of 1 would show which record is at fault.
    FindRecord,
    /// Repair the input, or resume with this higher skip limit.
    RaiseLimit(String),
    /// Resume with one of these `OPTION=VALUE` set on the step.
    Set(Vec<String>),
    /// Resuming was refused: put back what changed, or abandon the instance.
    Refused,
    /// The step cannot resume: undo what it committed, and abandon the instance.
    StartOver,
    /// First finish or abandon this execution of another instance.
    FinishOther(i64),
    /// Resume with the database that the step has written to.
    OtherDatabase,
    /// Wait for the process that holds a file, or end it.
    Wait,
    /// An input file that the instance has read has other content: leave the file alone, accept it, or redo the step.
    ChangedInput(PathBuf),
    /// A file differs from what an earlier step has published at that path.
    ChangedOutput {
        /// The file.
        path: PathBuf,
        /// The step that has published it.
        by: String,
    },
    /// A pattern matches different files from those that an earlier step has published or read.
    ChangedListing {
        /// The pattern.
        pattern: PathBuf,
        /// The earlier step.
        by: String,
    },
    /// The query, its database or its rows have changed since the step began: accept the change, or redo the step.
    ChangedQuery,
    /// Another step has committed the first records of this input.
    Overlap {
        /// An execution of that step's instance.
        execution: i64,
        /// Whether that instance can still be finished.
        is_unfinished: bool,
        /// Whether the input starts with exactly the bytes that the other step has committed, so that the other step
        /// could resume with this input.
        is_identical: bool,
    },
    /// The step has no history, and the job has not reached the earlier step named here: say whether the earlier step
    /// was renamed or removed, or comes later.
    UnknownStep(String),
    /// The job no longer runs this unfinished step: pass it, or bring it back.
    StepLeftBehind,
    /// The step has used up its `start_limit`.
    StartLimit,
}

/// Runs users' code, and turns its panic into a failure.
pub(crate) async fn catching<T>(work: impl Future<Output = T>) -> Result<T, Failure> {
    AssertUnwindSafe(work).catch_unwind().await.map_err(|payload| Failure::of_panic(&*payload))
}

/// Runs a skip or retry policy, and turns its panic into a failure.
pub(crate) fn calling_policy<T>(policy: impl FnOnce() -> T) -> Result<T, Failure> {
    catch_unwind(AssertUnwindSafe(policy))
        .map_err(|payload| Failure::of_panic(&*payload).at("a policy failed"))
}
