//! The traits through which a step stores its checkpoints and rejects in a database.

use super::{Checkpoint, Position, Reject, Replay};
use crate::fault::BoxError;
use async_trait::async_trait;
use serde_json::Value;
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

    /// Makes sure that the database can hold checkpoints. It is called before each step's first claim.
    async fn prepare(&self) -> Result<(), BoxError> {
        Ok(())
    }

    /// Whether any step has used the database. Unlike [`Database::prepare`], this creates nothing.
    async fn has_checkpoints(&self) -> Result<bool, BoxError> {
        Ok(true)
    }

    /// Reads a step's checkpoint without claiming it.
    async fn checkpoint(&self, instance: &str, step: &str) -> Result<Option<Checkpoint>, BoxError>;

    /// The checkpoints of these steps in these instances, and of any other step of these instances that has read only a
    /// part of its input.
    ///
    /// Each result is the instance's UUID, the step's name and the checkpoint.
    async fn checkpoints(
        &self,
        instances: &[&str],
        steps: &[&str],
    ) -> Result<Vec<(String, String, Checkpoint)>, BoxError> {
        let mut found = Vec::new();
        for &instance in instances {
            for &step in steps {
                let stored = self.checkpoint(instance, step).await?;
                found.extend(stored.map(|stored| (instance.to_owned(), step.to_owned(), stored)));
            }
        }
        Ok(found)
    }

    /// Every note of one scope, with its key. The scope's name is stored in place of an instance's UUID.
    async fn notes(&self, _instance: &str) -> Result<Vec<(String, Checkpoint)>, BoxError> {
        Ok(Vec::new())
    }

    /// Deletes a note, if it is there.
    async fn forget(&self, _instance: &str, _key: &str) -> Result<(), BoxError> {
        Ok(())
    }

    /// The database's name, if other machines can use the database too.
    fn shared_name(&self) -> Option<String> {
        None
    }

    /// How many more connections the database would accept, if it has a limit.
    async fn spare_connections(&self) -> Result<Option<usize>, BoxError> {
        Ok(None)
    }

    /// Stores a note, replacing any note with this key, and returns a version that the key has not had before.
    async fn note(&self, _instance: &str, _key: &str, _value: Value) -> Result<i64, BoxError> {
        Err("this database keeps no notes".into())
    }

    /// Changes a note's value. Returns false if the note no longer has this version.
    async fn amend(
        &self,
        _instance: &str,
        _key: &str,
        _version: i64,
        _value: Value,
    ) -> Result<bool, BoxError> {
        Ok(false)
    }

    /// Reads up to `limit` of a step's rejects in input order, after record number `after`.
    ///
    /// A page may be shorter if the rejects are large, so only an empty page marks the end.
    async fn rejects(
        &self,
        instance: &str,
        step: &str,
        after: u64,
        limit: u32,
    ) -> Result<Vec<Reject>, BoxError>;
}

/// A step's connection, on which it runs one transaction after another.
#[async_trait]
pub trait Transaction: Any + Send + Sync {
    /// Begins. Unless `durable`, the commit need not wait for the disk.
    async fn begin(&self, durable: bool) -> Result<(), BoxError>;

    /// Sets a savepoint, nested inside any savepoint that is already set.
    async fn savepoint(&self) -> Result<(), BoxError>;

    /// Keeps what was done since the savepoint.
    async fn release(&self) -> Result<(), BoxError>;

    /// Undoes what was done since the savepoint, and releases it. Fails if the transaction has ended.
    async fn rollback_to_savepoint(&self) -> Result<(), BoxError>;

    /// Fails as the commit would, if a deferred constraint is violated.
    async fn check_constraints(&self) -> Result<(), BoxError>;

    /// Stores rejects of this step.
    async fn store(&self, rejects: &[Reject]) -> Result<(), BoxError>;

    /// Marks the replayed step's rejects with these numbers as resolved. Fails if any of them is already resolved.
    async fn resolve(&self, replay: &Replay, numbers: &[u64]) -> Result<(), BoxError>;

    /// Stores a note of this step's instance, replacing any note with that key.
    async fn note(&self, _key: &str, _value: Value) -> Result<(), BoxError> {
        Err("this database keeps no notes".into())
    }

    /// Moves a bookmark, which is a checkpoint stored under [`Checkpoint::BOOKMARKS`].
    /// Returns false if the bookmark is not at `from`.
    async fn move_bookmark(
        &self,
        _name: &str,
        _from: Option<&Position>,
        _to: &Position,
    ) -> Result<bool, BoxError> {
        Err("this database keeps no bookmarks".into())
    }

    /// Stores the checkpoint, if the fence still holds, and commits.
    ///
    /// With `more`, another transaction begins at once, so one round trip may serve both.
    async fn commit(&self, checkpoint: &Checkpoint, more: bool) -> Result<(), BoxError>;

    /// Rolls back, if a transaction is open. A failure here shows in [`Transaction::lost`].
    async fn rollback(&self);

    /// Why the connection is unusable, if it is. The outcome of its last commit is then unknown.
    fn lost(&self) -> Option<BoxError>;

    /// Closes the connection.
    async fn close(&self);
}
