//! Cuts one text file into slices of whole records, for partitions.
//!
//! A slice's ends are lines. Their offsets hold while the file is untouched; after a repair they are found again.

use super::{
    Dialect, FileReader, Text,
    dialect::Options,
    input::Input,
    records::{Next, Records},
    syntax::{Cut, LineSyntax, Parses, Syntax},
};
use crate::{
    Lines,
    error::{cannot, shown},
};
use batch_core::{
    BoxError, Context, Partitioner, Position, Reader,
    fault::{Fatal, Refusal},
    storage::{self, pattern_of},
    store::Digest,
};
use serde::{Deserialize, Serialize};
use std::{path::Path, time::SystemTime};

/// How much of a line tells it from others.
const ANCHOR: usize = 4096;

/// A part of a file. [`FileReader::slice`] reads it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Slice {
    /// `None` at the file's own start and end.
    from: Option<Edge>,
    to: Option<Edge>,
    file: Whole,
}

/// The start of a record.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Edge {
    offset: u64,
    line: u64,
    /// A hash of its line and one of the next, of which a repair may change one.
    anchors: [String; 2],
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Whole {
    stamp: (u64, SystemTime),
    /// Those that it was cut with, which each partition then has too. Offsets are in text of that encoding.
    options: Options,
    encoding: String,
    quoting: Quoting,
    length: u64,
    lines: u64,
    /// Its first record, by which another instance knows a copy of it, also a repaired one.
    first: Option<Edge>,
    /// Of its bytes, for the instance's record.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    hash: Option<String>,
}

/// The partitioner that [`FileReader::slices`] returns.
#[must_use]
pub struct Slices<S, T> {
    reader: FileReader<Text<S, T>>,
    grid: usize,
}

impl<S: LineSyntax + Parses<T>, T> FileReader<Text<S, T>> {
    /// Cuts its file into at most `grid` slices of about one size, each of whole records.
    pub fn slices(self, grid: usize) -> Slices<S, T> {
        Slices { reader: self, grid }
    }

    /// Reads only this slice. Its rejects have their lines in the whole file.
    pub fn slice(mut self, slice: &Slice) -> Self {
        self.in_code.extend(slice.file.options.clone());
        self.part.slice = Some(slice.clone());
        self
    }
}

pub fn unsliceable(what: &str) -> BoxError {
    Fatal(format!("{what} cannot be read in slices; partition by `files(..)`, or use `workers`"))
        .into()
}

/// What decides whether a line break ends a record: the quote, the escape and the separator.
type Quoting = (Option<u8>, Option<u8>, Option<String>);

fn quoting(dialect: &Dialect) -> Quoting {
    (dialect.quote, dialect.escape, dialect.separator.clone())
}

fn stamp(path: &Path) -> Result<(u64, SystemTime), BoxError> {
    let file = storage::read(path).map_err(|error| cannot("open", path, error))?;
    let stamp = file.stamp().unwrap_or_default();
    Ok((stamp.length, stamp.modified()))
}

/// The lines so far, whether or not the last has its break.
fn lines_consumed(input: &Input) -> u64 {
    input.line() - u64::from(input.ends_with_break())
}

impl Edge {
    fn here(input: &mut Input) -> Result<Self, BoxError> {
        let (offset, line) = (input.offset(), input.line());
        let text = input.at_least(ANCHOR)?;
        let mut text = &text[..text.len().min(ANCHOR)];
        let anchors = [(); 2].map(|()| {
            let Cut::Record { length, taken } = Cut::line(text, true) else { return String::new() };
            // ASCII alone is the same in another encoding.
            let plain: Vec<_> =
                text[..length].iter().copied().filter(u8::is_ascii).take(ANCHOR / 16).collect();
            let hash = if plain.is_empty() { String::new() } else { Digest::of(&plain) };
            text = &text[taken..];
            hash
        });
        Ok(Self { offset, line, anchors })
    }

    fn is_like(&self, other: &Self) -> bool {
        self.anchors.iter().zip(&other.anchors).any(|(own, other)| own == other && !own.is_empty())
    }
}

impl<S: LineSyntax + Parses<T>, T: Send + 'static> Partitioner for Slices<S, T> {
    type Key = Slice;
    const SHARES_A_FILE: bool = true;

    async fn keys(self, context: &Context<'_>) -> Result<Vec<Slice>, BoxError> {
        if self.reader.is_pipe() || pattern_of(&self.reader.path).is_some() {
            return Err(unsliceable("a pipe or a pattern"));
        }
        let FileReader { path, in_code, part: mut text, .. } = self.reader;
        let (mut dialect, grid) =
            (Dialect::settle(&in_code, Default::default(), context)?, context.grid(self.grid));
        let (stamp, mut input) =
            (stamp(&path)?, Input::open(&path, dialect.encoding, S::DECLARATION)?);
        dialect.is_transcoded = input.encoding != encoding_rs::UTF_8;
        text.pass_header(&mut input, &dialect)
            .map_err(|problem| super::text::of_header(problem, &path))?;

        let mut records =
            Records { syntax: &mut text.syntax, input: &mut input, dialect: &dialect };
        let (mut edges, mut next_look) = (vec![None], 0);
        let mut first = None;
        let step = (stamp.0 / grid as u64 / 256).max(1);
        loop {
            let line = records.input.line();
            let next = records
                .next(false)
                .map_err(|error| Box::new(At(format!("{}:{line}", shown(&path)), error)))?;
            let Next::Record(span) = next else { break };
            if first.is_none() {
                first = Some(Edge::here(records.input)?);
            } else if records.input.offset() >= next_look {
                next_look = records.input.offset() + step;
                if edges.len() < grid
                    && records.input.progress().unwrap_or(0.0) * grid as f64 >= edges.len() as f64
                {
                    edges.push(Some(Edge::here(records.input)?));
                }
            }
            records.consume_record(span, records.syntax.is_one_line(records.text(span)));
        }
        edges.push(None);
        let file = Whole {
            stamp,
            options: context.settings().clone(),
            encoding: input.encoding.name().to_owned(),
            quoting: quoting(&dialect),
            length: input.offset(),
            lines: lines_consumed(&input),
            first,
            hash: input.file().and_then(|file| file.hash),
        };
        Ok(edges
            .windows(2)
            .map(|ends| Slice { from: ends[0].clone(), to: ends[1].clone(), file: file.clone() })
            .collect())
    }

    /// A repair in a slice that has completed would never be read.
    async fn verify(
        mut self,
        keys: &[(Slice, Option<Position>)],
        context: &Context<'_>,
    ) -> Result<(), BoxError> {
        for (slice, end) in keys {
            // The unfinished slices say so if the file is gone.
            if end.is_some() && stamp(&self.reader.path).is_ok_and(|now| now != slice.file.stamp) {
                self.reader = self.reader.slice(slice);
                self.reader.open(end.as_ref(), context).await?;
            }
        }
        Ok(())
    }

    fn repeats(own: &[Slice], other: &[Slice]) -> bool {
        let [own, other] = [own, other].map(|slices| slices.first()?.file.first.as_ref());
        own.zip(other).is_some_and(|(own, other)| own.is_like(other))
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct At(String, #[source] crate::ReadError);

impl Slice {
    /// Leaves only the slice in an input that has passed its header.
    pub(super) fn narrow(
        &self,
        input: &mut Input,
        path: &Path,
        dialect: &Dialect,
    ) -> Result<(), BoxError> {
        if dialect.quote.is_some() && quoting(dialect) != self.file.quoting {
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
