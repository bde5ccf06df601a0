//! Calls a stage that takes one item at a time: in turn, or several at once under `concurrency`.

use super::{
    chunk::{Chunk, PendingRecovery},
    error::{Halt, StageError},
    retry::{Undo, retry},
    skips::skip,
    stage_env::StageEnv,
};
use crate::{
    fault::{
        BoxError, DynError, {self},
    },
    pipeline::{
        Context, Moment,
        erased::{ConcurrentCall, Entry, Stage, Work},
    },
    rules::Verdict,
    store::{Phase, catching},
};
use futures_util::{StreamExt, future::ready, stream};
use std::{
    any::{Any, TypeId},
    cell::Cell,
    collections::HashMap,
};

/// The result of a call, after any retries.
type Called = Result<Box<dyn Any>, StageError>;

/// Runs a stage outside the transaction on these records. Each record that fails is skipped, or ends the step.
/// With `stops_at_skip`, the first skip leaves the later records untried, unless their calls were concurrent.
pub async fn run_and_skip(
    env: StageEnv<'_>,
    stage: &mut Stage,
    chunk: &mut Chunk,
    records: &[usize],
    stops_at_skip: bool,
) -> Result<(), Halt> {
    let (entries, output) = (chunk.input_of(stage, records), stage.wiring.output);
    let mark = chunk.start_output(output, records);
    let mut calls = ItemCalls::new(env, stage, entries);
    calls.call_concurrently(chunk).await;
    while let Some(failed) = calls.run_until_error(chunk).await? {
        skip(env, chunk, failed, true)?;
        if stops_at_skip && calls.results.is_empty() {
            break;
        }
    }
    chunk.outputs[output].index_since(mark);
    Ok(())
}

/// The calls of one per-item stage on a list of items.
pub struct ItemCalls<'a> {
    env: StageEnv<'a>,
    stage: &'a mut Stage,
    entries: Vec<Entry>,
    /// How many of the entries are finished.
    done: usize,
    /// The results of concurrent calls, by index in `entries`. They are kept until they can be handled in input order.
    results: HashMap<usize, Result<Called, Halt>>,
}

impl<'a> ItemCalls<'a> {
    pub fn new(env: StageEnv<'a>, stage: &'a mut Stage, entries: Vec<Entry>) -> Self {
        if let Work::Items(processor) = &mut stage.work {
            processor.reset();
        }
        Self { env, stage, entries, done: 0, results: HashMap::new() }
    }

    /// Goes on up to the first error that is neither retried, ignored nor recovered from.
    pub async fn run_until_error(&mut self, chunk: &mut Chunk) -> Result<Option<StageError>, Halt> {
        while let Some(&entry) = self.entries.get(self.done) {
            if chunk.is_skipped(entry.record) {
                self.done += 1;
                continue;
            }
            if chunk.has_recovery(self.stage, entry) {
                match recover(self.env, self.stage, chunk, entry).await? {
                    None => self.done += 1,
                    failed => return Ok(failed),
                }
                continue;
            }
            let failed = match self.results.remove(&self.done).transpose()? {
                Some(Ok(output)) => self.accept(chunk, output).await.map(|()| None)?,
                Some(Err(failed)) => Some(failed),
                None => match self.call_in_turn(chunk).await? {
                    Ok(()) => None,
                    Err(error) => self.retry_call(chunk, self.entries[self.done], error).await?,
                },
            };
            let Some(failed) = failed else { continue };
            if self.is_ignored(&*failed.error) {
                self.count_as_written(chunk, &failed);
            } else if let Some(recovery) = failed.recovery_for(self.stage) {
                chunk.plan_recovery(self.stage, failed, recovery);
            } else {
                return Ok(Some(failed));
            }
        }
        Ok(None)
    }

