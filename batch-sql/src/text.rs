//! Scans users' SQL, ignoring its literals and comments.

use crate::dialect::Dialect;

/// Replaces each comment and each quoted section with spaces. All other text keeps its byte offset.
pub fn code_of(sql: &str, dialect: &Dialect) -> String {
    let mut code = String::with_capacity(sql.len());
    while let Some(next) = sql[code.len()..].chars().next() {
        let follows_word = code.ends_with(is_of_name);
        match length_to_hide(&sql[code.len()..], follows_word, dialect) {
            0 => code.push(next),
            length => code.extend(std::iter::repeat_n(' ', length)),
        }
    }
    code
}

/// The length of the comment or quoted section that `rest` starts with, or 0.
pub fn length_to_hide(rest: &str, follows_word: bool, dialect: &Dialect) -> usize {
    let until = |start: usize, end: &str| {
        rest[start..].find(end).map_or(rest.len(), |at| start + at + end.len())
    };
    let quoted = |start: usize, has_escapes: bool| {
        let (quote, mut bytes) = (rest.as_bytes()[start], rest.bytes().enumerate().skip(start + 1));
        while let Some((at, byte)) = bytes.next() {
            if byte == quote {
                return at + 1;
            } else if byte == b'\\' && has_escapes {
                bytes.next();
            }
        }
        rest.len()
    };
    match rest.as_bytes() {
        [b'\'' | b'"', ..] => quoted(0, dialect.has_backslash_escapes),
        [b'`', ..] => quoted(0, false),
        [b'E' | b'e', b'\'', ..] if !follows_word => quoted(1, true),
        [b'-', b'-', ..] => until(0, "\n"),
        [b'#', ..] if dialect.has_backslash_escapes => until(0, "\n"),
        [b'/', b'*', ..] => until(2, "*/"),
        [b'$', ..] if !follows_word => {
            let tag = 1 + rest[1..]
                .find(|letter: char| !letter.is_alphabetic() && letter != '_')
                .unwrap_or(0);
            if rest[tag..].starts_with('$') { until(tag + 1, &rest[..=tag]) } else { 0 }
        }
        _ => 0,
    }
}

pub fn is_of_name(letter: char) -> bool {
    letter.is_alphanumeric() || letter == '_'
}

/// Splits SQL into words, in upper case.
pub fn words(code: &str) -> impl Iterator<Item = String> {
    code.split(|letter| !is_of_name(letter))
        .filter(|word| !word.is_empty())
        .map(str::to_ascii_uppercase)
}

/// A statement with parameters such as `:id`.
pub struct Named {
    /// The SQL before, between and after the parameters.
    pub pieces: Vec<String>,
    pub names: Vec<String>,
}

impl Named {
    pub fn parse(sql: &str, dialect: &Dialect) -> Self {
        let code = code_of(sql, dialect);
        let (mut named, mut start) = (Self { pieces: Vec::new(), names: Vec::new() }, 0);
        for (colon, _) in code.match_indices(':') {
            let (before, after) = (&code[..colon], &code[colon + 1..]);
            let is_parameter = after
                .starts_with(|first: char| first.is_alphabetic() || first == '_')
                && !before.ends_with(|last| last == ':' || is_of_name(last));
            if is_parameter {
                let name = after.split(|letter| !is_of_name(letter)).next().unwrap_or_default();
                named.pieces.push(sql[start..colon].to_owned());
                named.names.push(name.to_owned());
                start = colon + 1 + name.len();
            }
        }
        let end = code.trim_end().strip_suffix(';').map_or(sql.len(), str::len);
        named.pieces.push(sql[start..end].to_owned());
        named
    }
}

/// The offset of the single row in a plain `INSERT … VALUES (…)`. Returns `None` unless adding rows to the statement
/// has the same effect as running it once for each row.
pub fn start_of_only_row(sql: &str, dialect: &Dialect) -> Option<usize> {
    let code = code_of(sql, dialect).to_ascii_uppercase();
    let (head, row) = code.trim_end_matches([';', ' ', '\n', '\r', '\t']).rsplit_once("VALUES")?;
    let mut depth = 0;
    let closes = |letter| {
        depth += i32::from(letter == '(') - i32::from(letter == ')');
        depth == 0
    };
    let is_one_row = row.trim_start().starts_with('(')
        && row.trim_start().find(closes) == Some(row.trim_start().len() - 1);
    let is_plain = words(head).take(2).eq(["INSERT", "INTO"])
        && words(&code).all(|word| word != "SELECT" && word != "UPDATE");
    (is_one_row && is_plain && !head.contains(':') && !head.ends_with(is_of_name))
        .then_some(head.len() + "VALUES".len())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::sqlite::DIALECT;

    #[test]
    fn only_a_colon_in_code_starts_a_parameter() {
        let sql = "SELECT :a::int, ':b''s :c', \":d\", E'\\':e', $x$ :f $x$, $1, t[n:m] /* :g */ -- :h\n, :é_1;";
        assert_eq!(Named::parse(sql, &DIALECT).names, ["a", "é_1"]);
    }

    #[test]
    fn only_a_plain_insert_takes_more_rows() {
        assert_eq!(start_of_only_row("insert into t values (:a, lower(')'));", &DIALECT), Some(20));
        for sql in [
            "INSERT INTO t VALUES (:a) ON CONFLICT (a) DO NOTHING",
            "INSERT INTO t VALUES (:a) ON DUPLICATE KEY UPDATE a = VALUES(a)",
            "INSERT INTO t VALUES ((SELECT max(a) FROM t) + :a)",
            "INSERT INTO t VALUES (:a), (:b)",
        ] {
            assert_eq!(start_of_only_row(sql, &DIALECT), None, "{sql}");
        }
    }
}
