//! Reads a field as a date, a time of day or a timestamp, without dropping any part of its text.

use super::Field;
use crate::{
    dialect::Dialect,
    error::Flaw,
    value::{moment::Moment, times},
};
use chrono::{DateTime, FixedOffset, NaiveDate, NaiveDateTime, NaiveTime};
use serde::de::Visitor;
use std::borrow::Cow;

impl Field<'_> {
    /// Reads a date or time, and passes it to the visitor in ISO 8601. `spell` returns `None` if the field cannot take it.
    #[inline(never)]
    fn moment<'de, V: Visitor<'de>>(
        self,
        visitor: V,
        expected: &str,
        spell: impl FnOnce(Moment, &Dialect) -> Result<Option<String>, Flaw>,
    ) -> Result<V::Value, Flaw> {
        self.refuse_null(false)?;
        let spelled = match self.dialect {
            Some(dialect) => times::parse(self.text, dialect)?
                .map(|moment| spell(moment, dialect))
                .transpose()?
                .flatten()
                .map(Cow::Owned),
            None => Some(self.text.into()),
        };
        spelled
            .and_then(|text| visitor.visit_str::<Flaw>(&text).ok())
            .ok_or_else(|| self.is_not(expected))
    }

    /// Whether the text starts with a date in ISO 8601, and no option gives it another meaning.
    #[inline]
    fn starts_with_plain_date(self) -> bool {
        matches!(
            self.text.as_bytes(),
            [b'0'..=b'9', _, _, b'0'..=b'9', b'-', _, _, b'-', _, _, ..] | [b'+' | b'-', ..]
        ) && self
            .dialect
            .is_none_or(|dialect| dialect.date_format.is_none() && dialect.nulls.is_none())
    }

    #[inline]
    pub(super) fn date<'de, V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
        const EXPECTED: &str = "a date such as 2026-03-02";
        if self.text.len() == 10 && self.starts_with_plain_date() {
            return visitor.visit_str(self.text).map_err(|_: Flaw| self.is_not(EXPECTED));
        }
        self.moment(visitor, EXPECTED, |Moment { date, time, offset }, _| {
            let is_day = offset.is_none() && time.is_none_or(|time| time == NaiveTime::MIN);
            Ok(date.filter(|_| is_day).map(|date| date.to_string()))
        })
    }

    /// Moves a time that has an offset into the zone of the option `time-zone`.
    fn without_zone(
        self,
        time: Option<NaiveDateTime>,
        offset: Option<FixedOffset>,
        dialect: &Dialect,
    ) -> Result<Option<NaiveDateTime>, Flaw> {
        let Some((time, offset)) = time.zip(offset) else { return Ok(time) };
        let zone = times::zone_for(self.text, true, dialect)?;
        Ok(zone.and_then(|zone| time.checked_sub_offset(offset)?.checked_add_offset(zone)))
    }

    pub(super) fn time<'de, V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
        self.moment(
            visitor,
            "a time of day such as 14:30:00",
            |Moment { date, time, offset }, dialect| {
                let time =
                    time.filter(|_| date.is_none()).map(|time| NaiveDate::default().and_time(time));
                Ok(self.without_zone(time, offset, dialect)?.map(|time| time.time().to_string()))
            },
        )
    }

    pub(super) fn date_and_time<'de, V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
        self.moment(
            visitor,
            "a time without a zone, such as 2026-03-02 14:30:00",
            |moment, dialect| {
                Ok(self
                    .without_zone(moment.date_and_time(), moment.offset, dialect)?
                    .map(|time| format!("{time:?}")))
            },
        )
    }

    pub(super) fn instant<'de, V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
        if self.starts_with_plain_date() && self.text.parse::<DateTime<FixedOffset>>().is_ok() {
            return visitor.visit_str(self.text);
        }
        self.moment(
            visitor,
            "a time with a zone, such as 2026-03-02T14:30:00Z",
            |moment, dialect| {
                let Some(time) = moment.date_and_time() else { return Ok(None) };
                let offset = moment.offset.map_or_else(
                    || times::zone_for(self.text, false, dialect),
                    |offset| Ok(Some(offset)),
                )?;
                let instant = offset.and_then(|offset| time.and_local_timezone(offset).single());
                // RFC 3339 cannot spell the seconds that some historic offsets have.
                let has_seconds = offset.is_some_and(|offset| offset.local_minus_utc() % 60 != 0);
                Ok(instant.map(|instant| {
                    if has_seconds { instant.to_utc().to_rfc3339() } else { instant.to_rfc3339() }
                }))
            },
        )
    }
}
