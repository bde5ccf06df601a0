//! One chunk's transaction: write, tell the listeners, checkpoint, commit; and again if it fails.

use super::{
    Engine, Halt,
    chunk::Chunk,
    faults::{Run, Trouble},
    narrow::{Marks, Narrowing},
    timed,
    tx::ChunkTx,
};
use crate::{
    BoxError, Class, Destination, Event, Failure, Moment, Reject, RetryRule,
    fault::{self, ConnectionLost, Transient},
    pipeline::erased::{OnSlices, Role, Work},
    rules::Verdict,
    store::{Checkpoint, Milestone},
};
use std::time::{Duration, Instant};

/// How long finished chunks may wait to become durable.
const DURABLE_EVERY: Duration = Duration::from_secs(1);

/// How many rejects may wait in memory for a commit.
const MOST_HELD_REJECTS: usize = 1000;

/// By how many records a repaired copy of a file is recognised.
const FIRST_RECORDS: usize = 4;

pub enum Delivered {
    Committed,
    /// Earlier chunks are gone, in a server crash or a rollback under `chunk = all`.
    GoBack,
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
        let marks = Marks::of(&mut self.back.transactional, &self.faults)?;
        loop {
            let Err(mut setback) = self.transact(chunk).await else {
                return Ok(Delivered::Committed);
            };
            let mut undoes_step = self.tx.is_one_transaction && !matches!(setback, Setback::Again);
            if undoes_step {
                self.tx.rollback().await
            } else {
                self.tx.undo_chunk().await
            }
            let in_flight = self.in_flight.take();
            if let Some(error) =
                self.tx.inner.lost().filter(|_| !matches!(setback, Setback::Halt(_)))
            {
                if let Some(delivered) = self.restart_in_place(chunk, error, in_flight).await? {
                    return Ok(delivered);
                }
                (setback, undoes_step) = (Setback::Again, self.tx.is_one_transaction);
            }
            let rewound = marks.rewind(&mut self.back.transactional, &self.faults);
            self.is_damaged |= rewound.is_err();
            self.wait_out(chunk, setback).await?;
            rewound?;
            self.count_retries(chunk);
            if undoes_step {
                self.earlier_tries.insert(chunk.records_before, std::mem::take(&mut chunk.tries));
                self.drop_uncommitted();
                return Ok(Delivered::GoBack);
            }
            self.forget_transaction(chunk);
        }
    }

    /// Whether the transaction is needed before the commit.
    fn begins_early(&self) -> bool {
        self.writes_to_database || self.tx.is_one_transaction
    }

    async fn transact(&mut self, chunk: &mut Chunk) -> Result<(), Setback> {
        let durable = !self.replay_is_invisible
            || chunk.reaches.is_some()
            || self.last_durable.elapsed() >= DURABLE_EVERY;
        if self.begins_early() {
            self.tx.begin(durable).await?;
        }
        let (written, seconds) = timed(self.write(chunk, durable)).await;
        chunk.spent.write += seconds;
        written?;
        let (concluded, seconds) = timed(self.conclude(chunk, durable)).await;
        chunk.spent.commit += seconds;
        concluded
    }

    async fn conclude(&mut self, chunk: &mut Chunk, durable: bool) -> Result<(), Setback> {
        let rejects = self.report_skips(chunk).await?;
        self.count_retries(chunk);
        chunk.ensure_files_unwritten().map_err(Halt::from)?;
        let mut next = self.checkpoint_after(chunk).map_err(Halt::from)?;

        let must_commit = self.begins_early() || durable || self.listeners_await(chunk);
        if !must_commit && self.held_rejects.len() + rejects.len() < MOST_HELD_REJECTS {
            self.held_rejects.extend(rejects);
            self.progress = next;
            return Ok(());
        }
        if !self.begins_early() {
            self.tx.begin(durable).await?;
        }
        self.store(chunk, &rejects).await?;
        next.page_files(self.faults.scope.stored_as(), &*self.tx.inner).await?;
        if self.tx.is_one_transaction && chunk.reaches.is_none() {
            self.tx.inner.release().await?;
            self.progress = next;
            return Ok(());
        }
        self.commit(next, durable, chunk).await
    }

    /// The database and files first, then the survivors to the destinations that cannot roll back.
    async fn write(&mut self, chunk: &mut Chunk, durable: bool) -> Result<(), Setback> {
        let tx = self.writes_to_database.then_some(&self.tx);
        let run = self.faults.run(&self.progress.counts, Some(&self.progress), tx);
        let stages = &mut self.back.transactional;
        Narrowing { run, stages, rolls_back: true, durable }
            .settle(chunk, chunk.unskipped())
            .await?;

        // In one long transaction, a later chunk may yet satisfy a deferred constraint.
        let others_will_know = self.back.tells_others() || self.listeners_await(chunk);
        if let Some(tx) =
            tx.filter(|tx| others_will_know && !tx.is_one_transaction && chunk.records.len() > 0)
        {
            tx.inner.check_constraints().await.map_err(|error| self.deferred(chunk, error))?;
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
        if chunk.checks_each_write
            || self.tx.is_one_transaction
            || (self.faults.skip.allowance(&*error).is_none()
                && !fault::is::<fault::BadItem>(&*error))
        {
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
            let reject = run.reject(chunk, skip, skip.origin);
            let event = Event::new(run.context).about(&reject).with_error(&*skip.error);
            let items = skip
                .items
                .iter()
                .map(|&item| event.with_item(&*chunk.outputs[skip.store].items, item));
            for event in items.chain(skip.items.is_empty().then_some(event)) {
                let failure =
                    match self.faults.listeners.try_tell(Moment::Skip(skip.phase), event).await {
                        Ok(Ok(_)) => continue,
                        Ok(Err(_)) if self.tx.inner.lost().is_some() => return Err(Setback::Again),
                        // A deadlock can strike any statement of the transaction, a listener's too.
                        Ok(Err(error))
                            if fault::is::<Transient>(&*error) && fault::is_sql(&*error) =>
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
            match skip.weight {
                1 => rejects.push(reject),
                group => rejects.extend(
                    (skip.record..skip.record + group)
                        .map(|member| run.reject(chunk, skip, member)),
                ),
            }
        }
        Ok(rejects)
    }

    fn checkpoint_after(&mut self, chunk: &Chunk) -> Result<Checkpoint, BoxError> {
        let mut next = self.progress.clone();
        next.sequence = self.saved.sequence + 1;
        next.arguments = self.step.arguments_digest().to_owned();
        next.is_redacted = self.faults.is_redacted;
        let written = chunk.written(&self.back.written());
        if next.counts.written == 0 && !next.only_replaces {
            let known_by = |&record: &usize| Some((chunk.number(record), chunk.hash_of(record)?));
            let sample = written.iter().step_by(written.len().div_ceil(FIRST_RECORDS).max(1));
            next.first_records = sample.filter_map(known_by).collect();
        }
        chunk.count(&written, &mut next.counts);
        if self.tx.is_one_transaction {
            next.counts.commits = next.counts.commits.min(self.saved.counts.commits + 1);
        }
        for skip in &chunk.skips {
            next.count_reason(skip.phase, skip.class, skip.weight as u64);
        }
        for (class, skips) in &chunk.ledger.by_class {
            *next.skips.entry(class.clone()).or_default() += skips;
        }
        next.add_files(chunk.files.iter().cloned());
        if let Some(end) = &chunk.end {
            next.reader = Some(end.clone());
            next.export = chunk.export.clone();
            next.scans =
                self.back.scans().map(|state| state.capture()).collect::<Result<_, _>>()?;
            next.state = self.faults.capture_state()?;
            if let Some(tally) = &mut self.back.tally {
                let (items, entries) = (
                    &*chunk.outputs[tally.wiring.store].items,
                    chunk.input(tally.wiring, &written),
                );
                next.tally = Some((tally.add)(next.tally.as_ref(), items, &entries)?);
            }
        }
        next.writers = self.back.writers().map(OnSlices::flush).collect::<Result<_, _>>()?;
        next.milestone = match chunk.reaches {
            Some(Milestone::Read) if !self.back.has(Role::Writer(Destination::File)) => {
                Milestone::Completed
            }
            reached => reached.unwrap_or_default(),
        };
        Ok(next)
    }

    async fn store(&self, chunk: &Chunk, rejects: &[Reject]) -> Result<(), BoxError> {
        for rejects in
            [&self.held_rejects[..], rejects].into_iter().filter(|rejects| !rejects.is_empty())
        {
            self.tx.inner.store(rejects).await?;
        }
        if let Some(replaying) = &self.faults.scope.replaying {
            let resolved = chunk.replays.iter().filter(|(leader, _)| !chunk.is_skipped(*leader));
            self.tx
                .inner
                .resolve(
                    &replaying.replay,
                    &resolved.map(|(_, number)| *number).collect::<Vec<_>>(),
                )
                .await?;
        }
        Ok(())
    }

    async fn commit(
        &mut self,
        next: Checkpoint,
        durable: bool,
        chunk: &mut Chunk,
    ) -> Result<(), Setback> {
        self.back.writers().try_for_each(OnSlices::sync).map_err(Halt::from)?;
        let moved = next.reader.as_ref().filter(|_| next.reader != self.saved.reader);
        if let Some((bookmark, position)) = self.bookmark.as_ref().zip(moved) {
            bookmark.move_to(position, &*self.tx.inner).await?;
        }
        for writer in self.back.writers().filter(|_| chunk.records.len() > 0) {
            writer.commit(next.counts.records(), next.reader.as_ref()).await?;
        }
        let more = chunk.next_is_ready && self.writes_to_database;
        let committed =
            self.faults.scope.commit(&*self.tx.inner, self.in_flight.insert(next), more).await;
        committed.map_err(|error| self.deferred(chunk, error))?;
        self.tx.note_commit();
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
        if let Some(bookmark) =
            self.bookmark.as_mut().filter(|_| stored.reader != self.saved.reader)
        {
            bookmark.position.clone_from(&stored.reader);
        }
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
            Verdict::Exhausted(_) | Verdict::NotRetried => Err(run.fail(chunk, &trouble)),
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
        self.tx.inner.close().await;
        self.faults.scope.wait(delay).await?;
        let (tx, stored) = self.step.claim_again().await?;
        self.tx = ChunkTx::new(tx, self.tx.is_one_transaction);
        let delivered = match in_flight {
            Some(attempted) if attempted.sequence == stored.sequence => Some(Delivered::Committed),
            _ if stored.sequence == self.saved.sequence => None,
            _ => Some(Delivered::GoBack),
        };
        match delivered {
            Some(_) => self.adopt(stored),
            None => self.progress.counts.rollbacks += 1,
        }
        self.count_retries(chunk);
        let goes_back = match delivered {
            Some(Delivered::GoBack) => true,
            Some(Delivered::Committed) => false,
            None => self.tx.is_one_transaction,
        };
        if goes_back {
            return Ok(delivered);
        }
        // A crash of the server may have emptied a table and left the checkpoint, which its writer refuses.
        let opened = self.open_writers(|role| role == Role::Writer(Destination::Database)).await;
        if let Some(error) = self.tx.inner.lost() {
            return Ok(Box::pin(self.restart_in_place(chunk, error, None)).await?.or(delivered));
        }
        self.is_damaged |= opened.is_err();
        opened.map(|()| delivered)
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
        self.faults.run(
            &self.progress.counts,
            Some(&self.progress),
            self.writes_to_database.then_some(&self.tx),
        )
    }
}
