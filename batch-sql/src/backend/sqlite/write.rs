//! Writes to SQLite with prepared statements of many rows.

use super::DIALECT;
use crate::{
    backend::{
        refuse_arrays, {self},
    },
    error::failed,
    items::{Items, OTHER_TYPE},
    shape::Target,
};
use batch_core::{
    BoxError,
    row::{Cell, Kind},
};
use sea_orm::{DbErr, sea_query::ArrayType};
use sqlx::{Arguments, AssertSqlSafe, IntoArguments, SqliteConnection, sqlite::SqliteArguments};
use std::{ops::Range, sync::Arc};

/// Each statement costs a round trip to sqlx's worker thread, so one statement carries many rows.
const ROWS_PER_STATEMENT: usize = 256;

pub fn bindable(values: sea_orm::Values) -> Result<sea_query_sqlx::SqlxValues, DbErr> {
    refuse_arrays(&values).and_then(|()| backend::bindable(values))
}

pub async fn write(
    connection: &mut SqliteConnection,
    target: &Target,
    rows: Items<'_>,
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
    /// Keeps the bound strings alive, so that they are freed on this thread. Freeing them on sqlx's thread costs as
    /// much as the insert.
    texts: Vec<Arc<str>>,
}

impl Encoded {
    fn of(target: &Target, rows: Items<'_>, batch: Range<usize>) -> Result<Self, DbErr> {
        let mut encoded = Self { arguments: SqliteArguments::default(), texts: Vec::new() };
        encoded.arguments.reserve(batch.len() * target.columns.len(), 0);
        let add_row = |row| {
            (0..target.columns.len())
                .try_for_each(|column| rows.encode(row, column, |cell| encoded.add(cell)))
        };
        if !has_only_cells(target) || batch.clone().try_for_each(add_row).is_err() {
            let values = bindable(target.statement.values(rows, batch)?)?;
            encoded.arguments = IntoArguments::<sqlx::Sqlite>::into_arguments(values);
        }
        Ok(encoded)
    }

    /// Binds the same value as sea-orm would, except that a decimal zero never has a minus sign.
    #[inline]
    fn add(&mut self, cell: Cell<'_>) -> Result<(), BoxError> {
        match cell {
            Cell::Null => self.arguments.add(None::<i32>),
            Cell::Bool(truth) => self.arguments.add(truth),
            Cell::Integer(number) => self.arguments.add(i64::try_from(number)?),
            Cell::Single(number) => self.arguments.add(number),
            Cell::Double(number) => self.arguments.add(number),
            Cell::Bytes(bytes) => self.arguments.add(bytes),
            Cell::Uuid(bytes) => self.arguments.add(&bytes[..]),
            Cell::Time(time) => self.arguments.add(time),
            Cell::Timestamp(time) => self.arguments.add(time),
            Cell::TimestampUtc(time) => self.arguments.add(time),
            Cell::Text(_) | Cell::Decimal { .. } | Cell::Date(_) => {
                let text = cell.as_text(|text| Arc::<str>::from(text))?;
                self.texts.push(text.clone());
                self.arguments.add(text)
            }
            _ => Err(OTHER_TYPE.into()),
        }
    }
}

/// Whether every column's values can be converted to cells without loss. SQLite stores a timestamp's UTC offset, which
/// a cell does not keep.
fn has_only_cells(target: &Target) -> bool {
    let offsets = [ArrayType::ChronoDateTimeLocal, ArrayType::ChronoDateTimeWithTimeZone];
    let mut columns = target.schema.columns.iter().zip(&target.columns);
    !target.columns.is_empty()
        && columns
            .all(|(column, own)| column.kind != Kind::Other && !offsets.contains(&own.value_type))
}
