//! What a file cannot say about itself.

use batch_core::{Context, fault::NeedsSetting};
use serde::{Deserialize, Serialize};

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
}

impl Dialect {
    /// What the operator has given with `--set`.
    pub fn set_in(context: &Context<'_>) -> Result<Self, NeedsSetting> {
        Ok(Self {
            separator: option(
                context,
                "separator",
                "one character, or tab",
                ";",
                |text| match text.as_bytes() {
                    b"tab" => Some(b'\t'),
                    &[separator] if !b"\"\r\n".contains(&separator) => Some(separator),
                    _ => None,
                },
            )?,
            encoding: context.setting("encoding").map(str::to_owned),
            date_order: option(context, "date-order", "dmy or mdy", "dmy", |text| match text {
                "dmy" => Some(DateOrder::Dmy),
                "mdy" => Some(DateOrder::Mdy),
                _ => None,
            })?,
            decimal_mark: option(context, "decimal-mark", "point or comma", "comma", |text| {
                match text {
                    "point" | "." => Some(DecimalMark::Point),
                    "comma" | "," => Some(DecimalMark::Comma),
                    _ => None,
                }
            })?,
        })
    }

    pub fn or(self, other: Self) -> Self {
        Self {
            separator: self.separator.or(other.separator),
            encoding: self.encoding.or(other.encoding),
            date_order: self.date_order.or(other.date_order),
            decimal_mark: self.decimal_mark.or(other.decimal_mark),
        }
    }
}

fn option<T>(
    context: &Context<'_>,
    name: &str,
    choices: &str,
    example: &str,
    parse: impl Fn(&str) -> Option<T>,
) -> Result<Option<T>, NeedsSetting> {
    let parsed = context.setting(name).map(|text| {
        let message = format!("the option {name} takes {choices}, not {text:?}");
        parse(text).ok_or(NeedsSetting { message, setting: format!("{name}={example}") })
    });
    parsed.transpose()
}
