use crate::{FileWriter, Format, WriteError};
use batch_core::{BoxError, StepOutcome};
use serde::Serialize;
use std::path::Path;

/// Writes each item as a line of CSV, under a header of its fields' names.
pub fn to_csv(path: impl AsRef<Path>) -> FileWriter<CsvFormat> {
    FileWriter::new(path, CsvFormat { separator: b',', header: None, title: None, footer: None })
}

/// The format of [`to_csv`].
pub struct CsvFormat {
    separator: u8,
    header: Option<Vec<String>>,
    title: Option<String>,
    footer: Option<Footer>,
}

type Footer = Box<dyn Fn(&StepOutcome) -> Result<String, BoxError> + Send>;

impl FileWriter<CsvFormat> {
    /// Separates fields with this in place of a comma.
    pub fn separator(mut self, separator: u8) -> Self {
        self.format.separator = separator;
        self
    }

    /// Writes this line, as it is, above the header.
    pub fn title(mut self, line: impl Into<String>) -> Self {
        self.format.title = Some(line.into());
        self
    }

    /// Writes a last line, as it is, from the step's counts and its `.tally(..)`.
    pub fn footer(
        mut self,
        line: impl Fn(&StepOutcome) -> Result<String, BoxError> + Send + 'static,
    ) -> Self {
        self.format.footer = Some(Box::new(line));
        self
    }

    /// Names the columns. Unlike the fields' own names, these are written even if no item is.
    pub fn header(mut self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        self.format.header = Some(names.into_iter().map(Into::into).collect());
        self
    }
}

impl<I: Serialize> Format<I> for CsvFormat {
    fn encode(&mut self, items: &[I], is_start: bool, out: &mut Vec<u8>) -> Result<(), WriteError> {
        if let Some(title) = self.title.as_ref().filter(|_| is_start) {
            out.extend(title.bytes().chain([b'\n']));
        }
        let mut builder = csv::WriterBuilder::new();
        builder.delimiter(self.separator).has_headers(is_start && self.header.is_none());
        let mut writer = builder.from_writer(out);
        let header = self.header.as_ref().filter(|_| is_start);
        (header.map_or(Ok(()), |names| writer.write_record(names)))
            .and_then(|()| items.iter().try_for_each(|item| writer.serialize(item)))
            .and_then(|()| Ok(writer.flush()?))
            .map_err(|error| WriteError(error.into()))
    }

    fn end(
        &mut self,
        outcome: &StepOutcome,
        is_start: bool,
        out: &mut Vec<u8>,
    ) -> Result<(), WriteError> {
        self.encode(&[] as &[I], is_start, out)?;
        if let Some(footer) = &self.footer {
            out.extend(footer(outcome).map_err(WriteError)?.bytes().chain([b'\n']));
        }
        Ok(())
    }
}
