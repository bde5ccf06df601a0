//! The fast path for JSON: reads a struct in one pass, if the keys match its fields exactly and its strings and
//! integers need no conversion.

use super::value::{Json, Name, invalid};
use crate::{
    dialect::Dialect,
    error::Flaw,
    value::{field::without_hidden_rounding, is, names::are_alike},
};
use serde::{
    Deserializer,
    de::{DeserializeOwned, DeserializeSeed, Error, IntoDeserializer, MapAccess, Visitor},
};
use serde_json::{de::StrRead, value::RawValue};

/// Returns `None` on any failure. [`Json`] then reads the record again, and explains the error if there is one.
#[inline]
fn in_one_pass<T: DeserializeOwned>(text: &str, dialect: &Dialect) -> Option<T> {
    if dialect.trims || dialect.nulls.is_some() {
        return None;
    }
    let mut parser = serde_json::Deserializer::from_str(text);
    T::deserialize(Direct(&mut parser, dialect)).ok().filter(|_| parser.end().is_ok())
}

struct Direct<'a, 'de>(&'a mut serde_json::Deserializer<StrRead<'de>>, &'de Dialect);

/// Wraps a struct's visitor, or the map that the visitor reads, together with the struct's field names.
struct Of<'de, T> {
    inner: T,
    fields: &'static [&'static str],
    next: usize,
    dialect: &'de Dialect,
}

impl<'de> Deserializer<'de> for Direct<'_, 'de> {
    type Error = serde_json::Error;

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> serde_json::Result<V::Value> {
        Err(Error::custom(""))
    }

    #[inline]
    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        fields: &'static [&'static str],
        inner: V,
    ) -> serde_json::Result<V::Value> {
        self.0.deserialize_map(Of { inner, fields, next: 0, dialect: self.1 })
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option
        unit unit_struct newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}

impl<'de, V: Visitor<'de>> Visitor<'de> for Of<'de, V> {
    type Value = V::Value;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.inner.expecting(f)
    }

    #[inline]
    fn visit_map<A: MapAccess<'de>>(self, inner: A) -> Result<V::Value, A::Error> {
        self.inner.visit_map(Of { inner, fields: self.fields, next: 0, dialect: self.dialect })
    }
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for Of<'de, A> {
    type Error = A::Error;

    #[inline]
    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, A::Error> {
        let Some(Name(name)) = self.inner.next_key()? else { return Ok(None) };
        let is_field = self.fields.get(self.next) == Some(&&*name) || self.fields.contains(&&*name);
        if !is_field && self.fields.iter().any(|field| are_alike(&name, field)) {
            return Err(Error::custom(""));
        }
        self.next += 1;
        seed.deserialize((*name).into_deserializer()).map(Some)
    }

    #[inline]
    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, A::Error> {
        let is_text = is::<S::Value, String>() || is::<S::Value, Option<String>>();
        if is_text
            || is::<S::Value, i64>()
            || is::<S::Value, u64>()
            || is::<S::Value, i32>()
            || is::<S::Value, u32>()
        {
            return self.inner.next_value_seed(seed);
        }
        let text = self.inner.next_value::<&RawValue>()?.get();
        seed.deserialize(Json { text, dialect: self.dialect }).map_err(|_| Error::custom(""))
    }
}

/// Parses one record. Invalid JSON is a [`Problem::File`], since only the caller knows whether the
/// text may include other records.
#[inline]
pub fn parse<T: DeserializeOwned>(text: &str, dialect: &Dialect) -> Result<T, Flaw> {
    without_hidden_rounding(dialect, || parse_once(text, dialect))
}

#[inline]
fn parse_once<T: DeserializeOwned>(text: &str, dialect: &Dialect) -> Result<T, Flaw> {
    if let Some(item) = in_one_pass(text, dialect) {
        return Ok(item);
    }
    // An object is validated while it is split into members, so only other values are validated here.
    if !text.starts_with('{') {
        serde_json::from_str::<&RawValue>(text).map_err(invalid)?;
    }
    T::deserialize(Json { text, dialect })
}
