//! What a step's stages, listeners and waits need, on any of its threads.

use crate::store::{Database, InstanceData, Notes, Position, Replay};
use std::{collections::BTreeMap, sync::Arc};
use tokio_util::sync::CancellationToken;

#[derive(Clone)]
pub(crate) struct StepScope {
    /// The step's name in the history. It is empty for a job's own listeners.
    pub step: String,
    /// The name under which the step's checkpoint is stored.
    pub stored_as: String,
    /// The instance's UUID.
    pub instance: String,
    pub execution: i64,
    /// For a partition, the name of the step that found the partition keys.
    pub partition_of: Option<String>,
    pub database: Arc<dyn Database>,
    pub named_databases: Arc<BTreeMap<String, Arc<dyn Database>>>,
    /// The repository's database, which keeps the instance's values.
    pub repository: Arc<dyn Database>,
    /// The options that an operator has set for the step's stages.
    pub settings: BTreeMap<String, String>,
    pub replay: Option<Replaying>,
    pub data: Arc<InstanceData>,
    pub was_interrupted: bool,
    pub accepts_changed_query: bool,
    pub stop: CancellationToken,
    /// Set in tests, which do not wait before a retry.
    pub skips_waits: bool,
}

impl StepScope {
    /// The instance's notes.
    pub fn notes(&self) -> Notes<'_> {
        Notes::of(&*self.repository, &self.instance)
    }
}

/// What a reader and a writer need to know of a replay.
#[derive(Clone, Debug)]
pub struct Replaying {
    /// What is replayed. The reader reads its `file`, and gives each record's reject id.
    pub replay: Replay,
    /// Where the reader of the original input ended.
    pub original: Option<Position>,
    /// A label for the names of the replay's output files, since the original files are finished and stay as they are.
    pub label: String,
}
