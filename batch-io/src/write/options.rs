//! The writer options that several formats share.

use super::{FileWriter, LineFormat};
use batch_core::{BoxError, StepOutcome};

impl<F> FileWriter<F> {
    /// Starts a new file after this many items: `out.csv` becomes `out-00001.csv` and so on.
    pub fn roll_after(mut self, items: u64) -> Self {
        self.layout.most_items = Some(items.max(1));
        self
    }

    /// Starts a new file before the current file would exceed this many bytes, measured before compression.
    pub fn roll_at_size(mut self, bytes: u64) -> Self {
        self.layout.most_bytes = Some(bytes);
        self
    }

    /// Creates no file if no item is written. The output of an earlier run is then removed too,
    /// unless the writer appends.
    pub fn omit_if_empty(self) -> Self {
        Self { omits_empty: true, ..self }
    }

    pub(crate) fn in_encoding(self, label: &str) -> Self {
        Self { encoding: Some(label.to_owned()), ..self }
    }

    pub(crate) fn with_byte_order_mark(mut self) -> Self {
        self.layout.marks_utf8 = true;
        self
    }
}

impl<F: LineFormat> FileWriter<F> {
    /// Writes in an encoding other than UTF-8. An item with a character that the encoding lacks is an `InvalidValue`.
    pub fn encoding(self, label: &str) -> Self {
        self.in_encoding(label)
    }

    /// Ends lines with CR LF.
    pub fn crlf(mut self) -> Self {
        self.layout.line_break = "\r\n";
        self
    }

    /// Writes this line, as it is, at the top of each file.
    pub fn title(mut self, line: impl Into<String>) -> Self {
        self.layout.title = Some(line.into());
        self
    }

    /// Writes the text that `line` returns as the last line. `line` is given the step's counts and its `.tally(..)`.
    ///
    /// If the output rolls over, each file has its own footer, and `line` is given only that file's `written` count.
    pub fn footer(
        mut self,
        line: impl Fn(&StepOutcome) -> Result<String, BoxError> + Send + 'static,
    ) -> Self {
        self.layout.footer = Some(Box::new(line));
        self
    }

    /// Appends to the existing file, without repeating the title or the header.
    pub fn append(self) -> Self {
        Self { appends: true, ..self }
    }
}
