//! Keeps the passwords in URLs out of everything that is stored or shown.

use serde_json::Value;

/// What stands in place of a password.
const HIDDEN: &str = "***";

/// The text with `***` for the password of each URL in it, before the host or in the query.
///
/// ```
/// let hidden = batch_core::__private::hide_passwords("no answer from https://ann:s3cret@example.com/v1");
/// assert_eq!(hidden, "no answer from https://ann:***@example.com/v1");
/// ```
pub fn hide_passwords(text: &str) -> String {
    let hide = |word: &str| match word.split_once("://") {
        Some((scheme, rest)) => format!("{scheme}://{}", hide_in_query(&hide_in_logins(rest))),
        None => word.to_owned(),
    };
    text.split_inclusive(ends_url).map(hide).collect()
}

fn ends_url(letter: char) -> bool {
    letter.is_whitespace() || letter == '"'
}

/// Hides the login's password in a URL that starts after its scheme, and in each URL that follows without a space.
fn hide_in_logins(urls: &str) -> String {
    let (mut rest, after_logins) = urls.split_at(urls.rfind('@').map_or(0, |at| at + 1));
    let mut shown = String::new();
    while !rest.is_empty() {
        if let Some((user, after_password)) = split_login(rest) {
            shown += &format!("{user}:{HIDDEN}");
            rest = after_password;
        }
        let next_url = rest.find("://").map_or(rest.len(), |colon| colon + "://".len());
        shown += &rest[..next_url];
        rest = &rest[next_url..];
    }
    shown + after_logins
}

/// The text before and after the password, if the URL has one.
fn split_login(url: &str) -> Option<(&str, &str)> {
    let authority = url.split(['/', '?', '#']).next().unwrap_or(url);
    let login_end = authority.rfind('@').or_else(|| {
        // If the password has an unescaped `/`, the authority ends early and the password looks like an invalid port.
        let (host, port) = authority.split_once(':')?;
        url.rfind('@').filter(|_| !host.starts_with('[') && port.parse::<u16>().is_err())
    })?;
    let (user, password) = url[..login_end].split_once(':')?;
    (!password.is_empty()).then_some((user, &url[login_end..]))
}

fn hide_in_query(url: &str) -> String {
    let is_separator = |letter| matches!(letter, '?' | '&' | ';') || ends_url(letter);
    let hide = |pair: &str| match pair.split_once('=') {
        Some((name, value))
            if ["password", "passwd", "pwd"]
                .iter()
                .any(|end| name.to_lowercase().ends_with(end)) =>
        {
            format!("{name}={HIDDEN}{}", &value[value.trim_end_matches(is_separator).len()..])
        }
        _ => pair.to_owned(),
    };
    url.split_inclusive(is_separator).map(hide).collect()
}

/// Whether the text has a URL whose password has been taken out.
pub fn lacks_password(text: &str) -> bool {
    let filled = text.replace(HIDDEN, "x");
    hide_passwords(&filled) != filled && hide_passwords(text) == text
}

/// Every string in a JSON value, at any depth.
pub(crate) fn texts_in(value: &Value) -> Vec<&str> {
    match value {
        Value::String(text) => vec![text],
        Value::Array(values) => values.iter().flat_map(texts_in).collect(),
        Value::Object(values) => values.values().flat_map(texts_in).collect(),
        _ => Vec::new(),
    }
}

/// A copy of the JSON value, with `change` applied to each string.
pub(crate) fn with_texts(value: &Value, change: &impl Fn(&str) -> String) -> Value {
    match value {
        Value::String(text) => change(text).into(),
        Value::Array(values) => values.iter().map(|value| with_texts(value, change)).collect(),
        Value::Object(values) => {
            values.iter().map(|(name, value)| (name.clone(), with_texts(value, change))).collect()
        }
        other => other.clone(),
    }
}

/// A copy of the JSON value, with the passwords in its strings hidden.
pub fn without_passwords(value: &Value) -> Value {
    with_texts(value, &hide_passwords)
}

/// The name of the environment variable that supplies a parameter's whole value, including the password.
pub fn password_variable(parameter: &str) -> String {
    format!("BATCH_PARAM_{}", parameter.to_uppercase().replace('-', "_"))
}

/// Known URLs with their passwords, used to put the passwords back into stored values.
#[derive(Clone, Default)]
pub(crate) struct Passwords(Vec<String>);

impl Passwords {
    /// Remembers each URL in the text that has a password.
    pub fn learn(&mut self, text: &str) {
        let urls = text.split(ends_url).filter(|url| hide_passwords(url) != *url);
        self.0.extend(urls.map(str::to_owned));
    }

    pub fn restore(&self, value: &Value) -> Value {
        let put_back = |text: String, url: &String| text.replace(&hide_passwords(url), url);
        with_texts(value, &|text| self.0.iter().fold(text.to_owned(), put_back))
    }

    /// The opposite of [`Passwords::restore`]. Unknown passwords are not hidden, since they could not be restored.
    pub fn hide(&self, value: &Value) -> Value {
        let take_out = |text: String, url: &String| text.replace(url, &hide_passwords(url));
        with_texts(value, &|text| self.0.iter().fold(text.to_owned(), take_out))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_is_hidden_wherever_a_url_has_it() {
        for (text, hidden) in [
            ("postgres://ann:s3cret@db:5432/books", "postgres://ann:***@db:5432/books"),
            ("redis://:s3@cret@db", "redis://:***@db"),
            ("postgres://ann:s3/c#ret@db/books", "postgres://ann:***@db/books"),
            (
                "x://db?user=ann&Password=s3cret&ssl=1 fails",
                "x://db?user=ann&Password=***&ssl=1 fails",
            ),
            ("a://u:p@h,b://u:q@h", "a://u:***@h,b://u:***@h"),
            ("https://h/go?to=ftp://u:p@h/x", "https://h/go?to=ftp://u:***@h/x"),
            ("jdbc:sqlserver://db;pwd=s3cret", "jdbc:sqlserver://db;pwd=***"),
            ("\"a://u:p@h\" or b://u:q@h", "\"a://u:***@h\" or b://u:***@h"),
        ] {
            assert_eq!(hide_passwords(text), hidden);
            assert!(lacks_password(hidden) && !lacks_password(text), "{text}");
        }
    }

    #[test]
    fn other_text_stays_as_it_is() {
        for text in [
            "https://h:8080/@ann",
            "ftp://ann@h/a:b",
            "http://[::1]/a@b",
            "mailto:a@b",
            "password=x",
            "x://h/***",
        ] {
            assert_eq!(hide_passwords(text), text);
            assert!(!lacks_password(text), "{text}");
        }
    }
}
