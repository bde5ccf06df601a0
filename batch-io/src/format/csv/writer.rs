//! The CSV writer: its header, its quoting and its choice of columns.

use crate::{
    FileWriter, Format, LineFormat, Place, WriteError,
    export::guard_formulas,
    file_names::{has_extension, uncompressed},
    value::cells::{Cells, Sink},
    write::other_columns,
};
use batch_core::row::Cell;
use serde::Serialize;
use std::{collections::HashMap, ops::Range, path::Path};

/// Writes each item as a line of CSV, or of TSV if the name says `.tsv`.
///
/// For a struct, the file has a header with the fields' names. For a tuple or an enum, it has no header. An enum's
/// first field is the name of its variant.
pub fn to_csv(path: impl AsRef<Path>) -> FileWriter<CsvFormat> {
    let separator = if has_extension(&uncompressed(path.as_ref()), "tsv") { "\t" } else { "," };
    let style = Style {
        separator: separator.to_owned(),
        quote: "\"".to_owned(),
        quoting: Quoting::WhereNeeded,
        guards_formulas: false,
    };
    FileWriter::new(path, CsvFormat { style, header: None, columns: None, cells: Cells::default() })
}

/// The format of [`to_csv`].
pub struct CsvFormat {
    style: Style,
    /// The header's names, if the user has set them. An empty list means no header.
    header: Option<Vec<String>>,
    columns: Option<Vec<String>>,
    cells: Cells,
}

/// Which fields are written in quotes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quoting {
    /// Fields that contain a separator, a quote or a line break, and `Some("")`.
    WhereNeeded,
    /// Every field except numbers and `None`.
    Text,
    /// Every field.
    Always,
    /// No field. An item with a separator or a line break in a field is an `InvalidValue`.
    Never,
}

struct Style {
    separator: String,
    quote: String,
    quoting: Quoting,
    guards_formulas: bool,
}

impl FileWriter<CsvFormat> {
    /// Sets the separator between fields, in place of a comma.
    pub fn separator(mut self, separator: impl Into<String>) -> Self {
        self.format.style.separator = separator.into();
        self
    }

    /// Sets the quote character, in place of `"`.
    pub fn quote(mut self, quote: char) -> Self {
        self.format.style.quote = quote.into();
        self
    }

    /// Chooses which fields are quoted.
    pub fn quoting(mut self, quoting: Quoting) -> Self {
        self.format.style.quoting = quoting;
        self
    }

    /// Writes only these fields of a struct, or keys of a map, in this order.
    pub fn columns(mut self, fields: impl IntoIterator<Item: Into<String>>) -> Self {
        self.format.columns = Some(fields.into_iter().map(Into::into).collect());
        self
    }

    /// Sets the names in the header. With this method or [`Self::columns`], the header is written
    /// even if there are no items.
    pub fn header(mut self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        self.format.header = Some(names.into_iter().map(Into::into).collect());
        self
    }

    /// Writes no header.
    pub fn without_header(self) -> Self {
        self.header([""; 0])
    }

    /// Writes a file for a person: with a byte order mark, and `'` before text that would run as a formula.
    pub fn for_spreadsheet(mut self) -> Self {
        self.format.style.guards_formulas = true;
        self.with_byte_order_mark()
    }
}

impl LineFormat for CsvFormat {}

impl<I: Serialize> Format<I> for CsvFormat {
    fn start(&mut self, first: Option<&I>, at: Place, out: &mut Vec<u8>) -> Result<(), WriteError> {
        let Style { separator, quote, .. } = &self.style;
        if separator.is_empty()
            || separator.contains(['\r', '\n'])
            || separator.contains(quote)
            || quote.len() > 1
        {
            return Err(WriteError::of_code(format!(
                "{separator:?} and {quote:?} cannot be a separator and a quote"
            )));
        }
        let own =
            first.filter(|_| self.columns.is_none()).map(FieldNames::of).transpose()?.flatten();
        let names = self.header.as_ref().or(self.columns.as_ref()).or(own.as_ref());
        let mut line = Line::new(&self.style, out);
        names.into_iter().flatten().try_for_each(|name| line.take(None, Cell::Text(name)))?;
        if line.fields > 0 {
            line.end(at);
        }
        Ok(())
    }

