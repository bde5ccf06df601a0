//! Parses times of day and timestamps, as databases and spreadsheets export them.

use super::dates::date;
use crate::{
    dialect::Dialect,
    error::{needs, quoted},
};
use batch_core::fault::NeedsSetting;
use chrono::{
    Datelike, FixedOffset, NaiveDate, NaiveDateTime, NaiveTime, Offset, TimeDelta, Utc,
    format::{Parsed, StrftimeItems},
};

/// The value of the option `date-format` for a spreadsheet's serial dates, which count days.
pub const SERIAL: &str = "serial";

/// Spellings of a time besides ISO 8601. SQL Server puts a colon before milliseconds.
const TIMES: [&str; 4] = ["%I:%M:%S%.f %p", "%I:%M %p", "%I:%M:%S:%3f %p", "%H:%M:%S:%3f"];

/// The parts of a date or time that a text has.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Moment {
    pub date: Option<NaiveDate>,
    pub time: Option<NaiveTime>,
    pub offset: Option<FixedOffset>,
}

impl Moment {
    /// Returns `None` if the text is not a date, a time or both.
    pub fn parse(text: &str, dialect: &Dialect) -> Result<Option<Self>, NeedsSetting> {
        let text = text.trim_ascii();
        if let Some(moment) =
            dialect.date_format.as_deref().and_then(|format| in_format(text, format))
        {
            return Ok(Some(moment));
        }
        let Some((before, _)) = text.split_once(':') else {
            return Ok(
                date(text, dialect)?.map(|date| Self { date: Some(date), ..Self::default() })
            );
        };
        let day = before.trim_end_matches(|letter: char| letter.is_ascii_digit());
        let Some(time) = time_of_day(&text[day.len()..]) else { return Ok(None) };
        match day.trim_end_matches([' ', 'T', 't', ',']) {
            "" => Ok(Some(time)),
            // Without a separator, a sign or a day could be mistaken for a part of the hour.
            trimmed if trimmed.len() == day.len() => Ok(None),
            day => Ok(date(day, dialect)?.map(|date| Self { date: Some(date), ..time })),
        }
    }

    /// The date with its time, which is midnight if there is none.
    pub fn date_and_time(self) -> Option<NaiveDateTime> {
        Some(self.date?.and_time(self.time.unwrap_or(NaiveTime::MIN)))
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
    let offset = if zone < text.len() { Some(offset(&text[zone..])?) } else { None };
    let text = text[..zone].trim_end();
    let time = text
        .parse()
        .ok()
        .or_else(|| TIMES.iter().find_map(|format| NaiveTime::parse_from_str(text, format).ok()));
    Some(Moment { date: None, time: Some(time?), offset })
}

/// Parses `Z`, `UTC`, `+01`, `+0100`, `+01:00` or `+00:53:28`.
pub fn offset(text: &str) -> Option<FixedOffset> {
    if ["Z", "UTC", "GMT"].iter().any(|name| name.eq_ignore_ascii_case(text)) {
        return Some(Utc.fix());
    }
    let digits = text.strip_prefix(['+', '-'])?.replace(':', "");
    let is_valid =
        matches!(digits.len(), 2 | 4 | 6) && digits.bytes().all(|byte| byte.is_ascii_digit());
    let number: i32 = is_valid.then(|| format!("{digits:0<6}"))?.parse().ok()?;
    let (hours, minutes, seconds) = (number / 10_000, number / 100 % 100, number % 100);
    let seconds =
        (minutes < 60 && seconds < 60).then_some(hours * 3600 + minutes * 60 + seconds)?;
    FixedOffset::east_opt(if text.starts_with('-') { -seconds } else { seconds })
}

/// Parses the text in a `strftime` format, or as a serial date. Nothing that the text has is dropped.
pub fn in_format(text: &str, format: &str) -> Option<Moment> {
    if format == SERIAL {
        return serial(text);
    }
    let mut parsed = Parsed::new();
    chrono::format::parse(&mut parsed, text, StrftimeItems::new(format)).ok()?;
    if parsed.timestamp().is_some() {
        let time = parsed.to_datetime_with_timezone(&Utc).ok()?;
        return Some(Moment {
            date: Some(time.date_naive()),
            time: Some(time.time()),
            offset: Some(Utc.fix()),
        });
    }
    let has_date =
        parsed.day().or(parsed.month()).or(parsed.ordinal()).or(parsed.isoweek()).is_some();
    // Short years are refused, because chrono's `%Y` would read the `26` of 03/04/26 as the year 26.
    let date = parsed.to_naive_date().ok().filter(|date| date.year() >= 1000);
    let (has_time, time) =
        (parsed.hour_mod_12().or(parsed.minute()).is_some(), parsed.to_naive_time().ok());
    (has_date == date.is_some() && has_time == time.is_some()).then(|| Moment {
        date,
        time,
        offset: parsed.to_fixed_offset().ok(),
    })
}

/// A serial date counts days, and its fraction is the time of day. A spreadsheet keeps that time to the millisecond.
fn serial(text: &str) -> Option<Moment> {
    let days: f64 = text.replace(',', ".").parse().ok()?;
    // Serial dates before March 1900 are refused, because spreadsheets disagree about them.
    let has_date = (61.0..3e6).contains(&days);
    let span = (has_date || (0.0..1.0).contains(&days))
        .then(|| TimeDelta::milliseconds((days * 86_400_000.0).round() as i64))?;
    let time = NaiveDate::from_ymd_opt(1899, 12, 30)?.and_time(NaiveTime::MIN) + span;
    Some(Moment { date: has_date.then(|| time.date()), time: Some(time.time()), offset: None })
}
