//! Applies the skip and retry rules to a chunk's errors.

use super::{
    Halt,
    chunk::{Chunk, Skip, Spot},
    throttle::Throttle,
    tx::ChunkTx,
};
use crate::{
    Attempt, Class, Context, Counts, Event, Failure, Limit, Moment, Phase, Position, Reject,
    RetryRule,
    fault::{self, BoxError, DynError, ParseError},
    job::Scope,
    pipeline::{
        Listeners, State,
        erased::{Items, Origin},
    },
    rules::{Allowance, RetryRules, SkipRules, Tries, Verdict},
    store::{Checkpoint, Remedy, checkpoint::place, grouped},
};
use std::{
    any::Any,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

/// How many of a chunk's errors a failure lists.
const ERRORS_LISTED: usize = 5;

/// How far off a reader's estimate of the input's size may be.
const ESTIMATE_MARGIN: f64 = 2.0;

/// What both of a step's threads share.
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
    pub is_shared: bool,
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
    Spent,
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
            Verdict::Spent(_) => None,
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
            trouble.retried = Retried::Spent;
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

    /// Admits, in input order, the skips that have only been set aside.
    pub fn admit_pending(&self, chunk: &mut Chunk) -> Result<(), Halt> {
        chunk.skips.sort_by_key(|skip| skip.record);
        (0..chunk.skips.len()).try_for_each(|index| self.admit(chunk, index))
    }

    fn admit(&self, chunk: &mut Chunk, index: usize) -> Result<(), Halt> {
        let skip = &chunk.skips[index];
        let Some(committed) = self.committed.filter(|_| !skip.admitted) else { return Ok(()) };
        if let (Some(policy), Allowance::Policy) = (&self.faults.skip.policy, skip.allowance) {
            let (mut so_far, own) = (committed.counts, chunk.ledger.counts);
            so_far.read_skips += own.read_skips;
            so_far.process_skips += own.process_skips;
            so_far.write_skips += own.write_skips;
            let place = self.place(chunk, skip.origin);
            if !guarded(|| policy.should_skip(&*skip.error, &so_far))
                .map_err(|panic| panic.at(&place))?
            {
                return Err(self.faults.describe(&*skip.error, skip.class).at(place).into());
            }
        }
        chunk.ledger.add(skip);
        chunk.skips[index].admitted = true;
        match chunk.skips[index].allowance {
            Allowance::Rule { rule, .. } => self.check_limit(chunk, rule, None),
            Allowance::Policy | Allowance::Operator => Ok(()),
        }
    }

    /// Judges shares of the whole input: exactly at its end, and earlier only if they are hopeless.
    pub fn check_shares(&self, chunk: &Chunk) -> Result<(), Halt> {
        let records = chunk.records_before + chunk.records.len() as u64;
        let at_most = match (chunk.reaches, chunk.share_read) {
            _ if chunk.end.is_none() => None,
            (reaches, _) if reaches.is_some() || chunk.ends_input => Some(records),
            (_, Some(share)) if share > 0.0 => {
                Some((records as f64 / share * ESTIMATE_MARGIN) as u64)
            }
            _ => None,
        };
        let Some(at_most) = at_most else { return Ok(()) };
        let rules = self.faults.skip.rules.iter().enumerate();
        let mut shares = rules.filter(|(_, rule)| matches!(rule.allowed(), Limit::Percent(_)));
        shares.try_for_each(|(rule, _)| self.check_limit(chunk, rule, Some(at_most)))
    }

    fn check_limit(&self, chunk: &Chunk, rule: usize, records: Option<u64>) -> Result<(), Halt> {
        let used = |class| {
            let committed = self.committed.and_then(|committed| committed.skips.get(class));
            committed.into_iter().chain(chunk.ledger.by_class.get(class)).sum::<u64>()
        };
        let limit = self.faults.skip.rules[rule].allowed();
        let skips = self.faults.skip.rules[rule].class_keys().into_iter().map(used).sum();
        if limit.allows(skips, records) {
            return Ok(());
        }
        let (mut cause, higher) = match limit {
            Limit::Count(1) => ("more than 1 record was skipped".to_owned(), Limit::Count(10)),
            Limit::Count(count) => (
                format!("more than {} records were skipped", grouped(count)),
                Limit::Count(count.saturating_mul(5).max(10)),
            ),
            _ => (format!("more than {limit} of the records were skipped"), Limit::Unlimited),
        };
        let same_rule = |skip: &&Skip| matches!(skip.allowance, Allowance::Rule { rule: own, .. } if own == rule);
        let mut listed: Vec<_> =
            chunk.skips.iter().filter(|skip| skip.admitted).filter(same_rule).collect();
        listed.sort_by_key(|skip| skip.record);
        for skip in &listed[listed.len().saturating_sub(ERRORS_LISTED)..] {
            cause += &format!(
                "\n{}: {}",
                self.place(chunk, skip.origin),
                self.faults.describe(&*skip.error, skip.class).cause
            );
        }
        Err(Failure { remedy: Remedy::RaiseLimit(higher.to_string()), ..Failure::new(cause) }
            .into())
    }

    /// The reject of one of the records that a skip stands for.
    pub fn reject(&self, chunk: &Chunk, skip: &Skip, record: usize) -> Reject {
        let unparsed = fault::find::<ParseError>(&*skip.error)
            .filter(|_| skip.phase == Phase::Read && record == skip.origin);
        let mut message = self.faults.describe(&*skip.error, skip.class).cause;
        if record != skip.origin {
            message =
                format!("skipped with its group: {}: {message}", self.place(chunk, skip.origin));
        }
        let raw = match chunk.records.raw(record) {
            _ if self.faults.is_redacted => Vec::new(),
            [] => (self
                .read_item(chunk, record)
                .map(|item| (self.faults.origin.render)(item).into_bytes()))
            .unwrap_or_else(|| unparsed.map(ParseError::record).unwrap_or_default().to_vec()),
            raw => raw.to_vec(),
        };
        Reject {
            number: chunk.number(record),
            line: chunk.records.line(record).or(unparsed.and_then(ParseError::line)),
            source: self.source(chunk, record).to_owned(),
            phase: skip.phase,
            class: skip.class.to_owned(),
            message,
            record: raw,
            is_resolved: false,
        }
    }

    /// What the reader made of a record.
    fn read_item<'c>(&self, chunk: &'c Chunk, record: usize) -> Option<&'c dyn Any> {
        let read = &chunk.outputs[0];
        let entry = read.of(record).first()?;
        let Some(member) = self.faults.member else { return Some(read.items.at(entry.item)) };
        let leader = chunk.leader_of(record);
        let first = (leader..=record).find_map(|member| read.of(member).first())?;
        member(
            chunk.outputs[1].items.at(chunk.outputs[1].of(leader).first()?.item),
            entry.item - first.item,
        )
    }

    /// Whether a per-item writer's error is only logged.
    pub fn needs_no_rollback(&self, error: &DynError) -> bool {
        let classes = self.faults.no_rollback.iter().map(|class| (class, ()));
        fault::most_specific(error, classes).is_some() && !fault::is_sql(error)
    }

    pub fn fail(&self, chunk: &Chunk, trouble: &Trouble) -> Halt {
        let class = fault::builtin_name(&*trouble.error).unwrap_or(trouble.error_type);
        let mut failure = self.faults.describe(&*trouble.error, class);
        if let (Retried::Spent, Some(tries)) = (trouble.retried, chunk.tries.get(&trouble.spot)) {
            failure = failure.at(format_args!("gave up after {} attempt(s)", tries.failures));
        }
        let is_a_records_fault = fault::is::<fault::ConstraintViolation>(&*trouble.error)
            || fault::is::<fault::InvalidValue>(&*trouble.error);
        if is_a_records_fault
            && trouble.record.is_none()
            && chunk.records.len() > 1
            && failure.remedy == crate::store::Remedy::Repair
        {
            failure.remedy = crate::store::Remedy::FindRecord;
        }
        self.locate(chunk, trouble, failure).into()
    }

    fn locate(&self, chunk: &Chunk, trouble: &Trouble, failure: Failure) -> Failure {
        failure.at(self.place_of(chunk, trouble))
    }

    fn place_of(&self, chunk: &Chunk, trouble: &Trouble) -> String {
        match (trouble.culprit(), trouble.record) {
            (Some(record), _) => self.place(chunk, record),
            (None, Some(suspect)) => format!("probably {}", self.place(chunk, suspect)),
            (None, None) => self.place_of_chunk(chunk),
        }
    }

    fn source<'c>(&'c self, chunk: &'c Chunk, record: usize) -> &'c str {
        chunk.records.source(record).map_or(&self.faults.origin.name, |source| source)
    }

    pub fn place(&self, chunk: &Chunk, record: usize) -> String {
        let (line, number) = (chunk.records.line(record), chunk.number(record));
        let place = place(self.source(chunk, record), line, number);
        match line.filter(|_| self.faults.origin.shares_lines) {
            Some(_) => format!("{place}, record {number}"),
            None => place,
        }
    }

    pub fn place_of_chunk(&self, chunk: &Chunk) -> String {
        match chunk.records.len() {
            0 => "the checkpoint".to_owned(),
            1 => self.place(chunk, 0),
            length if self.faults.origin.shares_lines => {
                format!("{} to {}", self.place(chunk, 0), self.place(chunk, length - 1))
            }
            length => {
                let last = chunk.records.line(length - 1).unwrap_or(chunk.number(length - 1));
                format!("{}-{last}", self.place(chunk, 0))
            }
        }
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
