use super::{Action, Checkpoint, Counts, Database, Override, Replay};
use crate::Launch;
use crate::fault::{self, BoxError, DynError, NeedsSetting, Refusal};
use async_trait::async_trait;
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use std::{fmt, sync::Arc};

/// The status of an execution or of one of its steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Status {
    /// Running, or its process died and nothing has run since.
    Started,
    /// Running, and asked to stop.
    Stopping,
    /// Stopped between chunks; it can be resumed.
    Stopped,
    /// Failed; it can be resumed.
    Failed,
    /// Finished.
    Completed,
    /// Given up; it is never resumed.
    Abandoned,
}

impl Status {
    /// Whether it has not reported an end.
    pub fn is_running(self) -> bool {
        matches!(self, Self::Started | Self::Stopping)
    }

    /// Whether its instance never runs again.
    pub fn is_final(self) -> bool {
        matches!(self, Self::Completed | Self::Abandoned)
    }

    /// The status as people read it: `COMPLETED WITH SKIPS` if it completed and `skipped` is not 0.
    pub fn exit_status(self, skipped: u64) -> String {
        match self {
            Self::Completed if skipped > 0 => "COMPLETED WITH SKIPS".to_owned(),
            Self::Started | Self::Stopping => "EXECUTING".to_owned(),
            _ => self.to_string(),
        }
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A job with one set of identifying parameters.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Instance {
    /// Its id in the repository.
    pub id: i64,
    /// Its id everywhere else, which no later repository repeats.
    pub uuid: String,
    /// The job's name.
    pub job: String,
    /// A hash of the identifying parameters.
    pub identity: String,
    /// How many instances had this identity before it.
    pub generation: i64,
    /// `Completed` or `Abandoned`, if it was so when it was looked up. This outlasts its executions.
    pub ending: Option<Status>,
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
}

impl Lock<'_> {
    /// A name that no other lock in its repository has, and that can be a file's.
    pub fn name(self) -> String {
        match self {
            Self::Instance(instance) => instance.uuid.clone(),
            Self::Job(job) => super::Digest::of(job.as_bytes()),
            Self::Schedule(name) => super::Digest::of(format!("schedule {name}").as_bytes()),
        }
    }
}

/// One parameter of an execution.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Parameter {
    /// Its flag, without the dashes.
    pub name: String,
    /// Its Rust type.
    pub type_name: String,
    /// Its value.
    pub value: serde_json::Value,
    /// Whether it tells instances apart.
    pub identifying: bool,
    /// Whether it is a switch that is on and makes the run a rehearsal.
    pub rehearses: bool,
}

impl Parameter {
    /// The value without quotes around it.
    pub fn text(&self) -> String {
        self.value.as_str().map_or_else(|| self.value.to_string(), str::to_owned)
    }
}

/// One run of an instance.
#[derive(Clone, Debug, PartialEq)]
pub struct Execution {
    /// Its id.
    pub id: i64,
    /// What it runs.
    pub instance: Instance,
    /// The job's arguments.
    pub parameters: Vec<Parameter>,
    /// Its status.
    pub status: Status,
    /// Its status for people, such as `COMPLETED WITH SKIPS`.
    pub exit_status: String,
    /// Why it failed.
    pub failure: Option<Failure>,
    /// The process that runs or ran it.
    pub process: String,
    /// When it began.
    pub started: DateTime<Utc>,
    /// When it last showed that it lives.
    pub heartbeat: DateTime<Utc>,
    /// When it ended.
    pub ended: Option<DateTime<Utc>>,
    /// What operators have changed for it.
    pub overrides: Vec<Override>,
    /// Set if it replays rejects.
    pub replay: Option<Replay>,
    /// Set if a service has launched it, and so sees it through.
    pub trigger: Option<Trigger>,
    /// Whether it is a service's that is running or interrupted, and that no operator has asked to stop.
    pub is_awaited: bool,
    /// Whether no other instance of the job may run beside it, or beside its restart.
    pub is_exclusive: bool,
}

/// How a service has come to launch an execution.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trigger {
    /// The schedule, unless it was a request.
    pub schedule: Option<String>,
    /// How often it may yet be resumed after its process has died.
    pub resumes_left: u32,
    /// If so, it runs only an instance that is new or was interrupted, and none that has failed or was stopped.
    pub is_unattended: bool,
}

