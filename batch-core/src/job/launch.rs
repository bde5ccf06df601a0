//! What goes into a launch, and what comes out.

use crate::{
    BoxError, Counts, Failure, Status, fault,
    store::{Execution, Instance, Override, Parameter, Replay, StepRecord, Trigger, shown},
};
use std::path::PathBuf;

/// A request to start an instance, or to resume it.
#[derive(Clone, Debug)]
pub struct Launch {
    /// The job's name.
    pub job: String,
    /// Its arguments.
    pub parameters: Vec<Parameter>,
    /// Whether to start a new instance if the last one is completed or abandoned.
    pub again: bool,
    /// Whether an unfinished instance may run again.
    pub restartable: bool,
    /// Whether no other instance of the job may run meanwhile.
    pub exclusive: bool,
    /// What an operator changes for this execution.
    pub overrides: Vec<Override>,
    /// Set to replay rejects. [`Launcher::replay`](crate::Launcher::replay) does that.
    #[doc(hidden)]
    pub replay: Option<Replay>,
    /// [`Launcher::triggered_by`](crate::Launcher::triggered_by) sets it.
    #[doc(hidden)]
    pub trigger: Option<Trigger>,
    /// The parameters that have their default values. [`JobDefinition::bind`](crate::JobDefinition::bind) sets it.
    #[doc(hidden)]
    pub defaulted: Vec<String>,
    /// Another identity by which the instance is to be found, and its generation there.
    #[doc(hidden)]
    pub further_identity: Option<(String, i64)>,
}

impl Launch {
    /// A launch of a restartable job without parameters.
    pub fn new(job: impl Into<String>) -> Self {
        let (parameters, again, exclusive, overrides, replay, trigger) = Default::default();
        Self {
            job: job.into(),
            parameters,
            again,
            restartable: true,
            exclusive,
            overrides,
            replay,
            trigger,
            defaulted: Vec::new(),
            further_identity: None,
        }
    }
}

/// Why nothing was run.
#[derive(Debug, thiserror::Error)]
pub enum LaunchError {
    /// The job, a parameter or an override is unknown or invalid.
    #[error("{0}")]
    Usage(String),
    /// The instance has completed, in this execution.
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
        /// The files with other content, or that a pattern matches since.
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
    /// Another path is given for an input that a step has read to its end, and would never be read.
    #[error("{cause}")]
    OtherInput {
        /// The instance's last execution.
        last: Box<Execution>,
        /// The parameters with the other path.
        parameters: Vec<Parameter>,
        /// Names the step and both files.
        cause: Box<Failure>,
    },
    /// The instance is given the parameters of another, which has committed records.
    #[error(
        "execution {} of another instance has these parameters and has committed records, which would be loaded twice",
        other.id
    )]
    SameParameters {
        /// The instance's last execution.
        last: Box<Execution>,
        /// That of the other instance.
        other: Box<Execution>,
    },
    /// These steps have run after one that is to run again, and the operator has not said what becomes of them.
    #[error("these steps have run after the one that is to run again, and may depend on it: {}", first_few(.0))]
    LaterSteps(Vec<String>),
    /// The instance has ended, and its executions have been pruned.
    #[error("this instance of {} has ended as {}, and its history is pruned", .0.job, .0.ending.unwrap_or(Status::Completed))]
    Pruned(Box<Instance>),
    /// A live process has the instance, or another instance of an exclusive job.
    #[error("it is running elsewhere{}", .0.as_ref().map(|running| format!(": execution {}, {}", running.id, running.process)).unwrap_or_default())]
    RunningElsewhere(Option<Box<Execution>>),
    /// The instance was given up, in this execution.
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
    /// Whether running would have lost or doubled records, so that an operator has to choose a way on.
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

/// An execution with its steps. Their counts cover the whole instance up to it.
#[derive(Clone, Debug)]
pub struct Report {
    /// The execution.
    pub execution: Execution,
    /// Its steps, and those that earlier executions ran.
    pub steps: Vec<StepRecord>,
}

impl Report {
    /// The step of this name.
    pub fn step(&self, name: &str) -> Option<&StepRecord> {
        self.steps.iter().find(|step| step.name == name)
    }

    /// Each step's failure, also where the job went on, and then the job's own.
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
pub struct Progress {
    /// The step's name.
    pub step: String,
    /// Its counts, over the whole instance.
    pub counts: Counts,
    /// The share of its input that is done, from 0 to 1, if the reader knows.
    pub share_read: Option<f64>,
}
