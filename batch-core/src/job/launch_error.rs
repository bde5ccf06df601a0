//! Why a launch runs nothing.

use crate::{
    fault::{self, BoxError},
    storage::shown,
    store::{Execution, Failure, Instance, Parameter, Status},
};
use std::path::PathBuf;

/// Why nothing was run.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum LaunchError {
    /// The job, a parameter or an override is unknown or invalid.
    #[error("{0}")]
    Usage(String),
    /// The instance has already completed, in the given execution.
    #[error("{} is already complete with these parameters (execution {})", .0.instance.job, .0.id)]
    AlreadyComplete(Box<Execution>),
    /// The instance has completed, but not with the input that is there now.
    #[error(
        "{job} is already complete with these parameters, but has not read what is now in {}",
        listed(paths)
    )]
    NewInput {
        /// The job's name.
        job: String,
        /// The files whose content has changed, and the new files that a pattern matches.
        paths: Vec<PathBuf>,
    },
    /// The instance has completed, but in another database.
    #[error("{job} is already complete with these parameters, but not in this database: {cause}")]
    CompleteElsewhere {
        /// The job's name.
        job: String,
        /// Which step has no checkpoint here.
        cause: Box<Failure>,
    },
    /// A different path is given for an input that a step has read to its end, so the new file would never be read.
    #[error("{cause}")]
    OtherInput {
        /// The instance's last execution.
        last: Box<Execution>,
        /// The parameters with the other path.
        parameters: Vec<Parameter>,
        /// Names the step and both files.
        cause: Box<Failure>,
    },
    /// The instance is given the parameters of another instance, which has committed records.
    #[error(
        "execution {} of another instance has these parameters and has committed records, which would be loaded twice",
        other.id
    )]
    SameParameters {
        /// The instance's last execution.
        last: Box<Execution>,
        /// The other instance's last execution.
        other: Box<Execution>,
    },
    /// These steps ran after a step that is to run again, and the operator has not said whether to redo or keep them.
    #[error("these steps have run after the one that is to run again, and may depend on it: {}", first_few(.0))]
    LaterSteps(Vec<String>),
    /// The instance has ended, and its executions have been pruned.
    #[error("this instance of {} has ended as {}, and its history is pruned", .0.job, .0.ending.unwrap_or(Status::Completed))]
    Pruned(Box<Instance>),
    /// A live process is running the instance, or another instance of the same exclusive job.
    #[error("it is running elsewhere{}", .0.as_ref().map(|running| format!(": execution {}, {}", running.id, running.process)).unwrap_or_default())]
    RunningElsewhere(Option<Box<Execution>>),
    /// The instance was abandoned, in the given execution.
    #[error("this instance of {} was abandoned (execution {})", .0.instance.job, .0.id)]
    Abandoned(Box<Execution>),
    /// The job may not be resumed after this execution.
    #[error("{} is not restartable, and execution {} did not complete", .0.instance.job, .0.id)]
    NotRestartable(Box<Execution>),
    /// The repository failed.
    #[error("{}", fault::describe(&**.0))]
    Repository(BoxError),
}

impl LaunchError {
    /// Whether running would have lost or duplicated records, so that an operator has to choose how to continue.
    pub fn is_refusal(&self) -> bool {
        matches!(
            self,
            Self::NewInput { .. }
                | Self::CompleteElsewhere { .. }
                | Self::OtherInput { .. }
                | Self::SameParameters { .. }
                | Self::LaterSteps(_)
        )
    }
}

fn listed(paths: &[PathBuf]) -> String {
    first_few(&paths.iter().map(|path| shown(path)).collect::<Vec<_>>())
}

fn first_few(names: &[String]) -> String {
    match names.split_at_checked(10).filter(|(_, more)| !more.is_empty()) {
        Some((first, more)) => format!("{} and {} more", first.join(", "), more.len()),
        None => names.join(", "),
    }
}

impl From<BoxError> for LaunchError {
    fn from(error: BoxError) -> Self {
        Self::Repository(error)
    }
}
