use super::{
    DateOrder, DecimalMark,
    dialect::{Dialect, needs},
    header::{self, BYTES_SEARCHED, Header, Wanted},
    row::{Problem, Row, RowError},
    split::Splitter,
};
use crate::{
    ReadError,
    error::{cannot, shown},
    input::{Input, Prefix},
};
use batch_core::{
    BoxError, Context, Position, Reader, Record,
    fault::{ParseError, Refusal},
    store::{ExportFormat, InputFile},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::{
    marker::PhantomData,
    path::{Path, PathBuf},
};

const LARGEST_RECORD: usize = 16 << 20;

/// Reads a CSV file with a header into structs, matching columns to fields by name.
///
/// The separator and the header's line are found from the struct's fields. The step resumes after
/// the last committed record, provided that the file up to there has not changed.
pub fn csv<T>(path: impl AsRef<Path>) -> Csv<T> {
    Csv {
        path: path.as_ref().to_owned(),
        dialect: Dialect::default(),
        records: None,
        item: PhantomData,
    }
}

/// The reader that [`csv()`] returns. `--set` overrides each of its options.
#[must_use]
pub struct Csv<T> {
    path: PathBuf,
    dialect: Dialect,
    records: Option<Records>,
    item: PhantomData<fn() -> T>,
}

impl<T> Csv<T> {
    /// Names the separator, if it is not a comma, semicolon, tab or pipe.
    pub fn separator(mut self, separator: u8) -> Self {
        self.dialect.separator = Some(separator);
        self
    }

    /// Names the encoding, such as `windows-1252`, if it is not UTF-8 and has no byte order mark.
    pub fn encoding(mut self, label: &str) -> Self {
        self.dialect.encoding = Some(label.to_owned());
        self
    }

    /// Settles dates such as 03/04/2026.
    pub fn date_order(mut self, order: DateOrder) -> Self {
        self.dialect.date_order = Some(order);
        self
    }

    /// Accepts quoted fields whose lines look like records, which otherwise pass for stray quotes.
    pub fn multiline(mut self) -> Self {
        self.dialect.is_multiline = true;
        self
    }

    /// Settles numbers such as 1,234.
    pub fn decimal_mark(mut self, mark: DecimalMark) -> Self {
        self.dialect.decimal_mark = Some(mark);
        self
    }
}

impl<T: DeserializeOwned + Send + 'static> Reader for Csv<T> {
    type Item = T;
    type Error = ReadError;

    fn name(&self) -> String {
        shown(&self.path)
    }

    fn path(&self) -> Option<&Path> {
        Some(&self.path)
    }

    async fn open(
        &mut self,
        from: Option<&Position>,
        context: &Context<'_>,
    ) -> Result<(), BoxError> {
        let wanted = header::wanted_by::<T>();
        let wanted = wanted.ok_or_else(|| {
            cannot("read", &self.path, "a row must be a struct with named fields, or a map")
        })?;
        self.records =
            Some(Records::open(&self.path, &wanted, self.dialect.clone(), from, context)?);
        Ok(())
    }

    async fn read(&mut self, record: &mut Record<'_>) -> Option<Result<T, ReadError>> {
        let records = self.records.as_mut()?;
        match records.next(record) {
            Ok(row) => Some(T::deserialize(row?).map_err(|error| records.explain(error))),
            Err(error) => Some(Err(error)),
        }
    }

    fn position(&mut self) -> Result<Position, BoxError> {
        let Records { input, line, dialect, .. } =
            self.records.as_mut().ok_or("the reader has not been opened")?;
        Position::of(&Committed {
            prefix: input.prefix(),
            line: *line,
            dialect: dialect.remembered(),
        })
    }

    fn progress(&self) -> Option<f64> {
        self.records.as_ref()?.input.progress()
    }

    fn repeats(&self, other: &Position) -> Result<bool, BoxError> {
        match (&self.records, other.parse::<Committed>()) {
            (Some(records), Ok(other)) => records.input.starts_with(&other.prefix),
            _ => Ok(false),
        }
    }

    fn export_format(&self) -> Option<ExportFormat> {
        let header = &self.records.as_ref()?.header;
        Some(ExportFormat { header: header.text.clone(), separator: header.separator.into() })
    }

    fn input_file(&self) -> Option<InputFile> {
        self.records.as_ref()?.input.whole()
    }
}

#[derive(Serialize, Deserialize)]
struct Committed {
    prefix: Prefix,
    line: u64,
    /// Kept, so that a restart reads the rest in the same way without being told again.
    dialect: Dialect,
}

