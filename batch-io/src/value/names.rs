//! Matches the names in a file to a struct's fields.

fn letters(name: &str) -> impl Iterator<Item = char> {
    name.chars().filter(|letter| letter.is_alphanumeric()).flat_map(char::to_lowercase)
}

/// Whether two names are equal apart from case, spaces and punctuation, as `Traded On`, `traded_on` and `tradedOn` are.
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
    let (name, field): (String, String) = (letters(name).collect(), letters(field).collect());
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
pub fn check_columns(names: &[String], columns: &[Column], fields: &[&str]) -> Result<(), String> {
    let mut read = std::collections::HashSet::new();
    if let Some(again) = columns.iter().find(|column| !read.insert(&*column.field)) {
        return Err(format!(
            "it has the column `{}` twice; remove or rename one",
            names[again.index]
        ));
    }
    // An optional field would otherwise lose its whole column to a typo.
    for field in fields.iter().filter(|field| !read.contains(**field)) {
        let is_spare = |index| columns.iter().all(|column| column.index != index);
        let mut names = names.iter().enumerate();
        if let Some((_, name)) =
            names.find(|(index, name)| is_near(name, field) && is_spare(*index))
        {
            return Err(format!("it has no column `{field}`, but it has `{name}`; rename that"));
        }
    }
    Ok(())
}

pub fn lacks_column(field: &str, names: &[String]) -> String {
    format!("the file has no column `{field}`, only {}; add or rename one", names.join(", "))
}
