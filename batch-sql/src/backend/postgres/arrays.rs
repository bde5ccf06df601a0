//! Binds each column as one array, which the server processes much faster than a list of `VALUES`.

use super::binary;
use crate::{items::Items, shape::Target};
use batch_core::row::Rows;
use sqlx::{
    Arguments, Encode, Postgres, Type,
    encode::IsNull,
    error::BoxDynError,
    postgres::{PgArgumentBuffer, PgArguments, PgTypeInfo, types::Oid},
};
use std::cell::Cell;

struct Column<'r> {
    rows: &'r Rows,
    index: usize,
    element: u32,
    array: u32,
    /// Receives the total size of the arrays that have been encoded so far.
    bytes: &'r Cell<usize>,
}

impl Type<Postgres> for Column<'_> {
    fn type_info() -> PgTypeInfo {
        PgTypeInfo::with_name("anyarray")
    }
}

impl Encode<'_, Postgres> for Column<'_> {
    fn produces(&self) -> Option<PgTypeInfo> {
        Some(PgTypeInfo::with_oid(Oid(self.array)))
    }

    fn encode_by_ref(&self, buffer: &mut PgArgumentBuffer) -> Result<IsNull, BoxDynError> {
        let (dimensions, may_have_nulls, first) = (1, 1, 1);
        for field in [dimensions, may_have_nulls, self.element, self.rows.len().try_into()?, first]
        {
            buffer.extend_from_slice(&field.to_be_bytes());
        }
        let kind = self.rows.schema().columns[self.index].kind;
        for row in 0..self.rows.len() {
            binary::encode(self.rows.row(row).cell(self.index), kind, buffer)?;
        }
        self.bytes.set(buffer.len());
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
    let (mut arguments, bytes) = (PgArguments::default(), Cell::new(0));
    // If a value cannot be encoded, the caller falls back to another method, which reports the error.
    let mut rows = Rows::new(target.schema.clone());
    items.fill(0..items.count, &mut rows).ok()?;
    for (index, column) in target.schema.columns.iter().enumerate() {
        let (_, element, array) = binary::types_for(column.kind);
        arguments.add(Column { rows: &rows, index, element, array, bytes: &bytes }).ok()?;
    }
    (bytes.get() <= most_bytes).then_some((sql, arguments))
}
