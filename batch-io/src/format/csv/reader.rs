//! The CSV reader: its options, and the checks of each record against the header.

use super::{
    header::{self, BYTES_SEARCHED, Header, Likeness},
    other_dialects,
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
        syntax::{Cut, LineSyntax, Parses, Syntax},
    },
    value::{
        names::{Column, doubt_about_columns, lacks_column},
        shape::Shape,
    },
};
use batch_core::{BoxError, fault::NeedsSetting, store::ExportFormat};
use serde::de::DeserializeOwned;
use std::path::Path;

/// Reads CSV or TSV. The item's type tells which line is the header, and what separates the fields.
///
/// A struct or a map takes columns by the header's names. A tuple takes them by position, from a file
/// without a header. So does an enum, after a first field that names its variant.
pub fn csv<T: DeserializeOwned>(path: impl AsRef<Path>) -> FileReader<Text<Csv, T>> {
    let (shape, splitter) = (Shape::of::<T>(), Splitter::new(",", &Dialect::default()));
    let has_header = matches!(shape, Shape::Struct(_) | Shape::Map);
    let csv = Csv {
        shape,
        has_header,
        header: None,
        splitter,
        doubt_about_columns: doubt_about_columns::<T>,
        doubt: None,
        may_have_escapes: false,
        has_quotes: false,
    };
    FileReader::new(path, Text::new(csv))
}

/// The syntax that [`csv()`] reads.
pub struct Csv {
    shape: Shape,
    has_header: bool,
    header: Option<Header>,
    splitter: Splitter,
    doubt_about_columns: fn(&[String], &[Column], &Dialect) -> Option<NeedsSetting>,
    /// A question about the header. It is asked once a record shows that the fields without a column are not required.
    doubt: Option<NeedsSetting>,
    /// Whether the file has tabs between its fields, and no option says what a backslash means.
    may_have_escapes: bool,
    /// Whether the top of the file shows that it quotes its fields.
    has_quotes: bool,
}

