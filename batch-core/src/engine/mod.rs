//! The chunk loop: read, process, write, skip, checkpoint, commit.

mod ahead;
mod chunk;
mod commit;
mod faults;
mod narrow;
mod stage;

use crate::{
    Context, Destination, Failure, Moment, Plan, Resumes, Timing,
    fault::{BoxError, Refusal},
    job::StepRun,
    pipeline::erased::{OnSlices, Role, Stage},
    store::{Checkpoint, Milestone, Reject, Remedy, Transaction},
};
use ahead::{Ahead, Front};
use chunk::Chunk;
use commit::Delivered;
use faults::Faults;
use futures_util::FutureExt;
use std::{panic::AssertUnwindSafe, sync::Arc, time::Instant};

/// Why a step ends before it is complete.
#[derive(Debug)]
pub(crate) enum Halt {
    Stopped,
    Failed(Failure),
}

impl<F: Into<Failure>> From<F> for Halt {
    fn from(failure: F) -> Self {
        Self::Failed(failure.into())
    }
}

/// Runs users' code, and turns its panic into a failure.
pub(crate) async fn catching<T>(work: impl Future<Output = T>) -> Result<T, Failure> {
    AssertUnwindSafe(work).catch_unwind().await.map_err(|payload| Failure::of_panic(&*payload))
}

/// A step's stages after those that run ahead, in the order that a chunk meets them.
#[derive(Default)]
struct Back {
    /// Processors that wait for the previous commit. Each sees an item once.
    waiting: Vec<Stage>,
    /// All that a rollback undoes: processors from the first with `&Tx` on, tables and files.
    transactional: Vec<Stage>,
    /// Writers that cannot roll back.
    external: Vec<Stage>,
}

impl Back {
    fn writers(&mut self) -> impl Iterator<Item = &mut dyn OnSlices> {
        self.transactional.iter_mut().chain(&mut self.external).filter_map(Stage::writer)
    }

    fn has(&self, role: Role) -> bool {
        self.transactional.iter().any(|stage| stage.role == role)
    }
}

struct Engine<'s> {
    step: &'s mut StepRun,
    faults: Arc<Faults>,
    back: Back,
    /// The output that lists what the writers get.
    written_output: usize,
    tx: Box<dyn Transaction>,
    writes_to_database: bool,
    /// Whether chunks that were lost with a commit can be done again without anyone noticing.
    replay_is_invisible: bool,
    /// The last checkpoint in the database.
    saved: Checkpoint,
    /// `saved`, plus the chunks that wait to be committed together.
    progress: Checkpoint,
    /// The rejects of those chunks.
    held_rejects: Vec<Reject>,
    /// The checkpoint of a commit that has not been confirmed.
    in_flight: Option<Checkpoint>,
    last_durable: Instant,
}

/// Runs a chunk step to its end, on the calling thread and one more.
pub(crate) async fn run(plan: Plan, size: usize, step: &mut StepRun) -> Result<(), Halt> {
    let written_output = plan.tail.input;
    let (faults, front, back) = arrange(plan, size, step);
    let writes_to_database =
        faults.listeners.uses_transaction || back.transactional.iter().any(Stage::uses_transaction);
    let replay_is_invisible = faults.origin.resumes == Resumes::Anywhere
        && back.waiting.is_empty()
        && back.external.is_empty()
        && back.transactional.iter().all(|stage| matches!(stage.role, Role::Writer(_)));
    let (tx, saved) = step.claim(writes_to_database).await?;
    let mut engine = Engine {
        step,
        faults,
        back,
        written_output,
        tx,
        writes_to_database,
        replay_is_invisible,
        progress: saved.clone(),
        saved,
        held_rejects: Vec::new(),
        in_flight: None,
        last_durable: Instant::now(),
    };
    let result = catching(engine.run(front)).await;
    engine.tx.close().await;
    result?
}

/// Sorts the stages by when they run.
fn arrange(plan: Plan, size: usize, step: &StepRun) -> (Arc<Faults>, Front, Back) {
    let Plan { feed, stages, skip, retry, no_rollback, listeners, .. } = plan;
    let outputs = stages.iter().map(|stage| stage.new_items);
    let outputs = std::iter::once(feed.origin().new_items).chain(outputs).collect();
    let (mut ahead, mut back) = (Vec::new(), Back::default());
    let may_run_ahead = !retry.recover_on_one_thread();
    for stage in stages {
        let segment = match stage.role {
            Role::Writer(Destination::External) => &mut back.external,
            Role::Writer(_) | Role::Processor(Timing::InTransaction) => &mut back.transactional,
            Role::Processor(_) if !back.transactional.is_empty() => &mut back.transactional,
            Role::Processor(Timing::Ahead) if may_run_ahead && back.waiting.is_empty() => {
                &mut ahead
            }
            Role::Processor(_) => &mut back.waiting,
        };
        segment.push(stage);
    }
    let (origin, scope) = (feed.origin(), step.scope().clone());
    let faults = Arc::new(Faults { skip, retry, no_rollback, listeners, origin, outputs, scope });
    (faults.clone(), Front::new(feed, ahead, size, faults), back)
}

