//! Why a step or job failed, and what can be done about it.

use crate::fault::{self, BoxError, DynError, NeedsSetting, Refusal};
use serde::{Deserialize, Serialize};
use std::fmt;

/// Why a step or job failed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub struct Failure {
    /// The step, unless the job's own code failed.
    pub step: Option<String>,
    /// The cause in one line, then any details.
    pub cause: String,
    /// What an operator can do.
    pub remedy: Remedy,
}

impl Failure {
    /// Says what the operator can do about it.
    #[must_use]
    pub fn with_remedy(self, remedy: Remedy) -> Self {
        Self { remedy, ..self }
    }

    /// A failure that is repaired, then resumed.
    pub fn new(cause: impl Into<String>) -> Self {
        Self { step: None, cause: cause.into(), remedy: Remedy::Repair }
    }

    /// Describes an error.
    pub fn of(error: &DynError) -> Self {
        if let Some(failure) = error.downcast_ref::<Self>() {
            return failure.clone();
        }
        let remedy = match fault::find::<NeedsSetting>(error) {
            Some(needs) => Remedy::Set(needs.settings.clone()),
            None if fault::is::<Refusal>(error) => Remedy::Refused,
            None => Remedy::Repair,
        };
        Self { step: None, cause: fault::describe(error), remedy }
    }

    /// Whether resuming was refused, as opposed to tried.
    pub fn is_refusal(&self) -> bool {
        matches!(
            self.remedy,
            Remedy::Refused | Remedy::FinishOther(_) | Remedy::OtherDatabase | Remedy::Wait
        )
    }

    /// Says where it happened.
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

/// The way on from a [`Failure`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Remedy {
    /// Repair the cause, and resume.
    Repair,
    /// The same; a chunk of one record would tell which is at fault.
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
}
