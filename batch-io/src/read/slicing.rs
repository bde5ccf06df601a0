//! Cuts one text file into slices of whole records, for partitions.

use super::{
    FileReader, Text,
    input::Input,
    records::{Next, Records},
    slices::{Edge, Slice, Whole, lines_consumed, quoting, stamp, unsliceable},
    syntax::{LineSyntax, Parses},
};
use crate::{dialect::Dialect, error::shown};
use batch_core::{BoxError, Context, Partitioner, Position, Reader, storage::pattern_of};

/// The partitioner that [`FileReader::slices`] returns.
#[must_use]
pub struct Slices<S, T> {
    reader: FileReader<Text<S, T>>,
    grid: usize,
}

impl<S: LineSyntax + Parses<T>, T> FileReader<Text<S, T>> {
    /// Cuts the reader's file into at most `grid` slices of about equal size. Each slice has only whole records.
    pub fn slices(self, grid: usize) -> Slices<S, T> {
        Slices { reader: self, grid }
    }

    /// Reads only this slice. Rejects keep the line numbers that they have in the whole file.
    pub fn slice(mut self, slice: &Slice) -> Self {
        self.in_code.extend(slice.file.options.clone());
        self.part.slice = Some(slice.clone());
        self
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

    /// Refuses a change in a completed slice, because the changed records would never be read.
    async fn verify(
        mut self,
        keys: &[(Slice, Option<Position>)],
        context: &Context<'_>,
    ) -> Result<(), BoxError> {
        for (slice, end) in keys {
            // A missing file is not reported here, since the unfinished slices will report it.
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
