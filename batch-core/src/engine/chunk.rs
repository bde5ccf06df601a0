//! One chunk: its records, every stage's output, and what has gone wrong with it.

use super::error::{Halt, RetryKey, StageError};
use crate::{
    fault::BoxError,
    pipeline::erased::{DynParser, Entry, InputState, Items, OutputBuffer, Records, Stage, Wiring},
    rules::{Allowance, Recovery, Tries},
    store::{Checkpoint, Counts, Milestone, Phase, Seconds},
};
use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, HashMap},
    ops::Range,
    sync::Arc,
    time::Instant,
};

/// The most items of an earlier chunk that are kept to be dropped one by one.
/// With more, the second list costs more in memory and cache than it saves.
const MOST_STALE_ITEMS: usize = 2048;

/// What one stage has returned. It is kept, so that later stages can run again without running this stage again.
pub struct Output {
    pub items: Box<dyn Items>,
    stale: Box<dyn Items>,
    entries: Vec<Entry>,
    /// For each record, its entries from the last time that the stage ran on it.
    spans: Vec<Range<usize>>,
}

impl Output {
    pub fn buffer(&mut self) -> OutputBuffer<'_> {
        OutputBuffer {
            items: &mut *self.items,
            stale: &mut *self.stale,
            entries: &mut self.entries,
        }
    }

    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    pub fn of(&self, record: usize) -> &[Entry] {
        self.spans.get(record).map_or(&[], |span| &self.entries[span.clone()])
    }

    /// Notes which records the entries since this mark belong to.
    pub fn index_since(&mut self, mark: usize) {
        self.stale.truncate(0);
        let mut start = mark;
        for run in self.entries[mark..].chunk_by(|a, b| a.record == b.record) {
            self.spans[run[0].record] = start..start + run.len();
            start += run.len();
        }
    }

    fn clear(&mut self, items_to_keep: usize) {
        self.items.truncate(items_to_keep);
        self.entries.clear();
        self.spans.clear();
    }
}

/// A skipped record, or a skipped group of records.
pub struct Skip {
    /// The record, or the first record of its group.
    pub record: usize,
    /// How many records are skipped: 1, or the size of the group.
    pub records: usize,
    /// The record at which the error arose.
    pub origin: usize,
    pub phase: Phase,
    pub error: BoxError,
    pub class: &'static str,
    pub allowance: Allowance,
    /// The output that owns the items that failed. `items` has their indexes in that output.
    pub store: usize,
    pub items: Vec<usize>,
    /// Whether the skip stays after a rollback. False if the error may depend on other changes in the transaction.
    pub survives_rollback: bool,
    /// Whether it has been counted against its rule's limit.
    pub is_counted: bool,
}

impl Skip {
    /// A skip that no rule has to allow.
    pub fn forced(record: usize, error: BoxError) -> Self {
        let (phase, class, allowance) = (Phase::Read, "SkippedByOperator", Allowance::Operator);
        Self {
            record,
            records: 1,
            origin: record,
            phase,
            error,
            class,
            allowance,
            store: 0,
            items: Vec::new(),
            survives_rollback: true,
            is_counted: false,
        }
    }
}

/// What happens in place of a stage whose retries are spent.
pub enum PendingRecovery {
    Call(Arc<Recovery>, Arc<BoxError>),
    /// A recovery without output has run, and need not run again.
    Done,
}

/// The chunk's skips that have been counted against their limits.
#[derive(Default)]
pub struct SkipCounts {
    pub by_phase: Counts,
    pub by_class: BTreeMap<String, u64>,
}

impl SkipCounts {
    pub fn add(&mut self, skip: &Skip) {
        *self.by_phase.skips_in(skip.phase) += skip.records as u64;
        if let Allowance::Rule { class, .. } = skip.allowance {
            *self.by_class.entry(class.key()).or_default() += skip.records as u64;
        }
    }
}

/// The chunk's failed attempts. Concurrent calls count theirs through a shared reference.
#[derive(Default)]
pub struct Attempts {
    failed: RefCell<HashMap<RetryKey, Tries>>,
    retries: Cell<u64>,
    rollbacks: Cell<u64>,
}

impl Attempts {
    pub fn of(&self, key: RetryKey) -> Tries {
        self.failed.borrow().get(&key).cloned().unwrap_or_default()
    }

    pub fn set(&self, key: RetryKey, tries: Tries) {
        if tries.failures > 0 {
            self.failed.borrow_mut().insert(key, tries);
        }
    }

    pub fn count_retry(&self, rolls_back: bool) {
        self.retries.update(|retries| retries + 1);
        self.rollbacks.update(|rollbacks| rollbacks + u64::from(rolls_back));
    }

    pub fn move_counts_to(&mut self, counts: &mut Counts) {
        counts.retries += self.retries.take();
        counts.rollbacks += self.rollbacks.take();
    }

