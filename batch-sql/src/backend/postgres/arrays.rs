//! Binds each column as one array, which the server takes much faster than a list of `VALUES`.

use super::copy::encode_sized;
use crate::{
    backend::Rows,
    shape::{TableColumn, Target},
};
use sqlx::{
    Arguments, Encode, Postgres, Type,
    encode::IsNull,
    error::BoxDynError,
    postgres::{PgArgumentBuffer, PgArguments, PgTypeInfo, types::Oid},
};
use std::cell::Cell;

/// Each type, its OID and that of its array. These never change.
const TYPES: [(&str, u32, u32); 17] = [
    ("boolean", 16, 1000),
    ("bytea", 17, 1001),
    ("bigint", 20, 1016),
    ("smallint", 21, 1005),
    ("integer", 23, 1007),
    ("text", 25, 1009),
    ("character varying", 25, 1009),
    ("bpchar", 25, 1009),
    ("real", 700, 1021),
    ("double precision", 701, 1022),
    ("date", 1082, 1182),
    ("time without time zone", 1083, 1183),
    ("timestamp without time zone", 1114, 1115),
    ("timestamp with time zone", 1184, 1185),
    ("numeric", 1700, 1231),
    ("uuid", 2950, 2951),
    ("jsonb", 3802, 3807),
];

struct Column<'r> {
    rows: Rows<'r>,
    index: usize,
    element: u32,
    array: u32,
    /// Is set to the size of all arrays so far.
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
        for field in [dimensions, may_have_nulls, self.element, self.rows.count.try_into()?, first]
        {
            buffer.extend_from_slice(&field.to_be_bytes());
        }
        for row in 0..self.rows.count {
            encode_sized((self.rows.value)(row, self.index), buffer)?;
        }
        self.bytes.set(buffer.len());
        Ok(IsNull::No)
    }
}

/// The statement with arrays for its `VALUES`, unless it has none or they would take more than `most_bytes`.
pub fn statement(
    target: &Target,
    rows: Rows<'_>,
    most_bytes: usize,
) -> Option<(String, PgArguments)> {
    let numbers: Vec<_> = (1..=target.columns.len()).map(|number| format!("${number}")).collect();
    let sql =
        target.statement.selecting(&format!("SELECT * FROM unnest({})", numbers.join(", ")))?;
    let (mut arguments, bytes) = (PgArguments::default(), Cell::new(0));
    for (index, TableColumn { sql_type, .. }) in target.columns.iter().enumerate() {
        let &(_, element, array) = TYPES.iter().find(|(name, ..)| name == sql_type)?;
        // If a value cannot be encoded, the plain statement says why.
        arguments.add(Column { rows, index, element, array, bytes: &bytes }).ok()?;
    }
    (bytes.get() <= most_bytes).then_some((sql, arguments))
}
