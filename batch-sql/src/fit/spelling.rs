//! Spells a value as text, for a text column or for a message.

use batch_core::row::Cell;
use sea_orm::{Value, sea_query::OptionEnum};
use std::borrow::Cow;

/// How many characters of a value a message shows.
const SHOWN: usize = 60;

/// The value as text. `None` for bytes that are not UTF-8.
pub fn spell(value: &Value) -> Option<Cow<'_, str>> {
    const INSTANT: &str = "%F %T%.f%:z";
    let spelled = match value {
        Value::String(Some(text)) => return Some(text.into()),
        Value::Enum(OptionEnum::Some(label)) => return Some((*label.value).into()),
        Value::Bytes(Some(bytes)) => return str::from_utf8(bytes).ok().map(Into::into),
        Value::Char(Some(letter)) => letter.to_string(),
        Value::Bool(Some(truth)) => truth.to_string(),
        Value::Float(Some(number)) => Cell::Single(*number).as_text(str::to_owned).ok()?,
        Value::Double(Some(number)) => Cell::Double(*number).as_text(str::to_owned).ok()?,
        Value::Decimal(Some(number)) => number.to_string(),
        Value::Json(Some(json)) => json.to_string(),
        Value::Uuid(Some(uuid)) => uuid.to_string(),
        Value::ChronoDate(Some(date)) => date.to_string(),
        Value::ChronoTime(Some(time)) => time.to_string(),
        Value::ChronoDateTime(Some(time)) => time.to_string(),
        Value::ChronoDateTimeUtc(Some(time)) => time.format(INSTANT).to_string(),
        Value::ChronoDateTimeLocal(Some(time)) => time.format(INSTANT).to_string(),
        Value::ChronoDateTimeWithTimeZone(Some(time)) => time.format(INSTANT).to_string(),
        // Integers, and the types of sea-orm's other features, are spelled as their SQL literals are.
        other => other.to_string().trim_matches('\'').to_owned(),
    };
    Some(spelled.into())
}

/// A value as a message shows it, shortened if it is long.
pub fn shown(value: &Value) -> String {
    let Some(text) = spell(value) else { return "bytes that are not text".to_owned() };
    let end = text.char_indices().nth(SHOWN).map_or(text.len(), |(end, _)| end);
    let (start, more) = (&text[..end], if end < text.len() { "…" } else { "" });
    if matches!(value, Value::String(_)) {
        format!("{start:?}{more}")
    } else {
        format!("{start}{more}")
    }
}
