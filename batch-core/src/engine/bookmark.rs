//! Where a reader has come to over all of a job's instances. It moves in the chunk's own transaction.

use crate::{BoxError, Position, job::StepRun, store::Transaction};

pub struct Bookmark {
    name: String,
    /// As it is in the database.
    pub position: Option<Position>,
    /// Where the step had come to under a former name.
    inherited: Option<Position>,
    /// A rehearsal reads from it, and leaves it where it is.
    is_read_only: bool,
}

impl Bookmark {
    pub async fn of(step: &StepRun, source: &str) -> Result<Self, BoxError> {
        let (name, position, inherited) = step.bookmark(source).await?;
        Ok(Self { name, position, inherited, is_read_only: step.is_rehearsal() })
    }

    pub fn start(&self) -> Option<Position> {
        self.position.clone().or_else(|| self.inherited.clone())
    }

    pub async fn move_to(&self, next: &Position, tx: &dyn Transaction) -> Result<(), BoxError> {
        if self.is_read_only || tx.move_bookmark(&self.name, self.position.as_ref(), next).await? {
            return Ok(());
        }
        Err(crate::fault::Fatal("another instance of the job has read on meanwhile; resume this one once that has ended".to_owned()).into())
    }
}
