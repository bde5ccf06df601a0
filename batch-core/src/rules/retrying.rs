//! Retry outside a step.

use super::{RetryPolicy, RetryRule, RetryRules, Tries, Verdict};
use crate::fault::{AsError, Class, DynError};
use std::{ops::ControlFlow, time::Duration};

/// Calls an operation again when it fails. `#[retry(..)]` builds one.
///
/// ```
/// use batch_core::{Attempts, Class, Retry, RetryRule, fault::Timeout};
///
/// let retry = Retry::new().rule(RetryRule::new([Class::of::<Timeout>()]).limit(2));
/// let mut answers = [Err(Timeout), Ok(7)].into_iter();
/// assert_eq!(retry.attempts().run_blocking(|| answers.next().unwrap()).or_recover(Err), Ok(7));
/// ```
#[derive(Default)]
#[must_use]
pub struct Retry {
    rules: RetryRules,
}

impl Retry {
    /// A `Retry` without rules, which retries nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a rule.
    pub fn rule(mut self, rule: RetryRule) -> Self {
        self.rules.rules.push(rule);
        self
    }

    /// Excludes a class from a wider rule.
    pub fn no_retry(mut self, class: Class) -> Self {
        self.rules.except.push(class);
        self
    }

    /// Lets a policy decide in place of rules.
    pub fn policy(mut self, policy: impl RetryPolicy) -> Self {
        self.rules.policy = Some(Box::new(policy));
        self
    }

    /// Starts the attempts at one operation. Their result distinguishes spent retries from other outcomes.
    pub fn attempts<E>(&self) -> impl Attempts<E, Cause = E> {
        InPlace { retry: self, tries: Tries::default() }
    }

    pub(super) fn judge(&self, error: &DynError, tries: &mut Tries) -> Verdict {
        self.rules.judge(error, tries, None)
    }
}

/// What to do next: wait and call the operation, or end.
pub type Next<T, E, Cause> = ControlFlow<Attempted<T, E, Cause>, Duration>;

/// The attempts at one operation that fails with `E`.
pub trait Attempts<E>: Sized {
    /// The value that is returned when the attempts are spent.
    type Cause;

    /// What to do before the first call.
    fn first<T>(&mut self) -> Next<T, E, Self::Cause>;

    /// What to do after a call.
    fn after<T, Kind>(&mut self, result: Result<T, E>) -> Next<T, E, Self::Cause>
    where
        E: AsError<Kind>;

    /// Calls `operation` as often as the rules allow.
    async fn run<T, Kind, F: Future<Output = Result<T, E>>>(
        mut self,
        mut operation: impl FnMut() -> F,
    ) -> Attempted<T, E, Self::Cause>
    where
        E: AsError<Kind>,
    {
        crate::__attempt!(self, operation().await, pause.await)
    }

    /// [`Attempts::run`] for code that is not async.
    fn run_blocking<T, Kind>(
        mut self,
        mut operation: impl FnMut() -> Result<T, E>,
    ) -> Attempted<T, E, Self::Cause>
    where
        E: AsError<Kind>,
    {
        crate::__attempt!(self, operation(), pause_blocking)
    }
}

/// The retry loop.
/// It is a macro because, with an async closure, rustc could not prove that a function's future is `Send`.
#[doc(hidden)]
#[macro_export]
macro_rules! __attempt {
    ($attempts:ident, $call:expr, $pause:ident $(.$wait:tt)?) => {{
        let mut next = $crate::Attempts::first(&mut $attempts);
        loop {
            let delay = match next {
                ::core::ops::ControlFlow::Continue(delay) => delay,
                ::core::ops::ControlFlow::Break(end) => break end,
            };
            $crate::__private::$pause(delay)$(.$wait)?;
            let result = $call;
            next = $crate::Attempts::after(&mut $attempts, result);
        }
    }};
}

#[doc(hidden)]
pub async fn pause(delay: Duration) {
    if !delay.is_zero() {
        tokio::time::sleep(delay).await;
    }
}

#[doc(hidden)]
pub use std::thread::sleep as pause_blocking;

struct InPlace<'a> {
    retry: &'a Retry,
    tries: Tries,
}

impl<E> Attempts<E> for InPlace<'_> {
    type Cause = E;

    fn first<T>(&mut self) -> Next<T, E, E> {
        ControlFlow::Continue(Duration::ZERO)
    }

    fn after<T, Kind>(&mut self, result: Result<T, E>) -> Next<T, E, E>
    where
        E: AsError<Kind>,
    {
        let Err(error) = result else { return ControlFlow::Break(Attempted::Finished(result)) };
        match self.retry.judge(error.as_error(), &mut self.tries) {
            Verdict::RetryIn(delay) => ControlFlow::Continue(delay),
            Verdict::Exhausted(_) => ControlFlow::Break(Attempted::Exhausted(error)),
            Verdict::NotRetried => ControlFlow::Break(Attempted::Finished(Err(error))),
        }
    }
}

/// How a retried operation ended.
#[derive(Debug, PartialEq, Eq)]
#[must_use]
pub enum Attempted<T, E, Cause = E> {
    /// With a success or an error, which is returned to the caller as it is.
    Finished(Result<T, E>),
    /// With no attempts left.
    Exhausted(Cause),
}

impl<T, E, Cause> Attempted<T, E, Cause> {
    /// Returns the result, or calls `recover` if the attempts are spent.
    pub fn or_recover(self, recover: impl FnOnce(Cause) -> Result<T, E>) -> Result<T, E> {
        match self {
            Self::Finished(result) => result,
            Self::Exhausted(spent) => recover(spent),
        }
    }
}
