//! Splits text into records and fields.

use crate::{
    dialect::Dialect,
    read::{input::is_break, syntax::is_blank},
};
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
    /// How many bytes lie between one field's end and the next field's start.
    pub gap: usize,
    /// For each field of the last record, whether it had quotes or escapes. Empty if the record had neither.
    quoted: Vec<bool>,
    /// Whether each field that opened with a quote also closed with one. The parser does not report this mistake.
    are_quotes_closed: bool,
}

pub enum Split {
    /// The record's length in bytes, including its line break.
    Record(usize),
    More,
    TooManyFields,
}

impl Splitter {
    pub fn new(separator: &str, dialect: &Dialect) -> Self {
        Self::with(separator, dialect.quote, dialect.escape)
    }

    /// Without a quote, the escape applies anywhere in a field.
    pub fn with(separator: &str, quote: Option<u8>, escape: Option<u8>) -> Self {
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
            gap: 0,
            quoted: Vec::new(),
            are_quotes_closed: true,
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
        (self.text_length, self.fields, self.gap, self.are_quotes_closed) = (0, 0, 0, true);
        self.quoted.clear();
        let mut split = self.split_plain(input).unwrap_or_else(|| self.feed_by_field(input));
        if let Split::Record(1..) = split {
            return split;
        }
        if is_all && matches!(split, Split::More) {
            split = match self.feed(&[]) {
                Split::Record(_) => Split::Record(input.len()),
                other => other,
            };
        }
        self.start_afresh();
        split
    }

