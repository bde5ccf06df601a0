//! Parses the text of one value into the type of a struct's field.

use super::{is, names, spelling};
use crate::{
    dialect::Dialect,
    error::{Flaw, quoted},
};
use chrono::{DateTime, FixedOffset, NaiveDate, NaiveDateTime};
use rust_decimal::Decimal;
use serde::{
    Deserializer,
    de::{self, IntoDeserializer, Visitor},
};
use std::{borrow::Cow, num::IntErrorKind};

pub const IS_NULL: &str = "it is null, and must have a value";

/// The most digits that a `Decimal` can always hold.
const DECIMAL_DIGITS: usize = 28;

/// A length that no database's decimal reaches. Zeros are not trimmed from longer text, which bounds the work.
const LONGEST_DECIMAL: usize = 100;

#[derive(Clone, Copy)]
pub struct Field<'a> {
    text: &'a str,
    /// `None` for text in a fixed machine format, such as a JSON number.
    dialect: Option<&'a Dialect>,
}

/// Implements a deserializer's methods by forwarding them.
macro_rules! delegate {
    // The methods for numbers and booleans, and any others that are named, go to the [`Field`] that `$with` lends.
    (scalars through $with:ident $(, and $($method:ident)*)?) => {
        delegate!(through $with: $($($method)*)? deserialize_bool deserialize_f32 deserialize_f64
            deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64 deserialize_i128
            deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 deserialize_u128);
    };
    (through $with:ident: $($method:ident)*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
            self.$with(|field| field.$method(visitor))
        }
    )*};
    // A newtype is read as the value that it wraps.
    (newtypes) => {
        fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Flaw> {
            visitor.visit_newtype_struct(self)
        }
    };
}
pub(crate) use delegate;

/// Whether `T` is a decimal or a date type, whose text a [`Field`] must normalize first.
#[inline]
pub fn is_spelled<T>() -> bool {
    is::<T, Decimal>() || is::<T, NaiveDate>() || is::<T, NaiveDateTime>()
}

/// Whether `T` reads empty text as `None`, even in a format that has nulls.
#[inline]
pub fn takes_blank_for_none<T>() -> bool {
    is::<T, Option<Decimal>>() || is::<T, Option<NaiveDate>>()
}

/// Passes a number to a visitor that accepts any type, as under `flatten`. A number that a float
/// would round is passed as text.
pub fn any_number<'de, V: Visitor<'de>>(text: &str, visitor: V) -> Result<V::Value, Flaw> {
    let exactly =
        |text: &str| Decimal::from_str_exact(text).or_else(|_| Decimal::from_scientific(text)).ok();
    let is_whole = !text.contains(['.', 'e', 'E']);
    let is_kept = |float: &f64| match exactly(text) {
        Some(exact) => exactly(&float.to_string()) == Some(exact),
        None => float.is_finite() && text.contains(['e', 'E']),
    };
    match (text.parse(), text.parse(), text.parse().ok()) {
        (Ok(unsigned), ..) => visitor.visit_u64(unsigned),
        (_, Ok(signed), _) => visitor.visit_i64(signed),
        (.., Some(float)) if !is_whole && is_kept(&float) => visitor.visit_f64(float),
        _ => visitor.visit_str(text),
    }
}

impl<'a> Field<'a> {
    /// A field whose text a person may have typed, such as `1,234.50`. The dialect says how to read it.
    #[inline]
    pub fn typed(text: &'a str, dialect: &'a Dialect) -> Self {
        Self { text, dialect: Some(dialect) }
    }

    #[inline]
    pub fn literal(text: &'a str) -> Self {
        Self { text, dialect: None }
    }

    #[cold]
    pub fn is_not(self, expected: &str) -> Flaw {
        de::Error::custom(match self.text {
            "" => format!("it is empty, and must be {expected}"),
            text => format!("{} is not {expected}", quoted(text)),
        })
    }

