//! Finds the header. The struct's own fields tell which line it is, and what separates it.

use super::split::Splitter;
use serde::{
    Deserializer,
    de::{self, DeserializeOwned, Visitor},
};
use std::borrow::Cow;

const SEPARATORS: &[u8] = b",;\t|";

/// How far down the header may stand.
const LINES_SEARCHED: usize = 100;
pub const BYTES_SEARCHED: usize = 64 * 1024;

/// What a type wants of a file.
pub enum Wanted {
    Fields(&'static [&'static str]),
    /// A map, or a struct with `#[serde(flatten)]`.
    AnyColumns,
}

pub fn wanted_by<T: DeserializeOwned>() -> Option<Wanted> {
    let mut wanted = None;
    T::deserialize(Probe(&mut wanted)).ok();
    wanted
}

struct Probe<'a>(&'a mut Option<Wanted>);

impl<'de> Deserializer<'de> for Probe<'_> {
    type Error = de::value::Error;

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Self::Error> {
        Err(de::Error::custom("only probing"))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Self::Error> {
        *self.0 = Some(Wanted::AnyColumns);
        self.deserialize_any(visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Self::Error> {
        *self.0 = Some(Wanted::Fields(fields));
        self.deserialize_any(visitor)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option
        unit unit_struct newtype_struct seq tuple tuple_struct enum identifier ignored_any
    }
}

/// A column that the struct reads.
pub struct Column {
    pub field: Cow<'static, str>,
    pub index: usize,
}

pub struct Header {
    pub separator: u8,
    /// The length of the text up to and with the header's line.
    pub length: usize,
    pub names: Vec<String>,
    /// Its line, without the break.
    pub text: String,
    /// Whether a space follows each separator, which is then no part of a value.
    pub is_padded: bool,
    pub columns: Vec<Column>,
}

impl Header {
    /// Picks the first of the lines and separators that give the most of the struct's fields.
    pub fn find(text: &[u8], wanted: &Wanted, separator: Option<u8>) -> Result<Self, String> {
        let is_break = |byte: &u8| matches!(byte, b'\n' | b'\r');
        let line_starts = (0..text.len())
            .filter(|&at| !is_break(&text[at]) && (at == 0 || is_break(&text[at - 1])));
        let lines = if let Wanted::AnyColumns = wanted { 1 } else { LINES_SEARCHED };
        let separators = separator.as_ref().map_or(SEPARATORS, std::slice::from_ref);
        let mut splitters: Vec<_> =
            separators.iter().map(|&separator| (separator, Splitter::new(separator))).collect();
        let mut best: Option<Self> = None;
        for start in line_starts.take(lines) {
            for (separator, splitter) in &mut splitters {
                let length = start + splitter.split(&text[start..], true).unwrap_or(0);
                let names: Vec<_> = splitter
                    .fields()
                    .map(|name| String::from_utf8_lossy(name).trim().to_owned())
                    .collect();
                let columns = match_columns(&names, wanted);
                if best.as_ref().is_none_or(|best| columns.len() > best.columns.len()) {
                    let line = String::from_utf8_lossy(&text[start..length])
                        .trim_end_matches(['\r', '\n'])
                        .to_owned();
                    let is_padded = names.len() > 1
                        && splitter.fields().skip(1).all(|name| name.starts_with(b" "));
                    best = Some(Self {
                        separator: *separator,
                        length,
                        names,
                        text: line,
                        is_padded,
                        columns,
                    });
                }
            }
            if matches!((wanted, &best), (Wanted::Fields(fields), Some(best)) if best.columns.len() >= fields.len())
            {
                break;
            }
        }
        let header = best.ok_or("it is empty, and has not even a header")?;
        header.check(if let Wanted::Fields(fields) = wanted { fields } else { &[] })?;
        Ok(header)
    }

    fn check(&self, fields: &[&str]) -> Result<(), String> {
        if self.columns.is_empty() {
            return Err(format!(
                "no line near its top names any of the columns {}; \
                 add a header, or set the option `separator` if it has an unusual one",
                fields.join(", ")
            ));
        }
        let is_read = |field: &str| self.columns.iter().any(|column| column.field == field);
        for (index, name) in self.names.iter().enumerate() {
            if let Some(column) = self.columns.iter().find(|column| column.index == index) {
                if self
                    .columns
                    .iter()
                    .any(|other| other.field == column.field && other.index != index)
                {
                    return Err(format!(
                        "its header has the column `{name}` twice; remove or rename one"
                    ));
                }
            // An optional field would otherwise lose its whole column to a typo.
            } else if let Some(field) =
                fields.iter().find(|field| !is_read(field) && is_near(name, field))
            {
                return Err(format!(
                    "its header has no column `{field}`, but it has `{name}`; rename that"
                ));
            }
        }
        Ok(())
    }

    pub fn lacks(&self, field: &str) -> String {
        format!(
            "the header has no column `{field}`, only {}; add or rename one",
            self.names.join(", ")
        )
    }
}

fn match_columns(names: &[String], wanted: &Wanted) -> Vec<Column> {
    let field_for = |name: &String| match wanted {
        Wanted::AnyColumns => (!name.is_empty()).then(|| Cow::Owned(name.clone())),
        Wanted::Fields(fields) => {
            let exact = fields.iter().find(|field| **field == name);
            let plain_name = plain(name);
            let similar = || {
                fields.iter().find(|field| {
                    !plain_name.is_empty()
                        && plain(field) == plain_name
                        && !names.iter().any(|other| other == **field)
                })
            };
            exact.or_else(similar).map(|field| Cow::Borrowed(*field))
        }
    };
    let columns = names
        .iter()
        .enumerate()
        .map(|(index, name)| Some(Column { field: field_for(name)?, index }));
    columns.flatten().collect()
}

/// `tradedon` for `Traded On`, `traded_on` and `tradedOn`.
fn plain(name: &str) -> String {
    name.chars().filter(|letter| letter.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// One slip of the hand apart. Short names and numbered ones are too alike by nature.
fn is_near(name: &str, field: &str) -> bool {
    let (name, field) = (plain(name), plain(field));
    let is_numbered = |name: &str| name.ends_with(|last: char| last.is_ascii_digit());
    field.len() >= 4
        && !is_numbered(&name)
        && !is_numbered(&field)
        && name.get(..1) == field.get(..1)
        && strsim::osa_distance(&name, &field) <= 1
}
