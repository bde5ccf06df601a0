//! Retry outside a step.

use super::{RetryCache, RetryPolicy, RetryRule, RetryRules, StatefulRetry, Tries, Verdict};
use crate::fault::{AsError, Class, DynError};
use std::{ops::ControlFlow, time::Duration};

/// Calls an operation again when it fails. `#[retry(..)]` builds one.
///
/// ```
/// use batch_core::{Class, Retry, RetryRule, fault::Timeout};
///
/// let retry = Retry::new().rule(RetryRule::new([Class::of::<Timeout>()]).limit(2));
/// let mut answers = [Err(Timeout), Ok(7)].into_iter();
/// assert_eq!(retry.call_blocking(|| answers.next().unwrap()), Ok(7));
/// ```
#[derive(Default)]
#[must_use]
pub struct Retry {
    rules: RetryRules,
}

impl Retry {
    /// Retries nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a rule.
    pub fn rule(mut self, rule: RetryRule) -> Self {
        self.rules.rules.push(rule);
        self
    }

    /// Carves a class out of a wider rule.
    pub fn no_retry(mut self, class: Class) -> Self {
        self.rules.except.push(class);
        self
    }

    /// Lets a policy decide in place of rules.
    pub fn policy(mut self, policy: impl RetryPolicy) -> Self {
        self.rules.policy = Some(Box::new(policy));
        self
    }

    /// Remembers attempts in `cache`, for messages that are rolled back and delivered again.
    pub fn stateful<C: RetryCache>(self, cache: C) -> StatefulRetry<C> {
        StatefulRetry::new(self, cache)
    }

    /// Calls `operation` until it succeeds. Returns the last error once retries are spent.
    pub async fn call<T, E: AsError<Kind>, Kind>(
        &self,
        operation: impl AsyncFnMut() -> Result<T, E>,
    ) -> Result<T, E> {
        self.attempt(operation).await.or_recover(Err)
    }

    /// [`Retry::call`] for code that is not async. It sleeps between attempts.
    pub fn call_blocking<T, E: AsError<Kind>, Kind>(
        &self,
        operation: impl FnMut() -> Result<T, E>,
    ) -> Result<T, E> {
        self.attempt_blocking(operation).or_recover(Err)
    }

    /// Like [`Retry::call`], but tells spent retries from other ends, so that you can recover.
    pub async fn attempt<T, E: AsError<Kind>, Kind>(
        &self,
        mut operation: impl AsyncFnMut() -> Result<T, E>,
    ) -> Attempted<T, E> {
        let mut tries = Tries::default();
        loop {
            let delay = match self.after(operation().await, &mut tries) {
                ControlFlow::Continue(delay) => delay,
                ControlFlow::Break(end) => return end,
            };
            tokio::time::sleep(delay).await;
        }
    }

    /// [`Retry::attempt`] for code that is not async.
    pub fn attempt_blocking<T, E: AsError<Kind>, Kind>(
        &self,
        mut operation: impl FnMut() -> Result<T, E>,
    ) -> Attempted<T, E> {
        let mut tries = Tries::default();
        loop {
            match self.after(operation(), &mut tries) {
                ControlFlow::Continue(delay) => std::thread::sleep(delay),
                ControlFlow::Break(end) => return end,
            }
        }
    }

    fn after<T, E: AsError<Kind>, Kind>(
        &self,
        result: Result<T, E>,
        tries: &mut Tries,
    ) -> ControlFlow<Attempted<T, E>, Duration> {
        let Err(error) = result else { return ControlFlow::Break(Attempted::Finished(result)) };
        match self.judge(error.as_error(), tries) {
            Verdict::RetryIn(delay) => ControlFlow::Continue(delay),
            Verdict::Spent(_) => ControlFlow::Break(Attempted::Spent(error)),
            Verdict::NotRetried => ControlFlow::Break(Attempted::Finished(Err(error))),
        }
    }

    pub(super) fn judge(&self, error: &DynError, tries: &mut Tries) -> Verdict {
        self.rules.judge(error, tries, None)
    }
}

/// How a retried operation ended.
#[derive(Debug, PartialEq, Eq)]
#[must_use]
pub enum Attempted<T, E, Spent = E> {
    /// With a result that is the caller's.
    Finished(Result<T, E>),
    /// With no attempts left.
    Spent(Spent),
}

impl<T, E, Spent> Attempted<T, E, Spent> {
    /// The result, or what `recover` makes of spent attempts.
    pub fn or_recover(self, recover: impl FnOnce(Spent) -> Result<T, E>) -> Result<T, E> {
        match self {
            Self::Finished(result) => result,
            Self::Spent(spent) => recover(spent),
        }
    }
}
