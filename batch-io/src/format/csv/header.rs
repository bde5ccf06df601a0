//! Finds a CSV file's header line and separator, by looking for the names of the item's fields.

use super::{
    other_dialects,
    split::{Split, Splitter},
};
use crate::{
    dialect::Dialect,
    error::needs,
    read::{
        input::{is_break, line_breaks},
        syntax::is_blank,
    },
    value::{
        names::{Column, are_alike, check_columns, key, match_columns},
        shape::Shape,
    },
};

use batch_core::{BoxError, fault::NeedsSetting};
use std::{borrow::Cow, cmp::Reverse, collections::HashSet};

const SEPARATORS: [&str; 4] = [",", ";", "\t", "|"];

/// How many lines at the top of a file are searched for the header.
const LINES_SEARCHED: usize = 100;
/// How many lines below a map's header are tried as a better header.
const RIVALS_TRIED: usize = 10;
pub const BYTES_SEARCHED: usize = 64 * 1024;

#[derive(Clone)]
pub struct Header {
    pub separator: String,
    /// The number of bytes up to the end of the header line.
    pub length: usize,
    pub names: Vec<String>,
    /// The header line, without its line break.
    pub text: String,
    /// If the header has a space after each separator, the index of the first such field. From that field on, one
    /// leading space is removed from each value.
    pub padded_from: Option<usize>,
    pub columns: Vec<Column>,
    pub has_quotes: bool,
    /// For each byte, whether a field that starts with it may be one of the names.
    initials: [bool; 256],
    /// The [`key`] of each name. Empty if the names are all numbers, which data can be too.
    keys: HashSet<String>,
}

/// What a record is, judged by how many of its fields are the header's names.
#[derive(PartialEq, Eq)]
pub enum Likeness {
    Data,
    SameHeader,
    OtherHeader,
}

fn splitters(dialect: &Dialect) -> Vec<Splitter> {
    let separators = dialect.separator.as_deref().map_or(SEPARATORS.to_vec(), |named| vec![named]);
    separators.into_iter().map(|separator| Splitter::new(separator, dialect)).collect()
}

fn line_starts(text: &[u8]) -> impl Iterator<Item = usize> {
    let starts =
        (0..text.len()).filter(|&at| !is_break(&text[at]) && (at == 0 || is_break(&text[at - 1])));
    starts.take(LINES_SEARCHED)
}

fn keys(names: &[String]) -> HashSet<String> {
    let has_words = names.iter().any(|name| name.contains(char::is_alphabetic));
    names.iter().map(|name| key(name)).filter(|key| has_words && !key.is_empty()).collect()
}

fn initials(names: &[String]) -> [bool; 256] {
    // Any byte beyond ASCII may start a byte order mark, or a letter in another case.
    let mut initials = std::array::from_fn(|byte| byte == usize::from(b' ') || byte >= 0x80);
    for first in names.iter().filter_map(|name| name.bytes().next()) {
        initials[usize::from(first.to_ascii_lowercase())] = true;
        initials[usize::from(first.to_ascii_uppercase())] = true;
    }
    initials
}

impl Header {
    /// Picks the line and separator that match the most of `fields`; the first wins a tie. For a map, which has no
    /// `fields`, the header is the first line.
    pub fn find(
        text: &[u8],
        fields: Option<&[&'static str]>,
        dialect: &Dialect,
    ) -> Result<Self, BoxError> {
        let lines = if fields.is_some() { LINES_SEARCHED } else { 1 };
        let header = Self::best(text, lines, fields, dialect)
            .ok_or("it is empty, and has not even a header")?;
        match fields {
            None if !dialect.is_set("skip-lines") && !dialect.is_replay => {
                header.refuse_title(text, dialect)?
            }
            Some(_) if header.columns.is_empty() && !dialect.is_set("quote") => {
                let single = Dialect { quote: Some(b'\''), ..dialect.clone() };
                if Self::best(text, lines, fields, &single)
                    .is_some_and(|header| !header.columns.is_empty())
                {
                    return Err(needs(
                        "its header is in single quotes; set the option quote".to_owned(),
                        &["quote='"],
                    )
                    .into());
                }
            }
            _ => {}
        }
        other_dialects::refuse_drawn_table(&header.text, &text[header.length..], dialect)?;
        let fields = fields.unwrap_or_default();
        if header.columns.is_empty() {
            return Err(format!(
                "no line near its top names any of the columns {}; \
                 if it has no header, call `.by_position()` on the reader, \
                 and if it has an unusual separator, set the option `separator`",
                fields.join(", ")
            )
            .into());
        }
        check_columns(&header.names, &header.columns, fields, dialect)?;
        Ok(header)
    }

    /// The number of columns up to the last that has a name.
    pub fn width(&self) -> usize {
        self.names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1)
    }

