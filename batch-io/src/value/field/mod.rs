//! Parses the text of one value into the type of a struct's field.

mod moments;

use super::{JSON_NUMBER, is, names, numbers};
use crate::{
    dialect::{Dialect, TinyFloats},
    error::{Flaw, Problem, needs, quoted},
};
use batch_core::__private::Digits;
use chrono::{DateTime, FixedOffset, NaiveDate, NaiveDateTime, NaiveTime};
use rust_decimal::Decimal;
use serde::{
    Deserializer,
    de::{self, IntoDeserializer, Visitor, value::MapDeserializer},
};
use std::{borrow::Cow, num::IntErrorKind, str::FromStr};

pub const IS_NULL: &str = "it is null, and must have a value";

/// What other programs write for a missing value. The option `null` takes any other mark too.
const NULL_MARKS: [&str; 11] =
    ["NULL", "\\N", "NA", "N/A", "#N/A", "<NA>", "NaN", "NaT", "None", "nil", "(null)"];

#[derive(Clone, Copy)]
pub struct Field<'a> {
    text: &'a str,
    /// `None` for text in a fixed machine format, such as a JSON number.
    dialect: Option<&'a Dialect>,
    /// Whether quotes say that this is text, even if it is empty or looks like a null mark.
    is_quoted: bool,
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

/// Whether `T` is one of serde_json's types, which keep every digit of a number.
fn is_json<T>() -> bool {
    is::<T, serde_json::Value>() || is::<T, serde_json::Number>()
}

/// Passes a number to a visitor that accepts any type, as under `flatten`. A number that a float would round is passed
/// in serde_json's way, which a `Value` and a `Decimal` understand.
pub fn any_number<'de, V: Visitor<'de>>(
    text: &str,
    dialect: &Dialect,
    visitor: V,
) -> Result<V::Value, Flaw> {
    // A cell of Parquet may be `NaN` or `inf`.
    let is_kept = |float: &f64| {
        !float.is_finite() && text.ends_with(['N', 'f'])
            || text.contains(['.', 'e', 'E'])
                && Digits::parse(text).is_some_and(|digits| digits.spells(*float))
    };
    match (text.parse(), text.parse(), text.parse().ok()) {
        (Ok(unsigned), ..) => visitor.visit_u64(unsigned),
        (_, Ok(signed), _) => visitor.visit_i64(signed),
        (.., Some(float)) if !is_json::<V::Value>() && is_kept(&float) => {
            match dialect.tiny_floats.get() {
                _ if float.abs() >= 1.0 || !numbers::is_rounded_as_decimal(text) => {
                    visitor.visit_f64(float)
                }
                TinyFloats::Replaced => visitor.visit_f64(f64::MAX),
                _ => {
                    dialect.tiny_floats.set(TinyFloats::Seen);
                    visitor.visit_f64(float)
                }
            }
        }
        _ => {
            Field::literal(text).refuse_if_it_may_be_rounded::<V::Value>()?;
            visitor.visit_map(MapDeserializer::new([(JSON_NUMBER, text)].into_iter()))
        }
    }
}

/// Reads a record, and refuses it if a tiny float has gone into a `Decimal` whose type serde hides, as under `flatten`.
#[inline]
pub fn without_hidden_rounding<T>(
    dialect: &Dialect,
    read: impl Fn() -> Result<T, Flaw>,
) -> Result<T, Flaw> {
    let item = read();
    if dialect.tiny_floats.take() == TinyFloats::Seen && item.is_ok() {
        dialect.tiny_floats.set(TinyFloats::Replaced);
        let is_rounded = read().is_err();
        dialect.tiny_floats.take();
        if is_rounded {
            return Err(de::Error::custom(
                "a number in it has more than the 28 places that a Decimal holds",
            ));
        }
    }
    item
}

impl<'a> Field<'a> {
    /// A field whose text a person may have typed, such as `1,234.50`. The dialect says how to read it.
    #[inline(always)]
    pub fn typed(text: &'a str, dialect: &'a Dialect) -> Self {
        Self {
            text: if dialect.trims { text.trim() } else { text },
            dialect: Some(dialect),
            is_quoted: false,
        }
    }

    #[inline]
    pub fn quoted(self, is_quoted: bool) -> Self {
        Self { is_quoted, ..self }
    }

    #[inline]
    pub fn literal(text: &'a str) -> Self {
        Self { text, dialect: None, is_quoted: false }
    }

