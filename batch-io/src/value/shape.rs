//! Finds out what a type deserializes from: its shape and, for a struct, the names and types of its columns.

use super::is;
use batch_core::row::{Column, Kind};
use chrono::{DateTime, NaiveDate, NaiveDateTime, Utc};
use rust_decimal::Decimal;
use serde::{
    Deserializer,
    de::{
        self, DeserializeOwned, Visitor,
        value::{MapAccessDeserializer, MapDeserializer},
    },
};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

#[derive(Clone, Copy)]
pub enum Shape {
    Struct(&'static [&'static str]),
    /// A map, or a struct with `#[serde(flatten)]`.
    Map,
    /// A tuple or a list, with its length if that is known.
    Sequence(Option<usize>),
    Enum(&'static [&'static str]),
    Other,
}

impl Shape {
    pub fn of<T: DeserializeOwned>() -> Self {
        let mut asked = Asked::NOTHING;
        T::deserialize(Probe(&mut asked)).ok();
        if asked.is_optional { Self::Other } else { asked.shape }
    }

    pub fn fields(self) -> Option<&'static [&'static str]> {
        if let Self::Struct(fields) = self { Some(fields) } else { None }
    }
}

/// Offers `T` one field at a time, and notes which type it asks for. Returns `None` if `T` is not a struct.
pub fn columns_of<T: DeserializeOwned>() -> Option<Vec<Column>> {
    let column = |&name: &&'static str| {
        let mut asked = Asked::NOTHING;
        T::deserialize(MapDeserializer::new([(name, Probe(&mut asked))].into_iter())).ok();
        let mut column = Column::new(name, asked.kind);
        column.is_optional = asked.is_optional;
        column
    };
    Some(Shape::of::<T>().fields()?.iter().map(column).collect())
}

/// Each name that the struct `T` reads, with a number that is equal for a field and its aliases.
pub fn field_ids<T: DeserializeOwned>() -> Vec<(&'static str, u64)> {
    let id = |&name: &&'static str| {
        let mut id = 0;
        T::deserialize(MapAccessDeserializer::new(KeyProbe(name, &mut id))).ok();
        (name, id)
    };
    Shape::of::<T>().fields().unwrap_or_default().iter().map(id).collect()
}

/// A map that offers one key, and notes which variant serde's private enum of fields makes of it.
struct KeyProbe<'a>(&'static str, &'a mut u64);

impl<'de> de::MapAccess<'de> for KeyProbe<'_> {
    type Error = de::value::Error;

    fn next_key_seed<K: de::DeserializeSeed<'de>>(&mut self, seed: K) -> Probed<Option<K::Value>> {
        let field = seed.deserialize(de::value::StrDeserializer::new(self.0))?;
        *self.1 =
            BuildHasherDefault::<DefaultHasher>::new().hash_one(std::mem::discriminant(&field));
        Err(de::Error::custom("only probing"))
    }

    fn next_value_seed<V: de::DeserializeSeed<'de>>(&mut self, _: V) -> Probed<V::Value> {
        Err(de::Error::custom("only probing"))
    }
}

/// What a type has asked its deserializer for.
struct Asked {
    shape: Shape,
    kind: Kind,
    is_optional: bool,
}

impl Asked {
    const NOTHING: Self = Self { shape: Shape::Other, kind: Kind::Other, is_optional: false };
}

/// A deserializer that notes the first request, and then fails.
struct Probe<'a>(&'a mut Asked);

type Probed<T> = Result<T, de::value::Error>;

impl Probe<'_> {
    fn finds<T>(self, shape: Shape, asked: Kind) -> Probed<T> {
        self.0.shape = shape;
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
            self.finds(Shape::Other, $kind)
        }
    )*};
}

macro_rules! shapes {
    ($($method:ident($($name:tt: $type:ty),*) $shape:expr, $kind:ident;)*) => {$(
        fn $method<V: Visitor<'de>>(self, $($name: $type,)* _: V) -> Probed<V::Value> {
            self.finds($shape, Kind::$kind)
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

    shapes! {
        deserialize_map() Shape::Map, Other;
        deserialize_seq() Shape::Sequence(None), Other;
        deserialize_tuple(length: usize) Shape::Sequence(Some(length)), Other;
        deserialize_tuple_struct(_: &str, length: usize) Shape::Sequence(Some(length)), Other;
        deserialize_struct(_: &str, fields: &'static [&'static str]) Shape::Struct(fields), Other;
        deserialize_enum(_: &str, variants: &'static [&'static str]) Shape::Enum(variants), Text;
    }

    serde::forward_to_deserialize_any! { unit unit_struct identifier ignored_any }
}
