//! Finds a CSV file's header line and separator, by looking for the names of the item's fields.

use super::split::{Split, Splitter};
use crate::{
    dialect::Dialect,
    read::input::is_break,
    value::{
        names::{Column, check_columns, match_columns},
        shape::Shape,
    },
};

use batch_core::fault::NeedsSetting;
use std::cmp::Reverse;

const SEPARATORS: [&str; 4] = [",", ";", "\t", "|"];

/// How many lines at the top of a file are searched for the header.
const LINES_SEARCHED: usize = 100;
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

impl Header {
    /// Picks the line and separator that match the most of `fields`; the first wins a tie. For a map, which has no
    /// `fields`, the header is the first line.
    pub fn find(
        text: &[u8],
        fields: Option<&[&'static str]>,
        dialect: &Dialect,
    ) -> Result<Self, String> {
        let lines = if fields.is_some() { LINES_SEARCHED } else { 1 };
        let header = Self::best(text, lines, fields, dialect)
            .ok_or("it is empty, and has not even a header")?;
        let fields = fields.unwrap_or_default();
        if header.columns.is_empty() {
            return Err(format!(
                "no line near its top names any of the columns {}; \
                 if it has no header, call `.by_position()` on the reader, \
                 and if it has an unusual separator, set the option `separator`",
                fields.join(", ")
            ));
        }
        check_columns(&header.names, &header.columns, fields).map(|()| header)
    }

    /// Finds a header in a file that is read by position: a first line that names every field is still a header.
    pub fn unexpected(text: &[u8], fields: &[&'static str], dialect: &Dialect) -> Option<Self> {
        let header = Self::best(text, 1, Some(fields), dialect)?;
        (header.columns.len() == fields.len()
            && check_columns(&header.names, &header.columns, fields).is_ok())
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
