//! The protocol by which anything outside the database joins a chunk's commit.

use crate::{
    fault::BoxError,
    store::{Checkpoint, DataFile, Position, Reject, StepOutcome, Transaction},
};
use async_trait::async_trait;
use std::ops::Range;

/// Something whose work has to agree with the checkpoint, such as an output file or a topic's transaction.
///
/// For each chunk, [`flush`](Self::flush) is called. Before each commit, which may cover several
/// chunks, every participant gets [`sync`](Self::sync), and then every participant gets
/// [`commit`](Self::commit). If the step has an output to publish, [`seal`](Self::seal) and
/// [`publish`](Self::publish) follow the last chunk, each with a commit of its own.
///
/// [`Writer::participant`](crate::Writer::participant) has an example.
#[async_trait(?Send)]
pub trait Participant {
    /// Hands a written chunk over, and returns the position after it.
    /// After a rollback, it is called again for the same records.
    async fn flush(&mut self, _chunk: &FinishedChunk<'_>) -> Result<Position, BoxError> {
        Ok(Position::default())
    }

    /// Makes what has been flushed survive a power cut. An error fails the step.
    async fn sync(&mut self) -> Result<(), BoxError> {
        Ok(())
    }

    /// Does the participant's part of a commit, just before the checkpoint is stored. An error goes to the retry rules.
    ///
    /// If the checkpoint is then lost, the participant is given the same records again.
    async fn commit(&mut self, _commit: &Commit<'_>) -> Result<(), BoxError> {
        Ok(())
    }

    /// Writes what follows the last item, and returns the files that it will publish.
    async fn seal(&mut self, _outcome: &StepOutcome) -> Result<Vec<DataFile>, BoxError> {
        Ok(Vec::new())
    }

    /// Makes the sealed output visible. After a crash it is called again.
    async fn publish(&mut self) -> Result<(), BoxError> {
        Ok(())
    }
}

/// A participant that is written to, and so must be able to undo a failed write.
#[async_trait(?Send)]
pub trait Reversible: Participant {
    /// How much has been written, in any unit.
    fn mark(&self) -> u64;

    /// Undoes what was written since a mark in the current chunk.
    async fn rewind(&mut self, mark: u64) -> Result<(), BoxError>;
}

/// A chunk that has been written, and is not committed yet.
#[non_exhaustive]
pub struct FinishedChunk<'a> {
    /// The numbers of the chunk's records in the input, from 1.
    pub records: Range<u64>,
    /// The rejects of the chunk's skipped records.
    pub rejects: &'a [Reject],
}

/// A commit that is about to happen.
pub struct Commit<'a> {
    pub(crate) saved: &'a Checkpoint,
    pub(crate) next: &'a Checkpoint,
    pub(crate) tx: &'a dyn Transaction,
}

impl Commit<'_> {
    /// The numbers of the records that this commit adds to the committed records.
    pub fn records(&self) -> Range<u64> {
        self.saved.counts.records() + 1..self.next.counts.records() + 1
    }

    /// The reader's position after those records.
    pub fn input(&self) -> Option<&Position> {
        self.next.reader.as_ref()
    }
}
