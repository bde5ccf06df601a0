//! The chunk loop: read, process, write, skip, checkpoint, commit.

mod ahead;
mod at_once;
mod bookmark;
mod chunk;
mod commit;
mod faults;
mod front;
mod narrow;
mod parse;
mod stage;
pub(crate) mod throttle;
pub(crate) mod tickets;
mod tx;

use crate::{
    Context, Destination, Event, Failure, Moment, Plan, Resumes, StepOutcome, Timing,
    fault::{BoxError, Refusal},
    job::{Chunking, StepRun},
    pipeline::{
        Listeners, Tally,
        erased::{OnSlices, Role, Stage},
    },
    rules::Tries,
    store::{Checkpoint, Milestone, Reject, Remedy, grouped},
};
use ahead::Ahead;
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
        last_durable: Instant::now(),
        earlier_tries: HashMap::new(),
        is_damaged: false,
    };
    let result = catching(engine.run(front)).await;
    engine.tx.inner.close().await;
    result?
}

/// Sorts the stages by when they run.
fn arrange(
    plan: Plan,
    listeners: Arc<Listeners>,
    chunking: Chunking,
    step: &StepRun,
) -> Result<(Arc<Faults>, Front, Back), Failure> {
    let Plan {
        feed,
        stages,
        skip,
        retry,
        no_rollback,
        is_full,
        grouper,
        mut tallies,
        state,
        is_shared,
        is_shareable,
        has_async_function,
        is_redacted,
        mistake,
        ..
    } = plan;
    let misfits = [
        (
            chunking.workers.max(chunking.concurrency) > 1 && !is_shareable,
            "`workers` and `concurrency` need stages that are known to be `Fn + Sync`; if its `move` closures are, add `workers = 1` to its `#[step]`",
        ),
        (
            chunking.concurrency > 1 && !has_async_function,
            "`concurrency` is for async functions that take no `&Tx`, and it has none",
        ),
        (tallies.len() > 1, "a step has one `.tally(..)`; keep several totals in a struct"),
        (
            grouper.is_some() && state.is_some(),
            "grouping reads one record ahead, which a resumable struct would lose; let its `read` return groups",
        ),
    ];
    let misfit = misfits.into_iter().find_map(|(applies, why)| applies.then_some(why));
    if let Some(mistake) = mistake.or(misfit) {
        return Err(Failure::new(mistake));
    }
    let (mut origin, scope) = (feed.origin(), step.scope().clone());
    if let Some(replaying) = &scope.replaying {
        origin.name = replaying.replay.file.display().to_string();
        (origin.resumes, origin.shares_lines) = (Resumes::Anywhere, false);
    }
    let outputs =
        std::iter::once(origin.new_items).chain(grouper.iter().map(|grouper| grouper.new_items));
    let outputs = outputs.chain(stages.iter().map(|stage| stage.new_items)).collect();
    let (mut ahead, mut back) = (Vec::new(), Back { tally: tallies.pop(), ..Back::default() });
    let may_run_ahead = !retry.recover_on_one_thread();
    let overlaps_chunks = |stage: &Stage| {
        chunking.concurrency > 1
            && stage.sharing.as_ref().is_some_and(|sharing| sharing.sends_errors)
    };
    for stage in stages {
        let segment = match stage.role {
            Role::Writer(Destination::External) => &mut back.external,
            Role::Writer(_) | Role::Processor(Timing::InTransaction) => &mut back.transactional,
            Role::Processor(_) if !back.transactional.is_empty() => &mut back.transactional,
            Role::Processor(timing)
                if may_run_ahead
                    && back.waiting.is_empty()
                    && (timing == Timing::Ahead || overlaps_chunks(&stage)) =>
            {
                &mut ahead
            }
            Role::Processor(_) => &mut back.waiting,
        };
        segment.push(stage);
    }
    let member = grouper.as_ref().map(|grouper| grouper.member);
    let faults = Arc::new(Faults {
        skip,
        retry,
        no_rollback,
        listeners,
        origin,
        outputs,
        scope,
        throttle: step.throttle(chunking),
        state,
        is_shared,
        is_redacted,
        member,
    });
    Ok((faults.clone(), Front::new(feed, grouper, is_full, ahead, chunking, faults), back))
}

