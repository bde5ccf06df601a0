//! Parses numbers and dates as people write them. An ambiguous value is never guessed.

use crate::{
    dialect::{DateOrder, DecimalMark, Dialect},
    error::{needs, quoted},
};
use batch_core::fault::NeedsSetting;
use chrono::{Datelike, Days, Month, NaiveDate};
use std::borrow::Cow;

const SPACES: [char; 4] = [' ', '\u{a0}', '\u{202f}', '\''];

/// Normalizes a number: removes the grouping, and uses a point as the decimal mark. Other text stays invalid.
#[inline]
pub fn number<'a>(text: &'a str, dialect: &Dialect) -> Result<Cow<'a, str>, NeedsSetting> {
    let text = text.trim_ascii();
    let is_plain =
        text.bytes().all(|byte| byte as i8 > b',' as i8 || byte == b'+') && !text.ends_with('-');
    if !is_plain || dialect.decimal_mark == Some(DecimalMark::Comma) {
        return respell(text, dialect.decimal_mark).map(Cow::Owned);
    }
    if matches!(text.as_bytes(), [.., b'.', _, _, _])
        && dialect.decimal_mark.is_none()
        && !dialect.seen.get().doubtful_point
    {
        dialect.note(|seen| seen.doubtful_point = ungrouped(text, &['.'], ',').is_some());
    }
    Ok(Cow::Borrowed(text))
}

fn respell(text: &str, mark: Option<DecimalMark>) -> Result<String, NeedsSetting> {
    // A negative number may have a Unicode minus, brackets as in `(7.25)`, or a trailing minus as in `7.25-`.
    let bracketed = || text.strip_prefix('(')?.strip_suffix(')');
    let size = text.strip_prefix('\u{2212}').or_else(bracketed).or_else(|| text.strip_suffix('-'));
    let signed = size
        .filter(|size| size.starts_with(|first: char| first.is_ascii_digit()))
        .map(|size| format!("-{size}"));
    let text = signed.as_deref().unwrap_or(text);
    let with = |grouping, mark| {
        ungrouped(text, &[grouping], mark).or_else(|| ungrouped(text, &SPACES, mark))
    };
    match (mark, with(',', '.'), with('.', ',')) {
        (Some(DecimalMark::Point), Some(plain), _) | (Some(DecimalMark::Comma), _, Some(plain)) => {
            Ok(plain)
        }
        (None, Some(plain), other) if other.as_ref().is_none_or(|other| *other == plain) => {
            Ok(plain)
        }
        // Ask even if only a decimal comma fits, because one number does not prove that the points
        // in other numbers group thousands.
        (None, as_point, Some(_)) => Err(needs(
            format!(
                "the comma in {text:?} may mark the fraction or group thousands; set the option decimal-mark"
            ),
            &["decimal-mark=comma", "decimal-mark=point"][..1 + usize::from(as_point.is_some())],
        )),
        (Some(set), Some(_), None) | (Some(set), None, Some(_)) => Err(needs(
            format!(
                "{text:?} does not fit the option decimal-mark, so other numbers may be misread too"
            ),
            &[if set == DecimalMark::Comma { "decimal-mark=point" } else { "decimal-mark=comma" }],
        )),
        _ => Ok(text.to_owned()),
    }
}

/// Asks for the option `decimal-mark` if an integer field has text such as `3.706`, whose point may group thousands.
pub fn doubt_about_point(text: &str, dialect: &Dialect) -> Option<NeedsSetting> {
    let message = format!("the point in {text:?} may group thousands; set the option decimal-mark");
    (dialect.decimal_mark.is_none() && text.contains('.') && ungrouped(text, &['.'], ',').is_some())
        .then(|| needs(message, &["decimal-mark=comma", "decimal-mark=point"]))
}

/// The digits of a whole number that is spelled as `12.00` or `3.706E+03`.
///
/// A spreadsheet shows 123456789012 as 1.23457E+11. So with `may_be_rounded`, every digit must be written out.
pub fn whole(number: &str, may_be_rounded: bool) -> Option<String> {
    let (digits, exponent) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let exponent = usize::from(exponent.parse::<u8>().ok()?);
    let (moved, rest) = fraction.split_at_checked(exponent.min(fraction.len()))?;
    let is_whole = rest.bytes().all(|digit| digit == b'0')
        && whole.ends_with(|last: char| last.is_ascii_digit());
    (is_whole && (moved.len() == exponent || !may_be_rounded))
        .then(|| format!("{whole}{moved:0<exponent$}"))
}

fn ungrouped(text: &str, grouping: &[char], mark: char) -> Option<String> {
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    let (whole, fraction) =
        unsigned.split_once(mark).map_or((unsigned, None), |(whole, rest)| (whole, Some(rest)));
    let is_digits = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    let groups: Vec<_> = whole.split(grouping).collect();
    let is_grouped = groups[0].len() <= 3
        && !groups[0].starts_with('0')
        && groups[1..].iter().all(|group| group.len() == 3);
    let is_number =
        (groups.len() == 1 || is_grouped) && groups.iter().copied().chain(fraction).all(is_digits);
    is_number.then(|| text.replace(grouping, "").replace(mark, "."))
}

