//! Hands a record's fields to the user's type, by name or by position.

use crate::{
    dialect::Dialect,
    error::{Flaw, Problem, quoted},
    value::{
        field::{Field, delegate},
        members::Variant,
        names::{
            Column, {self},
        },
    },
};
use serde::{
    Deserializer,
    de::{self, DeserializeSeed, IntoDeserializer, MapAccess, SeqAccess, Visitor},
};

#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub text: &'a str,
    pub ends: &'a [usize],
    /// How many bytes lie between two fields.
    pub gap: usize,
    pub padded_from: Option<usize>,
    /// For each field, whether it had quotes. Empty if no field had any.
    pub quoted: &'a [bool],
    /// Whether every field has quotes, so that they mean nothing.
    pub is_all_quoted: bool,
    /// Whether the header suggests that the file quotes only where it must, so that `""` is empty text, and not a missing value.
    pub quotes_sparingly: bool,
    pub dialect: &'a Dialect,
}

impl<'a> Row<'a> {
    #[inline(always)]
    fn text(&self, index: usize) -> &'a str {
        let start = index.checked_sub(1).map_or(0, |before| self.ends[before] + self.gap);
        let text = self.text.get(start..self.ends[index]).unwrap_or_default();
        if self.padded_from.is_some_and(|first| index >= first) && !self.is_quoted(index) {
            text.strip_prefix(' ').unwrap_or(text)
        } else {
            text
        }
    }

    #[inline(always)]
    fn is_quoted(&self, index: usize) -> bool {
        self.quoted.get(index) == Some(&true)
    }

    #[cold]
    fn has_needless_quotes(&self) -> bool {
        let is_plain = |text: &str| {
            !text.is_empty()
                && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.:/".contains(&byte))
        };
        (0..self.ends.len()).any(|index| self.is_quoted(index) && is_plain(self.text(index)))
    }

    #[inline(always)]
    fn field(&self, index: usize) -> Field<'a> {
        let text = self.text(index);
        let is_meant = || {
            !self.is_all_quoted
                && (!text.is_empty() || (self.quotes_sparingly && !self.has_needless_quotes()))
        };
        Field::typed(text, self.dialect).quoted(self.is_quoted(index) && is_meant())
    }
}

pub struct ByName<'a> {
    pub row: Row<'a>,
    /// The columns that have not been read yet.
    pub columns: &'a [Column],
}

impl<'de> Deserializer<'de> for ByName<'_> {
    type Error = Flaw;

    #[inline]
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
        visitor.visit_map(self)
    }

    delegate!(newtypes);

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option
        unit unit_struct seq tuple tuple_struct map struct enum identifier ignored_any
    }
}

impl<'de> MapAccess<'de> for ByName<'_> {
    type Error = Flaw;

    #[inline]
    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, Flaw> {
        self.columns
            .first()
            .map(|column| seed.deserialize((*column.field).into_deserializer()))
            .transpose()
    }

    #[inline]
    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Flaw> {
        let Some(Column { field, index }) = self.columns.split_off_first() else {
            return Err(de::Error::custom("no column is left"));
        };
        seed.deserialize(self.row.field(*index))
            .map_err(|flaw| flaw.within(format_args!("column `{field}`")))
    }
}

/// Deserializes a row's fields in order, from the index `next`. An enum takes the first of these fields as its tag.
pub struct ByPosition<'a> {
    pub row: Row<'a>,
    pub next: usize,
}

impl ByPosition<'_> {
    /// Visits the fields in order, and checks their number. Extra fields are allowed if they are empty, since a
    /// spreadsheet pads short rows with empty fields.
    fn visit<'de, V: Visitor<'de>>(
        mut self,
        wanted: Option<usize>,
        visitor: V,
    ) -> Result<V::Value, Flaw> {
        let (row, first) = (self.row, self.next);
        let misfit = |wanted| {
            Problem::Layout(format!("it has {} field(s), and should have {wanted}", row.ends.len()))
                .into()
        };
        let has_more =
            |from| (from..row.ends.len()).any(|index| !row.text(index).trim_ascii().is_empty());
        match (visitor.visit_seq(&mut self), wanted.map(|wanted| first + wanted)) {
            (Ok(_), _) if has_more(self.next) => Err(misfit(self.next)),
            (Err(_), Some(wanted)) if row.ends.len() < wanted || has_more(wanted) => {
                Err(misfit(wanted))
            }
            (visited, _) => visited,
        }
    }

    /// Reads an item that is a single value. Any further fields must be empty.
    fn lone<T>(self, read: impl FnOnce(Field<'_>) -> Result<T, Flaw>) -> Result<T, Flaw> {
        let text = if self.next < self.row.ends.len() { self.row.text(self.next) } else { "" };
        Self { next: self.next + 1, ..self }.visit(Some(0), Nothing)?;
        read(Field::typed(text, self.row.dialect))
    }
}

struct Nothing;

impl<'de> Visitor<'de> for Nothing {
    type Value = ();

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("no more fields")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, _: A) -> Result<(), A::Error> {
        Ok(())
    }
}

impl<'de> Deserializer<'de> for ByPosition<'_> {
    type Error = Flaw;

    delegate!(scalars through lone, and deserialize_any deserialize_option deserialize_unit deserialize_str deserialize_string);

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
        self.visit(None, visitor)
    }

    fn deserialize_tuple<V: Visitor<'de>>(
        self,
        length: usize,
        visitor: V,
    ) -> Result<V::Value, Flaw> {
        self.visit(Some(length), visitor)
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &str,
        length: usize,
        visitor: V,
    ) -> Result<V::Value, Flaw> {
        self.visit(Some(length), visitor)
    }

    #[inline]
    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        fields: &[&str],
        visitor: V,
    ) -> Result<V::Value, Flaw> {
        self.visit(Some(fields.len()), visitor)
    }

    delegate!(newtypes);

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        tags: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Flaw> {
        let text = if self.next < self.row.ends.len() { self.row.text(self.next) } else { "" };
        let tag = names::variant_for(text.trim_ascii(), tags);
        if !tags.contains(&tag) {
            return Err(Problem::Layout(format!(
                "its type is {}, and not one of {}",
                quoted(tag),
                tags.join(", ")
            ))
            .into());
        }
        visitor.visit_enum(Variant(tag, Self { next: self.next + 1, ..self }))
    }

    serde::forward_to_deserialize_any! { char bytes byte_buf unit_struct map identifier ignored_any }
}

impl<'de> SeqAccess<'de> for ByPosition<'_> {
    type Error = Flaw;

    #[inline]
    fn next_element_seed<T: DeserializeSeed<'de>>(
        &mut self,
        seed: T,
    ) -> Result<Option<T::Value>, Flaw> {
        if self.next >= self.row.ends.len() {
            return Ok(None);
        }
        self.next += 1;
        let value = seed.deserialize(self.row.field(self.next - 1));
        value.map(Some).map_err(|flaw| flaw.within(format_args!("field {}", self.next)))
    }
}
