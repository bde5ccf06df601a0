//! One chunk's transaction: write, tell the listeners, checkpoint, commit; and again if it fails.

use super::{
    Engine, Halt, catching,
    chunk::Chunk,
    faults::{Run, Trouble},
    narrow::{Narrowing, marks, rewind},
};
use crate::{
    BoxError, Class, Context, Destination, Event, Failure, Moment, Reject, RetryRule,
    fault::{self, ConnectionLost, Transient},
    pipeline::erased::{OnSlices, Role, Work},
    rules::Verdict,
    store::{Checkpoint, Commit, Milestone},
};
use std::time::{Duration, Instant};

/// How long finished chunks may wait to become durable.
const DURABLE_EVERY: Duration = Duration::from_secs(1);

/// How many rejects may wait in memory for a commit.
const MOST_HELD_REJECTS: usize = 1000;

pub enum Delivered {
    Committed,
    /// The server crashed, and took chunks with it that had not reached its disk.
    CommitsWereLost,
}

/// Why a transaction is rolled back.
pub enum Setback {
    /// Something has been learned that the next transaction needs from its start.
    Again,
    RetryIn(Duration),
    /// An error of the transaction itself, which the retry rules have yet to see.
    Error(BoxError),
    Halt(Halt),
}

impl From<Halt> for Setback {
    fn from(halt: Halt) -> Self {
        Self::Halt(halt)
    }
}

impl From<BoxError> for Setback {
    fn from(error: BoxError) -> Self {
        Self::Error(error)
    }
}