    /// Takes over the failures from the last time that these records were read.
    pub fn add_earlier(&mut self, earlier: Option<Self>) {
        self.failed
            .get_mut()
            .extend(earlier.into_iter().flat_map(|earlier| earlier.failed.into_inner()));
    }
}

/// Runs `work`, and returns its result and how many seconds it took.
pub async fn timed<T>(work: impl Future<Output = T>) -> (T, f64) {
    let start = Instant::now();
    (work.await, start.elapsed().as_secs_f64())
}

#[derive(Default)]
pub(crate) struct Chunk {
    /// How many records the input has before this chunk.
    pub records_before: u64,
    pub records: Records,
    /// For each record, the first record of its group. Empty if the step does not group its records.
    leaders: Vec<usize>,
    /// The reader's output, then the groups if the step has any, then each stage's output.
    pub(super) outputs: Vec<Output>,
    /// Where the reader stands after the last record.
    pub input: InputState,
    /// The milestone that this chunk's commit reaches.
    /// Set on the last chunk, and on an empty chunk that only commits a milestone.
    pub reaches: Option<Milestone>,

    /// Whether the chunk has reached the chunk size.
    pub(super) is_full: bool,
    /// Whether the chunk is full, and no record follows it.
    pub(super) ends_input: bool,
    pub(super) next_is_ready: bool,
    /// Set if the reader has left the parsing to a worker.
    pub(super) parser: Option<Box<dyn DynParser>>,
    /// Why reading and processing ahead went no further.
    pub(super) halt: Option<Halt>,

    is_skipped: Vec<bool>,
    pub(super) skips: Vec<Skip>,
    pub(super) skip_counts: SkipCounts,
    pub(super) attempts: Attempts,
    pub(super) recoveries: HashMap<RetryKey, PendingRecovery>,
    /// Set once a deferred constraint has failed: constraints are then checked after every write.
    pub(super) checks_each_write: bool,
    /// Set once a later record may have taken an earlier record's unique key: records are then only tried in input
    /// order.
    pub(super) keeps_order: bool,
    pub(super) spent: Seconds,
}

impl Chunk {
    pub fn new(outputs: &[fn() -> Box<dyn Items>]) -> Self {
        let output = |new_items: &fn() -> Box<dyn Items>| Output {
            items: new_items(),
            stale: new_items(),
            entries: Vec::new(),
            spans: Vec::new(),
        };
        Self { outputs: outputs.iter().map(output).collect(), ..Self::default() }
    }

    /// Keeps only the buffers. Errors are dropped here, since some cannot change threads.
    pub fn into_empty(self) -> Self {
        Self { records: self.records, outputs: self.outputs, ..Self::default() }
    }

    /// Drops the records and items, to read them afresh.
    pub fn clear_records(&mut self) {
        self.records.clear();
        for output in &mut self.outputs {
            if output.items.length() <= MOST_STALE_ITEMS {
                std::mem::swap(&mut output.items, &mut output.stale);
            }
            output.clear(0);
        }
        self.forget_skips(|_| true);
    }

    pub fn len(&self) -> usize {
        self.records.len()
    }

    /// The numbers of the chunk's records in the input.
    pub fn numbers(&self) -> Range<u64> {
        self.number(0)..self.number(self.len())
    }

    /// The record's number in the input, from 1.
    pub fn number(&self, record: usize) -> u64 {
        self.records_before + record as u64 + 1
    }

    pub fn is_skipped(&self, record: usize) -> bool {
        self.is_skipped.get(record) == Some(&true)
    }

    /// The records that are not skipped. A group is represented by its first record.
    pub fn unskipped(&self) -> Vec<usize> {
        (0..self.records.len())
            .filter(|&record| !self.is_skipped(record) && self.leader_of(record) == record)
            .collect()
    }

    pub fn leader_of(&self, record: usize) -> usize {
        self.leaders.get(record).copied().unwrap_or(record)
    }

    /// How many records are in the group that starts at `leader`. 1 if the step has no groups.
    pub fn group_size(&self, leader: usize) -> usize {
        self.leaders
            .get(leader..)
            .unwrap_or_default()
            .iter()
            .take_while(|&&own| own == leader)
            .count()
            .max(1)
    }

    /// Divides the records into groups that start at `leaders`.
    /// If a record could not be read, its whole group is skipped.
    pub fn set_groups(&mut self, leaders: &[usize]) {
        let ends = leaders.iter().skip(1).copied().chain([self.records.len()]);
        self.leaders = leaders
            .iter()
            .zip(ends)
            .flat_map(|(&leader, end)| std::iter::repeat_n(leader, end - leader))
            .collect();
        self.is_skipped.clear();
        for skip in std::mem::take(&mut self.skips) {
            let record = self.leader_of(skip.record);
            if !self.is_skipped(record) {
                self.add_skip(Skip { record, records: self.group_size(record), ..skip });
            }
        }
    }

