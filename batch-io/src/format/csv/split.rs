//! Splits text into records and fields.

use crate::dialect::Dialect;
use csv_core::ReadRecordResult;

/// The limit on a record's fields. It is far above any real table's width, and bounds the memory
/// for a line that has only separators.
pub const MOST_FIELDS: usize = 1 << 16;

/// The parser accepts only a separator of one byte, so this byte replaces a longer separator. It never occurs in UTF-8.
const STAND_IN: u8 = 0xff;

/// Splits one record at a time, and holds the fields of the last record.
pub struct Splitter {
    pub separator: String,
    quote: Option<u8>,
    escape: Option<u8>,
    parser: csv_core::Reader,
    text: Vec<u8>,
    ends: Vec<usize>,
    text_length: usize,
    fields: usize,
    /// Whether the last record was ended by the end of the file, which can also happen inside open quotes.
    is_last: bool,
}

pub enum Split {
    /// The record's length in bytes, including its line break.
    Record(usize),
    More,
    TooManyFields,
}

impl Splitter {
    pub fn new(separator: &str, dialect: &Dialect) -> Self {
        let Dialect { quote, escape, .. } = *dialect;
        let mut parser = csv_core::ReaderBuilder::new();
        parser.delimiter(if let &[only] = separator.as_bytes() { only } else { STAND_IN });
        parser.quoting(quote.is_some()).quote(quote.unwrap_or(b'"')).escape(escape);
        let (separator, parser) = (separator.to_owned(), parser.build());
        let mut splitter = Self {
            separator,
            quote,
            escape,
            parser,
            text: vec![0; 1024],
            ends: vec![0; 64],
            text_length: 0,
            fields: 0,
            is_last: false,
        };
        splitter.start_afresh();
        splitter
    }

    /// Resets the parser and feeds it an empty line. A parser that has read nothing yet would drop
    /// a U+FEFF from the start of a record.
    fn start_afresh(&mut self) {
        self.parser.reset();
        self.parser.read_record(b"\n", &mut [0], &mut [0]);
    }

    /// Splits the record that `input` starts with.
    #[inline]
    pub fn split(&mut self, input: &[u8], is_all: bool) -> Split {
        (self.text_length, self.fields, self.is_last) = (0, 0, false);
        let mut split =
            if self.separator.len() == 1 { self.feed(input) } else { self.feed_in_pieces(input) };
        if let Split::Record(1..) = split {
            return split;
        }
        if is_all && matches!(split, Split::More) {
            self.is_last = true;
            split = match self.feed(&[]) {
                Split::Record(_) => Split::Record(input.len()),
                other => other,
            };
        }
        self.start_afresh();
        split
    }

    /// Passes `input` to the parser. The parser takes an empty `input` as the end of the file.
    #[inline]
    fn feed(&mut self, input: &[u8]) -> Split {
        let mut taken = 0;
        loop {
            let (text, ends) = (&mut self.text[self.text_length..], &mut self.ends[self.fields..]);
            let (result, more_taken, text_length, fields) =
                self.parser.read_record(&input[taken..], text, ends);
            taken += more_taken;
            self.text_length += text_length;
            self.fields += fields;
            match result {
                ReadRecordResult::Record | ReadRecordResult::End => return Split::Record(taken),
                ReadRecordResult::OutputFull => self.text.resize(self.text.len() * 2, 0),
                ReadRecordResult::OutputEndsFull if self.fields >= MOST_FIELDS => {
                    return Split::TooManyFields;
                }
                ReadRecordResult::OutputEndsFull => self.ends.resize(self.ends.len() * 2, 0),
                ReadRecordResult::InputEmpty => return Split::More,
            }
            if taken == input.len() && taken > 0 {
                return Split::More;
            }
        }
    }

    fn feed_in_pieces(&mut self, input: &[u8]) -> Split {
        let (separator, mut start) = (self.separator.clone().into_bytes(), 0);
        while start < input.len() {
            let rest = &input[start..];
            if rest.starts_with(&separator) {
                let fields = self.fields;
                if let Split::TooManyFields = self.feed(&[STAND_IN]) {
                    return Split::TooManyFields;
                }
                // No field has ended, so the separator is inside quotes. Put its real text in place of the placeholder.
                if self.fields == fields {
                    self.text[self.text_length - 1] = separator[0];
                    self.feed(&separator[1..]);
                }
                start += separator.len();
                continue;
            }
            let piece = 1 + memchr::memchr3(separator[0], b'\n', b'\r', &rest[1..])
                .unwrap_or(rest.len() - 1);
            match self.feed(&rest[..piece]) {
                Split::Record(taken) => return Split::Record(start + taken),
                Split::More => start += piece,
                Split::TooManyFields => return Split::TooManyFields,
            }
        }
        Split::More
    }

    /// The fields' text, unquoted and joined.
    #[inline]
    pub fn text(&self) -> &[u8] {
        &self.text[..self.text_length]
    }

    /// Where each field ends in [`Splitter::text`].
    #[inline]
    pub fn ends(&self) -> &[usize] {
        &self.ends[..self.fields]
    }

    pub fn fields(&self) -> impl Iterator<Item = &[u8]> {
        let starts = std::iter::once(&0).chain(self.ends());
        starts.zip(self.ends()).map(|(&start, &end)| &self.text[start..end])
    }

    /// Whether the record may contain quotes. Removing quotes makes the fields and separators shorter than the record.
    #[inline]
    pub fn may_have_quotes(&self, record: &[u8]) -> bool {
        self.is_last
            || self.text_length + self.fields.saturating_sub(1) * self.separator.len()
                != record.len()
    }

    /// Whether each field that opens with a quote also closes with a quote. The parser itself does
    /// not report this mistake.
    pub fn quotes_are_closed(&self, mut record: &[u8]) -> bool {
        let (Some(quote), separator) = (self.quote, self.separator.as_bytes()) else { return true };
        loop {
            if let Some(inside) = record.strip_prefix(&[quote]) {
                let Some(after) = self.after_closing(quote, inside) else { return false };
                let blanks =
                    after.iter().take_while(|&&byte| byte == b' ' && separator[0] != b' ').count();
                record = &after[blanks..];
                if !record.is_empty() && !record.starts_with(separator) {
                    return false;
                }
            }
            match (0..record.len())
                .find(|&at| record[at] == separator[0] && record[at..].starts_with(separator))
            {
                Some(at) => record = &record[at + separator.len()..],
                None => return true,
            }
        }
    }

    fn after_closing<'r>(&self, quote: u8, mut inside: &'r [u8]) -> Option<&'r [u8]> {
        loop {
            let at = memchr::memchr2(quote, self.escape.unwrap_or(quote), inside)?;
            if inside[at] == quote && inside.get(at + 1) != Some(&quote) {
                return Some(&inside[at + 1..]);
            }
            inside = inside.get(at + 2..)?;
        }
    }
}
