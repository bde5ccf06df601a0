//! What a file cannot say about itself.

use batch_core::{Context, fault::NeedsSetting};
use serde::{Deserialize, Serialize};
use std::cell::Cell;

/// How to read a date such as 03/04/2026.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DateOrder {
    /// Day first: 3 April.
    Dmy,
    /// Month first: 4 March.
    Mdy,
}

/// What stands before a number's fraction. The other mark may group its thousands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DecimalMark {
    /// 1,234.56
    Point,
    /// 1.234,56
    Comma,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Dialect {
    pub separator: Option<u8>,
    pub encoding: Option<String>,
    pub date_order: Option<DateOrder>,
    pub decimal_mark: Option<DecimalMark>,
    /// Whether a quoted field may hold lines that look like records.
    pub is_multiline: bool,
    pub seen: Cell<Seen>,
}

/// What the records so far have shown, which an option given later must not contradict.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Seen {
    /// From a date that fits only one.
    pub date_order: Option<DateOrder>,
    /// A number such as 1.250 was read as a fraction.
    pub doubtful_point: bool,
    pub decoded_text: bool,
}

impl Dialect {
    /// What the operator has given with `--set`.
    pub fn set_in(context: &Context<'_>) -> Result<Self, NeedsSetting> {
        let separator = context.setting("separator").map(|text| match text.as_bytes() {
            b"tab" => Ok(b'\t'),
            &[separator] if !b"\"\r\n".contains(&separator) => Ok(separator),
            _ => Err(needs(
                format!("the option separator takes one character, or tab, not {text:?}"),
                &["separator=;"],
            )),
        });
        Ok(Self {
            separator: separator.transpose()?,
            encoding: context.setting("encoding").map(str::to_owned),
            date_order: context
                .setting("date-order")
                .map(|order| if order == "dmy" { DateOrder::Dmy } else { DateOrder::Mdy }),
            decimal_mark: context
                .setting("decimal-mark")
                .map(|mark| if mark == "comma" { DecimalMark::Comma } else { DecimalMark::Point }),
            is_multiline: context.setting("multiline").is_some(),
            seen: Cell::default(),
        })
    }

    pub fn or(self, other: Self) -> Self {
        Self {
            separator: self.separator.or(other.separator),
            encoding: self.encoding.or(other.encoding),
            date_order: self.date_order.or(other.date_order),
            decimal_mark: self.decimal_mark.or(other.decimal_mark),
            is_multiline: self.is_multiline || other.is_multiline,
            seen: self.seen,
        }
    }

    pub fn note(&self, change: impl FnOnce(&mut Seen)) {
        let mut seen = self.seen.get();
        change(&mut seen);
        self.seen.set(seen);
    }

    /// What a restart takes over. An encoding that has not mattered yet may be gone with a repair.
    pub fn remembered(&self) -> Self {
        Self {
            encoding: self.encoding.clone().filter(|_| self.seen.get().decoded_text),
            ..self.clone()
        }
    }
}

pub fn needs(message: String, settings: &[&str]) -> NeedsSetting {
    NeedsSetting { message, settings: settings.iter().map(ToString::to_string).collect() }
}