    /// Whether the record has a field for each name, and no value beyond them.
    pub fn fits(&self, record: &Splitter) -> bool {
        record.ends().len() >= self.width() && record.fields().skip(self.width()).all(is_blank)
    }

    /// A map has no fields by which to know its header. So the first line is in doubt if a later line fits as many of the
    /// records below it, with another separator or another number of columns.
    fn refuse_title(&self, text: &[u8], dialect: &Dialect) -> Result<(), NeedsSetting> {
        let support = |header: &Self, text: &[u8]| {
            let (mut splitter, mut rest, mut count) =
                (Splitter::new(&header.separator, dialect), &text[header.length..], 0);
            for _ in 0..LINES_SEARCHED {
                rest = &rest[rest.iter().take_while(|byte| is_break(byte)).count()..];
                let Some(Split::Record(length)) =
                    (!rest.is_empty()).then(|| splitter.split(rest, true))
                else {
                    break;
                };
                count += usize::from(!splitter.is_blank() && header.fits(&splitter));
                rest = &rest[length..];
            }
            count
        };
        let (own, mut splitter) = (support(self, text), Splitter::new(&self.separator, dialect));
        for start in line_starts(text).filter(|&start| start >= self.length).take(RIVALS_TRIED) {
            splitter.split(&text[start..], true);
            if self.names.len() > 1 && splitter.ends().len() == self.names.len() {
                continue;
            }
            let Some(rival) = Self::best(&text[start..], 1, None, dialect) else { continue };
            let differs = rival.width() > 1
                && (&rival.separator, rival.width()) != (&self.separator, self.width());
            // The rival's own line counts as one of the records that the first line may head.
            if differs
                && rival.columns.len() == rival.width()
                && support(&rival, &text[start..]) >= own.saturating_sub(1).max(1)
            {
                let lines = line_breaks(&text[..start]);
                let message = format!(
                    "its first line may be a title, and line {} its header; set the option skip-lines",
                    lines + 1
                );
                return Err(needs(message, &[&format!("skip-lines={lines}"), "skip-lines=0"]));
            }
        }
        Ok(())
    }

    #[inline]
    fn has_name(&self, field: &[u8]) -> bool {
        field.first().is_some_and(|&first| self.initials[usize::from(first)])
            && str::from_utf8(field).is_ok_and(|field| self.keys.contains(&key(field)))
    }

