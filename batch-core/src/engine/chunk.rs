//! One chunk: its records, every stage's output, and what has gone wrong with it.

use super::Halt;
use crate::{
    BoxError, Counts, Phase, Position,
    pipeline::erased::{Entry, Items, Outlet, ParsesChunk, Records, Wiring},
    rules::{Allowance, Recovery, Tries, Verdict},
    store::{DataFile, Digest, ExportFormat, FileRole, Milestone, Seconds},
};
use std::{
    collections::{BTreeMap, HashMap},
    ops::Range,
    sync::Arc,
};

/// Beyond this, a second list costs more in memory and cache than dropping items one by one saves.
const MOST_STALE_ITEMS: usize = 2048;

/// What one stage has returned. It is kept, so that later stages can run again without it.
pub struct Output {
    pub items: Box<dyn Items>,
    stale: Box<dyn Items>,
    entries: Vec<Entry>,
    /// For each record, its entries from the last time that the stage ran on it.
    spans: Vec<Range<usize>>,
}

impl Output {
    pub fn outlet(&mut self) -> Outlet<'_> {
        Outlet { items: &mut *self.items, stale: &mut *self.stale, entries: &mut self.entries }
    }

    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    pub fn of(&self, record: usize) -> &[Entry] {
        self.spans.get(record).map_or(&[], |span| &self.entries[span.clone()])
    }

    /// Forgets the entries of these records, and returns the mark for [`Output::index_since`].
    pub fn start(&mut self, window: &[usize], records: usize) -> usize {
        self.spans.resize(records, 0..0);
        window.iter().for_each(|&record| self.spans[record] = 0..0);
        self.entries.len()
    }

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

/// An operation that has its own count of attempts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Spot {
    /// The transaction itself.
    Chunk,
    /// A writer, on several records at once.
    Several { stage: usize },
    /// A writer or the reader, on one record.
    Record { stage: usize, record: usize },
    /// A per-item stage, on the `nth` item of a record.
    Item { stage: usize, record: usize, nth: usize },
}

/// A record that is left out.
pub struct Skip {
    /// The record, or the first of its group.
    pub record: usize,
    /// How many records that stands for, and the one at which the error arose.
    pub weight: usize,
    pub origin: usize,
    pub phase: Phase,
    pub error: BoxError,
    pub class: &'static str,
    pub allowance: Allowance,
    /// The output that owns the items that failed, and their places in it.
    pub store: usize,
    pub items: Vec<usize>,
    /// False if it depends on what else the transaction holds, and so falls with a rollback.
    pub lasting: bool,
    /// Whether it has been held against the limits.
    pub admitted: bool,
}

impl Skip {
    pub fn by_operator(record: usize, error: BoxError) -> Self {
        let (phase, class, allowance) = (Phase::Read, "SkippedByOperator", Allowance::Operator);
        Self {
            record,
            weight: 1,
            origin: record,
            phase,
            error,
            class,
            allowance,
            store: 0,
            items: Vec::new(),
            lasting: true,
            admitted: false,
        }
    }
}

/// What happens in place of a stage whose retries are spent.
pub enum StandIn {
    Call(Arc<Recovery>, Arc<BoxError>),
    /// A recovery without output has run, and need not run again.
    Done,
}

/// The chunk's admitted skips.
#[derive(Default)]
pub struct Ledger {
    pub counts: Counts,
    pub by_class: BTreeMap<String, u64>,
}

impl Ledger {
    pub fn add(&mut self, skip: &Skip) {
        *self.counts.skips_in(skip.phase) += skip.weight as u64;
        if let Allowance::Rule { class, .. } = skip.allowance {
            *self.by_class.entry(class.key()).or_default() += skip.weight as u64;
        }
    }
}

#[derive(Default)]
pub struct Chunk {
    /// How many records the input has before this chunk.
    pub records_before: u64,
    pub records: Records,
    /// The reader's output, then each stage's.
    pub outputs: Vec<Output>,
    /// The reader's position after the last record.
    pub end: Option<Position>,
    /// Set on the last chunk, and on one that only commits a milestone.
    pub reaches: Option<Milestone>,
    pub share_read: Option<f64>,
    /// The files that its records come from, or that it publishes.
    pub files: Vec<DataFile>,
    pub export: Option<ExportFormat>,
    /// Whether its size ended it, and if so whether no record follows all the same.
    pub is_full: bool,
    pub ends_input: bool,
    pub next_is_ready: bool,
    /// Set if the reader has left the parsing to the chunk's lane.
    pub parser: Option<Box<dyn ParsesChunk>>,
    /// For each record, the first of its group. Empty without groups.
    leaders: Vec<usize>,
    /// In a replay: each record's group, and the number of the reject that it is.
    pub replays: Vec<(usize, u64)>,
    /// Why reading ahead went no further.
    pub halt: Option<Halt>,

