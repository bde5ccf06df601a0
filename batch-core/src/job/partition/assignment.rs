//! What a manager and its workers tell each other, through two notes for each partition in the repository.

use crate::{
    job::{Chunking, step_run::StepStart},
    store::DataRecord,
};
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// How often a worker writes its report, and how often its manager reads the report.
pub const REPORT_INTERVAL: Duration = Duration::from_secs(1);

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
    /// What earlier steps have done with the files that this step's arguments name.
    #[serde(default)]
    pub touched: DataRecord,
}
