//! The thread on which the [`Front`] prepares chunks while earlier ones are written.

use super::{Halt, catching, chunk::Chunk, faults::Faults, front::Front};
use crate::{Failure, job::spawn_thread};
use std::time::Duration;
use tokio::sync::{mpsc, oneshot};

/// One being written, one ready, one being read. This bounds the step's memory.
const CHUNKS_IN_USE: usize = 3;

/// How long a step that has ended waits for a reader that is stuck in a call.
const PATIENCE: Duration = Duration::from_secs(1);

pub struct Ahead {
    spares: mpsc::UnboundedSender<Chunk>,
    ready: mpsc::UnboundedReceiver<Chunk>,
    peeked: Option<Chunk>,
    front: oneshot::Receiver<Front>,
}

impl Ahead {
    pub fn start(mut front: Front) -> Result<Self, Halt> {
        let (spares, mut to_fill) = mpsc::unbounded_channel();
        let (filled, ready) = mpsc::unbounded_channel();
        for _ in 0..if front.faults.is_shared { 1 } else { CHUNKS_IN_USE } {
            spares.send(front.faults.new_chunk()).ok();
        }
        let name = format!("{} ahead", front.faults.scope.step);
        let front = spawn_thread(&name, async move |_| {
            let serve = async {
                while let Some(mut chunk) = to_fill.recv().await {
                    let prepared = catching(front.prepare(&mut chunk)).await;
                    chunk.halt = prepared.unwrap_or_else(|panic| Err(panic.into())).err();
                    let is_last = chunk.halt.is_some() || chunk.reaches.is_some();
                    if filled.send(chunk).is_err() || is_last {
                        return;
                    }
                }
            };
            tokio::select! {
                biased;
                () = filled.closed() => {}
                () = serve => {}
            }
            front
        })?;
        Ok(Self { spares, ready, peeked: None, front })
    }

    pub async fn next(&mut self, faults: &Faults) -> Result<Chunk, Halt> {
        let mut chunk = self.receive(faults).await?;
        // A share is judged before the last records commit, also if they exactly fill their chunk.
        if chunk.is_full && chunk.halt.is_none() && faults.skip.have_a_share() && !faults.is_shared
        {
            let next = self.receive(faults).await?;
            chunk.ends_input = next.reaches.is_some() && next.records.len() == 0;
            self.peeked = Some(next);
        }
        chunk.next_is_ready = self.peeked.is_some() || !self.ready.is_empty();
        Ok(chunk)
    }

    async fn receive(&mut self, faults: &Faults) -> Result<Chunk, Halt> {
        let next = async {
            if let Some(chunk) = self.peeked.take() { Some(chunk) } else { self.ready.recv().await }
        };
        tokio::select! {
            biased;
            () = faults.scope.stop.cancelled() => Err(Halt::Stopped),
            chunk = next => chunk.ok_or_else(reader_is_gone),
        }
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
