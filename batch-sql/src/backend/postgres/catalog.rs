//! Looks up a PostgreSQL table's columns, indexes and triggers in the catalog.

use super::types;
use crate::{
    backend::Driver,
    shape::{Behaviour, Catalog, CatalogColumn, Events},
};
use sea_orm::{DbErr, Values};
use std::collections::{BTreeMap, BTreeSet};

/// Selects one row for each column, with the unique indexes that include the column. Each row also repeats the facts
/// about the table.
const COLUMNS: &str = "
    SELECT a.attname::text AS name, format_type(a.atttypid, -1) AS sql_type,
      a.attidentity = 'a' OR a.attgenerated <> '' AS is_generated,
        format_type(a.atttypid, a.atttypmod) AS declared, a.atttypid::bigint AS type_oid, a.atttypmod AS modifier,
      c.relkind IN ('r', 'p') AND NOT c.relhasrules AS is_table,
      c.relrowsecurity AS has_policies, has_table_privilege(c.oid, 'SELECT') AS is_readable,
      c.relhastriggers OR c.relhassubclass OR a.atthasdef AS may_run_code,
      ARRAY(
        SELECT i.indexrelid::bigint FROM pg_index i
        WHERE i.indrelid = c.oid AND a.attnum = ANY ((i.indkey::int2[])[0:i.indnkeyatts - 1])
          AND i.indisunique AND i.indisvalid AND i.indpred IS NULL AND i.indexprs IS NULL
      ) AS unique_indexes
    FROM pg_class c JOIN pg_attribute a ON a.attrelid = c.oid
    WHERE c.oid = to_regclass($1) AND a.attnum > 0 AND NOT a.attisdropped ORDER BY a.attnum";

/// Selects the events that have triggers, the events whose triggers need one statement for each row, and whether a
/// column's default calls a user's function.
///
/// A BEFORE row trigger sees the earlier rows of its statement, unless its function is STABLE. Every other trigger, and
/// such a default, sees different data when a statement has many rows.
///
/// A new connection takes several milliseconds to plan this query, so it is skipped for plain tables.
const USERS_CODE: &str = "
    WITH RECURSIVE family (oid) AS (
        SELECT to_regclass($1)::oid UNION SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = family.oid
    )
    SELECT coalesce(bit_or(t.tgtype), 0)::int,
      coalesce(bit_or(t.tgtype) FILTER (WHERE t.tgtype & 3 <> 3 OR p.provolatile = 's'), 0)::int,
      EXISTS (
        SELECT FROM pg_attrdef d JOIN pg_depend x ON x.classid = 'pg_attrdef'::regclass AND x.objid = d.oid
        JOIN pg_proc p ON x.refclassid = 'pg_proc'::regclass AND p.oid = x.refobjid JOIN pg_language l ON l.oid = p.prolang
        WHERE d.adrelid = to_regclass($1) AND p.provolatile <> 'i' AND l.lanname NOT IN ('c', 'internal')
      )
    FROM pg_trigger t JOIN pg_proc p ON p.oid = t.tgfoid
    WHERE t.tgrelid IN (SELECT oid FROM family) AND NOT t.tgisinternal AND t.tgenabled <> 'D'";

/// Decodes the bits of `pg_trigger.tgtype`.
fn events(bits: i32) -> Events {
    Events { insert: bits & 4 != 0, delete: bits & 8 != 0, update: bits & 16 != 0 }
}

pub async fn look_up(driver: &mut dyn Driver, table: &str) -> Result<Option<Catalog>, DbErr> {
    let rows = driver.query(COLUMNS.to_owned(), Values(vec![table.into()])).await?;
    let Some(first) = rows.first() else { return Ok(None) };
    let is = |fact: &str| first.try_get_by::<bool, _>(fact);
    let (is_table, is_plain) = (is("is_table")?, is("is_table")? && !is("has_policies")?);
    let mut code = (0, 0, false);
    if rows.iter().any(|row| row.try_get_by::<bool, _>("may_run_code").unwrap_or(true)) {
        for row in driver.query(USERS_CODE.to_owned(), Values(vec![table.into()])).await? {
            code = row.try_get_many_by_index()?;
        }
    }
    let (with_triggers, of_statement, has_computed_default) = code;
    // The tables behind a view or a rule may have any triggers.
    let (mut triggers, mut statement_triggers) = match is_table {
        true => (events(with_triggers), events(of_statement)),
        false => (Events::ALL, Events::ALL),
    };
    let keeps_rows = is_plain && is("is_readable")? && triggers == Events::NONE;
    let may_drop_rows = triggers.insert || triggers.update;
    if has_computed_default {
        (triggers.insert, statement_triggers.insert) = (true, true);
    }
    let mut unique_keys = BTreeMap::<i64, BTreeSet<_>>::new();
    for row in &rows {
        for index in row.try_get_by::<Vec<i64>, _>("unique_indexes")? {
            unique_keys
                .entry(index)
                .or_default()
                .insert(row.try_get_by::<String, _>("name")?.to_lowercase());
        }
    }
    let mut columns = Vec::new();
    for row in &rows {
        let (name, sql_type, is_generated, declared, oid, modifier): (_, _, _, String, _, _) =
            row.try_get_many_by_index()?;
        let column_type = types::look_up(driver, oid, modifier, &declared).await?;
        columns.push(CatalogColumn {
            name,
            sql_type,
            declared,
            column_type,
            is_hidden: false,
            is_generated,
        });
    }
    Ok(Some(Catalog {
        columns,
        ignores_case: false,
        behaviour: Behaviour {
            unique_keys: is_table.then(|| unique_keys.into_values().collect()),
            takes_bulk_load: is_plain,
            keeps_rows,
            counts_rows: true,
            may_drop_rows,
            triggers,
            statement_triggers,
            cannot_roll_back: None,
        },
    }))
}
