//! What the engine asks of whoever runs a step.

use super::{chunk::Chunk, describe::Describer, error::Halt};
use crate::{
    fault::BoxError,
    pipeline::{
        Participant, ReaderStart,
        erased::{DynReader, Records},
    },
    store::{Checkpoint, Counts, Failure, Seconds, Transaction},
};
use async_trait::async_trait;

/// What the engine asks of the host of any step, including a tasklet.
#[async_trait(?Send)]
pub(crate) trait CommitHost {
    /// Connects and takes the step's fence.
    /// If the stages use the transaction, the connection goes to the database that they write to.
    async fn claim(
        &mut self,
        is_used_by_stages: bool,
    ) -> Result<(Box<dyn Transaction>, Checkpoint), Halt>;

    /// Takes the fence again, on a new connection.
    async fn take_fence(&self) -> Result<(Box<dyn Transaction>, Checkpoint), Halt>;

    /// Finishes a checkpoint in the transaction that stores it.
    async fn complete_checkpoint(
        &self,
        tx: &dyn Transaction,
        next: &mut Checkpoint,
    ) -> Result<(), BoxError>;

    /// Called just before and just after each commit, where a test may simulate a crash.
    fn pass_crash_point(&self);

    /// Called with each checkpoint that is known to be committed.
    fn on_commit(&mut self, stored: &Checkpoint);

    /// Called if the step ends without knowing whether its last commit succeeded.
    fn mark_in_doubt(&mut self);
}

/// What the engine asks of the host of a chunk step.
#[async_trait(?Send)]
pub(crate) trait StepHost {
    fn commits(&mut self) -> &mut dyn CommitHost;

    /// Called each time before the reader is opened.
    async fn attach(&mut self, progress: &Checkpoint) -> Result<Attachments, BoxError>;

    /// Refuses an input that the step must not go on with, or else passes on the reader's own error from `opened`.
    async fn check_reader(
        &mut self,
        reader: &mut dyn DynReader,
        opened: Result<(), BoxError>,
        progress: &mut Checkpoint,
    ) -> Result<(), BoxError>;

    /// Refuses an input whose records were already written to the checkpoint's targets.
    /// Called after the writers are opened.
    async fn check_targets(
        &mut self,
        reader: &dyn DynReader,
        progress: &Checkpoint,
    ) -> Result<(), BoxError>;

    /// Checks a chunk that has been read, and may refuse it. Called before the chunk's own errors are counted.
    async fn check_chunk(&mut self, chunk: &Chunk) -> Result<(), BoxError>;

    /// Adds what the host keeps of a written chunk to the next checkpoint, which does not count the chunk yet.
    fn record_chunk(
        &self,
        chunk: &Chunk,
        written: &[usize],
        next: &mut Checkpoint,
    ) -> Result<(), BoxError>;

    /// Called with the latest counts, which may not be committed yet.
    fn on_progress(&mut self, counts: Counts, share_read: Option<f64>);

    fn add_time(&mut self, time: Seconds);
}

/// What a host adds to a step for as long as its reader stays open.
#[derive(Default)]
pub(crate) struct Attachments {
    pub start: ReaderStart,
    pub filter: Option<Box<dyn RecordFilter>>,
    /// Participants that join each commit before the writers do.
    pub participants: Vec<Box<dyn Participant>>,
}

/// Leaves records out before any stage sees them. They count as filtered.
pub(crate) trait RecordFilter: Send {
    /// Whether this record must not be in one group with the record before it.
    fn starts_group(&self, records: &Records, record: usize) -> bool;

    /// The records of a chunk to leave out, in order. A group is named by its first record.
    fn left_out(&mut self, chunk: &Chunk, describer: Describer<'_>) -> Result<Vec<usize>, Failure>;
}
