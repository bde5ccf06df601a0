//! What each type of MySQL and MariaDB can hold.

use crate::fit::{ColumnType, Length, Padding, Temporal, size_in};

/// `declared` is the whole type, such as `int(11) unsigned`. `longest` is the most characters of a text column, or the
/// most bytes of a `text` or a `blob`.
pub fn of(name: &str, declared: &str, longest: Option<usize>, character_set: &str) -> ColumnType {
    let size = size_in(declared);
    let (integer, temporal) = (
        |bits| ColumnType::integer(bits, !declared.contains("unsigned")),
        |kind| ColumnType::Temporal(kind, size.map_or(0, |(places, _)| places as u32)),
    );
    match name {
        "tinyint" => integer(8),
        "smallint" => integer(16),
        "mediumint" => integer(24),
        "int" => integer(32),
        "bigint" => integer(64),
        "bit" => ColumnType::integer(size.map_or(1, |(bits, _)| bits as u32), false),
        // The server would turn 26 into 2026.
        "year" => ColumnType::Integer(1901..=2155),
        "decimal" => ColumnType::Decimal(size),
        "float" | "double" => ColumnType::Float { is_single: name == "float", size },
        "char" => ColumnType::Text(longest.map(Length::Characters), Padding::Removed),
        "tinytext" | "text" | "mediumtext" | "longtext" if character_set.starts_with("utf8") => {
            ColumnType::Text(longest.map(Length::Bytes), Padding::None)
        }
        "varchar" | "tinytext" | "text" | "mediumtext" | "longtext" => {
            ColumnType::Text(longest.map(Length::Characters), Padding::None)
        }
        "binary" => ColumnType::Bytes(longest),
        "varbinary" | "tinyblob" | "blob" | "mediumblob" | "longblob" => ColumnType::Bytes(None),
        // The catalog shows `?` for a character of four bytes, so only the server can check such labels.
        "enum" | "set" if declared.contains('?') => ColumnType::Text(None, Padding::Removed),
        "enum" | "set" => ColumnType::Labels { all: labels(declared), is_set: name == "set" },
        "uuid" => ColumnType::Uuid { is_sent_as_text: true },
        "json" => ColumnType::Json { has_only_floats: true },
        "date" => temporal(Temporal::Date),
        "time" => temporal(Temporal::Duration),
        "datetime" => temporal(Temporal::Timestamp),
        "timestamp" => temporal(Temporal::Instant),
        "inet4" | "inet6" => ColumnType::Parsed,
        _ => ColumnType::Other,
    }
}

/// The labels in `enum('a','it''s')`.
fn labels(declared: &str) -> Vec<String> {
    let (mut labels, mut letters) = (Vec::new(), declared.chars().peekable());
    while letters.any(|letter| letter == '\'') {
        let next = || match letters.next()? {
            '\'' => letters.next_if_eq(&'\''),
            '\\' => letters.next().map(|escaped| match escaped {
                'n' => '\n',
                'r' => '\r',
                '0' => '\0',
                other => other,
            }),
            letter => Some(letter),
        };
        labels.push(std::iter::from_fn(next).collect());
    }
    labels
}
