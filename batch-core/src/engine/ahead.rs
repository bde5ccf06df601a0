//! Reads, parses and runs plain processors on a second thread, while earlier chunks are written.

use super::{
    Halt, catching,
    chunk::{Chunk, Spot},
    faults::{Faults, Retried, Trouble},
};
use crate::{
    BoxError, Counts, Failure, Phase, Position, Resumes,
    job::spawn_thread,
    pipeline::erased::{Feed, Stage},
    rules::Verdict,
    store::{Checkpoint, Milestone},
};
use std::{sync::Arc, time::Duration};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

/// One being written, one ready, one being read. This bounds the step's memory.
const CHUNKS_IN_USE: usize = 3;

/// How long a step that has ended waits for a reader that is stuck in a call.
const PATIENCE: Duration = Duration::from_secs(1);

/// The reader, and the processors that need not wait for a commit.
pub struct Front {
    feed: Box<dyn Feed>,
    stages: Vec<Stage>,
    size: usize,
    faults: Arc<Faults>,
    /// Where the next chunk starts.
    position: Option<Position>,
    records: u64,
    committed: Counts,
}

impl Front {
    pub fn new(feed: Box<dyn Feed>, stages: Vec<Stage>, size: usize, faults: Arc<Faults>) -> Self {
        Self {
            feed,
            stages,
            size,
            faults,
            position: None,
            records: 0,
            committed: Counts::default(),
        }
    }

    pub async fn open(&mut self, checkpoint: &Checkpoint) -> Result<(), BoxError> {
        self.position = checkpoint.reader.clone();
        (self.records, self.committed) = (checkpoint.counts.records(), checkpoint.counts);
        self.reopen().await
    }

    pub fn repeats(&self, other: &Position) -> Result<bool, BoxError> {
        self.feed.repeats(other)
    }

    async fn reopen(&mut self) -> Result<(), BoxError> {
        self.feed.open(self.position.as_ref(), &self.faults.scope.context(&self.committed)).await
    }

    async fn prepare(&mut self, chunk: &mut Chunk) -> Result<(), Halt> {
        chunk.clear_records();
        chunk.records_before = self.records;
        let is_last = self.read(chunk).await?;
        chunk.outputs[0].start(&[], chunk.records.len());
        chunk.outputs[0].index_since(0);
        self.records += chunk.records.len() as u64;
        self.position = Some(self.feed.position()?);
        chunk.end = self.position.clone();
        chunk.share_read = self.feed.progress();
        if is_last {
            (chunk.reaches, chunk.input) = (Some(Milestone::Read), self.feed.input_file());
        }
        let run = self.faults.run(&self.committed, None, None);
        for stage in &mut self.stages {
            run.each_item(stage, chunk, &chunk.unskipped()).await?;
        }
        Ok(())
    }

    /// Returns true at the end of the input. A retry goes back to the chunk's first record.
    async fn read(&mut self, chunk: &mut Chunk) -> Result<bool, Halt> {
        let (faults, committed) = (self.faults.clone(), self.committed);
        let run = faults.run(&committed, None, None);
        let mut reopening_failed = None;
        loop {
            let (error, record) = match reopening_failed.take() {
                Some(error) => (error, None),
                None => {
                    let filling =
                        self.feed.fill(self.size, &mut chunk.records, chunk.outputs[0].outlet());
                    match catching(filling).await {
                        Ok(Ok(is_last)) => return Ok(is_last),
                        Ok(Err(error)) => (error, Some(chunk.records.len() - 1)),
                        Err(panic) => {
                            return Err(panic.at(run.place(chunk, chunk.records.len())).into());
                        }
                    }
                }
            };
            let mut trouble = Trouble {
                error,
                error_type: faults.origin.error_type,
                phase: Phase::Read,
                spot: Spot::Record { stage: 0, record: record.unwrap_or(0) },
                record,
                store: 0,
                items: Vec::new(),
                retried: Retried::NotYet,
            };
            if faults.origin.resumes == Resumes::Anywhere
                && let Verdict::RetryIn(delay) = run.retry(chunk, &mut trouble, None).await?
            {
                faults.scope.wait(delay).await?;
                chunk.clear_records();
                reopening_failed = self.reopen().await.err();
            } else {
                run.skip(chunk, trouble, true)?;
            }
        }
    }

    async fn serve(
        &mut self,
        mut spares: mpsc::UnboundedReceiver<Chunk>,
        ready: &mpsc::UnboundedSender<Chunk>,
    ) {
        while let Some(mut chunk) = spares.recv().await {
            let prepared = catching(self.prepare(&mut chunk)).await;
            chunk.halt = prepared.unwrap_or_else(|panic| Err(panic.into())).err();
            let is_last = chunk.halt.is_some() || chunk.reaches.is_some();
            if ready.send(chunk).is_err() || is_last {
                return;
            }
        }
    }
}

/// The committing thread's side of a [`Front`] at work.
pub struct Ahead {
    spares: mpsc::UnboundedSender<Chunk>,
    ready: mpsc::UnboundedReceiver<Chunk>,
    front: oneshot::Receiver<Front>,
}

impl Ahead {
    pub fn start(mut front: Front) -> Result<Self, Halt> {
        let (spares, spares_out) = mpsc::unbounded_channel();
        let (ready_in, ready) = mpsc::unbounded_channel();
        for _ in 0..CHUNKS_IN_USE {
            spares.send(front.faults.new_chunk()).ok();
        }
        let name = format!("{} ahead", front.faults.scope.step);
        let front = spawn_thread(&name, async move |_| {
            tokio::select! {
                biased;
                () = ready_in.closed() => {}
                () = front.serve(spares_out, &ready_in) => {}
            }
            front
        })?;
        Ok(Self { spares, ready, front })
    }

    pub async fn next(&mut self, stop: &CancellationToken) -> Result<Chunk, Halt> {
        tokio::select! {
            biased;
            () = stop.cancelled() => Err(Halt::Stopped),
            chunk = self.ready.recv() => chunk.ok_or_else(reader_is_gone),
        }
    }

    pub fn is_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    pub fn recycle(&self, chunk: Chunk) {
        // After the last chunk no one is there to take it.
        self.spares.send(chunk.into_spare()).ok();
    }

    /// Ends the thread, and returns the reader so that it can go back.
    pub async fn take_back(self) -> Result<Front, Halt> {
        drop((self.ready, self.spares));
        self.front.await.map_err(|_| reader_is_gone())
    }

    pub async fn dismiss(self) {
        tokio::time::timeout(PATIENCE, self.take_back()).await.ok();
    }
}

fn reader_is_gone() -> Halt {
    Failure::new("the thread that reads has ended unexpectedly").into()
}
