//! A batch of rows whose text is stored in one buffer.

use super::{Cell, Schema};
use std::{ops::Range, sync::Arc};

/// A batch of rows with one [`Schema`]. All text is in one buffer, so that a value needs no allocation of its own.
///
/// ```
/// use batch_core::row::{Cell, Column, Kind, Rows, Schema};
///
/// let schema: Schema = [Column::new("name", Kind::Text), Column::new("is_open", Kind::Bool)].into_iter().collect();
/// let mut rows = Rows::new(schema);
/// rows.push(Cell::Text("Ann"));
/// rows.push(Cell::Bool(true));
/// assert_eq!(rows.row(0).cell(0), Cell::Text("Ann"));
/// assert_eq!(rows.row(0).to_json(), r#"{"name":"Ann","is_open":true}"#);
/// ```
#[derive(Clone, Debug)]
pub struct Rows {
    schema: Arc<Schema>,
    /// The cells, row by row.
    slots: Vec<Slot>,
    text: String,
    bytes: Vec<u8>,
}

/// A stored cell. Borrowed text or bytes are replaced by their range in a buffer.
#[derive(Clone, Debug)]
enum Slot {
    Plain(Cell<'static>),
    DecimalText(Range<usize>),
    DateText(Range<usize>),
    Text(Range<usize>),
    Bytes(Range<usize>),
}

impl Rows {
    /// An empty batch with this schema.
    pub fn new(schema: impl Into<Arc<Schema>>) -> Self {
        Self { schema: schema.into(), slots: Vec::new(), text: String::new(), bytes: Vec::new() }
    }

    /// The columns of the rows.
    #[inline]
    pub fn schema(&self) -> &Arc<Schema> {
        &self.schema
    }

    /// Adds the next cell. A row is complete once it has a cell for each column.
    #[inline(always)]
    pub fn push(&mut self, cell: Cell<'_>) {
        let mut stored = |text: &str| {
            self.text.push_str(text);
            self.text.len() - text.len()..self.text.len()
        };
        let slot = match cell {
            Cell::DecimalText(text) => Slot::DecimalText(stored(text)),
            Cell::DateText(text) => Slot::DateText(stored(text)),
            Cell::Text(text) => Slot::Text(stored(text)),
            Cell::Bytes(bytes) => {
                self.bytes.extend_from_slice(bytes);
                Slot::Bytes(self.bytes.len() - bytes.len()..self.bytes.len())
            }
            // These variants borrow nothing, but the compiler accepts them as `'static` only if they are rebuilt.
            Cell::Null => Slot::Plain(Cell::Null),
            Cell::Bool(truth) => Slot::Plain(Cell::Bool(truth)),
            Cell::Integer(number) => Slot::Plain(Cell::Integer(number)),
            Cell::Single(number) => Slot::Plain(Cell::Single(number)),
            Cell::Double(number) => Slot::Plain(Cell::Double(number)),
            Cell::Decimal { units, scale } => Slot::Plain(Cell::Decimal { units, scale }),
            Cell::Date(date) => Slot::Plain(Cell::Date(date)),
            Cell::Time(time) => Slot::Plain(Cell::Time(time)),
            Cell::Timestamp(time) => Slot::Plain(Cell::Timestamp(time)),
            Cell::TimestampUtc(time) => Slot::Plain(Cell::TimestampUtc(time)),
            Cell::Uuid(bytes) => Slot::Plain(Cell::Uuid(bytes)),
        };
        self.slots.push(slot);
    }

    /// How many complete rows there are.
    #[inline]
    pub fn len(&self) -> usize {
        self.slots.len().checked_div(self.schema.columns.len()).unwrap_or(0)
    }

    /// Whether there is no complete row.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether the last row has a cell for each column.
    pub fn is_complete(&self) -> bool {
        self.slots.len().is_multiple_of(self.schema.columns.len())
    }

    /// About how many bytes of memory the rows take.
    #[inline]
    pub fn size(&self) -> usize {
        size_of_val(&self.slots[..]) + self.text.len() + self.bytes.len()
    }

    /// Keeps only the first `rows` rows. With 0, the buffers are also cleared for reuse.
    pub fn truncate(&mut self, rows: usize) {
        self.slots.truncate(rows * self.schema.columns.len());
        if rows == 0 {
            self.text.clear();
            self.bytes.clear();
        }
    }

    /// The row with this index, from 0.
    ///
    /// # Panics
    ///
    /// If there is no such row.
    #[inline]
    pub fn row(&self, index: usize) -> Row<'_> {
        let width = self.schema.columns.len();
        Row { rows: self, slots: &self.slots[index * width..][..width] }
    }

    #[inline]
    fn cell(&self, slot: &Slot) -> Cell<'_> {
        match slot {
            Slot::Plain(cell) => *cell,
            Slot::DecimalText(place) => Cell::DecimalText(&self.text[place.clone()]),
            Slot::DateText(place) => Cell::DateText(&self.text[place.clone()]),
            Slot::Text(place) => Cell::Text(&self.text[place.clone()]),
            Slot::Bytes(place) => Cell::Bytes(&self.bytes[place.clone()]),
        }
    }
}

/// One row of a [`Rows`] batch.
#[derive(Clone, Copy, Debug)]
pub struct Row<'a> {
    rows: &'a Rows,
    slots: &'a [Slot],
}

impl<'a> Row<'a> {
    /// The row's columns.
    #[inline]
    pub fn schema(self) -> &'a Schema {
        &self.rows.schema
    }

    /// The row's value in the column with this index.
    ///
    /// # Panics
    ///
    /// If there is no such column.
    #[inline]
    pub fn cell(self, column: usize) -> Cell<'a> {
        self.rows.cell(&self.slots[column])
    }

    /// The row's values, in the order of the columns.
    #[inline]
    pub fn cells(self) -> impl Iterator<Item = Cell<'a>> {
        self.slots.iter().map(|slot| self.rows.cell(slot))
    }

    /// The row's size in bytes: the length of its text and bytes, plus 8 for each other value.
    #[inline]
    pub fn size(self) -> usize {
        let size = |slot: &Slot| match slot {
            Slot::Plain(_) => 8,
            Slot::DecimalText(place)
            | Slot::DateText(place)
            | Slot::Text(place)
            | Slot::Bytes(place) => place.len(),
        };
        self.slots.iter().map(size).sum()
    }

    /// The row as a JSON object, in which numbers keep all their digits. A reject stores its row in this form.
    pub fn to_json(self) -> String {
        let quoted = |text: &str| serde_json::Value::from(text).to_string();
        let json = |cell| match cell {
            Cell::Null => "null".to_owned(),
            Cell::Bytes(bytes) => serde_json::Value::from(bytes).to_string(),
            Cell::Bool(truth) => truth.to_string(),
            _ if cell.is_number() => cell.as_text(str::to_owned).unwrap_or_default(),
            _ => cell.as_text(quoted).unwrap_or_default(),
        };
        let members = self.schema().columns.iter().zip(self.cells());
        let members =
            members.map(|(column, cell)| format!("{}:{}", quoted(&column.name), json(cell)));
        format!("{{{}}}", members.collect::<Vec<_>>().join(","))
    }
}