/// Parses a date. Returns `None` if the text is not a date.
pub fn date(text: &str, dialect: &Dialect) -> Result<Option<NaiveDate>, NeedsSetting> {
    let text = text.trim_ascii();
    match dialect.date_format.as_deref() {
        Some(format) => match in_format(text, format) {
            Some(date) => Ok(Some(date)),
            None => refuse_other_order(text, format).and_then(|()| in_full(text, dialect)),
        },
        None => {
            in_full(text, dialect)?.map_or_else(|| refuse_short_date(text), |date| Ok(Some(date)))
        }
    }
}

/// The value of the option `date-format` for a spreadsheet's serial dates, which count days.
const SERIAL: &str = "serial";

fn in_format(text: &str, format: &str) -> Option<NaiveDate> {
    if format != SERIAL {
        // Short years are refused, because chrono's `%Y` would read the `26` of 03/04/26 as the year 26.
        return NaiveDate::parse_from_str(text, format).ok().filter(|date| date.year() >= 1000);
    }
    // Serial dates before March 1900 are refused, because spreadsheets disagree about them.
    let days = text.parse().ok().filter(|days| (61..3_000_000).contains(days))?;
    NaiveDate::from_ymd_opt(1899, 12, 30)?.checked_add_days(Days::new(days))
}

fn refuse_other_order(text: &str, format: &str) -> Result<(), NeedsSetting> {
    let swapped =
        format.split("%d").map(|part| part.replace("%m", "%d")).collect::<Vec<_>>().join("%m");
    let message = format!(
        "{} does not fit the option date-format, so other dates may be misread too",
        quoted(text)
    );
    in_format(text, &swapped)
        .map_or(Ok(()), |_| Err(needs(message, &[&format!("date-format={swapped}")])))
}

/// Asks for the option `date-format` if the text is a date without a century, or a serial date. The whole column is
/// written that way, so skipping the record would not help.
fn refuse_short_date(text: &str) -> Result<Option<NaiveDate>, NeedsSetting> {
    let mark: String = text.chars().find(|mark| "/.- ".contains(*mark)).into_iter().collect();
    let orders = [["%d", "%m", "%y"], ["%m", "%d", "%y"], ["%y", "%m", "%d"], ["%d", "%b", "%y"]];
    let mut formats = Vec::new();
    match text.parse::<u32>() {
        Ok(20_000..=73_050) if text.len() == 5 => formats.push(SERIAL.to_owned()),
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
    let midnights = [" 00:00:00", "T00:00:00", " 00:00:00.000", " 12:00:00 AM", " 00:00", " 0:00"];
    let day_only =
        midnights.iter().find_map(|midnight| text.strip_suffix(midnight)).unwrap_or(text);
    let mut parts = day_only.split(['-', '/', '.', ' ', ',']).filter(|part| !part.is_empty());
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
    use super::{DateOrder::*, DecimalMark::*, *};

    fn day(text: &str, date_order: Option<DateOrder>) -> Result<Option<String>, Vec<String>> {
        let read = date(text, &Dialect { date_order, ..Dialect::default() });
        read.map(|date| date.map(|date| date.to_string())).map_err(|needs| needs.settings)
    }

    fn plain(text: &str, decimal_mark: Option<DecimalMark>) -> Option<String> {
        number(text, &Dialect { decimal_mark, ..Dialect::default() }).ok().map(Cow::into_owned)
    }

    #[test]
    fn dates_whose_meaning_is_certain_need_no_option() {
        for text in [
            "2026/3/25",
            " 2026.03.25 ",
            "20260325",
            "25-MAR-2026",
            "March 25, 2026",
            "25/03/2026",
            "3/25/2026 12:00:00 AM",
            "2026-03-25 00:00:00.000",
        ] {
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

    #[test]
    fn a_whole_number_that_a_spreadsheet_may_have_rounded_is_none() {
        for (text, expected) in [
            ("12.00", Some("12")),
            ("-3.706E+03", Some("-3706")),
            ("1.23457E+11", None),
            ("1.25e1", None),
            ("e1", None),
        ] {
            assert_eq!(whole(text, true).as_deref(), expected, "{text}");
        }
        assert_eq!(whole("1.2e3", false).as_deref(), Some("1200"));
    }

    #[test]
    fn a_comma_in_a_number_follows_the_option_and_a_wrong_option_is_noticed() {
        for (text, mark, expected) in [
            ("1,234", None, None),
            ("12,50", None, None),
            (" 1,234.50", None, Some("1234.50")),
            ("-1,234,567", None, Some("-1234567")),
            ("3\u{a0}706", None, Some("3706")),
            ("\u{2212}7.25", None, Some("-7.25")),
            ("(1,007.25)", None, Some("-1007.25")),
            ("7,25-", Some(Comma), Some("-7.25")),
            ("1,234", Some(Point), Some("1234")),
            ("1,234", Some(Comma), Some("1.234")),
            ("1.234,50", Some(Comma), Some("1234.50")),
            ("0.125", Some(Comma), None),
            ("0,125", Some(Point), None),
            ("1,2,3", Some(Point), Some("1,2,3")),
        ] {
            assert_eq!(plain(text, mark).as_deref(), expected, "{text}");
        }
    }
}
