//! Decides whether a Rust value and the server's own display of a stored value mean the same. It shares no code with
//! the library.

use crate::support::{NaiveDate, NaiveDateTime};
use batch::{
    chrono::{DateTime, NaiveTime, SubsecRound},
    sea_orm::{JsonValue, QueryResult, Value},
};

/// How a column's values are to be understood.
#[derive(Clone, Copy, PartialEq)]
pub enum Family {
    Number,
    Single,
    Double,
    Text,
    /// Text whose trailing spaces belong to the column.
    Padded,
    Bytes,
    Json,
    /// A date or time, with this many places in its seconds.
    Moment(u16),
    /// SQLite's columns, in which each value has a type of its own.
    Any,
}

/// The second column of the row, as text unless it is bytes.
pub fn stored(row: &QueryResult, family: Family) -> Vec<u8> {
    let text = match family {
        Family::Single => row.try_get_by_index::<f32>(1).map(|number| format!("{number:?}")),
        Family::Double => row.try_get_by_index::<f64>(1).map(|number| format!("{number:?}")),
        Family::Any => (row.try_get_by_index::<i64>(1).map(|number| number.to_string()))
            .or_else(|_| row.try_get_by_index::<f64>(1).map(|number| format!("{number:?}")))
            .or_else(|_| row.try_get_by_index(1)),
        _ => row.try_get_by_index(1),
    };
    text.map(String::into_bytes).or_else(|_| row.try_get_by_index(1)).unwrap()
}

