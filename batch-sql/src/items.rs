//! The values that a statement writes, and their conversion from sea-orm's values to the cells that the fast paths
//! encode.

use crate::{error::fatal, fit::Misfit};
use batch_core::row::{Cell, Kind, Rows};

use sea_orm::{DbErr, Value, sea_query::ArrayType};
use std::ops::Range;

/// The items to write. `value(row, column)` returns one value of one item, fitted to its column.
#[derive(Clone, Copy)]
pub struct Items<'a> {
    pub count: usize,
    pub value: &'a dyn Fn(usize, usize) -> Result<Value, Box<Misfit>>,
}

impl Items<'_> {
    /// Replaces the contents of `rows` with the items in this range. No column may be of [`Kind::Other`].
    pub fn fill(self, items: Range<usize>, rows: &mut Rows) -> Result<(), DbErr> {
        let columns = rows.schema().columns.len();
        rows.truncate(0);
        for item in items {
            for column in 0..columns {
                push(&(self.value)(item, column)?, rows)?;
            }
        }
        Ok(())
    }
}

#[inline]
fn push(value: &Value, rows: &mut Rows) -> Result<(), DbErr> {
    match value {
        Value::Bool(Some(truth)) => rows.push(Cell::Bool(*truth)),
        Value::SmallInt(Some(number)) => rows.push(Cell::Integer((*number).into())),
        Value::Int(Some(number)) => rows.push(Cell::Integer((*number).into())),
        Value::BigInt(Some(number)) => rows.push(Cell::Integer((*number).into())),
        Value::Float(Some(number)) => rows.push(Cell::Single(*number)),
        Value::Double(Some(number)) => rows.push(Cell::Double(*number)),
        Value::Decimal(Some(number)) => {
            rows.push(Cell::Decimal { units: number.mantissa(), scale: number.scale() as u8 })
        }
        Value::String(Some(text)) => rows.push(Cell::Text(text)),
        Value::Json(Some(json)) => rows.push(Cell::Text(&json.to_string())),
        Value::Bytes(Some(bytes)) => rows.push(Cell::Bytes(bytes)),
        Value::Uuid(Some(uuid)) => rows.push(Cell::Uuid(uuid.into_bytes())),
        Value::ChronoDate(Some(date)) => rows.push(Cell::Date(*date)),
        Value::ChronoTime(Some(time)) => rows.push(Cell::Time(*time)),
        Value::ChronoDateTime(Some(time)) => rows.push(Cell::Timestamp(*time)),
        Value::ChronoDateTimeUtc(Some(time)) => rows.push(Cell::TimestampUtc(*time)),
        Value::ChronoDateTimeLocal(Some(time)) => rows.push(Cell::TimestampUtc(time.to_utc())),
        Value::ChronoDateTimeWithTimeZone(Some(time)) => {
            rows.push(Cell::TimestampUtc(time.to_utc()))
        }
        other if other.is_some() => return Err(fatal(OTHER_TYPE)),
        _ => rows.push(Cell::Null),
    }
    Ok(())
}

pub const OTHER_TYPE: &str = "the entity gave a value of another type than it declares";

pub fn kind_of(value_type: &ArrayType) -> Kind {
    match value_type {
        ArrayType::Bool => Kind::Bool,
        ArrayType::SmallInt => Kind::Integer { bits: 16, is_signed: true },
        ArrayType::Int => Kind::Integer { bits: 32, is_signed: true },
        ArrayType::BigInt => Kind::Integer { bits: 64, is_signed: true },
        ArrayType::Float => Kind::Single,
        ArrayType::Double => Kind::Double,
        ArrayType::Decimal => Kind::Decimal(None),
        ArrayType::String => Kind::Text,
        ArrayType::Json => Kind::Json,
        ArrayType::Bytes => Kind::Bytes,
        ArrayType::Uuid => Kind::Uuid,
        ArrayType::ChronoDate => Kind::Date,
        ArrayType::ChronoTime => Kind::Time,
        ArrayType::ChronoDateTime => Kind::Timestamp { is_utc: false },
        ArrayType::ChronoDateTimeUtc
        | ArrayType::ChronoDateTimeLocal
        | ArrayType::ChronoDateTimeWithTimeZone => Kind::Timestamp { is_utc: true },
        _ => Kind::Other,
    }
}
