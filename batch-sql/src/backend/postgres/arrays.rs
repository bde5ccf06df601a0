//! Binds each column as one array, which the server processes much faster than a list of `VALUES`.

use super::binary;
use crate::{items::Items, shape::Target};
use batch_core::row;
use sqlx::{
    Arguments, Encode, Postgres, Type,
    encode::IsNull,
    error::BoxDynError,
    postgres::{PgArgumentBuffer, PgArguments, PgTypeInfo, types::Oid},
};

struct Column<'r> {
    items: Items<'r>,
    index: usize,
    column: &'r row::Column,
    /// The limit on the size of all the statement's arrays together.
    most_bytes: usize,
}

impl Type<Postgres> for Column<'_> {
    fn type_info() -> PgTypeInfo {
        PgTypeInfo::with_name("anyarray")
    }
}

impl Encode<'_, Postgres> for Column<'_> {
    fn produces(&self) -> Option<PgTypeInfo> {
        Some(PgTypeInfo::with_oid(Oid(binary::types_for(self.column.kind).2)))
    }

    fn encode_by_ref(&self, buffer: &mut PgArgumentBuffer) -> Result<IsNull, BoxDynError> {
        let (count, kind) = (self.items.count, self.column.kind);
        let (dimensions, may_have_nulls, element, first) = (1, 1, binary::types_for(kind).1, 1);
        for field in [dimensions, may_have_nulls, element, count.try_into()?, first] {
            buffer.extend_from_slice(&field.to_be_bytes());
        }
        for item in 0..count {
            self.items.encode(item, self.index, |cell| binary::encode(cell, kind, buffer))?;
            if buffer.len() > self.most_bytes {
                return Err("the arrays are too large".into());
            }
        }
        Ok(IsNull::No)
    }
}

/// Builds the statement with arrays in place of its `VALUES`. Returns `None` if the statement has no `VALUES`, if a
/// value cannot be encoded, or if the arrays exceed `most_bytes`.
pub fn statement(
    target: &Target,
    items: Items<'_>,
    most_bytes: usize,
) -> Option<(String, PgArguments)> {
    let numbers: Vec<_> = (1..=target.columns.len()).map(|number| format!("${number}")).collect();
    let sql =
        target.statement.selecting(&format!("SELECT * FROM unnest({})", numbers.join(", ")))?;
    let mut arguments = PgArguments::default();
    for (index, column) in target.schema.columns.iter().enumerate() {
        // If a value cannot be encoded, the caller falls back to another method, which reports the error.
        arguments.add(Column { items, index, column, most_bytes }).ok()?;
    }
    Some((sql, arguments))
}
