//! Finds out whether a type deserializes from a struct, a map, a sequence or an enum.

use serde::{
    Deserializer,
    de::{self, DeserializeOwned, Visitor},
};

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
        let mut shape = Self::Other;
        T::deserialize(Probe(&mut shape)).ok();
        shape
    }

    pub fn fields(self) -> Option<&'static [&'static str]> {
        if let Self::Struct(fields) = self { Some(fields) } else { None }
    }
}

struct Probe<'a>(&'a mut Shape);

type Probed<T> = Result<T, de::value::Error>;

impl Probe<'_> {
    fn finds<T>(self, shape: Shape) -> Probed<T> {
        *self.0 = shape;
        Err(de::Error::custom("only probing"))
    }
}

impl<'de> Deserializer<'de> for Probe<'_> {
    type Error = de::value::Error;

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Probed<V::Value> {
        self.finds(Shape::Other)
    }

    fn deserialize_map<V: Visitor<'de>>(self, _: V) -> Probed<V::Value> {
        self.finds(Shape::Map)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, _: V) -> Probed<V::Value> {
        self.finds(Shape::Sequence(None))
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, length: usize, _: V) -> Probed<V::Value> {
        self.finds(Shape::Sequence(Some(length)))
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &str,
        length: usize,
        _: V,
    ) -> Probed<V::Value> {
        self.finds(Shape::Sequence(Some(length)))
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Probed<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        fields: &'static [&'static str],
        _: V,
    ) -> Probed<V::Value> {
        self.finds(Shape::Struct(fields))
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        variants: &'static [&'static str],
        _: V,
    ) -> Probed<V::Value> {
        self.finds(Shape::Enum(variants))
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option
        unit unit_struct identifier ignored_any
    }
}
