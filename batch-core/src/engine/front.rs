//! Reads a chunk and groups it.

use super::{
    Halt,
    ahead::Lane,
    catching,
    chunk::{Chunk, Skip},
    faults::{Faults, Run},
    tickets::Tickets,
};
use crate::{
    BoxError, Context, Counts, Event, Failure, Moment, Phase, Position, Resumes,
    fault::{self, ParseError},
    job::Chunking,
    pipeline::{
        Grouper, IsFull,
        erased::{Entry, Feed, Items, Records, Stage},
    },
    rules::{Allowance, Verdict},
    store::{Checkpoint, DataFile, DataQuery, FileRole, Milestone},
};
use std::{path::PathBuf, sync::Arc};
use tokio::time::{Instant, timeout_at};

/// A group cannot be split, so this is what keeps a chunk's memory bounded.
const LARGEST_GROUP: usize = 1_000_000;

pub struct Front {
    feed: Box<dyn Feed>,
    grouper: Option<Grouper>,
    is_full: Option<IsFull>,
    /// The processors that run ahead, once for each chunk that may be in them.
    pub lanes: Vec<Lane>,
    chunking: Chunking,
    pub faults: Arc<Faults>,
    /// Where the next chunk starts.
    position: Option<Position>,
    records: u64,
    pub committed: Counts,
    /// The shared struct's state before anything was read.
    first_state: Option<Position>,
    /// The first record of the next group, which had to be read to see the last one end.
    carried: (Records, Box<dyn Items>),
    tickets: Tickets,
    pub bookmark: Option<Position>,
    /// The files that the step had committed records of when it was opened.
    pub files_read: Vec<DataFile>,
    /// The file that was last held to the instance's record.
    checked: Option<PathBuf>,
}

enum Filled {
    More,
    End,
    TimedOut,
    Error(BoxError),
}

impl Front {
    pub fn new(
        feed: Box<dyn Feed>,
        grouper: Option<Grouper>,
        is_full: Option<IsFull>,
        stages: Vec<Stage>,
        chunking: Chunking,
        faults: Arc<Faults>,
    ) -> Self {
        // With enough lanes to keep every call busy, and two more for when a chunk waits for a slow one.
        let for_calls = stages
            .iter()
            .any(Stage::is_throttled)
            .then(|| chunking.concurrency.div_ceil(chunking.size) + 2);
        let replicas = |_| stages.iter().map(Stage::replica).collect::<Option<Lane>>();
        let mut lanes: Vec<_> =
            (1..chunking.workers.max(for_calls.unwrap_or(1))).filter_map(replicas).collect();
        lanes.push(stages);
        let carried = (Records::default(), (faults.origin.new_items)());
        let (position, records, committed, first_state, tickets) = Default::default();
        Self {
            feed,
            grouper,
            is_full,
            lanes,
            chunking,
            faults,
            position,
            records,
            committed,
            first_state,
            carried,
            tickets,
            bookmark: None,
            files_read: Vec::new(),
            checked: None,
        }
    }

    pub fn workers(&self) -> usize {
        self.chunking.workers
    }

    pub async fn open(
        &mut self,
        checkpoint: &Checkpoint,
        tickets: Tickets,
    ) -> Result<(), BoxError> {
        if self.first_state.is_none() {
            self.first_state = self.faults.capture_state()?;
        }
        self.faults.restore_state(checkpoint.state.as_ref().or(self.first_state.as_ref()))?;
        (self.position, self.tickets) = (checkpoint.reader.clone(), tickets);
        (self.records, self.committed) = (checkpoint.counts.records(), checkpoint.counts);
        self.checked = None;
        self.reopen().await
    }

    /// Where the reader has been opened, which a restart is to be held to.
    pub fn pin_start(&mut self) -> Result<Position, BoxError> {
        Ok(self.position.insert(self.feed.position()?).clone())
    }

    pub fn query(&self) -> Option<DataQuery> {
        self.feed.query()
    }

