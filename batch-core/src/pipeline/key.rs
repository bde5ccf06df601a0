//! The idempotency key, by which a writer recognises items that it is given again.

use super::items::Entry;
use crate::store::Digest;
use std::{cell::RefCell, fmt};

/// Identifies the items that a writer is given.
/// The key is the same when a retry or a restart gives the writer those items again.
///
/// A writer that cannot roll back takes `&IdempotencyKey` after its item or slice. The key is made of the instance, the
/// step, the writer and the records' numbers, so it is stable as long as the input keeps its order.
pub struct IdempotencyKey {
    writer: String,
    records_before: u64,
    items: RefCell<Vec<ItemId>>,
}

/// An item's place in a step's whole input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ItemId {
    /// The number of the item's record, from 1.
    pub record: u64,
    /// Which of that record's items it is, from 0.
    pub nth: usize,
}

impl IdempotencyKey {
    pub(crate) fn new(writer: String, records_before: u64) -> Self {
        Self { writer, records_before, items: RefCell::default() }
    }

    /// Makes this the key of `entries[range]`. The entries of one record must be adjacent.
    pub(crate) fn point_at(&self, entries: &[Entry], range: std::ops::Range<usize>) {
        let id = |index: usize| {
            let Entry { record, .. } = entries[index];
            let first = entries[..index].partition_point(|earlier| earlier.record != record);
            ItemId { record: self.records_before + record as u64 + 1, nth: index - first }
        };
        let mut items = self.items.borrow_mut();
        items.clear();
        items.extend(range.map(id));
    }

    /// The part that is the same for all of a writer's items.
    pub fn writer(&self) -> &str {
        &self.writer
    }

    /// The items that the key stands for, in order.
    pub fn items(&self) -> Vec<ItemId> {
        self.items.borrow().clone()
    }
}

/// 32 hexadecimal digits.
impl fmt::Display for IdempotencyKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut digest = Digest::default();
        digest.update(self.writer.as_bytes());
        for ItemId { record, nth } in &*self.items.borrow() {
            digest.update(&record.to_le_bytes());
            digest.update(&(*nth as u64).to_le_bytes());
        }
        f.write_str(&digest.hash())
    }
}
