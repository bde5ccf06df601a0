//! A slice, which is a range of whole records in a text file, and how a reader finds that range.
//!
//! A slice starts and ends at the start of a line. The byte offsets are valid while the file is unchanged; after a
//! repair, they are found again from the line numbers.

use super::{
    input::Input,
    records::Records,
    syntax::{Cut, Lines, Syntax},
};
use crate::{
    dialect::{Dialect, Options},
    error::{cannot, shown},
};
use batch_core::{
    BoxError,
    fault::{Fatal, Refusal},
    storage::{self},
    store::Digest,
};
use serde::{Deserialize, Serialize};
use std::{path::Path, time::SystemTime};

/// How many bytes at a slice's boundary are inspected to recognize its lines.
const ANCHOR: usize = 4096;

/// A part of a file. [`FileReader::slice`](crate::FileReader::slice) reads it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Slice {
    /// The slice's boundaries. `None` is the start or the end of the file.
    pub(super) from: Option<Edge>,
    pub(super) to: Option<Edge>,
    pub(super) file: Whole,
}

/// A boundary between slices, which is the start of a record.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Edge {
    offset: u64,
    line: u64,
    /// The hashes of the line here and of the next line. One match is enough, since a repair may change either line.
    anchors: [String; 2],
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Whole {
    pub(super) stamp: (u64, SystemTime),
    /// The options that the file was sliced with, which each partition uses too. Offsets count bytes of the text after
    /// it is decoded from `encoding`.
    pub(super) options: Options,
    pub(super) encoding: String,
    pub(super) quoting: Quoting,
    pub(super) length: u64,
    pub(super) lines: u64,
    /// The file's first record, by which another instance recognizes a copy of the file, even a repaired copy.
    pub(super) first: Option<Edge>,
    /// The hash of the file's bytes, for the instance's record of its data.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) hash: Option<String>,
}

pub fn unsliceable(what: &str) -> BoxError {
    Fatal(format!("{what} cannot be read in slices; partition by `files(..)`, or use `workers`"))
        .into()
}

/// What decides whether a line break ends a record: the quote, the escape and the separator.
type Quoting = (Option<u8>, Option<u8>, Option<String>);

pub fn quoting(dialect: &Dialect) -> Quoting {
    (dialect.quote, dialect.escape, dialect.separator.clone())
}

pub fn stamp(path: &Path) -> Result<(u64, SystemTime), BoxError> {
    let file = storage::read(path).map_err(|error| cannot("open", path, error))?;
    let stamp = file.stamp().unwrap_or_default();
    Ok((stamp.length, stamp.modified()))
}

/// The number of lines consumed, whether or not the last line has a line break.
pub fn lines_consumed(input: &Input) -> u64 {
    input.line() - u64::from(input.ends_with_break())
}

impl Edge {
    pub fn here(input: &mut Input) -> Result<Self, BoxError> {
        let (offset, line) = (input.offset(), input.line());
        let text = input.at_least(ANCHOR)?;
        let mut text = &text[..text.len().min(ANCHOR)];
        let anchors = [(); 2].map(|()| {
            let Cut::Record { length, taken } = Cut::line(text, true) else { return String::new() };
            // Only ASCII bytes are hashed, since they stay the same if the file is saved in another encoding.
            let plain: Vec<_> =
                text[..length].iter().copied().filter(u8::is_ascii).take(ANCHOR / 16).collect();
            let hash = if plain.is_empty() { String::new() } else { Digest::of(&plain) };
            text = &text[taken..];
            hash
        });
        Ok(Self { offset, line, anchors })
    }

    pub fn is_like(&self, other: &Self) -> bool {
        self.anchors.iter().zip(&other.anchors).any(|(own, other)| own == other && !own.is_empty())
    }
}

impl Slice {
    /// Limits `input` to this slice. The file's header must have been consumed already.
    pub(super) fn narrow(
        &self,
        input: &mut Input,
        path: &Path,
        dialect: &Dialect,
    ) -> Result<(), BoxError> {
        if dialect.quote.or(dialect.escape).is_some() && quoting(dialect) != self.file.quoting {
            let problem = "was cut into slices with another quote, escape or separator, so a slice may start inside a field";
            return Err(Refusal(format!("{} {problem}", shown(path))).into());
        }
        let now = if stamp(path)? == self.file.stamp && input.encoding.name() == self.file.encoding
        {
            self.clone()
        } else {
            self.find_again(path, dialect)?
        };
        input.narrow(
            now.from.map(|edge| (edge.offset, edge.line)),
            now.to.map_or(now.file.length, |edge| edge.offset),
            now.file.hash,
        )
    }

    fn find_again(&self, path: &Path, dialect: &Dialect) -> Result<Self, BoxError> {
        let mut input = Input::open(path, dialect.encoding, Lines::DECLARATION)?;
        let (mut records, mut now, mut is_alike) =
            (Records { syntax: &mut Lines, input: &mut input, dialect }, self.clone(), true);
        while let Some(line) = records.line()? {
            let number = records.input.line();
            for edge in now.from.iter_mut().chain(&mut now.to).filter(|edge| edge.line == number) {
                let found = Edge::here(records.input)?;
                is_alike &= found.is_like(edge);
                *edge = found;
            }
            records.consume_record(line, true);
        }
        (now.file.length, now.file.hash) =
            (input.offset(), input.file().and_then(|file| file.hash));
        if is_alike && lines_consumed(&input) == self.file.lines {
            return Ok(now);
        }
        let problem = "no longer has its lines where they were when it was cut into slices\n\
                       Repair records in their places, and leave a line empty in place of removing it.";
        Err(Refusal(format!("{} {problem}", shown(path))).into())
    }
}
