//! What the code that calls a stage needs, on whichever thread.

use super::{
    chunk::Chunk, commit::Committer, describe::Describer, env::StepEnv, error::StageError,
};
use crate::{
    pipeline::{
        Context, Event, IdempotencyKey, Moment,
        erased::{Entry, Stage},
    },
    store::{Counts, Failure},
};

#[derive(Clone, Copy)]
pub struct StageEnv<'a> {
    pub step: &'a StepEnv,
    /// `None` on the threads that read ahead.
    pub committer: Option<&'a Committer>,
    /// The context that is passed to the stages.
    pub context: Context<'a>,
}

impl<'a> StageEnv<'a> {
    pub fn ahead(step: &'a StepEnv, committed: &'a Counts) -> Self {
        Self { step, committer: None, context: step.scope.context(committed) }
    }

    pub fn between_transactions(step: &'a StepEnv, committer: &'a Committer) -> Self {
        Self { committer: Some(committer), ..Self::ahead(step, &committer.progress.counts) }
    }

    pub fn in_transaction(step: &'a StepEnv, committer: &'a Committer) -> Self {
        let env = Self::between_transactions(step, committer);
        Self { context: Context { tx: committer.transaction(), ..env.context }, ..env }
    }

    pub fn describe<'c>(self, chunk: &'c Chunk) -> Describer<'c>
    where
        'a: 'c,
    {
        Describer { step: self.step, chunk }
    }

    /// The idempotency key for a stage, if the stage is a writer that must recognise an item that it is given again.
    pub fn key_for(self, stage: &Stage, chunk: &Chunk) -> Option<IdempotencyKey> {
        stage.needs_key().then(|| {
            IdempotencyKey::new(self.context.writer_id(stage.wiring.output), chunk.records_before)
        })
    }

    /// An event without the transaction. Only skip listeners get the transaction.
    pub fn event(self) -> Event<'a> {
        Event::new(Context { tx: None, ..self.context })
    }

    /// Notifies the listeners once for each of these items, which are in the output `store`.
    pub async fn notify_items(
        self,
        moment: Moment,
        chunk: &Chunk,
        store: usize,
        entries: &[Entry],
    ) -> Result<(), Failure> {
        for entry in entries {
            let event = self.event().with_item(&*chunk.outputs[store].items, entry.item);
            let notified = self.step.listeners.notify(moment, event).await;
            notified.map_err(|failure| failure.at(self.describe(chunk).record(entry.record)))?;
        }
        Ok(())
    }

    pub async fn notify_error(self, chunk: &Chunk, failed: &StageError) -> Result<(), Failure> {
        let mut event = self.event().with_error(&*failed.error);
        if let [item] = failed.items[..] {
            event = event.with_item(&*chunk.outputs[failed.store].items, item);
        }
        let notified = self.step.listeners.notify(Moment::Error(failed.phase), event).await;
        notified.map(drop).map_err(|failure| failure.at(self.describe(chunk).place_of(failed)))
    }
}
