//! The chunk loop: read, process, write, skip, checkpoint, commit.

mod ahead;
mod arrange;
mod at_once;
mod bookmark;
mod chunk;
mod commit;
mod faults;
mod finish;
mod front;
mod interleave;
mod narrow;
mod open;
mod parse;
mod stage;
pub(crate) mod throttle;
pub(crate) mod tickets;
mod tx;

use crate::{
    Destination, Event, Failure, Moment, Plan, Position, Resumes,
    job::{Chunking, StepRun},
    pipeline::{
        Listeners, State, Tally,
        erased::{OnSlices, Role, Stage},
    },
    rules::Tries,
    store::{Checkpoint, Milestone, Reject, Remedy},
};
use ahead::Ahead;
use arrange::arrange;
use bookmark::Bookmark;
use chunk::{Chunk, Spot};
use commit::Delivered;
use faults::Faults;
use front::Front;
use futures_util::FutureExt;
use std::{collections::HashMap, panic::AssertUnwindSafe, sync::Arc, time::Instant};
use tracing::Instrument;
use tx::ChunkTx;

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

/// Also returns how many seconds it has taken.
async fn timed<T>(work: impl Future<Output = T>) -> (T, f64) {
    let start = Instant::now();
    (work.await, start.elapsed().as_secs_f64())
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
    tally: Option<Tally>,
}

impl Back {
    fn writers(&mut self) -> impl Iterator<Item = &mut dyn OnSlices> {
        self.transactional.iter_mut().chain(&mut self.external).filter_map(Stage::writer)
    }

    fn scans(&self) -> impl Iterator<Item = &Arc<dyn State>> {
        self.transactional.iter().filter_map(|stage| stage.state.as_ref())
    }

    fn has(&self, role: Role) -> bool {
        self.transactional.iter().any(|stage| stage.role == role)
    }

    /// Whether a destination learns of a chunk before the database has committed it.
    fn tells_others(&self) -> bool {
        !self.external.is_empty() || self.has(Role::Writer(Destination::Broker))
    }

    /// The outputs that list what each writer has taken.
    fn written(&self) -> Vec<usize> {
        let stages = self.transactional.iter().chain(&self.external);
        stages
            .filter(|stage| matches!(stage.role, Role::Writer(_)))
            .map(|stage| stage.wiring.output)
            .collect()
    }
}

struct Engine<'s> {
    step: &'s mut StepRun,
    faults: Arc<Faults>,
    back: Back,
    tx: ChunkTx,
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
    bookmark: Option<Bookmark>,
    /// The state of each `.scan(..)` before any item.
    initial_scans: Vec<Position>,
    last_durable: Instant,
    /// Under `chunk = all`, each chunk's attempts from before the step last went back to its start.
    earlier_tries: HashMap<u64, HashMap<Spot, Tries>>,
    /// Set if a file could not be cut back, after which no checkpoint may be taken of it.
    is_damaged: bool,
}

/// Runs a chunk step to its end, on the calling thread and one more for each worker.
pub(crate) async fn run(
    plan: Plan,
    listeners: Arc<Listeners>,
    chunking: Chunking,
    step: &mut StepRun,
) -> Result<(), Halt> {
    let (faults, front, back) = arrange(plan, listeners, chunking, step)?;
    let writes_to_database =
        faults.listeners.uses_transaction || back.transactional.iter().any(Stage::uses_transaction);
    let replay_is_invisible = faults.origin.resumes == Resumes::Anywhere
        && !front.lanes.iter().flatten().any(Stage::is_throttled)
        && back.waiting.is_empty()
        && back.external.is_empty()
        && !back.has(Role::Writer(Destination::Broker))
        && back.transactional.iter().all(|stage| matches!(stage.role, Role::Writer(_)))
        && !faults.listeners.listen_for(Moment::AfterChunk)
        && !faults.scope.commits_every_chunk();
    // A replay must not resolve what is only in a file without its name yet, or only a part of a group.
    let is_one_transaction = chunking.is_one_transaction
        || (faults.scope.replaying.is_some()
            && (back.has(Role::Writer(Destination::File)) || faults.member.is_some()));
    if is_one_transaction && back.has(Role::Writer(Destination::Broker)) {
        return Err(Failure::new(
            "a transactional topic commits each chunk, so its step cannot be one transaction",
        )
        .into());
    }
    let initial_scans = back.scans().map(|state| state.capture()).collect::<Result<_, _>>()?;
    let (tx, saved) = step.claim(writes_to_database).await?;
    let mut engine = Engine {
        step,
        faults,
        back,
        tx: ChunkTx::new(tx, is_one_transaction),
        writes_to_database,
        replay_is_invisible,
        progress: saved.clone(),
        saved,
        held_rejects: Vec::new(),
        in_flight: None,
        bookmark: None,
        initial_scans,
        last_durable: Instant::now(),
        earlier_tries: HashMap::new(),
        is_damaged: false,
    };
    let result = catching(engine.run(front)).await;
    engine.tx.inner.close().await;
    result?
}

