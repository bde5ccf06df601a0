//! The chunk loop: read, process, write, checkpoint, commit.

use super::{
    chunk::{Attempts, Chunk, timed},
    commit::{ChunkEnd, ChunkOutcome, Committer},
    env::StepEnv,
    error::{Halt, Rollback, StageError},
    host::StepHost,
    items::run_and_skip,
    participants::Marks,
    prefetch::Prefetcher,
    retry::{Undo, retry},
    skips::check_pending_skips,
    stage_env::StageEnv,
    stages::CommitStages,
    write,
};
use crate::{
    fault::BoxError,
    pipeline::{Event, FinishedChunk, Moment, Participant},
    store::{Failure, Milestone, Progress},
};
use std::{collections::HashMap, sync::Arc};
use tracing::Instrument;

/// The part of a step that runs on its own thread, and commits.
pub struct ChunkLoop<'h> {
    pub host: &'h mut dyn StepHost,
    pub env: Arc<StepEnv>,
    pub stages: CommitStages,
    pub committer: Committer,
    /// The participants that the host has attached to each commit, besides the writers.
    pub participants: Vec<Box<dyn Participant>>,
    /// The failed attempts of chunks that have to be read again, by the number of records before each.
    earlier_attempts: HashMap<u64, Attempts>,
}

impl<'h> ChunkLoop<'h> {
    /// Commits one chunk after another until the input ends, or until earlier chunks are lost and must be read again.
    pub async fn run(&mut self, chunks: &mut Prefetcher) -> Result<ChunkOutcome, Halt> {
        while self.committer.progress.milestone == Milestone::Reading {
            // Other threads have read the chunk, and run its plain processors.
            let mut chunk = chunks.next().await?;
            let span = tracing::info_span!("chunk", first = chunk.number(0), records = chunk.len());
            let outcome = self.run_chunk(&mut chunk).instrument(span).await;
            self.count_attempts(&mut chunk);
            self.host.add_time(chunk.spent);
            match outcome {
                Ok(ChunkOutcome::Committed) => {
                    self.host.on_progress(self.committer.progress.counts, chunk.input.share_read)
                }
                Err(Halt::Failed(failure)) => {
                    self.notify(Moment::ChunkError, Some(&failure)).await.ok();
                    return Err(failure.into());
                }
                other => return other,
            }
            if chunk.len() > 0 {
                self.notify(Moment::AfterChunk, None).await?;
            }
            chunks.recycle(chunk);
        }
        Ok(ChunkOutcome::Committed)
    }

    async fn run_chunk(&mut self, chunk: &mut Chunk) -> Result<ChunkOutcome, Halt> {
        chunk.attempts.add_earlier(self.earlier_attempts.remove(&chunk.records_before));
        let (processed, seconds) = timed(self.process(chunk)).await;
        chunk.spent.process += seconds;
        processed?;
        self.write_until_committed(chunk).await
    }

    /// Checks what was read and skipped ahead, then runs the processors that wait for the previous commit.
    async fn process(&mut self, chunk: &mut Chunk) -> Result<(), Halt> {
        if chunk.len() > 0 {
            self.notify(Moment::BeforeChunk, None).await?;
        }
        self.host.check_chunk(chunk).await?;
        let env = StageEnv::between_transactions(&self.env, &self.committer);
        check_pending_skips(env, chunk)?;
        chunk.halt.take().map_or(Ok(()), Err)?;
        for stage in &mut self.stages.after_commit {
            run_and_skip(env, stage, chunk, &chunk.unskipped(), false).await?;
        }
        Ok(())
    }

    async fn write_until_committed(&mut self, chunk: &mut Chunk) -> Result<ChunkOutcome, Halt> {
        let marks = Marks::of(&mut self.stages.transactional, &self.env)?;
        loop {
            let Err(reason) = self.transact(chunk).await else {
                return Ok(ChunkOutcome::Committed);
            };
            match self.roll_back(chunk, reason, &marks).await? {
                ChunkOutcome::RolledBack => self.stages.forget_transaction(chunk),
                outcome => return Ok(outcome),
            }
        }
    }

    /// One attempt at the chunk's transaction.
    async fn transact(&mut self, chunk: &mut Chunk) -> Result<(), Rollback> {
        self.committer.begin_chunk(chunk.reaches.is_some()).await?;
        let env = StageEnv::in_transaction(&self.env, &self.committer);
        let (written, seconds) = timed(write::write_chunk(env, &mut self.stages, chunk)).await;
        chunk.spent.write += seconds;
        written?;
        let (committed, seconds) = timed(self.commit(chunk)).await;
        chunk.spent.commit += seconds;
        committed
    }

    /// Turns the skips into rejects, makes the checkpoint, and commits both with the data.
    async fn commit(&mut self, chunk: &mut Chunk) -> Result<(), Rollback> {
        let rejects =
            write::report_skips(StageEnv::in_transaction(&self.env, &self.committer), chunk)
                .await?;
        self.count_attempts(chunk);

        let written = self.stages.written_records(chunk);
        let mut next = self.committer.progress.clone();
        self.host.record_chunk(chunk, &written, &mut next).map_err(Halt::from)?;
        self.stages.add_to_checkpoint(&self.env, chunk, &written, &mut next).map_err(Halt::from)?;
        let end = ChunkEnd {
            is_last: chunk.reaches.is_some(),
            is_urgent: self.env.has_skip_listener_for(chunk),
            next_is_ready: chunk.next_is_ready && self.stages.after_commit.is_empty(),
        };
        let mut participants = self.stages.participants(&mut self.participants);
        let finished = FinishedChunk { records: chunk.numbers(), rejects: &rejects };
        next.writers = participants.flush(&finished).await.map_err(Halt::from)?;

        match self
            .committer
            .end_chunk(self.host.commits(), &mut participants, next, rejects, end)
            .await
        {
            Err(Rollback::Error(error)) if self.committer.is_in_doubt() => {
                Err(write::deferred_constraint(
                    StageEnv::in_transaction(&self.env, &self.committer),
                    chunk,
                    error,
                ))
            }
            ended => ended,
        }
    }