    #[cold]
    pub fn is_not(self, expected: &str) -> Flaw {
        de::Error::custom(match self.text {
            "" => format!("it is empty, and must be {expected}"),
            text => format!("{} is not {expected}", quoted(text)),
        })
    }

    #[cold]
    fn is_not_a_number(self, expected: &str) -> Flaw {
        let doubt =
            self.dialect.and_then(|dialect| numbers::doubt_about_currency(self.text, dialect));
        doubt.map_or_else(|| self.is_not(expected), Into::into)
    }

    #[inline]
    fn nulls(self) -> Option<&'a [String]> {
        self.dialect?.nulls.as_deref()
    }

    /// Whether the text is one of the marks of the option `null`. Text must match exactly, and have no quotes.
    #[inline(always)]
    fn is_null(self, is_text: bool) -> bool {
        self.nulls().is_some_and(|marks| self.is_among(marks, is_text))
    }

    #[inline(never)]
    fn is_among(self, marks: &[String], is_text: bool) -> bool {
        let text = if is_text { self.text } else { self.text.trim_ascii() };
        !(text.is_empty() || is_text && self.is_quoted) && marks.iter().any(|mark| mark == text)
    }

    #[inline(always)]
    fn refuse_null(self, is_text: bool) -> Result<(), Flaw> {
        if self.is_null(is_text) { Err(de::Error::custom(IS_NULL)) } else { Ok(()) }
    }

    /// Whether an `Option` of type `T` is `None` because the text is empty.
    #[inline]
    pub fn is_blank_for<T>(self) -> bool {
        match is::<T, Option<String>>() {
            true => {
                self.text.is_empty()
                    && !self.is_quoted
                    && self.nulls().is_none_or(|marks| marks.iter().any(String::is_empty))
            }
            false => self.text.trim_ascii().is_empty(),
        }
    }

    /// Reads an `Option`, which is `None` for a null mark, and otherwise what `value` reads. If `value` fails on text that
    /// other programs use as a null mark, asks for the option `null`.
    #[inline]
    pub fn unless_null<'de, V: Visitor<'de>>(
        self,
        value: impl Deserializer<'de, Error = Flaw>,
        visitor: V,
    ) -> Result<V::Value, Flaw> {
        if self.is_null(is::<V::Value, Option<String>>()) {
            return visitor.visit_none();
        }
        visitor.visit_some(value).map_err(|flaw| self.doubt_about_null(flaw))
    }

    #[cold]
    fn doubt_about_null(self, flaw: Flaw) -> Flaw {
        let mark = self.text.trim_ascii();
        let is_mark = matches!(*flaw.0, Problem::Value(_))
            && NULL_MARKS.iter().any(|known| known.eq_ignore_ascii_case(mark));
        // `null=` says that the file has no marks.
        match self.dialect.filter(|dialect| {
            is_mark && dialect.options.get("null").is_none_or(|marks| !marks.is_empty())
        }) {
            Some(dialect) => {
                let message =
                    format!("{} may stand for a missing value; set the option null", quoted(mark));
                needs(message, &[&dialect.adding("null", mark), "null="]).into()
            }
            None => flaw,
        }
    }

    /// Under `flatten` and in an untagged enum, serde hides the field's type, which may be a `Decimal`.
    fn refuse_if_it_may_be_rounded<T>(self) -> Result<(), Flaw> {
        match !is_json::<T>() && numbers::is_rounded_as_decimal(self.text) && self.text.contains('.') {
        true => Err(self.is_not("a number of at most 28 digits, as it must be under `flatten` and in an enum with `tag` or `untagged`")),
        false => Ok(()),
    }
    }

    #[inline]
    fn number(self) -> Result<Cow<'a, str>, Flaw> {
        self.refuse_null(false)?;
        match self.dialect {
            Some(dialect) => Ok(numbers::number(self.text, dialect)?),
            None => Ok(self.text.into()),
        }
    }

    #[inline]
    fn decimal<'de, V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
        let number = self.number()?;
        if numbers::is_rounded_as_decimal(&number) {
            return Err(self.is_not("a number of at most 28 digits"));
        }
        visitor.visit_str(&number).map_err(|_: Flaw| self.is_not_a_number("a number"))
    }

    /// The plain digits of a whole number that is written in another way, such as `1,234` or `12.0`.
    #[cold]
    fn whole(self) -> Result<String, Flaw> {
        let number = self.number()?;
        let doubt = self.dialect.and_then(|dialect| numbers::doubt_about_point(&number, dialect));
        match doubt {
            Some(doubt) => Err(doubt.into()),
            None => Ok(numbers::whole(&number, self.dialect.is_some()).unwrap_or(number.into())),
        }
    }

    /// A float of the type `F` keeps any `safe_digits` digits, unless it is smaller than `smallest`.
    #[inline]
    fn float<F: FromStr + Into<f64> + Copy>(
        self,
        (safe_digits, smallest): (u32, F),
        spells: fn(&Digits, F) -> bool,
    ) -> Result<F, Flaw> {
        let number = self.number()?;
        let float = number.parse().ok().filter(|float: &F| (*float).into().is_finite());
        let float = float.ok_or_else(|| self.is_not_a_number("a number"))?;
        let is_safe = number.len() <= safe_digits as usize
            && (float.into().abs() >= smallest.into() || !number.contains(['e', 'E']));
        match is_safe
            || numbers::is_kept_as_float(&number, float.into(), |digits| spells(digits, float))
        {
            true => Ok(float),
            false => Err(de::Error::custom(format_args!(
                "{} would be rounded as an {}; read it as a `Decimal`",
                quoted(self.text),
                std::any::type_name::<F>()
            ))),
        }
    }
}

