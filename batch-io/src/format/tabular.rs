//! Reads any format whose files are rows of named columns. The format decodes cells; this module matches columns to
//! fields, builds the items and resumes after a restart.

use super::json::JsonLines;
use crate::{
    FileReader, ReadError, Text,
    dialect::Dialect,
    error::{Flaw, Problem, cannot, shown},
    read::Part,
    value::{
        names::{check_columns, doubt_about_columns, lacks_column, match_columns},
        row::item_of,
        shape::{Shape, columns_of},
    },
};
use batch_core::{
    BoxError, Position, Record,
    fault::{NeedsSetting, ParseError, Refusal},
    row::{Kind, Rows, Schema},
    storage::{self, Entry, InputFile},
    store::{DataFile, Digest, ExportFormat, FileRole},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::{io::Seek, path::Path, sync::Arc};

/// Rows are decoded in batches. A batch ends after this many rows, or earlier if it exceeds `BATCH_BYTES`.
const BATCH_ROWS: usize = 1024;
const BATCH_BYTES: usize = 1 << 20;

/// An input format whose files are rows of named columns. See [`tabular`] for an example.
pub trait InputFormat: Send + 'static {
    /// Opens a file, and returns its columns. This is called again for each further file, and whenever the reader has
    /// to go back to a checkpoint.
    fn open(&mut self, file: InputFile) -> Result<Schema, BoxError>;

    /// Adds the next row to `rows`, with one cell for each index in `columns`. Returns false at the end of the file.
    ///
    /// Return [`ReadError::Record`] for a bad row, which a rule may skip. The next call must read the following row.
    fn read(&mut self, columns: &[usize], rows: &mut Rows) -> Result<bool, ReadError>;

    /// Skips at most this many rows, bad rows included, and returns how many were skipped. This is called just after
    /// `open`. The reader then reads and discards any remaining rows that it has to skip.
    fn skip(&mut self, _rows: u64) -> Result<u64, BoxError> {
        Ok(0)
    }

    /// The number of rows in the open file, if the file records it. The step fails if the actual number differs.
    fn row_count(&self) -> Option<u64> {
        None
    }
}

/// Reads files in a format of your own. Their columns are matched to the item's fields as a CSV header's are.
///
/// A restart continues after the committed rows, and refuses a file that has changed at all. A
/// reject holds its row as JSON.
///
/// ```
/// use batch_core::{BoxError, row::{Cell, Column, Kind, Rows, Schema}, storage::InputFile};
/// use batch_io::{InputFormat, ReadError, tabular};
/// use std::io::Read;
///
/// /// A row for each byte.
/// #[derive(Default)]
/// struct Octets(std::vec::IntoIter<u8>);
///
/// impl InputFormat for Octets {
///     fn open(&mut self, mut file: InputFile) -> Result<Schema, BoxError> {
///         let mut bytes = Vec::new();
///         file.read_to_end(&mut bytes)?;
///         self.0 = bytes.into_iter();
///         Ok([Column::new("value", Kind::Integer { bits: 8, is_signed: false })].into_iter().collect())
///     }
///
///     fn read(&mut self, _: &[usize], rows: &mut Rows) -> Result<bool, ReadError> {
///         Ok(self.0.next().map(|byte| rows.push(Cell::Integer(byte.into()))).is_some())
///     }
/// }
///
/// #[derive(serde::Deserialize)]
/// struct Sample {
///     value: u8,
/// }
///
/// let reader = tabular::<Sample>("samples.bin", Octets::default());
/// ```
pub fn tabular<T: DeserializeOwned>(
    path: impl AsRef<Path>,
    format: impl InputFormat,
) -> FileReader<Tabular<T>> {
    let replay = Text::new(JsonLines::default());
    FileReader::new(path, Tabular { format: Box::new(format), table: None, replay })
}

/// What [`tabular`] reads: rows that become items of type `T`.
pub struct Tabular<T> {
    format: Box<dyn InputFormat>,
    /// `None` in a replay, which reads the rejects' JSON.
    table: Option<Table>,
    replay: Text<JsonLines, T>,
}

#[derive(Serialize, Deserialize)]
struct Committed {
    /// The hash of the whole file, since a single row cannot be repaired without rewriting the file.
    hash: String,
    rows: u64,
}