    is_skipped: Vec<bool>,
    pub skips: Vec<Skip>,
    pub ledger: Ledger,
    pub tries: HashMap<Spot, Tries>,
    pub stand_ins: HashMap<Spot, StandIn>,
    pub retries: u64,
    pub spent: Seconds,
    /// Set once a deferred constraint has failed: it is then checked after every write.
    pub checks_each_write: bool,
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
    pub fn into_spare(self) -> Self {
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

    /// Fails if a file that it was read from has been written to since.
    pub fn ensure_files_unwritten(&self) -> Result<(), BoxError> {
        self.files
            .iter()
            .filter(|file| file.role == FileRole::Read)
            .try_for_each(DataFile::ensure_unwritten)
    }

    /// Knows a record of a file again, whatever its line break. `None` for any other record.
    pub fn hash_of(&self, record: usize) -> Option<String> {
        let raw = self.records.raw(record).trim_ascii_end();
        (!self.files.is_empty() && !raw.is_empty()).then(|| Digest::of(raw))
    }

    /// The record's number in the input, from 1.
    pub fn number(&self, record: usize) -> u64 {
        self.records_before + record as u64 + 1
    }

    pub fn is_skipped(&self, record: usize) -> bool {
        self.is_skipped.get(record) == Some(&true)
    }

    /// A group counts as its first record.
    pub fn unskipped(&self) -> Vec<usize> {
        (0..self.records.len())
            .filter(|&record| !self.is_skipped(record) && self.leader_of(record) == record)
            .collect()
    }

    pub fn leader_of(&self, record: usize) -> usize {
        self.leaders.get(record).copied().unwrap_or(record)
    }

    /// How many records this one stands for.
    pub fn weight(&self, leader: usize) -> usize {
        self.leaders
            .get(leader..)
            .unwrap_or_default()
            .iter()
            .take_while(|&&own| own == leader)
            .count()
            .max(1)
    }

    /// A record that could not be read takes its whole group with it.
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
                self.add_skip(Skip { record, weight: self.weight(record), ..skip });
            }
        }
    }

    /// Whether the reader has failed at this line before, and so cannot get past it.
    pub fn repeats_line(&self, record: usize) -> bool {
        record > 0
            && self.records.line(record).is_some()
            && self.records.line(record) == self.records.line(record - 1)
    }

    /// A stage's input for these records.
    pub fn input(&self, wiring: Wiring, window: &[usize]) -> Vec<Entry> {
        let mut entries = Vec::with_capacity(window.len());
        for &record in window.iter().filter(|&&record| !self.is_skipped(record)) {
            match self.outputs[wiring.input].of(record) {
                [only] => entries.push(*only),
                several => entries.extend_from_slice(several),
            }
        }
        entries
    }

    pub fn spot(&self, wiring: Wiring, entry: Entry) -> Spot {
        let nth = entry.item - self.outputs[wiring.input].of(entry.record)[0].item;
        Spot::Item { stage: wiring.output, record: entry.record, nth }
    }

    /// The items that a stage reads, and the place for what it returns.
    pub fn ends(&mut self, wiring: Wiring) -> (&mut dyn Items, Outlet<'_>) {
        let (earlier, own) = self.outputs.split_at_mut(wiring.output);
        (&mut *earlier[wiring.store].items, own[0].outlet())
    }

    pub fn note_attempt(&mut self, spot: Spot, tries: Tries, verdict: Option<&Verdict>) {
        self.tries.insert(spot, tries);
        self.retries += u64::from(matches!(verdict, Some(Verdict::RetryIn(_))));
    }

    pub fn add_skip(&mut self, skip: Skip) {
        self.is_skipped.resize(self.records.len(), false);
        self.is_skipped[skip.record] = true;
        self.skips.push(skip);
    }

    /// Takes back some skips, and returns their records.
    pub fn forget_skips(&mut self, forget: impl Fn(&Skip) -> bool) -> Vec<usize> {
        let forgotten: Vec<_> =
            self.skips.extract_if(.., |skip| forget(skip)).map(|skip| skip.record).collect();
        forgotten.iter().for_each(|&record| self.is_skipped[record] = false);
        self.ledger = Ledger::default();
        self.skips.iter().filter(|skip| skip.admitted).for_each(|skip| self.ledger.add(skip));
        forgotten
    }

    /// Empties an output, but for the items that skip listeners are yet to be shown.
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

    /// The records that any of these writers has taken.
    pub fn written(&self, writers: &[usize]) -> Vec<usize> {
        let mut records = self.unskipped();
        records.retain(|&record| {
            writers.iter().any(|&output| !self.outputs[output].of(record).is_empty())
        });
        records
    }

    /// Adds the chunk's records to `counts`.
    pub fn count(&self, written: &[usize], counts: &mut Counts) {
        let (records, skips) = (self.records.len(), self.ledger.counts);
        let reached_writers = written.iter().map(|&record| self.weight(record) as u64).sum::<u64>();
        counts.read += records as u64 - skips.read_skips;
        counts.written += reached_writers;
        counts.filtered += records as u64 - skips.skipped() - reached_writers;
        counts.read_skips += skips.read_skips;
        counts.process_skips += skips.process_skips;
        counts.write_skips += skips.write_skips;
        counts.commits += u64::from(records > 0);
    }
}
