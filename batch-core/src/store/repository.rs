//! Where the history is kept.

use super::{
    Database,
    history::{Execution, Instance, Status, StepRecord},
};
use crate::{fault::BoxError, store::Launch};
use async_trait::async_trait;
use std::sync::Arc;

/// The history of jobs, and who owns each instance.
#[async_trait]
pub trait Repository: Send + Sync + 'static {
    /// Where steps that write to no database keep their checkpoints.
    fn database(&self) -> Arc<dyn Database>;

    /// The newest instance with this identity. One is created if none has `generation` or more.
    async fn instance(
        &self,
        job: &str,
        identity: &str,
        generation: i64,
    ) -> Result<Instance, BoxError>;

    /// The newest instance of each of these identities that has one.
    async fn instances(&self, job: &str, identities: &[String]) -> Result<Vec<Instance>, BoxError>;

    /// Takes back an identity that [`Repository::start`] has given to an instance.
    async fn forget_identity(&self, instance: &Instance, identity: &str) -> Result<(), BoxError>;

    /// Takes a lock for this process. Returns false if a live process has it.
    async fn lock(&self, lock: Lock<'_>) -> Result<bool, BoxError>;

    /// Gives a lock back.
    async fn unlock(&self, lock: Lock<'_>);

    /// The execution with this id.
    async fn execution(&self, id: i64) -> Result<Option<Execution>, BoxError>;

    /// The newest executions, of one job or of all, but for the first `offset`.
    async fn executions(
        &self,
        job: Option<&str>,
        offset: u64,
        limit: u32,
    ) -> Result<Vec<Execution>, BoxError>;

    /// How many executions a job has.
    async fn count_executions(&self, job: &str) -> Result<u64, BoxError>;

    /// Each execution that [is awaited](Execution::is_awaited) and is its instance's newest, the oldest first.
    async fn awaited(&self) -> Result<Vec<Execution>, BoxError>;

    /// Keeps every service from resuming an execution.
    async fn stop_awaiting(&self, id: i64) -> Result<(), BoxError>;

    /// Asks an execution to stop, in whatever process it runs. False if it has ended.
    async fn request_stop(&self, id: i64) -> Result<bool, BoxError>;

    /// The instance's newest execution.
    async fn last_execution(&self, instance: &Instance) -> Result<Option<Execution>, BoxError>;

    /// The newest execution of each of the job's instances that is neither completed nor abandoned.
    async fn unfinished(&self, job: &str) -> Result<Vec<Execution>, BoxError>;

    /// Starts an execution of a locked instance.
    ///
    /// In the same transaction, the instance becomes the newest of the launch's [further identity](Launch::further_identity).
    async fn start(&self, instance: &Instance, launch: &Launch) -> Result<Execution, BoxError>;

    /// The newest record of each step up to this execution, in the order that the steps first ran.
    async fn steps(&self, execution: &Execution) -> Result<Vec<StepRecord>, BoxError>;

    /// Shows that the execution lives, and stores `steps` unless it has been superseded.
    async fn heartbeat(&self, execution: i64, steps: &[StepRecord]) -> Result<Signal, BoxError>;

    /// Stores the execution's status, failure and overrides, and ends its running steps likewise.
    ///
    /// An execution that has ended stays as it is, unless it is being abandoned.
    async fn end(&self, execution: &Execution) -> Result<(), BoxError>;
}

/// What the repository tells a running execution.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    /// Carry on.
    Continue,
    /// Someone asked it to stop.
    Stop,
    /// Another process has declared it dead and taken over.
    Superseded,
}

impl Signal {
    /// What an execution's stored status means to the process that runs it.
    pub fn of(stored: Status) -> Self {
        match stored {
            Status::Started => Self::Continue,
            Status::Stopping => Self::Stop,
            _ => Self::Superseded,
        }
    }
}

/// What only one process at a time may run.
#[derive(Clone, Copy, Debug)]
pub enum Lock<'a> {
    /// One instance.
    Instance(&'a Instance),
    /// Any instance of an exclusive job.
    Job(&'a str),
    /// The firing of a schedule's next tick.
    Schedule(&'a str),
    /// The loading of an input, by a hash of how it starts.
    Input(&'a str),
}

impl Lock<'_> {
    /// A name that no other lock in its repository has, and that can be a file's.
    pub fn name(self) -> String {
        match self {
            Self::Instance(instance) => instance.uuid.clone(),
            Self::Job(job) => super::Digest::of(job.as_bytes()),
            Self::Input(name) => super::Digest::of(format!("input {name}").as_bytes()),
            Self::Schedule(name) => super::Digest::of(format!("schedule {name}").as_bytes()),
        }
    }
}
