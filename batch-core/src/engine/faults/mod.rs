//! Applies the skip and retry rules to a chunk's errors.

mod describe;
mod limits;

use super::{
    Halt,
    chunk::{Chunk, Skip, Spot},
    throttle::Throttle,
    tx::ChunkTx,
};
use crate::{
    Attempt, Class, Context, Counts, Event, Failure, Moment, Phase, Position, RetryRule,
    fault::{self, BoxError, DynError},
    job::Scope,
    pipeline::{
        Listeners, State,
        erased::{Items, Origin},
    },
    rules::{Allowance, RetryRules, SkipRules, Tries, Verdict},
    store::Checkpoint,
};
use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

/// What a step's threads share.
pub struct Faults {
    pub skip: SkipRules,
    pub retry: RetryRules,
    pub no_rollback: Vec<Class>,
    pub listeners: Arc<Listeners>,
    pub origin: Origin,
    pub outputs: Vec<fn() -> Box<dyn Items>>,
    pub scope: Scope,
    pub throttle: Arc<Throttle>,
    pub state: Option<Arc<dyn State>>,
    pub shares_struct: bool,
    pub is_redacted: bool,
    pub member: Option<crate::pipeline::chunkwise::Member>,
}

impl Faults {
    pub fn new_chunk(&self) -> Chunk {
        Chunk::new(&self.outputs)
    }

    pub fn run<'a>(
        &'a self,
        counts: &'a Counts,
        committed: Option<&'a Checkpoint>,
        tx: Option<&'a ChunkTx>,
    ) -> Run<'a> {
        let context = Context { tx: tx.map(|tx| &*tx.inner), ..self.scope.context(counts) };
        Run { faults: self, committed, tx, context }
    }

    pub fn capture_state(&self) -> Result<Option<Position>, BoxError> {
        self.state.as_ref().map(|state| state.capture()).transpose()
    }

    pub fn restore_state(&self, saved: Option<&Position>) -> Result<(), BoxError> {
        self.state.as_ref().zip(saved).map_or(Ok(()), |(state, saved)| state.restore(saved))
    }

    /// An error's text may quote its item, so a step that redacts gives only the class.
    fn describe(&self, error: &DynError, class: &str) -> Failure {
        let failure = Failure::of(error);
        if self.is_redacted {
            Failure { cause: format!("{class} (redacted)"), ..failure }
        } else {
            failure
        }
    }
}

/// An error, and all that is known of where it arose.
pub struct Trouble {
    pub error: BoxError,
    pub error_type: &'static str,
    pub phase: Phase,
    pub spot: Spot,
    /// The record that failed, or that the writer suspects.
    pub record: Option<usize>,
    /// The output that owns that record's items, and the places of those that failed.
    pub store: usize,
    pub items: Vec<usize>,
    /// Whether the retry rules have had their turn.
    pub retried: Retried,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Retried {
    NotYet,
    NotCovered,
    Exhausted,
}

impl Trouble {
    /// An error of the transaction as a whole.
    pub fn of_chunk(error: BoxError) -> Self {
        Self {
            error,
            error_type: "DbErr",
            phase: Phase::Write,
            spot: Spot::Chunk,
            record: None,
            store: 0,
            items: Vec::new(),
            retried: Retried::NotYet,
        }
    }

    /// The record that is to blame for certain.
    pub fn culprit(&self) -> Option<usize> {
        match self.spot {
            Spot::Record { record, .. } | Spot::Item { record, .. } => Some(record),
            Spot::Chunk | Spot::Several { .. } => None,
        }
    }
}

/// The rules at work on one thread.
#[derive(Clone, Copy)]
pub struct Run<'a> {
    pub faults: &'a Faults,
    /// Unknown to the thread that reads ahead, whose skips are admitted later.
    pub committed: Option<&'a Checkpoint>,
    pub tx: Option<&'a ChunkTx>,
    pub context: Context<'a>,
}

