//! What a manager and its workers tell each other, through two notes a partition in the repository.

use crate::{
    fault::BoxError,
    job::{Chunking, Launcher, step_run::StepStart},
    store::{DataRecord, Database, Failure, StepRecord},
};
use async_trait::async_trait;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::{sync::Arc, time::Duration};

/// How often a worker reports, and its manager looks.
pub const EVERY: Duration = Duration::from_secs(1);

/// Names a partition in every execution of its instance. It is all that an engine has to carry.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartitionId {
    /// The instance's UUID.
    pub instance: String,
    /// The step that has found the keys, such as `load:partitions`.
    pub step: String,
    /// Its key's place, from 0.
    pub index: usize,
}

/// An engine that runs partitions on other machines, by having a worker call [`Launcher::work`].
#[async_trait]
pub trait Dispatcher: Send + Sync + 'static {
    /// Offers the partition to workers, or waits for the one that has it.
    ///
    /// It may return once a worker is done with it, and is called again if the partition has not ended.
    async fn dispatch(&self, partition: &PartitionId) -> Result<(), BoxError>;

    /// Tells an operator how to start workers for this step of this execution.
    fn advice(&self, execution: i64, step: &str) -> String;
}

#[derive(Clone)]
pub struct Remote {
    pub dispatcher: Arc<dyn Dispatcher>,
    pub version: String,
}

/// The manager's note.
#[derive(Serialize, Deserialize)]
pub(super) struct Assignment {
    pub execution: i64,
    pub version: String,
    /// `None` if the partition needs no more work.
    pub work: Option<Work>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Work {
    /// Where the step is in the code.
    pub place: String,
    pub entry: StepStart,
    pub chunking: Chunking,
    pub settings: Vec<String>,
    pub databases: Vec<String>,
    /// What earlier steps have done with the files that its arguments name.
    #[serde(default)]
    pub touched: DataRecord,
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

    pub(super) async fn read<T: DeserializeOwned>(
        &self,
        notes: &dyn Database,
        key: &str,
    ) -> Result<Option<T>, BoxError> {
        let note = notes.checkpoint(&self.instance, key).await?;
        Ok(note.map(|note| serde_json::from_value(note.value)).transpose()?)
    }
}

impl Launcher {
    /// Has partitions run elsewhere, by workers whose program has this `version`.
    pub fn dispatch_to(self, dispatcher: impl Dispatcher, version: impl Into<String>) -> Self {
        Self {
            remote: Some(Remote { dispatcher: Arc::new(dispatcher), version: version.into() }),
            ..self
        }
    }

    /// The names of the repository's database and of the job's, or else the one `named`.
    ///
    /// It fails if other machines cannot share them.
    #[doc(hidden)]
    pub fn shared_database_names(&self, named: Option<&str>) -> Result<Vec<String>, Failure> {
        let database = self.database_named(named)?;
        let names = [self.repository.database().shared_name(), database.shared_name()];
        names.into_iter().collect::<Option<_>>().ok_or_else(|| {
            Failure::new(
                "remote workers need PostgreSQL or MySQL: they share checkpoints and fences through the database, \
                 and SQLite's locks do not work across machines",
            )
        })
    }
}
