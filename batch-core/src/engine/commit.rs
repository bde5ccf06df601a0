//! The one owner of a step's connection and checkpoints. Chunk steps and tasklets both commit through it.

use super::{
    error::{Halt, Rollback},
    host::CommitHost,
    participants::Participants,
};
use crate::{
    fault::{BoxError, Fatal},
    pipeline::Commit,
    store::{Checkpoint, Counts, Milestone, Reject, Transaction},
};
use std::{
    cell::Cell,
    time::{Duration, Instant},
};

/// How long finished chunks may wait to become durable.
const DURABLE_EVERY: Duration = Duration::from_secs(1);

/// How many rejects may wait in memory for a commit.
const MOST_PENDING_REJECTS: usize = 1000;

/// When a step commits. It is chosen once, before the first chunk.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum CommitMode {
    /// Each chunk is a durable transaction.
    EachChunk,
    /// Repeating lost chunks would have no visible effect, so only one commit a second waits for the disk.
    /// If no stage uses the transaction, the chunks in between are not committed separately.
    Deferred,
    /// The step is one transaction, and each chunk is a savepoint in it.
    WholeStep,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// There is no transaction.
    Idle,
    /// A chunk is being written.
    Open,
    /// The step's single transaction holds finished chunks, and the next chunk has not begun.
    BetweenChunks,
    /// An error has ended the whole step's transaction, with all its finished chunks.
    Aborted,
    /// A commit was sent and not confirmed.
    InDoubt,
    /// A writer could not undo its output or be reopened, so no further checkpoint may be committed.
    Poisoned,
}

/// What has become of a chunk.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ChunkOutcome {
    Committed,
    /// The chunk was rolled back, and can be written again.
    RolledBack,
    /// Earlier chunks are lost too, so the reader has to go back to the stored checkpoint.
    EarlierChunksLost,
}

/// What decides whether a finished chunk is committed at once.
#[derive(Clone, Copy)]
pub struct ChunkEnd {
    pub is_last: bool,
    /// Whether the commit must not be deferred, for example because a skip listener has been called for the chunk.
    pub is_urgent: bool,
    /// Whether the next transaction can begin in the commit's own round trip.
    pub next_is_ready: bool,
}

pub(crate) struct Committer {
    tx: Box<dyn Transaction>,
    mode: CommitMode,
    state: Cell<State>,
    /// Whether a stage uses the transaction, which then has to begin before the chunk is written.
    is_used_by_stages: bool,
    /// The last checkpoint in the database.
    saved: Checkpoint,
    /// `saved`, plus the finished chunks that wait to be committed together.
    pub progress: Checkpoint,
    /// The rejects of those chunks, unless they are in the transaction already.
    pending_rejects: Vec<Reject>,
    /// Whether the current chunk's commit waits for the disk.
    is_durable: bool,
    last_durable: Instant,
}

impl Committer {
    /// Connects, and takes the step from any earlier owner.
    pub async fn claim(
        host: &mut dyn CommitHost,
        mode: CommitMode,
        is_used_by_stages: bool,
    ) -> Result<Self, Halt> {
        let (tx, saved) = host.claim(is_used_by_stages).await?;
        Ok(Self {
            tx,
            mode,
            state: Cell::new(State::Idle),
            is_used_by_stages,
            progress: saved.clone(),
            saved,
            pending_rejects: Vec::new(),
            is_durable: true,
            last_durable: Instant::now(),
        })
    }

    pub async fn begin_chunk(&mut self, is_last: bool) -> Result<(), BoxError> {
        self.is_durable = self.mode != CommitMode::Deferred
            || is_last
            || self.last_durable.elapsed() >= DURABLE_EVERY;
        if self.is_used_by_stages || self.spans_step() {
            self.begin().await?;
        }
        Ok(())
    }

    /// Opens a transaction, or a savepoint if the whole step is one transaction.
    pub(super) async fn begin(&self) -> Result<(), BoxError> {
        match self.state.get() {
            State::BetweenChunks => {}
            State::Aborted => {
                let problem =
                    "an error has ended the step's one transaction, so no record can be skipped";
                return Err(Fatal(problem.to_owned()).into());
            }
            _ => self.tx.begin(self.is_durable).await?,
        }
        if self.spans_step() {
            self.tx.savepoint().await?;
        }
        self.state.set(State::Open);
        Ok(())
    }

    /// Takes `next` as the step's progress, and commits it with the rejects unless the commit mode allows a delay.
    pub(super) async fn end_chunk(
        &mut self,
        host: &mut dyn CommitHost,
        participants: &mut Participants<'_>,
        mut next: Checkpoint,
        rejects: Vec<Reject>,
        end: ChunkEnd,
    ) -> Result<(), Rollback> {
        next.sequence = self.saved.sequence + 1;
        if self.state.get() == State::Idle {
            let has_room = self.pending_rejects.len() + rejects.len() < MOST_PENDING_REJECTS;
            if has_room && !self.is_durable && !end.is_urgent {
                self.pending_rejects.extend(rejects);
                self.progress = next;
                return Ok(());
            }
            self.begin().await?;
        }
        for rejects in [&self.pending_rejects, &rejects].into_iter().filter(|all| !all.is_empty()) {
            self.tx.store(rejects).await?;
        }
        host.complete_checkpoint(&*self.tx, &mut next).await?;
        if self.spans_step() {
            next.counts.commits = next.counts.commits.min(self.saved.counts.commits + 1);
            if !end.is_last {
                self.tx.release().await?;
                self.state.set(State::BetweenChunks);
                self.progress = next;
                return Ok(());
            }
        }

        // A failed sync is never retried, since a second sync may succeed although the data is lost.
        participants.sync().await.map_err(Halt::from)?;
        participants.commit(&Commit { saved: &self.saved, next: &next, tx: &*self.tx }).await?;
        host.pass_crash_point();
        self.state.set(State::InDoubt);
        self.tx.commit(&next, end.next_is_ready && self.is_used_by_stages).await?;
        host.pass_crash_point();
        if self.is_durable {
            self.last_durable = Instant::now();
        }
        self.adopt(host, next);
        Ok(())
    }