    fn encode(&mut self, items: &[I], at: Place, out: &mut Vec<u8>) -> Result<(), WriteError> {
        let mut chosen = self.columns.as_deref().map(|columns| Chosen::new(&self.style, columns));
        let named = self.header.as_ref().map_or(0, Vec::len);
        let mut line = Line::new(&self.style, out);
        let mut last_names = None;
        for item in items {
            match &mut chosen {
                Some(chosen) => {
                    self.cells.split(item, chosen).and_then(|()| chosen.pass_to(&mut line))?
                }
                None => self.cells.split(item, &mut line)?,
            }
            if named > 0 && line.fields != named && line.has_names {
                let fields = line.fields;
                return Err(WriteError::of_code(format!(
                    "the header has {named} names, and the item {fields} fields; choose them with `.columns(..)`"
                )));
            }
            if last_names.replace(line.names).is_some_and(|last| last != line.names)
                && line.has_names
                && FieldNames::of(item)? != FieldNames::of(&items[0])?
            {
                return Err(other_columns());
            }
            line.end(at);
        }
        Ok(())
    }
}

impl Style {
    #[inline]
    fn write(&self, cell: Cell<'_>, is_some: bool, out: &mut Vec<u8>) -> Result<(), WriteError> {
        let must_quote = match self.quoting {
            Quoting::Text => !cell.is_number() && !matches!(cell, Cell::Null),
            // Quotes tell empty text from `None`.
            Quoting::WhereNeeded => is_some && matches!(cell, Cell::Text("")),
            quoting => quoting == Quoting::Always,
        };
        cell.as_text(|text| {
            if self.guards_formulas && !cell.is_number() {
                let mut guarded = Vec::new();
                guard_formulas(text.as_bytes(), &[], &mut guarded);
                return self.write_text(&guarded, must_quote, out);
            }
            self.write_text(text.as_bytes(), must_quote, out)
        })?
    }

    #[inline]
    fn write_text(
        &self,
        text: &[u8],
        must_quote: bool,
        out: &mut Vec<u8>,
    ) -> Result<(), WriteError> {
        let (separator, quote) = (self.separator.as_bytes()[0], self.quote.as_bytes()[0]);
        let splits = |byte: u8| (byte == separator) | (byte == b'\n') | (byte == b'\r');
        if !must_quote
            && !text.iter().fold(false, |found, &byte| found | splits(byte) | (byte == quote))
        {
            out.extend_from_slice(text);
        } else if self.quoting != Quoting::Never {
            out.push(quote);
            for part in text.split_inclusive(|&byte| byte == quote) {
                out.extend_from_slice(part);
                out.extend(part.last().filter(|&&last| last == quote));
            }
            out.push(quote);
        } else if text.iter().copied().any(splits) {
            return Err(WriteError(
                "a field has the separator or a line break, and may not be quoted".into(),
            ));
        } else {
            out.extend_from_slice(text);
        }
        Ok(())
    }
}

/// Writes one line's fields, in the order in which they arrive.
struct Line<'a> {
    style: &'a Style,
    out: &'a mut Vec<u8>,
    start: usize,
    fields: usize,
    /// Whether every field has a name, as in a struct. Such a line must match the header.
    has_names: bool,
    /// A hash of the field names' addresses, for a quick check that an item has the same fields as the previous item.
    names: usize,
    /// Whether the next value is inside a `Some`.
    is_some: bool,
}

impl<'a> Line<'a> {
    fn new(style: &'a Style, out: &'a mut Vec<u8>) -> Self {
        Self { style, start: out.len(), out, fields: 0, has_names: true, names: 0, is_some: false }
    }

