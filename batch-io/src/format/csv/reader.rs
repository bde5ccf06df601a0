//! The CSV reader: its options, and the checks of each record against the header.

use super::{
    header::{self, BYTES_SEARCHED, Header},
    row::{ByName, ByPosition, Row},
    split::{MOST_FIELDS, Split, Splitter},
};
use crate::{
    FileReader, Text,
    dialect::Dialect,
    error::{Flaw, Problem, needs},
    export::unguarded,
    read::{
        input::{Input, is_break, line_breaks},
        syntax::{Cut, LineSyntax, Parses, Syntax, is_blank},
    },
    value::{names::lacks_column, shape::Shape},
};
use batch_core::{BoxError, store::ExportFormat};
use serde::de::DeserializeOwned;
use std::path::Path;

/// Reads CSV or TSV. The item's type tells which line is the header, and what separates the fields.
///
/// A struct or a map takes columns by the header's names. A tuple takes them by position, from a file
/// without a header. So does an enum, after a first field that names its variant.
pub fn csv<T: DeserializeOwned>(path: impl AsRef<Path>) -> FileReader<Text<Csv, T>> {
    let (shape, splitter) = (Shape::of::<T>(), Splitter::new(",", &Dialect::default()));
    let has_header = matches!(shape, Shape::Struct(_) | Shape::Map);
    FileReader::new(path, Text::new(Csv { shape, has_header, header: None, splitter }))
}

/// The syntax that [`csv()`] reads.
pub struct Csv {
    shape: Shape,
    has_header: bool,
    header: Option<Header>,
    splitter: Splitter,
}

impl<T> FileReader<Text<Csv, T>> {
    /// Names the separator, if it is not a comma, semicolon, tab or pipe. It may be several characters.
    pub fn separator(self, separator: impl Into<String>) -> Self {
        self.set("separator", separator.into())
    }

    /// Sets the quote character, if it is not `"`. With `None`, quotes are ordinary text.
    pub fn quote(self, quote: impl Into<Option<char>>) -> Self {
        self.set("quote", quote.into().map_or("none".to_owned(), String::from))
    }

    /// Sets an escape character. Inside quotes, the character after the escape is taken literally, as in `\"`.
    pub fn escape(self, escape: char) -> Self {
        self.set("escape", escape)
    }

    /// Accepts a quoted field whose lines each look like a record. By default, such a field is
    /// reported as stray quotes.
    pub fn multiline(self) -> Self {
        self.set("multiline", "yes")
    }

    /// Fills a struct's fields in their order, from a file without a header.
    pub fn by_position(mut self) -> Self {
        self.part.syntax.has_header = matches!(self.part.syntax.shape, Shape::Map);
        self
    }
}

impl LineSyntax for Csv {}

impl Syntax for Csv {
    fn start(&mut self, input: &mut Input, dialect: &Dialect) -> Result<usize, BoxError> {
        input.at_least(BYTES_SEARCHED)?;
        // A wide header may be longer than the bytes that are searched, so read to the end of the first line.
        while !input.unread().iter().any(is_break) && !input.has_ended() {
            dialect.check_size(input.unread().len())?;
            input.read_more()?;
        }
        let (text, fields) = (input.unread(), self.shape.fields());
        self.header = match self.has_header {
            true => Some(Header::find(text, fields, dialect)?),
            false => fields.and_then(|fields| Header::unexpected(text, fields, dialect)),
        };
        self.splitter = match &self.header {
            Some(header) => Splitter::new(&header.separator, dialect),
            None => Splitter::new(&header::separator_for(text, self.shape, dialect)?, dialect),
        };
        if let Some(header) = &mut self.header
            && dialect.is_replay
        {
            header.columns.retain(|column| column.field != ExportFormat::ID_COLUMN);
        }
        Ok(self.header.as_ref().map_or(0, |header| header.length))
    }

    #[inline]
    fn cut(&mut self, text: &[u8], is_all: bool, _: &Dialect) -> Result<Cut, Flaw> {
        if is_break(&text[0]) {
            return Ok(Cut::Gap(1));
        }
        match self.splitter.split(text, is_all) {
            Split::Record(taken) if is_blank(self.splitter.text()) => Ok(Cut::Gap(taken)),
            Split::Record(taken) => {
                Ok(Cut::Record { length: taken - usize::from(is_break(&text[taken - 1])), taken })
            }
            Split::More => Ok(Cut::More),
            Split::TooManyFields => {
                Err(Problem::File(format!("the record has more than {MOST_FIELDS} fields")).into())
            }
        }
    }

    fn replica(&self, dialect: &Dialect) -> Option<Self> {
        Some(Self {
            header: self.header.clone(),
            splitter: Splitter::new(&self.splitter.separator, dialect),
            ..*self
        })
    }

    #[inline]
    fn is_one_line(&self, record: &[u8]) -> bool {
        !self.splitter.may_have_quotes(record)
    }

