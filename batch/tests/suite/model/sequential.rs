//! What a case must leave behind, worked out one group at a time and with no transactions.

use super::{
    case::{Case, Record, Stage},
    world::Rows,
};
use batch::{Counts, Phase};
use std::collections::HashMap;

/// What a run leaves behind.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Outcome {
    pub rows: Rows,
    pub rejects: Vec<(u64, Phase, String)>,
    /// The numbers of the rejects that it has replayed.
    pub resolved: Vec<u64>,
    /// `None` until it has its name.
    pub file: Option<Vec<u32>>,
    pub topic: Vec<u32>,
    pub tally: u32,
    pub counts: Counts,
    pub is_complete: bool,
}

/// A total or state in which each item and their order show.
pub fn add(total: &mut u32, item: u32) {
    *total = total.wrapping_mul(31).wrapping_add(item);
}

#[derive(Clone, Default)]
struct Progress {
    outcome: Outcome,
    file: Vec<u32>,
    sent: Vec<u32>,
    scanned: u32,
}

/// Returns the items that the service must have got too. A chunk that cannot finish leaves nothing.
pub fn model(case: &Case, rows: &Rows) -> (Outcome, Vec<u32>) {
    let mut next = Progress::default();
    next.outcome.rows = rows.clone();
    let (mut done, mut skips, mut in_chunk) = (next.clone(), HashMap::new(), 0);
    let mut groups = case.groups().peekable();
    while let Some(group) = groups.next() {
        let size = group.len() as u64;
        let failure = case.first_failure(group, next.has_duplicate(case, group));
        match failure.filter(|_| !group[0].is_resolved()) {
            Some((stage, failing)) => {
                let used = skips.entry(failing).and_modify(|used| *used += size).or_insert(size);
                if case
                    .limit(failing)
                    .is_none_or(|limit| *used > limit && group[0].replays.is_none())
                {
                    return (done.outcome, done.sent);
                }
                next.skip(case, group, stage.phase());
            }
            None => next.write(case, group),
        }
        in_chunk += group.len();
        if groups.peek().is_none() || (in_chunk >= case.chunk && !case.commits_once()) {
            next.outcome.counts.commits += 1;
            (done, in_chunk) = (next.clone(), 0);
        }
    }
    let file = case.has(Stage::File).then_some(done.file);
    (Outcome { file, is_complete: true, ..done.outcome }, done.sent)
}

/// The items that a stage takes, which are not those for which `recover` has stood in.
fn taken(case: &Case, group: &[Record], stage: Stage) -> Vec<u32> {
    let recovered = group.iter().find(|record| case.recovered(record) == Some(stage));
    let takes_slices =
        stage.phase() == Phase::Write && (stage != Stage::Service || case.service_takes_slices);
    if !case.has(stage) || (recovered.is_some() && takes_slices) {
        return Vec::new();
    }
    let of = |record: &Record| {
        let is_recovered = recovered.is_some_and(|own| own.number == record.number);
        record.items().take(record.parts as usize - usize::from(is_recovered))
    };
    group.iter().flat_map(of).collect()
}

impl Progress {
    fn has_duplicate(&self, case: &Case, group: &[Record]) -> bool {
        let mut stored = self.outcome.rows.items.clone();
        // The table stops at the first item that fails.
        let last = group.iter().position(|record| {
            record.lasting_failure().is_some_and(|(stage, _)| stage == Stage::Table)
        });
        let mut items =
            group[..last.map_or(group.len(), |last| last + 1)].iter().flat_map(Record::items);
        case.has(Stage::Table)
            && items.any(|item| {
                stored.push(item);
                stored.iter().filter(|own| **own == item).count() > 1
            })
    }

    fn skip(&mut self, case: &Case, group: &[Record], phase: Phase) {
        let (Outcome { counts, rejects, rows, .. }, size) = (&mut self.outcome, group.len() as u64);
        counts.read += if phase == Phase::Read { 0 } else { size };
        *match phase {
            Phase::Read => &mut counts.read_skips,
            Phase::Process => &mut counts.process_skips,
            Phase::Write => &mut counts.write_skips,
        } += size;
        rejects
            .extend(group.iter().map(|record| (record.number, phase, record.number.to_string())));
        rows.audit.extend(case.listens.then_some(group[0].number));
    }

    fn write(&mut self, case: &Case, group: &[Record]) {
        let Outcome { counts, rows, resolved, topic, tally, .. } = &mut self.outcome;
        let (size, is_resolved) = (group.len() as u64, group[0].is_resolved());
        let is_filtered = is_resolved || group.iter().all(|record| record.parts == 0);
        counts.read += size;
        *(if is_filtered { &mut counts.filtered } else { &mut counts.written }) += size;
        if is_resolved {
            return;
        }
        resolved.extend(group.iter().filter_map(|record| Some(record.replays?.0)));
        let taken = |stage| taken(case, group, stage);
        taken(Stage::Split).into_iter().filter(|_| case.tallies).for_each(|item| add(tally, item));
        let is_stored = !taken(Stage::Table).is_empty();
        for item in taken(Stage::Scan) {
            add(&mut self.scanned, item);
            rows.scanned.extend(is_stored.then_some(self.scanned));
        }
        rows.side.extend(taken(Stage::Book));
        rows.items.extend(taken(Stage::Table));
        topic.extend(taken(Stage::Topic));
        self.file.extend(taken(Stage::File));
        self.sent.extend(taken(Stage::Service));
    }
}
