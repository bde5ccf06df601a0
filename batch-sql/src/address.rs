//! Keeps passwords out of messages.

/// Replaces the password in a database URL or a connection string with `***`.
///
/// This also works on URLs that do not parse, since those are the URLs that errors quote.
pub fn redact_url(url: &str) -> String {
    let lowercase = url.to_ascii_lowercase();
    let value_after = |(start, word): (usize, &str)| {
        let rest = &url[start + word.len()..];
        Some(url.len() - rest.trim_start().strip_prefix('=')?.len())
    };
    let names = ["password", "pwd"].into_iter().flat_map(|word| lowercase.match_indices(word));
    let parameter = names.filter_map(value_after).min();
    let head = &url[..parameter.unwrap_or(url.len())];
    let user = head.find("://").map(|scheme| scheme + 3);
    let colon = head[user.unwrap_or(0)..].find(':').map(|colon| user.unwrap_or(0) + colon + 1);
    let password = colon.and_then(|start| match head[start..].rfind('@') {
        Some(at) => Some(start..start + at),
        // If the `@` is missing, the password looks like a port. So hide any "port" that is not a number.
        None => {
            let port = head[start..].split(['/', '?']).next()?;
            (user.is_some()
                && port.parse::<u16>().is_err()
                && !head.starts_with("sqlite")
                && !head.contains('['))
            .then_some(start..head.len())
        }
    });
    let mut shown = head.to_owned();
    if let Some(password) = password {
        shown.replace_range(password, "***");
    }
    shown + if parameter.is_some() { "***" } else { "" }
}

#[cfg(test)]
mod tests {
    use super::redact_url;

    #[test]
    fn hides_the_password_wherever_it_stands() {
        for (url, shown) in [
            ("postgres://ann:s3cret@db:5432/books", "postgres://ann:***@db:5432/books"),
            ("postgres://ann:s3/c#r@et@db/books", "postgres://ann:***@db/books"),
            (
                "postgres://db/books?user=ann&Password=s3&cret",
                "postgres://db/books?user=ann&Password=***",
            ),
            ("postgres://db/passwords?password=s3cret", "postgres://db/passwords?password=***"),
            ("postgres:/ann:s3cret@db", "postgres:***@db"),
            ("host=db password = s3cret", "host=db password =***"),
            ("Server=db;Uid=a;Pwd=s3cret", "Server=db;Uid=a;Pwd=***"),
            ("postgres://ann:s3cret%40db/books", "postgres://ann:***"),
            ("postgres://ann@db:5432/books", "postgres://ann@db:5432/books"),
            ("sqlite://batch.db", "sqlite://batch.db"),
        ] {
            assert_eq!(redact_url(url), shown);
        }
    }
}
