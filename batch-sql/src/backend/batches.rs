//! Passes a query's rows on in batches, which are bounded both in rows and in bytes.

use crate::error::failed;
use futures_util::{Stream, TryStreamExt};
use sea_orm::{DbErr, QueryResult};
use sqlx::{Column, Row, TypeInfo, ValueRef};
use tokio::sync::mpsc;

/// A batch ends once its rows have this many bytes.
const LARGEST_BATCH: usize = 2 << 20;

/// A row, and about how many bytes of text and binary data it has.
pub struct Fetched {
    pub row: QueryResult,
    pub size: usize,
}

pub type Receiver = mpsc::Receiver<Result<Vec<Fetched>, DbErr>>;

/// Takes a query's rows as they arrive, and sends them on in batches of at most `size` rows.
#[derive(Clone)]
pub struct Batches {
    pub sender: mpsc::Sender<Result<Vec<Fetched>, DbErr>>,
    pub size: usize,
}

impl Batches {
    pub fn of(size: usize) -> (Self, Receiver) {
        let (sender, receiver) = mpsc::channel(1);
        (Self { sender, size }, receiver)
    }

    /// Whether the batch has reached a limit, so that more rows may follow it.
    pub fn is_full(&self, batch: &[Fetched]) -> bool {
        batch.len() >= self.size
            || batch.iter().map(|fetched| fetched.size).sum::<usize>() >= LARGEST_BATCH
    }

    pub async fn forward<R: Into<QueryResult> + Measured>(
        self,
        mut rows: impl Stream<Item = sqlx::Result<R>> + Unpin,
    ) -> Result<(), DbErr> {
        let (mut batch, mut bytes, mut measured) = (Vec::new(), 0, None);
        while let Some(row) = rows.try_next().await.map_err(failed)? {
            let may_be_large = |&column: &usize| {
                !R::SMALL_TYPES.contains(&row.columns()[column].type_info().name())
            };
            let measured: &Vec<_> =
                measured.get_or_insert_with(|| (0..row.len()).filter(may_be_large).collect());
            let size = measured.iter().map(|&column| row.size_of(column).unwrap_or(0)).sum();
            batch.push(Fetched { row: row.into(), size });
            bytes += size;
            if batch.len() >= self.size || bytes >= LARGEST_BATCH {
                let next = Vec::with_capacity(batch.len());
                if self.sender.send(Ok(std::mem::replace(&mut batch, next))).await.is_err() {
                    break;
                }
                bytes = 0;
            }
        }
        if !batch.is_empty() {
            self.sender.send(Ok(batch)).await.ok();
        }
        Ok(())
    }
}

pub trait Measured: Row {
    /// Common types of column that are not worth measuring.
    const SMALL_TYPES: &[&str] = &[];

    /// The length of a column's value in bytes, unless the value is NULL or has a small fixed size.
    fn size_of(&self, column: usize) -> Option<usize>;
}

impl Measured for sqlx::sqlite::SqliteRow {
    #[inline]
    fn size_of(&self, column: usize) -> Option<usize> {
        let value = self.try_get_raw(column).ok()?;
        let has_length = !value.is_null() && matches!(value.type_info().name(), "TEXT" | "BLOB");
        has_length
            .then(|| <&[u8] as sqlx::Decode<sqlx::Sqlite>>::decode(value).ok().map(<[u8]>::len))?
    }
}

#[cfg(feature = "postgres")]
impl Measured for sqlx::postgres::PgRow {
    const SMALL_TYPES: &[&str] =
        &["BOOL", "INT4", "INT8", "FLOAT8", "NUMERIC", "DATE", "TIMESTAMP", "TIMESTAMPTZ", "UUID"];

    #[inline]
    fn size_of(&self, column: usize) -> Option<usize> {
        self.try_get_raw(column)
            .ok()
            .filter(|value| !value.is_null())?
            .as_bytes()
            .ok()
            .map(<[u8]>::len)
    }
}

#[cfg(feature = "mysql")]
impl Measured for sqlx::mysql::MySqlRow {
    const SMALL_TYPES: &[&str] =
        &["BOOLEAN", "INT", "BIGINT", "DOUBLE", "DECIMAL", "DATE", "DATETIME", "TIMESTAMP"];

    #[inline]
    fn size_of(&self, column: usize) -> Option<usize> {
        self.try_get_unchecked::<Option<&[u8]>, _>(column).ok()?.map(<[u8]>::len)
    }
}
