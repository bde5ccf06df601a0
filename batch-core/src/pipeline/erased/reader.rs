//! A reader and its parser behind `dyn`.

use super::{Entry, Erased, Items, OutputBuffer, Records, TYPES_MEET, typed_mut};
use crate::{
    fault::{BoxError, IntoError, short_type_name},
    pipeline::{Context, Parser, Reader, Record, Resumes},
    store::{DataFile, DataQuery, ExportFormat, Position},
};
use async_trait::async_trait;
use std::any::Any;

/// What the engine needs to know of a reader while it runs on another thread.
#[derive(Clone)]
pub struct ReaderInfo {
    pub name: String,
    pub path: Option<std::path::PathBuf>,
    pub resumes: Resumes,
    pub may_be_interrupted: bool,
    pub shares_lines: bool,
    pub bookmark: Option<String>,
    pub error_type: &'static str,
    pub render: fn(&dyn Any) -> String,
    pub new_items: fn() -> Box<dyn Items>,
}

/// Where a reader stands after a chunk.
#[derive(Default)]
pub struct InputState {
    /// `None` if the chunk could not be read to its end.
    pub position: Option<Position>,
    pub share_read: Option<f64>,
    /// The files that the chunk's records come from.
    pub files: Vec<DataFile>,
    pub export: Option<ExportFormat>,
}

#[async_trait(?Send)]
pub trait DynReader: Send {
    fn info(&self) -> ReaderInfo;
    async fn open(
        &mut self,
        from: Option<&Position>,
        context: &Context<'_>,
    ) -> Result<(), BoxError>;
    /// Reads up to `size` records or the first error. Returns true at the end of the input.
    async fn fill(
        &mut self,
        size: usize,
        records: &mut Records,
        buffer: OutputBuffer<'_>,
    ) -> Result<bool, BoxError>;
    fn parser(&mut self) -> Option<Box<dyn DynParser>>;
    /// Like `fill`, but only keeps the raw records and leaves the parsing to the parser.
    fn cut(&mut self, size: usize, records: &mut Records) -> Result<bool, BoxError>;
    fn position(&mut self) -> Result<Position, BoxError>;
    /// The reader's state, without its position.
    fn state(&mut self) -> InputState;
    fn repeats(&self, other: &Position) -> Result<bool, BoxError>;
    fn query(&self) -> Option<DataQuery>;
}

#[async_trait(?Send)]
impl<R: Reader<Error: IntoError<Kind> + Send>, Kind: 'static> DynReader for Erased<R, Kind> {
    fn info(&self) -> ReaderInfo {
        ReaderInfo {
            name: self.0.name(),
            path: self.0.path().map(Into::into),
            resumes: self.0.resumes(),
            may_be_interrupted: self.0.may_be_interrupted(),
            shares_lines: self.0.shares_lines(),
            bookmark: self.0.bookmark(),
            error_type: short_type_name::<R::Error>(),
            render: |item| R::render(item.downcast_ref().expect(TYPES_MEET)),
            new_items: || Box::new(Vec::<R::Item>::new()),
        }
    }

    async fn open(
        &mut self,
        from: Option<&Position>,
        context: &Context<'_>,
    ) -> Result<(), BoxError> {
        self.0.open(from, context).await
    }

    async fn fill(
        &mut self,
        size: usize,
        records: &mut Records,
        buffer: OutputBuffer<'_>,
    ) -> Result<bool, BoxError> {
        let items = typed_mut::<R::Item>(buffer.items);
        let stale = typed_mut::<R::Item>(buffer.stale);
        for index in records.len()..size {
            stale.pop();
            let mut record = Record::kept_in(&mut records.raw);
            let Some(result) = self.0.read(&mut record).await else { return Ok(true) };
            let Record { raw, line, reject_id, source, row, other_bytes } = record;
            records.ends_and_lines.push((raw.len(), line));
            records.other_bytes += other_bytes;
            if let Some(reject_id) = reject_id {
                records.reject_ids.insert(index, reject_id);
            }
            if let Some(source) = source {
                records.note_source(index, source);
            }
            if let Some(row) = row {
                records.note_row(index, row);
            }
            items.push(result.map_err(IntoError::into_error)?);
            buffer.entries.push(Entry { item: items.len() - 1, record: index });
            if records.are_too_large() {
                break;
            }
        }
        Ok(false)
    }

    fn parser(&mut self) -> Option<Box<dyn DynParser>> {
        Some(Box::new(self.0.parser()?))
    }

    fn cut(&mut self, size: usize, records: &mut Records) -> Result<bool, BoxError> {
        while records.len() < size && !records.are_too_large() {
            let mut record = Record::kept_in(&mut records.raw);
            let Some(result) = self.0.cut(&mut record) else { return Ok(true) };
            records.ends_and_lines.push((record.raw.len(), record.line));
            result.map_err(IntoError::into_error)?;
        }
        Ok(false)
    }

    fn position(&mut self) -> Result<Position, BoxError> {
        self.0.position()
    }

    fn state(&mut self) -> InputState {
        InputState {
            position: None,
            share_read: self.0.progress(),
            files: self.0.files(),
            export: self.0.export_format(),
        }
    }

    fn repeats(&self, other: &Position) -> Result<bool, BoxError> {
        self.0.repeats(other)
    }

    fn query(&self) -> Option<DataQuery> {
        self.0.query()
    }
}

pub trait DynParser: Send {
    /// Parses the records from `next` on. After an error, `next` is the record that failed.
    fn run(
        &mut self,
        records: &Records,
        next: &mut usize,
        buffer: OutputBuffer<'_>,
    ) -> Result<(), BoxError>;
    fn amend(&self, end: &mut Position) -> Result<(), BoxError>;
}

impl<Item: 'static> DynParser for Box<dyn Parser<Item>> {
    fn run(
        &mut self,
        records: &Records,
        next: &mut usize,
        buffer: OutputBuffer<'_>,
    ) -> Result<(), BoxError> {
        let items = typed_mut::<Item>(buffer.items);
        let stale = typed_mut::<Item>(buffer.stale);
        for record in *next..records.len() {
            stale.pop();
            items.push(self.parse(&records.raw(record), records.line(record))?);
            buffer.entries.push(Entry { item: items.len() - 1, record });
            *next += 1;
        }
        Ok(())
    }

    fn amend(&self, end: &mut Position) -> Result<(), BoxError> {
        Parser::amend(&**self, end)
    }
}
