//! How each type of MySQL and MariaDB serves as a key.

use crate::dialect::KeySql;
use sea_orm::{DbErr, QueryResult, Value};
use sqlx::{Column, Row, TypeInfo, mysql::MySqlRow};

/// Sorts by a number, and would compare as text or bytes.
const NUMBERED: &str = "number";
/// May have more digits than a `Decimal`, and would compare with text as a float.
const DECIMAL: &str = "decimal";
/// May be no valid date or time of day, such as `0000-00-00` or `-100:00:00`.
const TEMPORAL: &str = "temporal";
const GEOMETRY: &str = "geometry";

/// `max_sort_length` counts up to four bytes a character.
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
    // The server sends a set as text with a flag, which sqlx shows nowhere else.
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

/// sea-orm takes any bytes for text. By the collation, sqlx tells them from a `uuid` or from text that sorts as bytes.
pub fn has_text(row: &MySqlRow, column: &str) -> bool {
    row.try_get::<&str, _>(column).is_ok()
}

pub fn sorts_oddly(row: &MySqlRow, column: &str) -> Option<&'static str> {
    let bytes: &[u8] = row.try_get(column).ok()?;
    (bytes.len() > LONGEST_KEY)
        .then_some("longer than the 1,000 bytes that the server sorts by; choose another")
}