    /// Commits a checkpoint that has neither rejects nor participants, such as a tasklet's.
    pub async fn commit(
        &mut self,
        host: &mut dyn CommitHost,
        next: Checkpoint,
    ) -> Result<(), Halt> {
        let end = ChunkEnd { is_last: true, is_urgent: true, next_is_ready: false };
        Ok(self.end_chunk(host, &mut Participants::default(), next, Vec::new(), end).await?)
    }

    /// Undoes the current chunk alone.
    pub(super) async fn undo_chunk(&self) -> ChunkOutcome {
        if !self.spans_step() {
            return self.rollback().await;
        }
        let is_undone = self.tx.rollback_to_savepoint().await.is_ok();
        self.state.set(if is_undone { State::BetweenChunks } else { State::Aborted });
        ChunkOutcome::RolledBack
    }

    /// Undoes all that is not committed.
    pub async fn rollback(&self) -> ChunkOutcome {
        self.tx.rollback().await;
        match self.state.get() {
            State::Poisoned => {}
            State::InDoubt if self.lost().is_some() => {}
            _ => self.state.set(State::Idle),
        }
        if self.spans_step() { ChunkOutcome::EarlierChunksLost } else { ChunkOutcome::RolledBack }
    }

    /// Gives up a connection that is lost, so that the server can release its locks.
    pub(super) async fn disconnect(&self) {
        self.tx.close().await;
    }

    /// Claims the step on a new connection. The stored sequence number shows whether the last commit succeeded.
    pub(super) async fn reconnect(
        &mut self,
        host: &mut dyn CommitHost,
    ) -> Result<ChunkOutcome, Halt> {
        let (tx, stored) = host.take_fence().await?;
        let was_in_doubt = self.state.replace(State::Idle) == State::InDoubt;
        self.tx = tx;
        if stored.sequence == self.saved.sequence {
            self.progress.counts.rollbacks += 1;
            return Ok(if self.spans_step() {
                ChunkOutcome::EarlierChunksLost
            } else {
                ChunkOutcome::RolledBack
            });
        }
        let was_committed = was_in_doubt && stored.sequence == self.saved.sequence + 1;
        self.adopt(host, stored);
        Ok(if was_committed { ChunkOutcome::Committed } else { ChunkOutcome::EarlierChunksLost })
    }

    /// Makes a checkpoint that is in the database the step's current checkpoint.
    fn adopt(&mut self, host: &mut dyn CommitHost, stored: Checkpoint) {
        host.on_commit(&stored);
        self.state.set(State::Idle);
        self.pending_rejects.clear();
        self.progress = stored.clone();
        self.saved = stored;
        // The whole step's transaction is over, and only milestones follow.
        if self.saved.milestone > Milestone::Reading {
            self.commit_each_chunk();
        }
    }

    /// Goes back to the stored checkpoint, but keeps the count of retries and rollbacks.
    pub(super) fn drop_uncommitted(&mut self) {
        let Counts { retries, rollbacks, .. } = self.progress.counts;
        self.progress = self.saved.clone();
        (self.progress.counts.retries, self.progress.counts.rollbacks) = (retries, rollbacks);
    }

    /// Ends [`CommitMode::WholeStep`], once no more records are to be written.
    pub(super) fn commit_each_chunk(&mut self) {
        if self.spans_step() {
            self.mode = CommitMode::EachChunk;
        }
    }

    pub(super) fn poison(&self) {
        if !self.is_in_doubt() {
            self.state.set(State::Poisoned);
        }
    }

    pub async fn close(self, host: &mut dyn CommitHost) {
        if self.is_in_doubt() && self.lost().is_some() {
            host.mark_in_doubt();
        }
        self.tx.close().await;
    }

    /// The transaction, if the step's stages use it.
    pub fn transaction(&self) -> Option<&dyn Transaction> {
        self.is_used_by_stages.then_some(&*self.tx)
    }

    pub(super) fn saved(&self) -> &Checkpoint {
        &self.saved
    }

    /// Why the connection is unusable, if it is.
    pub(super) fn lost(&self) -> Option<BoxError> {
        self.tx.lost()
    }

    pub(super) fn can_commit(&self) -> bool {
        self.lost().is_none() && self.state.get() != State::Poisoned
    }

    pub(super) fn is_in_doubt(&self) -> bool {
        self.state.get() == State::InDoubt
    }

    pub(super) fn spans_step(&self) -> bool {
        self.mode == CommitMode::WholeStep
    }
}
