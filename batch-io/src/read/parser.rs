//! Parses a chunk's records on a worker's thread.

use super::{
    Committed,
    syntax::{Cut, Parses},
};
use crate::{
    dialect::{Dialect, Seen},
    error::Problem,
};
use batch_core::{__private::locked, BoxError, Parser, Position};
use std::sync::{Arc, Mutex};

/// What the parsers of all chunks so far have observed about dates and numbers.
pub type SeenSoFar = Arc<Mutex<Seen>>;

pub struct Detached<S> {
    pub syntax: S,
    pub dialect: Dialect,
    pub so_far: SeenSoFar,
    /// A buffer for the record with a line break added, as the syntax would see it in a file.
    pub line: Vec<u8>,
}

impl<S: Parses<T>, T> Parser<T> for Detached<S> {
    fn parse(&mut self, record: &[u8], line: Option<u64>) -> Result<T, BoxError> {
        self.line.clear();
        self.line.extend_from_slice(record);
        self.line.push(b'\n');
        let parsed = self.syntax.cut(&self.line, true, &self.dialect).and_then(|cut| match cut {
            Cut::Record { .. } => self.syntax.parse(record, &self.dialect),
            _ => Err(Problem::File("the record is not whole".to_owned()).into()),
        });
        parsed.map_err(|flaw| flaw.in_record(line, record).into())
    }

    fn amend(&self, end: &mut Position) -> Result<(), BoxError> {
        let (mut so_far, mut committed) = (locked(&self.so_far), end.parse::<Committed>()?);
        so_far.add(self.dialect.seen.get());
        committed.dialect.seen.add(*so_far);
        Position::of(&committed).map(|amended| *end = amended)
    }
}