/// An open file.
struct Table {
    file: Option<DataFile>,
    committed: Committed,
    /// The names of all the file's columns. `selected` has the indexes of the columns that the item reads.
    names: Vec<String>,
    selected: Vec<usize>,
    /// The most recently decoded rows. Chunks share the batch, so that a skipped row can be stored as a reject.
    batch: Arc<Rows>,
    next: usize,
    /// The bad row that follows the batch.
    bad_row: Option<ParseError>,
    has_ended: bool,
    /// A question about the columns. It is asked once a row shows that the fields without a column are not required.
    doubt: Option<NeedsSetting>,
}

/// Matches the file's columns to the item's fields. Returns the columns' indexes, and their schema
/// with the fields' names.
fn select<T: DeserializeOwned>(
    schema: &Schema,
    names: &[String],
    dialect: &Dialect,
) -> Result<(Vec<usize>, Schema), BoxError> {
    let (fields, wanted) = (Shape::of::<T>().fields(), columns_of::<T>().unwrap_or_default());
    let columns = match_columns(names, fields);
    check_columns(names, &columns, fields.unwrap_or_default(), dialect)?;
    if columns.is_empty() {
        let first = fields.and_then(<[_]>::first).ok_or("it has no column that the item takes")?;
        return Err(lacks_column(first, names).into());
    }
    let mut selected = Vec::new();
    for matched in &columns {
        let mut column = schema.columns[matched.index].clone();
        column.name = matched.field.to_string();
        let wants_text = wanted.iter().any(|own| own.name == column.name && own.kind == Kind::Text);
        match column.kind {
            Kind::Other => {
                let problem = "is a list, a map, a struct or of another type that cannot be read";
                return Err(format!("its column `{}` {problem}", column.name).into());
            }
            // Some programs store text in a binary column without marking it as text.
            Kind::Bytes if wants_text => column.kind = Kind::Text,
            _ => {}
        }
        selected.push(column);
    }
    Ok((columns.iter().map(|column| column.index).collect(), selected.into_iter().collect()))
}

impl Table {
    /// Decodes the next batch. Stops when the batch is full, at a bad row, or at the end of the file.
    fn fill(&mut self, format: &mut dyn InputFormat) -> Result<(), BoxError> {
        let mut rows = Rows::new(self.batch.schema().clone());
        for count in 0..BATCH_ROWS {
            match format.read(&self.selected, &mut rows) {
                Ok(has_row)
                    if rows.len() != count + usize::from(has_row) || !rows.is_complete() =>
                {
                    return Err("its format must add one row, with a cell for each column that it is asked for".into());
                }
                Ok(has_row) => self.has_ended = !has_row,
                Err(ReadError::Record(bad)) => {
                    rows.truncate(count);
                    self.bad_row = Some(bad);
                }
                Err(ReadError::Input(error)) => return Err(error),
            }
            if self.has_ended || self.bad_row.is_some() || rows.size() > BATCH_BYTES {
                break;
            }
        }
        (self.batch, self.next) = (Arc::new(rows), 0);
        Ok(())
    }

    /// Moves past the next row, and returns its index in the batch.
    #[inline]
    fn advance(&mut self, format: &mut dyn InputFormat) -> Result<Option<usize>, ReadError> {
        while self.next == self.batch.len() {
            if let Some(bad) = self.bad_row.take() {
                self.committed.rows += 1;
                return Err(bad.into());
            }
            if self.has_ended {
                let read = self.committed.rows;
                return format.row_count().filter(|&count| count != read).map_or(
                    Ok(None),
                    |count| {
                        Err(ReadError::Input(
                            format!(
                                "it should have {count} rows, and has {read}; get the whole file"
                            )
                            .into(),
                        ))
                    },
                );
            }
            self.fill(format).map_err(ReadError::Input)?;
        }
        self.committed.rows += 1;
        self.next += 1;
        Ok(Some(self.next - 1))
    }

    fn pass_to(&mut self, rows: u64, format: &mut dyn InputFormat) -> Result<(), BoxError> {
        self.committed.rows = format.skip(rows)?;
        while self.committed.rows < rows {
            match self.advance(format) {
                Ok(None) => {
                    return Err(format!("it ends before the {rows} rows that are committed").into());
                }
                Err(ReadError::Input(error)) => return Err(error),
                Ok(Some(_)) | Err(ReadError::Record(_)) => {}
            }
        }
        Ok(())
    }

