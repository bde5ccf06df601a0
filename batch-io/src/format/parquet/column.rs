//! Decodes a column's values into cells.

use batch_core::row::{Cell, Kind, Rows};
use chrono::{DateTime, NaiveDate, NaiveTime, TimeDelta};
use parquet::{
    basic::{ConvertedType as Converted, LogicalType, TimeUnit, Type as Physical},
    column::reader::{ColumnReader, ColumnReaderImpl},
    data_type::DataType,
    errors::{ParquetError, Result},
    schema::types::ColumnDescriptor,
};

pub trait Values: Send {
    /// Adds the column's next value to `rows`. Returns false, and adds nothing, if the value is out of a cell's range.
    fn push_next(&mut self, rows: &mut Rows) -> Result<bool>;
}

struct Typed<D: DataType, F> {
    reader: ColumnReaderImpl<D>,
    cell_of: F,
    values: Vec<D::T>,
    /// Parquet's definition levels: for each row, 1 if it has a value and 0 if it is null. Empty for a required column.
    levels: Vec<i16>,
    /// How many values are decoded at once.
    batch: usize,
    rows: usize,
    next_row: usize,
    next_value: usize,
}

fn typed<D: DataType>(
    reader: ColumnReaderImpl<D>,
    batch: usize,
    cell_of: impl Fn(&D::T) -> Option<Cell<'_>> + Send + 'static,
) -> Box<dyn Values> {
    let (values, levels, rows, next_row, next_value) = Default::default();
    Box::new(Typed { reader, cell_of, batch, values, levels, rows, next_row, next_value })
}

impl<D: DataType, F: Fn(&D::T) -> Option<Cell<'_>> + Send> Values for Typed<D, F> {
    fn push_next(&mut self, rows: &mut Rows) -> Result<bool> {
        if self.next_row == self.rows {
            self.values.clear();
            self.levels.clear();
            let (rows, ..) = self.reader.read_records(
                self.batch,
                Some(&mut self.levels),
                None,
                &mut self.values,
            )?;
            (self.rows, self.next_row, self.next_value) = (rows, 0, 0);
        }
        let mut cell = Some(Cell::Null);
        if self.levels.get(self.next_row) != Some(&0) {
            let too_short =
                || ParquetError::EOF("a column has fewer values than the file has rows".to_owned());
            cell = (self.cell_of)(self.values.get(self.next_value).ok_or_else(too_short)?);
            self.next_value += 1;
        }
        self.next_row += 1;
        Ok(cell.map(|cell| rows.push(cell)).is_some())
    }
}

pub fn kind_of(column: &ColumnDescriptor) -> Kind {
    let integer = |bits, is_signed| Kind::Integer { bits, is_signed };
    let is_flat = column.path().parts().len() == 1 && column.max_rep_level() == 0;
    match (column.logical_type_ref(), column.converted_type(), column.physical_type()) {
        _ if !is_flat => Kind::Other,
        (_, Converted::INTERVAL, _) => Kind::Other,
        (Some(LogicalType::Float16), ..) => Kind::Single,
        (_, Converted::DECIMAL, _) => {
            match (column.type_precision().try_into(), column.type_scale().try_into()) {
                (Ok(precision), Ok(scale)) => Kind::Decimal(Some((precision, scale))),
                _ => Kind::Other,
            }
        }
        (Some(LogicalType::Uuid), ..) => Kind::Uuid,
        (Some(LogicalType::Time(_)), ..)
        | (_, Converted::TIME_MILLIS | Converted::TIME_MICROS, _) => Kind::Time,
        (Some(LogicalType::Timestamp(time)), ..) => {
            Kind::Timestamp { is_utc: time.is_adjusted_to_u_t_c }
        }
        (_, Converted::TIMESTAMP_MILLIS | Converted::TIMESTAMP_MICROS, _) => {
            Kind::Timestamp { is_utc: true }
        }
        (_, Converted::DATE, _) => Kind::Date,
        (_, Converted::UTF8 | Converted::ENUM, _) => Kind::Text,
        (_, Converted::JSON, _) => Kind::Json,
        (_, converted, Physical::INT32) => integer(32, converted != Converted::UINT_32),
        (_, converted, Physical::INT64) => integer(64, converted != Converted::UINT_64),
        (.., Physical::INT96) => Kind::Timestamp { is_utc: false },
        (.., Physical::BOOLEAN) => Kind::Bool,
        (.., Physical::FLOAT) => Kind::Single,
        (.., Physical::DOUBLE) => Kind::Double,
        (.., Physical::BYTE_ARRAY | Physical::FIXED_LEN_BYTE_ARRAY) => Kind::Bytes,
    }
}

