//! Parses times of day and timestamps, as databases and spreadsheets export them.

use super::{
    dates::date,
    moment::{Moment, in_format},
};
use crate::{
    dialect::Dialect,
    error::{needs, quoted},
    offset,
};
use batch_core::fault::NeedsSetting;
use chrono::{FixedOffset, NaiveTime};

/// Spellings of a time besides ISO 8601. SQL Server puts a colon before milliseconds.
const TIMES: [&str; 4] = ["%I:%M:%S%.f %p", "%I:%M %p", "%I:%M:%S:%3f %p", "%H:%M:%S:%3f"];

/// Returns `None` if the text is not a date, a time or both.
pub fn parse(text: &str, dialect: &Dialect) -> Result<Option<Moment>, NeedsSetting> {
    let text = text.trim_ascii();
    if let Some(moment) = dialect.date_format.as_deref().and_then(|format| in_format(text, format))
    {
        return Ok(Some(moment));
    }
    let Some((before, _)) = text.split_once(':') else {
        return Ok(
            date(text, dialect)?.map(|date| Moment { date: Some(date), ..Moment::default() })
        );
    };
    let day = before.trim_end_matches(|letter: char| letter.is_ascii_digit());
    let Some(time) = time_of_day(&text[day.len()..]) else { return Ok(None) };
    match day.trim_end_matches([' ', 'T', 't', ',']) {
        "" => Ok(Some(time)),
        // Without a separator, a sign or a day could be mistaken for a part of the hour.
        trimmed if trimmed.len() == day.len() => Ok(None),
        day => Ok(date(day, dialect)?.map(|date| Moment { date: Some(date), ..time })),
    }
}

/// The zone of the option `time-zone`, for a text that has a zone although its field has none, or the other way round.
/// Returns `None` if the option says that such a text is a bad value.
pub fn zone_for(
    text: &str,
    has_zone: bool,
    dialect: &Dialect,
) -> Result<Option<FixedOffset>, NeedsSetting> {
    if dialect.is_set("time-zone") {
        return Ok(dialect.time_zone);
    }
    let problem = if has_zone {
        "has a time zone, and its field has none"
    } else {
        "has no time zone, and its field needs one"
    };
    Err(needs(
        format!("{} {problem}; set the option time-zone", quoted(text)),
        &["time-zone=UTC", "time-zone=none"],
    ))
}

fn time_of_day(text: &str) -> Option<Moment> {
    let zone = text.find(['+', '-', 'Z', 'z', 'U', 'G']).unwrap_or(text.len());
    let offset = if zone < text.len() { Some(offset::parse(&text[zone..])?) } else { None };
    let text = text[..zone].trim_end();
    let time = text
        .parse()
        .ok()
        .or_else(|| TIMES.iter().find_map(|format| NaiveTime::parse_from_str(text, format).ok()));
    Some(Moment { date: None, time: Some(time?), offset })
}
