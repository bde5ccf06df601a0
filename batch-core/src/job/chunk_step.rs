use super::{Job, Resources, Step, StepHead, body::Entered, spawn_thread};
use crate::{
    BoxError, Counts, Failure, Limit, Plan, Position,
    engine::{self, Halt, catching},
    store::{Checkpoint, StepRecord},
};
use serde::de::DeserializeOwned;
use std::{fmt::Display, ops::Deref, sync::Arc, time::Duration};

/// A step that reads, processes and writes, one chunk a transaction. `#[step]` returns one.
#[must_use = "a step does nothing until it is passed to `job.run(..)`"]
pub struct ChunkStep<B> {
    head: StepHead,
    chunking: Chunking,
    build: B,
}

#[derive(Clone, Copy)]
pub(crate) struct Chunking {
    pub size: usize,
    pub timeout: Option<Duration>,
    pub is_one_transaction: bool,
}

impl<B: FnOnce(&Resources) -> Result<Plan, BoxError>> ChunkStep<B> {
    /// `build` is called only if the step must run.
    pub fn new(head: impl Into<StepHead>, build: B) -> Self {
        Self {
            head: head.into(),
            chunking: Chunking { size: 1000, timeout: None, is_one_transaction: false },
            build,
        }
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
    pub fn all_or_nothing(mut self) -> Self {
        self.chunking.is_one_transaction = true;
        self
    }

    /// Tells this run of the step from others in the same job.
    pub fn key(mut self, key: impl Display) -> Self {
        self.head.key = Some(key.to_string());
        self
    }
}

/// What a chunk step has done over the whole instance. It derefs to its [`Counts`].
#[derive(Clone, Debug)]
pub struct StepOutcome {
    /// Its counters.
    pub counts: Counts,
    /// Its exit status, which an after-step hook may have set. Empty while a footer is written.
    pub exit_status: String,
    tally: Option<Position>,
}

impl StepOutcome {
    pub(crate) fn of(checkpoint: &Checkpoint, exit_status: String) -> Self {
        Self { counts: checkpoint.counts, exit_status, tally: checkpoint.tally.clone() }
    }

    /// The total that its `.tally(..)` has kept.
    pub fn tally<T: DeserializeOwned>(&self) -> Result<T, BoxError> {
        let stored = self
            .tally
            .as_ref()
            .ok_or("the step has kept no total; add `.tally(..)` to its pipeline")?;
        let other_type =
            |_| format!("the step's total is not a `{}`", crate::fault::short_type_name::<T>());
        Ok(stored.parse().map_err(other_type)?)
    }
}

/// The outcome of a part of a step, which has no total of its own.
impl From<Counts> for StepOutcome {
    fn from(counts: Counts) -> Self {
        Self { counts, exit_status: String::new(), tally: None }
    }
}

impl Deref for StepOutcome {
    type Target = Counts;

    fn deref(&self) -> &Counts {
        &self.counts
    }
}

impl<B: FnOnce(&Resources) -> Result<Plan, BoxError>> Step for ChunkStep<B> {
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
    mut chunking: Chunking,
    is_attempt: bool,
    build: Build<'_>,
) -> Result<StepRecord, Failure> {
    let mut step = match job.enter(head, is_attempt).await? {
        Entered::Done(record) => return Ok(*record),
        Entered::MustRun(step) => step,
    };
    let scope = step.scope();
    // A record that fails again stays a reject, so a replay has no limit to keep.
    let skip_limit =
        scope.settings.skip_limit.or(scope.replaying.as_ref().map(|_| Limit::Unlimited));
    chunking.size = scope.settings.chunk.map_or(chunking.size, usize::from);
    let (name, _stop_if_dropped) = (scope.step.clone(), scope.stop.clone().drop_guard());
    let mut plan = catching(async { build(step.resources()) }).await.and_then(|plan| Ok(plan?));
    let listeners =
        Arc::new(plan.as_mut().map(|plan| std::mem::take(&mut plan.listeners)).unwrap_or_default());
    let ended = spawn_thread(&name, async move |reactor| {
        step.reactor = reactor;
        let work = async |step: &mut super::StepRun| {
            let mut plan = plan?;
            skip_limit.into_iter().for_each(|limit| plan.skip.set_every_limit(limit));
            match chunking.size {
                0 => Err(Failure::new("its chunk size is 0; it must be at least 1").into()),
                _ => engine::run(plan, listeners.clone(), chunking, step).await,
            }
        };
        step.run(&listeners, work).await
    });
    let vanished = |_| Failure::new("its thread has ended unexpectedly");
    let end = async { ended?.await.map_err(vanished) }.await;
    let end = end.unwrap_or_else(|failure| Err(Halt::Failed(job.shared().fail(&name, failure))));
    job.finish_replay(job.leave(end).await).await
}
