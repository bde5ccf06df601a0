//! The names and types of the columns of rows.

/// The columns of a batch of rows.
///
/// ```
/// use batch_core::row::{Column, Kind, Schema};
///
/// let schema: Schema = ["id", "name"].into_iter().map(|name| Column::new(name, Kind::Text)).collect();
/// assert_eq!(schema.columns[1].name, "name");
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Schema {
    /// The columns, in the order of a row's cells.
    pub columns: Vec<Column>,
}

impl FromIterator<Column> for Schema {
    fn from_iter<I: IntoIterator<Item = Column>>(columns: I) -> Self {
        Self { columns: columns.into_iter().collect() }
    }
}

/// One column of a [`Schema`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Column {
    /// The column's name.
    pub name: String,
    /// The type of the column's values.
    pub kind: Kind,
    /// Whether a value may be missing.
    pub is_optional: bool,
}

impl Column {
    /// A column whose values may be missing.
    pub fn new(name: impl Into<String>, kind: Kind) -> Self {
        Self { name: name.into(), kind, is_optional: true }
    }
}

/// The type of a [`Column`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Kind {
    /// True or false.
    Bool,
    /// A whole number.
    Integer {
        /// The width in bits: 8, 16, 32 or 64.
        bits: i8,
        /// Whether it may be negative.
        is_signed: bool,
    },
    /// A float of 32 bits.
    Single,
    /// A float of 64 bits.
    Double,
    /// An exact number, with its precision and scale if those are fixed.
    Decimal(Option<(u8, u8)>),
    /// A day.
    Date,
    /// A time of day.
    Time,
    /// A day with a time.
    Timestamp {
        /// Whether the time is in UTC. If not, it has no time zone.
        is_utc: bool,
    },
    /// A UUID.
    Uuid,
    /// Text.
    Text,
    /// Text that is a JSON document.
    Json,
    /// Bytes.
    Bytes,
    /// A type that no [`Cell`](super::Cell) can hold, such as a list.
    Other,
}
