//! A stage's own state, which is stored with each checkpoint.

use crate::{fault::BoxError, mutex::locked, store::Position};
use serde::{Serialize, de::DeserializeOwned};
use std::sync::Mutex;

/// Lets a struct with `#[step]` on its `impl` block carry on where its last chunk ended.
pub trait Resume {
    /// Everything that the struct needs in order to resume.
    type State: Serialize + DeserializeOwned;

    /// Called at the end of each chunk, and before anything that may be rolled back.
    fn save(&self) -> Self::State;

    /// Called on a restart, and after a rollback.
    fn restore(&mut self, state: Self::State);
}

pub(crate) trait State: Send + Sync {
    fn capture(&self) -> Result<Position, BoxError>;
    fn restore(&self, state: &Position) -> Result<(), BoxError>;
}

impl<S: Resume + Send> State for Mutex<S> {
    fn capture(&self) -> Result<Position, BoxError> {
        Position::of(&locked(self).save())
    }

    fn restore(&self, state: &Position) -> Result<(), BoxError> {
        locked(self).restore(state.parse()?);
        Ok(())
    }
}
