//! Fits values to columns of dates and times. A date and time without a zone counts as UTC wherever it meets an
//! instant, so that the session's time zone never shifts a value.

use super::{Fit, Loss, Temporal, cannot_hold, shown, spell};
use chrono::{DateTime, Datelike, NaiveDate, NaiveDateTime, NaiveTime, SubsecRound, Timelike};
use sea_orm::Value;

/// A value's date and its time of day, in UTC if it has a zone.
type Parts = (Option<NaiveDate>, Option<NaiveTime>);

fn both(time: NaiveDateTime) -> Parts {
    (Some(time.date()), Some(time.time()))
}

fn parts_of(value: &Value) -> Option<Parts> {
    match value {
        Value::ChronoDate(date) => Some((*date, None)),
        Value::ChronoTime(time) => Some((None, *time)),
        Value::ChronoDateTime(time) => time.map(both),
        Value::ChronoDateTimeUtc(time) => time.map(|time| both(time.naive_utc())),
        Value::ChronoDateTimeLocal(time) => time.map(|time| both(time.naive_utc())),
        Value::ChronoDateTimeWithTimeZone(time) => time.map(|time| both(time.naive_utc())),
        _ => parse(&spell(value)?),
    }
}

/// Parses ISO 8601, with a space or a `T` before the time.
fn parse(text: &str) -> Option<Parts> {
    // chrono would also read the `26` of 26-03-02 as a year.
    if text.find('-') != Some(4) {
        return Some((None, Some(text.parse().ok()?)));
    }
    let text = text.replacen(' ', "T", 1);
    let zoned = || DateTime::parse_from_str(&text, "%FT%T%.f %#z").map(|time| time.naive_utc());
    let time = text
        .parse()
        .or_else(|_| NaiveDateTime::parse_from_str(&text, "%FT%R"))
        .or_else(|_| zoned());
    time.map(both).or_else(|_| text.parse().map(|date| (Some(date), None))).ok()
}

/// A duration such as `-100:30:00.25`, with its fraction cut to `places`. `None` if the text is not a duration.
fn duration(text: &str, places: u32) -> Option<String> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let parts: Vec<_> = whole.strip_prefix('-').unwrap_or(whole).split(':').collect();
    let is_digits = |part: &str| part.bytes().all(|byte| byte.is_ascii_digit());
    let is_duration = parts.len() == 3
        && parts.iter().all(|part| part.len() >= 2 && is_digits(part))
        && is_digits(fraction);
    is_duration.then(|| format!("{whole}.{}0", &fraction[..fraction.len().min(places as usize)]))
}

/// Converts a timestamp or an instant to the kind that the column holds, without cutting it.
pub fn comparable(value: Value, kind: Temporal) -> Value {
    let time = match value {
        Value::ChronoDateTime(time) => time,
        Value::ChronoDateTimeUtc(time) => time.map(|time| time.naive_utc()),
        Value::ChronoDateTimeLocal(time) => time.map(|time| time.naive_utc()),
        Value::ChronoDateTimeWithTimeZone(time) => time.map(|time| time.naive_utc()),
        other => return other,
    };
    if kind == Temporal::Instant { time.map(|time| time.and_utc()).into() } else { time.into() }
}

impl Fit {
    #[inline]
    pub(super) fn holds_year_of(&self, date: NaiveDate) -> bool {
        self.dialect.years.contains(&date.year())
    }

    pub(super) fn temporal(
        &self,
        value: Value,
        kind: Temporal,
        places: u32,
    ) -> Result<Value, Loss> {
        if let (Temporal::Duration, Value::String(Some(text))) = (kind, &value)
            && let Some(duration) = duration(text, places)
        {
            return Ok(duration.into());
        }
        let (date, time) = parts_of(&value).ok_or_else(|| cannot_hold(&value))?;
        if time.is_some_and(|time| time.nanosecond() >= 1_000_000_000) {
            return Err(format!("cannot hold the leap second {}", shown(&value)));
        }
        if date.is_some_and(|date| !self.holds_year_of(date)) {
            return Err(format!("cannot hold the year of {}", shown(&value)));
        }
        let cut = time.unwrap_or(NaiveTime::MIN).trunc_subsecs(places as u16);
        match (kind, date) {
            (Temporal::Time | Temporal::Duration, None) => Ok(cut.into()),
            (Temporal::Time | Temporal::Duration, Some(_)) => {
                Err(format!("would lose the date of {}", shown(&value)))
            }
            (_, None) => Err(cannot_hold(&value)),
            (Temporal::Date, Some(date)) if cut == NaiveTime::MIN => Ok(date.into()),
            (Temporal::Date, Some(_)) => Err(format!("would lose the time of {}", shown(&value))),
            (Temporal::Timestamp, Some(date)) => Ok(date.and_time(cut).into()),
            (Temporal::Instant, Some(date)) => Ok(date.and_time(cut).and_utc().into()),
        }
    }
}
