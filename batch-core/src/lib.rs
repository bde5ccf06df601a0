//! The runtime of batch: stages, faults, the chunk engine and jobs.
//!
//! It knows no SQL and no file format. Programs depend on `batch-dsl`, which re-exports it.
//!
//! ```
//! # // Half the default, so that the library's own futures leave room for those of its users.
//! # #![recursion_limit = "64"]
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

// Each module imports only those above it.

mod facts;
mod mutex;
mod passwords;

pub mod fault;

pub mod row;

pub mod storage;

pub mod store;

mod rules;

mod pipeline;

#[doc(hidden)]
pub mod check;
mod engine;

mod job;

pub use fault::{BoxError, Class, DynError, Fault};
pub use job::{
    ChunkStep, Dispatcher, Job, JobDefinition, JobError, JobHandle, JobResult, LaunchError,
    Launcher, ParameterType, PartitionId, Partitioned, PartitionedOutcome, Partitioner,
    RejectPages, Repeat, Repeated, RepeatingTasklet, Resources, Settings, Step, StepHead, Stopper,
    Tasklet, Worked,
};
pub use pipeline::{
    Adapted, Commit, Context, Destination, Event, ExitStatus, FinishedChunk, Handle, Hooks,
    IdempotencyKey, IntoWriter, ItemId, Listener, Mapped, Moment, Parser, Participant, Pipeline,
    Plan, Processor, Reach, Reader, Record, Replaying, Resume, Resumes, Returning, Reversible,
    SharedProcessor, Sink, Source, Stateless, StreamReader, Timing, WriteCount, Writer, WriterExt,
    iter, read, try_iter, try_stream,
};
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

/// What the attributes and our other crates need. It may change in any version.
#[doc(hidden)]
pub mod __private {
    pub use crate::{
        facts::{Flag, No, Yes},
        job::{
            Arguments, Arity, Codec, CrashInjector, Defined, JobBody, ParameterDefinition,
            PrunedInstance, StepDefinition, later_steps,
        },
        mutex::locked,
        passwords::{hide_passwords, lacks_password, password_variable, without_passwords},
        pipeline::{Handler, Outcome, StepStruct},
        row::digits::Digits,
        rules::{pause, pause_blocking},
        store::{checkpoint::grouped, record::name_in_code},
    };
    pub use inventory;
}
