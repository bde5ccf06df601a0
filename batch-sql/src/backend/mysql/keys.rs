//! How a column of each MySQL and MariaDB type is selected and compared when it is part of a reader's key.

use crate::dialect::KeySql;
use sea_orm::{DbErr, QueryResult, Value};
use sqlx::{Column, Row, TypeInfo, mysql::MySqlRow};

/// The kind of column that sorts by a number, but would be compared as text or bytes. `ENUM` is an example.
const NUMBERED: &str = "number";
/// The kind of column that may have more digits than a `Decimal` holds. The server would compare it with text as a
/// float.
const DECIMAL: &str = "decimal";
/// The kind of column that may hold an invalid date or time of day, such as `0000-00-00` or `-100:00:00`.
const TEMPORAL: &str = "temporal";
const GEOMETRY: &str = "geometry";

/// The longest key, in bytes, that is sure to sort correctly. `max_sort_length` is 4096, and the server counts up to
/// four bytes for each character.
const LONGEST_KEY: usize = 1000;

pub const SQL: KeySql = KeySql {
    probe: Some((str::to_owned, kind_of)),
    selected: |column, kind| match kind {
        NUMBERED => format!("CAST({column} AS UNSIGNED)"),
        DECIMAL | TEMPORAL => format!("CAST({column} AS CHAR)"),
        GEOMETRY => format!("CAST({column} AS BINARY)"),
        _ => column.to_owned(),
    },
    compared: |column, kind| match kind {
        NUMBERED => format!("CAST({column} AS UNSIGNED)"),
        GEOMETRY => format!("CAST({column} AS BINARY)"),
        _ => column.to_owned(),
    },
    bound: |placeholder, kind, value| match (kind, value) {
        (DECIMAL, Value::String(Some(digits))) => {
            let scale = digits.split_once('.').map_or(0, |(_, fraction)| fraction.len());
            format!("CAST({placeholder} AS DECIMAL(65, {scale}))")
        }
        _ => placeholder.to_owned(),
    },
};

fn kind_of(row: &QueryResult, index: usize) -> Result<String, DbErr> {
    let column = row.try_as_mysql_row().and_then(|row| row.try_column(index).ok());
    let Some(info) = column.map(Column::type_info) else { return Ok(String::new()) };
    // The server sends a `SET` column as text with a flag. sqlx exposes that flag only in its `Debug` output.
    let is_set = format!("{info:?}")
        .split(|letter: char| !letter.is_ascii_uppercase() && letter != '_')
        .any(|word| word == "SET");
    let kind = match info.name() {
        "ENUM" | "SET" | "BIT" | "YEAR" => NUMBERED,
        _ if is_set => NUMBERED,
        "DECIMAL" => DECIMAL,
        "DATE" | "TIME" | "DATETIME" | "TIMESTAMP" => TEMPORAL,
        "GEOMETRY" => GEOMETRY,
        _ => "",
    };
    Ok(kind.to_owned())
}

/// Whether the column really holds text. sea-orm accepts any bytes as text, while sqlx checks the collation, and so
/// refuses a `uuid` and text that sorts as bytes.
pub fn has_text(row: &MySqlRow, column: &str) -> bool {
    row.try_get::<&str, _>(column).is_ok()
}

pub fn unpageable_key(row: &MySqlRow, column: &str) -> Option<&'static str> {
    let bytes: &[u8] = row.try_get(column).ok()?;
    (bytes.len() > LONGEST_KEY)
        .then_some("longer than the 1,000 bytes that the server sorts by; choose another")
}