const OTHER_HEADER: &str = "this line is another header, whose columns differ from the first; put each table in a file of its own";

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
    ///
    /// With `.quote(None)` the escape applies anywhere, and `\n` and `\t` are a line break and a tab. That reads the text
    /// that MySQL and PostgreSQL export.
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
        self.doubt = self
            .header
            .as_ref()
            .and_then(|header| (self.doubt_about_columns)(&header.names, &header.columns, dialect));
        self.may_have_escapes = self.splitter.separator == "\t" && !dialect.is_set("escape");
        self.has_quotes = self.header.as_ref().is_some_and(|header| header.has_quotes)
            || other_dialects::needs_its_quotes(
                &text[..text.len().min(BYTES_SEARCHED)],
                &self.splitter.separator,
                dialect,
            );
        dialect.has_semicolons.set(self.splitter.separator == ";");
        Ok(self.header.as_ref().map_or(0, |header| header.length))
    }

    #[inline]
    fn cut(&mut self, text: &[u8], is_all: bool, _: &Dialect) -> Result<Cut, Flaw> {
        if is_break(&text[0]) {
            return Ok(Cut::Gap(1));
        }
        // The header of a file that was joined to this one may still have its byte order mark.
        if let Some(line) = text.strip_prefix("\u{feff}".as_bytes())
            && let Some(header) = &self.header
            && line
                .strip_prefix(header.text.as_bytes())
                .is_some_and(|rest| rest.first().is_some_and(is_break))
        {
            return Ok(Cut::Gap(text.len() - line.len() + header.text.len()));
        }
        match self.splitter.split(text, is_all) {
            // MySQL's client escapes only the LF of a CR LF inside a value, so the record may seem to end at the CR.
            Split::Record(taken)
                if self.may_have_escapes
                    && !is_all
                    && matches!(text[taken - 1..], [b'\r'] | [b'\r', b'\\']) =>
            {
                Ok(Cut::More)
            }
            Split::Record(taken)
                if self.may_have_escapes && text[taken - 1..].starts_with(b"\r\\n") =>
            {
                Err(other_dialects::has_escapes().into())
            }
            Split::Record(taken) if self.splitter.is_blank() => Ok(Cut::Gap(taken)),
            Split::Record(taken) => {
                match self.header.as_ref().map(|header| header.likeness(&self.splitter)) {
                    Some(Likeness::SameHeader) => Ok(Cut::Gap(taken)),
                    Some(Likeness::OtherHeader) => {
                        Err(Problem::File(OTHER_HEADER.to_owned()).into())
                    }
                    _ => Ok(Cut::Record {
                        length: taken - usize::from(is_break(&text[taken - 1])),
                        taken,
                    }),
                }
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
            doubt: self.doubt.clone(),
            splitter: Splitter::new(&self.splitter.separator, dialect),
            ..*self
        })
    }

    #[inline]
    fn is_one_line(&self, _: &[u8]) -> bool {
        self.splitter.quoted().is_empty()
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
        if self.may_have_escapes && !self.has_quotes {
            other_dialects::refuse_escapes(record)?;
        }
        let Some(header @ Header { columns, names, .. }) = &self.header else {
            let row = self.row(record, None, dialect)?;
            return T::deserialize(ByPosition { row, next: 0 }).map_err(|flaw| {
                match line_breaks(record) {
                    1.. if flaw.is_of_layout() => {
                        Problem::File(format!("{flaw}; look for a stray quote")).into()
                    }
                    _ if flaw.is_of_layout() => {
                        self.unless_other_dialect(*flaw.0, record, None, dialect)
                    }
                    _ => flaw,
                }
            });
        };
        let explain = |flaw: Flaw| match *flaw.0 {
            Problem::Missing(field) => Problem::File(lacks_column(field, names)).into(),
            _ if !dialect.is_replay && header.is_mostly_named_by(&self.splitter) => {
                Problem::File(OTHER_HEADER.to_owned()).into()
            }
            _ => flaw,
        };
        let row = self.row(record, Some(header), dialect).map_err(explain)?;
        let mut item = T::deserialize(ByName { row, columns });
        // Moving an item through `map_err` would copy it for each record.
        if item.is_err() || self.doubt.is_some() {
            item = item
                .map_err(explain)
                .and_then(|item| self.doubt.clone().map_or(Ok(item), |doubt| Err(doubt.into())));
        }
        item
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
        let quoted = self.splitter.quoted();
        if !quoted.is_empty() || !header.is_none_or(fills_named_columns) {
            self.check_layout(record, header, dialect)?;
        }
        let text = dialect.text(self.splitter.text())?;
        // Joining the fields can make invalid bytes look like UTF-8, and so can the placeholder for a long separator.
        // So the original record is checked too.
        if self.splitter.gap == 0 && (self.splitter.separator.len() > 1 || !text.is_ascii()) {
            dialect.text(record)?;
        }
        let padded_from = header.and_then(|header| header.padded_from);
        let quotes_sparingly =
            padded_from.is_none() && header.is_none_or(|header| !header.has_quotes);
        // The reject id that an export adds has no quotes.
        let own =
            quoted.get(usize::from(dialect.is_replay && header.is_some())..).unwrap_or_default();
        let is_all_quoted = dialect.quote.is_some() && !own.contains(&false);
        Ok(Row {
            text,
            ends,
            gap: self.splitter.gap,
            padded_from,
            quoted,
            is_all_quoted,
            quotes_sparingly,
            dialect,
        })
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
        let (named, fits) = (
            header.map_or(fields, Header::width),
            header.is_none_or(|header| header.fits(&self.splitter)),
        );
        let (is_closed, lines) = (self.splitter.are_quotes_closed(), line_breaks(record) + 1);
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
        Err(self.unless_other_dialect(problem, record, header, dialect))
    }

    /// Turns a problem with a record's layout into a question, if another dialect would read the record.
    #[cold]
    fn unless_other_dialect(
        &self,
        problem: Problem,
        record: &[u8],
        header: Option<&Header>,
        dialect: &Dialect,
    ) -> Flaw {
        let fits = |splitter: &Splitter| match (header, self.shape) {
            (Some(header), _) => header.fits(splitter),
            (None, Shape::Struct(fields)) => splitter.ends().len() == fields.len(),
            (None, Shape::Sequence(Some(length))) => splitter.ends().len() == length,
            (None, _) => !self.splitter.are_quotes_closed(),
        };
        let has_quotes = self.has_quotes
            || self.splitter.quoted().iter().filter(|is_quoted| **is_quoted).count() > 1;
        match (
            other_dialects::that_would_read(
                record,
                &self.splitter.separator,
                has_quotes,
                dialect,
                fits,
            ),
            problem,
        ) {
            (Some(settings), Problem::Layout(cause) | Problem::File(cause)) => {
                let option = settings[0].split('=').next().unwrap_or_default();
                NeedsSetting { message: format!("{cause}; or, if the whole file is written that way, set the option {option}"), settings }.into()
            }
            (_, problem) => problem.into(),
        }
    }
}
