//! One value of a row, and its text form.

use arrayvec::ArrayString;
use chrono::{DateTime, Datelike, NaiveDate, NaiveDateTime, NaiveTime, Utc};
use std::{fmt::Write, str::Utf8Error};

/// A buffer for the longest text form of a cell that is not text: a decimal with 255 places.
type TextBuffer = ArrayString<260>;

/// One value of a row. Its text or bytes are borrowed.
///
/// ```
/// use batch_core::row::Cell;
///
/// let price = Cell::Decimal { units: -5, scale: 2 };
/// assert_eq!(price.as_text(str::to_owned).unwrap(), "-0.05");
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Cell<'a> {
    /// No value.
    Null,
    /// True or false.
    Bool(bool),
    /// A whole number.
    Integer(i128),
    /// A float of 32 bits.
    Single(f32),
    /// A float of 64 bits.
    Double(f64),
    /// An exact number: 12.50 has 1250 units, and the scale 2.
    Decimal {
        /// The number without its point.
        units: i128,
        /// How many of those digits follow the point.
        scale: u8,
    },
    /// An exact number that is in plain digits already.
    DecimalText(&'a str),
    /// A day.
    Date(NaiveDate),
    /// A time of day.
    Time(NaiveTime),
    /// A day with a time, in no zone.
    Timestamp(NaiveDateTime),
    /// A date and time in UTC.
    TimestampUtc(DateTime<Utc>),
    /// A day, with or without a time, that is in ISO 8601 already.
    DateText(&'a str),
    /// A UUID's bytes.
    Uuid([u8; 16]),
    /// Text. A field of another type parses the text as it would parse a CSV value.
    Text(&'a str),
    /// Bytes.
    Bytes(&'a [u8]),
}

impl Cell<'_> {
    /// Passes the cell's value as plain text to `use_text`. Fails for bytes that are not UTF-8.
    #[inline]
    pub fn as_text<T>(self, use_text: impl FnOnce(&str) -> T) -> Result<T, Utf8Error> {
        Ok(match self {
            Self::Null => use_text(""),
            Self::DecimalText(text) | Self::DateText(text) | Self::Text(text) => use_text(text),
            Self::Bytes(bytes) => use_text(str::from_utf8(bytes)?),
            Self::Integer(number) if i64::try_from(number).is_ok() => {
                use_text(itoa::Buffer::new().format(number as i64))
            }
            _ => {
                let mut text = TextBuffer::new();
                self.spell(&mut text);
                use_text(&text)
            }
        })
    }

    /// Whether it is a number of any type.
    #[inline]
    pub fn is_number(self) -> bool {
        matches!(
            self,
            Self::Integer(_)
                | Self::Single(_)
                | Self::Double(_)
                | Self::Decimal { .. }
                | Self::DecimalText(_)
        )
    }

    fn spell(self, out: &mut TextBuffer) {
        match self {
            Self::Bool(truth) => out.push_str(if truth { "true" } else { "false" }),
            Self::Integer(units) => spell_decimal(units, 0, out),
            Self::Single(number) => out.push_str(zmij::Buffer::new().format(number)),
            Self::Double(number) => out.push_str(zmij::Buffer::new().format(number)),
            Self::Decimal { units, scale } => spell_decimal(units, scale.into(), out),
            Self::Date(date) if (1000..10_000).contains(&date.year()) => {
                let mut buffer = itoa::Buffer::new();
                let digits =
                    buffer.format(date.year() as u32 * 10_000 + date.month() * 100 + date.day());
                for part in [&digits[..4], "-", &digits[4..6], "-", &digits[6..]] {
                    out.push_str(part);
                }
            }
            Self::Date(date) => _ = write!(out, "{date}"),
            Self::Time(time) => _ = write!(out, "{time}"),
            Self::Timestamp(time) => _ = write!(out, "{time:?}"),
            Self::TimestampUtc(time) => _ = write!(out, "{time:?}"),
            Self::Uuid(bytes) => _ = write!(out, "{}", uuid::Uuid::from_bytes(bytes)),
            Self::Null
            | Self::DecimalText(_)
            | Self::DateText(_)
            | Self::Text(_)
            | Self::Bytes(_) => {}
        }
    }
}

fn spell_decimal(units: i128, scale: usize, out: &mut TextBuffer) {
    let mut buffer = itoa::Buffer::new();
    let digits = match u64::try_from(units.unsigned_abs()) {
        Ok(short) => buffer.format(short),
        Err(_) => buffer.format(units.unsigned_abs()),
    };
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(scale));
    out.push_str(if units < 0 { "-" } else { "" });
    out.push_str(if whole.is_empty() { "0" } else { whole });
    out.push_str(if scale > 0 { "." } else { "" });
    (fraction.len()..scale).for_each(|_| out.push('0'));
    out.push_str(fraction);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn extreme_values_are_spelled_in_full() {
        let text = |cell: Cell<'_>| cell.as_text(str::to_owned).unwrap();
        let digits = i128::MIN.unsigned_abs();
        assert_eq!(
            text(Cell::Decimal { units: i128::MIN, scale: 255 }),
            format!("-0.{digits:0>255}")
        );
        assert_eq!(text(Cell::Integer(i128::MIN)), format!("-{digits}"));
        for year in [-1, 999, 1000, 9999, 10_000] {
            let date = NaiveDate::from_ymd_opt(year, 2, 3).unwrap();
            assert_eq!(text(Cell::Date(date)), date.to_string());
        }
    }
}
