//! The traits that an output format implements.

use crate::WriteError;
use batch_core::BoxError;
use encoding_rs::Encoding;
use std::io::{BufRead, Write};

/// The syntax of an output file. [`FileWriter`](crate::FileWriter) does the rest.
///
/// Write text to `out` as UTF-8. The output of any call may be rolled back and the call repeated, so a call must not
/// rely on state from earlier calls.
pub trait Format<I>: Send + 'static {
    /// If true, the output is only a draft, from which [`Format::finish`] builds the real file.
    const IS_DRAFT: bool = false;

    /// Appends what comes before a file's items, such as a header. The first item is given if the file has any.
    fn start(
        &mut self,
        _first: Option<&I>,
        _at: Place,
        _out: &mut Vec<u8>,
    ) -> Result<(), WriteError> {
        Ok(())
    }

    /// Appends the items.
    fn encode(&mut self, items: &[I], at: Place, out: &mut Vec<u8>) -> Result<(), WriteError>;

    /// Appends what follows a file's last item.
    fn end(&mut self, _at: Place, _out: &mut Vec<u8>) -> Result<(), WriteError> {
        Ok(())
    }

    /// Builds the file from its draft, for a format whose files cannot be truncated after a rollback.
    fn finish(
        &mut self,
        _draft: &mut dyn BufRead,
        _file: &mut (dyn Write + Send),
    ) -> Result<(), BoxError> {
        Ok(())
    }
}

/// A format that is lines of text, and so can have a title and a footer, and be appended to.
pub trait LineFormat {}

/// Where in its file a [`Format`] is writing.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    /// How many items the step has written to this file.
    pub items_before: u64,
    /// The line ending to use: LF or CR LF.
    pub line_break: &'static str,
    pub(crate) encoding: &'static Encoding,
}

impl Place {
    #[inline]
    pub(crate) fn end_line(self, out: &mut Vec<u8>) {
        match self.line_break.as_bytes() {
            &[only] => out.push(only),
            several => out.extend_from_slice(several),
        }
    }
}