macro_rules! integers {
    ($($method:ident $visit:ident $integer:ty),*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
            self.refuse_null(false)?;
            if let Ok(number) = self.text.trim_ascii().parse() {
                return visitor.$visit(number);
            }
            match self.whole()?.parse::<$integer>() {
                Ok(number) => visitor.$visit(number),
                Err(error) if matches!(error.kind(), IntErrorKind::PosOverflow | IntErrorKind::NegOverflow) => {
                    Err(self.is_not(&format!("between {} and {}", <$integer>::MIN, <$integer>::MAX)))
                }
                Err(_) if <$integer>::MIN == 0 => Err(self.is_not_a_number("a whole number from 0 up")),
                Err(_) => Err(self.is_not_a_number("a whole number")),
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
        } else if self.is_null(true) {
            visitor.visit_unit()
        } else {
            self.refuse_if_it_may_be_rounded::<V::Value>()
                .and_then(|()| self.deserialize_str(visitor))
        }
    }

    #[inline]
    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
        if is::<V::Value, Decimal>() {
            self.decimal(visitor)
        } else if is::<V::Value, NaiveDate>() {
            self.date(visitor)
        } else if is::<V::Value, NaiveTime>() {
            self.time(visitor)
        } else if is::<V::Value, NaiveDateTime>() {
            self.date_and_time(visitor)
        } else if is::<V::Value, DateTime<FixedOffset>>() {
            self.instant(visitor)
        } else {
            self.refuse_null(true).and_then(|()| visitor.visit_str(self.text))
        }
    }

    #[inline]
    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
        self.deserialize_str(visitor)
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
        visitor.visit_unit()
    }

    integers! {
        deserialize_i8 visit_i8 i8, deserialize_i16 visit_i16 i16, deserialize_i32 visit_i32 i32,
        deserialize_i64 visit_i64 i64, deserialize_i128 visit_i128 i128, deserialize_u8 visit_u8 u8,
        deserialize_u16 visit_u16 u16, deserialize_u32 visit_u32 u32, deserialize_u64 visit_u64 u64,
        deserialize_u128 visit_u128 u128
    }

    fn deserialize_f32<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
        visitor.visit_f32(self.float((f32::DIGITS, f32::MIN_POSITIVE), Digits::spells)?)
    }

    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
        if is::<V::Value, Decimal>() {
            self.decimal(visitor)
        } else {
            visitor.visit_f64(self.float((f64::DIGITS, f64::MIN_POSITIVE), Digits::spells)?)
        }
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
        self.refuse_null(false)?;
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
        if self.is_blank_for::<V::Value>() {
            visitor.visit_none()
        } else {
            self.unless_null(self, visitor)
        }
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
        self.refuse_null(false)?;
        visitor.visit_enum(names::variant_for(self.text.trim_ascii(), variants).into_deserializer())
    }

    serde::forward_to_deserialize_any! {
        char bytes byte_buf unit_struct seq tuple tuple_struct map struct identifier
    }
}
