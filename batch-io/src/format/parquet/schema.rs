//! The columns that a struct has.

use crate::value::{is, shape::Shape};
use chrono::{DateTime, NaiveDate, NaiveDateTime, Utc};
use parquet::{
    basic::{LogicalType, Repetition, TimeUnit, Type as Physical},
    schema::types::Type,
};
use rust_decimal::Decimal;
use serde::{
    Deserializer,
    de::{self, DeserializeOwned, Visitor, value::MapDeserializer},
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Bool,
    Integer {
        bits: i8,
        is_signed: bool,
    },
    Single,
    Double,
    /// Until it is given a precision and a scale, it is kept as text.
    Decimal(Option<(u8, u8)>),
    Date,
    Timestamp {
        is_utc: bool,
    },
    Text,
    Bytes,
    Nested,
}

pub struct Column {
    pub name: &'static str,
    pub kind: Kind,
    pub is_optional: bool,
}

/// Offers the type one field at a time, and notes what it asks for. `None` if it is no struct.
pub fn columns_of<T: DeserializeOwned>() -> Option<Vec<Column>> {
    let column = |&name: &&'static str| {
        let mut column = Column { name, kind: Kind::Nested, is_optional: false };
        T::deserialize(MapDeserializer::new([(name, Probe(&mut column))].into_iter())).ok();
        column
    };
    Some(Shape::of::<T>().fields()?.iter().map(column).collect())
}

struct Probe<'a>(&'a mut Column);

type Probed<T> = Result<T, de::value::Error>;

impl Probe<'_> {
    fn finds<T>(self, asked: Kind) -> Probed<T> {
        self.0.kind = match asked {
            _ if is::<T, Decimal>() => Kind::Decimal(None),
            _ if is::<T, NaiveDate>() => Kind::Date,
            _ if is::<T, NaiveDateTime>() => Kind::Timestamp { is_utc: false },
            // That is what each `DateTime` is first read as.
            _ if is::<T, DateTime<chrono::FixedOffset>>() || is::<T, DateTime<Utc>>() => {
                Kind::Timestamp { is_utc: true }
            }
            asked => asked,
        };
        Err(de::Error::custom("only probing"))
    }
}

impl de::IntoDeserializer<'_> for Probe<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

macro_rules! kinds {
    ($($method:ident $kind:expr;)*) => {$(
        fn $method<V: Visitor<'de>>(self, _: V) -> Probed<V::Value> {
            self.finds($kind)
        }
    )*};
}

const fn integer(bits: i8, is_signed: bool) -> Kind {
    Kind::Integer { bits, is_signed }
}

impl<'de> Deserializer<'de> for Probe<'_> {
    type Error = de::value::Error;

    kinds! {
        deserialize_any Kind::Nested; deserialize_bool Kind::Bool; deserialize_f32 Kind::Single; deserialize_f64 Kind::Double;
        deserialize_i8 integer(8, true); deserialize_i16 integer(16, true); deserialize_i32 integer(32, true);
        deserialize_i64 integer(64, true); deserialize_u8 integer(8, false); deserialize_u16 integer(16, false);
        deserialize_u32 integer(32, false); deserialize_u64 integer(64, false);
        deserialize_i128 Kind::Decimal(None); deserialize_u128 Kind::Decimal(None);
        deserialize_char Kind::Text; deserialize_str Kind::Text; deserialize_string Kind::Text;
        deserialize_bytes Kind::Bytes; deserialize_byte_buf Kind::Bytes;
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Probed<V::Value> {
        self.0.is_optional = true;
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Probed<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, _: &[&str], _: V) -> Probed<V::Value> {
        self.finds(Kind::Text)
    }

    serde::forward_to_deserialize_any! { unit unit_struct seq tuple tuple_struct map struct identifier ignored_any }
}

impl Column {
    pub fn physical(&self) -> Physical {
        match self.kind {
            Kind::Bool => Physical::BOOLEAN,
            Kind::Integer { bits: ..=32, .. } | Kind::Date => Physical::INT32,
            Kind::Integer { .. } | Kind::Timestamp { .. } | Kind::Decimal(Some((..=18, _))) => {
                Physical::INT64
            }
            Kind::Single => Physical::FLOAT,
            Kind::Double => Physical::DOUBLE,
            Kind::Decimal(Some(_)) => Physical::FIXED_LEN_BYTE_ARRAY,
            Kind::Decimal(None) | Kind::Text | Kind::Bytes | Kind::Nested => Physical::BYTE_ARRAY,
        }
    }

    pub fn in_schema(&self) -> parquet::errors::Result<Type> {
        let repetition = if self.is_optional { Repetition::OPTIONAL } else { Repetition::REQUIRED };
        let mut column =
            Type::primitive_type_builder(self.name, self.physical()).with_repetition(repetition);
        if self.physical() == Physical::FIXED_LEN_BYTE_ARRAY {
            column = column.with_length(16);
        }
        let logical = match self.kind {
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
}
