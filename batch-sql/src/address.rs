//! Keeps passwords out of messages.

/// The text with `***` for the password, if it is a database URL or a connection string.
///
/// It works on URLs that do not parse too, since those are the ones that get quoted in errors.
pub fn redact(url: &str) -> String {
    let lowercase = url.to_ascii_lowercase();
    let parameter = lowercase.find("password=").map(|at| at + "password=".len());
    let head = &url[..parameter.unwrap_or(url.len())];
    let user = head.find("://").map_or(0, |scheme| scheme + 3);
    let password = head.rfind('@').filter(|&at| at > user).and_then(|at| {
        let colon = head[user..at].find(':')?;
        Some(user + colon + 1..at)
    });
    let mut shown = head.to_owned();
    if let Some(password) = password {
        shown.replace_range(password, "***");
    }
    shown + if parameter.is_some() { "***" } else { "" }
}

#[cfg(test)]
mod tests {
    use super::redact;

    #[test]
    fn hides_the_password_wherever_it_stands() {
        for (url, shown) in [
            ("postgres://ann:s3cret@db:5432/books", "postgres://ann:***@db:5432/books"),
            ("postgres://ann:s3/c#r@et@db/books", "postgres://ann:***@db/books"),
            (
                "postgres://db/books?user=ann&Password=s3&cret",
                "postgres://db/books?user=ann&Password=***",
            ),
            ("postgres:/ann:s3cret@db", "postgres:***@db"),
            ("host=db password=s3cret", "host=db password=***"),
            ("postgres://ann@db:5432/books", "postgres://ann@db:5432/books"),
            ("sqlite://batch.db", "sqlite://batch.db"),
        ] {
            assert_eq!(redact(url), shown);
        }
    }
}
