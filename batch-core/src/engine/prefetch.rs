//! The threads that prepare chunks while earlier chunks are written.
//!
//! Each worker waits for its turn at the reader, reads a chunk, and then runs its own copies of the plain processors on
//! it.

use super::{
    chunk::{Chunk, timed},
    env::{Chunking, StepEnv},
    error::Halt,
    items::run_and_skip,
    read::{ChunkReader, parse},
    stage_env::StageEnv,
    thread::spawn_thread,
};
use crate::{
    pipeline::erased::{Records, Stage},
    store::{Failure, catching},
};
use futures_util::future::join_all;
use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};
use tokio::sync::{Mutex, mpsc, oneshot};

/// Besides each worker's chunk, one chunk is being written and one chunk is ready. This bounds the step's memory.
const EXTRA_CHUNKS: usize = 2;

/// How long a step that has ended waits for a reader that is stuck in a call.
const LONGEST_WAIT: Duration = Duration::from_secs(1);

/// One worker's copies of the processors that run ahead.
type WorkerStages = Vec<Stage>;

/// A step's reader and the processors that run ahead, while no thread has them.
pub struct Input {
    pub reader: ChunkReader,
    workers: Vec<WorkerStages>,
}

impl Input {
    pub fn new(reader: ChunkReader, stages: Vec<Stage>, chunking: Chunking) -> Self {
        let mut input = Self { reader, workers: vec![stages] };
        // Enough chunks to keep every concurrent call busy, and two more for when a chunk waits for a slow call.
        let for_calls = if input.calls_services() {
            chunking.concurrency.div_ceil(chunking.size) + 2
        } else {
            1
        };
        for _ in 1..chunking.workers.max(for_calls) {
            let copies =
                input.workers[0].iter().map(Stage::replica).collect::<Option<WorkerStages>>();
            input.workers.extend(copies);
        }
        input
    }

    pub fn calls_services(&self) -> bool {
        self.workers.iter().flatten().any(Stage::is_throttled)
    }
}

pub struct Prefetcher {
    /// Sends used chunks back to be filled again.
    empty_chunks: mpsc::UnboundedSender<Chunk>,
    /// The chunks that workers have begun, in input order.
    started: mpsc::UnboundedReceiver<oneshot::Receiver<Chunk>>,
    /// The receiver of the next chunk, once it has been taken from `started`.
    upcoming: Option<oneshot::Receiver<Chunk>>,
    /// The next chunk, if it has already been received.
    peeked: Option<Chunk>,
    shared: Arc<SharedReader>,
    threads: Vec<oneshot::Receiver<Vec<WorkerStages>>>,
}

struct SharedReader {
    reader: Mutex<(ChunkReader, mpsc::UnboundedReceiver<Chunk>)>,
    env: Arc<StepEnv>,
    has_ended: AtomicBool,
}