    /// Calls the function on the remaining items, up to its first error.
    /// If listeners, the throttle or a recovery need single items, only the next item is processed.
    async fn call_in_turn(&mut self, chunk: &mut Chunk) -> Result<Result<(), BoxError>, Halt> {
        let (env, wiring, phase, start) =
            (self.env, self.stage.wiring, self.stage.phase(), self.done);
        let key = env.key_for(self.stage, chunk);
        let is_throttled = self.stage.is_throttled() && env.step.throttle.holds_back();
        let permit = if is_throttled { env.step.throttle.wait_for_permit().await } else { None };
        let Work::Items(processor) = &mut self.stage.work else {
            unreachable!("not a per-item stage")
        };
        let is_watched = env.step.listeners.watch_calls(phase);
        // Once any item has a recovery planned, items are processed one at a time, so that each can be checked for a
        // recovery.
        let goes_singly = !chunk.recoveries.is_empty()
            || ((is_watched || is_throttled) && !processor.takes_whole_chunks());
        let entries = &self.entries[..if goes_singly { start + 1 } else { self.entries.len() }];
        let made = chunk.outputs[wiring.output].entries().len();
        if is_watched {
            env.notify_items(Moment::Before(phase), chunk, wiring.store, &entries[start..]).await?;
        }
        let (input, output) = chunk.input_and_output(wiring);
        let context = Context { key: key.as_ref(), ..env.context };
        let result =
            catching(processor.run(input, entries, &mut self.done, output, &context)).await;
        drop(permit);
        let result = result
            .map_err(|panic| panic.at(env.describe(chunk).record(entries[self.done].record)))?;
        if is_watched {
            self.notify_outputs(chunk, made).await?;
        }
        Ok(result)
    }

    /// Asks the retry rules about a failed call.
    /// Returns `None` if the item is to be tried again, and otherwise the error.
    async fn retry_call(
        &self,
        chunk: &Chunk,
        entry: Entry,
        error: BoxError,
    ) -> Result<Option<StageError>, Halt> {
        let mut failed = item_error(self.stage, chunk, entry, error);
        self.env.notify_error(chunk, &failed).await?;
        // A stage that uses the transaction or has state can be retried only after a rollback, which the caller
        // arranges.
        let is_retried_in_place =
            !self.stage.needs_rollback_to_retry() && !self.is_ignored(&*failed.error);
        let goes_again =
            is_retried_in_place && retry(self.env, chunk, &mut failed, Undo::Nothing).await?;
        Ok((!goes_again).then_some(failed))
    }

    /// Whether `no_rollback` names this error of a writer.
    fn is_ignored(&self, error: &DynError) -> bool {
        let classes = self.env.step.no_rollback.iter().map(|class| (class, ()));
        self.stage.phase() == Phase::Write
            && fault::most_specific(error, classes).is_some()
            && !fault::is_database_error(error)
    }

    fn count_as_written(&mut self, chunk: &mut Chunk, failed: &StageError) {
        let class = fault::builtin_name(&*failed.error).unwrap_or(failed.error_type);
        let (step, place) = (&self.env.step.scope.step, self.env.describe(chunk).place_of(failed));
        tracing::warn!("{step}: {place}: failed with {class}, and counts as written");
        chunk.outputs[self.stage.wiring.output].buffer().entries.push(self.entries[self.done]);
        self.done += 1;
    }

    /// Emits the result of a concurrent call, once the earlier items are finished.
    async fn accept(&mut self, chunk: &mut Chunk, returned: Box<dyn Any>) -> Result<(), Halt> {
        let output = &mut chunk.outputs[self.stage.wiring.output];
        let made = output.entries().len();
        self.stage.accept(returned, self.entries[self.done], output.buffer());
        self.done += 1;
        self.notify_outputs(chunk, made).await
    }

    async fn notify_outputs(&self, chunk: &Chunk, since: usize) -> Result<(), Halt> {
        let (stage, wiring) = (&*self.stage, self.stage.wiring);
        let store = if stage.passes_input_on { wiring.store } else { wiring.output };
        let made = &chunk.outputs[wiring.output].entries()[since..];
        Ok(self.env.notify_items(Moment::After(stage.phase()), chunk, store, made).await?)
    }

