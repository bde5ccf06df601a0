//! The runtime of batch: stages, faults, the chunk engine and jobs.
//!
//! It knows no SQL and no file format. Programs depend on `batch-dsl`, which re-exports it.
//!
//! ```
//! use batch_core::{store::MemoryRepository, *};
//! use std::num::ParseIntError;
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), LaunchError> {
//! let step = ChunkStep::new("add-up", |_| {
//!     let pipeline = read(iter(["1", "two", "3"]))
//!         .process(|text: &&str| text.parse::<i32>())
//!         .write(|numbers: &[i32]| Ok::<_, BoxError>(println!("{numbers:?}")));
//!     Ok(pipeline.plan().skip(SkipRule::new([Class::of::<ParseIntError>()])))
//! });
//! let launcher = Launcher::new(MemoryRepository::default());
//! let report = launcher.launch(Launch::new("sums"), async |job| {
//!     assert_eq!(job.run(step).await?.written, 2);
//!     Ok(())
//! });
//! assert_eq!(report.await?.execution.exit_status, "COMPLETED WITH SKIPS");
//! # Ok(())
//! # }
//! ```

#![allow(
    async_fn_in_trait,
    reason = "a step runs on its own thread, so futures need not be `Send`"
)]

#[doc(hidden)]
pub mod check;
mod engine;
pub mod fault;
mod job;
mod passwords;
mod pipeline;
mod rules;
pub mod store;

pub use fault::{BoxError, Class, DynError, Fault};
pub use job::*;
pub use pipeline::*;
pub use rules::{
    Always, Attempt, Attempted, Attempts, Backoff, Deliveries, Exhausted, Limit, MemoryRetryCache,
    Never, Next, Recover, Retry, RetryCache, RetryPolicy, RetryRule, SkipPolicy, SkipRule,
    StatefulRetry,
};
pub use store::{
    Counts, Execution, Failure, Launch, Phase, Position, Progress, Reject, Report, Status,
    StepOutcome, StepRecord,
};
pub use {async_trait::async_trait, tokio};

#[doc(hidden)]
pub use {
    check::{Flag, No, Yes},
    inventory,
    passwords::{hide_passwords, lacks_password, password_variable, without_passwords},
    rules::{pause, pause_blocking},
};

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Takes a poisoned mutex too, since the panic that poisoned it has failed its step already.
#[doc(hidden)]
pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
