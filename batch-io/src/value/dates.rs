//! Parses dates as people write them. An ambiguous date is never guessed.

use super::moment::{self, SERIAL};
use crate::{
    dialect::{DateOrder, Dialect},
    error::{needs, quoted},
};
use batch_core::fault::NeedsSetting;
use chrono::{Month, NaiveDate};

/// Parses a date that has no time. Returns `None` if the text is not a date.
pub fn date(text: &str, dialect: &Dialect) -> Result<Option<NaiveDate>, NeedsSetting> {
    let text = text.trim_ascii();
    match dialect.date_format.as_deref().filter(|format| !date_part(format).is_empty()) {
        Some(format) => match in_format(text, format) {
            Some(date) => Ok(Some(date)),
            None => refuse_other_order(text, format).and_then(|()| in_full(text, dialect)),
        },
        None => {
            in_full(text, dialect)?.map_or_else(|| refuse_short_date(text), |date| Ok(Some(date)))
        }
    }
}

/// The part of a format before its time of day.
fn date_part(format: &str) -> &str {
    let starts_time = |&(at, _): &(usize, &str)| {
        format[at + 1..]
            .trim_start_matches(['-', '_', '0'])
            .starts_with(['H', 'I', 'k', 'l', 'R', 'T', 'r', 'X'])
    };
    let end = format.match_indices('%').find(starts_time).map_or(format.len(), |(at, _)| at);
    format[..end].trim_end_matches([' ', 'T', ','])
}

fn in_format(text: &str, format: &str) -> Option<NaiveDate> {
    moment::in_format(text, date_part(format))?.date
}

fn refuse_other_order(text: &str, format: &str) -> Result<(), NeedsSetting> {
    let swapped =
        format.split("%d").map(|part| part.replace("%m", "%d")).collect::<Vec<_>>().join("%m");
    let message = format!(
        "{} does not fit the option date-format, so other dates may be misread too",
        quoted(text)
    );
    let fits = in_format(text, &swapped).is_some() || moment::in_format(text, &swapped).is_some();
    if fits { Err(needs(message, &[&format!("date-format={swapped}")])) } else { Ok(()) }
}

/// Asks for the option `date-format` if the text is a date without a century, or a serial date. The whole column is
/// written that way, so skipping the record would not help.
fn refuse_short_date(text: &str) -> Result<Option<NaiveDate>, NeedsSetting> {
    let mark: String = text.chars().find(|mark| "/.- ".contains(*mark)).into_iter().collect();
    let orders = [["%d", "%m", "%y"], ["%m", "%d", "%y"], ["%y", "%m", "%d"], ["%d", "%b", "%y"]];
    let mut formats = Vec::new();
    match text.parse::<f64>() {
        Ok(20_000.0..=73_050.0) if text.find('.').unwrap_or(text.len()) == 5 => {
            formats.push(SERIAL.to_owned())
        }
        Ok(_) if text.len() != 6 => {}
        _ => formats.extend(orders.map(|order| order.join(&mark))),
    }
    let (readings, settings): (Vec<_>, Vec<_>) = (formats.iter())
        .filter_map(|format| {
            Some((in_format(text, format)?.to_string(), format!("date-format={format}")))
        })
        .unzip();
    // Several formats may give the same date here, but different dates in other rows. So only the
    // dates are deduplicated.
    let mut readings: Vec<String> = readings;
    readings.sort();
    readings.dedup();
    let message =
        format!("{} may be {}; set the option date-format", quoted(text), readings.join(" or "));
    if settings.is_empty() { Ok(None) } else { Err(NeedsSetting { message, settings }) }
}

fn in_full(text: &str, dialect: &Dialect) -> Result<Option<NaiveDate>, NeedsSetting> {
    let mut parts = text.split(['-', '/', '.', ' ', ',']).filter(|part| !part.is_empty());
    Ok(match [parts.next(), parts.next(), parts.next(), parts.next()] {
        [Some(all), None, ..] if all.len() == 8 && all.is_ascii() => {
            ymd(&all[..4], &all[4..6], &all[6..])
        }
        [Some(year), Some(month), Some(day), None] if is_year(year) => ymd(year, month, day),
        [Some(first), Some(second), Some(year), None] if is_year(year) => {
            let (day_first, month_first) = (ymd(year, second, first), ymd(year, first, second));
            let has_name = first.parse::<Month>().is_ok() || second.parse::<Month>().is_ok();
            if has_name || day_first == month_first {
                day_first.or(month_first)
            } else {
                by_order(text, day_first, month_first, dialect)?
            }
        }
        _ => None,
    })
}

