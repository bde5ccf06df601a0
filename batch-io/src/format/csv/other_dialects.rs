//! Recognizes records that are not bad, but written in another dialect than the reader expects. Skipping them would lose
//! good data, so the step fails and names the option.

use super::split::{Split, Splitter};
use crate::{
    dialect::{Dialect, UNQUOTED},
    error::needs,
    read::input::is_break,
};
use batch_core::{BoxError, fault::NeedsSetting};

/// Whether a record at the top of the file has quotes that it needs. A stray quote in such a file is a bad record, and
/// not a sign of another dialect.
pub fn needs_its_quotes(mut text: &[u8], separator: &str, dialect: &Dialect) -> bool {
    let Some(quote) = dialect.quote.filter(|quote| text.contains(quote)) else { return false };
    let mut splitter = Splitter::new(separator, dialect);
    let needs_quotes = |(field, &is_quoted): (&[u8], &bool)| {
        is_quoted
            && field
                .iter()
                .any(|byte| *byte == quote || is_break(byte) || separator.as_bytes()[0] == *byte)
    };
    loop {
        text = &text[text.iter().take_while(|byte| is_break(byte)).count()..];
        let Some(Split::Record(length)) = (!text.is_empty()).then(|| splitter.split(text, false))
        else {
            return false;
        };
        if splitter.are_quotes_closed()
            && splitter.fields().zip(splitter.quoted()).any(needs_quotes)
        {
            return true;
        }
        text = &text[length..];
    }
}

/// Finds the dialects in which the start of a record that could not be split is a record that `fits`. `has_quotes` says
/// whether the file is known to quote its fields.
#[cold]
pub fn that_would_read(
    record: &[u8],
    separator: &str,
    has_quotes: bool,
    dialect: &Dialect,
    fits: impl Fn(&Splitter) -> bool,
) -> Option<Vec<String>> {
    let Dialect { quote, escape, .. } = *dialect;
    let (may_escape, may_requote) =
        (!dialect.is_set("escape"), !dialect.is_set("quote") && !has_quotes && quote.is_some());
    let others = [
        (may_escape && record.contains(&b'\\'), quote, Some(b'\\'), "escape=\\", "escape=none"),
        (may_requote && record.contains(&b'\''), Some(b'\''), escape, "quote='", "quote=\""),
        (may_requote && record.contains(&b'"'), None, None, "quote=none", "quote=\""),
    ];
    others.into_iter().find_map(|(is_possible, quote, escape, setting, default)| {
        let mut splitter = is_possible.then(|| Splitter::with(separator, quote, escape))?;
        let is_read = matches!(splitter.split(record, true), Split::Record(_))
            && splitter.are_quotes_closed()
            && fits(&splitter)
            && (quote.is_none() || !splitter.quoted().is_empty());
        is_read.then(|| vec![setting.to_owned(), default.to_owned()])
    })
}

/// Asks for the option `escape` if a record between tabs has backslashes, and each of them may be an escape. MySQL's
/// client and PostgreSQL's COPY write a line break as `\n`.
pub fn refuse_escapes(record: &[u8]) -> Result<(), NeedsSetting> {
    let (mut rest, mut has_escape) = (record, false);
    while let Some(at) = memchr::memchr(b'\\', rest) {
        match rest.get(at + 1) {
            Some(b'\\' | b'n' | b'r' | b't' | b'0') => has_escape = true,
            Some(b'N') => {}
            _ => return Ok(()),
        }
        rest = &rest[at + 2..];
    }
    if has_escape { Err(has_escapes()) } else { Ok(()) }
}

pub fn has_escapes() -> NeedsSetting {
    let message = "its backslashes may be escapes, as in what MySQL and PostgreSQL export; set the option escape";
    needs(message.to_owned(), &[&format!("escape={UNQUOTED}"), "escape=none"])
}

/// Refuses a table with a line drawn under its header, unless the option `comments` covers that line. If the header is
/// padded, then so are the values, and long ones may be cut or wrapped.
pub fn refuse_drawn_table(header: &str, below: &[u8], dialect: &Dialect) -> Result<(), BoxError> {
    let line = below.trim_ascii_start().split(is_break).next().unwrap_or_default();
    let is_drawn = line.windows(3).any(|three| three == b"---")
        && line.iter().all(|byte| b"-+|,;: \t".contains(byte));
    match () {
        () if !is_drawn || dialect.comments.as_ref().is_some_and(|start| line.starts_with(start.as_bytes())) => Ok(()),
        () if header.contains("  ") || header.contains(" |") => {
            Err("it is a table that is drawn for reading, with padded values; export it as CSV, as with `psql --csv`".into())
        }
        () => Err(needs("it has a line of dashes under its header; set the option comments".to_owned(), &["comments=--"]).into()),
    }
}