impl Run<'_> {
    /// Counts a failed attempt, tells the listeners, and decides whether there is another.
    pub async fn retry(
        &self,
        chunk: &mut Chunk,
        trouble: &mut Trouble,
        fallback: Option<&RetryRule>,
    ) -> Result<Verdict, Halt> {
        let mut tries = chunk.tries.remove(&trouble.spot).unwrap_or_default();
        let verdict = self.judge(chunk, trouble, &mut tries, fallback).await;
        chunk.note_attempt(trouble.spot, tries, verdict.as_ref().ok());
        verdict
    }

    /// The same, for a caller that keeps the count.
    pub async fn judge(
        &self,
        chunk: &Chunk,
        trouble: &mut Trouble,
        tries: &mut Tries,
        fallback: Option<&RetryRule>,
    ) -> Result<Verdict, Halt> {
        let error = &*trouble.error;
        let was_spent = tries.spent;
        let verdict = guarded(|| self.faults.retry.judge(error, tries, fallback));
        let number = tries.failures;
        let verdict = verdict.map_err(|panic| self.locate(chunk, trouble, panic))?;
        let retry_in = match verdict {
            Verdict::RetryIn(delay) => Some(delay),
            Verdict::Exhausted(_) => None,
            Verdict::NotRetried => {
                trouble.retried = Retried::NotCovered;
                return Ok(verdict);
            }
        };
        let record = trouble.culprit().map(|record| chunk.number(record));
        let attempt = Attempt { number, retry_in, phase: trouble.phase, record };
        let moments: &[Moment] = match retry_in {
            Some(_) => &[Moment::FailedAttempt],
            None if was_spent => &[],
            None => &[Moment::FailedAttempt, Moment::Exhausted],
        };
        let event =
            Event::new(Context { tx: None, ..self.context }).about(&attempt).with_error(error);
        for &moment in moments {
            self.faults
                .listeners
                .tell(moment, event)
                .await
                .map_err(|failure| self.locate(chunk, trouble, failure))?;
        }
        if let Some(delay) = retry_in {
            let class = fault::builtin_name(error).unwrap_or(trouble.error_type);
            let (step, place) = (&self.faults.scope.step, self.place_of(chunk, trouble));
            tracing::warn!(
                "{step}: {place}: attempt {number} failed with {class}; again in {delay:.0?}"
            );
        } else {
            trouble.retried = Retried::Exhausted;
        }
        Ok(verdict)
    }

    pub async fn tell_of_error(&self, chunk: &Chunk, trouble: &Trouble) -> Result<(), Failure> {
        let mut event =
            Event::new(Context { tx: None, ..self.context }).with_error(&*trouble.error);
        if let [item] = trouble.items[..] {
            event = event.with_item(&*chunk.outputs[trouble.store].items, item);
        }
        let told = self.faults.listeners.tell(Moment::Error(trouble.phase), event).await;
        told.map(drop).map_err(|failure| self.locate(chunk, trouble, failure))
    }

    /// Leaves the record out, or fails if no rule covers the error. The skip is not yet admitted.
    pub fn set_aside(
        &self,
        chunk: &mut Chunk,
        trouble: Trouble,
        lasting: bool,
    ) -> Result<(), Halt> {
        let allowance = self.faults.skip.allowance(&*trouble.error);
        let (Some(allowance), Some(record)) = (allowance, trouble.record) else {
            return Err(self.fail(chunk, &trouble));
        };
        let Trouble { error, error_type, phase, store, items, .. } = trouble;
        let class = match (allowance, fault::builtin_name(&*error)) {
            (Allowance::Rule { class, .. }, Some(builtin)) if is_general(class.name()) => builtin,
            (Allowance::Rule { class, .. }, _) => class.name(),
            (_, builtin) => builtin.unwrap_or(error_type),
        };
        let (weight, origin, admitted) = (chunk.weight(record), record, false);
        chunk.add_skip(Skip {
            record,
            weight,
            origin,
            phase,
            error,
            class,
            allowance,
            store,
            items,
            lasting,
            admitted,
        });
        Ok(())
    }

    /// Leaves the record out, or fails if no rule covers the error or its limit is reached.
    pub fn skip(&self, chunk: &mut Chunk, trouble: Trouble, lasting: bool) -> Result<(), Halt> {
        self.set_aside(chunk, trouble, lasting)?;
        self.admit(chunk, chunk.skips.len() - 1)
    }

    /// Whether a per-item writer's error is only logged.
    pub fn needs_no_rollback(&self, error: &DynError) -> bool {
        let classes = self.faults.no_rollback.iter().map(|class| (class, ()));
        fault::most_specific(error, classes).is_some() && !fault::is_sql(error)
    }
}

/// Whether a reject is better described by the built-in class beneath this one.
fn is_general(class: &str) -> bool {
    matches!(class, "BadItem" | "ConstraintViolation" | "DbErr")
}

fn guarded<T>(policy: impl FnOnce() -> T) -> Result<T, Failure> {
    catch_unwind(AssertUnwindSafe(policy))
        .map_err(|payload| Failure::of_panic(&*payload).at("a policy failed"))
}
