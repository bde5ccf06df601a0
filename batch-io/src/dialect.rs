//! A reader's options for what cannot be detected from a file, such as its encoding or the order of day and month.

use crate::{
    error::{Flaw, needs},
    offset,
};
use batch_core::{
    Context,
    fault::{NeedsSetting, Refusal},
};
use chrono::FixedOffset;
use encoding_rs::Encoding;
use serde::{Deserialize, Serialize};
use std::{cell::Cell, collections::BTreeMap};

const LARGEST_RECORD: usize = 16 << 20;
const DEEPEST_NESTING: usize = 128;

/// The highest value of the option `deepest-nesting`. Parsing is recursive, and this many levels fit a thread's stack.
const MOST_NESTING_ALLOWED: usize = 500;

/// How to read a date such as 03/04/2026.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DateOrder {
    /// Day first: 3 April.
    Dmy,
    /// Month first: 4 March.
    Mdy,
}

/// The character before a number's fraction. The other character may group the number's thousands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DecimalMark {
    /// 1,234.56
    Point,
    /// 1.234,56
    Comma,
}

/// The value of the option `escape` for the text that MySQL and PostgreSQL export, which has backslashes and no quotes.
pub const UNQUOTED: &str = "unquoted";

/// Options by name, as `--set` spells them.
pub type Options = BTreeMap<String, String>;

#[derive(Clone, Debug, Default)]
pub struct Dialect {
    pub separator: Option<String>,
    pub quote: Option<u8>,
    pub escape: Option<u8>,
    pub encoding: Option<&'static Encoding>,
    pub date_order: Option<DateOrder>,
    pub date_format: Option<String>,
    pub decimal_mark: Option<DecimalMark>,
    /// The sign or code that may stand beside a number.
    pub currency: Option<String>,
    /// The texts that stand for a missing value, if the file has such marks.
    pub nulls: Option<Vec<String>>,
    pub trims: bool,
    /// The optional fields that the file is known to have no column for.
    pub absent: Vec<String>,
    /// The offset of times that name none.
    pub time_zone: Option<FixedOffset>,
    /// Whether the current file has semicolons between its fields, as files with a decimal comma do.
    pub has_semicolons: Cell<bool>,
    /// Whether a quoted field may hold lines that look like records.
    pub is_multiline: bool,
    pub skip_lines: usize,
    pub comments: Option<String>,
    pub element: Option<String>,
    pub largest_record: usize,
    pub deepest_nesting: usize,
    pub has_lenient_sum: bool,
    pub is_replay: bool,
    /// Whether the current file is converted to UTF-8. If so, bytes that are invalid in its encoding arrive as U+FFFD.
    pub is_transcoded: bool,
    pub options: Options,
    pub seen: Cell<Seen>,
    pub tiny_floats: Cell<TinyFloats>,
}

/// Floats with more places than a `Decimal` has, in fields whose type serde hides.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TinyFloats {
    #[default]
    None,
    /// The current record has such a float.
    Seen,
    /// The record is being read again, with a float in their place that no `Decimal` accepts.
    Replaced,
}

/// What the records so far have shown about the input. An option that is given later must not contradict this.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Seen {
    /// The order of a date that can be read in only one way, such as 25/03/2026.
    pub date_order: Option<DateOrder>,
    /// A number such as 1.250 was read as a fraction.
    pub doubtful_point: bool,
    pub decoded_text: bool,
}

impl Seen {
    pub fn add(&mut self, later: Self) {
        self.date_order = later.date_order.or(self.date_order);
        self.doubtful_point |= later.doubtful_point;
        self.decoded_text |= later.decoded_text;
    }
}

/// The options and observations that the checkpoint keeps, so that a restart reads the rest of the input in the same
/// way without being given the options again.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Remembered {
    options: Options,
    pub seen: Seen,
}

