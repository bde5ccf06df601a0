//! Turns a record's fields into the user's struct. A field is never guessed to be a float.

use super::{dialect::Dialect, header::Column, spelling};
use batch_core::fault::NeedsSetting;
use chrono::{NaiveDate, NaiveDateTime};
use rust_decimal::Decimal;
use serde::{
    Deserializer,
    de::{self, DeserializeSeed, IntoDeserializer, MapAccess, Visitor},
};
use std::{any::TypeId, borrow::Cow, fmt::Display, num::IntErrorKind};

/// The most digits that a `Decimal` holds for certain.
const DECIMAL_DIGITS: usize = 28;

/// How much of a value a message quotes.
const QUOTED: usize = 60;

#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error("{0}")]
    BadValue(String),
    #[error(transparent)]
    Ambiguous(NeedsSetting),
    #[error("no column `{0}`")]
    NoColumn(&'static str),
}

#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct RowError(pub Box<Problem>);

impl de::Error for RowError {
    fn custom<T: Display>(message: T) -> Self {
        Self(Box::new(Problem::BadValue(message.to_string())))
    }

    fn missing_field(field: &'static str) -> Self {
        Self(Box::new(Problem::NoColumn(field)))
    }
}

impl From<NeedsSetting> for RowError {
    fn from(ambiguity: NeedsSetting) -> Self {
        Self(Box::new(Problem::Ambiguous(ambiguity)))
    }
}

impl RowError {
    #[cold]
    fn in_column(mut self, column: &str) -> Self {
        if let Problem::BadValue(message) | Problem::Ambiguous(NeedsSetting { message, .. }) =
            &mut *self.0
        {
            *message = format!("column `{column}`: {message}");
        }
        self
    }
}

pub struct Row<'a> {
    pub text: &'a str,
    pub ends: &'a [usize],
    /// Those that are yet to be read.
    pub columns: &'a [Column],
    pub is_padded: bool,
    pub dialect: &'a Dialect,
}

impl<'de> Deserializer<'de> for Row<'de> {
    type Error = RowError;

    #[inline]
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, RowError> {
        visitor.visit_map(self)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option
        unit unit_struct newtype_struct seq tuple tuple_struct map struct enum identifier ignored_any
    }
}

impl<'de> MapAccess<'de> for Row<'de> {
    type Error = RowError;

    #[inline]
    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, RowError> {
        self.columns
            .first()
            .map(|column| seed.deserialize((*column.field).into_deserializer()))
            .transpose()
    }

    #[inline]
    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, RowError> {
        let Some(Column { field, index }) = self.columns.split_off_first() else {
            return Err(de::Error::custom("no column is left"));
        };
        let start = index.checked_sub(1).map_or(0, |before| self.ends[before]);
        let text = self.text.get(start..self.ends[*index]).unwrap_or_default();
        let text = if self.is_padded && *index > 0 {
            text.strip_prefix(' ').unwrap_or(text)
        } else {
            text
        };
        seed.deserialize(Field { text, dialect: self.dialect })
            .map_err(|error| error.in_column(field))
    }
}

#[derive(Clone, Copy)]
struct Field<'a> {
    text: &'a str,
    dialect: &'a Dialect,
}

/// serde asks for dates and decimals as plain text, so their spelling is known only by their type.
#[inline]
fn is<Wanted, T: 'static>() -> bool {
    typeid::of::<Wanted>() == TypeId::of::<T>()
}

impl<'a> Field<'a> {
    #[cold]
    fn is_not(self, expected: &str) -> RowError {
        let quoted: String = self.text.chars().take(QUOTED).collect();
        de::Error::custom(match quoted.len() {
            0 => format!("it is empty, and must be {expected}"),
            length if length < self.text.len() => format!("{quoted:?}… is not {expected}"),
            _ => format!("{quoted:?} is not {expected}"),
        })
    }

