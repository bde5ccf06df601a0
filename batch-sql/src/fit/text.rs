//! Fits values to columns of text, bytes, labels, UUIDs and JSON.

use super::{Fit, Length, Loss, Padding, cannot_hold, number, shown, spell};
use batch_core::__private::Digits;
use sea_orm::{JsonValue, Value};
use std::borrow::Cow;
use uuid::Uuid;

impl Fit {
    fn text_of(&self, value: Value) -> Result<String, Loss> {
        match value {
            Value::String(Some(text)) => Ok(text),
            Value::Bool(Some(truth)) if !self.dialect.has_booleans => {
                Ok(u8::from(truth).to_string())
            }
            _ => spell(&value).map(Cow::into_owned).ok_or_else(|| cannot_hold(&value)),
        }
    }

    pub(super) fn text(
        &self,
        value: Value,
        limit: Option<Length>,
        padding: Padding,
    ) -> Result<Value, Loss> {
        let text = self.text_of(value)?;
        let (length, most, unit) = match limit {
            Some(Length::Characters(most)) => (text.chars().count(), most, "characters"),
            Some(Length::Bytes(most)) => (text.len(), most, "bytes"),
            None => (0, usize::MAX, ""),
        };
        let loses_spaces = padding == Padding::Removed
            || (padding == Padding::Added && limit.is_some() && length < most);
        if length > most {
            Err(format!("holds {most} {unit}, and {} has {length}", shown(&text.into())))
        } else if loses_spaces && text.ends_with(' ') {
            Err(format!(
                "would lose the spaces at the end of {}; trim the text first",
                shown(&text.into())
            ))
        } else if !self.dialect.text_takes_nul && text.contains('\0') {
            Err(format!("cannot hold the NUL character in {}", shown(&text.into())))
        } else {
            Ok(text.into())
        }
    }

    pub(super) fn bytes(&self, value: Value, length: Option<usize>) -> Result<Value, Loss> {
        let bytes = match value {
            Value::Bytes(Some(bytes)) => bytes,
            Value::Uuid(Some(uuid)) if length != Some(uuid::fmt::Hyphenated::LENGTH) => {
                uuid.into_bytes().into()
            }
            other => self.text_of(other)?.into_bytes(),
        };
        match length.filter(|&length| length != bytes.len()) {
            Some(length) => {
                Err(format!("holds exactly {length} bytes, and the value has {}", bytes.len()))
            }
            None => Ok(bytes.into()),
        }
    }

    /// MySQL would take a label in another letter case, or a number as the position of a label.
    pub(super) fn label(&self, value: &Value, all: &[String], is_set: bool) -> Result<Value, Loss> {
        let text = self.text_of(value.clone())?;
        let mut later = all.iter();
        match is_set {
            true if text.is_empty()
                || text.split(',').all(|label| later.any(|own| own == label)) =>
            {
                Ok(text.into())
            }
            true => Err(format!(
                "would not keep {}; list its labels once each, in their order",
                shown(value)
            )),
            false if all.contains(&text) => Ok(text.into()),
            false => Err(format!("has no label {}", shown(value))),
        }
    }
}

pub fn uuid(value: &Value, is_sent_as_text: bool) -> Result<Value, Loss> {
    let uuid = match value {
        Value::Uuid(uuid) => *uuid,
        Value::Bytes(Some(bytes)) => Uuid::from_slice(bytes).ok(),
        _ if number::is_number(&value.array_type()) => None,
        _ => spell(value).and_then(|text| text.parse().ok()),
    };
    let uuid: Uuid = uuid.ok_or_else(|| cannot_hold(value))?;
    Ok(if is_sent_as_text { uuid.to_string().into() } else { uuid.into() })
}

pub fn json(value: Value, has_only_floats: bool) -> Result<Value, Loss> {
    let loss = match &value {
        Value::Json(Some(json)) => loss_in(json, has_only_floats),
        Value::String(Some(text)) => match serde_json::from_str(text) {
            Ok(json) => loss_in(&json, has_only_floats),
            Err(_) => Some(format!("holds JSON, which {} is not", shown(&value))),
        },
        _ => Some(cannot_hold(&value)),
    };
    loss.map_or(Ok(value), Err)
}

fn loss_in(json: &JsonValue, has_only_floats: bool) -> Option<Loss> {
    match json {
        JsonValue::Array(elements) => {
            elements.iter().find_map(|element| loss_in(element, has_only_floats))
        }
        JsonValue::Object(members) => {
            members.values().find_map(|member| loss_in(member, has_only_floats))
        }
        JsonValue::Number(number) if has_only_floats && !number.is_i64() && !number.is_u64() => {
            let is_kept =
                number.as_f64().and_then(Digits::of_float) == Digits::parse(number.as_str());
            (!is_kept).then(|| {
                format!("would round the number {number} to a float; store it as a string")
            })
        }
        JsonValue::String(text) if !has_only_floats && text.contains('\0') => {
            Some(format!("cannot hold the NUL character in {}", shown(&text.into())))
        }
        _ => None,
    }
}