    /// Makes all the calls at once, if the step has `concurrency`.
    /// Once one of them is sure to fail the step, no more start.
    async fn call_concurrently(&mut self, chunk: &Chunk) {
        let (this, throttle) = (&*self, &self.env.step.throttle);
        let function =
            this.stage.sharing.as_ref().and_then(|sharing| sharing.concurrent.as_deref());
        let Some(function) =
            function.filter(|_| throttle.concurrency > 1 && !this.entries.is_empty())
        else {
            return;
        };
        let (place_in_queue, will_fail) =
            (&Cell::new(Some(throttle.queue().await)), &Cell::new(false));
        let admitted = stream::iter(0..this.entries.len()).then(|index| async move {
            let permit = throttle.wait_for_permit().await;
            if index + 1 == this.entries.len() || will_fail.get() {
                place_in_queue.take();
            }
            (index, permit)
        });
        let calls =
            admitted.take_while(|_| ready(!will_fail.get())).map(|(index, permit)| async move {
                if chunk.has_recovery(this.stage, this.entries[index]) {
                    return None;
                }
                let called = this.call_with_retries(function, chunk, index).await;
                will_fail.set(
                    will_fail.get()
                        || called.as_ref().map_or(true, |called| this.fails_step(called)),
                );
                drop(permit);
                Some((index, called))
            });
        let results =
            calls.buffer_unordered(throttle.concurrency).filter_map(ready).collect().await;
        self.results = results;
    }

    async fn call_with_retries(
        &self,
        function: &dyn ConcurrentCall,
        chunk: &Chunk,
        index: usize,
    ) -> Result<Called, Halt> {
        let (env, entry, store) = (self.env, self.entries[index], self.stage.wiring.store);
        let key = env
            .key_for(self.stage, chunk)
            .inspect(|key| key.point_at(&self.entries, index..index + 1));
        let context = Context { key: key.as_ref(), ..env.context };
        loop {
            env.notify_items(Moment::Before(self.stage.phase()), chunk, store, &[entry]).await?;
            let called =
                catching(function.call(chunk.outputs[store].items.at(entry.item), &context)).await;
            let error =
                match called.map_err(|panic| panic.at(env.describe(chunk).record(entry.record)))? {
                    Ok(output) => return Ok(Ok(output)),
                    Err(error) => error,
                };
            match self.retry_call(chunk, entry, error).await? {
                Some(failed) => return Ok(Err(failed)),
                None => env.step.throttle.pace().await,
            }
        }
    }

    fn fails_step(&self, called: &Called) -> bool {
        called.as_ref().is_err_and(|failed| {
            matches!(failed.verdict, Some(Verdict::NotRetried | Verdict::Exhausted(None)))
                && self.env.step.skip.allowance(&*failed.error).is_none()
        })
    }
}

/// Calls the `recover` function that is planned for an item, in place of the stage.
/// If that function fails, its error goes to the skip rules.
pub async fn recover(
    env: StageEnv<'_>,
    stage: &Stage,
    chunk: &mut Chunk,
    entry: Entry,
) -> Result<Option<StageError>, Halt> {
    let key = chunk.retry_key(stage, entry);
    let returned = match &chunk.recoveries[&key] {
        PendingRecovery::Done => Box::new(()),
        PendingRecovery::Call(recovery, error) => {
            let item = chunk.outputs[stage.wiring.store].items.at(entry.item);
            let recovered = catching(recovery.call(item, &***error)).await;
            match recovered.map_err(|panic| panic.at(env.describe(chunk).record(entry.record)))? {
                Ok(returned) => returned,
                Err(error) => {
                    let verdict = Some(Verdict::Exhausted(None));
                    return Ok(Some(StageError {
                        verdict,
                        ..item_error(stage, chunk, entry, error)
                    }));
                }
            }
        }
    };
    if stage.shape.1 == TypeId::of::<()>() {
        chunk.recoveries.insert(key, PendingRecovery::Done);
    }
    stage.accept(returned, entry, chunk.outputs[stage.wiring.output].buffer());
    Ok(None)
}

fn item_error(stage: &Stage, chunk: &Chunk, entry: Entry, error: BoxError) -> StageError {
    StageError {
        error,
        error_type: stage.error_type,
        phase: stage.phase(),
        key: chunk.retry_key(stage, entry),
        record: Some(entry.record),
        store: stage.wiring.store,
        items: vec![entry.item],
        verdict: None,
    }
}
