//! How a step ends: it publishes its files, or saves what it has finished.

use super::{Engine, Halt, commit::Delivered};
use crate::{StepOutcome, fault::BoxError, pipeline::erased::OnSlices, store::Milestone};

impl Engine<'_> {
    /// Seals, then renames, with a commit after each, so that a crash anywhere leaves one whole file.
    pub(super) async fn publish(&mut self) -> Result<(), Halt> {
        if self.progress.milestone == Milestone::Read {
            let outcome = StepOutcome::of(&self.progress, String::new());
            self.back.writers().try_for_each(|writer| writer.seal(&outcome))?;
            for writer in self.back.writers() {
                self.progress.files.extend(writer.files()?);
            }
            self.commit_milestone(Milestone::Sealed).await?;
        }
        if self.progress.milestone == Milestone::Sealed {
            self.back.writers().try_for_each(OnSlices::publish)?;
            self.commit_milestone(Milestone::Completed).await?;
        }
        Ok(())
    }

    /// Makes every finished chunk durable, so that what the step reports is true.
    pub(super) async fn save_before_halting(&mut self, halt: &Halt) -> Result<(), Halt> {
        self.tx.rollback().await;
        if self.tx.inner.lost().is_some() || self.is_damaged {
            return Ok(());
        }
        if self.tx.is_one_transaction && self.saved.milestone == Milestone::Reading {
            self.drop_uncommitted();
            self.open_writers(|_| true).await?;
        }
        self.progress.counts.rollbacks += u64::from(matches!(halt, Halt::Failed(_)));
        self.commit_milestone(self.progress.milestone).await
    }

    /// Goes back to the last commit, but for the count of what went wrong since.
    pub(super) fn drop_uncommitted(&mut self) {
        let crate::Counts { retries, rollbacks, .. } = self.progress.counts;
        self.progress = self.saved.clone();
        (self.progress.counts.retries, self.progress.counts.rollbacks) = (retries, rollbacks);
    }

    pub(super) async fn commit_milestone(&mut self, milestone: Milestone) -> Result<(), Halt> {
        let mut nothing = self.faults.new_chunk();
        nothing.reaches = Some(milestone);
        // There is no chunk for a transaction to span.
        self.tx.is_one_transaction = false;
        let delivered = self.deliver(&mut nothing).await;
        self.step.spend(nothing.spent);
        match delivered? {
            Delivered::GoBack if milestone != Milestone::Reading => {
                Err(BoxError::from("the database has lost commits that it had confirmed").into())
            }
            _ => Ok(()),
        }
    }
}
