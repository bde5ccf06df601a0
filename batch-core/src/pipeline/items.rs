//! A stage's items behind `dyn`, and the records that they come from.

use std::{any::Any, ops::Range};

/// A `Vec` of some type of item.
pub trait Items: Any + Send {
    fn at(&self, index: usize) -> &dyn Any;
    fn swap(&mut self, a: usize, b: usize);
    fn length(&self) -> usize;
    fn truncate(&mut self, length: usize);
    /// Moves the last item to the end of `other`.
    fn pass_last(&mut self, other: &mut dyn Items);
}

impl<T: Send + 'static> Items for Vec<T> {
    fn at(&self, index: usize) -> &dyn Any {
        &self[index]
    }

    fn swap(&mut self, a: usize, b: usize) {
        self.as_mut_slice().swap(a, b);
    }

    fn length(&self) -> usize {
        self.len()
    }

    fn truncate(&mut self, length: usize) {
        Vec::truncate(self, length);
    }

    fn pass_last(&mut self, other: &mut dyn Items) {
        typed_mut(other).extend(self.pop());
    }
}

pub const TYPES_MEET: &str = "the builder has checked that the stages' types meet";

pub fn typed<T: 'static>(items: &dyn Items) -> &[T] {
    (items as &dyn Any).downcast_ref::<Vec<T>>().expect(TYPES_MEET)
}

pub fn typed_mut<T: 'static>(items: &mut dyn Items) -> &mut Vec<T> {
    (items as &mut dyn Any).downcast_mut().expect(TYPES_MEET)
}

/// An item's index in its [`Items`], and its record's index in the chunk.
#[derive(Clone, Copy, Debug)]
pub struct Entry {
    pub item: usize,
    pub record: usize,
}

/// Swaps the entries' items into one contiguous range, or swaps them back if `together` is false. Returns that range.
///
/// `entries` must be sorted by item. Filtered and skipped items lie in the gaps between the entries' items.
pub fn gather(items: &mut dyn Items, entries: &[Entry], together: bool) -> Range<usize> {
    let start = entries.first().map_or(0, |first| first.item);
    let places = start..start + entries.len();
    let moves = places.clone().zip(entries).filter(|(place, entry)| *place != entry.item);
    let swap = |(place, entry): (usize, &Entry)| items.swap(place, entry.item);
    if together {
        moves.for_each(swap)
    } else {
        moves.rev().for_each(swap)
    }
    places
}

/// Where a stage puts what it returns.
pub struct OutputBuffer<'a> {
    pub items: &'a mut dyn Items,
    /// The stage's items from an earlier chunk.
    /// Dropping an old item just before creating a new item lets the allocator reuse the memory at once.
    pub stale: &'a mut dyn Items,
    pub entries: &'a mut Vec<Entry>,
}