    /// The files that the reader has come to since the last call, each held to what the earlier steps left there.
    pub fn files(&mut self) -> Result<Vec<DataFile>, Failure> {
        let (files, scope) = (self.feed.files(), &self.faults.scope);
        for listed in
            files.iter().filter(|file| file.role == FileRole::Listed && self.position.is_none())
        {
            scope.data().check_listed(&scope.step, &listed.path)?;
        }
        for file in files.iter().filter(|file| file.role == FileRole::Read) {
            if self.checked.as_ref() != Some(&file.path) {
                scope.data().check_read(&scope.step, file)?;
                self.checked = Some(file.path.clone());
            }
        }
        Ok(files)
    }

    pub fn repeats(&self, other: &Position) -> Result<bool, BoxError> {
        self.feed.repeats(other)
    }

    async fn reopen(&mut self) -> Result<(), BoxError> {
        self.carried.0.clear();
        self.carried.1.truncate(0);
        let context = Context {
            bookmark: self.bookmark.as_ref(),
            files_read: &self.files_read,
            ..self.faults.scope.context(&self.committed)
        };
        self.feed.open(self.position.as_ref(), &context).await
    }

    pub async fn prepare(&mut self, chunk: &mut Chunk) -> Result<(), Halt> {
        let (faults, committed) = (self.faults.clone(), self.committed);
        let run = faults.run(&committed, None, None);
        chunk.records_before = self.records;
        let read = self.read(chunk, &run).await;
        // Another file, or one that is being written, explains whatever error it has caused.
        chunk.files = self.files()?;
        chunk.ensure_files_unwritten()?;
        self.position = Some(read?);
        self.records += chunk.records.len() as u64;
        (chunk.end, chunk.share_read) = (self.position.clone(), self.feed.progress());
        chunk.export = self.feed.export_format();

        chunk.outputs[0].start(&[], chunk.records.len());
        chunk.outputs[0].index_since(0);
        self.group(chunk);
        self.skip_for_the_operator(chunk);
        Ok(self.claim_rejects(chunk, &run)?)
    }

    /// Returns the position after the chunk. A retry goes back to its first record.
    async fn read(&mut self, chunk: &mut Chunk, run: &Run<'_>) -> Result<Position, Halt> {
        let state = self.faults.capture_state()?;
        let goes_singly = self.is_full.is_some()
            || self.chunking.timeout.is_some()
            || run.faults.listeners.watch_calls(Phase::Read);
        let scope = &run.faults.scope;
        let needs_items_now = goes_singly
            || self.grouper.is_some()
            || scope.replaying.is_some()
            || !scope.skipped_by_operator.is_empty();
        chunk.parser =
            (self.chunking.workers > 1 && !needs_items_now).then(|| self.feed.parser()).flatten();
        let (mut deadline, mut is_closed, mut reopening_failed) = (None, false, None);
        self.start(chunk);
        loop {
            let length = chunk.records.len();
            chunk.is_full = length >= self.chunking.size;
            let is_done = chunk.is_full || is_closed;
            let end = is_done.then(|| self.feed.position()).transpose()?;
            if let (Some(end), None) = (&end, &self.grouper) {
                return Ok(end.clone());
            }
            if length > self.chunking.size.saturating_add(LARGEST_GROUP) {
                return Err(Failure::new("a group has more than 1,000,000 records")
                    .at(run.place(chunk, length - 1))
                    .into());
            }
            let target = if is_done || goes_singly { length + 1 } else { self.chunking.size };
            let filled = match reopening_failed.take() {
                Some(error) => Filled::Error(error),
                None => self.fill(chunk, target, deadline.filter(|_| !is_done), run).await?,
            };
            match filled {
                Filled::End => {
                    chunk.reaches = Some(Milestone::Read);
                    return Ok(self.feed.position()?);
                }
                Filled::TimedOut => is_closed = true,
                Filled::More => match end.filter(|_| self.starts_group(chunk, length)) {
                    Some(end) => {
                        chunk.records.pass_last(&mut self.carried.0);
                        let outlet = chunk.outputs[0].outlet();
                        outlet.entries.pop();
                        outlet.items.pass_last(&mut *self.carried.1);
                        return Ok(end);
                    }
                    None => {
                        is_closed |= chunk.records.are_too_large();
                        is_closed |= self
                            .is_full
                            .as_mut()
                            .is_some_and(|is_full| is_full(&*chunk.outputs[0].items))
                    }
                },
                Filled::Error(error) => {
                    let record = (chunk.records.len() > length).then(|| chunk.records.len() - 1);
                    if self.goes_back(chunk, error, record, run).await? {
                        self.faults.restore_state(state.as_ref())?;
                        reopening_failed = self.reopen().await.err();
                        is_closed = false;
                        self.start(chunk);
                    }
                }
            }
            if let Some(timeout) = self.chunking.timeout.filter(|_| chunk.records.len() > 0) {
                is_closed |=
                    *deadline.get_or_insert_with(|| Instant::now() + timeout) <= Instant::now();
            }
        }
    }