impl Execution {
    /// The exit status of one that a service is to resume, since its process has died or was shut down.
    pub const INTERRUPTED: &str = "INTERRUPTED";

    /// Marks it for a service to resume, if one may.
    pub(crate) fn interrupt(&mut self) {
        if self.trigger.as_ref().is_some_and(|trigger| trigger.resumes_left > 0) {
            (self.exit_status, self.is_awaited) = (Self::INTERRUPTED.to_owned(), true);
        }
    }

    /// Whether it is a dry run, whose instance nothing else shares.
    pub fn is_rehearsal(&self) -> bool {
        self.parameters.iter().any(|parameter| parameter.rehearses)
    }

    /// Whether an operator has given a parameter another value, so that steps get other arguments.
    pub(crate) fn has_changed_parameter(&self) -> bool {
        self.overrides.iter().any(|change| matches!(change.action, Action::Parameter { .. }))
    }
}

/// One step in one execution.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StepRecord {
    /// The step's name.
    pub name: String,
    /// The execution's id.
    pub execution: i64,
    /// Its status.
    pub status: Status,
    /// The step's arguments.
    pub arguments: Arc<serde_json::Value>,
    /// What earlier executions had committed.
    pub earlier: Counts,
    /// The latest checkpoint that the history has heard of.
    pub checkpoint: Checkpoint,
    /// Why it failed.
    pub failure: Option<Failure>,
    /// Whether that failure is the step's outcome, because the job only attempted it.
    pub failure_is_outcome: bool,
    /// The exit status that a listener has set.
    pub own_exit_status: Option<String>,
    /// How often the step has started in its instance.
    pub starts: u32,
    /// How often it has been started over from its first record.
    pub round: u32,
    /// If it is a partition, the step that has found its key.
    pub partition_of: Option<String>,
    /// When it began in this execution.
    pub started: DateTime<Utc>,
    /// When it ended, if it has said so.
    pub ended: Option<DateTime<Utc>>,
    /// Where this execution's time has gone.
    pub spent: Spent,
    /// The share of its input that is done, from 0 to 1, if the reader knows.
    pub share_read: Option<f64>,
}

/// Seconds by what a step has done in them. Its threads overlap, so their sum may exceed its duration.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Spent {
    /// Reading and parsing.
    pub read: f64,
    /// Processors outside the transaction.
    pub process: f64,
    /// Writers, and processors inside the transaction.
    pub write: f64,
    /// Rejects, the checkpoint, syncing and the commit itself.
    pub commit: f64,
}

impl std::ops::AddAssign for Spent {
    fn add_assign(&mut self, more: Self) {
        self.read += more.read;
        self.process += more.process;
        self.write += more.write;
        self.commit += more.commit;
    }
}

impl StepRecord {
    /// The committed work, over the whole instance.
    pub fn counts(&self) -> &Counts {
        &self.checkpoint.counts
    }

    /// Its status for people.
    pub fn exit_status(&self) -> String {
        self.own_exit_status
            .clone()
            .unwrap_or_else(|| self.status.exit_status(self.counts().skipped()))
    }

    /// The name under which its checkpoint and rejects are stored.
    pub fn stored_as(&self) -> String {
        match self.round {
            0 => self.name.clone(),
            round => format!("{}\u{1f}{round}", self.name),
        }
    }

    /// Keeps the last record of each step, in the place of its first.
    pub fn newest_of_each(oldest_first: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let mut by_name = hashlink::LinkedHashMap::new();
        for record in oldest_first {
            by_name.replace(record.name.clone(), record);
        }
        by_name.into_iter().map(|(_, record)| record).collect()
    }
}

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

impl Failure {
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
    async fn start(&self, instance: &Instance, launch: &Launch) -> Result<Execution, BoxError>;

    /// The newest record of each step up to this execution, in the order that the steps first ran.
    async fn steps(&self, execution: &Execution) -> Result<Vec<StepRecord>, BoxError>;

    /// Shows that the execution lives, and stores `steps` unless it has been superseded.
    async fn report(&self, execution: i64, steps: &[StepRecord]) -> Result<Signal, BoxError>;

    /// Stores the execution's status, failure and overrides, and ends its running steps likewise.
    ///
    /// An execution that has ended stays as it is, unless it is being abandoned.
    async fn end(&self, execution: &Execution) -> Result<(), BoxError>;
}
