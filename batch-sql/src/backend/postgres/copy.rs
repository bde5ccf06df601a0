//! PostgreSQL's binary COPY.

use crate::{
    backend::Rows,
    error::{driver_error, failed},
    shape::TableColumn,
};
use rust_decimal::Decimal;
use sea_orm::{DbErr, Value, sea_query::ArrayType};
use sqlx::{
    Encode, PgConnection, Postgres,
    error::BoxDynError,
    postgres::{PgArgumentBuffer, PgDatabaseError},
};

const HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";

/// Sent in pieces, so that the server works on one while we encode the next.
const PIECE: usize = 16 * 1024;

/// The server sets up a buffer for up to 1000 rows, at a cost that grows with their square.
/// For these sizes it is quicker without, and a volatile condition turns the buffer off.
const SLOW_TO_BUFFER: std::ops::Range<usize> = 500..3000;

/// The server takes binary values on trust, so every type must match exactly.
pub fn equals_insert(columns: &[TableColumn]) -> bool {
    columns.iter().all(|column| {
        let types: &[&str] = match column.value_type {
            ArrayType::Bool => &["boolean"],
            ArrayType::SmallInt => &["smallint"],
            ArrayType::Int => &["integer"],
            ArrayType::BigInt => &["bigint"],
            ArrayType::Float => &["real"],
            ArrayType::Double => &["double precision"],
            ArrayType::String => &["text", "character varying", "bpchar"],
            ArrayType::Bytes => &["bytea"],
            ArrayType::Decimal => &["numeric"],
            ArrayType::Uuid => &["uuid"],
            ArrayType::Json => &["jsonb"],
            ArrayType::ChronoDate => &["date"],
            ArrayType::ChronoTime => &["time without time zone"],
            ArrayType::ChronoDateTime => &["timestamp without time zone"],
            ArrayType::ChronoDateTimeUtc
            | ArrayType::ChronoDateTimeLocal
            | ArrayType::ChronoDateTimeWithTimeZone => &["timestamp with time zone"],
            _ => &[],
        };
        types.contains(&&*column.sql_type)
            && column.save_as == crate::template::HOLE
            && !column.is_generated
    })
}

