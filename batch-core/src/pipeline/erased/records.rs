//! The raw records of a chunk, kept for its rejects.

use crate::row::Rows;
use std::{borrow::Cow, collections::HashMap, sync::Arc};

/// A chunk's records as they are in the input, with the line and the source of each.
#[derive(Default)]
pub struct Records {
    pub(super) raw: Vec<u8>,
    pub(super) ends_and_lines: Vec<(usize, Option<u64>)>,
    /// The reject id of each record. Only a replay has reject ids.
    pub(super) reject_ids: HashMap<usize, String>,
    /// For each part of the input, such as a file: the index of its first record, and its name.
    sources: Vec<(usize, Arc<str>)>,
    /// For each record that was kept as a row instead of bytes: its batch of rows, and its index in that batch.
    rows: Vec<Option<(Arc<Rows>, usize)>>,
    /// The size of the records that are not in `raw`.
    pub(super) other_bytes: usize,
    /// How many chunks share the step's memory.
    chunks: usize,
}

impl Records {
    /// Empty records for one of a step's chunks, of which there are this many.
    pub fn for_one_of(chunks: usize) -> Self {
        Self { chunks, ..Self::default() }
    }

    pub fn len(&self) -> usize {
        self.ends_and_lines.len()
    }

    pub fn line(&self, record: usize) -> Option<u64> {
        self.ends_and_lines.get(record)?.1
    }

    pub fn raw(&self, record: usize) -> Cow<'_, [u8]> {
        match self.rows.get(record) {
            Some(Some((rows, index))) => rows.row(*index).to_json().into_bytes().into(),
            _ => self.bytes(record).into(),
        }
    }

    fn bytes(&self, record: usize) -> &[u8] {
        let start = record.checked_sub(1).map_or(0, |before| self.ends_and_lines[before].0);
        &self.raw[start..self.ends_and_lines[record].0]
    }

    pub fn reject_id(&self, record: usize) -> Option<&str> {
        self.reject_ids.get(&record).map(String::as_str)
    }

    pub fn source(&self, record: usize) -> Option<&Arc<str>> {
        let started = self.sources.partition_point(|(first, _)| *first <= record);
        Some(&self.sources[..started].last()?.1)
    }

    pub(super) fn note_source(&mut self, record: usize, source: Arc<str>) {
        if self.sources.last().is_none_or(|(_, last)| !Arc::ptr_eq(last, &source)) {
            self.sources.push((record, source));
        }
    }

    pub(super) fn note_row(&mut self, record: usize, (rows, index): (Arc<Rows>, usize)) {
        self.other_bytes += rows.row(index).size();
        self.rows.resize(record, None);
        self.rows.push(Some((rows, index)));
    }

    /// Whether the chunk must end, however few records it has.
    #[inline]
    pub fn are_too_large(&self) -> bool {
        let bytes = self.raw.len() + self.other_bytes;
        bytes > LARGEST_CHUNK
            || bytes.saturating_sub(self.len() * SMALL_RECORD) * self.chunks > ALL_CHUNKS
    }

    /// Moves the last record to the end of `other`.
    pub fn pass_last(&mut self, other: &mut Self) {
        let Some(last) = self.len().checked_sub(1) else { return };
        if let Some(source) = self.source(last) {
            other.note_source(other.len(), source.clone());
        }
        other
            .reject_ids
            .extend(self.reject_ids.remove(&last).map(|reject_id| (other.len(), reject_id)));
        if let Some(row) = self.rows.get_mut(last).and_then(Option::take) {
            other.note_row(other.len(), row);
        }
        other.raw.extend_from_slice(self.bytes(last));
        other.ends_and_lines.push((other.raw.len(), self.line(last)));
        self.raw.truncate(self.raw.len() - self.bytes(last).len());
        self.ends_and_lines.pop();
    }

    pub fn clear(&mut self) {
        self.reject_ids.clear();
        self.sources.clear();
        self.rows.clear();
        self.other_bytes = 0;
        self.raw.clear();
        self.ends_and_lines.clear();
    }
}

/// How many bytes the records of all a step's chunks may have together. Their items, and what the stages make of them,
/// take about three times as much again.
const ALL_CHUNKS: usize = 18 << 20;

/// This much of each record does not count towards [`ALL_CHUNKS`], so that a step gets the large chunks that it asks for.
const SMALL_RECORD: usize = 1 << 10;

const LARGEST_CHUNK: usize = 64 << 20;
