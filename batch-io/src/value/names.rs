//! Matches the names in a file to a struct's fields.

use super::shape::field_ids;
use crate::dialect::Dialect;
use batch_core::fault::NeedsSetting;
use serde::de::DeserializeOwned;

/// A name without its letter case and the separators between its words. An XML attribute loses its `@`.
fn letters(name: &str) -> impl Iterator<Item = char> {
    let name = name.trim_start_matches(['@', '\u{feff}']).trim();
    let is_digit = |letter: Option<char>| letter.is_some_and(|letter| letter.is_ascii_digit());
    let kept = move |(at, letter): (usize, char)| {
        let (before, after) = (&name[..at], &name[at + letter.len_utf8()..]);
        // At an end, a dash is a minus, as in `Price -`.
        let is_separator = letter.is_whitespace()
            || matches!(letter, '_' | '.')
            || (matches!(letter, '-' | '/') && !before.is_empty() && !after.is_empty());
        match is_separator {
            // `q1_1` is not `q11`.
            true => (is_digit(before.chars().next_back()) && is_digit(after.chars().next()))
                .then_some('_'),
            false => Some(letter),
        }
    };
    name.char_indices().filter_map(kept).flat_map(char::to_lowercase)
}

/// A text that is equal for names that [`are_alike`].
pub fn key(name: &str) -> String {
    letters(name).collect()
}

/// Whether two names are equal apart from case and word separators, as `Traded On`, `traded_on` and `tradedOn` are.
pub fn are_alike(name: &str, field: &str) -> bool {
    letters(name).eq(letters(field)) && letters(name).next().is_some()
}

/// The field with exactly this name, or else a field with a similar name that has no exact match among `names`.
pub fn field_for<'n>(
    name: &str,
    fields: &[&'static str],
    names: impl Iterator<Item = &'n str> + Clone,
) -> Option<&'static str> {
    let is_free = |field: &str| !names.clone().any(|other| other == field);
    let alike = || fields.iter().find(|field| are_alike(name, field) && is_free(field));
    fields.iter().find(|field| **field == name).or_else(alike).copied()
}

/// The variant that has this name in any letter case. If there is no such variant, returns `name`.
pub fn variant_for<'a>(name: &'a str, variants: &[&'static str]) -> &'a str {
    let alike = variants.iter().find(|variant| variant.eq_ignore_ascii_case(name));
    alike.filter(|_| !variants.contains(&name)).copied().unwrap_or(name)
}

/// Whether `name` is one typo away from `field`. Short names and numbered names never match, since they often differ by
/// one character on purpose.
pub fn is_near(name: &str, field: &str) -> bool {
    let (name, field) = (key(name), key(field));
    let is_numbered = |name: &str| name.ends_with(|last: char| last.is_ascii_digit());
    field.len() >= 4
        && !is_numbered(&name)
        && !is_numbered(&field)
        && name.get(..1) == field.get(..1)
        && strsim::osa_distance(&name, &field) <= 1
}

/// A column that the struct reads.
#[derive(Clone)]
pub struct Column {
    pub field: std::borrow::Cow<'static, str>,
    pub index: usize,
}

/// The columns whose names match these fields. Without `fields`, as for a map, every column that has a name.
pub fn match_columns(names: &[String], fields: Option<&[&'static str]>) -> Vec<Column> {
    let column = |(index, name): (usize, &String)| {
        let field = match fields {
            Some(fields) => field_for(name, fields, names.iter().map(String::as_str))?.into(),
            None => (!name.is_empty()).then(|| name.clone())?.into(),
        };
        Some(Column { field, index })
    };
    names.iter().enumerate().filter_map(column).collect()
}

/// Refuses a column that appears twice, and a column whose name looks like a typo for a missing field.
pub fn check_columns(
    names: &[String],
    columns: &[Column],
    fields: &[&str],
    dialect: &Dialect,
) -> Result<(), String> {
    let mut read = std::collections::HashSet::new();
    if let Some(again) = columns.iter().find(|column| !read.insert(&*column.field)) {
        return Err(format!(
            "it has the column `{}` twice; remove or rename one",
            names[again.index]
        ));
    }
    // An optional field would otherwise lose its whole column to a typo.
    for field in fields.iter().filter(|field| {
        !read.contains(**field) && !dialect.absent.iter().any(|absent| absent == *field)
    }) {
        let is_spare = |index| columns.iter().all(|column| column.index != index);
        let mut names = names.iter().enumerate();
        if let Some((_, name)) =
            names.find(|(index, name)| is_near(name, field) && is_spare(*index))
        {
            return Err(format!(
                "it has no column `{field}`, but it has `{name}`; rename that if it is the same column"
            ));
        }
    }
    Ok(())
}

pub fn lacks_column(field: &str, names: &[String]) -> String {
    format!("the file has no column `{field}`, only {}; add or rename one", names.join(", "))
}

/// Asks for the option `absent` if `T` has a field that no column fills, and the file has a column that nothing reads.
/// That column may be the field's under another name, and all its values would be lost.
pub fn doubt_about_columns<T: DeserializeOwned>(
    names: &[String],
    columns: &[Column],
    dialect: &Dialect,
) -> Option<NeedsSetting> {
    let is_unused = |&(index, name): &(usize, &String)| {
        !name.is_empty()
            && name != batch_core::store::ExportFormat::ID_COLUMN
            && columns.iter().all(|column| column.index != index)
    };
    let unused: Vec<_> =
        names.iter().enumerate().filter(is_unused).map(|(_, name)| format!("`{name}`")).collect();
    let fields = if unused.is_empty() { Vec::new() } else { field_ids::<T>() };
    let is_settled = |name: &str| {
        columns.iter().any(|column| column.field == name)
            || dialect.absent.iter().any(|absent| absent == name)
    };
    let missing = fields
        .iter()
        .filter(|(_, id)| !fields.iter().any(|(alias, other)| other == id && is_settled(alias)));
    let missing = missing.map(|(name, _)| *name).collect::<Vec<_>>();
    let message = format!(
        "the file has no column `{}`, and nothing reads its {}; rename the column that is meant, or set the option absent",
        missing.join("`, `"),
        unused.join(", ")
    );
    (!missing.is_empty()).then(|| NeedsSetting {
        message,
        settings: vec![dialect.adding("absent", &missing.join(","))],
    })
}
