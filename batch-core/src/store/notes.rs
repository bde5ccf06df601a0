//! Small values that are stored beside the checkpoints, by a scope and a key.

use super::{Checkpoint, Database, Owner};
use crate::fault::BoxError;
use serde::{Serialize, de::DeserializeOwned};

/// The notes of one scope.
/// The scope is an instance's UUID, whose notes are pruned with it, or a name for notes that outlast instances.
#[derive(Clone, Copy)]
pub struct Notes<'a> {
    database: &'a dyn Database,
    scope: &'a str,
}

impl<'a> Notes<'a> {
    /// The notes of `scope` in this database.
    pub fn of(database: &'a dyn Database, scope: &'a str) -> Self {
        Self { database, scope }
    }

    /// The value of a key.
    pub async fn get<T: DeserializeOwned>(self, key: &str) -> Result<Option<T>, BoxError> {
        let note = self.database.checkpoint(self.scope, key).await?;
        Ok(note.map(|note| serde_json::from_value(note.value)).transpose()?)
    }

    /// Stores a value, replacing any earlier value, and returns a version that the key has not had before.
    pub async fn put(self, key: &str, value: &impl Serialize) -> Result<i64, BoxError> {
        let value = serde_json::to_value(value)?;
        self.database.note(self.scope, key, value).await
    }

    /// Changes a value. Returns false if the note no longer has this version.
    pub async fn amend(
        self,
        key: &str,
        version: i64,
        value: &impl Serialize,
    ) -> Result<bool, BoxError> {
        self.database.amend(self.scope, key, version, serde_json::to_value(value)?).await
    }

    /// Stores a value on behalf of this execution unless the key already has a value.
    /// Returns the value that is then stored.
    pub async fn put_if_absent<T: Serialize + DeserializeOwned>(
        self,
        key: &str,
        value: T,
        execution: i64,
    ) -> Result<T, BoxError> {
        if let Some(stored) = self.get(key).await? {
            return Ok(stored);
        }
        let owner = Owner { instance: self.scope.to_owned(), step: key.to_owned(), execution };
        let note = Checkpoint::of_note(serde_json::to_value(value)?);
        let (tx, stored) = self.database.claim(&owner, &note).await?;
        tx.close().await;
        Ok(serde_json::from_value(stored.value)?)
    }
}