fn by_order(
    text: &str,
    day_first: Option<NaiveDate>,
    month_first: Option<NaiveDate>,
    dialect: &Dialect,
) -> Result<Option<NaiveDate>, NeedsSetting> {
    let settings = |order| match order {
        Some(DateOrder::Dmy) => &["date-order=dmy"][..],
        Some(DateOrder::Mdy) => &["date-order=mdy"],
        None => &["date-order=dmy", "date-order=mdy"],
    };
    if let (Some(one), Some(other)) = (day_first, month_first) {
        let unset = || {
            needs(
                format!("{text:?} may be {one} or {other}; set the option date-order"),
                settings(dialect.seen.get().date_order),
            )
        };
        return Ok(Some(if dialect.date_order.ok_or_else(unset)? == DateOrder::Dmy {
            one
        } else {
            other
        }));
    }
    let shown = if day_first.is_some() { DateOrder::Dmy } else { DateOrder::Mdy };
    if dialect.date_order.is_some_and(|set| set != shown) {
        let message = format!(
            "{text:?} does not fit the option date-order, so other dates may be misread too"
        );
        return Err(needs(message, settings(Some(shown))));
    }
    dialect.note(|seen| seen.date_order = Some(shown));
    Ok(day_first.or(month_first))
}

fn is_year(text: &str) -> bool {
    text.len() == 4 && text.bytes().all(|byte| byte.is_ascii_digit())
}

fn ymd(year: &str, month: &str, day: &str) -> Option<NaiveDate> {
    let month =
        month.parse().ok().or_else(|| Some(month.parse::<Month>().ok()?.number_from_month()))?;
    NaiveDate::from_ymd_opt(year.parse().ok()?, month, day.parse().ok()?)
}

#[cfg(test)]
mod tests {
    use super::{DateOrder::*, *};

    fn day(text: &str, date_order: Option<DateOrder>) -> Result<Option<String>, Vec<String>> {
        let read = date(text, &Dialect { date_order, ..Dialect::default() });
        read.map(|date| date.map(|date| date.to_string())).map_err(|needs| needs.settings)
    }

    #[test]
    fn dates_whose_meaning_is_certain_need_no_option() {
        for text in
            ["2026/3/25", " 2026.03.25 ", "20260325", "25-MAR-2026", "March 25, 2026", "25/03/2026"]
        {
            assert_eq!(day(text, None), Ok(Some("2026-03-25".to_owned())), "{text}");
        }
        for text in ["n/a", "123", "2026-02-30", "2026-03-02 10:00:00", "", "éééé"] {
            assert_eq!(day(text, Some(Mdy)), Ok(None), "{text}");
        }
    }

    #[test]
    fn an_ambiguous_date_follows_the_option_and_a_wrong_option_is_noticed() {
        assert_eq!(day("03/04/2026", None).unwrap_err().len(), 2);
        assert_eq!(day("03/04/2026", Some(Dmy)), Ok(Some("2026-04-03".to_owned())));
        assert_eq!(day("03/04/2026", Some(Mdy)), Ok(Some("2026-03-04".to_owned())));
        assert_eq!(day("9/18/2026", Some(Dmy)), Err(vec!["date-order=mdy".to_owned()]));
        let after_evidence = Dialect::default();
        date("9/18/2026", &after_evidence).unwrap();
        assert_eq!(date("1/9/2026", &after_evidence).unwrap_err().settings, ["date-order=mdy"]);
    }

    #[test]
    fn a_date_without_its_century_or_as_a_number_needs_its_format() {
        for (text, format) in [
            ("25/03/26", "%d/%m/%y"),
            ("25-Mar-26", "%d-%b-%y"),
            ("260325", "%y%m%d"),
            ("46106", "serial"),
        ] {
            assert!(day(text, Some(Dmy)).unwrap_err().contains(&format!("date-format={format}")));
            let dialect = Dialect { date_format: Some(format.to_owned()), ..Dialect::default() };
            assert_eq!(date(text, &dialect), Ok(NaiveDate::from_ymd_opt(2026, 3, 25)), "{text}");
        }
    }
}
