//! Numbers and dates as people write them. What is ambiguous is never guessed.

use super::dialect::{DateOrder, DecimalMark};
use batch_core::fault::NeedsSetting;
use chrono::{Month, NaiveDate};
use std::borrow::Cow;

/// The number without grouping, and with a point. Text that is no number is returned as it is.
#[inline]
pub fn number(text: &str, mark: Option<DecimalMark>) -> Result<Cow<'_, str>, NeedsSetting> {
    let text = text.trim_ascii();
    if mark != Some(DecimalMark::Comma) && !text.bytes().any(|byte| byte == b',') {
        return Ok(Cow::Borrowed(text));
    }
    match (mark, ungrouped(text, ',', '.'), ungrouped(text, '.', ',')) {
        (Some(DecimalMark::Point), Some(plain), _)
        | (None, Some(plain), None)
        | (Some(DecimalMark::Comma), _, Some(plain)) => Ok(Cow::Owned(plain)),
        // One number cannot show that the file's other numbers mean their points as grouping.
        (None, _, Some(_)) => Err(NeedsSetting {
            message: format!(
                "the comma in {text:?} may mark the fraction or group thousands; \
                 set the option decimal-mark to comma or point"
            ),
            setting: "decimal-mark=comma".to_owned(),
        }),
        // The mark keeps a point that is no grouping from passing as a fraction.
        (Some(DecimalMark::Comma), ..) => Ok(Cow::Owned(text.replace('.', ","))),
        _ => Ok(Cow::Borrowed(text)),
    }
}

fn ungrouped(text: &str, grouping: char, mark: char) -> Option<String> {
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    let (whole, fraction) =
        unsigned.split_once(mark).map_or((unsigned, None), |(whole, rest)| (whole, Some(rest)));
    let is_digits = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    let groups: Vec<_> = whole.split(grouping).collect();
    let is_grouped = groups.len() == 1
        || (groups[0].len() <= 3 && groups[1..].iter().all(|group| group.len() == 3));
    let is_number = is_grouped && groups.iter().copied().chain(fraction).all(is_digits);
    is_number.then(|| text.replace(grouping, "").replace(mark, "."))
}

/// `None` if the text is no date, or has a year of two digits.
#[inline]
pub fn date(text: &str, order: Option<DateOrder>) -> Result<Option<NaiveDate>, NeedsSetting> {
    let text = text.trim_ascii();
    let midnights = [" 00:00:00", "T00:00:00", " 00:00", " 0:00"];
    let day_only =
        midnights.iter().find_map(|midnight| text.strip_suffix(midnight)).unwrap_or(text);
    let mut parts = day_only.split(['-', '/', '.', ' ', ',']).filter(|part| !part.is_empty());
    let (year, month, day) = match [parts.next(), parts.next(), parts.next(), parts.next()] {
        [Some(all), None, ..] if all.len() == 8 && all.is_ascii() => {
            (&all[..4], &all[4..6], &all[6..])
        }
        [Some(year), Some(month), Some(day), None] if is_year(year) => (year, month, day),
        [Some(first), Some(second), Some(year), None] if is_year(year) => {
            let (day_first, month_first) = (ymd(year, second, first), ymd(year, first, second));
            let has_name = first.parse::<Month>().is_ok() || second.parse::<Month>().is_ok();
            return match (order.filter(|_| !has_name), day_first, month_first) {
                (Some(DateOrder::Dmy), date, _) | (Some(DateOrder::Mdy), _, date) => Ok(date),
                (None, Some(one), Some(other)) if one != other => Err(NeedsSetting {
                    message: format!(
                        "{text:?} may be {one} or {other}; set the option date-order to dmy or mdy"
                    ),
                    setting: "date-order=dmy".to_owned(),
                }),
                (None, one, other) => Ok(one.or(other)),
            };
        }
        _ => return Ok(None),
    };
    Ok(ymd(year, month, day))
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

    #[test]
    fn dates_whose_meaning_is_certain_need_no_option() {
        let second_of_march = [
            "2026-03-02",
            "2026/3/2",
            " 2026.03.02 ",
            "20260302",
            "2 Mar 2026",
            "02-MAR-2026",
            "March 2, 2026",
            "2 June 2026",
        ];
        for (text, month) in second_of_march.iter().zip([3, 3, 3, 3, 3, 3, 3, 6]) {
            assert_eq!(date(text, None), Ok(NaiveDate::from_ymd_opt(2026, month, 2)), "{text}");
        }
        assert_eq!(date("25/03/2026", None), Ok(NaiveDate::from_ymd_opt(2026, 3, 25)));
        assert_eq!(date("3/25/2026 0:00", None), Ok(NaiveDate::from_ymd_opt(2026, 3, 25)));
    }

    #[test]
    fn an_ambiguous_date_follows_the_option_and_is_never_guessed() {
        assert!(date("03/04/2026", None).is_err());
        assert_eq!(date("03/04/2026", Some(Dmy)), Ok(NaiveDate::from_ymd_opt(2026, 4, 3)));
        assert_eq!(date("03/04/2026", Some(Mdy)), Ok(NaiveDate::from_ymd_opt(2026, 3, 4)));
        for text in ["03-04-26", "25/03/2026", "2026-02-30", "2026-03-02 10:00:00", "", "éééé"]
        {
            assert_eq!(date(text, Some(Mdy)), Ok(None), "{text}");
        }
    }

    #[test]
    fn a_comma_in_a_number_follows_the_option_and_is_never_guessed() {
        for text in ["1,234", "12,50", "1.234,50"] {
            assert!(number(text, None).is_err(), "{text}");
        }
        for (text, mark, plain) in [
            (" 1,234.50", None, "1234.50"),
            ("-1,234,567", None, "-1234567"),
            ("1,234", Some(Point), "1234"),
            ("1,234", Some(Comma), "1.234"),
            ("1.234,50", Some(Comma), "1234.50"),
        ] {
            assert_eq!(number(text, mark).as_deref(), Ok(plain));
        }
        for (text, mark) in [("12,50", Point), ("12.50", Comma), ("1,2,3", Point)] {
            assert!(number(text, Some(mark)).unwrap().parse::<f64>().is_err(), "{text}");
        }
    }
}
