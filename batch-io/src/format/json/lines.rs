//! Reads JSON Lines, in which each line is one JSON value.

use super::{direct, extent};
use crate::{
    FileReader, Text,
    dialect::Dialect,
    error::{Flaw, Problem},
    read::{
        input::Input,
        syntax::{Cut, LineSyntax, Parses, Syntax},
    },
    value::shape::Shape,
};
use batch_core::BoxError;
use serde::de::DeserializeOwned;
use std::path::Path;

/// Reads a JSON value from each line. A number that is read into a decimal keeps every digit.
pub fn json_lines<T: DeserializeOwned>(path: impl AsRef<Path>) -> FileReader<Text<JsonLines, T>> {
    let wants_objects = matches!(Shape::of::<T>(), Shape::Struct(_) | Shape::Map);
    FileReader::new(path, Text::new(JsonLines { wants_objects }))
}

/// The format of [`json_lines`] and [`to_json_lines`](crate::to_json_lines).
#[derive(Default)]
pub struct JsonLines {
    wants_objects: bool,
}

impl LineSyntax for JsonLines {}

impl Syntax for JsonLines {
    fn start(&mut self, input: &mut Input, _: &Dialect) -> Result<usize, BoxError> {
        match input.at_least(3)?.trim_ascii_start() {
            [b'[', ..] if self.wants_objects => {
                Err("it is one JSON array; save it with an object a line, or read it with `json`"
                    .into())
            }
            [b'{', b'\r' | b'\n', ..] => {
                Err("its objects are spread over lines; save it with an object a line".into())
            }
            _ => Ok(0),
        }
    }

    fn replica(&self, _: &Dialect) -> Option<Self> {
        Some(Self { ..*self })
    }

    #[inline]
    fn cut(&mut self, text: &[u8], is_all: bool, _: &Dialect) -> Result<Cut, Flaw> {
        Ok(Cut::filled_line(text, is_all))
    }
}

impl<T: DeserializeOwned> Parses<T> for JsonLines {
    #[inline]
    fn parse(&mut self, record: &[u8], dialect: &Dialect) -> Result<T, Flaw> {
        let record = record.trim_ascii();
        if record.len() > dialect.deepest_nesting
            && memchr::memchr2(b'{', b'[', &record[1..]).is_some()
        {
            extent(record, dialect)?;
        }
        direct::parse(dialect.text(record)?, dialect).map_err(|flaw| match *flaw.0 {
            Problem::File(invalid) => Problem::Layout(invalid).into(),
            _ => flaw,
        })
    }
}
