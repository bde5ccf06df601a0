//! Decimal numbers of any length, for telling whether a conversion has kept a value.

use std::fmt::{self, Write};

/// A decimal number, reduced to what decides its value. So `1.50`, `+1.5` and `15e-1` are equal.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Digits {
    is_negative: bool,
    /// The significant digits, without zeros at either end. Zero has none.
    digits: String,
    /// How many digits come before the point. It is 0 for 0.5, and -1 for 0.05.
    point: i64,
}

impl Digits {
    /// Parses digits with an optional sign, point and exponent.
    pub fn parse(text: &str) -> Option<Self> {
        let (number, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let unsigned = number.strip_prefix(['-', '+']).unwrap_or(number);
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let (all, exponent) = ([whole, fraction].concat(), exponent.parse::<i32>().ok()?);
        let is_number = !all.is_empty() && all.bytes().all(|byte| byte.is_ascii_digit());
        let point = whole.len() as i64 + i64::from(exponent);
        is_number.then(|| Self::reduced(number.starts_with('-'), &all, point))
    }

    /// The shortest number that is read as this float. `None` for NaN and the infinities.
    pub fn of_float(float: impl zmij::Float) -> Option<Self> {
        Self::parse(zmij::Buffer::new().format(float))
    }

    /// Whether this is the shortest number that is read as the float. Libraries differ where two numbers are equally near.
    pub fn spells(&self, float: impl zmij::Float + fmt::LowerExp) -> bool {
        Self::of_float(float).as_ref() == Some(self)
            || Self::parse(&format!("{float:e}")).as_ref() == Some(self)
    }

    fn reduced(is_negative: bool, all: &str, point: i64) -> Self {
        let leading_zeros = all.len() - all.trim_start_matches('0').len();
        match all.trim_matches('0') {
            "" => Self::default(),
            digits => {
                Self { is_negative, digits: digits.to_owned(), point: point - leading_zeros as i64 }
            }
        }
    }

    /// How many significant digits there are.
    pub fn count(&self) -> usize {
        self.digits.len()
    }

    /// Whether the number is below zero.
    pub fn is_negative(&self) -> bool {
        self.is_negative
    }

    /// Whether no digit comes later than `places` after the point. With -2 places, that is a multiple of 100.
    pub fn has_at_most_places(&self, places: i64) -> bool {
        self.digits.is_empty() || self.digits.len() as i64 - self.point <= places
    }

    /// Whether the number's size is below ten to this power.
    pub fn is_below_power(&self, power: i64) -> bool {
        self.digits.is_empty() || self.point <= power
    }

    /// Rounds to `places`. `goes_up` says whether the size grows. It is told how the dropped part compares with a half,
    /// and whether the last digit that stays is odd.
    #[must_use]
    pub fn rounded(
        &self,
        places: i64,
        goes_up: impl FnOnce(std::cmp::Ordering, bool) -> bool,
    ) -> Self {
        if self.has_at_most_places(places) {
            return self.clone();
        }
        let (kept, dropped) = match usize::try_from(self.point + places) {
            Ok(length) => self.digits.split_at(length),
            Err(_) => ("", "0"),
        };
        let is_odd = kept.bytes().last().is_some_and(|digit| digit % 2 == 1);
        // The leading zero takes the carry.
        let mut all = format!("0{kept}");
        if goes_up(dropped.cmp("5"), is_odd) {
            all.truncate(all.trim_end_matches('9').len());
            let last = all.pop().map_or(b'0', |digit| digit as u8);
            all.push(char::from(last + 1));
        }
        Self::reduced(self.is_negative, &all, kept.len() as i64 + 1 - places)
    }
}

/// Writes the number out in full, without an exponent.
impl fmt::Display for Digits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.is_negative { "-" } else { "" })?;
        for index in (self.point - 1).min(0)..self.point.max(self.digits.len() as i64) {
            f.write_str(if index == self.point { "." } else { "" })?;
            let digit =
                usize::try_from(index).ok().and_then(|index| self.digits.as_bytes().get(index));
            f.write_char(digit.map_or('0', |&digit| digit.into()))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_spelling_of_a_number_gives_its_plain_digits() {
        for (text, plain) in [
            ("+001.500", "1.5"),
            ("-15e-3", "-0.015"),
            (".5", "0.5"),
            ("1.2E3", "1200"),
            ("-0.00", "0"),
            ("7.", "7"),
        ] {
            assert_eq!(Digits::parse(text).unwrap().to_string(), plain);
        }
        for text in ["", ".", "-", "1e", "1_0", "NaN", "1.2.3", "1e99999999999"] {
            assert_eq!(Digits::parse(text), None, "{text}");
        }
    }

    #[test]
    fn rounding_carries_and_reaches_beyond_the_digits() {
        for (text, places, down, up) in [
            ("9.995", 2, "9.99", "10"),
            ("0.0004", 2, "0", "0.01"),
            ("-0.5", 0, "0", "-1"),
            ("1250", -2, "1200", "1300"),
            ("1.2", 1, "1.2", "1.2"),
        ] {
            let rounded =
                |goes_up| Digits::parse(text).unwrap().rounded(places, |_, _| goes_up).to_string();
            assert_eq!([rounded(false), rounded(true)], [down, up], "{text}");
        }
    }
}