impl Engine<'_> {
    async fn run(&mut self, mut front: Front) -> Result<(), Halt> {
        while self.progress.milestone == Milestone::Reading {
            self.open_reader(&mut front).await?;
            self.open_writers().await?;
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
                    Err(Failure { remedy: Remedy::StartOver, ..failure }.into())
                }
                Halt::Failed(_) => Err(halt),
            };
        }
        if self.progress.milestone < Milestone::Completed {
            self.open_writers().await?;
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
        if chunk.records.len() > 0 {
            self.tell_of_chunk(Moment::BeforeChunk, None).await?;
        }
        let run = self.faults.run(&self.progress.counts, Some(&self.progress), None);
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

    async fn open_reader(&mut self, front: &mut Front) -> Result<(), Halt> {
        let counts = self.progress.counts;
        if let (records @ 1.., Resumes::Never { advice }) =
            (counts.records(), self.faults.origin.resumes)
        {
            let problem = "records are committed, and the reader cannot tell where they end";
            return Err(Refusal(format!("{records} {problem}\n{advice}")).into());
        }
        if let Some(source) = &self.faults.origin.bookmark {
            front.bookmark =
                self.bookmark.insert(Bookmark::of(self.step, source).await?).position.clone();
        }
        front.open(&self.progress, self.step.tickets().await?).await?;
        let can_be_doubled = self.writes_to_database || self.back.tells_others();
        if self.bookmark.is_some() && self.back.has(Role::Writer(Destination::Broker)) {
            self.refuse_to_overtake().await?;
        }
        if counts.records() == 0 && can_be_doubled && self.faults.scope.replaying.is_none() {
            self.refuse_to_load_twice(front).await?;
        }
        Ok(())
    }

    /// A broker may have a chunk that the bookmark does not cover, which only its own instance can tell.
    async fn refuse_to_overtake(&self) -> Result<(), Halt> {
        let mut others = self.step.unfinished_elsewhere().await?.into_iter();
        let is_under_way =
            |other: &Checkpoint| other.reader.is_some() && other.milestone == Milestone::Reading;
        let Some((execution, _)) = others.find(|(_, other)| is_under_way(other)) else {
            return Ok(());
        };
        let cause = format!(
            "execution {execution} has not finished with {}, and its last chunk could be sent twice",
            self.faults.origin.name
        );
        Err(Failure { remedy: Remedy::FinishOther(execution), ..Failure::new(cause) }.into())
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
                    grouped(other.counts.records()),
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
        let tx = self.writes_to_database.then_some(&*self.tx.inner);
        let context = Context {
            tx,
            input: self.faults.origin.path.as_deref(),
            ..self.faults.scope.context(&self.progress.counts)
        };
        for (index, writer) in self.back.writers().enumerate() {
            writer.open(positions.get(index), &context).await?;
        }
        Ok(())
    }

    /// Seals, then renames, with a commit after each, so that a crash anywhere leaves one whole file.
    async fn publish(&mut self) -> Result<(), Halt> {
        if self.progress.milestone == Milestone::Read {
            let outcome = StepOutcome::of(&self.progress, String::new());
            self.back.writers().try_for_each(|writer| writer.seal(&outcome))?;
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
        self.tx.rollback().await;
        if self.tx.inner.lost().is_some() || self.is_damaged {
            return Ok(());
        }
        if self.tx.spans_step && self.saved.milestone == Milestone::Reading {
            self.drop_uncommitted();
            self.open_writers().await?;
        }
        self.progress.counts.rollbacks += u64::from(matches!(halt, Halt::Failed(_)));
        self.commit_milestone(self.progress.milestone).await
    }

    /// Goes back to the last commit, but for the count of what went wrong since.
    fn drop_uncommitted(&mut self) {
        let crate::Counts { retries, rollbacks, .. } = self.progress.counts;
        self.progress = self.saved.clone();
        (self.progress.counts.retries, self.progress.counts.rollbacks) = (retries, rollbacks);
    }

    async fn commit_milestone(&mut self, milestone: Milestone) -> Result<(), Halt> {
        let mut nothing = self.faults.new_chunk();
        nothing.reaches = Some(milestone);
        // There is no chunk for a transaction to span.
        self.tx.spans_step = false;
        let delivered = self.deliver(&mut nothing).await;
        self.step.spend(nothing.spent);
        match delivered? {
            Delivered::GoBack if milestone != Milestone::Reading => {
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
