//! Finds the stored values that sqlx would change, without an error, when it reads them into a field.

use crate::fit::as_single;
use batch_core::__private::Digits;
use rust_decimal::Decimal;
use sea_orm::QueryResult;
use sqlx::{Row, TypeInfo, ValueRef, sqlite::SqliteRow};

/// The integers that count as seconds since 1970 in a SQLite column: from 1973 to 2286. Other integers are more likely
/// milliseconds, or dates such as 20260302.
const PLAUSIBLE_SECONDS: std::ops::Range<i64> = 100_000_000..10_000_000_000;

/// The type of the field that a column is read into, as far as it matters here.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wanted {
    Bool,
    Single,
    /// A decimal that sea-orm converts from a float.
    Decimal,
    /// A time of day, or a date and time, without a zone.
    Local,
    Instant,
    Other,
}

/// Says what would be lost if the column with this index were read.
pub type Check = fn(&QueryResult, usize) -> Option<String>;

/// The check that a column of this query's rows needs, if any.
#[cfg_attr(not(any(feature = "mysql", feature = "postgres")), expect(unused_variables))]
pub fn check_for(row: &QueryResult, column: usize, wanted: Wanted) -> Option<Check> {
    #[cfg(feature = "postgres")]
    if let Some(row) = row.try_as_pg_row() {
        return (type_name(row, column)? == "NUMERIC[]").then_some(rounded_element);
    }
    #[cfg(feature = "mysql")]
    if let Some(row) = row.try_as_mysql_row() {
        return Some(match (type_name(row, column)?, wanted) {
            ("DATE" | "DATETIME" | "TIMESTAMP", _) => zero_date,
            ("TIME", _) => negative_time,
            (_, Wanted::Bool) => {
                |row, column| not_boolean(row.try_as_mysql_row()?.try_get_unchecked(column).ok()?)
            }
            ("DOUBLE", Wanted::Single) => {
                |row, column| not_single(row.try_get_by_index(column).ok()?)
            }
            _ => return None,
        });
    }
    Some(match wanted {
        Wanted::Bool => |row, column| not_boolean(row.try_get_by_index(column).ok()?),
        Wanted::Single => |row, column| not_single(row.try_get_by_index(column).ok()?),
        Wanted::Decimal => |row, column| not_decimal(row.try_get_by_index(column).ok()?),
        Wanted::Local => |row, column| {
            let row = row.try_as_sqlite_row()?;
            numeric_time(row, column).or_else(|| dropped_offset(row.try_get(column).ok()?))
        },
        Wanted::Instant => |row, column| numeric_time(row.try_as_sqlite_row()?, column),
        Wanted::Other => return None,
    })
}

/// What sea-orm has read a column as, given the JSON that it has made of the column's value.
pub fn wanted_for_json(row: &QueryResult, column: usize, json: &sea_orm::JsonValue) -> Wanted {
    match row.try_as_sqlite_row().and_then(|row| type_name(row, column)) {
        _ if json.is_boolean() => Wanted::Bool,
        Some("DATETIME" | "TIME") => Wanted::Local,
        _ => Wanted::Other,
    }
}

fn type_name<R: Row>(row: &R, column: usize) -> Option<&str> {
    Some(sqlx::Column::type_info(row.columns().get(column)?).name())
}

fn not_boolean(number: Option<i64>) -> Option<String> {
    number
        .filter(|number| !matches!(number, 0 | 1))
        .map(|number| format!("{number} is not true or false"))
}

fn not_single(number: Option<f64>) -> Option<String> {
    number
        .filter(|&number| as_single(number).is_none())
        .map(|number| format!("{number:?} would be rounded; read it as an f64"))
}

fn not_decimal(number: Option<f64>) -> Option<String> {
    let (number, decimal) = (number?, Decimal::try_from(number?).ok()?);
    (Digits::of_float(number) != Digits::parse(&decimal.to_string())).then(|| {
        format!(
            "{number:?} would be rounded to {decimal}; round it in the query, or read it as an f64"
        )
    })
}

fn numeric_time(row: &SqliteRow, column: usize) -> Option<String> {
    let value = row.try_get_raw(column).ok().filter(|value| !value.is_null())?;
    let number = match value.type_info().name() {
        "INTEGER" => row
            .try_get::<i64, _>(column)
            .ok()
            .filter(|number| !PLAUSIBLE_SECONDS.contains(number))?
            .to_string(),
        "REAL" => row.try_get::<f64, _>(column).ok()?.to_string(),
        _ => return None,
    };
    Some(format!(
        "{number} is a number, and not a date and time; convert it in the query, with `datetime(..)`"
    ))
}

fn dropped_offset(text: &str) -> Option<String> {
    // An offset is the only place where a sign follows a colon.
    let (_, offset) = text.split_once(':')?.1.split_once(['+', '-'])?;
    offset
        .contains(|digit| matches!(digit, '1'..='9'))
        .then(|| format!("{text:?} would lose its offset; read it as a `DateTime`"))
}

/// sqlx reads a zero date as NULL, though it has bytes.
#[cfg(feature = "mysql")]
fn zero_date(row: &QueryResult, column: usize) -> Option<String> {
    let row = row.try_as_mysql_row()?;
    let is_zero = row.try_get_raw(column).ok()?.is_null()
        && row.try_get_unchecked::<&[u8], _>(column).is_ok();
    is_zero.then(|| {
        "0000-00-00 is not a date; to read it as NULL, select it through `NULLIF(.., 0)`".to_owned()
    })
}

#[cfg(feature = "mysql")]
fn negative_time(row: &QueryResult, column: usize) -> Option<String> {
    let time: sqlx::mysql::types::MySqlTime =
        row.try_as_mysql_row()?.try_get::<Option<_>, _>(column).ok()??;
    time.sign()
        .is_negative()
        .then(|| format!("{time} is not a time of day; cast it to text in the query"))
}

#[cfg(feature = "postgres")]
fn rounded_element(row: &QueryResult, column: usize) -> Option<String> {
    use super::postgres::binary::{decode_decimal, elements};
    let array = row
        .try_as_pg_row()?
        .try_get_raw(column)
        .ok()
        .filter(|value| !value.is_null())?
        .as_bytes()
        .ok()?;
    let mut numbers = elements(array)
        .filter_map(|element| Some(Digits::parse(&decode_decimal(element)?)?.to_string()));
    let long = numbers.find(|number| Decimal::from_str_exact(number).is_err())?;
    Some(format!("{long} has more digits than the 28 that a Decimal holds"))
}
