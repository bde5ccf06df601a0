//! The values that a statement writes, and their conversion from sea-orm's values to the cells that the fast paths
//! encode.

use crate::{
    error::{failed, fatal},
    fit::Misfit,
};
use batch_core::{
    BoxError,
    row::{Cell, Kind},
};

use sea_orm::{DbErr, Value, sea_query::ArrayType};

/// The items to write. `value(row, column)` returns one value of one item, fitted to its column.
#[derive(Clone, Copy)]
pub struct Items<'a> {
    pub count: usize,
    pub value: &'a dyn Fn(usize, usize) -> Result<Value, Box<Misfit>>,
}

impl Items<'_> {
    /// Passes one value of one item to `encode` as a cell. Its column may not be of [`Kind::Other`].
    #[inline(always)]
    pub fn encode(
        self,
        item: usize,
        column: usize,
        encode: impl FnOnce(Cell<'_>) -> Result<(), BoxError>,
    ) -> Result<(), DbErr> {
        let (value, json);
        value = (self.value)(item, column)?;
        let cell = match &value {
            Value::Bool(Some(truth)) => Cell::Bool(*truth),
            Value::SmallInt(Some(number)) => Cell::Integer((*number).into()),
            Value::Int(Some(number)) => Cell::Integer((*number).into()),
            Value::BigInt(Some(number)) => Cell::Integer((*number).into()),
            Value::Float(Some(number)) => Cell::Single(*number),
            Value::Double(Some(number)) => Cell::Double(*number),
            Value::Decimal(Some(number)) => {
                Cell::Decimal { units: number.mantissa(), scale: number.scale() as u8 }
            }
            Value::String(Some(text)) => Cell::Text(text),
            Value::Json(Some(document)) => {
                json = document.to_string();
                Cell::Text(&json)
            }
            Value::Bytes(Some(bytes)) => Cell::Bytes(bytes),
            Value::Uuid(Some(uuid)) => Cell::Uuid(uuid.into_bytes()),
            Value::ChronoDate(Some(date)) => Cell::Date(*date),
            Value::ChronoTime(Some(time)) => Cell::Time(*time),
            Value::ChronoDateTime(Some(time)) => Cell::Timestamp(*time),
            Value::ChronoDateTimeUtc(Some(time)) => Cell::TimestampUtc(*time),
            Value::ChronoDateTimeLocal(Some(time)) => Cell::TimestampUtc(time.to_utc()),
            Value::ChronoDateTimeWithTimeZone(Some(time)) => Cell::TimestampUtc(time.to_utc()),
            other if other.is_some() => return Err(fatal(OTHER_TYPE)),
            _ => Cell::Null,
        };
        encode(cell).map_err(|error| failed(sqlx::Error::Encode(error)))
    }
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

pub fn is_instant(value: &Value) -> bool {
    matches!(
        value,
        Value::ChronoDateTimeUtc(_)
            | Value::ChronoDateTimeLocal(_)
            | Value::ChronoDateTimeWithTimeZone(_)
    )
}