impl SharedReader {
    /// One worker's loop.
    async fn work(
        &self,
        stages: &mut WorkerStages,
        started: &mpsc::UnboundedSender<oneshot::Receiver<Chunk>>,
    ) -> Option<()> {
        loop {
            let mut turn = self.reader.lock().await;
            let (reader, empty_chunks) = &mut *turn;
            let mut chunk = empty_chunks.recv().await.filter(|_| !self.has_ended.load(Relaxed))?;
            let (finish, finished) = oneshot::channel();
            started.send(finished).ok()?;
            let (committed, (read, seconds)) =
                (reader.committed, timed(catching(reader.read_chunk(&mut chunk))).await);
            let read = read.unwrap_or_else(|panic| Err(panic.into()));
            self.has_ended.fetch_or(read.is_err() || chunk.reaches.is_some(), Relaxed);
            drop(turn);

            let processed = catching(async {
                read?;
                let env = StageEnv::ahead(&self.env, &committed);
                let (parsed, more) = timed(parse(env, &mut chunk)).await;
                chunk.spent.read = seconds + more;
                parsed?;
                for stage in &mut *stages {
                    let records = chunk.unskipped();
                    let (processed, seconds) =
                        timed(run_and_skip(env, stage, &mut chunk, &records, false)).await;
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

impl Prefetcher {
    pub fn start(Input { reader, mut workers }: Input, env: Arc<StepEnv>) -> Result<Self, Halt> {
        let ((empty_chunks, to_fill), (announce, started)) =
            (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        let chunks = if env.shares_struct { 1 } else { workers.len() + EXTRA_CHUNKS };
        for _ in 0..chunks {
            let mut chunk = env.new_chunk();
            chunk.records = Records::for_one_of(chunks);
            empty_chunks.send(chunk).ok();
        }
        let (name, threads) = (format!("{} ahead", env.scope.step), env.chunking.workers);
        let shared = Arc::new(SharedReader {
            reader: Mutex::new((reader, to_fill)),
            env,
            has_ended: false.into(),
        });
        // Under `concurrency` there are more workers than threads.
        let threads = (1..=threads).rev().map(|left| {
            let mut own = workers.split_off(workers.len() - workers.len() / left);
            let (shared, announce) = (shared.clone(), announce.clone());
            spawn_thread(&name, async move |_| {
                tokio::select! {
                    biased;
                    () = announce.closed() => {}
                    _ = join_all(own.iter_mut().map(|stages| shared.work(stages, &announce))) => {}
                }
                own
            })
        });
        let threads = threads.collect::<Result<_, _>>()?;
        Ok(Self { empty_chunks, started, upcoming: None, peeked: None, shared, threads })
    }

    pub async fn next(&mut self) -> Result<Chunk, Halt> {
        let (mut chunk, env) = (self.receive().await?, &self.shared.env);
        // A percentage limit is checked before the last records commit.
        // If they fill their chunk exactly, only the next chunk shows that they are the last.
        let may_end_input = chunk.is_full && chunk.reaches.is_none() && chunk.halt.is_none();
        if may_end_input && env.skip.have_a_percent_limit() && !env.shares_struct {
            let next = self.receive().await?;
            chunk.ends_input = next.reaches.is_some() && next.len() == 0;
            self.peeked = Some(next);
        }
        self.upcoming = self.upcoming.take().or_else(|| self.started.try_recv().ok());
        chunk.next_is_ready =
            self.peeked.is_some() || self.upcoming.as_ref().is_some_and(|next| !next.is_empty());
        Ok(chunk)
    }

    async fn receive(&mut self) -> Result<Chunk, Halt> {
        let next = async {
            match (self.peeked.take(), &mut self.upcoming) {
                (Some(chunk), _) => Some(chunk),
                (None, upcoming @ Some(_)) => upcoming.take()?.await.ok(),
                (None, None) => self.started.recv().await?.await.ok(),
            }
        };
        let chunk =
            self.shared.env.scope.stop.run_until_cancelled(next).await.ok_or(Halt::Stopped)?;
        let mut chunk = chunk.ok_or_else(reader_is_gone)?;
        if let (Some(parser), Some(end)) = (&chunk.parser, &mut chunk.input.position) {
            parser.amend(end)?;
        }
        Ok(chunk)
    }

    pub fn recycle(&self, chunk: Chunk) {
        self.empty_chunks.send(chunk.into_empty()).ok();
    }

    /// Ends the threads, and returns the reader so that it can go back.
    pub async fn into_input(self) -> Result<Input, Halt> {
        drop((self.started, self.empty_chunks));
        let mut workers = Vec::new();
        for thread in self.threads {
            workers.extend(thread.await.map_err(|_| reader_is_gone())?);
        }
        let (reader, _) =
            Arc::into_inner(self.shared).ok_or_else(reader_is_gone)?.reader.into_inner();
        Ok(Input { reader, workers })
    }

    pub async fn end(self) {
        tokio::time::timeout(LONGEST_WAIT, self.into_input()).await.ok();
    }
}

fn reader_is_gone() -> Halt {
    Failure::new("the thread that reads has ended unexpectedly").into()
}
