//! Parses an offset from UTC, in a timestamp or in an option.

use chrono::{FixedOffset, Offset, Utc};

/// Parses `Z`, `UTC`, `+01`, `+0100`, `+01:00` or `+00:53:28`.
pub fn parse(text: &str) -> Option<FixedOffset> {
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
