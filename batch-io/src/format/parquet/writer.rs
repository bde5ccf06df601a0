//! Writes items to a draft, and builds the Parquet file from the draft when the step completes.

use super::{
    draft::{Row, Values, other_fields, read_group},
    schema::in_schema,
};
use crate::{
    FileWriter, Format, Place, WriteError,
    value::{cells::Cells, shape::columns_of},
};
use batch_core::{
    BoxError,
    row::{Column, Kind},
};
use parquet::{
    basic::Compression,
    column::writer::ColumnWriter,
    data_type::ByteArray,
    file::{properties::WriterProperties, writer::SerializedFileWriter},
    schema::types::Type,
};
use serde::{Serialize, de::DeserializeOwned};
use std::{
    io::{BufRead, Write},
    path::Path,
    sync::Arc,
};

/// The size of a row group in bytes. A whole group is held in memory while it is written.
const ROW_GROUP: usize = 8 << 20;

/// Writes a struct's fields as Parquet columns, compressed with Snappy.
///
/// The columns' types are found from the struct's `Deserialize` implementation, so the struct needs that trait too.
pub fn to_parquet(path: impl AsRef<Path>) -> FileWriter<ParquetFormat> {
    FileWriter::new(
        path,
        ParquetFormat { decimals: Vec::new(), columns: Vec::new(), cells: Cells::default() },
    )
}

/// The format of [`to_parquet`].
pub struct ParquetFormat {
    decimals: Vec<(String, u8, u8)>,
    /// Empty until `find_columns` first runs.
    columns: Vec<Column>,
    cells: Cells,
}

impl FileWriter<ParquetFormat> {
    /// Makes a field a `DECIMAL(precision, scale)` column. Without this, a decimal is kept as text.
    ///
    /// An item whose value would be rounded is an `InvalidValue`.
    pub fn decimal(mut self, field: &str, precision: u8, scale: u8) -> Self {
        self.format.decimals.push((field.to_owned(), precision, scale));
        self
    }
}

impl ParquetFormat {
    fn find_columns<I: DeserializeOwned>(&mut self) -> Result<(), WriteError> {
        if !self.columns.is_empty() {
            return Ok(());
        }
        let columns = columns_of::<I>().filter(|columns| !columns.is_empty());
        let mut columns = columns
            .ok_or_else(|| WriteError::of_code("a Parquet row is a struct with named fields"))?;
        for &(ref field, precision, scale) in &self.decimals {
            let column = columns
                .iter_mut()
                .find(|column| column.name == *field && matches!(column.kind, Kind::Decimal(_)));
            let column = column.filter(|_| (1..=38).contains(&precision) && scale <= precision).ok_or_else(|| {
                WriteError::of_code(format!("`{field}` cannot be a DECIMAL({precision}, {scale}): name a decimal field, and at most 38 digits"))
            })?;
            column.kind = Kind::Decimal(Some((precision, scale)));
        }
        if let Some(Column { name, .. }) = columns.iter().find(|column| column.kind == Kind::Other)
        {
            return Err(WriteError::of_code(format!(
                "`{name}` is no single value, and only those are written as Parquet columns"
            )));
        }
        self.columns = columns;
        Ok(())
    }
}

impl<I: Serialize + DeserializeOwned> Format<I> for ParquetFormat {
    const IS_DRAFT: bool = true;

    fn encode(&mut self, items: &[I], _: Place, out: &mut Vec<u8>) -> Result<(), WriteError> {
        self.find_columns::<I>()?;
        items.iter().try_for_each(|item| {
            let mut row = Row { columns: &self.columns, out };
            self.cells.split(item, &mut row)?;
            if row.columns.is_empty() { Ok(()) } else { Err(other_fields()) }
        })
    }

    fn finish(
        &mut self,
        draft: &mut dyn BufRead,
        file: &mut (dyn Write + Send),
    ) -> Result<(), BoxError> {
        self.find_columns::<I>()?;
        let fields = self
            .columns
            .iter()
            .map(|column| in_schema(column).map(Arc::new))
            .collect::<Result<_, _>>()?;
        let schema = Type::group_type_builder("schema").with_fields(fields).build()?;
        let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
        let mut writer = SerializedFileWriter::new(file, schema.into(), properties.into())?;
        let mut columns: Vec<Values> = self.columns.iter().map(|_| Values::default()).collect();
        while read_group(draft, &mut columns, ROW_GROUP)? {
            let mut group = writer.next_row_group()?;
            for values in &mut columns {
                let mut column = group.next_column()?.ok_or("the schema has too few columns")?;
                write_column(column.untyped(), std::mem::take(values))?;
                column.close()?;
            }
            group.close()?;
        }
        Ok(writer.close().map(drop)?)
    }
}

fn write_column(
    column: &mut ColumnWriter<'_>,
    Values { bytes, lengths, levels }: Values,
) -> parquet::errors::Result<usize> {
    fn fixed<const N: usize, T>(bytes: &[u8], value: fn([u8; N]) -> T) -> Vec<T> {
        bytes.as_chunks().0.iter().copied().map(value).collect()
    }
    fn sliced<T: From<ByteArray>>(bytes: Vec<u8>, lengths: &[u32]) -> Vec<T> {
        let (all, mut end) = (ByteArray::from(bytes), 0);
        let next = |&length: &u32| {
            end += length as usize;
            all.slice(end - length as usize, length as usize).into()
        };
        lengths.iter().map(next).collect()
    }
    let levels = Some(&levels[..]);
    match column {
        ColumnWriter::BoolColumnWriter(column) => {
            column.write_batch(&fixed(&bytes, |[byte]| byte == 1), levels, None)
        }
        ColumnWriter::Int32ColumnWriter(column) => {
            column.write_batch(&fixed(&bytes, i32::from_le_bytes), levels, None)
        }
        ColumnWriter::Int64ColumnWriter(column) => {
            column.write_batch(&fixed(&bytes, i64::from_le_bytes), levels, None)
        }
        ColumnWriter::FloatColumnWriter(column) => {
            column.write_batch(&fixed(&bytes, f32::from_le_bytes), levels, None)
        }
        ColumnWriter::DoubleColumnWriter(column) => {
            column.write_batch(&fixed(&bytes, f64::from_le_bytes), levels, None)
        }
        ColumnWriter::ByteArrayColumnWriter(column) => {
            column.write_batch(&sliced(bytes, &lengths), levels, None)
        }
        ColumnWriter::FixedLenByteArrayColumnWriter(column) => {
            column.write_batch(&sliced(bytes, &lengths), levels, None)
        }
        ColumnWriter::Int96ColumnWriter(_) => {
            Err(parquet::errors::ParquetError::NYI("INT96".to_owned()))
        }
    }
}
