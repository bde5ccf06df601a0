//! Reads the fields of a fixed-width line, for the code that `#[derive(FixedWidth)]` generates.

#![allow(missing_docs)]

use super::layout::{Layout, Slot};
use crate::{
    dialect::Dialect,
    error::{Flaw, Problem, quoted},
    value::{field::Field, is},
};
use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime};
use rust_decimal::Decimal;
use serde::de::{DeserializeOwned, Error};

/// The offset that marks a position in the middle of a multi-byte character.
const INSIDE: usize = usize::MAX;

/// A line that is being read.
pub struct LineIn<'a> {
    text: &'a str,
    /// For each position in the line, its byte offset in `text`. Empty if the line is ASCII.
    offsets: &'a mut Vec<usize>,
    dialect: &'a Dialect,
}

impl<'a> LineIn<'a> {
    #[inline]
    pub(super) fn new(
        record: &'a [u8],
        offsets: &'a mut Vec<usize>,
        dialect: &'a Dialect,
    ) -> Result<Self, Flaw> {
        Ok(Self { text: str::from_utf8(record).map_err(|_| dialect.not_text())?, offsets, dialect })
    }

    #[inline]
    pub fn starts_with(&self, tag: &str) -> bool {
        tag.is_empty() || self.text.starts_with(tag)
    }

    #[cold]
    pub fn has_none_of(&self, tags: &[&str]) -> Flaw {
        Problem::Layout(format!("{} does not start with {}", quoted(self.text), tags.join(" or ")))
            .into()
    }

    /// Checks the line's tag and length against the layout. Extra spaces at the end of the line are allowed.
    #[inline]
    pub fn fit(&mut self, layout: &Layout, slots: &[Slot]) -> Result<(), Flaw> {
        self.offsets.clear();
        if !self.text.is_ascii() {
            self.measure(layout, slots)?;
        }
        if !self.starts_with(layout.tag) {
            return Err(self.has_none_of(&[layout.tag]));
        }
        let rest = self.offset(layout.length).and_then(|end| self.text.get(end..));
        if rest.is_some_and(|rest| rest.bytes().all(|byte| byte == b' ')) {
            return Ok(());
        }
        let length = self.offsets.len().checked_sub(1).unwrap_or(self.text.len());
        let unit = if layout.counts_bytes { "bytes" } else { "characters" };
        Err(Problem::Layout(format!("it has {length} {unit}, and should have {}", layout.length))
            .into())
    }

    fn measure(&mut self, layout: &Layout, slots: &[Slot]) -> Result<(), Flaw> {
        let encoding = self.dialect.encoding.unwrap_or(encoding_rs::UTF_8);
        for (offset, letter) in self.text.char_indices() {
            self.offsets.push(offset);
            if letter != '\u{fffd}' || encoding == encoding_rs::UTF_8 && !self.dialect.is_transcoded
            {
                self.offsets
                    .extend(std::iter::repeat_n(INSIDE, layout.width_of(letter, encoding) - 1));
                continue;
            }
            // An invalid byte at the end of a field is probably a multi-byte character that the field had no room for.
            let cut =
                slots.iter().find(|slot| layout.counts_bytes && slot.end == self.offsets.len());
            return Err(cut.map_or_else(|| self.dialect.not_text().into(), cuts_through));
        }
        self.offsets.push(self.text.len());
        Ok(())
    }

    #[inline]
    fn offset(&self, place: usize) -> Option<usize> {
        if self.offsets.is_empty() { Some(place) } else { self.offsets.get(place).copied() }
    }

    #[inline(always)]
    pub fn field<T: DeserializeOwned>(&self, slot: &Slot) -> Result<T, Flaw> {
        let text = self
            .offset(slot.start)
            .zip(self.offset(slot.end))
            .and_then(|(start, end)| self.text.get(start..end));
        let text = text.ok_or_else(|| cuts_through(slot))?;
        // Padding zeros are kept, since they do not change a number and may be part of a code.
        let text = match (slot.pad, slot.is_right) {
            ('0', _) => text.trim_ascii(),
            (pad, _) if pad != ' ' && text.trim_ascii().is_empty() => "",
            (pad, Some(true)) => &text[padding(text.bytes(), pad)..],
            (pad, _) => &text[..text.len() - padding(text.bytes().rev(), pad)],
        };
        let value = match slot.date_format {
            _ if slot.decimals == 0 && slot.date_format.is_none() => {
                T::deserialize(Field::typed(text, self.dialect))
            }
            _ if text.trim_ascii().is_empty() => T::deserialize(Field::literal("")),
            Some(format) => date(text.trim_ascii(), format),
            None => with_point(text.trim_ascii(), slot.decimals),
        };
        value.map_err(|flaw| {
            flaw.within(format_args!("`{}` at {}-{}", slot.name, slot.start + 1, slot.end))
        })
    }
}

#[inline]
fn padding(bytes: impl Iterator<Item = u8>, pad: char) -> usize {
    bytes.take_while(|&byte| byte == pad as u8).count()
}

#[cold]
fn cuts_through(slot: &Slot) -> Flaw {
    Problem::Value(format!(
        "`{}` at {}-{} cuts through a character",
        slot.name,
        slot.start + 1,
        slot.end
    ))
    .into()
}

fn date<T: DeserializeOwned>(text: &str, format: &str) -> Result<T, Flaw> {
    let has_time = is::<T, NaiveDateTime>() || is::<T, Option<NaiveDateTime>>();
    // chrono would drop a time that a date has no room for, and any offset.
    let has_offset = format.contains('z')
        && DateTime::parse_from_str(text, format)
            .is_ok_and(|time| time.offset().local_minus_utc() != 0);
    if has_offset
        || (!has_time
            && format.contains(['H', 'I', 'R', 'T'])
            && NaiveTime::parse_from_str(text, format).is_ok_and(|time| time != NaiveTime::MIN))
    {
        return Err(Flaw::custom(format_args!(
            "{} would lose its {}",
            quoted(text),
            if has_offset { "offset" } else { "time" }
        )));
    }
    let plain = match has_time {
        true => NaiveDateTime::parse_from_str(text, format).map(|time| format!("{time:?}")),
        false => NaiveDate::parse_from_str(text, format).map(|date| date.to_string()),
    };
    T::deserialize(Field::literal(
        &plain.map_err(|_| Field::literal(text).is_not(&format!("a date as {format}")))?,
    ))
}

/// Reads a number with an implied decimal point: with 2 decimals, `0001234` is 12.34. The sign may come first or last.
#[inline]
fn with_point<T: DeserializeOwned>(text: &str, decimals: usize) -> Result<T, Flaw> {
    let digits = text
        .strip_prefix(['-', '+'])
        .or_else(|| text.strip_suffix(['-', '+']))
        .unwrap_or(text)
        .trim_ascii();
    let units = digits.parse::<u128>().ok().filter(|_| !digits.starts_with('+'));
    let units = units.ok_or_else(|| Field::literal(text).is_not("digits without a point"))?;
    let number = i128::try_from(units).ok().and_then(|units| {
        Decimal::try_from_i128_with_scale(
            if text.contains('-') { -units } else { units },
            decimals as u32,
        )
        .ok()
    });
    let number = number
        .ok_or_else(|| Flaw::custom(format_args!("{} has more than 28 digits", quoted(text))))?;
    T::deserialize(Field::literal(number.array_string().as_ref()))
}
