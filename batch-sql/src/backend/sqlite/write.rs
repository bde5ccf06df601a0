//! Writes to SQLite with prepared statements of many rows.

use super::DIALECT;
use crate::{
    backend::{self, Rows, refuse_arrays},
    error::{does_not_fit, failed},
    shape::Target,
};
use batch_core::BoxError;
use sea_orm::{DbErr, Value, sea_query::ArrayType};
use sqlx::{Arguments, AssertSqlSafe, IntoArguments, SqliteConnection, sqlite::SqliteArguments};
use std::{fmt::Write, ops::Range, sync::Arc};

/// Each statement costs a hop to sqlx's thread, so many rows share one.
const ROWS_PER_STATEMENT: usize = 256;

/// The digits that survive in a column which stores a decimal as a float.
const DIGITS_OF_A_FLOAT: u32 = 15;

pub fn bindable(values: sea_orm::Values) -> Result<sea_query_sqlx::SqlxValues, DbErr> {
    refuse_arrays(&values).and_then(|()| backend::bindable(values))
}

pub async fn write(
    connection: &mut SqliteConnection,
    target: &Target,
    rows: Rows<'_>,
) -> Result<u64, DbErr> {
    let mut batches =
        target.statement.batches(0..rows.count, ROWS_PER_STATEMENT, &DIALECT).map(|batch| {
            Ok::<_, DbErr>((
                target.statement.sql(batch.len(), &DIALECT),
                Encoded::of(target, rows, batch)?,
            ))
        });
    let (mut next, mut in_use, mut found) = (batches.next(), Vec::new(), 0);
    while let Some((sql, Encoded { arguments, texts })) = next.transpose()? {
        // sqlx's thread runs this statement while we encode the next one.
        let running = sqlx::query_with(AssertSqlSafe(sql), arguments).execute(&mut *connection);
        let encoding = async {
            drop(std::mem::replace(&mut in_use, texts));
            batches.next()
        };
        let result;
        (result, next) = futures_util::future::join(running, encoding).await;
        found += result.map_err(failed)?.rows_affected();
    }
    Ok(found)
}

/// The values of one statement.
struct Encoded {
    arguments: SqliteArguments,
    /// Held so that they are freed on this thread. Freeing them on sqlx's costs as much as the insert.
    texts: Vec<Arc<str>>,
}

impl Encoded {
    fn of(target: &Target, rows: Rows<'_>, batch: Range<usize>) -> Result<Self, DbErr> {
        let mut encoded = Self { arguments: SqliteArguments::default(), texts: Vec::new() };
        if target.columns.is_empty()
            || !target.columns.iter().all(|column| Self::TYPES.contains(&column.value_type))
        {
            let values = target.statement.values(rows, batch);
            target.check(&values, &DIALECT)?;
            encoded.arguments = IntoArguments::<sqlx::Sqlite>::into_arguments(bindable(values)?);
            return Ok(encoded);
        }
        encoded.arguments.reserve(batch.len() * target.columns.len(), 0);
        let mut scratch = String::new();
        for row in batch {
            for (index, column) in target.columns.iter().enumerate() {
                let value = (rows.value)(row, index);
                check_fits(&value, column.name, &column.sql_type)?;
                encoded
                    .add(value, &mut scratch)
                    .map_err(|error| failed(sqlx::Error::Encode(error)))?;
            }
        }
        Ok(encoded)
    }

    /// The types that [`Encoded::add`] binds, to the same values as sea-orm would.
    const TYPES: [ArrayType; 12] = [
        ArrayType::Bool,
        ArrayType::SmallInt,
        ArrayType::Int,
        ArrayType::BigInt,
        ArrayType::Double,
        ArrayType::String,
        ArrayType::Bytes,
        ArrayType::Decimal,
        ArrayType::Uuid,
        ArrayType::ChronoDate,
        ArrayType::ChronoDateTime,
        ArrayType::ChronoDateTimeUtc,
    ];

    fn add(&mut self, value: Value, scratch: &mut String) -> Result<(), BoxError> {
        scratch.clear();
        match value {
            Value::String(Some(text)) => return self.add_text(&text),
            Value::Decimal(Some(decimal)) => write!(scratch, "{decimal}")?,
            Value::ChronoDate(Some(date)) => write!(scratch, "{date}")?,
            Value::String(None) | Value::Decimal(None) | Value::ChronoDate(None) => {
                return self.arguments.add(None::<i32>);
            }
            Value::Bool(value) => return self.arguments.add(value),
            Value::SmallInt(value) => return self.arguments.add(value),
            Value::Int(value) => return self.arguments.add(value),
            Value::BigInt(value) => return self.arguments.add(value),
            Value::Double(value) => return self.arguments.add(value),
            Value::Bytes(value) => return self.arguments.add(value),
            Value::Uuid(value) => return self.arguments.add(value),
            Value::ChronoDateTime(value) => return self.arguments.add(value),
            Value::ChronoDateTimeUtc(value) => return self.arguments.add(value),
            _ => return Err("the entity gave a value of another type than it declares".into()),
        }
        self.add_text(scratch)
    }

    fn add_text(&mut self, text: &str) -> Result<(), BoxError> {
        let text = Arc::<str>::from(text);
        self.texts.push(text.clone());
        self.arguments.add(text)
    }
}

pub fn check_fits(value: &Value, column: &str, sql_type: &str) -> Result<(), DbErr> {
    if let Value::Decimal(Some(decimal)) = value
        && decimal.mantissa().abs() >= 10_i128.pow(DIGITS_OF_A_FLOAT)
        && decimal.normalize().mantissa().abs() >= 10_i128.pow(DIGITS_OF_A_FLOAT)
        && !keeps_text(sql_type)
    {
        return Err(does_not_fit(format!(
            "column `{column}` would round {decimal}, since SQLite stores {sql_type} as a float; make it a text column"
        )));
    }
    Ok(())
}

/// SQLite's rules of affinity.
fn keeps_text(declared_type: &str) -> bool {
    let declared = declared_type.to_ascii_uppercase();
    let is_textual = ["CHAR", "CLOB", "TEXT", "BLOB"].iter().any(|word| declared.contains(word));
    declared.is_empty() || (is_textual && !declared.contains("INT"))
}