impl Engine<'_> {
    /// Writes and commits the chunk, in as many transactions as that takes.
    pub(super) async fn deliver(&mut self, chunk: &mut Chunk) -> Result<Delivered, Halt> {
        let marks = marks(&mut self.back.transactional);
        loop {
            let Err(mut setback) = self.transact(chunk).await else {
                return Ok(Delivered::Committed);
            };
            self.tx.rollback().await;
            let in_flight = self.in_flight.take();
            if let Some(error) = self.tx.lost() {
                if let Some(delivered) = self.restart_in_place(chunk, error, in_flight).await? {
                    return Ok(delivered);
                }
                setback = Setback::Again;
            }
            let rewound = rewind(&mut self.back.transactional, &marks);
            let waited = self.wait_out(chunk, setback).await;
            self.count_retries(chunk);
            waited?;
            rewound?;
            self.forget_transaction(chunk);
        }
    }

    async fn transact(&mut self, chunk: &mut Chunk) -> Result<(), Setback> {
        let durable = !self.replay_is_invisible
            || chunk.reaches.is_some()
            || self.last_durable.elapsed() >= DURABLE_EVERY;
        if self.writes_to_database {
            self.tx.begin(durable).await?;
        }
        self.write(chunk, durable).await?;
        let rejects = self.report_skips(chunk).await?;
        self.count_retries(chunk);
        let next = self.checkpoint_after(chunk).map_err(Halt::from)?;

        let held = self.held_rejects.len();
        self.held_rejects.extend(rejects);
        let must_commit = self.writes_to_database || durable || self.listeners_await(chunk);
        if !must_commit && self.held_rejects.len() < MOST_HELD_REJECTS {
            self.progress = next;
            return Ok(());
        }
        let committed = self.commit(next, durable, chunk).await;
        self.held_rejects.truncate(held);
        committed
    }

    /// The database and files first, then the survivors to the destinations that cannot roll back.
    async fn write(&mut self, chunk: &mut Chunk, durable: bool) -> Result<(), Setback> {
        let tx = self.writes_to_database.then_some(&*self.tx);
        let run = self.faults.run(&self.progress.counts, Some(&self.progress), tx);
        let stages = &mut self.back.transactional;
        Narrowing { run, stages, rolls_back: true, durable }
            .settle(chunk, chunk.unskipped())
            .await?;

        let others_will_know = !self.back.external.is_empty() || self.listeners_await(chunk);
        if let Some(tx) = tx.filter(|_| others_will_know && chunk.records.len() > 0) {
            tx.check_constraints().await.map_err(|error| self.deferred(chunk, error))?;
        }
        run.check_shares(chunk)?;

        let skips = chunk.skips.len();
        for stage in &mut self.back.external {
            let mut undelivered = chunk.unskipped();
            undelivered.retain(|&record| chunk.outputs[stage.wiring.output].of(record).is_empty());
            if let Work::Items(_) = stage.work {
                run.each_item(stage, chunk, &undelivered).await?;
            } else {
                let stages = std::slice::from_mut(stage);
                Narrowing { run, stages, rolls_back: false, durable }
                    .settle(chunk, undelivered)
                    .await?;
            }
            if chunk.skips.len() > skips && !self.back.transactional.is_empty() {
                return Err(Setback::Again);
            }
        }
        Ok(run.check_shares(chunk)?)
    }

    /// A deferred constraint names no record, so the chunk is written again under closer watch.
    fn deferred(&self, chunk: &mut Chunk, error: BoxError) -> Setback {
        if chunk.checks_each_write || self.faults.skip.allowance(&*error).is_none() {
            return error.into();
        }
        chunk.checks_each_write = true;
        Setback::Again
    }

    /// Tells the skip listeners, in input order, and returns the rejects to store.
    async fn report_skips(&self, chunk: &mut Chunk) -> Result<Vec<Reject>, Setback> {
        chunk.skips.sort_by_key(|skip| skip.record);
        let run = self.rules();
        let mut rejects = Vec::with_capacity(chunk.skips.len());
        for skip in &chunk.skips {
            let reject = run.reject(chunk, skip);
            let context = Context { event: Some(&reject), ..run.context };
            let items =
                skip.items.iter().map(|&item| Some(chunk.outputs[skip.store].items.at(item)));
            for item in items.chain(skip.items.is_empty().then_some(None)) {
                let event = Event { item, error: &*skip.error, context };
                let failure =
                    match catching(self.faults.listeners.tell(Moment::Skip(skip.phase), event))
                        .await
                    {
                        Ok(Ok(())) => continue,
                        // A deadlock can strike any statement of the transaction, a listener's too.
                        Ok(Err(error))
                            if fault::is::<Transient>(&*error)
                                && self.tx.is_database_error(&*error) =>
                        {
                            return Err(error.into());
                        }
                        Ok(Err(error)) => Failure::from(error),
                        Err(panic) => panic,
                    };
                return Err(
                    Halt::from(failure.at("a skip listener failed").at(reject.place())).into()
                );
            }
            rejects.push(reject);
        }
        Ok(rejects)
    }

    fn checkpoint_after(&mut self, chunk: &Chunk) -> Result<Checkpoint, BoxError> {
        let mut next = self.progress.clone();
        next.sequence = self.saved.sequence + 1;
        chunk.count(self.written_output, &mut next.counts);
        for (&class, skips) in &chunk.ledger.by_class {
            *next.skips.entry(class.to_owned()).or_default() += skips;
        }
        next.reader = chunk.end.clone().or(next.reader);
        next.input = chunk.input.clone().or(next.input);
        next.writers = self.back.writers().map(OnSlices::flush).collect::<Result<_, _>>()?;
        next.milestone = match chunk.reaches {
            Some(Milestone::Read) if !self.back.has(Role::Writer(Destination::File)) => {
                Milestone::Completed
            }
            reached => reached.unwrap_or_default(),
        };
        Ok(next)
    }

    async fn commit(
        &mut self,
        next: Checkpoint,
        durable: bool,
        chunk: &mut Chunk,
    ) -> Result<(), Setback> {
        self.back.writers().try_for_each(OnSlices::sync).map_err(Halt::from)?;
        if !self.writes_to_database {
            self.tx.begin(durable).await?;
        }
        let more = chunk.next_is_ready && self.writes_to_database;
        let checkpoint = &*self.in_flight.insert(next);
        let committed =
            self.tx.commit(Commit { checkpoint, rejects: &self.held_rejects, more }).await;
        committed.map_err(|error| self.deferred(chunk, error))?;
        if durable {
            self.last_durable = Instant::now();
        }
        if let Some(checkpoint) = self.in_flight.take() {
            self.adopt(checkpoint);
        }
        Ok(())
    }

    /// Takes a checkpoint that is in the database as the step's own.
    fn adopt(&mut self, stored: Checkpoint) {
        self.held_rejects.clear();
        self.step.follow(&stored);
        self.progress = stored.clone();
        self.saved = stored;
    }

    async fn wait_out(&mut self, chunk: &mut Chunk, setback: Setback) -> Result<(), Halt> {
        let delay = match setback {
            Setback::Again => return Ok(()),
            Setback::Halt(halt) => return Err(halt),
            Setback::RetryIn(delay) => delay,
            Setback::Error(error) => self.retry_transaction(chunk, error, None).await?,
        };
        self.progress.counts.rollbacks += 1;
        self.faults.scope.wait(delay).await
    }

    async fn retry_transaction(
        &self,
        chunk: &mut Chunk,
        error: BoxError,
        fallback: Option<&RetryRule>,
    ) -> Result<Duration, Halt> {
        let (run, mut trouble) = (self.rules(), Trouble::of_chunk(error));
        match run.retry(chunk, &mut trouble, fallback).await? {
            Verdict::RetryIn(delay) => Ok(delay),
            Verdict::Spent(_) | Verdict::NotRetried => Err(run.fail(chunk, &trouble)),
        }
    }

    /// Takes the fence again on a new connection. The stored checkpoint says what became of the chunk.
    async fn restart_in_place(
        &mut self,
        chunk: &mut Chunk,
        error: BoxError,
        in_flight: Option<Checkpoint>,
    ) -> Result<Option<Delivered>, Halt> {
        let by_default = RetryRule::new([Class::of::<ConnectionLost>()]);
        let delay = self.retry_transaction(chunk, error, Some(&by_default)).await?;
        self.tx.close().await;
        self.faults.scope.wait(delay).await?;
        let (tx, stored) = self.step.claim_again().await?;
        self.tx = tx;
        let delivered = match in_flight {
            Some(attempted) if attempted.sequence == stored.sequence => Some(Delivered::Committed),
            _ if stored.sequence == self.saved.sequence => None,
            _ => Some(Delivered::CommitsWereLost),
        };
        match delivered {
            Some(_) => self.adopt(stored),
            None => self.progress.counts.rollbacks += 1,
        }
        self.count_retries(chunk);
        Ok(delivered)
    }

    /// Drops what the rolled-back transaction had produced and concluded.
    fn forget_transaction(&self, chunk: &mut Chunk) {
        chunk.forget_skips(|skip| !skip.lasting);
        let transactional = &self.back.transactional;
        // Processors that run again may return other items, which no one has been given yet.
        let remakes_items = transactional.iter().any(|stage| !stage.passes_input_on);
        let external = self.back.external.iter().filter(|_| remakes_items);
        transactional
            .iter()
            .chain(external)
            .for_each(|stage| chunk.clear_output(stage.wiring.output));
    }

    fn rules(&self) -> Run<'_> {
        let tx = self.writes_to_database.then_some(&*self.tx);
        self.faults.run(&self.progress.counts, Some(&self.progress), tx)
    }
}
