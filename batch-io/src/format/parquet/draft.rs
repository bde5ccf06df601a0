//! The draft, which holds a Parquet file's rows until the step completes. A real Parquet file ends with an index, so it
//! cannot be truncated after a rollback or a restart.
//!
//! Each value is stored as four bytes with its length, or [`NULL`], followed by its bytes in Parquet's representation.

use crate::{WriteError, error::quoted, value::cells::Sink};
use batch_core::row::{Cell, Column, Kind};
use chrono::{DateTime, NaiveDate, NaiveDateTime, Timelike};
use rust_decimal::Decimal;
use std::io::{self, BufRead};

const NULL: u32 = u32::MAX;

/// Writes one row to the draft.
pub struct Row<'a> {
    /// The columns that have no value yet.
    pub columns: &'a [Column],
    pub out: &'a mut Vec<u8>,
}

impl Sink for Row<'_> {
    #[inline]
    fn take(&mut self, name: Option<&str>, cell: Cell<'_>) -> Result<(), WriteError> {
        let column = self
            .columns
            .split_off_first()
            .filter(|column| Some(&*column.name) == name)
            .ok_or_else(other_fields)?;
        let unfit = |text: &str, why: &str| {
            WriteError(format!("`{}`: {} {why}", column.name, quoted(text)).into())
        };
        match (column.kind, cell) {
            (_, Cell::Null) if column.is_optional => {
                self.out.extend_from_slice(&NULL.to_le_bytes())
            }
            (Kind::Bool, Cell::Bool(truth)) => self.put(&[truth.into()]),
            (Kind::Integer { bits, .. }, Cell::Integer(number)) => {
                self.put(&number.to_le_bytes()[..if bits > 32 { 8 } else { 4 }])
            }
            (Kind::Single, Cell::Single(number)) => self.put(&number.to_le_bytes()),
            (Kind::Double, Cell::Double(number)) => self.put(&number.to_le_bytes()),
            (Kind::Text, Cell::Text(text)) if text.len() < 1 << 30 => self.put(text.as_bytes()),
            (Kind::Bytes, Cell::Bytes(bytes)) if bytes.len() < 1 << 30 => self.put(bytes),
            (Kind::Decimal(None), number) if number.is_number() => {
                number.as_text(|text| self.put(text.as_bytes()))?
            }
            (Kind::Decimal(Some((precision, scale))), number) if number.is_number() => {
                let misfit = |text: &str| {
                    unfit(
                        text,
                        &format!("does not fit DECIMAL({precision}, {scale}); round it first"),
                    )
                };
                let units = number
                    .as_text(|text| units(text, precision, scale).ok_or_else(|| misfit(text)))??;
                if precision <= 18 {
                    self.put(&units.to_le_bytes()[..8])
                } else {
                    self.put(&units.to_be_bytes())
                }
            }
            (Kind::Date, Cell::DateText(text)) => {
                self.put(&days(text).ok_or_else(|| unfit(text, "is no date"))?.to_le_bytes())
            }
            (Kind::Timestamp { .. }, Cell::DateText(text) | Cell::Text(text)) => {
                let micros = microseconds(text)
                    .ok_or_else(|| unfit(text, "is finer than microseconds; round it first"))?;
                self.put(&micros.to_le_bytes());
            }
            _ => {
                return Err(WriteError(
                    format!("`{}` is not written as the type that it is read as", column.name)
                        .into(),
                ));
            }
        }
        Ok(())
    }
}

impl Row<'_> {
    #[inline]
    fn put(&mut self, bytes: &[u8]) {
        self.out.extend_from_slice(&(bytes.len() as u32).to_le_bytes());
        self.out.extend_from_slice(bytes);
    }
}

pub fn other_fields() -> WriteError {
    WriteError::of_code(
        "Parquet's columns are the fields that the item is read from, and it is written as others; remove any `alias` and `skip_serializing`",
    )
}

fn units(text: &str, precision: u8, scale: u8) -> Option<i128> {
    let number = Decimal::from_str_exact(text).ok()?;
    let number = if number.scale() > scale.into() { number.normalize() } else { number };
    let units = number
        .mantissa()
        .checked_mul(10_i128.checked_pow(u32::from(scale).checked_sub(number.scale())?)?)?;
    (units.unsigned_abs() < 10_u128.checked_pow(precision.into())?).then_some(units)
}

fn days(text: &str) -> Option<i32> {
    let (year, month_and_day) = text.split_at_checked(text.len().checked_sub("-01-31".len())?)?;
    let (month, day) =
        (month_and_day.get(1..3)?.parse().ok()?, month_and_day.get(4..)?.parse().ok()?);
    Some(NaiveDate::from_ymd_opt(year.parse().ok()?, month, day)?.to_epoch_days())
}

fn microseconds(text: &str) -> Option<i64> {
    let zoned = || Some(DateTime::parse_from_rfc3339(text).ok()?.naive_utc());
    let time = text.parse::<NaiveDateTime>().ok().or_else(zoned)?;
    time.nanosecond().is_multiple_of(1000).then(|| time.and_utc().timestamp_micros())
}

/// One column's values in a row group.
#[derive(Default)]
pub struct Values {
    pub bytes: Vec<u8>,
    pub lengths: Vec<u32>,
    /// Parquet's definition levels: for each row, 1 if it has a value and 0 if it is null.
    pub levels: Vec<i16>,
}

/// Reads whole rows from the draft into `columns`, up to about `most` bytes. Returns false if no rows were left.
pub fn read_group(
    draft: &mut dyn BufRead,
    columns: &mut [Values],
    most: usize,
) -> io::Result<bool> {
    let mut taken = 0;
    while taken < most && !draft.fill_buf()?.is_empty() {
        for Values { bytes, lengths, levels } in columns.iter_mut() {
            let mut length = [0; 4];
            draft.read_exact(&mut length)?;
            let (length, start) = (u32::from_le_bytes(length), bytes.len());
            levels.push((length != NULL).into());
            if length != NULL {
                lengths.push(length);
                bytes.resize(start + length as usize, 0);
                draft.read_exact(&mut bytes[start..])?;
            }
            taken += 4 + bytes.len() - start;
        }
    }
    Ok(taken > 0)
}
