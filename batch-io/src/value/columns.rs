//! Finds the names and types of a struct's columns from its `Deserialize` implementation.

use super::{is, shape::Shape};
use batch_core::row::{Column, Kind};
use chrono::{DateTime, NaiveDate, NaiveDateTime, Utc};
use rust_decimal::Decimal;
use serde::{
    Deserializer,
    de::{self, DeserializeOwned, Visitor, value::MapDeserializer},
};

/// Offers `T` one field at a time, and notes which type it asks for. Returns `None` if `T` is not a struct.
pub fn columns_of<T: DeserializeOwned>() -> Option<Vec<Column>> {
    let column = |&name: &&'static str| {
        let mut column = Column::new(name, Kind::Other);
        column.is_optional = false;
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
            // chrono deserializes a `DateTime` in any zone as a `DateTime<FixedOffset>` first.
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
        deserialize_any Kind::Other; deserialize_bool Kind::Bool; deserialize_f32 Kind::Single; deserialize_f64 Kind::Double;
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