impl Engine<'_> {
    async fn run(&mut self, mut front: Front) -> Result<(), Halt> {
        while self.progress.milestone == Milestone::Reading {
            self.restore_scans()?;
            let files = self.open_reader(&mut front).await?;
            self.open_writers(|_| true).await?;
            self.refuse_overlap(&front, &files).await?;
            // What a broker has been given is known by number, so a restart must read the same records.
            if self.back.has(Role::Writer(Destination::Broker)) && self.progress.reader.is_none() {
                self.progress.reader = Some(front.pin_start()?);
                self.commit_milestone(Milestone::Reading).await?;
            }
            let mut ahead = Ahead::start(front)?;
            let halt = match self.commit_chunks(&mut ahead).await {
                Ok(Delivered::Committed) => {
                    ahead.dismiss().await;
                    return self.publish().await;
                }
                Ok(Delivered::GoBack) if self.faults.origin.resumes == Resumes::Anywhere => {
                    front = ahead.take_back().await?;
                    continue;
                }
                Ok(Delivered::GoBack) => {
                    ahead.dismiss().await;
                    return Err(Failure::new(
                        "records have to be read again, and the reader cannot go back in this run",
                    )
                    .into());
                }
                Err(halt) => halt,
            };
            let saved = self.save_before_halting(&halt).await;
            ahead.dismiss().await;
            // A failure says more than the trouble that it caused afterwards.
            let is_stuck = matches!(self.faults.origin.resumes, Resumes::Never { .. })
                && self.saved.counts.records() > 0;
            return match halt {
                Halt::Stopped => saved.and(Err(halt)),
                Halt::Failed(failure) if is_stuck => {
                    Err(failure.with_remedy(Remedy::StartOver).into())
                }
                Halt::Failed(_) => Err(halt),
            };
        }
        if self.progress.milestone < Milestone::Completed {
            self.open_writers(|_| true).await?;
        }
        self.publish().await
    }

    /// The chunk loop. `ahead` reads, parses and runs plain processors on its own thread.
    async fn commit_chunks(&mut self, ahead: &mut Ahead) -> Result<Delivered, Halt> {
        while self.progress.milestone == Milestone::Reading {
            let mut chunk = ahead.next(&self.faults).await?;
            chunk.next_is_ready &= self.back.waiting.is_empty();
            chunk
                .tries
                .extend(self.earlier_tries.remove(&chunk.records_before).into_iter().flatten());
            let has_records = chunk.records.len() > 0;
            let span = tracing::info_span!(
                "chunk",
                first = chunk.records_before + 1,
                records = chunk.records.len()
            );
            let finished = async {
                let (processed, seconds) = timed(self.process(&mut chunk)).await;
                chunk.spent.process += seconds;
                processed?;
                self.deliver(&mut chunk).await
            };
            let finished = finished.instrument(span).await;
            self.step.spend(chunk.spent);
            self.count_retries(&mut chunk);
            match finished {
                Ok(Delivered::Committed) => self.step.show(self.progress.counts, chunk.share_read),
                Err(Halt::Failed(failure)) => {
                    self.tell_of_chunk(Moment::ChunkError, Some(&failure)).await.ok();
                    return Err(failure.into());
                }
                other => return other,
            }
            if has_records {
                self.tell_of_chunk(Moment::AfterChunk, None).await?;
            }
            ahead.recycle(chunk);
        }
        Ok(Delivered::Committed)
    }

    /// Holds what was skipped ahead against the limits, then runs the processors that wait.
    async fn process(&mut self, chunk: &mut Chunk) -> Result<(), Halt> {
        if chunk.records_before == 0 {
            let hashes = (0..chunk.records.len()).filter_map(|record| chunk.hash_of(record));
            self.step.refuse_repaired_copy(&self.faults.origin.name, hashes).await?;
        }
        if chunk.records.len() > 0 {
            self.tell_of_chunk(Moment::BeforeChunk, None).await?;
        }
        let run = self.faults.run(&self.progress.counts, Some(&self.progress), None);
        chunk.ensure_files_unwritten()?;
        run.admit_pending(chunk)?;
        chunk.halt.take().map_or(Ok(()), Err)?;
        for stage in &mut self.back.waiting {
            run.each_item(stage, chunk, &chunk.unskipped()).await?;
        }
        Ok(())
    }

    async fn tell_of_chunk(
        &self,
        moment: Moment,
        failure: Option<&Failure>,
    ) -> Result<(), Failure> {
        if self.faults.listeners.listen_for(moment) {
            let progress = self.step.progress(self.progress.counts, None);
            let event =
                Event::new(self.faults.scope.context(&self.progress.counts)).about(&progress);
            self.faults
                .listeners
                .tell(moment, failure.map_or(event, |failure| event.with_error(failure)))
                .await?;
        }
        Ok(())
    }

    fn count_retries(&mut self, chunk: &mut Chunk) {
        self.progress.counts.retries += std::mem::take(&mut chunk.retries);
    }

    fn listeners_await(&self, chunk: &Chunk) -> bool {
        chunk.skips.iter().any(|skip| self.faults.listeners.listen_for(Moment::Skip(skip.phase)))
    }
}
