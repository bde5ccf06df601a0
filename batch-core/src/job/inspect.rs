//! What an execution has done so far, and what it has skipped.

use super::{Launcher, Report};
use crate::{
    fault::BoxError,
    store::{Checkpoint, Database, Execution, Reject, StepRecord},
};
use std::sync::Arc;

const REJECTS_PER_PAGE: u32 = 1000;

/// A step's rejects in input order, a page at a time.
pub struct RejectPages {
    /// The database that has the rejects. `None` if the step has no rejects.
    database: Option<Arc<dyn Database>>,
    instance: String,
    step: String,
    after: u64,
}

impl RejectPages {
    pub(super) fn new(database: Option<Arc<dyn Database>>, instance: &str, step: &str) -> Self {
        Self { database, instance: instance.to_owned(), step: step.to_owned(), after: 0 }
    }

    /// Goes on after the record with this number.
    #[must_use]
    pub fn after(self, number: u64) -> Self {
        Self { after: number, ..self }
    }

    /// The next page, or `None` at the end.
    pub async fn next(&mut self) -> Result<Option<Vec<Reject>>, BoxError> {
        let Some(database) = &self.database else { return Ok(None) };
        let page =
            database.rejects(&self.instance, &self.step, self.after, REJECTS_PER_PAGE).await?;
        self.after = page.last().map_or(self.after, |last| last.number);
        Ok(Some(page).filter(|page| !page.is_empty()))
    }
}

impl Launcher {
    /// An execution with its steps. The history lags behind an execution that is running or was killed, so the
    /// checkpoints of its running steps are read from their databases.
    pub async fn report(&self, execution: Execution) -> Result<Report, BoxError> {
        let mut steps = self.repository.steps(&execution).await?;
        for step in steps
            .iter_mut()
            .filter(|step| step.status.is_running())
            .take(super::settings::MOST_AT_ONCE_HERE)
        {
            if let Ok(Some((_, stored))) = self.find_checkpoint(&execution, step).await {
                step.checkpoint = stored;
            }
        }
        Ok(Report { execution, steps })
    }

    /// The rejects of one of a report's steps.
    pub async fn rejects(
        &self,
        execution: &Execution,
        step: &StepRecord,
    ) -> Result<RejectPages, BoxError> {
        let has_skipped = step.counts().skipped() > 0;
        // If a process has died, its last chunks may be missing from the history.
        let may_have_skipped = has_skipped || !step.status.is_final() && step.failure.is_none();
        let database = if may_have_skipped {
            self.find_checkpoint(execution, step).await?.map(|(database, _)| database)
        } else {
            None
        };
        if database.is_none() && has_skipped {
            return Err(format!("the rejects of {} are in the database that it wrote to; name that with --database-url", step.name).into());
        }
        Ok(RejectPages::new(database, &execution.instance.uuid, &step.stored_as()))
    }

    async fn find_checkpoint(
        &self,
        execution: &Execution,
        step: &StepRecord,
    ) -> Result<Option<(Arc<dyn Database>, Checkpoint)>, BoxError> {
        super::data::find_checkpoint(&execution.instance.uuid, step, &self.databases()).await
    }
}