    /// Splits a line that has no quotes or escapes, and so needs no parser. Its separators stay in the text.
    #[inline]
    fn split_plain(&mut self, input: &[u8]) -> Option<Split> {
        let (&[separator], special) =
            (self.separator.as_bytes(), self.quote.or(self.escape).unwrap_or(b'\n'))
        else {
            return None;
        };
        let mut fields = 0;
        for (start, word) in (0..).step_by(8).zip(input.as_chunks().0) {
            let (word, place) = (u64::from_le_bytes(*word), |found: u64| {
                start + found.trailing_zeros() as usize / 8
            });
            let stops = places_of(b'\n', word) | places_of(b'\r', word) | places_of(special, word);
            let mut separators = places_of(separator, word) & (stops ^ stops.wrapping_sub(1));
            // If there are more fields than before, the parser makes room for them.
            while separators != 0 {
                *self.ends.get_mut(fields)? = place(separators);
                (fields, separators) = (fields + 1, separators & (separators - 1));
            }
            if stops != 0 {
                let length =
                    Some(place(stops)).filter(|&end| end > 0 && self.ends_record(&input[end..]))?;
                *self.ends.get_mut(fields)? = length;
                self.text.resize(self.text.len().max(length), 0);
                self.text[..length].copy_from_slice(&input[..length]);
                (self.text_length, self.fields, self.gap) = (length, fields + 1, 1);
                return Some(Split::Record(length + 1));
            }
        }
        None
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

    /// Passes a record to the parser one field at a time. The parser itself knows no long separator, no spaces around
    /// quotes, and no escape outside quotes.
    fn feed_by_field(&mut self, input: &[u8]) -> Split {
        let mut rest = input;
        loop {
            // The fields before the next quote or line break can go to the parser together.
            if let (&[separator], Some(quote)) = (self.separator.as_bytes(), self.quote) {
                let plain =
                    &rest[..memchr::memchr3(b'\n', b'\r', quote, rest).unwrap_or(rest.len())];
                if let Some(last) = plain.iter().rposition(|&byte| byte == separator) {
                    if let Split::TooManyFields = self.feed(&plain[..=last]) {
                        return Split::TooManyFields;
                    }
                    self.quoted.resize(self.fields, false);
                    rest = &rest[last + 1..];
                }
            }
            let is_quoted = self.feed_quoted(&mut rest);
            let has_escapes = self.feed_unquoted(&mut rest);
            self.quoted.push(is_quoted || has_escapes);
            match (self.after_separator(rest), self.separator.as_bytes()) {
                (Some(after), separator) => {
                    if let Split::TooManyFields =
                        self.feed(&[if let &[only] = separator { only } else { STAND_IN }])
                    {
                        return Split::TooManyFields;
                    }
                    rest = after;
                }
                (None, _) if rest.is_empty() => return Split::More,
                (None, _) => {
                    return match self.feed(&rest[..1]) {
                        Split::Record(_) => Split::Record(input.len() - rest.len() + 1),
                        other => other,
                    };
                }
            }
        }
    }

    /// Passes on the quoted text that a field starts with, without any spaces around the quotes.
    #[inline]
    fn feed_quoted(&mut self, rest: &mut &[u8]) -> bool {
        let start = self.after_spaces(rest);
        let Some(quote) = self.quote.filter(|quote| start.first() == Some(quote)) else {
            return false;
        };
        let after = self.after_closing(quote, &start[1..]);
        self.feed(&start[..start.len() - after.map_or(0, <[u8]>::len)]);
        let end = after.map(|after| self.after_spaces(after)).filter(|end| self.ends_field(end));
        self.are_quotes_closed &= end.is_some();
        *rest = end.or(after).unwrap_or_default();
        true
    }

    /// Passes on the text up to the field's end. Returns whether an escape was replaced in it.
    #[inline]
    fn feed_unquoted(&mut self, rest: &mut &[u8]) -> bool {
        let (escape, mut has_escapes) = (self.escape.filter(|_| self.quote.is_none()), false);
        loop {
            let first = self.separator.as_bytes()[0];
            let stops = |&at: &usize| {
                Some(rest[at]) == escape
                    || is_break(&rest[at])
                    || (rest[at] == first && self.ends_field(&rest[at..]))
            };
            let plain;
            (plain, *rest) = rest.split_at((0..rest.len()).find(stops).unwrap_or(rest.len()));
            if !plain.is_empty() {
                self.feed(plain);
            }
            let length = match **rest {
                _ if self.ends_field(rest) => return has_escapes,
                // `\N` is a null mark, and no escape.
                [_] | [_, b'N', ..] | [b'\r', ..] => 1,
                _ => 2,
            };
            // The parser would end the field at an escaped separator or line break, so it gets a letter in that place.
            self.feed(b"x");
            self.text[self.text_length - 1] =
                if length == 2 { unescaped(rest[1]) } else { rest[0] };
            (*rest, has_escapes) =
                (&rest[length..], has_escapes || length == 2 || rest[0] == b'\r');
        }
    }

    #[inline]
    fn after_spaces<'t>(&self, text: &'t [u8]) -> &'t [u8] {
        &text[text
            .iter()
            .take_while(|&&byte| byte == b' ' && !self.separator.starts_with(' '))
            .count()..]
    }

    #[inline]
    fn ends_field(&self, rest: &[u8]) -> bool {
        rest.is_empty() || self.ends_record(rest) || self.after_separator(rest).is_some()
    }

    #[inline]
    fn after_separator<'t>(&self, rest: &'t [u8]) -> Option<&'t [u8]> {
        match self.separator.as_bytes() {
            &[only] => {
                rest.split_first().filter(|(first, _)| **first == only).map(|(_, after)| after)
            }
            several => rest.strip_prefix(several),
        }
    }

    /// MySQL's client escapes a line feed, and leaves a carriage return as it is.
    #[inline]
    fn ends_record(&self, rest: &[u8]) -> bool {
        match rest {
            [b'\n', ..] | [b'\r', b'\n', ..] => true,
            [b'\r', ..] => self.quote.is_some() || self.escape.is_none(),
            _ => false,
        }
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
        let starts = std::iter::once(0).chain(self.ends().iter().map(|end| end + self.gap));
        starts.zip(self.ends()).map(|(start, &end)| &self.text[start..end])
    }

    #[inline]
    pub fn is_blank(&self) -> bool {
        self.fields().all(is_blank)
    }

    /// For each field, whether it had quotes or escapes. Empty if no field had any.
    #[inline]
    pub fn quoted(&self) -> &[bool] {
        if self.quoted.contains(&true) { &self.quoted } else { &[] }
    }

    pub fn are_quotes_closed(&self) -> bool {
        self.are_quotes_closed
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

/// Sets the high bit of each of the word's eight bytes that equals `byte`. On short lines this is several times as fast
/// as a call of `memchr` for each field.
#[inline(always)]
fn places_of(byte: u8, word: u64) -> u64 {
    const LOW_BITS: u64 = u64::from_ne_bytes([0x7f; 8]);
    let differences = word ^ u64::from_ne_bytes([byte; 8]);
    !(((differences & LOW_BITS) + LOW_BITS) | differences | LOW_BITS)
}

/// The byte that MySQL and PostgreSQL mean by a backslash and this letter.
fn unescaped(letter: u8) -> u8 {
    match letter {
        b'0' => 0,
        b'b' => 0x08,
        b't' => b'\t',
        b'n' => b'\n',
        b'v' => 0x0b,
        b'f' => 0x0c,
        b'r' => b'\r',
        b'Z' => 0x1a,
        other => other,
    }
}
