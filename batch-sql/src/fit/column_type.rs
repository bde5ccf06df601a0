//! What a column can hold, in terms that every database shares.

#![cfg_attr(
    not(all(feature = "mysql", feature = "postgres")),
    allow(dead_code, reason = "each database has only some of the types")
)]

use super::number::{self, Size};
use sea_orm::{Value, sea_query::ArrayType};
use std::ops::RangeInclusive;

#[derive(Clone, Debug)]
pub enum ColumnType {
    Bool,
    Integer(RangeInclusive<i128>),
    Decimal(Option<Size>),
    /// MySQL's `float(7,2)` has a size.
    Float {
        is_single: bool,
        size: Option<Size>,
    },
    Text(Option<Length>, Padding),
    /// Bytes, with their length if the column pads them to it.
    Bytes(Option<usize>),
    Uuid {
        is_sent_as_text: bool,
    },
    /// An enum, or MySQL's set, whose value is a list of labels.
    Labels {
        all: Vec<String>,
        is_set: bool,
    },
    /// MySQL's own JSON type keeps a number as a 64-bit integer or float.
    Json {
        has_only_floats: bool,
    },
    /// A date or time, with the number of places that a second has.
    Temporal(Temporal, u32),
    Array(Box<Self>),
    /// A column of SQLite, with the number of decimal places that its declaration names.
    Affinity(Affinity, Option<i64>),
    /// A type that the server parses from text, such as an interval or a network address.
    Parsed,
    /// PostgreSQL's `"char"`, which sqlx reads as an `i8`.
    Byte,
    /// An interval with fewer fields or places than a plain one. The server would cut or round any other part.
    ShortInterval,
    /// A type of which nothing is known. Values are sent as they are.
    Other,
}

#[derive(Clone, Copy, Debug)]
pub enum Length {
    Characters(usize),
    Bytes(usize),
}

/// What a text column does about spaces at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Padding {
    None,
    /// It adds spaces up to its length, as PostgreSQL's `char(n)` does.
    Added,
    /// It removes them, as MySQL's `char(n)` does.
    Removed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Temporal {
    Date,
    Time,
    /// MySQL's `time`, which also holds negative times and more than 24 hours.
    Duration,
    /// A date and time without a zone.
    Timestamp,
    Instant,
}

/// How a column of SQLite converts values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Affinity {
    /// Converts nothing.
    Blob,
    /// Converts numbers to text.
    Text,
    /// Converts text that looks like a number to an integer or a float.
    Numeric,
    /// Converts integers, and text that looks like a number, to floats.
    Real,
}

impl Affinity {
    pub fn of(declared_type: &str) -> Self {
        let declared = declared_type.to_ascii_uppercase();
        let has = |words: &[&str]| words.iter().any(|word| declared.contains(word));
        match () {
            () if has(&["INT"]) => Self::Numeric,
            () if has(&["CHAR", "CLOB", "TEXT"]) => Self::Text,
            () if has(&["BLOB"]) || declared.is_empty() => Self::Blob,
            () if has(&["REAL", "FLOA", "DOUB"]) => Self::Real,
            () => Self::Numeric,
        }
    }
}

/// The numbers in a declared type's brackets, as in `numeric(10,2)`. The second is 0 if there is only one.
pub fn size_in(declared: &str) -> Option<Size> {
    let (inside, _) = declared.split_once('(')?.1.split_once(')')?;
    let (first, second) = inside.split_once(',').unwrap_or((inside, "0"));
    first.trim().parse().ok().zip(second.trim().parse().ok())
}

impl ColumnType {
    pub fn integer(bits: u32, is_signed: bool) -> Self {
        Self::Integer(if is_signed {
            -(1 << (bits - 1))..=(1 << (bits - 1)) - 1
        } else {
            0..=(1 << bits) - 1
        })
    }

    /// The NULL of the type that a value of the type `from` is sent as. `None` if the value keeps its type.
    pub(super) fn null(&self, from: &ArrayType) -> Option<Value> {
        Some(match self {
            Self::Integer(range) => number::in_type_for(range, None),
            // Text may have more digits than a `Decimal` holds, so it stays text.
            Self::Decimal(_) if number::is_number(from) => Value::Decimal(None),
            Self::Float { is_single: true, .. } => Value::Float(None),
            Self::Float { is_single: false, .. } => Value::Double(None),
            Self::Text(..) | Self::Labels { .. } | Self::Uuid { is_sent_as_text: true } => {
                Value::String(None)
            }
            Self::Bytes(_) => Value::Bytes(None),
            Self::Uuid { is_sent_as_text: false } => Value::Uuid(None),
            Self::Temporal(Temporal::Date, _) => Value::ChronoDate(None),
            Self::Temporal(Temporal::Time | Temporal::Duration, _) => Value::ChronoTime(None),
            Self::Temporal(Temporal::Timestamp, _) => Value::ChronoDateTime(None),
            Self::Temporal(Temporal::Instant, _) => Value::ChronoDateTimeUtc(None),
            _ => return None,
        })
    }
}
