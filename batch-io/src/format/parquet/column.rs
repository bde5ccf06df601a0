//! Spells a column's values as JSON, in which every one of them is exact.

use chrono::{DateTime, NaiveDate, NaiveTime, TimeDelta};
use parquet::{
    basic::{ConvertedType as Converted, LogicalType, TimeUnit},
    column::reader::{ColumnReader, ColumnReaderImpl},
    data_type::DataType,
    errors::{ParquetError, Result},
    schema::types::ColumnDescriptor,
};
use std::io::Write;

/// How many of a column's values are decoded at once.
const BATCH: usize = 1024;

pub trait Values: Send {
    fn skip(&mut self, rows: usize) -> Result<()>;
    fn write_next(&mut self, out: &mut Vec<u8>) -> Result<()>;
}

struct Typed<D: DataType, F> {
    reader: ColumnReaderImpl<D>,
    write: F,
    values: Vec<D::T>,
    /// For each row, 1 if it has a value. Empty if each must have one.
    levels: Vec<i16>,
    rows: usize,
    next_row: usize,
    next_value: usize,
}

fn typed<D: DataType>(
    reader: ColumnReaderImpl<D>,
    write: impl Fn(&D::T, &mut Vec<u8>) + Send + 'static,
) -> Box<dyn Values> {
    Box::new(Typed {
        reader,
        write,
        values: Vec::new(),
        levels: Vec::new(),
        rows: 0,
        next_row: 0,
        next_value: 0,
    })
}

fn too_short() -> ParquetError {
    ParquetError::EOF("a column has fewer values than the file has rows".to_owned())
}

impl<D: DataType, F: Fn(&D::T, &mut Vec<u8>) + Send> Values for Typed<D, F> {
    fn skip(&mut self, rows: usize) -> Result<()> {
        if self.reader.skip_records(rows)? == rows { Ok(()) } else { Err(too_short()) }
    }

    fn write_next(&mut self, out: &mut Vec<u8>) -> Result<()> {
        if self.next_row == self.rows {
            self.values.clear();
            self.levels.clear();
            let (rows, ..) =
                self.reader.read_records(BATCH, Some(&mut self.levels), None, &mut self.values)?;
            (self.rows, self.next_row, self.next_value) = (rows, 0, 0);
        }
        if self.levels.get(self.next_row) == Some(&0) {
            out.extend_from_slice(b"null");
        } else {
            (self.write)(self.values.get(self.next_value).ok_or_else(too_short)?, out);
            self.next_value += 1;
        }
        self.next_row += 1;
        Ok(())
    }
}

/// `None` for a type that no field can take. Bytes that are not marked as text are so if `wants_text`.
pub fn values(
    reader: ColumnReader,
    column: &ColumnDescriptor,
    wants_text: bool,
) -> Option<Box<dyn Values>> {
    let (converted, logical) = (column.converted_type(), column.logical_type_ref());
    let scale = usize::try_from(column.type_scale())
        .ok()
        .filter(|scale| converted == Converted::DECIMAL && *scale <= 76);
    let is_text =
        wants_text || matches!(converted, Converted::UTF8 | Converted::ENUM | Converted::JSON);
    let (is_uuid, whole) = (logical == Some(&LogicalType::Uuid), Whole::of(column, scale));
    let bytes = move |bytes: &[u8], out: &mut Vec<u8>| match (scale, str::from_utf8(bytes)) {
        (Some(scale), _) if bytes.len() <= 16 => write_decimal(big_endian(bytes), scale, out),
        _ if is_uuid && bytes.len() == 16 => write_quoted(uuid::Uuid::from_slice(bytes).ok(), out),
        (None, Ok(text)) if is_text => _ = serde_json::to_writer(out, text),
        _ => _ = serde_json::to_writer(out, bytes),
    };
    Some(match reader {
        _ if converted == Converted::INTERVAL || logical == Some(&LogicalType::Float16) => {
            return None;
        }
        ColumnReader::BoolColumnReader(reader) => typed(reader, |&truth, out| {
            out.extend_from_slice(if truth { b"true" } else { b"false" })
        }),
        ColumnReader::Int32ColumnReader(reader) => {
            typed(reader, move |&number, out| whole.write(number.into(), out))
        }
        ColumnReader::Int64ColumnReader(reader) => {
            typed(reader, move |&number, out| whole.write(number, out))
        }
        ColumnReader::Int96ColumnReader(reader) => typed(reader, |time, out| {
            let nanoseconds =
                time.to_nanos().wrapping_sub(time.to_seconds().wrapping_mul(1_000_000_000));
            write_time(TimeDelta::new(time.to_seconds(), nanoseconds as u32), "", out);
        }),
        ColumnReader::FloatColumnReader(reader) => {
            typed(reader, |&number, out| out.extend(zmij::Buffer::new().format(number).bytes()))
        }
        ColumnReader::DoubleColumnReader(reader) => {
            typed(reader, |&number, out| out.extend(zmij::Buffer::new().format(number).bytes()))
        }
        ColumnReader::ByteArrayColumnReader(reader) => {
            typed(reader, move |value, out| bytes(value.data(), out))
        }
        ColumnReader::FixedLenByteArrayColumnReader(reader) => {
            typed(reader, move |value, out| bytes(value.data(), out))
        }
    })
}

