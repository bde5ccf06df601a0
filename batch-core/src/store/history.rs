//! The records of the history: instances, executions and steps.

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
    /// Whether the execution or step has not yet reported its end.
    pub fn is_running(self) -> bool {
        matches!(self, Self::Started | Self::Stopping)
    }

    /// Whether the status is final, so that the instance never runs again.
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
    /// The instance's id in the repository.
    pub id: i64,
    /// The instance's id outside the repository. Unlike `id`, it is not reused if the repository is created again.
    pub uuid: String,
    /// The job's name.
    pub job: String,
    /// The hash of the identifying parameters by which the instance was found.
    /// `restart --param` gives an instance an additional identity.
    pub identity: String,
    /// How many earlier instances had this identity.
    pub generation: i64,
    /// `Completed` or `Abandoned`, if the instance had ended when it was looked up.
    /// This is kept when its executions are pruned.
    pub ending: Option<Status>,
}

/// One parameter of an execution.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Parameter {
    /// The parameter's flag, without the dashes.
    pub name: String,
    /// The name of the parameter's Rust type.
    pub type_name: String,
    /// The parameter's value.
    pub value: serde_json::Value,
    /// Whether the parameter is a part of the instance's identity.
    pub identifying: bool,
    /// Whether the parameter is a switch that is on and makes the run a rehearsal (a dry run).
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
    /// The execution's id.
    pub id: i64,
    /// The instance that this execution runs.
    pub instance: Instance,
    /// The job's arguments.
    pub parameters: Vec<Parameter>,
    /// The execution's status.
    pub status: Status,
    /// The status as people read it, such as `COMPLETED WITH SKIPS`.
    pub exit_status: String,
    /// Why it failed.
    pub failure: Option<Failure>,
    /// The process that runs or ran it.
    pub process: String,
    /// When it began.
    pub started: DateTime<Utc>,
    /// When the execution last showed that its process is alive.
    pub heartbeat: DateTime<Utc>,
    /// When it ended.
    pub ended: Option<DateTime<Utc>>,
    /// The operators' overrides that apply to this execution.
    pub overrides: Vec<Override>,
    /// Set if it replays rejects.
    pub replay: Option<Replay>,
    /// Set if a service has launched the execution. A service then resumes the execution if it is interrupted.
    pub trigger: Option<Trigger>,
    /// Whether a service is still responsible for the execution: a service launched it, it is running or interrupted,
    /// and no operator has asked it to stop.
    pub is_awaited: bool,
    /// Whether no other instance of the job may run at the same time as this execution or its restart.
    pub is_exclusive: bool,
}

/// Why a service has launched an execution.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trigger {
    /// The schedule that launched the execution. `None` if a request launched it.
    pub schedule: Option<String>,
    /// How many more times the execution may be resumed after its process has died.
    pub resumes_left: u32,
    /// Whether the launch runs only an instance that is new or was interrupted, and not an instance that has failed or
    /// was stopped.
    pub is_unattended: bool,
}

impl Execution {
    /// An execution that this process starts now, without parameters.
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

    /// The exit status of an execution that a service should resume, because its process has died or was shut down.
    pub const INTERRUPTED: &str = "INTERRUPTED";

    /// Marks the execution for a service to resume, if a service launched it and it has resumes left.
    pub(crate) fn interrupt(&mut self) {
        if self.trigger.as_ref().is_some_and(|trigger| trigger.resumes_left > 0) {
            (self.exit_status, self.is_awaited) = (Self::INTERRUPTED.to_owned(), true);
        }
    }

    /// Whether the execution is a dry run, which gets an instance of its own.
    pub fn is_rehearsal(&self) -> bool {
        self.parameters.iter().any(|parameter| parameter.rehearses)
    }

    /// Whether the execution has an override with this action.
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
    /// The step's status.
    pub status: Status,
    /// The step's arguments.
    pub arguments: Arc<serde_json::Value>,
    /// What earlier executions had committed.
    pub earlier: Counts,
    /// The latest checkpoint that has been reported to the history.
    pub checkpoint: Checkpoint,
    /// Why it failed.
    pub failure: Option<Failure>,
    /// Whether the failure is the step's stored outcome, because the job ran the step with `job.attempt`.
    pub failure_is_outcome: bool,
    /// The exit status that a listener has set.
    pub own_exit_status: Option<String>,
    /// How often the step has started in its instance.
    pub starts: u32,
    /// How often it has been started over from its first record.
    pub round: u32,
    /// For a partition, the name of the step that found the partition keys.
    pub partition_of: Option<String>,
    /// When it began in this execution.
    pub started: DateTime<Utc>,
    /// When the step ended, if it has reported its end.
    pub ended: Option<DateTime<Utc>>,
    /// How the step has spent its time in this execution.
    pub spent: Seconds,
    /// The share of its input that is done, from 0 to 1, if the reader knows.
    pub share_read: Option<f64>,
    /// What lets a changed version of the program resume the step.
    #[serde(default)]
    pub lineage: Lineage,
    /// Whether its `start_limit` allows no further start.
    #[serde(default)]
    pub is_last_start: bool,
    /// Set if the step's checkpoint is in a database that the step writes to: that database's name, or `""` for the
    /// job's own database.
    #[serde(default)]
    pub writes_to: Option<String>,
}

/// A step's name, arguments and code in earlier versions of the program.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Lineage {
    /// The name under which the step is stored, if that differs from its current name.
    pub stored_name: Option<String>,
    /// Hashes of earlier arguments that are compatible with the current arguments, so that work committed with them
    /// stays valid.
    pub arguments: Vec<String>,
    /// A hash of the body of the step's function, used to recognise the step after a rename.
    pub code: Option<String>,
}

/// The seconds that a step has spent on each activity. Its threads overlap, so the sum may exceed the step's duration.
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

    /// The step's status as people read it.
    pub fn exit_status(&self) -> String {
        self.own_exit_status
            .clone()
            .unwrap_or_else(|| self.status.exit_status(self.counts().skipped()))
    }

    /// Whether a restart gets the step's stored outcome without running it: the step has completed, was passed, or
    /// failed in `job.attempt`.
    pub fn has_outcome(&self) -> bool {
        self.status.is_final() || self.failure_is_outcome
    }

    /// Whether the step has not reported its end, in which case its checkpoint may be ahead of the history.
    pub(crate) fn was_interrupted(&self) -> bool {
        self.ended.is_none() && !self.status.is_final()
    }

    /// The name that the step keeps through renames.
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

    /// Keeps the newest record of each step, in the order in which the steps first appear.
    pub fn newest_of_each(oldest_first: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let mut by_name = hashlink::LinkedHashMap::new();
        for record in oldest_first {
            by_name.replace(record.stored_name().to_owned(), record);
        }
        by_name.into_iter().map(|(_, record)| record).collect()
    }
}
