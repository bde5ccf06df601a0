//! Fits values to columns of integers, decimals and floats.

use super::{Fit, Loss, cannot_hold, shown, spell};
use batch_core::__private::Digits;
use rust_decimal::Decimal;
use sea_orm::{Value, sea_query::ArrayType};
use std::ops::RangeInclusive;

/// A decimal type's precision and scale: how many digits it has, and how many of them follow the point.
pub type Size = (i64, i64);

pub const ROUND_IT: &str = "round it first, or allow rounding with `.round(..)` on the writer";

/// How a table writer rounds a number that has more decimal places than its column.
///
/// ```
/// use batch_sql::{Rounding, execute};
///
/// # struct Fee;
/// let writer = execute::<Fee>("INSERT INTO fees (amount) VALUES (:amount)").round(Rounding::HalfEven);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Rounding {
    /// To the nearest number, and a half away from zero: 2.5 becomes 3, and -2.5 becomes -3.
    HalfUp,
    /// To the nearest number, and a half to the even neighbour: 2.5 becomes 2, and 3.5 becomes 4.
    HalfEven,
    /// Away from zero.
    Up,
    /// Towards zero.
    Down,
    /// To the higher number.
    Ceiling,
    /// To the lower number.
    Floor,
}

impl Rounding {
    pub(super) fn apply(self, number: &Digits, places: i64) -> Digits {
        number.rounded(places, |to_half, is_odd| match self {
            Self::HalfUp => to_half.is_ge(),
            Self::HalfEven => to_half.is_gt() || (to_half.is_eq() && is_odd),
            Self::Up => true,
            Self::Down => false,
            Self::Ceiling => !number.is_negative(),
            Self::Floor => number.is_negative(),
        })
    }
}

pub fn is_number(value_type: &ArrayType) -> bool {
    use ArrayType::*;
    matches!(
        value_type,
        Bool | TinyInt
            | SmallInt
            | Int
            | BigInt
            | TinyUnsigned
            | SmallUnsigned
            | Unsigned
            | BigUnsigned
            | Float
            | Double
            | Decimal
    )
}

pub fn integer_in(value: &Value) -> Option<i128> {
    match *value {
        Value::Bool(truth) => truth.map(Into::into),
        Value::TinyInt(number) => number.map(Into::into),
        Value::SmallInt(number) => number.map(Into::into),
        Value::Int(number) => number.map(Into::into),
        Value::BigInt(number) => number.map(Into::into),
        Value::TinyUnsigned(number) => number.map(Into::into),
        Value::SmallUnsigned(number) => number.map(Into::into),
        Value::Unsigned(number) => number.map(Into::into),
        Value::BigUnsigned(number) => number.map(Into::into),
        _ => None,
    }
}

/// A number that is within `range`, in the narrowest type that holds all of the range.
pub fn in_type_for(range: &RangeInclusive<i128>, number: Option<i128>) -> Value {
    match *range.end() {
        end if end <= i16::MAX.into() => number.map(|number| number as i16).into(),
        end if end <= i32::MAX.into() => number.map(|number| number as i32).into(),
        end if end <= i64::MAX.into() => number.map(|number| number as i64).into(),
        _ => number.map(|number| number as u64).into(),
    }
}

/// Whether the decimal certainly fits a column of this size.
#[inline]
pub fn is_within(number: Decimal, (precision, scale): Size) -> bool {
    let Ok(units) = u64::try_from(number.mantissa().unsigned_abs()) else { return false };
    let digits = units.checked_ilog10().map_or(0, |power| power + 1);
    let places = i64::from(number.scale());
    places <= scale && i64::from(digits) - places <= precision - scale
}

/// The value as a number. Text counts only if it is spelled as the database would spell it, which `007` is not.
pub fn digits_of(value: &Value) -> Result<Digits, Loss> {
    let is_plain = |text: &str| {
        matches!(
            text.trim_start_matches('-').as_bytes(),
            [b'0'] | [b'0', b'.', ..] | [b'1'..=b'9', ..]
        ) && !text.contains(['e', 'E'])
    };
    let digits = match *value {
        Value::Bool(Some(truth)) => Digits::parse(if truth { "1" } else { "0" }),
        // A whole float stands for the integer that it is exactly. Its shortest spelling may end in other digits.
        Value::Float(Some(number)) if number.fract() == 0.0 => {
            Digits::parse(&format!("{number:.0}"))
        }
        Value::Double(Some(number)) if number.fract() == 0.0 => {
            Digits::parse(&format!("{number:.0}"))
        }
        Value::Float(Some(number)) => Digits::of_float(number),
        Value::Double(Some(number)) => Digits::of_float(number),
        Value::Bytes(_) => None,
        _ => match spell(value).and_then(|text| Some((Digits::parse(&text)?, is_plain(&text)))) {
            Some((_, false)) => {
                return Err(format!(
                    "would change the text {} by storing it as a number",
                    shown(value)
                ));
            }
            parsed => parsed.map(|(digits, _)| digits),
        },
    };
    digits.ok_or_else(|| cannot_hold(value))
}