    fn has_tag(&self, _: &[u8], tag: &str) -> bool {
        self.splitter
            .fields()
            .next()
            .is_some_and(|first| first.trim_ascii().eq_ignore_ascii_case(tag.as_bytes()))
    }

    fn export_format(&self) -> ExportFormat {
        self.header.as_ref().map_or(ExportFormat::Marked, |header| ExportFormat::Table {
            header: header.text.clone(),
            separator: header.separator.clone(),
        })
    }

    fn reject_id(&self) -> Option<String> {
        let column =
            self.header.as_ref()?.names.iter().position(|name| name == ExportFormat::ID_COLUMN)?;
        Some(String::from_utf8_lossy(self.splitter.fields().nth(column)?).into_owned())
    }
}

impl<T: DeserializeOwned> Parses<T> for Csv {
    #[inline]
    fn parse(&mut self, record: &[u8], dialect: &Dialect) -> Result<T, Flaw> {
        if dialect.is_replay && self.header.is_some() {
            self.splitter.split(&unguarded(record, &self.splitter.separator), true);
        }
        let header = self.header.as_ref();
        let row = self.row(record, header, dialect)?;
        let Some(Header { columns, names, .. }) = header else {
            return T::deserialize(ByPosition { row, next: 0 }).map_err(|flaw| {
                match line_breaks(record) {
                    1.. if flaw.is_of_layout() => {
                        Problem::File(format!("{flaw}; look for a stray quote")).into()
                    }
                    _ => flaw,
                }
            });
        };
        T::deserialize(ByName { row, columns }).map_err(|flaw| match *flaw.0 {
            Problem::Missing(field) => Problem::File(lacks_column(field, names)).into(),
            _ => flaw,
        })
    }

    fn parse_tagged(&mut self, record: &[u8], dialect: &Dialect) -> Result<T, Flaw> {
        T::deserialize(ByPosition { row: self.row(record, None, dialect)?, next: 1 })
    }
}

impl Csv {
    #[inline]
    fn row<'a>(
        &'a self,
        record: &[u8],
        header: Option<&Header>,
        dialect: &'a Dialect,
    ) -> Result<Row<'a>, Flaw> {
        let ends = self.splitter.ends();
        let fills_named_columns = |header: &Header| {
            ends.len() == header.names.len()
                && header.names.last().is_some_and(|name| !name.is_empty())
        };
        if self.splitter.may_have_quotes(record) || !header.is_none_or(fills_named_columns) {
            self.check_layout(record, header, dialect)?;
        }
        let text = dialect.text(self.splitter.text())?;
        // Joining the fields can make invalid bytes look like UTF-8, and so can the placeholder for a long separator.
        // So the original record is checked too.
        if self.splitter.separator.len() > 1 || !text.is_ascii() {
            dialect.text(record)?;
        }
        Ok(Row { text, ends, padded_from: header.and_then(|header| header.padded_from), dialect })
    }

    /// Checks the record's quotes and its number of fields. If a record of several lines fails the check, it is never
    /// skipped, because a stray quote may have joined other records to it.
    fn check_layout(
        &self,
        record: &[u8],
        header: Option<&Header>,
        dialect: &Dialect,
    ) -> Result<(), Flaw> {
        let fields = self.splitter.ends().len();
        let named = header.map_or(fields, |header| {
            header.names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1)
        });
        let fits = fields >= named && self.splitter.fields().skip(named).all(is_blank);
        let (is_closed, lines) = (self.splitter.quotes_are_closed(record), line_breaks(record) + 1);
        let is_whole_row = |line: &[u8]| {
            let separators = memchr::memmem::find_iter(line, &self.splitter.separator).count();
            // With two columns, require exactly one separator: prose often has commas, but seldom
            // exactly one in every line.
            match header.map_or(fields, |header| header.names.len()) {
                columns @ 3.. => separators + 1 >= columns,
                columns => columns == 2 && separators == 1,
            }
        };
        let looks_like_rows = || {
            !dialect.is_multiline
                && record.split(is_break).filter(|line| !line.is_empty()).all(is_whole_row)
        };
        let problem = match (is_closed, fits, lines) {
            (true, true, 2..) if looks_like_rows() => {
                let message = format!(
                    "a quoted field runs from here over {lines} lines, and each looks like a record; \
                     remove the stray quotes, or set the option multiline"
                );
                Problem::Ambiguous(needs(message, &["multiline=yes"]))
            }
            (true, true, _) => return Ok(()),
            (true, false, 1) => {
                Problem::Layout(format!("it has {fields} field(s), and the header has {named}"))
            }
            (false, _, 1) => {
                Problem::Layout("a quote is not closed at the end of its field".to_owned())
            }
            (true, false, _) => Problem::File(format!(
                "the record of {lines} lines that starts here has {fields} fields, and the header has {named}; look for a stray quote"
            )),
            (false, ..) => Problem::File(format!(
                "a quote opens here and runs on over {lines} lines; close it, or remove it"
            )),
        };
        Err(problem.into())
    }
}