/// A number's sign, its significant digits and its magnitude.
fn number(text: &str) -> Option<(bool, String, i32)> {
    let text = match text {
        "t" | "true" => "1",
        "f" | "false" => "0",
        _ => text,
    };
    text.parse::<f64>().ok().filter(|_| text.ends_with(|last: char| last.is_ascii_digit()))?;
    let (mantissa, exponent) = text.split_once('e').unwrap_or((text, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = format!("{}{fraction}", whole.trim_start_matches('-'));
    let magnitude = digits.trim_start_matches('0').len() as i32 - fraction.len() as i32
        + exponent.parse::<i32>().ok()?;
    let digits = digits.trim_matches('0');
    Some(if digits.is_empty() {
        Default::default()
    } else {
        (text.starts_with('-'), digits.to_owned(), magnitude)
    })
}

fn is_same_number(sent: &str, stored: &str, family: Family) -> bool {
    // The shortest spelling of a large float is not the integer that the float is.
    let whole = match family {
        Family::Single => stored.parse::<f32>().ok().map(f64::from),
        Family::Double | Family::Any if stored.contains(['.', 'e']) => stored.parse().ok(),
        _ => None,
    };
    let exact =
        whole.filter(|float| float.fract() == 0.0).and_then(|float| number(&format!("{float:.0}")));
    number(sent).is_some() && (number(sent) == number(stored) || number(sent) == exact)
}

/// A date, unless the text has none, and a time of day, in UTC.
fn moment(text: &str) -> Option<(Option<NaiveDate>, NaiveTime)> {
    let text = match text.strip_suffix(" BC").and_then(|text| text.split_once('-')) {
        Some((year, rest)) => format!("-{:04}-{rest}", year.parse::<u32>().ok()? - 1),
        None if text.find('-') == Some(5) && !text.contains('+') || text.starts_with("10000-") => {
            format!("+{text}")
        }
        None => text.to_owned(),
    };
    let text = text.replacen(' ', "T", 1);
    let zoned = DateTime::parse_from_str(&text, "%FT%T%.f%#z").map(|time| time.naive_utc());
    let full = zoned
        .or_else(|_| text.parse::<NaiveDateTime>())
        .or_else(|_| text.parse::<NaiveDate>().map(Into::into));
    full.map(|time| (Some(time.date()), time.time()))
        .or_else(|_| text.parse().map(|time| (None, time)))
        .ok()
}

fn is_same_moment(sent: &str, stored: &str, family: Family, may_cut: bool) -> bool {
    let places = if let (Family::Moment(places), true) = (family, may_cut) { places } else { 9 };
    let cut = moment(sent).map(|(date, time)| (date, time.trunc_subsecs(places)));
    // SQLite's manual allows seconds since 1970. Smaller and larger numbers are not plausible.
    let seconds =
        stored.parse().ok().filter(|_| family == Family::Any && matches!(stored.len(), 9 | 10));
    let counted = seconds
        .and_then(|seconds| moment(&DateTime::from_timestamp(seconds, 0)?.naive_utc().to_string()));
    cut.is_some() && cut == moment(stored).or(counted)
}

fn is_same_text(sent: &str, stored: &str, family: Family, may_cut: bool) -> bool {
    let json = |text: &str| text.parse::<JsonValue>().ok();
    sent == stored
        || match family {
            Family::Number | Family::Single | Family::Double => {
                !sent.starts_with("00")
                    && !sent.contains([' ', 'e'])
                    && is_same_number(sent, stored, family)
            }
            Family::Padded => sent == stored.trim_end_matches(' '),
            Family::Json => json(sent).is_some() && json(sent) == json(stored),
            Family::Moment(_) => {
                stored.strip_suffix(".000000") == Some(sent)
                    || is_same_moment(sent, stored, family, may_cut)
            }
            Family::Text | Family::Bytes | Family::Any => false,
        }
}

/// `may_cut` allows the column to have cut off fractions of a second.
pub fn is_same(value: &Value, bytes: &[u8], family: Family, may_cut: bool) -> bool {
    let stored = String::from_utf8_lossy(bytes);
    let (padded, stored) =
        (&*stored, if family == Family::Padded { stored.trim_end_matches(' ') } else { &stored });
    let at = |sent: String| is_same_moment(&sent, stored, family, may_cut);
    match value {
        _ if !value.is_some() => false,
        Value::String(Some(text)) => is_same_text(text, padded, family, may_cut),
        Value::Bytes(Some(sent)) => {
            let as_uuid = || {
                stored.replace('-', "")
                    == sent.iter().map(|byte| format!("{byte:02x}")).collect::<String>()
            };
            sent == bytes || sent == stored.as_bytes() || as_uuid()
        }
        Value::Uuid(Some(uuid)) => uuid.as_bytes() == bytes || uuid.to_string() == stored,
        Value::Json(Some(json)) => {
            stored.parse::<JsonValue>().is_ok_and(|stored| stored == **json)
                || is_same_text(&json.to_string(), stored, family, may_cut)
        }
        Value::Float(Some(float)) if !float.is_finite() => {
            stored.parse::<f32>().is_ok_and(|stored| stored.total_cmp(float).is_eq())
        }
        Value::Double(Some(float)) if !float.is_finite() => {
            stored.parse::<f64>().is_ok_and(|stored| stored.total_cmp(float).is_eq())
        }
        Value::Float(Some(float)) => {
            [format!("{float:e}"), format!("{:e}", f64::from(*float)), format!("{float:.200}")]
                .iter()
                .any(|sent| number(sent) == number(stored))
        }
        Value::Double(Some(float)) => {
            let widened = family == Family::Single
                && stored.parse::<f32>().is_ok_and(|stored| f64::from(stored) == *float);
            widened
                || [format!("{float:e}"), format!("{float:.200}")]
                    .iter()
                    .any(|sent| number(sent) == number(stored))
        }
        Value::ChronoDate(Some(date)) => at(date.to_string()),
        Value::ChronoTime(Some(time)) => at(time.to_string()),
        Value::ChronoDateTime(Some(time)) => at(time.to_string()),
        Value::ChronoDateTimeUtc(Some(time)) => at(time.naive_utc().to_string()),
        Value::ChronoDateTimeWithTimeZone(Some(time)) => at(time.naive_utc().to_string()),
        Value::Array(_, Some(elements)) => {
            let stored: Vec<_> = stored.split('|').filter(|_| !stored.is_empty()).collect();
            elements.len() == stored.len()
                && elements
                    .iter()
                    .zip(stored)
                    .all(|(element, stored)| is_same(element, stored.as_bytes(), family, may_cut))
        }
        other => is_same_number(&other.to_string().to_lowercase(), stored, family),
    }
}
