//! Reads one chunk after another.

use super::{
    chunk::{Chunk, Skip},
    env::StepEnv,
    error::{Halt, StageError},
    group::Grouping,
    host::RecordFilter,
    retry::{Undo, retry},
    skips::skip,
    stage_env::StageEnv,
};
use crate::{
    fault::{self, BoxError, ParseError, Refusal},
    pipeline::{
        Context, Grouper, IsFull, Moment, ReaderStart, Resumes,
        erased::{DynReader, Entry, Items, Records},
    },
    rules::Allowance,
    store::{Checkpoint, Counts, Failure, Milestone, Phase, Position, catching},
};
use std::sync::Arc;
use tokio::time::{Instant, timeout_at};

/// The most records in a group. A group cannot be split, so this limit keeps a chunk's memory bounded.
const LARGEST_GROUP: usize = 1_000_000;

pub struct ChunkReader {
    reader: Box<dyn DynReader>,
    grouper: Option<Grouper>,
    is_full: Option<IsFull>,
    env: Arc<StepEnv>,
    start: ReaderStart,
    filter: Option<Box<dyn RecordFilter>>,
    /// Where the next chunk starts.
    position: Option<Position>,
    records_before: u64,
    /// What the step had committed when the reader was opened.
    pub committed: Counts,
    /// The state of the step's struct before anything was read.
    first_state: Option<Position>,
    /// The first record of the next group, which had to be read to find the end of the previous group.
    next_group: (Records, Box<dyn Items>),
}

/// How a call of the reader has ended.
enum Filled {
    More,
    End,
    TimedOut,
    Error(BoxError),
}

impl ChunkReader {
    pub fn new(
        reader: Box<dyn DynReader>,
        grouper: Option<Grouper>,
        is_full: Option<IsFull>,
        env: Arc<StepEnv>,
    ) -> Self {
        let next_group = (Records::default(), (env.reader.new_items)());
        let (start, filter, position, records_before, committed, first_state) = Default::default();
        Self {
            reader,
            grouper,
            is_full,
            env,
            start,
            filter,
            position,
            records_before,
            committed,
            first_state,
            next_group,
        }
    }

    pub fn inner(&mut self) -> &mut dyn DynReader {
        &mut *self.reader
    }

    pub async fn open(
        &mut self,
        checkpoint: &Checkpoint,
        start: ReaderStart,
        filter: Option<Box<dyn RecordFilter>>,
    ) -> Result<(), BoxError> {
        if let (records @ 1.., Resumes::Never { advice }) =
            (checkpoint.counts.records(), self.env.reader.resumes)
        {
            let problem = "records are committed, and the reader cannot tell where they end";
            return Err(Refusal(format!("{records} {problem}\n{advice}")).into());
        }
        if self.first_state.is_none() {
            self.first_state = self.env.capture_state()?;
        }
        self.env.restore_state(checkpoint.state.as_ref().or(self.first_state.as_ref()))?;
        (self.position, self.start, self.filter) = (checkpoint.reader.clone(), start, filter);
        (self.records_before, self.committed) = (checkpoint.counts.records(), checkpoint.counts);
        self.reopen().await
    }

    /// Returns the position at which the reader was opened, and makes sure that a reopened reader starts there too.
    pub fn pin_start(&mut self) -> Result<Position, BoxError> {
        Ok(self.position.insert(self.reader.position()?).clone())
    }

    async fn reopen(&mut self) -> Result<(), BoxError> {
        self.next_group.0.clear();
        self.next_group.1.truncate(0);
        let context =
            Context { start: Some(&self.start), ..self.env.scope.context(&self.committed) };
        self.reader.open(self.position.as_ref(), &context).await
    }

    /// Fills the chunk with the next records and their items.
    pub async fn read_chunk(&mut self, chunk: &mut Chunk) -> Result<(), Halt> {
        let (step, committed) = (self.env.clone(), self.committed);
        let env = StageEnv::ahead(&step, &committed);
        chunk.records_before = self.records_before;
        let end = self.read_records(env, chunk).await;
        // The host gets the input's state even after an error, since a changed input could be the cause of the error.
        chunk.input = self.reader.state();
        self.position = Some(end?);
        chunk.input.position.clone_from(&self.position);
        self.records_before += chunk.len() as u64;

        chunk.start_output(0, &[]);
        chunk.outputs[0].index_since(0);
        self.grouping().into_iter().for_each(|grouping| grouping.group(chunk));
        self.add_forced_skips(chunk);
        if let Some(filter) = &mut self.filter {
            let left_out = filter.left_out(chunk, env.describe(chunk))?;
            chunk.forget_skips(|skip| left_out.binary_search(&skip.record).is_ok());
            chunk.start_output(usize::from(self.grouper.is_some()), &left_out);
        }
        Ok(())
    }

