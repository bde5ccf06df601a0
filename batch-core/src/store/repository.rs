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

    /// The newest instance with this identity. A new instance is created if none has `generation` or higher.
    async fn instance(
        &self,
        job: &str,
        identity: &str,
        generation: i64,
    ) -> Result<Instance, BoxError>;

    /// For each of these identities, the newest instance, if there is any.
    async fn instances(&self, job: &str, identities: &[String]) -> Result<Vec<Instance>, BoxError>;

    /// Takes back an identity that [`Repository::start`] has given to an instance.
    async fn forget_identity(&self, instance: &Instance, identity: &str) -> Result<(), BoxError>;

    /// Takes a lock for this process. Returns false if a live process has it.
    async fn lock(&self, lock: &Lock) -> Result<bool, BoxError>;

    /// Releases a lock.
    async fn unlock(&self, lock: &Lock);

    /// The execution with this id.
    async fn execution(&self, id: i64) -> Result<Option<Execution>, BoxError>;

    /// The newest executions, of one job or of all jobs, after skipping the first `offset`.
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

    /// Asks an execution to stop, in whatever process it runs. Returns false if it has already ended.
    async fn request_stop(&self, id: i64) -> Result<bool, BoxError>;

    /// The instance's newest execution.
    async fn last_execution(&self, instance: &Instance) -> Result<Option<Execution>, BoxError>;

    /// The newest execution of each of the job's instances that is neither completed nor abandoned.
    async fn unfinished(&self, job: &str) -> Result<Vec<Execution>, BoxError>;

    /// Starts an execution of a locked instance.
    ///
    /// In the same transaction, the instance becomes the newest instance with the launch's
    /// [further identity](Launch::further_identity).
    async fn start(&self, instance: &Instance, launch: &Launch) -> Result<Execution, BoxError>;

    /// The newest record of each step up to this execution, in the order that the steps first ran.
    async fn steps(&self, execution: &Execution) -> Result<Vec<StepRecord>, BoxError>;

    /// Records that the execution is alive, and stores `steps` unless the execution has been superseded.
    async fn heartbeat(&self, execution: i64, steps: &[StepRecord]) -> Result<Signal, BoxError>;

    /// Stores the execution's status, failure and overrides, and gives its running steps the same status.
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
#[derive(Clone, Debug)]
pub enum Lock {
    /// One instance.
    Instance(Instance),
    /// Any instance of an exclusive job.
    Job(String),
    /// The firing of a schedule's next tick.
    Schedule(String),
    /// The loading of an input, identified by a name such as a hash of the input's first bytes.
    Input(String),
}

impl Lock {
    /// A name that is unique among the repository's locks, and is valid as a file name.
    pub fn name(&self) -> String {
        match self {
            Self::Instance(instance) => instance.uuid.clone(),
            Self::Job(job) => super::Digest::of(job.as_bytes()),
            Self::Input(name) => super::Digest::of(format!("input {name}").as_bytes()),
            Self::Schedule(name) => super::Digest::of(format!("schedule {name}").as_bytes()),
        }
    }
}
