use super::{Job, Resources, Step, StepHead, body::Entered, spawn_thread};
use crate::{
    BoxError, Counts, Failure, Plan,
    engine::{self, Halt, catching},
};
use std::fmt::Display;

/// A step that reads, processes and writes, one chunk a transaction. `#[step]` returns one.
#[must_use = "a step does nothing until it is passed to `job.run(..)`"]
pub struct ChunkStep<B> {
    head: StepHead,
    size: usize,
    build: B,
}

impl<B: FnOnce(&Resources) -> Result<Plan, BoxError>> ChunkStep<B> {
    /// `build` is called only if the step must run.
    pub fn new(head: impl Into<StepHead>, build: B) -> Self {
        Self { head: head.into(), size: 1000, build }
    }

    /// Sets how many records are read for each transaction.
    pub fn chunk(self, size: usize) -> Self {
        Self { size, ..self }
    }

    /// Tells this run of the step from others in the same job.
    pub fn key(mut self, key: impl Display) -> Self {
        self.head.set_key(key);
        self
    }
}

impl<B: FnOnce(&Resources) -> Result<Plan, BoxError>> Step for ChunkStep<B> {
    type Output = Counts;

    async fn run_in(self, job: &Job) -> Result<Counts, Failure> {
        run(job, self.head, self.size, Box::new(self.build)).await
    }
}

type Build<'a> = Box<dyn FnOnce(&Resources) -> Result<Plan, BoxError> + 'a>;

async fn run(job: &Job, head: StepHead, size: usize, build: Build<'_>) -> Result<Counts, Failure> {
    let mut step = match job.enter(head).await? {
        Entered::AlreadyCompleted(checkpoint) => return Ok(checkpoint.counts),
        Entered::MustRun(step) => step,
    };
    let (name, settings) = (step.scope().step.clone(), step.scope().settings.clone());
    let plan = catching(async { build(step.resources()) }).await;
    let _stop_if_dropped = step.scope().stop.clone().drop_guard();
    let ended = spawn_thread(&name, async move |reactor| {
        step.reactor = reactor;
        let result = catching(async {
            let mut plan = plan??;
            if let Some(limit) = settings.skip_limit {
                plan.skip.set_every_limit(limit);
            }
            match settings.chunk.map_or(size, usize::from) {
                0 => Err(Failure::new("its chunk size is 0; it must be at least 1").into()),
                size => engine::run(plan, size, &mut step).await,
            }
        });
        let result = result.await.unwrap_or_else(|panic| Err(panic.into()));
        step.end(result).await
    });
    let vanished = |_| Failure::new("its thread has ended unexpectedly");
    let end = async { ended?.await.map_err(vanished) }.await;
    let end = end.unwrap_or_else(|failure| Err(Halt::Failed(job.shared.fail(&name, failure))));
    Ok(job.leave(end).await?.counts)
}
