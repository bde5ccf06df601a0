//! How a partition gets to a remote worker, and how that worker reports back.

use crate::{
    fault::BoxError,
    mutex::locked,
    store::{Action, Database, Execution, Notes, Repository, Signal, Status, StepRecord},
};
use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use std::sync::{
    Arc, Mutex,
    atomic::{AtomicBool, Ordering::SeqCst},
};

/// Names a partition in every execution of its instance. It is all that a dispatcher has to send to a worker.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartitionId {
    /// The instance's UUID.
    pub instance: String,
    /// The step that has found the keys, such as `load:partitions`.
    pub step: String,
    /// The index of the partition's key, from 0.
    pub index: usize,
}

/// An engine that runs partitions on other machines, by having a worker call
/// [`Launcher::work`](super::Launcher::work).
#[async_trait]
pub trait Dispatcher: Send + Sync + 'static {
    /// Offers the partition to workers, or waits for the worker that already has it.
    ///
    /// This method may return once a worker is done with the partition.
    /// It is called again if the partition has not ended.
    async fn dispatch(&self, partition: &PartitionId) -> Result<(), BoxError>;

    /// Tells an operator how to start workers for this step of this execution.
    fn advice(&self, execution: i64, step: &str) -> String;
}

#[derive(Clone)]
pub struct Remote {
    pub dispatcher: Arc<dyn Dispatcher>,
    pub version: String,
}

/// The worker's note.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct WorkerReport {
    pub beats: u64,
    pub record: Option<StepRecord>,
}

impl PartitionId {
    pub(super) fn of_manager(&self) -> String {
        format!("assignment {} {}", self.index, self.step)
    }

    pub(super) fn of_worker(&self) -> String {
        format!("worker {} {}", self.index, self.step)
    }
}

/// A worker's right to update a partition's report. The lease is lost when another worker stores its own report.
pub struct Lease {
    id: PartitionId,
    version: i64,
    last_report: Mutex<WorkerReport>,
    is_lost: AtomicBool,
}

impl Lease {
    /// Takes the partition over from any other worker, by storing this report.
    pub async fn take(
        notes: &dyn Database,
        id: &PartitionId,
        report: WorkerReport,
    ) -> Result<Self, BoxError> {
        let version = Notes::of(notes, &id.instance).put(&id.of_worker(), &report).await?;
        Ok(Self { id: id.clone(), version, last_report: report.into(), is_lost: false.into() })
    }

    pub fn is_lost(&self) -> bool {
        self.is_lost.load(SeqCst)
    }

    /// Sends a heartbeat and the newest step record to the worker's note, since only the manager writes the history.
    pub async fn report(
        &self,
        repository: &dyn Repository,
        own: &Execution,
        records: &[StepRecord],
    ) -> Result<Signal, BoxError> {
        let report = {
            let mut report = locked(&self.last_report);
            report.beats += 1;
            let newest = records.iter().rfind(|record| record.execution == own.id).cloned();
            report.record = newest.or(report.record.take());
            report.clone()
        };
        let (database, key) = (repository.database(), self.id.of_worker());
        if !Notes::of(&*database, &self.id.instance).amend(&key, self.version, &report).await? {
            self.is_lost.store(true, SeqCst);
            return Ok(Signal::Superseded);
        }
        // The worker continues under a new manager, unless an operator has changed what the partition is to do.
        let carries_on = |last: Execution| {
            let changes_nothing =
                || last.overrides.iter().all(|change| matches!(change.action, Action::Set(_)));
            last.status == Status::Started && (last.id == own.id || changes_nothing())
        };
        Ok(if repository.last_execution(&own.instance).await?.is_some_and(carries_on) {
            Signal::Continue
        } else {
            Signal::Stop
        })
    }
}
