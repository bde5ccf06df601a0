//! The transaction as a chunk sees it. Under `chunk = all`, that is a savepoint in the step's one.

use crate::{BoxError, fault::Fatal, store::Transaction};
use std::cell::Cell;

pub struct ChunkTx {
    pub inner: Box<dyn Transaction>,
    pub is_one_transaction: bool,
    outer: Cell<Outer>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Outer {
    Closed,
    Open,
    /// An error has ended it, with all the chunks before this one.
    Ended,
}

impl ChunkTx {
    pub fn new(inner: Box<dyn Transaction>, is_one_transaction: bool) -> Self {
        Self { inner, is_one_transaction, outer: Cell::new(Outer::Closed) }
    }

    pub async fn begin(&self, durable: bool) -> Result<(), BoxError> {
        match self.outer.get() {
            _ if !self.is_one_transaction => return self.inner.begin(durable).await,
            Outer::Closed => self.inner.begin(true).await?,
            Outer::Open => {}
            Outer::Ended => {
                let problem =
                    "an error has ended the step's one transaction, so no record can be skipped";
                return Err(Fatal(problem.to_owned()).into());
            }
        }
        self.outer.set(Outer::Open);
        self.inner.savepoint().await
    }

    /// Undoes this chunk alone.
    pub async fn undo_chunk(&self) {
        if !self.is_one_transaction {
            self.inner.rollback().await;
        } else if self.inner.rollback_to_savepoint().await.is_err() {
            self.outer.set(Outer::Ended);
        }
    }

    /// Undoes all that is not committed.
    pub async fn rollback(&self) {
        self.outer.set(Outer::Closed);
        self.inner.rollback().await;
    }

    pub fn note_commit(&self) {
        self.outer.set(Outer::Closed);
    }
}
