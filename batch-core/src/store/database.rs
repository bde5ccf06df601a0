use super::{Checkpoint, Reject};
use crate::fault::{BoxError, DynError};
use async_trait::async_trait;
use std::any::Any;

/// The execution that may commit to a step.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Owner {
    /// The instance's UUID.
    pub instance: String,
    /// The step's name.
    pub step: String,
    /// The execution's id. A later execution takes the step from an earlier one, never the reverse.
    pub execution: i64,
}

/// Holds checkpoints and rejects next to the data that steps write.
#[async_trait]
pub trait Database: Any + Send + Sync {
    /// Opens a connection and takes the step's fence, so that no earlier owner can commit again.
    ///
    /// Returns the stored checkpoint, or stores `fresh` if there is none. It must wait for any
    /// commit in flight, and fail if a later execution owns the step.
    async fn claim(
        &self,
        owner: &Owner,
        fresh: &Checkpoint,
    ) -> Result<(Box<dyn Transaction>, Checkpoint), BoxError>;

    /// Reads a step's checkpoint without claiming it.
    async fn checkpoint(&self, instance: &str, step: &str) -> Result<Option<Checkpoint>, BoxError>;

    /// Reads up to `limit` of a step's rejects in input order, after record number `after`.
    async fn rejects(
        &self,
        instance: &str,
        step: &str,
        after: u64,
        limit: u32,
    ) -> Result<Vec<Reject>, BoxError>;
}

/// What a transaction stores besides the step's own data.
#[derive(Clone, Copy, Debug)]
pub struct Commit<'a> {
    /// The step's new checkpoint.
    pub checkpoint: &'a Checkpoint,
    /// The records skipped since the last commit.
    pub rejects: &'a [Reject],
    /// Whether another transaction begins at once, so that one round trip may serve both.
    pub more: bool,
}

/// A step's connection, on which it runs one transaction after another.
#[async_trait]
pub trait Transaction: Any + Send + Sync {
    /// Begins. Unless `durable`, the commit need not wait for the disk.
    async fn begin(&self, durable: bool) -> Result<(), BoxError>;

    /// Sets a savepoint. There is never more than one.
    async fn savepoint(&self) -> Result<(), BoxError>;

    /// Keeps what was done since the savepoint.
    async fn release(&self) -> Result<(), BoxError>;

    /// Undoes what was done since the savepoint, and releases it. Fails if the transaction has ended.
    async fn rollback_to_savepoint(&self) -> Result<(), BoxError>;

    /// Fails as the commit would, if a deferred constraint is violated.
    async fn check_constraints(&self) -> Result<(), BoxError>;

    /// Stores the rejects and the checkpoint, if the fence still holds, and commits.
    async fn commit(&self, commit: Commit<'_>) -> Result<(), BoxError>;

    /// Rolls back, if a transaction is open. A failure here shows in [`Transaction::lost`].
    async fn rollback(&self);

    /// Why the connection is unusable, if it is. The outcome of its last commit is then unknown.
    fn lost(&self) -> Option<BoxError>;

    /// Whether the error came from a database, after which a transaction may be broken.
    fn is_database_error(&self, error: &DynError) -> bool;

    /// Closes the connection.
    async fn close(&self);
}
