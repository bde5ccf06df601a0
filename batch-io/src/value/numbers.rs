//! Parses numbers as people write them. An ambiguous number is never guessed.

use crate::{
    dialect::{DecimalMark, Dialect},
    error::{needs, quoted},
};
use batch_core::{__private::Digits, fault::NeedsSetting};
use rust_decimal::Decimal;
use std::borrow::Cow;

const SPACES: [char; 4] = [' ', '\u{a0}', '\u{202f}', '\''];

/// Currencies that spreadsheets show as letters. The option `currency` takes any other too.
const CURRENCIES: [&str; 18] = [
    "USD", "EUR", "GBP", "CHF", "JPY", "CNY", "CAD", "AUD", "INR", "SEK", "NOK", "DKK", "PLN",
    "kr", "zł", "Kč", "Ft", "lei",
];

/// Normalizes a number: removes the grouping, and uses a point as the decimal mark. Other text stays invalid.
#[inline]
pub fn number<'a>(text: &'a str, dialect: &Dialect) -> Result<Cow<'a, str>, NeedsSetting> {
    let text = text.trim_ascii();
    if let Some(bare) = dialect.currency.as_deref().and_then(|sign| without_currency(text, sign)) {
        return Ok(bare_number(&bare, dialect)?.into_owned().into());
    }
    bare_number(text, dialect)
}

#[inline(always)]
fn bare_number<'a>(text: &'a str, dialect: &Dialect) -> Result<Cow<'a, str>, NeedsSetting> {
    let is_plain =
        text.bytes().all(|byte| byte as i8 > b',' as i8 || byte == b'+') && !text.ends_with('-');
    if !is_plain || dialect.decimal_mark == Some(DecimalMark::Comma) {
        return respell(text, dialect.decimal_mark).map(Cow::Owned);
    }
    if matches!(text.as_bytes(), [.., b'.', _, _, _]) && dialect.decimal_mark.is_none() {
        if dialect.has_semicolons.get() {
            doubt_about_point(text, dialect).map_or(Ok(()), Err)?;
        } else if !dialect.seen.get().doubtful_point {
            dialect.note(|seen| seen.doubtful_point = ungrouped(text, &['.'], ',').is_some());
        }
    }
    Ok(Cow::Borrowed(text))
}

/// Removes a currency sign from either end of a number, as in `-$5`, `$ (5.00)` or `5,00 €`.
fn without_currency(text: &str, sign: &str) -> Option<String> {
    let (before, mut after) = text.split_once(sign)?;
    // After letters, a point ends an abbreviation, as in `kr.500`. After a code such as `USD` it may also be a decimal point.
    if let Some(rest) = after.strip_prefix('.').filter(|_| sign.ends_with(char::is_alphabetic)) {
        after = sign.ends_with(char::is_lowercase).then_some(rest)?;
    }
    let has_digit = |part: &str| part.contains(|letter: char| letter.is_ascii_digit());
    match [before.trim(), after.trim()].concat() {
        // A spreadsheet's accounting format shows zero as a dash.
        bare if bare == "-" => Some("0".to_owned()),
        bare => (has_digit(before) != has_digit(after)).then_some(bare),
    }
}

/// Asks for the option `currency` if the text is a number with a currency sign.
#[cold]
pub fn doubt_about_currency(text: &str, dialect: &Dialect) -> Option<NeedsSetting> {
    let sign = text.trim_matches(|letter: char| {
        letter.is_ascii_digit() || letter.is_whitespace() || "+-\u{2212}().,'".contains(letter)
    });
    // A country may precede the sign, as in `US$`.
    let symbol =
        sign.trim_start_matches(|letter: char| letter.is_ascii_uppercase()).parse::<char>();
    let is_currency = matches!(symbol, Ok('$' | '¢'..='¥' | '฿' | '\u{20a0}'..='\u{20c0}'))
        || CURRENCIES.contains(&sign);
    let message = format!("{} has the currency sign {sign}; set the option currency", quoted(text));
    (is_currency && !dialect.is_set("currency") && without_currency(text, sign).is_some())
        .then(|| needs(message, &[&format!("currency={sign}"), "currency=none"]))
}

/// Whether `Decimal` would accept the number, and round it.
#[inline]
pub fn is_rounded_as_decimal(number: &str) -> bool {
    let is_short = number.len() <= Decimal::MAX_SCALE as usize
        && !number.bytes().any(|byte| byte | 0x20 == b'e');
    !is_short && parses_to_another_number(number)
}

#[cold]
fn parses_to_another_number(number: &str) -> bool {
    number.parse::<Decimal>().is_ok_and(|decimal| {
        Digits::parse(&decimal.to_string()) != Digits::parse(&number.replace('_', ""))
    })
}

/// Whether a float that was parsed from `number` has kept all of it. `is_shortest` recognizes the float's own spelling.
///
/// Some programs write a float with more digits than it needs, as in `0.10000000000000001`. Nothing is lost if the
/// float gives those digits again.
#[cold]
pub fn is_kept_as_float(number: &str, float: f64, is_shortest: impl Fn(&Digits) -> bool) -> bool {
    const MOST_DIGITS_OF_A_FLOAT: usize = 767;
    let exact = Digits::parse(number);
    let places = exact.as_ref().map_or(0, |exact| exact.count().saturating_sub(1));
    exact.as_ref().is_some_and(is_shortest)
        || (places < MOST_DIGITS_OF_A_FLOAT
            && exact == Digits::parse(&format!("{float:.places$e}")))
}