    /// Undoes the attempt, and decides whether there is another.
    async fn roll_back(
        &mut self,
        chunk: &mut Chunk,
        mut reason: Rollback,
        marks: &Marks,
    ) -> Result<ChunkOutcome, Halt> {
        let mut outcome = match reason {
            Rollback::Rewrite => self.committer.undo_chunk().await,
            _ => self.committer.rollback().await,
        };
        if self.committer.lost().is_some() && !matches!(reason, Rollback::Halt(_)) {
            (outcome, reason) = (self.reconnect(chunk).await?, Rollback::Rewrite);
        }
        if outcome == ChunkOutcome::Committed {
            return Ok(outcome);
        }
        let rewound = marks.rewind(&mut self.stages.transactional, &self.env).await;
        let rewound = rewound.inspect_err(|_| self.committer.poison());
        match reason {
            Rollback::Rewrite | Rollback::Retry => {}
            Rollback::Error(error) => self.retry_or_fail(chunk, error, Undo::Transaction).await?,
            Rollback::Halt(halt) => return Err(halt),
        }
        rewound?;
        self.count_attempts(chunk);
        if outcome == ChunkOutcome::EarlierChunksLost {
            self.earlier_attempts.insert(chunk.records_before, std::mem::take(&mut chunk.attempts));
            self.committer.drop_uncommitted();
        }
        Ok(outcome)
    }

    /// Claims the step again on a new connection. The stored checkpoint shows whether the chunk was committed.
    async fn reconnect(&mut self, chunk: &Chunk) -> Result<ChunkOutcome, Halt> {
        let mut outcome = ChunkOutcome::RolledBack;
        while let Some(error) = self.committer.lost() {
            self.retry_or_fail(chunk, error, Undo::Connection).await?;
            match self.committer.reconnect(self.host.commits()).await? {
                ChunkOutcome::EarlierChunksLost => return Ok(ChunkOutcome::EarlierChunksLost),
                ChunkOutcome::Committed => outcome = ChunkOutcome::Committed,
                ChunkOutcome::RolledBack => {}
            }
            // A server crash may have emptied a table but kept the checkpoint.
            // Reopening the table's writer detects that.
            let opened = self
                .stages
                .open_writers(&self.env, &self.committer, |writer| writer.uses_transaction)
                .await;
            if self.committer.lost().is_none() {
                opened.inspect_err(|_| self.committer.poison())?;
            }
        }
        Ok(outcome)
    }

    async fn retry_or_fail(&self, chunk: &Chunk, error: BoxError, undo: Undo) -> Result<(), Halt> {
        let env = StageEnv::between_transactions(&self.env, &self.committer);
        let mut failed = StageError::of_transaction(error);
        match retry(env, chunk, &mut failed, undo).await? {
            true => Ok(()),
            false => Err(env.describe(chunk).failure(&failed).into()),
        }
    }

    /// Commits the progress so far as a chunk without records, which gets the same retries as any other chunk.
    pub async fn commit_milestone(&mut self, milestone: Milestone) -> Result<(), Halt> {
        let mut empty = self.env.new_chunk();
        empty.reaches = Some(milestone);
        self.committer.commit_each_chunk();
        let outcome = self.write_until_committed(&mut empty).await;
        self.count_attempts(&mut empty);
        self.host.add_time(empty.spent);
        if outcome? == ChunkOutcome::EarlierChunksLost && milestone != Milestone::Reading {
            return Err(Failure::new("the database has lost commits that it had confirmed").into());
        }
        Ok(())
    }

    pub fn new(
        host: &'h mut dyn StepHost,
        env: Arc<StepEnv>,
        stages: CommitStages,
        committer: Committer,
    ) -> Self {
        Self {
            host,
            env,
            stages,
            committer,
            participants: Vec::new(),
            earlier_attempts: HashMap::new(),
        }
    }

    pub async fn open_writers(&mut self) -> Result<(), Halt> {
        self.stages.open_writers(&self.env, &self.committer, |_| true).await
    }

    fn count_attempts(&mut self, chunk: &mut Chunk) {
        chunk.attempts.move_counts_to(&mut self.committer.progress.counts);
    }

    async fn notify(&self, moment: Moment, failure: Option<&Failure>) -> Result<(), Failure> {
        let (scope, counts) = (&self.env.scope, self.committer.progress.counts);
        if self.env.listeners.listen_for(moment) {
            let progress = Progress { step: scope.step.clone(), counts, share_read: None };
            let event = Event::new(scope.context(&counts)).about(&progress);
            let event = failure.map_or(event, |failure| event.with_error(failure));
            self.env.listeners.notify(moment, event).await?;
        }
        Ok(())
    }
}
