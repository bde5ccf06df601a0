//! Chooses the Parquet type that each column is written as.

use batch_core::row::{Column, Kind};
use parquet::{
    basic::{LogicalType, Repetition, TimeUnit, Type as Physical},
    schema::types::Type,
};

fn physical(kind: Kind) -> Physical {
    match kind {
        Kind::Bool => Physical::BOOLEAN,
        Kind::Integer { bits: ..=32, .. } | Kind::Date => Physical::INT32,
        Kind::Integer { .. } | Kind::Timestamp { .. } | Kind::Decimal(Some((..=18, _))) => {
            Physical::INT64
        }
        Kind::Single => Physical::FLOAT,
        Kind::Double => Physical::DOUBLE,
        Kind::Decimal(Some(_)) => Physical::FIXED_LEN_BYTE_ARRAY,
        _ => Physical::BYTE_ARRAY,
    }
}

pub fn in_schema(of: &Column) -> parquet::errors::Result<Type> {
    let repetition = if of.is_optional { Repetition::OPTIONAL } else { Repetition::REQUIRED };
    let mut column =
        Type::primitive_type_builder(&of.name, physical(of.kind)).with_repetition(repetition);
    if physical(of.kind) == Physical::FIXED_LEN_BYTE_ARRAY {
        column = column.with_length(16);
    }
    let logical = match of.kind {
        Kind::Integer { bits, is_signed } => LogicalType::integer(bits, is_signed),
        Kind::Decimal(Some((precision, scale))) => {
            column = column.with_precision(precision.into()).with_scale(scale.into());
            LogicalType::decimal(scale.into(), precision.into())
        }
        Kind::Date => LogicalType::Date,
        Kind::Timestamp { is_utc } => LogicalType::timestamp(is_utc, TimeUnit::MICROS),
        Kind::Decimal(None) | Kind::Text => LogicalType::String,
        _ => return column.build(),
    };
    column.with_logical_type(Some(logical)).build()
}
