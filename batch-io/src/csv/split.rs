//! Splits text into records and fields.

use csv_core::ReadRecordResult;

/// Holds the fields of the last record that it has split.
pub struct Splitter {
    separator: u8,
    parser: csv_core::Reader,
    text: Vec<u8>,
    ends: Vec<usize>,
    /// How much of the record has been taken in, and how much text and how many fields came out.
    taken: usize,
    text_length: usize,
    fields: usize,
}

impl Splitter {
    pub fn new(separator: u8) -> Self {
        let parser = csv_core::ReaderBuilder::new().delimiter(separator).build();
        Self {
            separator,
            parser,
            text: vec![0; 1024],
            ends: vec![0; 64],
            taken: 0,
            text_length: 0,
            fields: 0,
        }
    }

    /// Returns the length of the record that `input` starts with, with its line break.
    ///
    /// If the record goes on beyond `input`, returns `None`; call it again with more.
    #[inline]
    pub fn split(&mut self, input: &[u8], is_all: bool) -> Option<usize> {
        if self.taken == 0 {
            (self.text_length, self.fields) = (0, 0);
        }
        while is_all || self.taken < input.len() {
            let (text, ends) = (&mut self.text[self.text_length..], &mut self.ends[self.fields..]);
            let (result, taken, text_length, fields) =
                self.parser.read_record(&input[self.taken..], text, ends);
            self.taken += taken;
            self.text_length += text_length;
            self.fields += fields;
            match result {
                ReadRecordResult::InputEmpty => {}
                ReadRecordResult::OutputFull => self.text.resize(self.text.len() * 2, 0),
                ReadRecordResult::OutputEndsFull => self.ends.resize(self.ends.len() * 2, 0),
                ReadRecordResult::Record | ReadRecordResult::End => {
                    return Some(std::mem::take(&mut self.taken));
                }
            }
        }
        None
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

    /// Whether each field that opens with a quote also closes with one. The parser forgives the rest.
    pub fn quotes_are_closed(&self, record: &[u8]) -> bool {
        let mut bytes = record.iter().copied().peekable();
        let mut at_field_start = true;
        while let Some(byte) = bytes.next() {
            if at_field_start && byte == b'"' {
                loop {
                    if !bytes.any(|byte| byte == b'"') {
                        return false;
                    }
                    if bytes.next_if_eq(&b'"').is_none() {
                        break;
                    }
                }
                while bytes.next_if_eq(&b' ').is_some() {}
                if bytes.peek().is_some_and(|&next| next != self.separator) {
                    return false;
                }
            }
            at_field_start = byte == self.separator;
        }
        true
    }
}