impl Engine<'_> {
    async fn run(&mut self, mut front: Front) -> Result<(), Halt> {
        while self.progress.milestone == Milestone::Reading {
            self.open_reader(&mut front).await?;
            self.open_writers().await?;
            let mut ahead = Ahead::start(front)?;
            match self.commit_chunks(&mut ahead).await {
                Ok(Delivered::CommitsWereLost) => front = ahead.take_back().await?,
                Ok(Delivered::Committed) => {
                    ahead.dismiss().await;
                    return self.publish().await;
                }
                Err(halt) => {
                    let saved = self.save_before_halting(&halt).await;
                    ahead.dismiss().await;
                    // A failure says more than the trouble that it caused afterwards.
                    return if let Halt::Stopped = halt { saved.and(Err(halt)) } else { Err(halt) };
                }
            }
        }
        if self.progress.milestone < Milestone::Completed {
            self.open_writers().await?;
        }
        self.publish().await
    }

    /// The chunk loop. `ahead` reads, parses and runs plain processors on its own thread.
    async fn commit_chunks(&mut self, ahead: &mut Ahead) -> Result<Delivered, Halt> {
        while self.progress.milestone == Milestone::Reading {
            let mut chunk = ahead.next(&self.faults.scope.stop).await?;
            chunk.next_is_ready = ahead.is_ready() && self.back.waiting.is_empty();
            let processed = self.process(&mut chunk).await;
            self.count_retries(&mut chunk);
            processed?;
            if let Delivered::CommitsWereLost = self.deliver(&mut chunk).await? {
                return Ok(Delivered::CommitsWereLost);
            }
            self.step.show(self.progress.counts, chunk.share_read);
            ahead.recycle(chunk);
        }
        Ok(Delivered::Committed)
    }

    /// Holds what was skipped ahead against the limits, then runs the processors that wait.
    async fn process(&mut self, chunk: &mut Chunk) -> Result<(), Halt> {
        let run = self.faults.run(&self.progress.counts, Some(&self.progress), None);
        run.admit_pending(chunk)?;
        chunk.halt.take().map_or(Ok(()), Err)?;
        for stage in &mut self.back.waiting {
            run.each_item(stage, chunk, &chunk.unskipped()).await?;
        }
        Ok(())
    }

    async fn open_reader(&mut self, front: &mut Front) -> Result<(), Halt> {
        let counts = self.progress.counts;
        if counts.records() > 0 && self.faults.origin.resumes == Resumes::Never {
            return Err(Refusal(format!(
                "{} records are committed, and the reader cannot tell where they end\n\
                 If it yields the same records in the same order every time, call `.replayable()` on it.",
                counts.records()
            ))
            .into());
        }
        front.open(&self.progress).await?;
        if counts.records() == 0 && (self.writes_to_database || !self.back.external.is_empty()) {
            self.refuse_to_load_twice(front).await?;
        }
        Ok(())
    }

    async fn refuse_to_load_twice(&self, front: &Front) -> Result<(), Halt> {
        for (execution, other) in self.step.unfinished_elsewhere().await? {
            let Some(position) = other.reader.filter(|_| other.counts.written > 0) else {
                continue;
            };
            if front.repeats(&position)? {
                let cause = format!(
                    "{} starts with the {} records that execution {execution} has committed, \
                     and they would be loaded twice",
                    self.faults.origin.name,
                    crate::store::grouped(other.counts.records()),
                );
                return Err(Failure {
                    remedy: Remedy::FinishOther(execution),
                    ..Failure::new(cause)
                }
                .into());
            }
        }
        Ok(())
    }

    async fn open_writers(&mut self) -> Result<(), Halt> {
        let positions = &self.progress.writers;
        if !positions.is_empty() && positions.len() != self.back.writers().count() {
            let problem = "the step has other writers than when its last chunk was committed";
            return Err(Refusal(problem.to_owned()).into());
        }
        let tx = self.writes_to_database.then_some(&*self.tx);
        let context = Context { tx, ..self.faults.scope.context(&self.progress.counts) };
        for (index, writer) in self.back.writers().enumerate() {
            writer.open(positions.get(index), &context).await?;
        }
        Ok(())
    }

    /// Seals, then renames, with a commit after each, so that a crash anywhere leaves one whole file.
    async fn publish(&mut self) -> Result<(), Halt> {
        if self.progress.milestone == Milestone::Read {
            self.back.writers().try_for_each(OnSlices::seal)?;
            self.commit_milestone(Milestone::Sealed).await?;
        }
        if self.progress.milestone == Milestone::Sealed {
            self.back.writers().try_for_each(OnSlices::publish)?;
            self.commit_milestone(Milestone::Completed).await?;
        }
        Ok(())
    }

    /// Makes every finished chunk durable, so that what the step reports is true.
    async fn save_before_halting(&mut self, halt: &Halt) -> Result<(), Halt> {
        if self.tx.lost().is_some() {
            return Ok(());
        }
        self.progress.counts.rollbacks += u64::from(matches!(halt, Halt::Failed(_)));
        self.commit_milestone(Milestone::Reading).await
    }

    async fn commit_milestone(&mut self, milestone: Milestone) -> Result<(), Halt> {
        let mut nothing = self.faults.new_chunk();
        nothing.reaches = Some(milestone);
        match self.deliver(&mut nothing).await? {
            Delivered::CommitsWereLost if milestone != Milestone::Reading => {
                Err(BoxError::from("the database has lost commits that it had confirmed").into())
            }
            _ => Ok(()),
        }
    }

    fn count_retries(&mut self, chunk: &mut Chunk) {
        self.progress.counts.retries += std::mem::take(&mut chunk.retries);
    }

    fn listeners_await(&self, chunk: &Chunk) -> bool {
        chunk.skips.iter().any(|skip| self.faults.listeners.listen_for(Moment::Skip(skip.phase)))
    }
}
