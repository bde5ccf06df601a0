//! The options that several formats have.

use super::{
    FileReader, RecordsFrom, Text, Trailer,
    syntax::{LineSyntax, Parses},
    trailer::Control,
};
use crate::dialect::{DateOrder, DecimalMark};
use batch_core::BoxError;

impl<P> FileReader<P> {
    /// Names the encoding, such as `windows-1252`, if it is not UTF-8 and has no byte order mark.
    pub fn encoding(self, label: &str) -> Self {
        self.set("encoding", label)
    }

    /// Settles dates such as 03/04/2026.
    pub fn date_order(self, order: DateOrder) -> Self {
        self.set("date-order", if order == DateOrder::Dmy { "dmy" } else { "mdy" })
    }

    /// Reads dates in a `strftime` format such as `%d/%m/%y`, or as a spreadsheet's `serial` numbers.
    pub fn date_format(self, format: &str) -> Self {
        self.set("date-format", format)
    }

    /// Settles numbers such as 1,234.
    pub fn decimal_mark(self, mark: DecimalMark) -> Self {
        self.set("decimal-mark", if mark == DecimalMark::Comma { "comma" } else { "point" })
    }

    /// Fails the step at a record of more bytes than this. The default is 16 MB.
    pub fn largest_record(self, bytes: usize) -> Self {
        self.set("largest-record", bytes)
    }

    /// Fails the step at JSON or XML with more levels than this: 128 by default, and at most 500.
    pub fn deepest_nesting(self, levels: usize) -> Self {
        self.set("deepest-nesting", levels)
    }
}

impl<S: LineSyntax + Parses<T>, T> FileReader<Text<S, T>> {
    /// Passes over so many lines at the top of each file.
    pub fn skip_lines(self, lines: usize) -> Self {
        self.set("skip-lines", lines)
    }

    /// Shows `look` each line that [`Self::skip_lines`] passes over, in every run. Its error fails the step.
    pub fn on_skipped_line(
        mut self,
        look: impl FnMut(&str) -> Result<(), BoxError> + Send + 'static,
    ) -> Self {
        self.part.on_skipped_line = Some(Box::new(look));
        self
    }

    /// Passes over the lines that start with this, such as `#`.
    pub fn comments(self, start: &str) -> Self {
        self.set("comments", start)
    }

    /// Requires each file to start with a record that has this tag. It is no item.
    ///
    /// `look` sees it in every run, and its error fails the step.
    pub fn header_record<Header>(
        mut self,
        tag: &str,
        mut look: impl FnMut(&Header) -> Result<(), BoxError> + Send + 'static,
    ) -> Self
    where
        S: Parses<Header>,
    {
        let parse = move |syntax: &mut S, record: &[u8], dialect: &_| {
            let header = Parses::<Header>::parse_tagged(syntax, record, dialect);
            look(&header.map_err(|flaw| flaw.within("its header record").of_file())?)
        };
        self.part.header = Some((tag.to_owned(), Box::new(parse)));
        self
    }

    /// Requires each file to end with this trailer, and its figures to match. It is no item.
    pub fn trailer<End: 'static>(mut self, trailer: Trailer<End, T>) -> Self
    where
        S: Parses<End>,
    {
        self.part.trailer = Some(Control::of(trailer));
        self
    }

    /// Accepts a trailer's sum that does not match, if a record could not be read and so is not in ours.
    pub fn lenient_sum(self) -> Self {
        self.set("lenient-sum", "yes")
    }

    /// Makes one record of each line with this tag and the lines up to the next. Call it last.
    ///
    /// Its item is the list of those lines, and it is skipped whole if one of them is bad.
    pub fn records_from(self, tag: &str) -> FileReader<RecordsFrom<S, T>> {
        let part = RecordsFrom { lines: self.part, tag: tag.to_owned(), raw: Vec::new() };
        FileReader { in_code: self.in_code, ..FileReader::new(self.path, part) }
    }
}