/// Reads a column as values of this kind, `batch` of them at a time.
pub fn values(
    reader: ColumnReader,
    column: &ColumnDescriptor,
    kind: Kind,
    batch: usize,
) -> Box<dyn Values> {
    let unit = match column.logical_type_ref() {
        Some(LogicalType::Time(time)) => Some(&time.unit),
        Some(LogicalType::Timestamp(time)) => Some(&time.unit),
        _ => None,
    };
    let per_second = match (unit, column.converted_type()) {
        (Some(TimeUnit::NANOS), _) => 1_000_000_000,
        (Some(TimeUnit::MILLIS), _)
        | (None, Converted::TIME_MILLIS | Converted::TIMESTAMP_MILLIS) => 1_000,
        _ => 1_000_000,
    };
    match reader {
        ColumnReader::BoolColumnReader(reader) => {
            typed(reader, batch, |&truth| Some(Cell::Bool(truth)))
        }
        ColumnReader::Int32ColumnReader(reader) => {
            typed(reader, batch, move |&number| of_integer(number.into(), kind, per_second))
        }
        ColumnReader::Int64ColumnReader(reader) => {
            typed(reader, batch, move |&number| of_integer(number, kind, per_second))
        }
        ColumnReader::Int96ColumnReader(reader) => typed(reader, batch, |time| {
            let nanoseconds =
                time.to_nanos().wrapping_sub(time.to_seconds().wrapping_mul(1_000_000_000));
            Some(Cell::Timestamp(
                DateTime::from_timestamp(time.to_seconds(), nanoseconds as u32)?.naive_utc(),
            ))
        }),
        ColumnReader::FloatColumnReader(reader) => {
            typed(reader, batch, |&number| Some(Cell::Single(number)))
        }
        ColumnReader::DoubleColumnReader(reader) => {
            typed(reader, batch, |&number| Some(Cell::Double(number)))
        }
        ColumnReader::ByteArrayColumnReader(reader) => {
            typed(reader, batch, move |value| of_bytes(value.data(), kind))
        }
        ColumnReader::FixedLenByteArrayColumnReader(reader) => {
            typed(reader, batch, move |value| of_bytes(value.data(), kind))
        }
    }
}

#[inline]
fn of_integer(number: i64, kind: Kind, per_second: i64) -> Option<Cell<'static>> {
    let span = || {
        let nanoseconds = number.rem_euclid(per_second) * (1_000_000_000 / per_second);
        TimeDelta::new(number.div_euclid(per_second), nanoseconds as u32)
    };
    let moment = || DateTime::UNIX_EPOCH.checked_add_signed(span()?);
    Some(match kind {
        Kind::Integer { bits: 32, is_signed: false } => Cell::Integer((number as u32).into()),
        Kind::Integer { is_signed: false, .. } => Cell::Integer((number as u64).into()),
        Kind::Decimal(Some((_, scale))) => Cell::Decimal { units: number.into(), scale },
        Kind::Date => Cell::Date(NaiveDate::from_epoch_days(number.try_into().ok()?)?),
        Kind::Time => match NaiveTime::MIN.overflowing_add_signed(span()?) {
            (time, 0) => Cell::Time(time),
            _ => return None,
        },
        Kind::Timestamp { is_utc: true } => Cell::TimestampUtc(moment()?),
        Kind::Timestamp { is_utc: false } => Cell::Timestamp(moment()?.naive_utc()),
        _ => Cell::Integer(number.into()),
    })
}

#[inline]
fn of_bytes(bytes: &[u8], kind: Kind) -> Option<Cell<'_>> {
    Some(match kind {
        Kind::Decimal(Some((_, scale))) => {
            let sign = if bytes.first().is_some_and(|first| *first >= 0x80) { -1 } else { 0 };
            let shift_in =
                |number: i128, &byte: &u8| Some(number.checked_mul(256)? | i128::from(byte));
            Cell::Decimal { units: bytes.iter().try_fold(sign, shift_in)?, scale }
        }
        Kind::Single => Cell::Single(half::f16::from_le_bytes(bytes.try_into().ok()?).into()),
        Kind::Uuid => Cell::Uuid(bytes.try_into().ok()?),
        Kind::Text | Kind::Json => str::from_utf8(bytes).map_or(Cell::Bytes(bytes), Cell::Text),
        _ => Cell::Bytes(bytes),
    })
}