    fn start(&mut self, chunk: &mut Chunk) {
        chunk.clear_records();
        if self.carried.0.len() > 0 {
            self.carried.0.pass_last(&mut chunk.records);
            let outlet = chunk.outputs[0].outlet();
            self.carried.1.pass_last(outlet.items);
            outlet.entries.push(Entry { item: 0, record: 0 });
        }
    }

    async fn fill(
        &mut self,
        chunk: &mut Chunk,
        target: usize,
        deadline: Option<Instant>,
        run: &Run<'_>,
    ) -> Result<Filled, Halt> {
        let (listeners, event) = (&run.faults.listeners, Event::new(run.context));
        listeners.tell(Moment::Before(Phase::Read), event).await?;
        let filling = catching(async {
            match chunk.parser {
                Some(_) => self.feed.cut(target, &mut chunk.records),
                None => self.feed.fill(target, &mut chunk.records, chunk.outputs[0].outlet()).await,
            }
        });
        let filled = match deadline.filter(|_| run.faults.origin.may_be_interrupted) {
            Some(deadline) => timeout_at(deadline, filling).await.ok(),
            None => Some(filling.await),
        };
        Ok(match filled {
            None => Filled::TimedOut,
            Some(Err(panic)) => return Err(panic.at(run.place(chunk, chunk.records.len())).into()),
            Some(Ok(Err(error))) => Filled::Error(error),
            Some(Ok(Ok(true))) => Filled::End,
            Some(Ok(Ok(false))) => {
                let output = &chunk.outputs[0];
                if let Some(last) = output.entries().last() {
                    let told = listeners
                        .tell(
                            Moment::After(Phase::Read),
                            event.with_item(&*output.items, last.item),
                        )
                        .await;
                    told.map_err(|failure| failure.at(run.place(chunk, last.record)))?;
                }
                Filled::More
            }
        })
    }

    /// Skips the record, or fails, or waits and returns true for a retry. `None` is a failed reopening.
    async fn goes_back(
        &mut self,
        chunk: &mut Chunk,
        error: BoxError,
        record: Option<usize>,
        run: &Run<'_>,
    ) -> Result<bool, Halt> {
        let mut trouble = run.reading(error, record);
        run.tell_of_error(chunk, &trouble).await?;
        // After a stray quote, the "record" holds others, which must not go with it.
        let is_one_record = |record| {
            let mut raw = chunk.records.raw(record).trim_ascii_end().iter();
            fault::is::<ParseError>(&*trouble.error) || !raw.any(|byte| b"\r\n".contains(byte))
        };
        if let Some(record) = record.filter(|&record| {
            self.operator_names(chunk, record)
                && (self.faults.origin.shares_lines || !chunk.repeats_line(record))
                && is_one_record(record)
        }) {
            chunk.add_skip(Skip::by_operator(record, trouble.error));
            return Ok(false);
        }
        if run.faults.origin.resumes == Resumes::Anywhere
            && let Verdict::RetryIn(delay) = run.retry(chunk, &mut trouble, None).await?
        {
            return run.faults.scope.wait(delay).await.map(|()| true);
        }
        run.skip(chunk, trouble, true).map(|()| false)
    }

    /// Whether this record, the last that was read, starts a group.
    fn starts_group(&self, chunk: &Chunk, record: usize) -> bool {
        let entries = chunk.outputs[0].entries();
        self.grouper.is_some()
            && self.starts_at(chunk, entries.len().saturating_sub(1))
            && entries.last().is_some_and(|last| last.record == record)
    }