    /// Whether the reader has failed at this line before, and so cannot get past it.
    pub fn repeats_line(&self, record: usize) -> bool {
        record > 0
            && self.records.line(record).is_some()
            && self.records.line(record) == self.records.line(record - 1)
    }

    /// The items of these records that a stage takes.
    pub fn input_of(&self, stage: &Stage, records: &[usize]) -> Vec<Entry> {
        let mut entries = self.entries(stage.wiring, records);
        stage
            .routes
            .iter()
            .for_each(|route| route(&*self.outputs[stage.wiring.store].items, &mut entries));
        entries
    }

    /// The items of these records that reach a place in the pipeline.
    pub fn entries(&self, wiring: Wiring, window: &[usize]) -> Vec<Entry> {
        let mut entries = Vec::with_capacity(window.len());
        for &record in window.iter().filter(|&&record| !self.is_skipped(record)) {
            match self.outputs[wiring.input].of(record) {
                [only] => entries.push(*only),
                several => entries.extend_from_slice(several),
            }
        }
        entries
    }

    /// Clears an output's entries for these records, and returns the mark for [`Output::index_since`].
    pub fn start_output(&mut self, output: usize, records: &[usize]) -> usize {
        let Output { spans, entries, .. } = &mut self.outputs[output];
        spans.resize(self.records.len(), 0..0);
        records.iter().for_each(|&record| spans[record] = 0..0);
        entries.len()
    }

    pub fn retry_key(&self, stage: &Stage, entry: Entry) -> RetryKey {
        let nth = entry.item - self.outputs[stage.wiring.input].of(entry.record)[0].item;
        RetryKey::Item { stage: stage.wiring.output, record: entry.record, nth }
    }

    pub fn has_recovery(&self, stage: &Stage, entry: Entry) -> bool {
        !self.recoveries.is_empty() && self.recoveries.contains_key(&self.retry_key(stage, entry))
    }

    /// Arranges that `recovery` is called in place of the stage for the items that have failed.
    pub fn plan_recovery(&mut self, stage: &Stage, failed: StageError, recovery: Arc<Recovery>) {
        let (Some(record), error) = (failed.culprit(), Arc::new(failed.error)) else { return };
        for item in failed.items {
            let key = self.retry_key(stage, Entry { item, record });
            self.recoveries.insert(key, PendingRecovery::Call(recovery.clone(), error.clone()));
        }
    }

    /// The items that a stage reads, and the place for what it returns.
    pub fn input_and_output(&mut self, wiring: Wiring) -> (&mut dyn Items, OutputBuffer<'_>) {
        let (earlier, own) = self.outputs.split_at_mut(wiring.output);
        (&mut *earlier[wiring.store].items, own[0].buffer())
    }

    pub fn add_skip(&mut self, skip: Skip) {
        self.is_skipped.resize(self.records.len(), false);
        self.is_skipped[skip.record] = true;
        self.skips.push(skip);
    }

    /// Removes the skips for which `forget` returns true, and returns their records.
    pub fn forget_skips(&mut self, forget: impl Fn(&Skip) -> bool) -> Vec<usize> {
        let forgotten: Vec<_> =
            self.skips.extract_if(.., |skip| forget(skip)).map(|skip| skip.record).collect();
        forgotten.iter().for_each(|&record| self.is_skipped[record] = false);
        self.skip_counts = SkipCounts::default();
        self.skips
            .iter()
            .filter(|skip| skip.is_counted)
            .for_each(|skip| self.skip_counts.add(skip));
        forgotten
    }

    /// Empties an output, except for the items that still have to be passed to skip listeners.
    pub fn clear_output(&mut self, index: usize) {
        let skips = self.skips.iter_mut().filter(|skip| skip.store == index);
        let mut shown: Vec<&mut usize> = skips.flat_map(|skip| &mut skip.items).collect();
        shown.sort_unstable();
        let output = &mut self.outputs[index];
        for (front, item) in shown.iter_mut().enumerate() {
            output.items.swap(front, std::mem::replace(item, front));
        }
        output.clear(shown.len());
    }

    /// Adds the chunk's records and skips to a checkpoint's counts.
    pub fn count_in(&self, checkpoint: &mut Checkpoint, written: &[usize]) {
        let (records, skips, counts) =
            (self.len() as u64, self.skip_counts.by_phase, &mut checkpoint.counts);
        let written: u64 = written.iter().map(|&record| self.group_size(record) as u64).sum();
        counts.read += records - skips.read_skips;
        counts.written += written;
        counts.filtered += records - skips.skipped() - written;
        counts.read_skips += skips.read_skips;
        counts.process_skips += skips.process_skips;
        counts.write_skips += skips.write_skips;
        counts.commits += u64::from(records > 0);
        for skip in &self.skips {
            checkpoint.count_reason(skip.phase, skip.class, skip.records as u64);
        }
        for (class, skips) in &self.skip_counts.by_class {
            *checkpoint.skips.entry(class.clone()).or_default() += skips;
        }
    }
}
