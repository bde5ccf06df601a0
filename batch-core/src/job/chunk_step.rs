//! A chunk step's options, and how a job runs the step on its own thread.

use super::{
    Job, Resources, Step, StepHead, StepRun, body::Entered, shared::Shared, step_run::run_chunks,
};
use crate::{
    engine::{Chunking, Halt, spawn_thread},
    fault::BoxError,
    pipeline::Plan,
    store::{Failure, StepOutcome, StepRecord, catching},
};
use futures_util::future::LocalBoxFuture;
use std::{fmt::Display, marker::PhantomData, sync::Arc, time::Duration};

/// A step that reads, processes and writes, one chunk a transaction. `#[step]` returns one.
#[must_use = "a step does nothing until it is passed to `job.run(..)`"]
pub struct ChunkStep<B, D = ()> {
    pub(super) head: StepHead,
    pub(super) chunking: Chunking,
    build: B,
    definition: PhantomData<fn() -> D>,
}

/// More threads or concurrent calls than these limits are assumed to be a typing mistake.
const MOST_WORKERS: usize = 256;
const MOST_CONCURRENCY: usize = 10_000;

impl<B: FnOnce(&Resources) -> Result<Plan, BoxError>> ChunkStep<B> {
    /// A chunk step whose plan `build` makes. `build` is called only if the step must run.
    pub fn new(head: impl Into<StepHead>, build: B) -> Self {
        Self {
            head: head.into(),
            chunking: Chunking {
                size: 1000,
                timeout: None,
                is_one_transaction: false,
                workers: 1,
                concurrency: 1,
                between_calls: None,
            },
            build,
            definition: PhantomData,
        }
    }

    #[doc(hidden)]
    pub fn defined<D>(self) -> ChunkStep<B, D> {
        ChunkStep {
            head: self.head,
            chunking: self.chunking,
            build: self.build,
            definition: PhantomData,
        }
    }
}

impl<B: FnOnce(&Resources) -> Result<Plan, BoxError>, D> ChunkStep<B, D> {
    /// Builds the step's plan, provided that its arguments equal the recorded arguments.
    #[doc(hidden)]
    pub fn rebuilt(
        self,
        recorded: &serde_json::Value,
        resources: &Resources,
    ) -> Result<Plan, BoxError> {
        if self.head.unrecorded.is_some() || Some(&self.head.arguments) != recorded.as_object() {
            return Err("its arguments do not read back as they were recorded".into());
        }
        (self.build)(resources)
    }

    /// Parses and runs plain processors on this many threads. Chunks still commit in order.
    pub fn workers(mut self, threads: usize) -> Self {
        self.chunking.workers = threads;
        self
    }

    /// Lets this many calls of async stages that take no `&Tx` run at once. Their results keep their order.
    pub fn concurrency(mut self, calls: usize) -> Self {
        self.chunking.concurrency = calls;
        self
    }

    /// Spaces the calls of async processors and of writers that take no `&Tx`. Retries count too.
    pub fn rate(mut self, calls: u32, per: Duration) -> Self {
        self.chunking.between_calls = Some(per / calls.max(1));
        self
    }

    /// Sets how many records are read for each transaction.
    pub fn chunk(mut self, size: usize) -> Self {
        self.chunking.size = size;
        self
    }

    /// Ends a chunk this long after its first record, even if it is not full.
    pub fn chunk_timeout(mut self, timeout: Duration) -> Self {
        self.chunking.timeout = Some(timeout);
        self
    }

    /// Commits all chunks in one transaction. They are still read and written one at a time.
    pub fn chunk_all(mut self) -> Self {
        self.chunking.is_one_transaction = true;
        self
    }

    /// Distinguishes this run of the step from its other runs in the same job.
    pub fn key(mut self, key: impl Display) -> Self {
        self.head.key = Some(key.to_string());
        self
    }
}

impl<B: FnOnce(&Resources) -> Result<Plan, BoxError>, D> Step for ChunkStep<B, D> {
    type Output = StepOutcome;

    async fn run_in(self, job: &Job, is_attempt: bool) -> Result<StepOutcome, Failure> {
        let record = run(job, self.head, self.chunking, is_attempt, Box::new(self.build)).await?;
        Ok(StepOutcome::of(&record.checkpoint, record.exit_status()))
    }
}

type Build<'a> = Box<dyn FnOnce(&Resources) -> Result<Plan, BoxError> + 'a>;

async fn run(
    job: &Job,
    head: StepHead,
    chunking: Chunking,
    is_attempt: bool,
    build: Build<'_>,
) -> Result<StepRecord, Failure> {
    let step = match job.enter(head, is_attempt).await? {
        Entered::Done(record) => return Ok(*record),
        Entered::MustRun(step) => step,
    };
    let end = execute(job.shared(), *step, chunking, build).await;
    job.finish_replay(job.leave(end).await).await
}

/// Runs the step on a thread of its own.
///
/// The future is boxed here so that users' crates do not compile the engine again, or reach the compiler's recursion
/// limit in it.
pub(super) fn execute<'a>(
    shared: &'a Shared,
    mut step: StepRun,
    mut chunking: Chunking,
    build: Build<'a>,
) -> LocalBoxFuture<'a, Result<StepRecord, Halt>> {
    Box::pin(async move {
        let (scope, settings) = (step.scope(), step.settings());
        chunking.size = settings.chunk.map_or(chunking.size, usize::from);
        chunking.workers = settings.workers.map_or(chunking.workers, usize::from);
        chunking.concurrency = settings.concurrency.map_or(chunking.concurrency, usize::from);
        let (name, _stop_if_dropped) = (scope.step.clone(), scope.stop.clone().drop_guard());
        let mut plan = catching(async { build(step.resources()) }).await.and_then(|plan| Ok(plan?));
        let listeners = Arc::new(
            plan.as_mut().map(|plan| std::mem::take(&mut plan.listeners)).unwrap_or_default(),
        );
        let ended = spawn_thread(&name, async move |reactor| {
            step.reactor = reactor;
            let work = async |step: &mut StepRun| {
                let plan = plan?;
                check_ranges(chunking)?;
                run_chunks(step, plan, listeners.clone(), chunking).await
            };
            step.run(&listeners, work).await
        });
        let vanished = |_| Failure::new("its thread has ended unexpectedly");
        let end = async { ended?.await.map_err(vanished) }.await;
        end.unwrap_or_else(|failure| Err(Halt::Failed(shared.fail(&name, failure))))
    })
}

fn check_ranges(Chunking { size, workers, concurrency, .. }: Chunking) -> Result<(), Failure> {
    if size == 0 {
        return Err(Failure::new("its chunk size is 0; it must be at least 1"));
    }
    let fits =
        (1..=MOST_WORKERS).contains(&workers) && (1..=MOST_CONCURRENCY).contains(&concurrency);
    let problem = "`workers` goes from 1 to 256, and `concurrency` from 1 to 10,000";
    if fits { Ok(()) } else { Err(Failure::new(problem)) }
}
