//! Reads the elements of a JSON array without loading the whole file.

use super::{direct, extent};
use crate::{
    FileReader, Text,
    dialect::Dialect,
    error::{Flaw, Problem, needs, quoted},
    read::{
        input::Input,
        records::CUT_SHORT,
        syntax::{Cut, Parses, Syntax},
    },
    value::names::are_alike,
};
use batch_core::{BoxError, Position};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::path::Path;

/// Reads the elements of a JSON array, one at a time. A number that is read into a decimal keeps every digit.
pub fn json<T: DeserializeOwned>(path: impl AsRef<Path>) -> FileReader<Text<JsonArray, T>> {
    FileReader::new(path, Text::new(JsonArray::default()))
}

/// The syntax that [`json()`] reads.
#[derive(Default, Serialize, Deserialize)]
pub struct JsonArray {
    stage: Stage,
    is_in_object: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
enum Stage {
    #[default]
    Top,
    /// Inside the object that contains the array, before the array's key.
    BeforeArray,
    BeforeElement,
    AfterElement,
    AfterArray,
    Done,
    /// In a replay, whose values are not inside an array.
    Replay,
}

impl<T> FileReader<Text<JsonArray, T>> {
    /// Reads the array under this key, if the file is an object.
    pub fn element(self, key: &str) -> Self {
        self.set("element", key)
    }
}

impl Syntax for JsonArray {
    const HAS_LINES: bool = false;

    fn start(&mut self, _: &mut Input, dialect: &Dialect) -> Result<usize, BoxError> {
        *self = Self {
            stage: if dialect.is_replay { Stage::Replay } else { Stage::Top },
            is_in_object: false,
        };
        Ok(0)
    }

    #[inline]
    fn cut(&mut self, text: &[u8], _: bool, dialect: &Dialect) -> Result<Cut, Flaw> {
        let blanks = text.len() - text.trim_ascii_start().len();
        self.stage = match (self.stage, text[0]) {
            _ if blanks > 0 => return Ok(Cut::Gap(blanks)),
            (Stage::Top, b'[') | (Stage::AfterElement, b',') => Stage::BeforeElement,
            (Stage::BeforeElement | Stage::AfterElement, b']') if self.is_in_object => {
                Stage::AfterArray
            }
            (Stage::BeforeElement | Stage::AfterElement, b']') | (Stage::AfterArray, b'}') => {
                Stage::Done
            }
            (Stage::BeforeElement | Stage::Replay, first) if !b",]}".contains(&first) => {
                let Some(length) = extent(text, dialect)? else { return Ok(Cut::More) };
                if self.stage == Stage::BeforeElement {
                    self.stage = Stage::AfterElement;
                }
                return Ok(Cut::Record { length, taken: length });
            }
            (Stage::Top, b'{') => {
                self.is_in_object = true;
                Stage::BeforeArray
            }
            (Stage::BeforeArray | Stage::AfterArray, b',') => self.stage,
            (Stage::BeforeArray | Stage::AfterArray, b'"') => {
                return self.pass_member(text, dialect);
            }
            (stage, _) => return Err(unexpected(stage, text, dialect)),
        };
        Ok(Cut::Gap(1))
    }

    fn finish(&self, _: &Dialect) -> Result<(), Flaw> {
        match self.stage {
            Stage::Done | Stage::Replay => Ok(()),
            Stage::Top => {
                Err(Problem::File("the file is empty, and has not even `[]`".to_owned()).into())
            }
            _ => Err(Problem::File(CUT_SHORT.to_owned()).into()),
        }
    }

    fn state(&self) -> Result<Position, BoxError> {
        Position::of(self)
    }

    fn restore(&mut self, state: &Position) -> Result<(), BoxError> {
        *self = state.parse()?;
        Ok(())
    }
}

impl JsonArray {
    /// Enters the array, or passes over another member of the object around it.
    fn pass_member(&mut self, text: &[u8], dialect: &Dialect) -> Result<Cut, Flaw> {
        let Some(length) = extent(text, dialect)? else { return Ok(Cut::More) };
        let key = String::from_utf8_lossy(&text[1..length - 1]);
        let value = match text[length..].trim_ascii_start() {
            [b':', value @ ..] => value.trim_ascii_start(),
            [] => return Ok(Cut::More),
            other => return Err(unexpected(Stage::AfterArray, other, dialect)),
        };
        let start = text.len() - value.len();
        match (&dialect.element, self.stage) {
            (None, _) if value.starts_with(b"[") => {
                let message = format!(
                    "the file is an object, with an array under {}; set the option element",
                    quoted(&key)
                );
                Err(needs(message, &[&format!("element={key}")]).into())
            }
            (Some(wanted), stage)
                if value.starts_with(b"[") && (*wanted == key || are_alike(&key, wanted)) =>
            {
                if stage == Stage::AfterArray {
                    return Err(
                        Problem::File(format!("the file has {} twice", quoted(&key))).into()
                    );
                }
                self.stage = Stage::BeforeElement;
                Ok(Cut::Gap(start + 1))
            }
            _ => Ok(extent(value, dialect)?.map_or(Cut::More, |length| Cut::Gap(start + length))),
        }
    }
}

#[cold]
fn unexpected(stage: Stage, text: &[u8], dialect: &Dialect) -> Flaw {
    let line =
        text[..text.len().min(40)].split(|byte| b"\r\n".contains(byte)).next().unwrap_or_default();
    let found = quoted(&String::from_utf8_lossy(line));
    let message = match (stage, &dialect.element) {
        (Stage::Top, _) => format!("the file starts with {found}, and JSON would start with `[`"),
        (Stage::BeforeArray, Some(key)) if text[0] == b'}' => {
            format!("the file has no array under {key:?}")
        }
        (Stage::BeforeArray, None) if text[0] == b'}' => {
            "the file is no array; if it has an object a line, read it with `json_lines`".to_owned()
        }
        (Stage::AfterElement, _) => {
            format!("a comma or `]` should follow the last element, and {found} does")
        }
        (Stage::Done, _) => format!("{found} follows the end of the JSON; remove it"),
        _ => format!("{found} is not valid JSON here"),
    };
    Problem::File(message).into()
}

impl<T: DeserializeOwned> Parses<T> for JsonArray {
    /// Invalid JSON fails the step if the element is an array or has a nested object, because a misplaced bracket or
    /// quote may have joined several elements. Other invalid elements can be skipped.
    #[inline]
    fn parse(&mut self, record: &[u8], dialect: &Dialect) -> Result<T, Flaw> {
        direct::parse(dialect.text(record)?, dialect).map_err(|flaw| match *flaw.0 {
            Problem::File(invalid)
                if memchr::memchr(b'{', &record[1..]).is_none() && record[0] != b'[' =>
            {
                Problem::Layout(invalid).into()
            }
            _ => flaw,
        })
    }
}