struct Records {
    input: Input,
    header: Header,
    dialect: Dialect,
    splitter: Splitter,
    /// The line that the next byte is on.
    line: u64,
    /// The last record's first line, and its length in what the input has just consumed.
    record_line: u64,
    record_length: usize,
    /// In a replay, the column that says which reject a record is.
    ticket: Option<usize>,
}

impl Records {
    fn open(
        path: &Path,
        wanted: &Wanted,
        in_code: Dialect,
        from: Option<&Position>,
        context: &Context<'_>,
    ) -> Result<Self, BoxError> {
        let committed = from.map(Position::parse::<Committed>).transpose()?;
        let replay = context.replay();
        let path = replay.map_or(path, |replaying| &replaying.replay.file);
        let original = replay
            .and_then(|replaying| replaying.original.as_ref())
            .map(Position::parse::<Committed>)
            .transpose()?;
        let stored = committed
            .as_ref()
            .or(original.as_ref())
            .map(|committed| committed.dialect.clone())
            .unwrap_or_default();
        let (seen, dialect) = (stored.seen.get(), Dialect::set_in(context)?.or(stored).or(in_code));
        dialect.seen.set(seen);
        let misread = (seen.doubtful_point && dialect.decimal_mark == Some(DecimalMark::Comma))
            .then_some("numbers such as 1.250 as fractions")
            .or(dialect
                .date_order
                .zip(seen.date_order)
                .filter(|(set, seen)| set != seen)
                .map(|_| "dates in the other order"));
        if let Some(misread) = misread {
            return Err(Refusal(format!(
                "the committed part of {} was read with {misread}, which the option contradicts",
                shown(path)
            ))
            .into());
        }
        let mut input = Input::open(path, dialect.encoding.as_deref())?;
        while input.unread().len() < BYTES_SEARCHED && input.read_more()? {}
        let header = Header::find(input.unread(), wanted, dialect.separator);
        // A file that has changed is refused as such, whatever has become of its header.
        let line = match &committed {
            Some(committed) => input.resume_after(&committed.prefix).map(|()| committed.line)?,
            None => 1,
        };
        let header = header.map_err(|problem| cannot("read", path, problem))?;
        dialect.note(|seen| {
            seen.decoded_text |= !input.unread().get(..header.length).unwrap_or_default().is_ascii()
                && committed.is_none()
        });
        let ticket = header
            .names
            .iter()
            .position(|name| name == ExportFormat::TICKET)
            .filter(|_| replay.is_some());
        let (splitter, header_length) = (Splitter::new(header.separator), header.length);
        let mut records = Self {
            input,
            header,
            dialect,
            splitter,
            line,
            record_line: 0,
            record_length: 0,
            ticket,
        };
        if committed.is_none() {
            records.line += line_breaks(records.input.consume(header_length));
        }
        Ok(records)
    }

