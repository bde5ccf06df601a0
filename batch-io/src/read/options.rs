//! The reader options that several formats share.

use super::{
    FileReader, RecordsFrom, Text, Trailer,
    syntax::{LineSyntax, Parses},
    trailer::Control,
};
use crate::dialect::{DateOrder, DecimalMark};
use batch_core::BoxError;

impl<P> FileReader<P> {
    /// Sets the encoding, such as `windows-1252`, of a file that is not UTF-8 and has no byte order mark.
    pub fn encoding(self, label: &str) -> Self {
        self.set("encoding", label)
    }

    /// Says whether the day or the month comes first in dates such as 03/04/2026.
    pub fn date_order(self, order: DateOrder) -> Self {
        self.set("date-order", if order == DateOrder::Dmy { "dmy" } else { "mdy" })
    }

    /// Reads dates, times and timestamps in a `strftime` format such as `%d/%m/%y %H:%M`, or as a spreadsheet's
    /// `serial` numbers.
    pub fn date_format(self, format: &str) -> Self {
        self.set("date-format", format)
    }

    /// Says whether a point or a comma marks the fraction, for ambiguous numbers such as 1,234.
    pub fn decimal_mark(self, mark: DecimalMark) -> Self {
        self.set("decimal-mark", if mark == DecimalMark::Comma { "comma" } else { "point" })
    }

    /// Reads this mark, such as `NULL` or `\N`, as a missing value. Call it once for each mark.
    ///
    /// Empty text then stays text, unless `""` is one of the marks.
    pub fn null(self, mark: &str) -> Self {
        self.add("null", mark)
    }

    /// Allows this sign or code, such as `$` or `EUR`, before or after a number.
    pub fn currency(self, sign: &str) -> Self {
        self.set("currency", sign)
    }

    /// Removes white space from both ends of each text.
    pub fn trim(self) -> Self {
        self.set("trim", "yes")
    }

    /// Declares that the file has no column for this optional field. Call it once for each such field.
    pub fn absent(self, field: &str) -> Self {
        self.add("absent", field)
    }

    /// Sets the zone of times that name none: `UTC`, or an offset such as `+01:00`. A time that has a zone is converted to
    /// this zone if its field has none.
    pub fn time_zone(self, zone: &str) -> Self {
        self.set("time-zone", zone)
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
    /// Skips this many lines at the top of each file.
    pub fn skip_lines(self, lines: usize) -> Self {
        self.set("skip-lines", lines)
    }

    /// Calls `look` with each line that [`Self::skip_lines`] skips, in every run. An error from `look` fails the step.
    pub fn on_skipped_line(
        mut self,
        look: impl FnMut(&str) -> Result<(), BoxError> + Send + 'static,
    ) -> Self {
        self.part.on_skipped_line = Some(Box::new(look));
        self
    }

    /// Skips the lines that start with this text, such as `#`.
    pub fn comments(self, start: &str) -> Self {
        self.set("comments", start)
    }

    /// Requires each file to start with a header record that has this tag. The header does not become an item.
    ///
    /// `look` is called with the header in every run. An error from `look` fails the step.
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

    /// Requires each file to end with this trailer, whose count and sums must match. The trailer
    /// does not become an item.
    pub fn trailer<End: 'static>(mut self, trailer: Trailer<End, T>) -> Self
    where
        S: Parses<End>,
    {
        self.part.trailer = Some(Control::of(trailer));
        self
    }

    /// Accepts a trailer whose sum does not match, if some record could not be parsed and so is missing from the sum.
    pub fn lenient_sum(self) -> Self {
        self.set("lenient-sum", "yes")
    }

    /// Groups lines into records: a line with this tag starts a record, which runs up to the next such line. Call this
    /// after the other options.
    ///
    /// The item is the list of the record's lines. If one line is bad, the whole record is bad.
    pub fn records_from(self, tag: &str) -> FileReader<RecordsFrom<S, T>> {
        let part = RecordsFrom { lines: self.part, tag: tag.to_owned(), raw: Vec::new() };
        FileReader { in_code: self.in_code, ..FileReader::new(self.path, part) }
    }
}
