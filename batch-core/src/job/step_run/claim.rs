//! Implements `CommitHost` for a step of a job: takes the step's fence, and passes its commits on to the history.

use super::StepRun;
use crate::{
    engine::{CommitHost, Halt, back_off, within},
    fault::{self, BoxError, Transient},
    job::{CrashInjector, arguments::other_arguments, measure},
    store::{Checkpoint, Failure, Owner, Remedy, StepRecord, Transaction},
};
use async_trait::async_trait;
use std::time::{Duration, Instant};

/// How long a step waits for a database that has gone away to come back.
const RECONNECT_TIMEOUT: Duration = Duration::from_secs(60);

const RECONNECT_EVERY: Duration = Duration::from_millis(200);

#[async_trait(?Send)]
impl CommitHost for StepRun {
    /// Takes the step's fence, in the database that it writes to or else in the repository's.
    async fn claim(
        &mut self,
        writes_to_database: bool,
    ) -> Result<(Box<dyn Transaction>, Checkpoint), Halt> {
        if writes_to_database {
            self.checkpoint_database = self.scope.database.clone();
            self.record.writes_to = Some(self.entry.database.clone().unwrap_or_default());
            self.shared.queue_record(self.record.clone());
        }
        self.shared.report().await?;
        self.checkpoint_database.prepare().await?;
        let owner = self.owner();
        if self.record.counts().records() > 0
            && self.checkpoint_database.checkpoint(&owner.instance, &owner.step).await?.is_none()
        {
            let cause = "it has committed records, but its checkpoint is not in this database";
            return Err(Failure::new(cause).with_remedy(Remedy::OtherDatabase).into());
        }
        let (tx, stored) = self.take_fence().await?;
        let has_worked = stored.has_work() || stored.reader.is_some();
        if has_worked
            && stored.arguments != self.arguments_digest
            && !self.record.lineage.arguments.contains(&stored.arguments)
            && !self.shared.execution.has_changed_parameter()
        {
            tx.close().await;
            let refusal = other_arguments(self.earlier.as_ref(), &self.record.arguments);
            self.record.arguments =
                self.earlier.as_ref().map(|step| step.arguments.clone()).unwrap_or_default();
            self.record.lineage.arguments =
                self.earlier.take().map(|step| step.lineage.arguments).unwrap_or_default();
            return Err(refusal.into());
        }
        // A process that died may have committed more than it reported to the history.
        if let Some(earlier) = self
            .earlier
            .take()
            .filter(|earlier| earlier.was_interrupted() || earlier.checkpoint != stored)
        {
            self.shared.queue_record(StepRecord { checkpoint: stored.clone(), ..earlier });
        }
        self.record.earlier = stored.counts;
        self.on_commit(&stored);
        self.post_progress(stored.counts, None);
        let fresh = || Checkpoint {
            sequence: stored.sequence,
            counts: stored.counts,
            ..Checkpoint::default()
        };
        Ok((tx, if has_worked { stored } else { fresh() }))
    }

    /// Takes the fence on a new connection, and waits for a server that is restarting.
    async fn take_fence(&self) -> Result<(Box<dyn Transaction>, Checkpoint), Halt> {
        let deadline = Instant::now() + RECONNECT_TIMEOUT;
        loop {
            // Workers share an execution, so the fence alone would let a replaced worker take the step back.
            if let Some(lease) = &self.shared.lease {
                self.shared.report().await?;
                if lease.is_lost() {
                    return Err(Halt::Stopped);
                }
            }
            match within(
                &self.reactor,
                self.checkpoint_database.claim(&self.owner(), &Checkpoint::default()),
            )
            .await
            {
                Err(error) if fault::is::<Transient>(&*error) && Instant::now() < deadline => {
                    back_off(&self.scope, RECONNECT_EVERY).await?;
                }
                claimed => return Ok(claimed?),
            }
        }
    }

    async fn complete_checkpoint(
        &self,
        tx: &dyn Transaction,
        next: &mut Checkpoint,
    ) -> Result<(), BoxError> {
        next.arguments.clone_from(&self.arguments_digest);
        next.page_files(&self.scope.stored_as, tx).await
    }

    fn pass_crash_point(&self) {
        self.shared.launcher.injector.iter().for_each(CrashInjector::pass);
    }

    fn on_commit(&mut self, stored: &Checkpoint) {
        measure::committed(
            &self.shared.execution.instance.job,
            &self.entry.name_in_code,
            &stored.counts.since(self.record.counts()),
        );
        self.record.checkpoint.clone_from(stored);
        self.shared.queue_record(self.record.clone());
    }

    fn mark_in_doubt(&mut self) {
        self.is_in_doubt = true;
    }
}

impl StepRun {
    fn owner(&self) -> Owner {
        let execution = &self.shared.execution;
        Owner {
            instance: execution.instance.uuid.clone(),
            step: self.record.stored_as(),
            execution: execution.id,
        }
    }
}