impl Dialect {
    /// Merges the options: `--set` overrides the last run's options, which override the options in the code. Refuses an
    /// option that contradicts how the committed records were read.
    pub fn settle(
        in_code: &Options,
        last: Remembered,
        context: &Context<'_>,
    ) -> Result<Self, batch_core::BoxError> {
        let mut options = in_code.clone();
        options.extend(last.options.into_iter().chain(context.settings().clone()));
        let (seen, is_replay) = (last.seen, context.replay().is_some());
        let dialect = Self { seen: seen.into(), is_replay, ..Self::of(options)? };
        let misread = if seen.doubtful_point && dialect.decimal_mark == Some(DecimalMark::Comma) {
            "numbers such as 1.250 as fractions"
        } else if dialect.date_order.zip(seen.date_order).is_some_and(|(set, seen)| set != seen) {
            "dates in the other order"
        } else {
            return Ok(dialect);
        };
        let problem = format!(
            "the committed part of the input was read with {misread}, which the option contradicts"
        );
        Err(Refusal(problem).into())
    }

    pub fn of(options: Options) -> Result<Self, NeedsSetting> {
        let given = Given(&options);
        let text = |name| options.get(name).filter(|text| !text.is_empty()).cloned();
        let mark = |text: &str| match text.as_bytes() {
            b"none" => Some(None),
            &[mark] if mark.is_ascii_punctuation() => Some(Some(mark)),
            _ => None,
        };
        let list = |name| {
            options.get(name).map(|list| list.split(',').map(str::to_owned).collect::<Vec<_>>())
        };
        let is_unquoted = text("escape").as_deref() == Some(UNQUOTED);
        let escape = |text: &str| mark(if is_unquoted { "\\" } else { text });
        let escape =
            given.parse("escape", "one ASCII mark, unquoted or none", "none", escape)?.flatten();
        let quote = given
            .parse("quote", "one ASCII mark, or none", "none", mark)?
            .unwrap_or(Some(b'"'))
            .filter(|_| !is_unquoted);
        let zone =
            |text: &str| if text == "none" { Some(None) } else { offset::parse(text).map(Some) };
        let separator = |text: &str| {
            let is_reserved = |byte| Some(byte) == quote || byte == b'\r' || byte == b'\n';
            let text = if text == "tab" || text == "\\t" { "\t" } else { text };
            (!text.is_empty() && !text.bytes().any(is_reserved)).then(|| text.to_owned())
        };
        let depth = |text: &str| text.parse().ok().filter(|depth| *depth <= MOST_NESTING_ALLOWED);
        let encoding = |label: &str| Encoding::for_label_no_replacement(label.as_bytes());
        Ok(Self {
            separator: given.parse(
                "separator",
                "tab, or text without quotes and line breaks",
                ";",
                separator,
            )?,
            quote,
            escape,
            currency: text("currency").filter(|sign| sign != "none"),
            // Where backslashes take the place of quotes, `\N` cannot be text.
            nulls: match list("null") {
                marks if quote.is_some() || escape != Some(b'\\') => marks,
                marks => Some(marks.into_iter().flatten().chain(["\\N".to_owned()]).collect()),
            },
            trims: options.contains_key("trim"),
            absent: list("absent").unwrap_or_default(),
            time_zone: given
                .parse("time-zone", "UTC, an offset such as +01:00, or none", "UTC", zone)?
                .flatten(),
            encoding: given.parse(
                "encoding",
                "a name such as utf-8, utf-16le or shift_jis",
                "windows-1252",
                encoding,
            )?,
            date_order: text("date-order")
                .map(|order| if order == "dmy" { DateOrder::Dmy } else { DateOrder::Mdy }),
            date_format: text("date-format"),
            decimal_mark: text("decimal-mark")
                .map(|mark| if mark == "comma" { DecimalMark::Comma } else { DecimalMark::Point }),
            is_multiline: options.contains_key("multiline"),
            skip_lines: given
                .parse("skip-lines", "a number", "1", |text| text.parse().ok())?
                .unwrap_or(0),
            comments: text("comments"),
            element: text("element"),
            largest_record: given
                .parse("largest-record", "bytes, or a number with KB, MB or GB", "64MB", bytes)?
                .unwrap_or(LARGEST_RECORD),
            deepest_nesting: given
                .parse("deepest-nesting", "a number up to 500", "500", depth)?
                .unwrap_or(DEEPEST_NESTING),
            has_lenient_sum: options.contains_key("lenient-sum"),
            options,
            ..Self::default()
        })
    }

