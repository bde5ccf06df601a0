use super::{Action, Checkpoint, Counts, Override, Replay, failure::Failure};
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
    /// A hash of the identifying parameters by which it was found. `restart --param` gives it a further one.
    pub identity: String,
    /// How many instances had this identity before it.
    pub generation: i64,
    /// `Completed` or `Abandoned`, if it was so when it was looked up. This outlasts its executions.
    pub ending: Option<Status>,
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
#[non_exhaustive]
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
    /// One that this process starts now, without parameters.
    #[doc(hidden)]
    pub fn new(id: i64, instance: Instance) -> Self {
        let (parameters, failure, ended, overrides, replay, trigger, is_awaited, is_exclusive) =
            Default::default();
        let (status, now) = (Status::Started, Utc::now());
        Self {
            id,
            instance,
            parameters,
            status,
            exit_status: status.exit_status(0),
            failure,
            process: format!("process {}", std::process::id()),
            started: now,
            heartbeat: now,
            ended,
            overrides,
            replay,
            trigger,
            is_awaited,
            is_exclusive,
        }
    }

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

    /// Whether an operator has done this for it.
    pub(crate) fn has(&self, action: &Action) -> bool {
        self.overrides.iter().any(|change| change.action == *action)
    }

    /// Whether an operator has given a parameter another value, so that steps get other arguments.
    pub(crate) fn has_changed_parameter(&self) -> bool {
        self.overrides.iter().any(|change| matches!(change.action, Action::Parameter { .. }))
    }
}

/// One step in one execution.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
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
    pub spent: Seconds,
    /// The share of its input that is done, from 0 to 1, if the reader knows.
    pub share_read: Option<f64>,
    /// What lets a changed program go on with it.
    #[serde(default)]
    pub lineage: Lineage,
    /// Whether its `start_limit` allows no further start.
    #[serde(default)]
    pub is_last_start: bool,
    /// Set if its checkpoint is in a database that it writes to: that database's name, or `""` for the job's own.
    #[serde(default)]
    pub writes_to: Option<String>,
}

/// What a step has been in earlier versions of the program.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Lineage {
    /// The name under which it is stored, if that is not its name now.
    pub stored_name: Option<String>,
    /// Hashes of other arguments with which its committed work is still good.
    pub arguments: Vec<String>,
    /// A hash of its function's body, by which it is known under another name.
    pub code: Option<String>,
}

/// Seconds by what a step has done in them. Its threads overlap, so their sum may exceed its duration.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Seconds {
    /// Reading and parsing.
    pub read: f64,
    /// Processors outside the transaction.
    pub process: f64,
    /// Writers, and processors inside the transaction.
    pub write: f64,
    /// Rejects, the checkpoint, syncing and the commit itself.
    pub commit: f64,
}

impl std::ops::AddAssign for Seconds {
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

    /// Whether a restart gets its outcome without running it: it has completed, was passed, or failed in an attempt.
    pub fn has_outcome(&self) -> bool {
        self.status.is_final() || self.failure_is_outcome
    }

    /// Whether it has ended without saying so, in which case its checkpoint may be ahead of the history.
    pub(crate) fn was_interrupted(&self) -> bool {
        self.ended.is_none() && !self.status.is_final()
    }

    /// The name that it keeps through renames.
    pub(crate) fn stored_name(&self) -> &str {
        self.lineage.stored_name.as_deref().unwrap_or(&self.name)
    }

    /// The name under which its checkpoint and rejects are stored.
    pub fn stored_as(&self) -> String {
        match self.round {
            0 => self.stored_name().to_owned(),
            round => format!("{}\u{1f}{round}", self.stored_name()),
        }
    }

    /// Keeps the last record of each step, in the place of its first.
    pub fn newest_of_each(oldest_first: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let mut by_name = hashlink::LinkedHashMap::new();
        for record in oldest_first {
            by_name.replace(record.stored_name().to_owned(), record);
        }
        by_name.into_iter().map(|(_, record)| record).collect()
    }
}