    fn grouping(&self) -> Option<Grouping<'_>> {
        Some(Grouping { grouper: self.grouper.as_ref()?, filter: self.filter.as_deref() })
    }

    /// Returns the position after the chunk. A retry goes back to the chunk's first record.
    async fn read_records(
        &mut self,
        env: StageEnv<'_>,
        chunk: &mut Chunk,
    ) -> Result<Position, Halt> {
        let (chunking, state) = (env.step.chunking, env.step.capture_state()?);
        let goes_singly = self.is_full.is_some()
            || chunking.timeout.is_some()
            || env.step.listeners.watch_calls(Phase::Read);
        let needs_items_now = goes_singly
            || self.grouper.is_some()
            || self.filter.is_some()
            || !env.step.forced_skips.is_empty();
        chunk.parser =
            (chunking.workers > 1 && !needs_items_now).then(|| self.reader.parser()).flatten();
        let (mut deadline, mut ends_early, mut failed_to_reopen) = (None, false, None);
        self.begin_chunk(chunk);
        loop {
            let length = chunk.len();
            chunk.is_full = length >= chunking.size;
            // With groups, the chunk goes on from here until the next group starts.
            let end = (chunk.is_full || ends_early).then(|| self.reader.position()).transpose()?;
            if let (Some(end), None) = (&end, &self.grouper) {
                return Ok(end.clone());
            }
            if length > chunking.size.saturating_add(LARGEST_GROUP) {
                let failure = Failure::new("a group has more than 1,000,000 records");
                return Err(failure.at(env.describe(chunk).record(length - 1)).into());
            }
            let target = if end.is_some() || goes_singly { length + 1 } else { chunking.size };
            let filled = match failed_to_reopen.take() {
                Some(error) => Filled::Error(error),
                None => self.fill(env, chunk, target, deadline.filter(|_| end.is_none())).await?,
            };
            match filled {
                Filled::End => {
                    chunk.reaches = Some(Milestone::Read);
                    return Ok(self.reader.position()?);
                }
                Filled::TimedOut => ends_early = true,
                Filled::More => {
                    if let Some(end) = end.filter(|_| {
                        self.grouping().is_some_and(|own| own.last_starts_group(chunk, length))
                    }) {
                        self.keep_for_next_chunk(chunk);
                        return Ok(end);
                    }
                    ends_early |= chunk.records.are_too_large();
                    ends_early |= self
                        .is_full
                        .as_mut()
                        .is_some_and(|is_full| is_full(&*chunk.outputs[0].items));
                }
                Filled::Error(error) => {
                    let record = (chunk.len() > length).then(|| chunk.len() - 1);
                    if self.retry_or_skip(env, chunk, error, record).await? {
                        env.step.restore_state(state.as_ref())?;
                        (failed_to_reopen, ends_early) = (self.reopen().await.err(), false);
                        self.begin_chunk(chunk);
                    }
                }
            }
            if let Some(timeout) = chunking.timeout.filter(|_| chunk.len() > 0) {
                ends_early |=
                    *deadline.get_or_insert_with(|| Instant::now() + timeout) <= Instant::now();
            }
        }
    }

    fn begin_chunk(&mut self, chunk: &mut Chunk) {
        chunk.clear_records();
        if self.next_group.0.len() > 0 {
            self.next_group.0.pass_last(&mut chunk.records);
            let output = chunk.outputs[0].buffer();
            self.next_group.1.pass_last(output.items);
            output.entries.push(Entry { item: 0, record: 0 });
        }
    }

    fn keep_for_next_chunk(&mut self, chunk: &mut Chunk) {
        chunk.records.pass_last(&mut self.next_group.0);
        let output = chunk.outputs[0].buffer();
        output.entries.pop();
        output.items.pass_last(&mut *self.next_group.1);
    }

    /// Reads until the chunk has `target` records, or up to the first error.
    async fn fill(
        &mut self,
        env: StageEnv<'_>,
        chunk: &mut Chunk,
        target: usize,
        deadline: Option<Instant>,
    ) -> Result<Filled, Halt> {
        env.step.listeners.notify(Moment::Before(Phase::Read), env.event()).await?;
        let filling = catching(async {
            match chunk.parser {
                Some(_) => self.reader.cut(target, &mut chunk.records),
                None => {
                    self.reader.fill(target, &mut chunk.records, chunk.outputs[0].buffer()).await
                }
            }
        });
        let filled = match deadline.filter(|_| env.step.reader.may_be_interrupted) {
            Some(deadline) => timeout_at(deadline, filling).await.ok(),
            None => Some(filling.await),
        };
        Ok(match filled {
            None => Filled::TimedOut,
            Some(Err(panic)) => {
                return Err(panic.at(env.describe(chunk).record(chunk.len())).into());
            }
            Some(Ok(Err(error))) => Filled::Error(error),
            Some(Ok(Ok(true))) => Filled::End,
            Some(Ok(Ok(false))) => {
                let last = chunk.outputs[0].entries().last().copied();
                env.notify_items(Moment::After(Phase::Read), chunk, 0, last.as_slice()).await?;
                Filled::More
            }
        })
    }

    /// Returns true if the chunk is to be read again, and false if the record is skipped.
    async fn retry_or_skip(
        &self,
        env: StageEnv<'_>,
        chunk: &mut Chunk,
        error: BoxError,
        record: Option<usize>,
    ) -> Result<bool, Halt> {
        let mut failed = StageError::of_reader(error, env.step.reader.error_type, record);
        env.notify_error(chunk, &failed).await?;
        // After a stray quote, the raw "record" contains other records, which must not be skipped with it.
        let is_one_record = |record| {
            let raw = chunk.records.raw(record);
            fault::is::<ParseError>(&*failed.error)
                || !raw.trim_ascii_end().iter().any(|byte| b"\r\n".contains(byte))
        };
        if let Some(record) = record
            && self.is_forced_skip(chunk, record)
            && (env.step.reader.shares_lines || !chunk.repeats_line(record))
            && is_one_record(record)
        {
            chunk.add_skip(Skip::forced(record, failed.error));
            return Ok(false);
        }
        if env.step.reader.resumes == Resumes::Anywhere
            && retry(env, chunk, &mut failed, Undo::Nothing).await?
        {
            return Ok(true);
        }
        skip(env, chunk, failed, true).map(|()| false)
    }

    fn is_forced_skip(&self, chunk: &Chunk, record: usize) -> bool {
        let line = chunk.records.line(record).filter(|_| !self.env.reader.shares_lines);
        self.env.forced_skips.contains(&line.unwrap_or(chunk.number(record)))
    }

    fn add_forced_skips(&self, chunk: &mut Chunk) {
        if self.env.forced_skips.is_empty() {
            return;
        }
        for record in 0..chunk.len() {
            if self.is_forced_skip(chunk, record) {
                let leader = chunk.leader_of(record);
                chunk.forget_skips(|skip| {
                    skip.record == leader && !matches!(skip.allowance, Allowance::Operator)
                });
                if !chunk.is_skipped(leader) {
                    let skip = Skip::forced(record, "an operator had it skipped".into());
                    chunk.add_skip(Skip {
                        record: leader,
                        records: chunk.group_size(leader),
                        ..skip
                    });
                }
            }
        }
    }
}

/// Parses the records of a chunk that the reader has left unparsed, so that several workers can parse in parallel.
pub async fn parse(env: StageEnv<'_>, chunk: &mut Chunk) -> Result<(), Halt> {
    let Some(mut parser) = chunk.parser.take() else { return Ok(()) };
    let mut next = 0;
    while next < chunk.len() {
        let parsed =
            catching(async { parser.run(&chunk.records, &mut next, chunk.outputs[0].buffer()) })
                .await;
        if let Err(error) = parsed.map_err(|panic| panic.at(env.describe(chunk).record(next)))? {
            let failed = StageError::of_reader(error, env.step.reader.error_type, Some(next));
            env.notify_error(chunk, &failed).await?;
            skip(env, chunk, failed, true)?;
            next += 1;
        }
    }
    chunk.outputs[0].index_since(0);
    chunk.parser = Some(parser);
    Ok(())
}