/// What an integer stands for.
#[derive(Clone, Copy)]
enum Whole {
    Signed,
    Unsigned { mask: u64 },
    Decimal { scale: usize },
    Date,
    Time { per_second: i64 },
    Timestamp { per_second: i64, zone: &'static str },
}

impl Whole {
    fn of(column: &ColumnDescriptor, scale: Option<usize>) -> Self {
        let per_second = |unit: &TimeUnit| match unit {
            TimeUnit::MILLIS => 1_000,
            TimeUnit::MICROS => 1_000_000,
            TimeUnit::NANOS => 1_000_000_000,
        };
        match (column.logical_type_ref(), column.converted_type(), scale) {
            (.., Some(scale)) => Self::Decimal { scale },
            (Some(LogicalType::Time(time)), ..) => {
                Self::Time { per_second: per_second(&time.unit) }
            }
            (Some(LogicalType::Timestamp(time)), ..) => Self::Timestamp {
                per_second: per_second(&time.unit),
                zone: if time.is_adjusted_to_u_t_c { "Z" } else { "" },
            },
            (_, Converted::TIME_MILLIS, _) => Self::Time { per_second: 1_000 },
            (_, Converted::TIME_MICROS, _) => Self::Time { per_second: 1_000_000 },
            (_, Converted::TIMESTAMP_MILLIS, _) => Self::Timestamp { per_second: 1_000, zone: "Z" },
            (_, Converted::TIMESTAMP_MICROS, _) => {
                Self::Timestamp { per_second: 1_000_000, zone: "Z" }
            }
            (_, Converted::DATE, _) => Self::Date,
            (_, Converted::UINT_32, _) => Self::Unsigned { mask: u32::MAX.into() },
            (_, Converted::UINT_64, _) => Self::Unsigned { mask: u64::MAX },
            _ => Self::Signed,
        }
    }

    #[inline]
    fn write(self, number: i64, out: &mut Vec<u8>) {
        let span = |per_second: i64| {
            TimeDelta::new(
                number.div_euclid(per_second),
                (number.rem_euclid(per_second) * (1_000_000_000 / per_second)) as u32,
            )
        };
        match self {
            Self::Signed => out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes()),
            Self::Unsigned { mask } => {
                out.extend_from_slice(itoa::Buffer::new().format(number as u64 & mask).as_bytes())
            }
            Self::Decimal { scale } => write_decimal(number.into(), scale, out),
            Self::Date => {
                write_quoted(i32::try_from(number).ok().and_then(NaiveDate::from_epoch_days), out)
            }
            Self::Time { per_second } => {
                let time = span(per_second).map(|span| NaiveTime::MIN.overflowing_add_signed(span));
                write_quoted(
                    time.filter(|(_, overflow)| *overflow == 0).map(|(time, _)| time),
                    out,
                );
            }
            Self::Timestamp { per_second, zone } => write_time(span(per_second), zone, out),
        }
    }
}

fn write_time(since_epoch: Option<TimeDelta>, zone: &str, out: &mut Vec<u8>) {
    let time = since_epoch.and_then(|span| DateTime::UNIX_EPOCH.checked_add_signed(span));
    write_quoted(time.map(|time| format!("{:?}{zone}", time.naive_utc())), out);
}

#[inline]
fn write_quoted(value: Option<impl std::fmt::Display>, out: &mut Vec<u8>) {
    match value {
        Some(value) => _ = write!(out, "\"{value}\""),
        None => out.extend_from_slice(b"\"out of range\""),
    }
}

fn big_endian(bytes: &[u8]) -> i128 {
    let sign = if bytes.first().is_some_and(|first| *first >= 0x80) { -1 } else { 0 };
    bytes.iter().fold(sign, |number, &byte| number << 8 | i128::from(byte))
}

fn write_decimal(units: i128, scale: usize, out: &mut Vec<u8>) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(units.unsigned_abs()).as_bytes();
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(scale));
    out.extend((units < 0).then_some(b'-'));
    out.extend_from_slice(if whole.is_empty() { b"0" } else { whole });
    out.extend((scale > 0).then_some(b'.'));
    out.extend(std::iter::repeat_n(b'0', scale - fraction.len()));
    out.extend_from_slice(fraction);
}
