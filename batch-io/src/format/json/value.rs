//! Deserializes a JSON value from its source text, so that no number is rounded by conversion to a float.

use crate::{
    dialect::Dialect,
    error::{Flaw, Problem},
    value::{
        field::{Field, IS_NULL, any_number, delegate, is_spelled, takes_blank_for_none},
        members::{Members, Variant, visit_all},
    },
};

use serde::{
    Deserialize, Deserializer,
    de::{self, MapAccess, Visitor},
};
use serde_json::value::RawValue;
use std::borrow::Cow;

#[cold]
pub fn invalid(error: serde_json::Error) -> Flaw {
    let place = format!(" at line {} column {}", error.line(), error.column());
    let (cause, column) = (error.to_string().replace(&place, ""), error.column());
    let line =
        if error.line() > 1 { format!(" of its line {}", error.line()) } else { String::new() };
    Problem::File(format!("it is not valid JSON: {cause}, at byte {column}{line}")).into()
}

#[derive(Clone, Copy)]
pub struct Json<'a> {
    pub text: &'a str,
    pub dialect: &'a Dialect,
}

type Member<'a> = (Cow<'a, str>, Json<'a>);

#[derive(Deserialize)]
pub struct Name<'a>(#[serde(borrow)] pub Cow<'a, str>);

struct Split<'a>(&'a Dialect, usize);

impl<'a> Visitor<'a> for Split<'a> {
    type Value = Vec<Member<'a>>;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("an object")
    }

    #[inline]
    fn visit_map<A: MapAccess<'a>>(self, mut object: A) -> Result<Self::Value, A::Error> {
        let mut members = Vec::with_capacity(self.1);
        while let Some((Name(name), value)) = object.next_entry::<_, &RawValue>()? {
            members.push((name, Json { text: value.get(), dialect: self.0 }));
        }
        Ok(members)
    }
}

impl<'a> Json<'a> {
    #[inline]
    fn members(self, expected: usize) -> Result<Vec<Member<'a>>, Flaw> {
        if !self.text.starts_with('{') {
            return Err(Problem::Layout(self.is_not("an object").to_string()).into());
        }
        let mut parser = serde_json::Deserializer::from_str(self.text);
        let members = parser.deserialize_map(Split(self.dialect, expected)).map_err(invalid)?;
        parser.end().map(|()| members).map_err(invalid)
    }

    #[cold]
    fn is_not(self, expected: &str) -> Flaw {
        match serde_json::from_str::<&RawValue>(self.text) {
            Err(error) if self.text.starts_with('{') => invalid(error),
            _ if self.text == "null" => de::Error::custom(IS_NULL),
            _ => Field::literal(self.text).is_not(expected),
        }
    }

    /// Passes a single value to `read`. A string may use human spellings, such as `1,234.50`; a
    /// number is read literally.
    #[inline]
    fn scalar<T>(self, read: impl FnOnce(Field<'_>) -> Result<T, Flaw>) -> Result<T, Flaw> {
        match self.text.as_bytes() {
            [b'"', inside @ .., _] if !inside.contains(&b'\\') => {
                read(Field::typed(&self.text[1..=inside.len()], self.dialect))
            }
            [b'"', ..] => {
                let text: String =
                    serde_json::from_str(self.text).map_err(|_| self.is_not("valid text"))?;
                read(Field::typed(&text, self.dialect))
            }
            [b'{' | b'[' | b'n', ..] => Err(self.is_not("a single value")),
            _ => read(Field::literal(self.text)),
        }
    }
}

impl<'de> Deserializer<'de> for Json<'de> {
    type Error = Flaw;

    #[inline]
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
        match self.text.as_bytes().first() {
            _ if is_spelled::<V::Value>() => self.deserialize_str(visitor),
            Some(b'{') => self.deserialize_map(visitor),
            Some(b'[') => self.deserialize_seq(visitor),
            Some(b'"') => self.scalar(|field| field.deserialize_any(visitor)),
            Some(b't' | b'f') => self.deserialize_bool(visitor),
            Some(b'n') => visitor.visit_unit(),
            _ => any_number(self.text, self.dialect, visitor),
        }
    }

    delegate!(scalars through scalar, and deserialize_char deserialize_str deserialize_string);

    #[inline]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
        let is_blank = self.text == "\"\"" && takes_blank_for_none::<V::Value>();
        match self.text.as_bytes() {
            b"null" => visitor.visit_none(),
            _ if is_blank => visitor.visit_none(),
            [b'"', ..] => self.scalar(|field| field.unless_null(self, visitor)),
            _ => visitor.visit_some(self),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Flaw> {
        // serde_json's `RawValue` asks for its text through this special name.
        if name.starts_with("$serde_json") {
            return serde_json::Deserializer::from_str(self.text)
                .deserialize_newtype_struct(name, visitor)
                .map_err(invalid);
        }
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
        let elements: Vec<&RawValue> =
            serde_json::from_str(self.text).map_err(|_| self.is_not("an array"))?;
        visit_all(elements.into_iter().map(|element| Self { text: element.get(), ..self }), visitor)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
        self.deserialize_struct("", &[], visitor)
    }

    #[inline]
    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Flaw> {
        visitor.visit_map(Members::new(&self.members(fields.len())?, fields))
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Flaw> {
        if !self.text.starts_with('{') {
            return self.scalar(|field| field.deserialize_enum(name, variants, visitor));
        }
        match &self.members(1)?[..] {
            [(variant, content)] => visitor.visit_enum(Variant(variant, *content)),
            _ => {
                Err(self.is_not(&format!("an object with one of the keys {}", variants.join(", "))))
            }
        }
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
        visitor.visit_unit()
    }

    serde::forward_to_deserialize_any! { bytes byte_buf unit unit_struct tuple tuple_struct identifier }
}