/// The float as an `f32`, if that has the same value, or is spelled with the same digits.
pub fn as_single(double: f64) -> Option<f32> {
    let single = double as f32;
    let has_same_digits =
        || single.is_finite() && Digits::of_float(single) == Digits::of_float(double);
    (f64::from(single) == double || double.is_nan() || has_same_digits()).then_some(single)
}

impl Fit {
    /// The value with at most this many decimal places.
    fn with_places(&self, value: &Value, places: i64) -> Result<Digits, Loss> {
        let number = digits_of(value)?;
        match self.rounding {
            _ if number.has_at_most_places(places) => Ok(number),
            Some(rounding) => Ok(rounding.apply(&number, places)),
            None => Err(format!(
                "would round {} to {}; {ROUND_IT}",
                shown(value),
                Rounding::HalfUp.apply(&number, places)
            )),
        }
    }

    fn with_size(&self, value: &Value, size: Option<Size>) -> Result<Digits, Loss> {
        let Some((precision, scale)) = size else { return digits_of(value) };
        let number = self.with_places(value, scale)?;
        number.is_below_power(precision - scale).then_some(number).ok_or_else(|| too_large(value))
    }

    pub(super) fn integer(
        &self,
        value: &Value,
        range: &RangeInclusive<i128>,
    ) -> Result<Value, Loss> {
        let number = match integer_in(value) {
            None => self.with_places(value, 0)?.to_string().parse().ok(),
            whole => whole,
        };
        let outside =
            || format!("holds {} to {}, and not {}", range.start(), range.end(), shown(value));
        let number = number.filter(|number| range.contains(number)).ok_or_else(outside)?;
        Ok(in_type_for(range, Some(number)))
    }

    pub(super) fn decimal(&self, value: Value, size: Option<Size>) -> Result<Value, Loss> {
        let mut number = self.with_size(&value, size)?;
        // A small float has more places than the `Decimal` that it is sent as.
        if matches!(value, Value::Float(_) | Value::Double(_))
            && let Some(rounding) = self.rounding
        {
            number = rounding.apply(&number, Decimal::MAX_SCALE.into());
        }
        if matches!(value, Value::Decimal(_)) && number == digits_of(&value)? {
            return Ok(value);
        }
        if is_number(&value.array_type()) {
            let too_long =
                |_| format!("would need more than 28 digits for {}; {ROUND_IT}", shown(&value));
            return Decimal::from_str_exact(&number.to_string()).map(Into::into).map_err(too_long);
        }
        match value {
            Value::String(_) | Value::Char(_) if number != digits_of(&value)? => {
                Ok(number.to_string().into())
            }
            Value::Json(_) => Err(cannot_hold(&value)),
            _ if number == digits_of(&value)? => Ok(value),
            _ => Err(format!("would round {}; round it first", shown(&value))),
        }
    }

    pub(super) fn float(
        &self,
        value: Value,
        is_single: bool,
        size: Option<Size>,
    ) -> Result<Value, Loss> {
        let float = match value {
            Value::Float(Some(number)) => Some(number.into()),
            Value::Double(number) => number,
            _ => None,
        };
        let (nearest, is_exact): (Value, _) = match float.filter(|_| size.is_none()) {
            Some(float) if !float.is_finite() && !self.dialect.floats_take_nan => {
                return Err(cannot_hold(&value));
            }
            Some(float) if !is_single => return Ok(float.into()),
            Some(float) => ((float as f32).into(), as_single(float).is_some()),
            None => {
                let number = self.with_size(&value, size)?;
                let text = number.to_string();
                let nearest = if is_single {
                    text.parse::<f32>().ok().into()
                } else {
                    text.parse::<f64>().ok().into()
                };
                let is_exact = digits_of(&nearest) == Ok(number);
                (nearest, is_exact)
            }
        };
        match self.rounding {
            _ if is_exact => Ok(nearest),
            _ if digits_of(&nearest).is_err() => Err(too_large(&value)),
            Some(_) => Ok(nearest),
            None => {
                Err(format!("would round {} to {}; {ROUND_IT}", shown(&value), shown(&nearest)))
            }
        }
    }
}

fn too_large(value: &Value) -> Loss {
    format!("is too small for {}", shown(value))
}