fn respell(text: &str, mark: Option<DecimalMark>) -> Result<String, NeedsSetting> {
    // East Asian keyboards type full-width digits and marks, which lie at a fixed distance from ASCII's.
    let narrow = |letter| match letter {
        '\u{ff0b}'..='\u{ff19}' => char::from((letter as u32 - 0xfee0) as u8),
        other => other,
    };
    let text = &*text.chars().map(narrow).collect::<String>();
    // A negative number may have a Unicode minus, brackets as in `(7.25)`, or a trailing minus as in `7.25-`.
    let bracketed = || text.strip_prefix('(')?.strip_suffix(')');
    let size = text.strip_prefix('\u{2212}').or_else(bracketed).or_else(|| text.strip_suffix('-'));
    let signed = size
        .filter(|size| size.starts_with(|first: char| first.is_ascii_digit()))
        .map(|size| format!("-{size}"));
    let text = signed.as_deref().unwrap_or(text);
    let with = |grouping, mark| {
        ungrouped(text, &[grouping], mark).or_else(|| ungrouped(text, &SPACES, mark))
    };
    match (mark, with(',', '.'), with('.', ',')) {
        (Some(DecimalMark::Point), Some(plain), _) | (Some(DecimalMark::Comma), _, Some(plain)) => {
            Ok(plain)
        }
        (None, Some(plain), other) if other.as_ref().is_none_or(|other| *other == plain) => {
            Ok(plain)
        }
        // Ask even if only a decimal comma fits, because one number does not prove that the points
        // in other numbers group thousands.
        (None, as_point, Some(_)) => Err(needs(
            format!(
                "the comma in {text:?} may mark the fraction or group thousands; set the option decimal-mark"
            ),
            &["decimal-mark=comma", "decimal-mark=point"][..1 + usize::from(as_point.is_some())],
        )),
        (Some(set), Some(_), None) | (Some(set), None, Some(_)) => Err(needs(
            format!(
                "{text:?} does not fit the option decimal-mark, so other numbers may be misread too"
            ),
            &[if set == DecimalMark::Comma { "decimal-mark=point" } else { "decimal-mark=comma" }],
        )),
        _ => Ok(text.to_owned()),
    }
}

/// Asks for the option `decimal-mark` if the point in text such as `3.706` may group thousands. That is likely in an
/// integer field, and in a file with semicolons.
pub fn doubt_about_point(text: &str, dialect: &Dialect) -> Option<NeedsSetting> {
    let message = format!("the point in {text:?} may group thousands; set the option decimal-mark");
    (dialect.decimal_mark.is_none() && text.contains('.') && ungrouped(text, &['.'], ',').is_some())
        .then(|| needs(message, &["decimal-mark=comma", "decimal-mark=point"]))
}

/// The digits of a whole number that is spelled as `12.00` or `3.706E+03`.
///
/// A spreadsheet shows 123456789012 as 1.23457E+11. So with `may_be_rounded`, every digit must be written out.
pub fn whole(number: &str, may_be_rounded: bool) -> Option<String> {
    let (digits, exponent) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let exponent = usize::from(exponent.parse::<u8>().ok()?);
    let (moved, rest) = fraction.split_at_checked(exponent.min(fraction.len()))?;
    let is_whole = rest.bytes().all(|digit| digit == b'0')
        && whole.ends_with(|last: char| last.is_ascii_digit());
    (is_whole && (moved.len() == exponent || !may_be_rounded))
        .then(|| format!("{whole}{moved:0<exponent$}"))
}

fn ungrouped(text: &str, grouping: &[char], mark: char) -> Option<String> {
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    let (whole, fraction) =
        unsigned.split_once(mark).map_or((unsigned, None), |(whole, rest)| (whole, Some(rest)));
    let is_digits = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    let groups: Vec<_> = whole.split(grouping).collect();
    let is_grouped = groups[0].len() <= 3
        && !groups[0].starts_with('0')
        && groups[1..].iter().all(|group| group.len() == 3);
    let is_number =
        (groups.len() == 1 || is_grouped) && groups.iter().copied().chain(fraction).all(is_digits);
    is_number.then(|| text.replace(grouping, "").replace(mark, "."))
}

#[cfg(test)]
mod tests {
    use super::{DecimalMark::*, *};

    fn plain(text: &str, decimal_mark: Option<DecimalMark>) -> Option<String> {
        number(text, &Dialect { decimal_mark, ..Dialect::default() }).ok().map(Cow::into_owned)
    }

    #[test]
    fn a_whole_number_that_a_spreadsheet_may_have_rounded_is_none() {
        for (text, expected) in [
            ("12.00", Some("12")),
            ("-3.706E+03", Some("-3706")),
            ("1.23457E+11", None),
            ("1.25e1", None),
            ("e1", None),
        ] {
            assert_eq!(whole(text, true).as_deref(), expected, "{text}");
        }
        assert_eq!(whole("1.2e3", false).as_deref(), Some("1200"));
    }

    #[test]
    fn a_comma_in_a_number_follows_the_option_and_a_wrong_option_is_noticed() {
        for (text, mark, expected) in [
            ("1,234", None, None),
            ("12,50", None, None),
            (" 1,234.50", None, Some("1234.50")),
            ("-1,234,567", None, Some("-1234567")),
            ("3\u{a0}706", None, Some("3706")),
            ("\u{2212}7.25", None, Some("-7.25")),
            ("(1,007.25)", None, Some("-1007.25")),
            ("7,25-", Some(Comma), Some("-7.25")),
            ("－１２.５０", None, Some("-12.50")),
            ("１，２３４", None, None),
            ("1,234", Some(Point), Some("1234")),
            ("1,234", Some(Comma), Some("1.234")),
            ("1.234,50", Some(Comma), Some("1234.50")),
            ("0.125", Some(Comma), None),
            ("0,125", Some(Point), None),
            ("1,2,3", Some(Point), Some("1,2,3")),
        ] {
            assert_eq!(plain(text, mark).as_deref(), expected, "{text}");
        }
    }
}