    fn starts_at(&self, chunk: &Chunk, index: usize) -> bool {
        let (output, entries) = (&chunk.outputs[0], chunk.outputs[0].entries());
        let (Some(grouper), Some(entry)) = (&self.grouper, entries.get(index)) else {
            return false;
        };
        let before = index
            .checked_sub(1)
            .map(|before| entries[before])
            .filter(|before| before.record + 1 == entry.record);
        // Rejects that were apart in the input are not one group for being side by side in a replay.
        let numbers = [entry.record.checked_sub(1), Some(entry.record)]
            .map(|record| self.reject_number(chunk, record?));
        matches!(numbers, [Some(before), Some(own)] if before.checked_add(1) != Some(own))
            || (grouper.starts)(&*output.items, before.map(|before| before.item), entry.item)
    }

    fn reject_number(&self, chunk: &Chunk, record: usize) -> Option<u64> {
        self.faults.scope.replaying.as_ref()?.replay.number_of(chunk.records.ticket(record)?)
    }

    /// From here on a group's first record stands for all of them.
    fn group(&self, chunk: &mut Chunk) {
        let Some(grouper) = self.grouper.as_ref().filter(|_| chunk.records.len() > 0) else {
            return;
        };
        // Each group's first record, and how many of its records have items.
        let mut groups = vec![(0, 0)];
        for (index, entry) in chunk.outputs[0].entries().iter().enumerate() {
            if entry.record > 0 && self.starts_at(chunk, index) {
                groups.push((entry.record, 0));
            }
            groups.last_mut().into_iter().for_each(|(_, items)| *items += 1);
        }
        let (leaders, sizes): (Vec<_>, Vec<_>) = groups.into_iter().unzip();
        let (read, grouped) = chunk.outputs.split_at_mut(1);
        let outlet = grouped[0].outlet();
        (grouper.collect)(&mut *read[0].items, &sizes, outlet.items);
        outlet
            .entries
            .extend(leaders.iter().enumerate().map(|(item, &record)| Entry { item, record }));
        grouped[0].start(&[], chunk.records.len());
        grouped[0].index_since(0);
        chunk.set_groups(&leaders);
    }

    fn operator_names(&self, chunk: &Chunk, record: usize) -> bool {
        let line = chunk.records.line(record).filter(|_| !self.faults.origin.shares_lines);
        self.faults.scope.skipped_by_operator.contains(&line.unwrap_or(chunk.number(record)))
    }

    fn skip_for_the_operator(&self, chunk: &mut Chunk) {
        if self.faults.scope.skipped_by_operator.is_empty() {
            return;
        }
        for record in 0..chunk.records.len() {
            let leader = chunk.leader_of(record);
            if self.operator_names(chunk, record) {
                chunk.forget_skips(|skip| {
                    skip.record == leader && !matches!(skip.allowance, Allowance::Operator)
                });
                if !chunk.is_skipped(leader) {
                    let skip = Skip::by_operator(record, "an operator had it skipped".into());
                    chunk.add_skip(Skip { record: leader, weight: chunk.weight(leader), ..skip });
                }
            }
        }
    }

    /// In a replay, leaves out the records whose rejects are resolved already. They count as filtered.
    fn claim_rejects(&mut self, chunk: &mut Chunk, run: &Run<'_>) -> Result<(), Failure> {
        if run.faults.scope.replaying.is_none() {
            return Ok(());
        }
        let (mut spent, is_grouped) = (Vec::new(), self.grouper.is_some());
        for record in 0..chunk.records.len() {
            let number = self.reject_number(chunk, record);
            let is_open = self.tickets.claim(number, chunk.records.raw(record), is_grouped);
            let is_open = is_open.map_err(|why| Failure::new(why).at(run.place(chunk, record)))?;
            match number.filter(|_| is_open) {
                Some(number) => chunk.replays.push((chunk.leader_of(record), number)),
                None => spent.push(chunk.leader_of(record)),
            }
        }
        if chunk.reaches.is_some() {
            self.tickets.finish(is_grouped).map_err(Failure::new)?;
        }
        spent.dedup();
        chunk.replays.retain(|(leader, _)| spent.binary_search(leader).is_err());
        chunk.forget_skips(|skip| spent.binary_search(&skip.record).is_ok());
        let records = chunk.records.len();
        chunk.outputs[usize::from(is_grouped)].start(&spent, records);
        Ok(())
    }
}
