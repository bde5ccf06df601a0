//! Deserializes the named parts of a record: a JSON object's members, an XML element's children, an enum's variant.

use super::{
    field::{Field, delegate},
    names,
};
use crate::error::Flaw;
use serde::{
    Deserializer,
    de::{self, DeserializeSeed, IntoDeserializer, Visitor},
};
use std::borrow::Cow;

/// Named values, matched to a struct's fields as a header's columns are.
pub struct Members<'a, D> {
    all: &'a [(Cow<'a, str>, D)],
    next: usize,
    /// The struct's fields. Empty for a map, which takes every name as it is.
    fields: &'static [&'static str],
    /// The fields that have a member with exactly their name. This is computed when the first inexact name is found.
    exact: Option<Vec<&'static str>>,
}

impl<'a, D> Members<'a, D> {
    pub fn new(all: &'a [(Cow<'a, str>, D)], fields: &'static [&'static str]) -> Self {
        Self { all, next: 0, fields, exact: None }
    }

    fn field_for(&mut self, name: &'a str) -> &'a str {
        let Self { all, fields, .. } = *self;
        if fields.is_empty() || fields.get(self.next) == Some(&name) || fields.contains(&name) {
            return name;
        }
        let is_there = |field: &&str| all.iter().any(|(name, _)| name == field);
        let exact =
            self.exact.get_or_insert_with(|| fields.iter().copied().filter(is_there).collect());
        names::field_for(name, fields, exact.iter().copied()).unwrap_or(name)
    }
}

impl<'de, D: Deserializer<'de, Error = Flaw> + Copy> de::MapAccess<'de> for Members<'_, D> {
    type Error = Flaw;

    #[inline]
    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, Flaw> {
        let Some((name, _)) = self.all.get(self.next) else { return Ok(None) };
        seed.deserialize(Key(self.field_for(name))).map(Some)
    }

    #[inline]
    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Flaw> {
        let (name, value) = self
            .all
            .get(self.next)
            .ok_or_else(|| <Flaw as de::Error>::custom("no value is left"))?;
        self.next += 1;
        seed.deserialize(*value).map_err(|flaw| flaw.within(format_args!("`{name}`")))
    }
}

/// Deserializes a member's name, which a map may read as a number or a date.
pub struct Key<'a>(pub &'a str);

impl Key<'_> {
    fn scalar<T>(self, read: impl FnOnce(Field<'_>) -> Result<T, Flaw>) -> Result<T, Flaw> {
        read(Field::literal(self.0))
    }
}

impl<'de> Deserializer<'de> for Key<'_> {
    type Error = Flaw;

    #[inline]
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
        visitor.visit_str(self.0)
    }

    delegate!(scalars through scalar);

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        _: &[&str],
        visitor: V,
    ) -> Result<V::Value, Flaw> {
        visitor.visit_enum(self.0.into_deserializer())
    }

    delegate!(newtypes);

    serde::forward_to_deserialize_any! {
        char str string bytes byte_buf option unit unit_struct seq tuple tuple_struct map struct
        identifier ignored_any
    }
}

/// Visits the values as a sequence. Fails if the visitor leaves any value unread, since that value would be lost.
pub fn visit_all<'de, V: Visitor<'de>, D: Deserializer<'de, Error = Flaw>>(
    values: impl Iterator<Item = D>,
    visitor: V,
) -> Result<V::Value, Flaw> {
    let mut values = Values(values);
    let visited = visitor.visit_seq(&mut values)?;
    match values.0.count() {
        0 => Ok(visited),
        spare => Err(de::Error::custom(format_args!("it has {spare} value(s) too many"))),
    }
}

struct Values<I>(I);

impl<'de, I: Iterator<Item: Deserializer<'de, Error = Flaw>>> de::SeqAccess<'de> for Values<I> {
    type Error = Flaw;

    fn next_element_seed<T: DeserializeSeed<'de>>(
        &mut self,
        seed: T,
    ) -> Result<Option<T::Value>, Flaw> {
        self.0.next().map(|value| seed.deserialize(value)).transpose()
    }
}

/// A variant's name and content.
pub struct Variant<'a, D>(pub &'a str, pub D);

impl<'de, D: Deserializer<'de, Error = Flaw>> de::EnumAccess<'de> for Variant<'_, D> {
    type Error = Flaw;
    type Variant = Self;

    fn variant_seed<V: DeserializeSeed<'de>>(self, seed: V) -> Result<(V::Value, Self), Flaw> {
        Ok((seed.deserialize(Key(self.0))?, self))
    }
}

impl<'de, D: Deserializer<'de, Error = Flaw>> de::VariantAccess<'de> for Variant<'_, D> {
    type Error = Flaw;

    fn unit_variant(self) -> Result<(), Flaw> {
        serde::Deserialize::deserialize(self.1)
    }

    fn newtype_variant_seed<T: DeserializeSeed<'de>>(self, seed: T) -> Result<T::Value, Flaw> {
        seed.deserialize(self.1)
    }

    fn tuple_variant<V: Visitor<'de>>(self, length: usize, visitor: V) -> Result<V::Value, Flaw> {
        self.1.deserialize_tuple(length, visitor)
    }

    fn struct_variant<V: Visitor<'de>>(
        self,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Flaw> {
        self.1.deserialize_struct("", fields, visitor)
    }
}
