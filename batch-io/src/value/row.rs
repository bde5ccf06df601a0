//! Deserializes a row of cells into the user's type. A cell gives the same value as its JSON form would, because a
//! replay reads the row as JSON.

use super::{
    field::{
        Field, IS_NULL, any_number, delegate, is_spelled, takes_blank_for_none,
        without_hidden_rounding,
    },
    members::Key,
};
use crate::{dialect::Dialect, error::Flaw};
use batch_core::row::{Cell, Row};
use serde::{
    Deserializer,
    de::{
        DeserializeOwned, DeserializeSeed, Error, MapAccess, Visitor,
        value::{MapAccessDeserializer, SeqDeserializer},
    },
};

/// Builds an item whose fields are the row's columns.
#[inline]
pub fn item_of<T: DeserializeOwned>(row: Row<'_>, dialect: &Dialect) -> Result<T, Flaw> {
    without_hidden_rounding(dialect, || {
        T::deserialize(MapAccessDeserializer::new(Columns { row, next: 0, dialect }))
    })
}

struct Columns<'a> {
    row: Row<'a>,
    next: usize,
    dialect: &'a Dialect,
}

impl<'de> MapAccess<'de> for Columns<'_> {
    type Error = Flaw;

    #[inline]
    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, Flaw> {
        let column = self.row.schema().columns.get(self.next);
        column.map(|column| seed.deserialize(Key(&column.name))).transpose()
    }

    #[inline]
    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Flaw> {
        let column = self.row.schema().columns.get(self.next);
        let name = &column.ok_or_else(|| Flaw::custom("no column is left"))?.name;
        let value = Value { cell: self.row.cell(self.next), dialect: self.dialect };
        self.next += 1;
        seed.deserialize(value).map_err(|flaw| flaw.within(format_args!("`{name}`")))
    }
}

#[derive(Clone, Copy)]
struct Value<'a> {
    cell: Cell<'a>,
    dialect: &'a Dialect,
}

impl Value<'_> {
    /// Passes the cell's text to `read`. Text may use human spellings, such as `1,234.50`; a number is read literally.
    #[inline]
    fn scalar<T>(self, read: impl FnOnce(Field<'_>) -> Result<T, Flaw>) -> Result<T, Flaw> {
        let read = |text: &str| match self.cell {
            Cell::Null => Err(Flaw::custom(IS_NULL)),
            Cell::Bytes(_) => Err(Flaw::custom("it is bytes, and not text")),
            cell if cell.is_number() => read(Field::literal(text)),
            _ => read(Field::typed(text, self.dialect)),
        };
        self.cell.as_text(read).map_err(|_| Flaw::custom("it is not UTF-8"))?
    }
}

impl<'de> Deserializer<'de> for Value<'_> {
    type Error = Flaw;

    #[inline]
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
        match self.cell {
            _ if is_spelled::<V::Value>() => self.deserialize_str(visitor),
            Cell::Null => visitor.visit_unit(),
            Cell::Bool(truth) => visitor.visit_bool(truth),
            Cell::Bytes(bytes) => {
                SeqDeserializer::new(bytes.iter().copied()).deserialize_any(visitor)
            }
            cell if cell.is_number() => cell
                .as_text(|text| any_number(text, self.dialect, visitor))
                .map_err(Flaw::custom)?,
            Cell::Text(text) => Field::typed(text, self.dialect).deserialize_any(visitor),
            _ => self.deserialize_str(visitor),
        }
    }

    delegate!(scalars through scalar, and deserialize_char deserialize_str deserialize_string);

    #[inline]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
        match self.cell {
            Cell::Null => visitor.visit_none(),
            Cell::Text("") if takes_blank_for_none::<V::Value>() => visitor.visit_none(),
            Cell::Text(text) => Field::typed(text, self.dialect).unless_null(self, visitor),
            _ => visitor.visit_some(self),
        }
    }

    delegate!(newtypes);

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Flaw> {
        self.scalar(|field| field.deserialize_enum(name, variants, visitor))
    }

    serde::forward_to_deserialize_any! {
        bytes byte_buf unit unit_struct seq tuple tuple_struct map struct identifier ignored_any
    }
}