    /// Whether the option has been set, even if to its default. The reader then asks no more questions about it.
    pub fn is_set(&self, option: &str) -> bool {
        self.options.contains_key(option)
    }

    /// The setting that adds `value` to an option that takes a list.
    pub fn adding(&self, option: &str, value: &str) -> String {
        let earlier = self.options.get(option).map(|list| format!("{list},"));
        format!("{option}={}{value}", earlier.unwrap_or_default())
    }

    pub fn note(&self, change: impl FnOnce(&mut Seen)) {
        let mut seen = self.seen.get();
        change(&mut seen);
        self.seen.set(seen);
    }

    /// The options to keep in the checkpoint. Limits are left out, since they change no value. The encoding is left out
    /// until it has affected the text, since a repaired file may be saved in another encoding.
    pub fn remembered(&self) -> Remembered {
        let (mut options, seen) = (self.options.clone(), self.seen.get());
        options.retain(|name, _| match &**name {
            "largest-record" | "deepest-nesting" => false,
            "encoding" => seen.decoded_text,
            _ => true,
        });
        Remembered { options, seen }
    }

    /// Returns the bytes as text, or fails if they were not valid in the file's encoding.
    #[inline]
    pub fn text<'a>(&self, bytes: &'a [u8]) -> Result<&'a str, Flaw> {
        let text = str::from_utf8(bytes).map_err(|_| self.not_text())?;
        if self.is_transcoded && text.contains('\u{fffd}') {
            Err(self.not_text().into())
        } else {
            Ok(text)
        }
    }

    #[cold]
    pub fn not_text(&self) -> NeedsSetting {
        let expected = if self.is_transcoded { "of the file's encoding" } else { "UTF-8" };
        let message = format!(
            "the text is not {expected}; save the file as UTF-8, or set the option encoding"
        );
        needs(message, &["encoding=windows-1252"])
    }

    #[inline]
    pub fn check_size(&self, record: usize) -> Result<(), NeedsSetting> {
        if record <= self.largest_record {
            return Ok(());
        }
        let limit = self.options.get("largest-record").map_or("16 MB", |limit| limit);
        let message = format!(
            "the record is larger than {limit}; look for a quote or bracket that is not closed, \
             or raise the option largest-record"
        );
        Err(needs(message, &[&format!("largest-record={}MB", (self.largest_record >> 18).max(1))]))
    }

    #[inline]
    pub fn check_depth(&self, depth: usize) -> Result<(), NeedsSetting> {
        if depth <= self.deepest_nesting {
            return Ok(());
        }
        let limit = self.deepest_nesting;
        let message = format!(
            "it is nested more than {limit} levels deep; the option deepest-nesting allows up to 500"
        );
        Err(needs(message, &["deepest-nesting=500"]))
    }
}

struct Given<'a>(&'a Options);

impl Given<'_> {
    fn parse<T>(
        &self,
        name: &str,
        takes: &str,
        example: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<Option<T>, NeedsSetting> {
        let Some(text) = self.0.get(name) else { return Ok(None) };
        let message = || format!("the option {name} takes {takes}, not {text:?}");
        parse(text).map(Some).ok_or_else(|| needs(message(), &[&format!("{name}={example}")]))
    }
}

fn bytes(text: &str) -> Option<usize> {
    let digits = text.trim_end_matches(char::is_alphabetic);
    let units = ["", "KB", "MB", "GB"];
    let power = units.iter().position(|unit| unit.eq_ignore_ascii_case(&text[digits.len()..]))?;
    digits.trim().parse::<usize>().ok()?.checked_mul(1 << (10 * power))
}
