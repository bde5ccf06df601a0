//! Reads a Parquet file as rows of cells, one row group at a time.

use super::column::{self, Values};
use crate::{
    FileReader, ReadError,
    format::tabular::{InputFormat, Tabular, tabular},
};
use batch_core::{
    __private::locked,
    BoxError,
    fault::ParseError,
    row::{Cell, Column, Kind, Rows, Schema},
    storage::InputFile,
};
use parquet::{
    basic::Compression as Codec,
    column::reader::get_column_reader,
    file::{
        reader::{ChunkReader, FileReader as _, Length, SerializedFileReader},
        serialized_reader::SerializedPageReader,
    },
};
use serde::de::DeserializeOwned;
use std::{
    io::{self, BufReader, Read, Seek, SeekFrom},
    path::Path,
    sync::{Arc, Mutex},
};

/// At most this many values are decoded at once, and fewer if they would exceed `BATCH_BYTES` in one column.
const BATCH: i64 = 1024;
const BATCH_BYTES: i64 = 1 << 20;

/// Reads a Parquet file's rows. Only the columns that the item has are decoded, and they must be flat.
pub fn parquet<T: DeserializeOwned>(path: impl AsRef<Path>) -> FileReader<Tabular<T>> {
    tabular(path, Parquet::default())
}

#[derive(Default)]
struct Parquet {
    file: Option<SerializedFileReader<SharedFile>>,
    bytes: Option<Arc<SharedFile>>,
    /// For each top-level column, the index of its leaf column. A nested column may have several
    /// leaves, and is never read.
    leaves: Vec<usize>,
    next_group: usize,
    left_in_group: u64,
    values: Vec<Box<dyn Values>>,
}

impl Parquet {
    fn rows_in_next_group(&self) -> Result<Option<u64>, BoxError> {
        let group =
            self.file.as_ref().and_then(|file| file.metadata().row_groups().get(self.next_group));
        Ok(group.map(|group| group.num_rows().try_into()).transpose()?)
    }

    /// Enters the next row group that has rows. Returns false if there is none.
    fn enter_group(&mut self, columns: &[usize], selected: &Schema) -> Result<bool, BoxError> {
        while self.left_in_group == 0 {
            let Some(rows) = self.rows_in_next_group()? else { return Ok(false) };
            (self.left_in_group, self.next_group) = (rows, self.next_group + 1);
        }
        let (file, bytes) = self.file.as_ref().zip(self.bytes.as_ref()).ok_or("it is not open")?;
        let group = file.metadata().row_group(self.next_group - 1);
        self.values.clear();
        for (leaf, column) in columns.iter().map(|&index| self.leaves[index]).zip(&selected.columns)
        {
            let chunk = group.column(leaf);
            if let codec @ (Codec::BROTLI(_) | Codec::LZO) = chunk.compression() {
                return Err(format!("its pages are compressed with {codec:?}; have it written with Snappy, gzip, LZ4 or zstd").into());
            }
            // Some programs write 0 for the offset of a dictionary. The data's offset then says where the pages start.
            let dictionary = chunk.dictionary_page_offset().filter(|&offset| offset > 0);
            if chunk.data_page_offset() < 0 || chunk.compressed_size() < 0 {
                return Err("its index is damaged".into());
            }
            let chunk =
                chunk.clone().into_builder().set_dictionary_page_offset(dictionary).build()?;
            let pages = SerializedPageReader::new(
                bytes.clone(),
                &chunk,
                self.left_in_group.try_into()?,
                None,
            )?;
            let batch = (BATCH_BYTES
                / (chunk.uncompressed_size() / chunk.num_values().max(1)).max(1))
            .clamp(1, BATCH);
            let reader = get_column_reader(chunk.column_descr_ptr(), Box::new(pages));
            self.values.push(column::values(
                reader,
                chunk.column_descr(),
                column.kind,
                batch as usize,
            ));
        }
        Ok(true)
    }
}

impl InputFormat for Parquet {
    fn open(&mut self, file: InputFile) -> Result<Schema, BoxError> {
        let bytes = SharedFile { file: Arc::new(file.into()), offset: 0 };
        let file = SerializedFileReader::new(bytes.clone()).map_err(|error| {
            format!("it is cut short, compressed as a whole, or not Parquet ({error})")
        })?;
        let schema = file.metadata().file_metadata().schema_descr_ptr();
        let roots = schema.root_schema().get_fields();
        let mut columns: Vec<_> =
            roots.iter().map(|root| Column::new(root.name(), Kind::Other)).collect();
        let mut leaves = vec![0; roots.len()];
        for (index, leaf) in schema.columns().iter().enumerate() {
            let root = schema.get_column_root_idx(index);
            (leaves[root], columns[root].kind) = (index, column::kind_of(leaf));
            columns[root].is_optional = leaf.max_def_level() > 0;
        }
        *self = Self { file: Some(file), bytes: Some(bytes.into()), leaves, ..Self::default() };
        Ok(columns.into_iter().collect())
    }

    fn read(&mut self, columns: &[usize], rows: &mut Rows) -> Result<bool, ReadError> {
        if self.left_in_group == 0
            && !self.enter_group(columns, rows.schema()).map_err(ReadError::Input)?
        {
            return Ok(false);
        }
        self.left_in_group -= 1;
        let mut out_of_range = None;
        for (index, values) in self.values.iter_mut().enumerate() {
            if !values.push_next(rows).map_err(|damage| ReadError::Input(damage.into()))? {
                rows.push(Cell::Text("out of range"));
                out_of_range = Some(index);
            }
        }
        let Some(index) = out_of_range else { return Ok(true) };
        let message = format!("`{}`: its value is out of range", rows.schema().columns[index].name);
        Err(ParseError::new(message, None, rows.row(rows.len() - 1).to_json()).into())
    }

    fn skip(&mut self, rows: u64) -> Result<u64, BoxError> {
        let mut skipped = 0;
        while let Some(group) = self.rows_in_next_group()?.filter(|group| *group <= rows - skipped)
        {
            (skipped, self.next_group) = (skipped + group, self.next_group + 1);
        }
        Ok(skipped)
    }

    fn row_count(&self) -> Option<u64> {
        self.file.as_ref()?.metadata().file_metadata().num_rows().try_into().ok()
    }
}

/// A handle to a shared file with its own read offset, so that each column can be read independently.
#[derive(Clone)]
struct SharedFile {
    file: Arc<Mutex<InputFile>>,
    offset: u64,
}

impl Read for SharedFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut file = locked(&self.file);
        file.seek(SeekFrom::Start(self.offset))?;
        file.read(buffer).inspect(|&length| self.offset += length as u64)
    }
}

impl Length for SharedFile {
    fn len(&self) -> u64 {
        locked(&self.file).stamp().unwrap_or_default().length
    }
}

impl ChunkReader for SharedFile {
    type T = BufReader<Self>;

    fn get_read(&self, offset: u64) -> parquet::errors::Result<Self::T> {
        Ok(BufReader::new(Self { file: self.file.clone(), offset }))
    }

    fn get_bytes(&self, offset: u64, length: usize) -> parquet::errors::Result<bytes::Bytes> {
        // A damaged file may claim any length, so check the length before allocating.
        if length as u64 > self.len().saturating_sub(offset) {
            return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
        }
        let mut bytes = vec![0; length];
        Self { file: self.file.clone(), offset }.read_exact(&mut bytes)?;
        Ok(bytes.into())
    }
}