    #[inline]
    fn number(self) -> Result<Cow<'a, str>, Flaw> {
        match self.dialect {
            Some(dialect) => Ok(spelling::number(self.text, dialect)?),
            None => Ok(self.text.into()),
        }
    }

    #[inline]
    fn decimal<'de, V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
        let number = self.number()?;
        let mut number = &*number;
        if number.len() > DECIMAL_DIGITS {
            // Drop trailing zeros from the fraction until the number fits, since they do not change its value.
            while let Some(shorter) = number.strip_suffix('0')
                && number.len() < LONGEST_DECIMAL
                && shorter.contains('.')
                && !shorter.contains(['e', 'E'])
                && Decimal::from_str_exact(number).is_err()
            {
                number = shorter;
            }
            let digits = number.split(['e', 'E']).next().unwrap_or_default();
            if digits.parse::<Decimal>().is_ok() && Decimal::from_str_exact(digits).is_err() {
                return Err(self.is_not("a number of at most 28 digits"));
            }
        }
        visitor.visit_str(number).map_err(|_: Flaw| self.is_not("a number"))
    }

    /// The plain digits of a whole number that is written in another way, such as `1,234` or `12.0`.
    #[cold]
    fn whole(self) -> Result<String, Flaw> {
        let number = self.number()?;
        let doubt = self.dialect.and_then(|dialect| spelling::doubt_about_point(&number, dialect));
        match doubt {
            Some(doubt) => Err(doubt.into()),
            None => Ok(spelling::whole(&number, self.dialect.is_some()).unwrap_or(number.into())),
        }
    }

    fn float<F: std::str::FromStr + Into<f64> + Copy>(self) -> Result<F, Flaw> {
        let number = self.number()?.parse().ok().filter(|number: &F| (*number).into().is_finite());
        number.ok_or_else(|| self.is_not("a number"))
    }

    fn day(self, text: &str) -> Result<Option<NaiveDate>, Flaw> {
        match self.dialect {
            Some(dialect) => Ok(spelling::date(text, dialect)?),
            None => Ok(text.parse().ok()),
        }
    }

    #[inline]
    fn date<'de, V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
        let not_a_date = || self.is_not("a date such as 2026-03-02");
        if let [b'0'..=b'9', _, _, b'0'..=b'9', b'-', _, _, b'-', _, _] = self.text.as_bytes()
            && self.dialect.is_none_or(|dialect| dialect.date_format.is_none())
        {
            return visitor.visit_str(self.text).map_err(|_: Flaw| not_a_date());
        }
        visitor.visit_str(&self.day(self.text)?.ok_or_else(not_a_date)?.to_string())
    }

    fn date_and_time<'de, V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
        let not_one = || self.is_not("a time without a zone, such as 2026-03-02 14:30:00");
        let (day, time) = self.text.trim_ascii().rsplit_once([' ', 'T']).ok_or_else(not_one)?;
        let time = time.parse().map_err(|_| not_one())?;
        visitor.visit_str(&format!("{:?}", self.day(day)?.ok_or_else(not_one)?.and_time(time)))
    }
}

macro_rules! integers {
    ($($method:ident $visit:ident $integer:ty),*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
            if let Ok(number) = self.text.trim_ascii().parse() {
                return visitor.$visit(number);
            }
            match self.whole()?.parse::<$integer>() {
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

impl<'de> Deserializer<'de> for Field<'_> {
    type Error = Flaw;

    #[inline]
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
        if is::<V::Value, Decimal>() {
            self.decimal(visitor)
        } else if is::<V::Value, NaiveDate>() {
            self.date(visitor)
        } else if is::<V::Value, NaiveDateTime>() {
            self.date_and_time(visitor)
        } else if is::<V::Value, DateTime<FixedOffset>>() {
            visitor
                .visit_str(self.text.trim_ascii())
                .map_err(|_: Flaw| self.is_not("a time with a zone, such as 2026-03-02T14:30:00Z"))
        } else {
            visitor.visit_str(self.text)
        }
    }

    integers! {
        deserialize_i8 visit_i8 i8, deserialize_i16 visit_i16 i16, deserialize_i32 visit_i32 i32,
        deserialize_i64 visit_i64 i64, deserialize_i128 visit_i128 i128, deserialize_u8 visit_u8 u8,
        deserialize_u16 visit_u16 u16, deserialize_u32 visit_u32 u32, deserialize_u64 visit_u64 u64,
        deserialize_u128 visit_u128 u128
    }

    fn deserialize_f32<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
        visitor.visit_f32(self.float()?)
    }

    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
        if is::<V::Value, Decimal>() {
            self.decimal(visitor)
        } else {
            visitor.visit_f64(self.float()?)
        }
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
        let is_among = |words: [&str; 5]| {
            words.iter().any(|word| word.eq_ignore_ascii_case(self.text.trim_ascii()))
        };
        let is_true = is_among(["true", "t", "yes", "y", "1"]);
        if is_true || is_among(["false", "f", "no", "n", "0"]) {
            visitor.visit_bool(is_true)
        } else {
            Err(self.is_not("true or false"))
        }
    }

    #[inline]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
        let text =
            if is::<V::Value, Option<String>>() { self.text } else { self.text.trim_ascii() };
        if text.is_empty() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
        if self.text.trim_ascii().is_empty() {
            visitor.visit_unit()
        } else {
            Err(self.is_not("empty"))
        }
    }

    delegate!(newtypes);

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Flaw> {
        visitor.visit_enum(names::variant_for(self.text.trim_ascii(), variants).into_deserializer())
    }

    serde::forward_to_deserialize_any! {
        char str string bytes byte_buf unit_struct seq tuple tuple_struct map struct identifier ignored_any
    }
}
