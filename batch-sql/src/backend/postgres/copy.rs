//! PostgreSQL's binary COPY.

use super::binary;
use crate::{
    error::{driver_error, failed},
    items::Items,
};
use batch_core::row::Schema;
use sea_orm::DbErr;
use sqlx::{
    PgConnection,
    postgres::{PgArgumentBuffer, PgDatabaseError},
};

const HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";

/// The data is sent in pieces of about this many bytes, so that the server loads one piece while we encode the next.
const PIECE: usize = 16 * 1024;

/// The row counts at which COPY is faster without the server's row buffer. The buffer holds up to 1000 rows, and the
/// cost of setting it up grows with the square of their number. A volatile WHERE condition turns the buffer off.
const SLOW_TO_BUFFER: std::ops::Range<usize> = 500..3000;

pub async fn send(
    connection: &mut PgConnection,
    buffer: &mut PgArgumentBuffer,
    table_and_columns: &str,
    schema: &Schema,
    rows: Items<'_>,
) -> Result<u64, DbErr> {
    let row_by_row = if SLOW_TO_BUFFER.contains(&rows.count) { " WHERE random() < 2" } else { "" };
    let sql = format!("COPY {table_and_columns} FROM STDIN (FORMAT binary){row_by_row}");
    let mut copy = connection.copy_in_raw(&sql).await.map_err(failed)?;
    buffer.clear();
    buffer.extend_from_slice(HEADER);
    for row in 0..rows.count {
        if let Err(error) = encode_row(rows, row, schema, buffer) {
            copy.abort("a value cannot be encoded").await.map_err(failed)?;
            return Err(error);
        }
        if buffer.len() >= PIECE {
            copy.send(buffer.as_slice()).await.map_err(failed)?;
            buffer.clear();
        }
    }
    buffer.extend_from_slice(&(-1_i16).to_be_bytes());
    copy.send(buffer.as_slice()).await.map_err(failed)?;
    copy.finish().await.map_err(failed)
}

#[inline]
fn encode_row(
    rows: Items<'_>,
    row: usize,
    schema: &Schema,
    buffer: &mut PgArgumentBuffer,
) -> Result<(), DbErr> {
    // A table has at most 1,600 columns.
    buffer.extend((schema.columns.len() as i16).to_be_bytes());
    for (index, column) in schema.columns.iter().enumerate() {
        rows.encode(row, index, |cell| binary::encode(cell, column.kind, buffer))?;
    }
    Ok(())
}

/// Finds the failed row's index, from 0, in an error context such as `COPY trades, line 7`. This works whatever the
/// language of the server's messages.
pub fn suspect(error: &DbErr, table: &str) -> Option<usize> {
    let error = driver_error(error)?.as_database_error()?.try_downcast_ref::<PgDatabaseError>()?;
    let context = error.r#where()?.lines().rfind(|line| line.contains("COPY"))?;
    let (_, after_table) = context.split_once(table)?;
    let mut numbers = after_table.split(|character: char| !character.is_ascii_digit());
    numbers.find(|digits| !digits.is_empty())?.parse::<usize>().ok()?.checked_sub(1)
}