    #[inline]
    fn next_field(&mut self) {
        match self.style.separator.as_bytes() {
            _ if self.fields == 0 => {}
            &[only] => self.out.push(only),
            several => self.out.extend_from_slice(several),
        }
        self.fields += 1;
    }

    #[inline]
    fn end(&mut self, at: Place) {
        // Quote a line's only field if it is empty, since other programs would ignore an empty line.
        if self.out.len() == self.start && self.style.quoting != Quoting::Never {
            self.out.extend(self.style.quote.repeat(2).bytes());
        }
        at.end_line(self.out);
        (self.start, self.fields, self.has_names, self.names) = (self.out.len(), 0, true, 0);
    }
}

impl Sink for Line<'_> {
    #[inline]
    fn take(&mut self, name: Option<&str>, cell: Cell<'_>) -> Result<(), WriteError> {
        self.has_names &= name.is_some();
        self.names = name.map_or(0, |name| {
            self.names.wrapping_mul(31) ^ name.as_ptr().addr() ^ name.len() << 20
        });
        self.next_field();
        self.style.write(cell, std::mem::take(&mut self.is_some), self.out)
    }

    #[inline]
    fn expect_some(&mut self) {
        self.is_some = true;
    }

    fn expect_map(&mut self) -> Result<(), WriteError> {
        Err(WriteError::of_code(
            "the item is a map, or has flattened fields; name its columns with `.columns(..)`",
        ))
    }
}

/// Collects an item's field names. Holds `None` if any value has no name.
struct FieldNames(Option<Vec<String>>);

impl FieldNames {
    fn of(item: &impl Serialize) -> Result<Option<Vec<String>>, WriteError> {
        let mut names = Self(Some(Vec::new()));
        Cells::default().split(item, &mut names).map(|()| names.0)
    }
}

impl Sink for FieldNames {
    fn take(&mut self, name: Option<&str>, _: Cell<'_>) -> Result<(), WriteError> {
        match self.0.as_mut().zip(name) {
            Some((names, name)) => names.push(name.to_owned()),
            None => self.0 = None,
        }
        Ok(())
    }
}

/// Collects an item's chosen fields, to write them in another order.
struct Chosen<'a> {
    style: &'a Style,
    columns: &'a [String],
    /// For each column, the range of its value in `text`.
    found: HashMap<&'a str, Option<Range<usize>>>,
    text: Vec<u8>,
    is_map: bool,
    is_some: bool,
}

impl<'a> Chosen<'a> {
    fn new(style: &'a Style, columns: &'a [String]) -> Self {
        Self {
            style,
            columns,
            found: columns.iter().map(|name| (&**name, None)).collect(),
            text: Vec::new(),
            is_map: false,
            is_some: false,
        }
    }

    fn pass_to(&mut self, line: &mut Line<'_>) -> Result<(), WriteError> {
        for name in self.columns {
            line.next_field();
            match self.found[&**name].clone() {
                Some(place) => line.out.extend_from_slice(&self.text[place]),
                None if self.is_map => {}
                None => {
                    return Err(WriteError::of_code(format!(
                        "`.columns(..)` names `{name}`, and the item has no such field"
                    )));
                }
            }
        }
        self.found.values_mut().for_each(|place| *place = None);
        self.text.clear();
        Ok(())
    }
}

impl Sink for Chosen<'_> {
    fn take(&mut self, name: Option<&str>, cell: Cell<'_>) -> Result<(), WriteError> {
        let is_some = std::mem::take(&mut self.is_some);
        let Some(place) = name.and_then(|name| self.found.get_mut(name)) else { return Ok(()) };
        let start = self.text.len();
        self.style.write(cell, is_some, &mut self.text)?;
        *place = Some(start..self.text.len());
        Ok(())
    }

    fn expect_some(&mut self) {
        self.is_some = true;
    }

    fn expect_map(&mut self) -> Result<(), WriteError> {
        self.is_map = true;
        Ok(())
    }
}
