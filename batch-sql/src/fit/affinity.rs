//! Fits values to SQLite's columns. Any column there stores any type, but its declared type makes it convert some
//! values: see "Type Affinity" in SQLite's manual.

use super::{
    Affinity, Fit, Loss, cannot_hold, number::digits_of, number::integer_in, shown, spell,
};
use batch_core::__private::Digits;
use sea_orm::Value;

impl Affinity {
    /// A quick test for values that are certainly stored as they are.
    #[inline]
    pub(super) fn keeps(self, value: &Value) -> bool {
        match value {
            Value::String(_) | Value::Decimal(_) => matches!(self, Self::Blob | Self::Text),
            Value::BigInt(_) => self != Self::Real,
            Value::Int(_) | Value::Bool(_) | Value::ChronoDate(_) => true,
            _ => false,
        }
    }
}

impl Fit {
    /// SQLite ignores the `places` that a column declares. They count only if the writer rounds.
    pub(super) fn with_affinity(
        &self,
        value: Value,
        affinity: Affinity,
        places: Option<i64>,
    ) -> Result<Value, Loss> {
        let is_numeric = matches!(affinity, Affinity::Numeric | Affinity::Real);
        let is_fractional = matches!(value, Value::Float(_) | Value::Double(_) | Value::Decimal(_));
        match &value {
            // SQLite would store NaN as NULL.
            Value::Float(Some(number)) if number.is_nan() => Err(cannot_hold(&value)),
            Value::Double(Some(number)) if number.is_nan() => Err(cannot_hold(&value)),
            Value::String(_) | Value::Char(_) | Value::Enum(_) | Value::Json(_) if is_numeric => {
                refuse_changed_text(&value, affinity).map(|()| value)
            }
            Value::Float(_) | Value::Double(_) | Value::BigUnsigned(_)
                if affinity == Affinity::Text =>
            {
                Ok(spell(&value).map(String::from).into())
            }
            Value::BigUnsigned(Some(number)) if i64::try_from(*number).is_err() => {
                Err(cannot_hold(&value))
            }
            _ if !is_numeric => Ok(value),
            _ if is_fractional => match (self.rounding.zip(places), digits_of(&value)) {
                (Some((rounding, places)), Ok(number)) => {
                    self.as_number(&rounding.apply(&number, places), affinity)
                }
                (None, Ok(number)) if matches!(value, Value::Decimal(_)) => {
                    self.as_number(&number, affinity)
                }
                _ => Ok(value),
            },
            _ if affinity == Affinity::Real && integer_in(&value).is_some() => {
                self.float(value, false, None)
            }
            _ => Ok(value),
        }
    }

    fn as_number(&self, number: &Digits, affinity: Affinity) -> Result<Value, Loss> {
        let text = number.to_string();
        match text.parse::<i64>() {
            Ok(whole) if affinity == Affinity::Numeric => Ok(whole.into()),
            _ => self.float(text.into(), false, None).map_err(|_| {
                format!(
                    "would round {number}, since SQLite stores it as a float; \
                     make it a text column, or allow rounding with `.round(..)` on the writer"
                )
            }),
        }
    }
}

/// Refuses text that the column would store as a number which is spelled differently.
fn refuse_changed_text(value: &Value, affinity: Affinity) -> Result<(), Loss> {
    let text = spell(value).unwrap_or_default();
    // SQLite ignores white space around a number, and anything after a NUL.
    let trimmed = text
        .split('\0')
        .next()
        .unwrap_or_default()
        .trim_matches([' ', '\t', '\n', '\x0b', '\x0c', '\r']);
    let is_spelled_as = |stored: String| stored == text;
    let is_number = trimmed.parse::<f64>().is_ok()
        && trimmed.ends_with(|last: char| last.is_ascii_digit() || last == '.');
    let is_kept = !is_number
        || match (trimmed.parse::<i64>(), trimmed.parse::<f64>()) {
            (Ok(whole), _) => affinity == Affinity::Numeric && is_spelled_as(whole.to_string()),
            (_, Ok(float)) => {
                float.fract() != 0.0 && float.abs() >= 1e-4 && is_spelled_as(float.to_string())
            }
            _ => false,
        };
    let advice = "declare the column as `text`, or give the field a number type";
    is_kept.then_some(()).ok_or_else(|| {
        format!("would change the text {} by storing it as a number; {advice}", shown(value))
    })
}
