//! Encodes values in PostgreSQL's binary format, for both COPY and arrays.

use crate::{items::OTHER_TYPE, shape::Target, template::VALUE_MARK};
use batch_core::row::{Cell, Kind};
use sqlx::{Encode, Postgres, error::BoxDynError, postgres::PgArgumentBuffer};

/// The column types that accept this kind of value without conversion, then the OID of the first type and the OID of
/// its array type. The OIDs of built-in types never change.
pub fn types_for(kind: Kind) -> (&'static [&'static str], u32, u32) {
    match kind {
        Kind::Bool => (&["boolean"], 16, 1000),
        Kind::Integer { bits: 16, is_signed: true } => (&["smallint"], 21, 1005),
        Kind::Integer { bits: 32, is_signed: true } => (&["integer"], 23, 1007),
        Kind::Integer { bits: 64, is_signed: true } => (&["bigint"], 20, 1016),
        Kind::Single => (&["real"], 700, 1021),
        Kind::Double => (&["double precision"], 701, 1022),
        Kind::Decimal(_) => (&["numeric"], 1700, 1231),
        Kind::Text => (&["text", "character varying", "bpchar"], 25, 1009),
        Kind::Json => (&["jsonb"], 3802, 3807),
        Kind::Bytes => (&["bytea"], 17, 1001),
        Kind::Uuid => (&["uuid"], 2950, 2951),
        Kind::Date => (&["date"], 1082, 1182),
        Kind::Time => (&["time without time zone"], 1083, 1183),
        Kind::Timestamp { is_utc: false } => (&["timestamp without time zone"], 1114, 1115),
        Kind::Timestamp { is_utc: true } => (&["timestamp with time zone"], 1184, 1185),
        _ => (&[], 0, 0),
    }
}

/// Whether binary values would store the same data as the plain statement. The server does not check the type of a
/// binary value, so every column's type must match exactly.
pub fn fits(target: &Target) -> bool {
    !target.columns.is_empty()
        && target.columns.iter().zip(&target.schema.columns).all(|(own, column)| {
            types_for(column.kind).0.contains(&&*own.sql_type)
                && own.save_as == VALUE_MARK
                && !own.is_generated
        })
}

/// Appends the value's length and then the value. NULL is the length -1.
#[inline(always)]
pub fn encode(
    cell: Cell<'_>,
    kind: Kind,
    buffer: &mut PgArgumentBuffer,
) -> Result<(), BoxDynError> {
    let start = buffer.len() + 4;
    buffer.extend_from_slice(&(-1_i32).to_be_bytes());
    match (cell, kind) {
        (Cell::Null, _) => return Ok(()),
        (Cell::Bool(truth), Kind::Bool) => buffer.push(truth.into()),
        (Cell::Integer(number), Kind::Integer { bits: 16, .. }) => {
            buffer.extend(i16::try_from(number)?.to_be_bytes())
        }
        (Cell::Integer(number), Kind::Integer { bits: 32, .. }) => {
            buffer.extend(i32::try_from(number)?.to_be_bytes())
        }
        (Cell::Integer(number), Kind::Integer { .. }) => {
            buffer.extend(i64::try_from(number)?.to_be_bytes())
        }
        (Cell::Single(number), Kind::Single) => buffer.extend(number.to_be_bytes()),
        (Cell::Double(number), Kind::Double) => buffer.extend(number.to_be_bytes()),
        (Cell::Decimal { units, scale }, Kind::Decimal(_)) => {
            encode_decimal(units, scale.into(), buffer)?
        }
        (Cell::Text(text), Kind::Text) => buffer.extend_from_slice(text.as_bytes()),
        (Cell::Text(json), Kind::Json) => {
            // A binary jsonb value starts with its format's version.
            buffer.push(1);
            buffer.extend_from_slice(json.as_bytes());
        }
        (Cell::Bytes(bytes), Kind::Bytes) => buffer.extend_from_slice(bytes),
        (Cell::Uuid(bytes), Kind::Uuid) => buffer.extend(bytes),
        (Cell::Date(date), Kind::Date) => _ = Encode::<Postgres>::encode(date, buffer)?,
        (Cell::Time(time), Kind::Time) => _ = Encode::<Postgres>::encode(time, buffer)?,
        (Cell::Timestamp(time), Kind::Timestamp { .. }) => {
            _ = Encode::<Postgres>::encode(time, buffer)?
        }
        (Cell::TimestampUtc(time), Kind::Timestamp { .. }) => {
            _ = Encode::<Postgres>::encode(time, buffer)?
        }
        _ => return Err(OTHER_TYPE.into()),
    }
    let length = i32::try_from(buffer.len() - start)?;
    buffer[start - 4..start].copy_from_slice(&length.to_be_bytes());
    Ok(())
}

/// Encodes a `numeric`: four header fields, then the digits in base 10,000. sqlx's encoder would allocate for each
/// value.
fn encode_decimal(units: i128, scale: u32, buffer: &mut Vec<u8>) -> Result<(), BoxDynError> {
    let fraction_digits = scale.div_ceil(4);
    let padded = units.unsigned_abs().checked_mul(10_u128.pow(fraction_digits * 4 - scale));
    let mut rest = padded.ok_or("a decimal has too many digits")?;
    let (mut digits, mut count) = ([0_u16; 10], 0);
    while rest > 0 {
        let (quotient, digit) = match u64::try_from(rest) {
            Ok(small) => (u128::from(small / 10_000), small % 10_000),
            Err(_) => (rest / 10_000, (rest % 10_000) as u64),
        };
        (digits[count], rest) = (digit as u16, quotient);
        count += 1;
    }
    let weight = (count as i16 - fraction_digits as i16 - 1) as u16;
    let sign = if units < 0 { 0x4000 } else { 0 };
    for field in
        [count as u16, weight, sign, scale as u16].iter().chain(digits[..count].iter().rev())
    {
        buffer.extend_from_slice(&field.to_be_bytes());
    }
    Ok(())
}

/// The elements of a binary array, without any NULLs.
pub fn elements(array: &[u8]) -> impl Iterator<Item = &[u8]> {
    // The header has three numbers, and two more for each dimension.
    let dimensions = array.first_chunk().map_or(0, |count| u32::from_be_bytes(*count) as usize);
    let mut rest = array.get(12 + 8 * dimensions..).unwrap_or_default();
    let next = move || {
        let (length, after) = rest.split_first_chunk()?;
        let element;
        (element, rest) = after.split_at_checked(i32::from_be_bytes(*length).max(0) as usize)?;
        Some(element)
    };
    std::iter::from_fn(next).filter(|element| !element.is_empty())
}

/// Decodes a binary `numeric` to text, with all of its digits. Returns `None` for NaN and the infinities.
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