    /// The next record that is not empty.
    fn next(&mut self, record: &mut Record<'_>) -> Result<Option<Row<'_>>, ReadError> {
        let (raw, is_regular) = loop {
            let split = self.split_next();
            if !matches!(split, Ok(true)) {
                record.keep(&[], Some(self.line));
                return split.map(|_| None).map_err(ReadError::File);
            }
            if !self.splitter.text().iter().all(u8::is_ascii_whitespace) {
                let raw = self.raw();
                let has_quotes = raw.contains(&b'"');
                let names = &self.header.names;
                let fills_named_columns = self.splitter.ends().len() == names.len()
                    && names.last().is_some_and(|name| !name.is_empty());
                break (raw, !has_quotes && fills_named_columns);
            }
        };
        record.keep(raw, Some(self.record_line));
        if let Some(ticket) = self.ticket.and_then(|column| self.splitter.fields().nth(column)) {
            record.ticket(String::from_utf8_lossy(ticket).into_owned());
        }
        if !is_regular {
            self.check_shape()?;
        }
        let is_split_between_letters =
            |text: &&str| self.splitter.ends().iter().all(|&end| text.is_char_boundary(end));
        let Some(text) = str::from_utf8(self.splitter.text())
            .ok()
            .filter(is_split_between_letters)
            .filter(|text| !self.input.is_transcoded || !text.contains('\u{fffd}'))
        else {
            let expected =
                if self.input.is_transcoded { "of the file's encoding" } else { "UTF-8" };
            let message = format!(
                "the text is not {expected}; save the file as UTF-8, or set the option encoding"
            );
            return Err(ReadError::File(needs(message, &["encoding=windows-1252"]).into()));
        };
        if self.input.is_transcoded && !text.is_ascii() {
            self.dialect.note(|seen| seen.decoded_text = true);
        }
        Ok(Some(Row {
            text,
            ends: self.splitter.ends(),
            columns: &self.header.columns,
            is_padded: self.header.is_padded,
            dialect: &self.dialect,
        }))
    }

    /// Consumes the next record. Returns false at the end of the file.
    fn split_next(&mut self) -> Result<bool, BoxError> {
        loop {
            match self.input.unread().first().copied() {
                Some(byte @ (b'\n' | b'\r')) => {
                    self.line += u64::from(byte == b'\r' || self.input.last_byte() != b'\r');
                    self.input.consume(1);
                }
                Some(_) => break,
                None if self.input.read_more()? => {}
                None => return Ok(false),
            }
        }
        let mut is_all = false;
        self.record_length = loop {
            if let Some(length) = self.splitter.split(self.input.unread(), is_all) {
                break length;
            }
            if self.input.unread().len() > LARGEST_RECORD {
                return Err(
                    "the record is larger than 16 MB; look for a quote that is not closed".into()
                );
            }
            is_all = !self.input.read_more()?;
        };
        self.record_line = self.line;
        self.line += line_breaks(self.input.consume(self.record_length));
        Ok(true)
    }

    /// The last record, without its line break.
    fn raw(&self) -> &[u8] {
        let record = self.input.just_consumed(self.record_length);
        record.strip_suffix(b"\n").or_else(|| record.strip_suffix(b"\r")).unwrap_or(record)
    }

    fn check_shape(&self) -> Result<(), ReadError> {
        let (fields, columns) = (self.splitter.ends().len(), self.header.names.len());
        let named =
            self.header.names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        let fits = fields >= named
            && self.splitter.fields().skip(named).all(|extra| extra.trim_ascii().is_empty());
        let is_closed = self.splitter.quotes_are_closed(self.raw());
        let last_line = self.record_line + line_breaks(self.raw());
        let is_whole_row = |line: &[u8]| {
            line.iter().filter(|&&byte| byte == self.header.separator).count() + 1 >= columns.max(3)
        };
        let mut lines = self
            .raw()
            .split(|&byte| byte == b'\n' || byte == b'\r')
            .filter(|line| !line.is_empty());
        let looks_like_rows =
            last_line > self.record_line && !self.dialect.is_multiline && lines.all(is_whole_row);
        match (is_closed, fits) {
            (true, true) if looks_like_rows => {
                let message = format!(
                    "a quoted field runs from here to line {last_line}, and each of its lines looks like a record; \
                     remove the stray quotes, or set the option multiline"
                );
                Err(ReadError::File(needs(message, &["multiline=yes"]).into()))
            }
            (true, true) => Ok(()),
            (true, false) if last_line > self.record_line => Err(ReadError::File(
                format!("the record from here to line {last_line} has {fields} fields, and the header has {columns}; look for a stray quote").into(),
            )),
            // Skipping it would take the records on those lines with it.
            _ if last_line > self.record_line => Err(ReadError::File(
                format!(
                    "a quote opens here and runs on to line {last_line}; close it, or remove it"
                )
                .into(),
            )),
            (false, _) => {
                Err(self.unparsable("a quote is not closed at the end of its field".to_owned()))
            }
            (true, false) => {
                Err(self
                    .unparsable(format!("it has {fields} field(s), and the header has {named}")))
            }
        }
    }

    fn unparsable(&self, message: String) -> ReadError {
        ParseError::new(message, Some(self.record_line), self.raw()).into()
    }

    #[cold]
    fn explain(&self, error: RowError) -> ReadError {
        match *error.0 {
            Problem::BadValue(message) => self.unparsable(message),
            Problem::Ambiguous(ambiguity) => ReadError::File(ambiguity.into()),
            Problem::NoColumn(field) => ReadError::File(self.header.lacks(field).into()),
        }
    }
}

/// Counts CR LF as one.
#[inline]
fn line_breaks(text: &[u8]) -> u64 {
    let count = |wanted: u8| text.iter().filter(|&&byte| byte == wanted).count() as u64;
    match count(b'\r') {
        0 => count(b'\n'),
        returns => {
            returns + count(b'\n') - text.windows(2).filter(|pair| pair == b"\r\n").count() as u64
        }
    }
}
