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

/// For any step, also a tasklet.
#[async_trait(?Send)]
pub(crate) trait CommitHost {
    /// Connects and takes the step's fence. If its stages use the transaction, that is in the database which they write to.
    async fn claim(
        &mut self,
        is_used_by_stages: bool,
    ) -> Result<(Box<dyn Transaction>, Checkpoint), Halt>;

    /// Does the same after a lost connection.
    async fn claim_again(&self) -> Result<(Box<dyn Transaction>, Checkpoint), Halt>;

    /// Finishes a checkpoint in the transaction that stores it.
    async fn complete_checkpoint(
        &self,
        tx: &dyn Transaction,
        next: &mut Checkpoint,
    ) -> Result<(), BoxError>;

    /// Called just before and just after each commit, where a test may simulate a crash.
    fn pass_crash_point(&self);

    /// Hears of a checkpoint that is in the database.
    fn follow(&mut self, stored: &Checkpoint);

    /// Hears that the step ends without knowing whether its last commit has landed.
    fn mark_in_doubt(&mut self);
}

/// For a chunk step.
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

    /// Refuses records that the checkpoint's targets have already. The writers are open by then.
    async fn check_targets(
        &mut self,
        reader: &dyn DynReader,
        progress: &Checkpoint,
    ) -> Result<(), BoxError>;

    /// Refuses a chunk that has been read, before any of its own errors counts.
    async fn check_chunk(&mut self, chunk: &Chunk) -> Result<(), BoxError>;

    /// Adds what the host keeps of a written chunk to the next checkpoint, which does not count the chunk yet.
    fn record_chunk(
        &self,
        chunk: &Chunk,
        written: &[usize],
        next: &mut Checkpoint,
    ) -> Result<(), BoxError>;

    /// Hears the latest counts, which may not be committed yet.
    fn show(&mut self, counts: Counts, share_read: Option<f64>);

    fn add_time(&mut self, time: Seconds);
}

/// What a host adds to a step for as long as its reader stays open.
#[derive(Default)]
pub(crate) struct Attachments {
    pub start: ReaderStart,
    pub filter: Option<Box<dyn RecordFilter>>,
    /// They join each commit before the writers do.
    pub participants: Vec<Box<dyn Participant>>,
}

/// Leaves records out before any stage sees them. They count as filtered.
pub(crate) trait RecordFilter: Send {
    /// Whether this record must not be in one group with the record before it.
    fn starts_group(&self, records: &Records, record: usize) -> bool;

    /// The records of a chunk to leave out, in order. A group is named by its first record.
    fn left_out(&mut self, chunk: &Chunk, describer: Describer<'_>) -> Result<Vec<usize>, Failure>;
}
