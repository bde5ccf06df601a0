//! Takes a step's fence, and finds what it goes on from.

use super::StepRun;
use crate::{
    BoxError, Failure, Position, Replaying, StepDefinition,
    engine::{Halt, tickets::Tickets},
    fault::{self, Refusal, Transient},
    job::{body::other_arguments, thread::within},
    store::{Action, Checkpoint, DataFile, Owner, Remedy, StepRecord, Transaction, name_in_code},
};
use std::{
    sync::atomic::Ordering::SeqCst,
    time::{Duration, Instant},
};

/// How long a step waits for a database that has gone away to come back.
const PATIENCE: Duration = Duration::from_secs(60);

const RECONNECT_EVERY: Duration = Duration::from_millis(200);

impl StepRun {
    /// Takes the step's fence, in the database that it writes to or else in the repository's.
    pub async fn claim(
        &mut self,
        writes_to_database: bool,
    ) -> Result<(Box<dyn Transaction>, Checkpoint), Halt> {
        if writes_to_database {
            self.home = self.scope.database.clone();
            self.record.writes_to = Some(self.entry.database.clone().unwrap_or_default());
            self.shared.post(self.record.clone());
        }
        self.shared.report().await?;
        self.home.prepare().await?;
        let owner = self.owner();
        if self.record.counts().records() > 0
            && self.home.checkpoint(&owner.instance, &owner.step).await?.is_none()
        {
            let cause = "it has committed records, but its checkpoint is not in this database";
            return Err(Failure::new(cause).with_remedy(Remedy::OtherDatabase).into());
        }
        let (tx, stored) = self.claim_again().await?;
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
        // A process that died may have committed more than the history heard of.
        if let Some(earlier) = self
            .earlier
            .take()
            .filter(|earlier| earlier.was_interrupted() || earlier.checkpoint != stored)
        {
            self.shared.post(StepRecord { checkpoint: stored.clone(), ..earlier });
        }
        self.record.earlier = stored.counts;
        self.follow(&stored);
        self.show(stored.counts, None);
        let fresh = || Checkpoint {
            sequence: stored.sequence,
            counts: stored.counts,
            ..Checkpoint::default()
        };
        Ok((tx, if has_worked { stored } else { fresh() }))
    }

    /// Takes the fence on a new connection, and waits for a server that is restarting.
    pub async fn claim_again(&self) -> Result<(Box<dyn Transaction>, Checkpoint), Halt> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            // Workers share an execution, so the fence alone would let one that was replaced take the step back.
            if let Some(lease) = &self.shared.lease {
                self.shared.report().await?;
                if lease.is_lost() {
                    return Err(Halt::Stopped);
                }
            }
            match within(&self.reactor, self.home.claim(&self.owner(), &Checkpoint::default()))
                .await
            {
                Err(error) if fault::is::<Transient>(&*error) && Instant::now() < deadline => {
                    self.scope.wait(RECONNECT_EVERY).await?;
                }
                claimed => {
                    return Ok(claimed.inspect(|_| self.scope.is_in_doubt.store(false, SeqCst))?);
                }
            }
        }
    }

    pub(super) fn owner(&self) -> Owner {
        let execution = &self.shared.execution;
        Owner {
            instance: execution.instance.uuid.clone(),
            step: self.record.stored_as(),
            execution: execution.id,
        }
    }

    /// The files that a checkpoint of this step lists.
    pub async fn files(&self, checkpoint: &Checkpoint) -> Result<Vec<DataFile>, BoxError> {
        let owner = self.owner();
        checkpoint.all_files(&*self.home, &owner.instance, &owner.step).await
    }

    /// The name of this step's bookmark in a source, where that stands, and where one under a former name does.
    pub async fn bookmark(
        &self,
        source: &str,
    ) -> Result<(String, Option<Position>, Option<Position>), BoxError> {
        let job = &self.shared.execution.instance.job;
        let name_for = |step: &str| format!("{job}/{step}/{source}");
        let name = name_for(&self.record.name);
        if let Some(stored) = self.home.checkpoint(Checkpoint::BOOKMARKS, &name).await? {
            return Ok((name, stored.reader, None));
        }
        let mut others = self.home.notes(Checkpoint::BOOKMARKS).await?;
        let former = self.entry.former_names.iter().map(|former| name_for(former));
        if let Some(at) =
            { former }.find_map(|former| others.iter().position(|(name, _)| *name == former))
        {
            return Ok((name, None, others.swap_remove(at).1.reader));
        }
        // A bookmark outlives instances, so a rename between two of them would read the source from its start.
        let steps = others.iter().filter_map(|(name, _)| {
            name.strip_prefix(&format!("{job}/"))?.strip_suffix(&format!("/{source}"))
        });
        let (known, is_new) = (
            StepDefinition::names(),
            self.shared.execution.has(&Action::NewStep(self.record.name.clone())),
        );
        let is_gone = |step: &&str| {
            name_in_code(step) != self.entry.name_in_code && !known.contains(name_in_code(step))
        };
        match { steps }.find(is_gone).filter(|_| !is_new) {
            Some(former) => {
                let cause = format!(
                    "it would read {source} from its start, which the former step {former} has been reading"
                );
                Err(Failure::new(cause).with_remedy(Remedy::UnknownStep(former.to_owned())).into())
            }
            None => Ok((name, None, None)),
        }
    }

    /// In a replay, the rejects that it may resolve.
    pub async fn tickets(&self) -> Result<Tickets, BoxError> {
        let mut tickets = Tickets::default();
        let Some(Replaying { replay, .. }) = &self.scope.replaying else { return Ok(tickets) };
        if self.home.checkpoint(&replay.instance, &replay.stored_as).await?.is_none() {
            return Err(Refusal(
                "the rejects are not in the database that the step now writes to".to_owned(),
            )
            .into());
        }
        let mut pages =
            crate::RejectPages::new(Some(self.home.clone()), &replay.instance, &replay.stored_as);
        while let Some(page) = pages.next().await? {
            page.iter().for_each(|reject| tickets.add(reject.number, reject.is_resolved));
        }
        Ok(tickets)
    }
}
