//! Lets the fuzzers run a reader over bytes in memory, without a step.

use super::{
    FileReader, Text,
    input::Input,
    records::{Next, Records},
    syntax::Parses,
};
use crate::dialect::Dialect;
use std::io::{self, Read};

/// A reader that returns a limited number of bytes for each call, as a pipe may.
struct Dribble(io::Cursor<Vec<u8>>, usize);

impl Read for Dribble {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = buffer.len().min(self.1);
        self.0.read(&mut buffer[..length])
    }
}

impl<S: Parses<T>, T> FileReader<Text<S, T>> {
    /// Returns each record's line and item, and whether the end was reached with every byte consumed.
    #[doc(hidden)]
    pub fn read_bytes(mut self, bytes: &[u8], at_once: usize) -> (Vec<(u64, Option<T>)>, bool) {
        let mut items = Vec::new();
        let read = || {
            let mut dialect = Dialect::of(self.in_code).ok()?;
            let bytes = Box::new(Dribble(io::Cursor::new(bytes.to_vec()), at_once));
            let mut input =
                Input::over(bytes, &self.path, dialect.encoding, S::DECLARATION).ok()?;
            dialect.is_transcoded = input.encoding != encoding_rs::UTF_8;
            let header = self.part.syntax.start(&mut input, &dialect).ok()?;
            let mut records =
                Records { syntax: &mut self.part.syntax, input: &mut input, dialect: &dialect };
            records.consume(header);
            while let Next::Record(span) = records.next(false).ok()? {
                let text = &records.input.unread()[..span.length];
                match records
                    .syntax
                    .parse(text, &dialect)
                    .map_err(|flaw| flaw.in_record(None, text))
                {
                    Err(crate::ReadError::Input(_)) => return None,
                    item => items.push((records.input.line(), item.ok())),
                }
                records.consume_record(span, records.syntax.is_one_line(records.text(span)));
                // Save and restore the syntax's state, as a restart at this record would.
                records.syntax.restore(&records.syntax.state().ok()?).ok()?;
            }
            Some(input.unread().is_empty())
        };
        let is_complete = read() == Some(true);
        (items, is_complete)
    }
}
