//! Writes the fields of a fixed-width line, for the code that `#[derive(FixedWidth)]` generates.

#![allow(missing_docs)]

use super::layout::{Layout, Slot};
use crate::{
    WriteError,
    error::quoted,
    value::cells::{Cells, Sink},
};
use batch_core::row::Cell;
use chrono::{NaiveDate, NaiveDateTime, NaiveTime};
use encoding_rs::Encoding;
use serde::Serialize;
use std::{fmt::Write, iter::repeat_n};

/// A line that is being written, from left to right.
pub struct LineOut<'a> {
    out: &'a mut Vec<u8>,
    cells: &'a mut Cells,
    encoding: &'static Encoding,
    place: usize,
}

impl<'a> LineOut<'a> {
    pub(super) fn new(
        out: &'a mut Vec<u8>,
        cells: &'a mut Cells,
        encoding: &'static Encoding,
    ) -> Self {
        Self { out, cells, encoding, place: 0 }
    }

    #[inline]
    pub fn start(&mut self, layout: &Layout) {
        self.out.extend_from_slice(layout.tag.as_bytes());
        self.place = layout.tag.len();
    }

    #[inline]
    pub fn fill_to(&mut self, place: usize) {
        self.out.extend(repeat_n(b' ', place.saturating_sub(self.place)));
        self.place = place;
    }

    #[inline]
    pub fn field<T: Serialize>(
        &mut self,
        layout: &Layout,
        slot: &Slot,
        value: &T,
    ) -> Result<(), WriteError> {
        self.fill_to(slot.start);
        self.place = slot.end;
        let mut room =
            Room { out: self.out, layout, slot, encoding: self.encoding, is_taken: false };
        self.cells.split(value, &mut room)
    }
}

struct Room<'a> {
    out: &'a mut Vec<u8>,
    layout: &'a Layout,
    slot: &'a Slot,
    encoding: &'static Encoding,
    is_taken: bool,
}

impl Sink for Room<'_> {
    #[inline]
    fn take(&mut self, _: Option<&str>, cell: Cell<'_>) -> Result<(), WriteError> {
        let Slot { name, start, end, decimals, date_format, .. } = *self.slot;
        if std::mem::replace(&mut self.is_taken, true) {
            return Err(WriteError::of_code(format!(
                "`{name}` is several values, and has one place"
            )));
        }
        match (cell, date_format) {
            (Cell::Null, _) => {
                self.out.extend(repeat_n(b' ', end - start));
                Ok(())
            }
            (Cell::DateText(date), Some(format)) => {
                let text = formatted(date, format)
                    .ok_or_else(|| self.misfit(date, &format!("cannot be written as {format}")))?;
                self.put(&[&text], false)
            }
            (Cell::DateText(date), None) if date.len() == 10 && end - start < 10 => {
                self.put(&[&date[..4], &date[5..7], &date[8..]], false)
            }
            _ if decimals > 0 => cell.as_text(|number| self.put_without_point(number))?,
            _ => cell.as_text(|text| self.put(&[text], cell.is_number()))?,
        }
    }
}

impl Room<'_> {
    fn put_without_point(&mut self, number: &str) -> Result<(), WriteError> {
        const ZEROS: &str = "0000000000000000000000000000";
        let (decimals, (whole, fraction)) =
            (self.slot.decimals, number.split_once('.').unwrap_or((number, "")));
        let fraction = fraction.trim_end_matches('0');
        let (sign, whole) = whole.split_at(usize::from(whole.starts_with('-')));
        if fraction.len() > decimals
            || !whole.bytes().chain(fraction.bytes()).all(|digit| digit.is_ascii_digit())
        {
            return Err(self.misfit(
                number,
                &format!("is no number with at most {decimals} decimals; round it first"),
            ));
        }
        self.put(
            &[sign, whole.trim_start_matches('0'), fraction, &ZEROS[..decimals - fraction.len()]],
            true,
        )
    }

    #[inline]
    fn put(&mut self, parts: &[&str], is_number: bool) -> Result<(), WriteError> {
        let Slot { start, end, pad, is_right, .. } = *self.slot;
        let width = |text: &&str| match text.is_ascii() {
            true => text.len(),
            false => text.chars().map(|letter| self.layout.width_of(letter, self.encoding)).sum(),
        };
        let spare = (end - start).checked_sub(parts.iter().map(width).sum());
        let spare = spare.ok_or_else(|| {
            self.misfit(&parts.concat(), &format!("is wider than its {} places", end - start))
        })?;
        let (before, first) = (if is_right.unwrap_or(is_number) { spare } else { 0 }, parts[0]);
        let (sign, first) =
            first.split_at(usize::from(is_number && pad == '0' && first.starts_with('-')));
        self.out.extend_from_slice(sign.as_bytes());
        self.out.extend(repeat_n(pad as u8, before));
        self.out.extend_from_slice(first.as_bytes());
        parts[1..].iter().for_each(|part| self.out.extend_from_slice(part.as_bytes()));
        self.out.extend(repeat_n(pad as u8, spare - before));
        Ok(())
    }

    #[cold]
    fn misfit(&self, text: &str, why: &str) -> WriteError {
        WriteError(format!("`{}`: {} {why}", self.slot.name, quoted(text)).into())
    }
}

/// Formats an ISO date or time. Returns `None` if the format would lose a part of the value, as
/// `%y` does with another century.
fn formatted(plain: &str, format: &str) -> Option<String> {
    let day = plain.parse::<NaiveDate>().ok();
    let time = day.map(|day| day.and_time(NaiveTime::MIN)).or_else(|| plain.parse().ok())?;
    let mut text = String::new();
    write!(text, "{}", time.format(format)).ok()?;
    let is_exact = match day {
        Some(day) => NaiveDate::parse_from_str(&text, format) == Ok(day),
        None => NaiveDateTime::parse_from_str(&text, format) == Ok(time),
    };
    is_exact.then_some(text)
}
