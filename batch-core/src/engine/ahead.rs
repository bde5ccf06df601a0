//! The threads that prepare chunks while earlier ones are written.
//!
//! A lane takes its turn at the [`Front`] to read a chunk, and then runs its own replicas of the processors.

use super::{Halt, catching, chunk::Chunk, faults::Faults, front::Front, timed};
use crate::{Failure, job::spawn_thread, pipeline::erased::Stage};
use futures_util::future::join_all;
use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};
use tokio::sync::{Mutex, mpsc, oneshot};

/// Besides one in each lane, one is being written and one is ready. This bounds the step's memory.
const CHUNKS_BEHIND: usize = 2;

/// How long a step that has ended waits for a reader that is stuck in a call.
const PATIENCE: Duration = Duration::from_secs(1);

pub type Lane = Vec<Stage>;

pub struct Ahead {
    spares: mpsc::UnboundedSender<Chunk>,
    /// In input order.
    started: mpsc::UnboundedReceiver<oneshot::Receiver<Chunk>>,
    upcoming: Option<oneshot::Receiver<Chunk>>,
    peeked: Option<Chunk>,
    common: Arc<Common>,
    threads: Vec<oneshot::Receiver<Vec<Lane>>>,
}

struct Common {
    front: Mutex<(Front, mpsc::UnboundedReceiver<Chunk>)>,
    faults: Arc<Faults>,
    has_ended: AtomicBool,
}

impl Common {
    async fn serve(
        &self,
        lane: &mut Lane,
        announce: &mpsc::UnboundedSender<oneshot::Receiver<Chunk>>,
    ) -> Option<()> {
        loop {
            let mut turn = self.front.lock().await;
            let (front, to_fill) = &mut *turn;
            let mut chunk = to_fill.recv().await.filter(|_| !self.has_ended.load(Relaxed))?;
            let (finish, finished) = oneshot::channel();
            announce.send(finished).ok()?;
            let (committed, (read, seconds)) =
                (front.committed, timed(catching(front.prepare(&mut chunk))).await);
            let read = read.unwrap_or_else(|panic| Err(panic.into()));
            self.has_ended.fetch_or(read.is_err() || chunk.reaches.is_some(), Relaxed);
            drop(turn);

            let processed = catching(async {
                read?;
                let run = self.faults.run(&committed, None, None);
                let (parsed, more) = timed(run.parse(&mut chunk)).await;
                chunk.spent.read = seconds + more;
                parsed?;
                for stage in &mut *lane {
                    let window = chunk.unskipped();
                    let (processed, seconds) =
                        timed(run.each_item(stage, &mut chunk, &window)).await;
                    chunk.spent.process += seconds;
                    processed?;
                }
                Ok(())
            });
            chunk.halt = processed.await.unwrap_or_else(|panic| Err(panic.into())).err();
            self.has_ended.fetch_or(chunk.halt.is_some(), Relaxed);
            finish.send(chunk).ok()?;
        }
    }
}

impl Ahead {
    pub fn start(mut front: Front) -> Result<Self, Halt> {
        let ((spares, to_fill), (announce, started)) =
            (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        let (faults, mut lanes, workers) =
            (front.faults.clone(), std::mem::take(&mut front.lanes), front.workers());
        for _ in 0..if faults.shares_struct { 1 } else { lanes.len() + CHUNKS_BEHIND } {
            spares.send(faults.new_chunk()).ok();
        }
        let name = format!("{} ahead", faults.scope.step);
        let common = Arc::new(Common {
            front: Mutex::new((front, to_fill)),
            faults,
            has_ended: false.into(),
        });
        let threads = (1..=workers).rev().map(|left| {
            let (common, mut own) =
                (common.clone(), lanes.split_off(lanes.len() - lanes.len() / left));
            let announce = announce.clone();
            spawn_thread(&name, async move |_| {
                tokio::select! {
                    biased;
                    () = announce.closed() => {}
                    _ = join_all(own.iter_mut().map(|lane| common.serve(lane, &announce))) => {}
                }
                own
            })
        });
        let threads = threads.collect::<Result<_, _>>()?;
        Ok(Self { spares, started, upcoming: None, peeked: None, common, threads })
    }

    pub async fn next(&mut self, faults: &Faults) -> Result<Chunk, Halt> {
        let mut chunk = self.receive(faults).await?;
        // A share is judged before the last records commit, also if they exactly fill their chunk.
        if chunk.is_full
            && chunk.reaches.is_none()
            && chunk.halt.is_none()
            && faults.skip.have_a_share()
            && !faults.shares_struct
        {
            let next = self.receive(faults).await?;
            chunk.ends_input = next.reaches.is_some() && next.records.len() == 0;
            self.peeked = Some(next);
        }
        self.upcoming = self.upcoming.take().or_else(|| self.started.try_recv().ok());
        chunk.next_is_ready =
            self.peeked.is_some() || self.upcoming.as_ref().is_some_and(|next| !next.is_empty());
        Ok(chunk)
    }

    async fn receive(&mut self, faults: &Faults) -> Result<Chunk, Halt> {
        let next = async {
            match (self.peeked.take(), &mut self.upcoming) {
                (Some(chunk), _) => Some(chunk),
                (None, upcoming @ Some(_)) => upcoming.take()?.await.ok(),
                (None, None) => self.started.recv().await?.await.ok(),
            }
        };
        tokio::select! {
            biased;
            () = faults.scope.stop.cancelled() => Err(Halt::Stopped),
            chunk = next => {
                let mut chunk = chunk.ok_or_else(reader_is_gone)?;
                if let (Some(parser), Some(end)) = (&chunk.parser, &mut chunk.end) {
                    parser.amend(end)?;
                }
                Ok(chunk)
            }
        }
    }

    pub fn recycle(&self, chunk: Chunk) {
        self.spares.send(chunk.into_spare()).ok();
    }

    /// Ends the threads, and returns the reader so that it can go back.
    pub async fn take_back(self) -> Result<Front, Halt> {
        drop((self.started, self.spares));
        let mut lanes = Vec::new();
        for thread in self.threads {
            lanes.extend(thread.await.map_err(|_| reader_is_gone())?);
        }
        let (mut front, _) =
            Arc::into_inner(self.common).ok_or_else(reader_is_gone)?.front.into_inner();
        front.lanes = lanes;
        Ok(front)
    }

    pub async fn dismiss(self) {
        tokio::time::timeout(PATIENCE, self.take_back()).await.ok();
    }
}

fn reader_is_gone() -> Halt {
    Failure::new("the thread that reads has ended unexpectedly").into()
}
