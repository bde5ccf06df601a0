//! Makes one item of consecutive records, for `.group(..)` and `.group_from(..)`.

use super::{chunk::Chunk, host::RecordFilter};
use crate::pipeline::{Grouper, erased::Entry};

#[derive(Clone, Copy)]
pub struct Grouping<'a> {
    pub grouper: &'a Grouper,
    pub filter: Option<&'a dyn RecordFilter>,
}

impl Grouping<'_> {
    /// Whether this record, which is the last that was read, starts a group.
    pub fn last_starts_group(self, chunk: &Chunk, record: usize) -> bool {
        let entries = chunk.outputs[0].entries();
        entries.last().is_some_and(|last| last.record == record)
            && self.starts_group(chunk, entries.len() - 1)
    }

    /// Whether an item starts a group. `index` is the item's index among the reader's entries.
    fn starts_group(self, chunk: &Chunk, index: usize) -> bool {
        let (output, entries) = (&chunk.outputs[0], chunk.outputs[0].entries());
        let entry = entries[index];
        let before = index
            .checked_sub(1)
            .map(|before| entries[before])
            .filter(|before| before.record + 1 == entry.record);
        self.filter.is_some_and(|filter| filter.starts_group(&chunk.records, entry.record))
            || (self.grouper.starts)(&*output.items, before.map(|before| before.item), entry.item)
    }

    /// Moves the reader's items into groups, which are the chunk's output 1.
    /// From here on a group's first record stands for all of its records.
    pub fn group(self, chunk: &mut Chunk) {
        if chunk.len() == 0 {
            return;
        }
        // Each group's first record, and how many of its records have items.
        let mut groups = vec![(0, 0)];
        for (index, entry) in chunk.outputs[0].entries().iter().enumerate() {
            if entry.record > 0 && self.starts_group(chunk, index) {
                groups.push((entry.record, 0));
            }
            groups.last_mut().into_iter().for_each(|(_, items)| *items += 1);
        }
        let (leaders, sizes): (Vec<_>, Vec<_>) = groups.into_iter().unzip();
        let mark = chunk.start_output(1, &[]);
        let (read, grouped) = chunk.outputs.split_at_mut(1);
        let output = grouped[0].buffer();
        (self.grouper.collect)(&mut *read[0].items, &sizes, output.items);
        output
            .entries
            .extend(leaders.iter().enumerate().map(|(item, &record)| Entry { item, record }));
        grouped[0].index_since(mark);
        chunk.set_groups(&leaders);
    }
}
