//! Rules decide what becomes of an error. The engine acts on their decisions.

mod backoff;
mod recover;
mod recovery;
mod retry;
mod retrying;
mod skip;
mod stateful;

pub use backoff::Backoff;
pub use recover::Recover;
pub use retry::{Attempt, RetryPolicy, RetryRule};
pub use retrying::{Attempted, Attempts, Next, Retry, pause, pause_blocking};
pub use skip::{Limit, SkipPolicy, SkipRule};
pub use stateful::{Deliveries, Exhausted, MemoryRetryCache, RetryCache, StatefulRetry};

pub(crate) use recovery::Recovery;
pub(crate) use retry::{RetryRules, Tries, Verdict};
pub(crate) use skip::{Allowance, SkipRules};

/// The policy that skips every error that can be skipped, or retries every error that can be retried.
#[derive(Clone, Copy, Debug)]
pub struct Always;

/// The policy that skips, or retries, nothing.
#[derive(Clone, Copy, Debug)]
pub struct Never;
