//! The parts of a date or time, and how to read them in a format that the user has named.

use chrono::{
    Datelike, FixedOffset, NaiveDate, NaiveDateTime, NaiveTime, Offset, TimeDelta, Utc,
    format::{Parsed, StrftimeItems},
};

/// The value of the option `date-format` for a spreadsheet's serial dates, which count days.
pub const SERIAL: &str = "serial";

/// The parts of a date or time that a text has.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Moment {
    pub date: Option<NaiveDate>,
    pub time: Option<NaiveTime>,
    pub offset: Option<FixedOffset>,
}

impl Moment {
    /// The date with its time, which is midnight if there is none.
    pub fn date_and_time(self) -> Option<NaiveDateTime> {
        Some(self.date?.and_time(self.time.unwrap_or(NaiveTime::MIN)))
    }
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
