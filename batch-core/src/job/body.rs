//! What a job's body sees.

use super::{StepRun, step_run::Shared};
use crate::{
    BoxError, Failure, Status,
    engine::Halt,
    fault::Refusal,
    locked,
    store::{Checkpoint, StepRecord},
};
use serde::Serialize;
use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex},
};
use tokio::sync::Notify;

/// What a job's body returns.
pub type JobResult<T = ()> = Result<T, JobError>;

/// Why a job's body gave up. `?` makes one from any error.
#[derive(Debug)]
pub struct JobError(pub(super) Failure);

impl<E: Into<BoxError>> From<E> for JobError {
    fn from(error: E) -> Self {
        Self(error.into().into())
    }
}

/// Something that [`Job::run`] can run: a chunk step or a tasklet.
#[diagnostic::on_unimplemented(
    message = "this is not a step",
    note = "call a function that has `#[step]` or `#[tasklet]` on it"
)]
pub trait Step {
    /// What the job's body gets back, also on a restart after the step has completed.
    type Output;

    #[doc(hidden)]
    async fn run_in(self, job: &Job) -> Result<Self::Output, Failure>;
}

/// A step's name and recorded arguments.
pub struct StepHead {
    pub(super) name: String,
    key: Option<String>,
    arguments: Result<serde_json::Map<String, serde_json::Value>, String>,
}

impl StepHead {
    /// A step without arguments.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), key: None, arguments: Ok(serde_json::Map::new()) }
    }

    /// Records an argument. A step that has committed work is not resumed with another value.
    #[must_use]
    pub fn argument(mut self, name: &str, value: &(impl Serialize + ?Sized)) -> Self {
        self.arguments = self.arguments.and_then(|mut arguments| {
            let value = serde_json::to_value(value);
            let value =
                value.map_err(|why| format!("its argument `{name}` cannot be recorded: {why}"))?;
            arguments.insert(name.to_owned(), value);
            Ok(arguments)
        });
        self
    }

    pub(super) fn set_key(&mut self, key: impl std::fmt::Display) {
        self.key = Some(key.to_string());
    }

    /// The name in the history: `name`, or `name:key`.
    fn full_name(&self) -> String {
        self.key.as_ref().map_or_else(|| self.name.clone(), |key| format!("{}:{key}", self.name))
    }
}

impl From<&str> for StepHead {
    fn from(name: &str) -> Self {
        Self::new(name)
    }
}

/// A running job, through which its body runs steps.
pub struct Job {
    pub(super) shared: Arc<Shared>,
    /// Each step's last record from earlier executions.
    earlier: HashMap<String, StepRecord>,
    entered: Mutex<HashSet<String>>,
    /// Tells the launcher to drop the body, because a step has stopped.
    pub(super) stopped: Notify,
}

pub(super) enum Entered {
    AlreadyCompleted(Box<Checkpoint>),
    MustRun(Box<StepRun>),
}

impl Job {
    pub(super) fn new(shared: Arc<Shared>, earlier: Vec<StepRecord>) -> Self {
        let earlier = earlier.into_iter().map(|step| (step.name.clone(), step)).collect();
        Self { shared, earlier, entered: Mutex::default(), stopped: Notify::new() }
    }

    /// Runs a step, resumes it, or returns its stored outcome if it has completed before.
    ///
    /// Once this has failed, the job ends `FAILED` whatever its body returns. If the job is
    /// stopped, this never returns. Dropping the future stops the step after its current chunk.
    pub async fn run<S: Step>(&self, step: S) -> Result<S::Output, Failure> {
        step.run_in(self).await
    }

    /// The id of this execution.
    pub fn execution_id(&self) -> i64 {
        self.shared.execution.id
    }

    pub(super) async fn enter(&self, head: StepHead) -> Result<Entered, Failure> {
        let name = head.full_name();
        let refuse = |failure: Failure| self.shared.fail(&name, failure);
        if !locked(&self.entered).insert(name.clone()) {
            let cause = "it has already run in this job; give each run its own `.key(..)`";
            return Err(refuse(Failure::new(cause)));
        }
        let mut arguments =
            serde_json::Value::Object(head.arguments.map_err(|why| refuse(Failure::new(why)))?);
        arguments.sort_all_objects();
        let earlier = self.earlier.get(&name);
        if let Some(completed) = earlier.filter(|earlier| earlier.status == Status::Completed) {
            if *completed.arguments != arguments {
                return Err(refuse(other_arguments(Some(completed), &arguments).into()));
            }
            return Ok(Entered::AlreadyCompleted(Box::new(completed.checkpoint.clone())));
        }
        if self.shared.stop.is_cancelled() {
            return self.leave(Err(Halt::Stopped)).await;
        }
        let step =
            StepRun::start(&self.shared, &head.name, name.clone(), arguments, earlier.cloned());
        Ok(Entered::MustRun(Box::new(step)))
    }

    /// Hands a step's end to the body. A stop is not something that the body can catch.
    pub(super) async fn leave<T>(&self, end: Result<T, Halt>) -> Result<T, Failure> {
        match end {
            Ok(output) => Ok(output),
            Err(Halt::Failed(failure)) => Err(failure),
            Err(Halt::Stopped) => {
                self.stopped.notify_one();
                std::future::pending().await
            }
        }
    }
}

pub(super) fn other_arguments(earlier: Option<&StepRecord>, now: &serde_json::Value) -> Refusal {
    let then =
        earlier.map_or_else(|| "other arguments".to_owned(), |step| step.arguments.to_string());
    Refusal(format!("it has committed work with {then}, and is now given {now}"))
}