pub async fn send(
    connection: &mut PgConnection,
    buffer: &mut PgArgumentBuffer,
    table_and_columns: &str,
    columns: usize,
    rows: Rows<'_>,
) -> Result<u64, DbErr> {
    let row_by_row = if SLOW_TO_BUFFER.contains(&rows.count) { " WHERE random() < 2" } else { "" };
    let sql = format!("COPY {table_and_columns} FROM STDIN (FORMAT binary){row_by_row}");
    let mut copy = connection.copy_in_raw(&sql).await.map_err(failed)?;
    buffer.clear();
    buffer.extend_from_slice(HEADER);
    for row in 0..rows.count {
        if let Err(error) = encode_row(buffer, rows, row, columns) {
            copy.abort("a value cannot be encoded").await.map_err(failed)?;
            return Err(failed(sqlx::Error::Encode(error)));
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

fn encode_row(
    buffer: &mut PgArgumentBuffer,
    rows: Rows<'_>,
    row: usize,
    columns: usize,
) -> Result<(), BoxDynError> {
    buffer.extend_from_slice(&i16::try_from(columns)?.to_be_bytes());
    (0..columns).try_for_each(|column| encode_sized((rows.value)(row, column), buffer))
}

/// A value after its length, as a row and an array both have it.
pub fn encode_sized(value: Value, buffer: &mut PgArgumentBuffer) -> Result<(), BoxDynError> {
    let start = buffer.len() + 4;
    buffer.extend_from_slice(&(-1_i32).to_be_bytes());
    if encode(value, buffer)? {
        let length = i32::try_from(buffer.len() - start)?;
        buffer[start - 4..start].copy_from_slice(&length.to_be_bytes());
    }
    Ok(())
}

/// Returns false for NULL.
fn encode(value: Value, buffer: &mut PgArgumentBuffer) -> Result<bool, BoxDynError> {
    macro_rules! by_sqlx {
        ($($variant:ident),*) => {
            match value {
                $(Value::$variant(value) => return Ok(!Encode::<Postgres>::encode(value, buffer)?.is_null()),)*
                Value::Decimal(Some(decimal)) => encode_decimal(decimal, buffer),
                // sqlx finishes JSON only when it is bound. The 1 is jsonb's version.
                Value::Json(Some(json)) => {
                    buffer.push(1);
                    serde_json::to_writer(&mut **buffer, &json)?;
                }
                Value::Decimal(None) | Value::Json(None) => return Ok(false),
                _ => return Err("the entity gave a value of another type than it declares".into()),
            }
        };
    }
    by_sqlx!(
        Bool,
        SmallInt,
        Int,
        BigInt,
        Float,
        Double,
        String,
        Bytes,
        Uuid,
        ChronoDate,
        ChronoTime,
        ChronoDateTime,
        ChronoDateTimeUtc,
        ChronoDateTimeLocal,
        ChronoDateTimeWithTimeZone
    );
    Ok(true)
}

/// `numeric` is base-10,000 digits after four header fields. sqlx would allocate for each value.
fn encode_decimal(decimal: Decimal, buffer: &mut Vec<u8>) {
    let scale = decimal.scale();
    let fraction_digits = scale.div_ceil(4);
    // A mantissa has 96 bits, so three more decimal places still fit.
    let mut rest = decimal.mantissa().unsigned_abs() * 10_u128.pow(fraction_digits * 4 - scale);
    let (mut digits, mut count) = ([0_u16; 9], 0);
    while rest > 0 {
        let (quotient, digit) = match u64::try_from(rest) {
            Ok(small) => (u128::from(small / 10_000), small % 10_000),
            Err(_) => (rest / 10_000, (rest % 10_000) as u64),
        };
        (digits[count], rest) = (digit as u16, quotient);
        count += 1;
    }
    let weight = (count as i16 - fraction_digits as i16 - 1) as u16;
    let sign = if decimal.is_sign_negative() { 0x4000 } else { 0 };
    for field in
        [count as u16, weight, sign, scale as u16].iter().chain(digits[..count].iter().rev())
    {
        buffer.extend_from_slice(&field.to_be_bytes());
    }
}

/// A `numeric` as text, with every digit that it has. `None` if it is no number.
pub fn decode_decimal(bytes: &[u8]) -> Option<String> {
    let fields: Vec<_> =
        bytes.as_chunks().0.iter().map(|field| i16::from_be_bytes(*field)).collect();
    let [_, weight, sign @ (0 | 0x4000), _, digits @ ..] = &fields[..] else { return None };
    let digit = |power: i32| {
        let digit =
            usize::try_from(i32::from(*weight) - power).ok().and_then(|index| digits.get(index));
        format!("{:04}", digit.unwrap_or(&0))
    };
    let lowest = i32::from(*weight) + 1 - digits.len() as i32;
    let whole: String = (0..=i32::from(*weight).max(0)).rev().map(digit).collect();
    let fraction: String = (lowest.min(-1)..0).rev().map(digit).collect();
    Some(format!("{}{whole}.{fraction}", if *sign == 0 { "" } else { "-" }))
}

/// Reads the row from a context such as `COPY trades, line 7`, in whatever language.
pub fn suspect(error: &DbErr, table: &str) -> Option<usize> {
    let error = driver_error(error)?.as_database_error()?.try_downcast_ref::<PgDatabaseError>()?;
    let context = error.r#where()?.lines().rfind(|line| line.contains("COPY"))?;
    let (_, after_table) = context.split_once(table)?;
    let mut numbers = after_table.split(|character: char| !character.is_ascii_digit());
    numbers.find(|digits| !digits.is_empty())?.parse::<usize>().ok()?.checked_sub(1)
}
