//! Cron expressions as Spring and Quartz write them. `#[job]` and the scheduler both read them here.

use croner::{
    Cron,
    parser::{CronParser, FixedTimeRule, Seconds},
};

const FIELDS: &str =
    "second 0-59, minute 0-59, hour 0-23, day 1-31, month 1-12 and weekday MON-SUN";

/// A checked expression.
#[derive(Debug)]
pub struct Expression {
    /// Matches every tick, and for a day such as `L-3` the days around it too.
    pub candidates: Cron,
    /// The 3 of `L-3`, which `croner` does not know.
    pub days_before_last: Option<u32>,
}

/// Parses six fields from seconds to weekdays, an optional year, or a name such as `@daily`.
///
/// ```
/// assert!(batch_cron::parse("0 0/15 9-17 ? * MON-FRI").is_ok());
/// assert!(batch_cron::parse("0 0 2 ? * 1").unwrap_err().contains("MON"));
/// ```
pub fn parse(expression: &str) -> Result<Expression, String> {
    let mut fields: Vec<_> = expression.split_whitespace().collect();
    if !matches!(fields[..], [name] if name.starts_with('@')) && !(6..=7).contains(&fields.len()) {
        return Err(
            "write six fields: second, minute, hour, day, month and weekday, as in \"0 0 2 * * ?\""
                .to_owned(),
        );
    }
    let is_numbered = |days: &str| {
        let day = days.split('#').next().unwrap_or(days);
        day.contains(|letter: char| letter.is_ascii_digit()) || day.eq_ignore_ascii_case("L")
    };
    if fields.get(5).is_some_and(|weekdays| weekdays.split(',').any(is_numbered)) {
        return Err("weekday 1 is Monday in Spring and Sunday in Quartz, so write names: MON, MON-FRI, FRI#3, FRIL".to_owned());
    }
    let days_before_last = fields
        .get(3)
        .and_then(|day| day.strip_prefix("L-")?.parse::<u32>().ok())
        .filter(|days| *days <= 30);
    let possible_days = days_before_last.map(|days| format!("{}-{}", 28 - days.min(27), 31 - days));
    if let Some(possible_days) = &possible_days {
        fields[3] = possible_days;
    }
    let parser =
        CronParser::builder().seconds(Seconds::Required).dom_and_dow(true).sloppy_ranges(true);
    let candidates = parser
        .fixed_time_rule(FixedTimeRule::NoWildcard)
        .build()
        .parse(&fields.join(" "))
        .map_err(|error| format!("{error} The fields are {FIELDS}"))?;
    Ok(Expression { candidates, days_before_last })
}