    /// Recognizes a record that consists of the header's names, as files have that were joined together.
    #[inline]
    pub fn likeness(&self, record: &Splitter) -> Likeness {
        let (text, first) = (record.text(), record.ends().first().copied().unwrap_or(0));
        if (first > 0 && !self.has_name(&text[..first]))
            || !record.fields().all(|field| is_blank(field) || self.has_name(field))
        {
            return Likeness::Data;
        }
        let names: Vec<_> = record.fields().map(String::from_utf8_lossy).collect();
        let is_in_place =
            |(own, other): (&String, &Cow<'_, str>)| own == other || are_alike(other, own);
        match () {
            () if self.fits(record)
                && self.width() > 1
                && self.names.iter().zip(&names).all(is_in_place) =>
            {
                Likeness::SameHeader
            }
            () if self.is_mostly_named_by(record) => Likeness::OtherHeader,
            () => Likeness::Data,
        }
    }

    /// Whether the record's fields include most of the header's names, and at least two.
    #[cold]
    pub fn is_mostly_named_by(&self, record: &Splitter) -> bool {
        let fields = record.fields().filter(|field| self.has_name(field));
        let named: HashSet<_> = fields.map(|field| key(&String::from_utf8_lossy(field))).collect();
        named.len() > 1
            && named.len() * 2 > self.width()
            && named.iter().any(|name| name.contains(char::is_alphabetic))
    }

    /// Finds a header in a file that is read by position: a first line that names every field is still a header.
    pub fn unexpected(text: &[u8], fields: &[&'static str], dialect: &Dialect) -> Option<Self> {
        let header = Self::best(text, 1, Some(fields), dialect)?;
        (header.columns.len() == fields.len()
            && check_columns(&header.names, &header.columns, fields, dialect).is_ok())
        .then_some(header)
    }

    /// Whether the line at `start` looks like a data row under this header. Such a row ends the search, because
    /// choosing a better header further down would drop the rows above it as a title.
    fn heads(&self, start: usize, separator: &str, fields: usize) -> bool {
        let is_mostly_ours = self.columns.len() * 2 > self.names.len() || self.columns.len() > 2;
        is_mostly_ours
            && start >= self.length
            && self.separator == separator
            && self.names.len() == fields
            && fields > 1
    }

    fn best(
        text: &[u8],
        lines: usize,
        fields: Option<&[&'static str]>,
        dialect: &Dialect,
    ) -> Option<Self> {
        let (mut splitters, mut best) = (splitters(dialect), None::<Self>);
        // In a replay, the first column is the reject id that the export added, so the padding starts one field later.
        let second = 1 + usize::from(dialect.is_replay);
        for start in line_starts(text).take(lines) {
            let mut is_row_of_best = false;
            for splitter in &mut splitters {
                let Split::Record(length) = splitter.split(&text[start..], true) else { continue };
                let names: Vec<_> = splitter
                    .fields()
                    .map(|name| String::from_utf8_lossy(name).trim().to_owned())
                    .collect();
                let columns = match_columns(&names, fields);
                is_row_of_best |= columns.is_empty()
                    && best
                        .as_ref()
                        .is_some_and(|best| best.heads(start, &splitter.separator, names.len()));
                if best.as_ref().is_none_or(|best| columns.len() > best.columns.len()) {
                    let line = String::from_utf8_lossy(&text[start..start + length]);
                    best = Some(Self {
                        has_quotes: !splitter.quoted().is_empty(),
                        initials: initials(&names),
                        keys: keys(&names),
                        separator: splitter.separator.clone(),
                        length: start + length,
                        text: line.trim_end_matches(['\r', '\n']).to_owned(),
                        padded_from: Some(second).filter(|&second| {
                            names.len() > second
                                && splitter.fields().skip(second).all(|name| name.starts_with(b" "))
                        }),
                        names,
                        columns,
                    });
                }
            }
            if is_row_of_best
                || fields
                    .zip(best.as_ref())
                    .is_some_and(|(fields, best)| best.columns.len() >= fields.len())
            {
                break;
            }
        }
        best
    }
}

/// Chooses the separator of a file without a header: the separator with which the most lines near the top fit the item.
pub fn separator_for(text: &[u8], shape: Shape, dialect: &Dialect) -> Result<String, NeedsSetting> {
    let fits = |splitter: &Splitter| match shape {
        Shape::Struct(fields) => splitter.ends().len() == fields.len(),
        Shape::Sequence(Some(length)) => splitter.ends().len() == length,
        Shape::Enum(tags) => {
            let first = splitter.fields().next().unwrap_or_default().trim_ascii();
            tags.iter().any(|tag| tag.as_bytes().eq_ignore_ascii_case(first))
        }
        _ => true,
    };
    let score = |mut splitter: Splitter| {
        let lines = line_starts(text).filter(|&start| {
            matches!(splitter.split(&text[start..], true), Split::Record(_))
                && splitter.ends().len() > 1
                && fits(&splitter)
        });
        (Reverse(lines.count()), splitter.separator)
    };
    let mut scores: Vec<_> = splitters(dialect).into_iter().map(score).collect();
    scores.sort_by_key(|(lines, _)| *lines);
    match &scores[..] {
        [(best @ Reverse(1..), one), (next, other), ..] if best == next => {
            let message = format!(
                "its fields may be separated by {one:?} or by {other:?}; set the option separator"
            );
            let settings = [one, other]
                .map(|separator| format!("separator={}", separator.replace('\t', "tab")));
            Err(NeedsSetting { message, settings: settings.into() })
        }
        _ => Ok(scores.swap_remove(0).1),
    }
}