    #[inline]
    fn number(self) -> Result<Cow<'a, str>, RowError> {
        Ok(spelling::number(self.text, self.dialect)?)
    }

    #[inline]
    fn decimal<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, RowError> {
        let number = self.number()?;
        if number.len() > DECIMAL_DIGITS
            && number.parse::<Decimal>().is_ok()
            && Decimal::from_str_exact(&number).is_err()
        {
            return Err(self.is_not("a number of at most 28 digits"));
        }
        visitor.visit_str(&number).map_err(|_: RowError| self.is_not("a number"))
    }

    #[inline]
    fn date<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, RowError> {
        let not_a_date = || self.is_not("a date such as 2026-03-02");
        if let [b'0'..=b'9', _, _, b'0'..=b'9', b'-', _, _, b'-', _, _] = self.text.as_bytes() {
            return visitor.visit_str(self.text).map_err(|_: RowError| not_a_date());
        }
        visitor.visit_str(
            &spelling::date(self.text, self.dialect)?.ok_or_else(not_a_date)?.to_string(),
        )
    }

    fn date_and_time<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, RowError> {
        let not_one = || self.is_not("a date and time such as 2026-03-02 14:30:00");
        let (day, time) = self.text.trim_ascii().rsplit_once([' ', 'T']).ok_or_else(not_one)?;
        let day = spelling::date(day, self.dialect)?.ok_or_else(not_one)?;
        let time = time.parse().map_err(|_| not_one())?;
        visitor.visit_str(&format!("{:?}", day.and_time(time)))
    }
}

macro_rules! integers {
    ($($method:ident $visit:ident $integer:ty),*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, RowError> {
            if let Ok(number) = self.text.parse() {
                return visitor.$visit(number);
            }
            let number = self.number()?;
            if let Some(doubt) = spelling::doubt_about_point(&number, self.dialect) {
                return Err(doubt.into());
            }
            // A spreadsheet may show 12 as 12.00.
            let whole = number.split_once('.').filter(|(_, zeros)|  zeros.bytes().all(|digit| digit == b'0'));
            match whole.map_or(&*number, |(whole, _)| whole).parse::<$integer>() {
                Ok(number) => visitor.$visit(number),
                Err(error) if matches!(error.kind(), IntErrorKind::PosOverflow | IntErrorKind::NegOverflow) => {
                    Err(self.is_not(&format!("between {} and {}", <$integer>::MIN, <$integer>::MAX)))
                }
                Err(_) if <$integer>::MIN == 0 => Err(self.is_not("a whole number from 0 up")),
                Err(_) => Err(self.is_not("a whole number")),
            }
        }
    )*};
}

impl<'de> Deserializer<'de> for Field<'de> {
    type Error = RowError;

    #[inline]
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, RowError> {
        if is::<V::Value, Decimal>() {
            self.decimal(visitor)
        } else if is::<V::Value, NaiveDate>() {
            self.date(visitor)
        } else if is::<V::Value, NaiveDateTime>() {
            self.date_and_time(visitor)
        } else {
            visitor.visit_borrowed_str(self.text)
        }
    }

    integers! {
        deserialize_i8 visit_i8 i8, deserialize_i16 visit_i16 i16, deserialize_i32 visit_i32 i32,
        deserialize_i64 visit_i64 i64, deserialize_i128 visit_i128 i128, deserialize_u8 visit_u8 u8,
        deserialize_u16 visit_u16 u16, deserialize_u32 visit_u32 u32, deserialize_u64 visit_u64 u64,
        deserialize_u128 visit_u128 u128
    }

    fn deserialize_f32<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, RowError> {
        visitor.visit_f32(
            self.number()?
                .parse()
                .ok()
                .filter(|number: &f32| number.is_finite())
                .ok_or_else(|| self.is_not("a number"))?,
        )
    }

    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, RowError> {
        if is::<V::Value, Decimal>() {
            return self.decimal(visitor);
        }
        visitor.visit_f64(
            self.number()?
                .parse()
                .ok()
                .filter(|number: &f64| number.is_finite())
                .ok_or_else(|| self.is_not("a number"))?,
        )
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, RowError> {
        match &*self.text.trim_ascii().to_ascii_lowercase() {
            "true" | "t" | "yes" | "y" | "1" => visitor.visit_bool(true),
            "false" | "f" | "no" | "n" | "0" => visitor.visit_bool(false),
            _ => Err(self.is_not("true or false")),
        }
    }

    #[inline]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, RowError> {
        let text =
            if is::<V::Value, Option<String>>() { self.text } else { self.text.trim_ascii() };
        if text.is_empty() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, RowError> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, RowError> {
        let text = self.text.trim_ascii();
        let similar = || variants.iter().find(|variant| variant.eq_ignore_ascii_case(text));
        let variant = variants.iter().find(|variant| **variant == text).or_else(similar);
        visitor.visit_enum(variant.copied().unwrap_or(text).into_deserializer())
    }

    serde::forward_to_deserialize_any! {
        char str string bytes byte_buf unit unit_struct seq tuple tuple_struct map struct identifier ignored_any
    }
}
