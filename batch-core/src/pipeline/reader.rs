//! The `Reader` and `Parser` traits.

use super::Context;
use crate::{
    fault::BoxError,
    row::Rows,
    store::{DataFile, DataQuery, ExportFormat, Position},
};
use std::sync::Arc;

/// A source of items that can report its position, so that a step can resume.
///
/// ```
/// use batch_core::{BoxError, Context, Position, Reader, Record};
///
/// struct Countdown(u32);
///
/// impl Reader for Countdown {
///     type Item = u32;
///     type Error = BoxError;
///
///     fn name(&self) -> String {
///         "countdown".to_owned()
///     }
///
///     async fn open(&mut self, from: Option<&Position>, _: &Context<'_>) -> Result<(), BoxError> {
///         self.0 = from.map_or(Ok(10), Position::parse)?;
///         Ok(())
///     }
///
///     async fn read(&mut self, record: &mut Record<'_>) -> Option<Result<u32, BoxError>> {
///         self.0 = self.0.checked_sub(1)?;
///         record.keep(self.0.to_string().as_bytes(), None);
///         Some(Ok(self.0))
///     }
///
///     fn position(&mut self) -> Result<Position, BoxError> {
///         Position::of(&self.0)
///     }
/// }
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a reader",
    note = "use `csv::<Row>(path)` or `table::<Entity>()`, or adapt your own with `iter`, `try_iter` or `try_stream`"
)]
pub trait Reader: Send + 'static {
    /// What a record becomes.
    type Item: Send + 'static;
    /// Why a record could not be read. The next `read` must move on to the following record.
    type Error;

    /// The input's name in messages and rejects.
    fn name(&self) -> String;

    /// The file that the reader reads, which no writer may replace.
    fn path(&self) -> Option<&std::path::Path> {
        None
    }

    /// Where [`Reader::open`] can start.
    fn resumes(&self) -> Resumes {
        Resumes::Anywhere
    }

    /// Starts after `from`, or at the beginning. It is called again to go back to a position.
    async fn open(
        &mut self,
        from: Option<&Position>,
        context: &Context<'_>,
    ) -> Result<(), BoxError>;

    /// Reads the next record, or returns `None` at the end.
    async fn read(&mut self, record: &mut Record<'_>) -> Option<Result<Self::Item, Self::Error>>;

    /// For a step with `workers`: a parser for the next chunk, whose records then come from [`Reader::cut`].
    fn parser(&mut self) -> Option<Box<dyn Parser<Self::Item>>> {
        None
    }

    /// Keeps the next record and moves past it, without parsing it.
    fn cut(&mut self, _record: &mut Record<'_>) -> Option<Result<(), Self::Error>> {
        None
    }

    /// The position after the last record read.
    fn position(&mut self) -> Result<Position, BoxError>;

    /// Whether one line number can refer to several records, for example when the input is several files.
    ///
    /// If so, messages also give each record's number, and an operator skips a record by that number.
    fn shares_lines(&self) -> bool {
        false
    }

    /// Names a source, such as a topic, in which each instance of the job continues where the previous instance ended.
    ///
    /// [`Context::bookmark`] then has the last position that any instance has committed.
    fn bookmark(&self) -> Option<String> {
        None
    }

    /// The text of a reject whose record was not kept with [`Record::keep`].
    fn render(_item: &Self::Item) -> String {
        String::new()
    }

    /// The share of the input that has been read, from 0 to 1, if known.
    fn progress(&self) -> Option<f64> {
        None
    }

    /// Whether this input starts with everything that another instance has read up to the position `other`.
    fn repeats(&self, _other: &Position) -> Result<bool, BoxError> {
        Ok(false)
    }

    /// Whether a `read` that is dropped before it is ready loses nothing.
    ///
    /// If so, a chunk's timeout also ends a wait for the next record.
    fn may_be_interrupted(&self) -> bool {
        false
    }

    /// How the reader's rejects are exported. A reader that returns a format must honour [`Context::replay`].
    fn export_format(&self) -> Option<ExportFormat> {
        None
    }

    /// The files that the reader has finished since the last call, and the file that it is reading.
    /// They go into the instance's record.
    fn files(&mut self) -> Vec<DataFile> {
        Vec::new()
    }

    /// The query that the reader reads, once it is open. The step is not resumed with a different query.
    fn query(&self) -> Option<DataQuery> {
        None
    }
}

/// Makes the items of one chunk's records, on any thread.
pub trait Parser<Item>: Send {
    /// Parses what [`Record::keep`] was given.
    fn parse(&mut self, record: &[u8], line: Option<u64>) -> Result<Item, BoxError>;

    /// Adds what the parser has learned to the position at the end of its chunk.
    /// It is called for the chunks in input order.
    fn amend(&self, _end: &mut Position) -> Result<(), BoxError> {
        Ok(())
    }
}

/// Where a reader can start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Resumes {
    /// Only at the beginning: a step that has committed records is not resumed.
    Never {
        /// What the user can do about that.
        advice: &'static str,
    },
    /// At a saved position, but the reader is opened only once in an execution.
    OnRestart,
    /// At any position that it has returned, at any time.
    Anywhere,
}

/// Keeps a record as it is in the input, in case the record is skipped later.
pub struct Record<'a> {
    pub(crate) raw: &'a mut Vec<u8>,
    pub(crate) line: Option<u64>,
    pub(crate) reject_id: Option<String>,
    pub(crate) source: Option<Arc<str>>,
    pub(crate) row: Option<(Arc<Rows>, usize)>,
    pub(crate) other_bytes: usize,
}

impl<'a> Record<'a> {
    /// A `Record` that appends to `raw`, for calling a reader outside a step.
    #[inline]
    pub fn kept_in(raw: &'a mut Vec<u8>) -> Self {
        Self { raw, line: None, reject_id: None, source: None, row: None, other_bytes: 0 }
    }

    /// In a replay, says which reject the record is.
    pub fn reject_id(&mut self, reject_id: String) {
        self.reject_id = Some(reject_id);
    }

    /// Names the part of the input, such as one file of several, that the record is in.
    pub fn source(&mut self, name: &Arc<str>) {
        self.source = Some(name.clone());
    }

    /// Keeps a record that is the row with this index. It is turned into text only if it is skipped.
    #[inline]
    pub fn keep_row(&mut self, rows: &Arc<Rows>, index: usize) {
        self.row = Some((rows.clone(), index));
    }

    /// Says how large a record is that is not kept, so that a chunk of large records can end early.
    #[inline]
    pub fn count_bytes(&mut self, bytes: usize) {
        self.other_bytes += bytes;
    }

    /// Keeps the record's bytes and the line on which it starts.
    #[inline]
    pub fn keep(&mut self, raw: &[u8], line: Option<u64>) {
        self.raw.extend_from_slice(raw);
        self.line = line;
    }
}