    #[inline]
    fn item<T: DeserializeOwned>(&self, index: usize, dialect: &Dialect) -> Result<T, Flaw> {
        let row = self.batch.row(index);
        dialect.check_size(row.size())?;
        let item = item_of(row, dialect).map_err(|flaw| match *flaw.0 {
            Problem::Missing(field) => Problem::File(lacks_column(field, &self.names)).into(),
            Problem::Value(_)
                if self.committed.rows == 1 && self.has_only_bad_rows::<T>(dialect) =>
            {
                flaw.in_all_records(self.batch.len())
            }
            _ => flaw,
        })?;
        self.doubt.as_ref().map_or(Ok(item), |doubt| Err(doubt.clone().into()))
    }

    /// Whether the batch is the rest of the file, and has several rows of which none can be read.
    fn has_only_bad_rows<T: DeserializeOwned>(&self, dialect: &Dialect) -> bool {
        let is_bad = |index| {
            item_of::<T>(self.batch.row(index), dialect).is_err_and(|flaw| flaw.may_be_skipped())
        };
        self.has_ended && self.batch.len() > 1 && (0..self.batch.len()).all(is_bad)
    }
}

impl<T: DeserializeOwned + Send + 'static> Part for Tabular<T> {
    type Item = T;

    fn open(
        &mut self,
        path: &Path,
        from: Option<&Position>,
        dialect: &mut Dialect,
    ) -> Result<(), BoxError> {
        if dialect.is_replay {
            return self.replay.open(path, from, dialect);
        }
        if path == "-" || matches!(storage::entry(path), Ok(Some(Entry::Folder | Entry::Stream))) {
            return Err(cannot(
                "read",
                path,
                "this format is read out of order, so it must be a plain file",
            ));
        }
        let (mut file, mut digest) =
            (storage::read(path).map_err(|error| cannot("open", path, error))?, Digest::default());
        digest
            .update_from(&mut file)
            .and_then(|()| file.rewind())
            .map_err(|error| cannot("read", path, error))?;
        let (hash, committed) =
            (digest.hash(), from.map(Position::parse::<Committed>).transpose()?);
        if committed.as_ref().is_some_and(|committed| committed.hash != hash) {
            return Err(Refusal(format!(
                "{} has changed since a part of it was committed",
                shown(path)
            ))
            .into());
        }
        let opened = file.stamp().and_then(|stamp| DataFile::new(path, FileRole::Read, stamp));
        let schema = self.format.open(file).map_err(|error| cannot("read", path, error))?;
        let names: Vec<_> = schema.columns.iter().map(|column| column.name.clone()).collect();
        let (selected, schema) =
            select::<T>(&schema, &names, dialect).map_err(|error| cannot("read", path, error))?;
        let doubt = doubt_about_columns::<T>(
            &names,
            &match_columns(&names, Shape::of::<T>().fields()),
            dialect,
        );
        let table = self.table.insert(Table {
            doubt,
            file: opened.map(|file| DataFile { hash: Some(hash.clone()), ..file }),
            committed: Committed { hash, rows: 0 },
            names,
            selected,
            batch: Arc::new(Rows::new(schema)),
            next: 0,
            bad_row: None,
            has_ended: false,
        });
        let passed =
            table.pass_to(committed.map_or(0, |committed| committed.rows), &mut *self.format);
        passed.map_err(|error| cannot("read", path, error))
    }

    fn read(&mut self, record: &mut Record<'_>, dialect: &Dialect) -> Option<Result<T, ReadError>> {
        let Some(table) = &mut self.table else { return self.replay.read(record, dialect) };
        Some(table.advance(&mut *self.format).transpose()?.and_then(|index| {
            record.keep_row(&table.batch, index);
            let json = || table.batch.row(index).to_json();
            table.item(index, dialect).map_err(|flaw| flaw.in_record(None, json().as_bytes()))
        }))
    }

    fn position(&mut self) -> Result<Position, BoxError> {
        self.table
            .as_ref()
            .map_or_else(|| self.replay.position(), |table| Position::of(&table.committed))
    }

    fn progress(&self) -> Option<f64> {
        let Some(table) = &self.table else { return self.replay.progress() };
        Some(table.committed.rows as f64 / self.format.row_count()?.max(1) as f64)
    }

    fn starts_with(&self, path: &Path, other: &Position, _: &Dialect) -> Result<bool, BoxError> {
        let Ok(other) = other.parse::<Committed>() else { return Ok(false) };
        Ok(Digest::of_file(path).map_err(|error| cannot("read", path, error))? == other.hash)
    }

    fn export_format(&self) -> Option<ExportFormat> {
        Some(ExportFormat::Marked)
    }

    fn file(&self) -> Option<DataFile> {
        self.table.as_ref().map_or_else(|| self.replay.file(), |table| table.file.clone())
    }
}
