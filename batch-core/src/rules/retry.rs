//! Retry rules and policies, and how they decide on an error.

use super::{Always, Backoff, Never, Recovery};
use crate::{
    fault::{self, Class, DynError, NeedsSetting, ParseError, Refusal, most_specific},
    store::Phase,
};
use std::{sync::Arc, time::Duration};

/// The classes of error to retry, with the retry limit and the waits between attempts.
pub struct RetryRule {
    classes: Vec<Class>,
    limit: u32,
    backoff: Backoff,
    pub(super) recovery: Option<Arc<Recovery>>,
}

impl RetryRule {
    /// Retries any of `classes` three times, with [`Backoff::DEFAULT`].
    pub fn new(classes: impl IntoIterator<Item = Class>) -> Self {
        let classes = classes.into_iter().collect();
        Self { classes, limit: 3, backoff: Backoff::DEFAULT, recovery: None }
    }

    /// Sets the number of retries after the first attempt.
    #[must_use]
    pub fn limit(self, limit: u32) -> Self {
        Self { limit, ..self }
    }

    /// Replaces the waits.
    #[must_use]
    pub fn backoff(self, backoff: Backoff) -> Self {
        Self { backoff, ..self }
    }

    fn delay(&self, failures: u32) -> Option<Duration> {
        (failures <= self.limit).then(|| self.backoff.delay(failures))
    }
}

/// Decides on each retry, in place of rules.
#[diagnostic::on_unimplemented(
    message = "this is not a retry policy",
    label = "expected `fn(&DynError, u32) -> Option<Duration>`",
    note = "or use `always`, `never`, or a struct that implements `RetryPolicy`"
)]
pub trait RetryPolicy: Send + Sync + 'static {
    /// How long to wait before another attempt, or `None` to give up. `failures` starts at 1.
    fn retry_after(&self, error: &DynError, failures: u32) -> Option<Duration>;
}

#[diagnostic::do_not_recommend]
impl<F: Fn(&DynError, u32) -> Option<Duration> + Send + Sync + 'static> RetryPolicy for F {
    fn retry_after(&self, error: &DynError, failures: u32) -> Option<Duration> {
        self(error, failures)
    }
}

impl RetryPolicy for Always {
    fn retry_after(&self, _: &DynError, failures: u32) -> Option<Duration> {
        Some(Backoff::DEFAULT.delay(failures))
    }
}

impl RetryPolicy for Never {
    fn retry_after(&self, _: &DynError, _: u32) -> Option<Duration> {
        None
    }
}

/// A failed attempt, as it is passed to a retry listener.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Attempt {
    /// Which attempt failed, from 1.
    pub number: u32,
    /// The wait before the next attempt, or `None` if the retries are spent.
    pub retry_in: Option<Duration>,
    /// The phase in which the attempt failed. A commit counts as writing.
    pub phase: Phase,
    /// The record's number in the input, from 1, unless a whole chunk failed.
    pub record: Option<u64>,
}

/// How often one operation has failed.
#[derive(Clone, Debug, Default)]
pub(crate) struct Tries {
    pub failures: u32,
    pub spent: bool,
    by_rule: Vec<u32>,
}

pub(crate) enum Verdict {
    RetryIn(Duration),
    Exhausted(Option<Arc<Recovery>>),
    NotRetried,
}

#[derive(Default)]
pub(crate) struct RetryRules {
    pub rules: Vec<RetryRule>,
    pub except: Vec<Class>,
    pub policy: Option<Box<dyn RetryPolicy>>,
}

impl RetryRules {
    /// Whether a `recover` function may return an error that cannot change threads.
    pub fn recover_on_one_thread(&self) -> bool {
        self.rules.iter().filter_map(|rule| rule.recovery.as_ref()).any(|recovery| !recovery.send)
    }

    /// Counts a failure and decides whether to retry. `fallback` covers an error that no rule or exception names.
    pub fn judge(
        &self,
        error: &DynError,
        tries: &mut Tries,
        fallback: Option<&RetryRule>,
    ) -> Verdict {
        let mut verdict = self.decide(error, tries, fallback);
        if let (Verdict::RetryIn(delay), Some(asked)) =
            (&mut verdict, fault::find::<fault::RetryAfter>(error))
        {
            *delay = asked.wait.max(*delay);
        }
        tries.spent |= matches!(verdict, Verdict::Exhausted(_));
        verdict
    }

    fn decide(&self, error: &DynError, tries: &mut Tries, fallback: Option<&RetryRule>) -> Verdict {
        if can_never_pass(error) {
            return Verdict::NotRetried;
        }
        if let Some(policy) = &self.policy {
            return match policy.retry_after(error, tries.failures.saturating_add(1)) {
                // The earlier failures may have been other errors, so ask whether the policy would ever retry this
                // error.
                None if tries.failures == 0 || policy.retry_after(error, 1).is_none() => {
                    Verdict::NotRetried
                }
                delay => {
                    tries.failures = tries.failures.saturating_add(1);
                    delay.map_or(Verdict::Exhausted(None), Verdict::RetryIn)
                }
            };
        }
        let excepted = self.except.iter().map(|class| (class, None));
        let ruled = self.rules.iter().enumerate().flat_map(|(index, rule)| {
            rule.classes.iter().map(move |class| (class, Some((index, rule))))
        });
        let (index, rule) = match (most_specific(error, excepted.chain(ruled)), fallback) {
            (Some((_, Some(named))), _) => named,
            (None, Some(fallback)) => (self.rules.len(), fallback),
            _ => return Verdict::NotRetried,
        };
        tries.by_rule.resize(self.rules.len() + 1, 0);
        tries.by_rule[index] = tries.by_rule[index].saturating_add(1);
        tries.failures = tries.failures.saturating_add(1);
        rule.delay(tries.by_rule[index])
            .map_or(Verdict::Exhausted(rule.recovery.clone()), Verdict::RetryIn)
    }
}

fn can_never_pass(error: &DynError) -> bool {
    fault::links(error)
        .any(|link| link.is::<ParseError>() || link.is::<Refusal>() || link.is::<NeedsSetting>())
}
