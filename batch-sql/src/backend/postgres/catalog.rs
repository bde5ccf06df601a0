//! What PostgreSQL's catalog says of a table.

use crate::{
    backend::Driver,
    shape::{Behaviour, Catalog, CatalogColumn, Events},
};
use sea_orm::{DbErr, Values};

/// A row for each column, each with the same facts about the table.
///
/// A row trigger that runs before its row sees the earlier rows of its statement, unless its function is stable.
/// All others, and a default that calls a user's function, see something else in a statement of many rows.
const SELECT: &str = "
    WITH RECURSIVE family (oid) AS (
        SELECT to_regclass($1)::oid UNION SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = family.oid
    ), triggers AS (
        SELECT coalesce(bit_or(t.tgtype), 0)::int AS events,
          coalesce(bit_or(t.tgtype) FILTER (WHERE t.tgtype & 3 <> 3 OR p.provolatile = 's'), 0)::int AS of_statement
        FROM pg_trigger t JOIN pg_proc p ON p.oid = t.tgfoid
        WHERE t.tgrelid IN (SELECT oid FROM family) AND NOT t.tgisinternal AND t.tgenabled <> 'D'
    )
    SELECT a.attname::text AS name, format_type(a.atttypid, -1) AS sql_type,
      a.attidentity = 'a' OR a.attgenerated <> '' AS is_generated,
      c.relkind IN ('r', 'p') AND NOT c.relhasrules AS is_table,
      c.relrowsecurity AS has_policies, has_table_privilege(c.oid, 'SELECT') AS is_readable,
      triggers.events, triggers.of_statement,
      EXISTS (
        SELECT FROM pg_attrdef d JOIN pg_depend x ON x.classid = 'pg_attrdef'::regclass AND x.objid = d.oid
        JOIN pg_proc p ON x.refclassid = 'pg_proc'::regclass AND p.oid = x.refobjid JOIN pg_language l ON l.oid = p.prolang
        WHERE d.adrelid = to_regclass($1) AND p.provolatile <> 'i' AND l.lanname NOT IN ('c', 'internal')
      ) AS has_computed_default,
      ARRAY(
        SELECT string_agg(lower(k.attname), E'\\n') FROM pg_index i
        JOIN pg_attribute k ON k.attrelid = i.indrelid AND k.attnum = ANY ((i.indkey::int2[])[0:i.indnkeyatts - 1])
        WHERE i.indrelid = to_regclass($1) AND i.indisunique AND i.indisvalid AND i.indpred IS NULL AND i.indexprs IS NULL
        GROUP BY i.indexrelid
      ) AS unique_keys
    FROM pg_class c JOIN pg_attribute a ON a.attrelid = c.oid, triggers
    WHERE c.oid = to_regclass($1) AND a.attnum > 0 AND NOT a.attisdropped ORDER BY a.attnum";

/// From the bits of `pg_trigger.tgtype`.
fn events(bits: i32) -> Events {
    Events { insert: bits & 4 != 0, delete: bits & 8 != 0, update: bits & 16 != 0 }
}

pub async fn look_up(driver: &mut dyn Driver, table: &str) -> Result<Option<Catalog>, DbErr> {
    let rows = driver.query(SELECT.to_owned(), Values(vec![table.into()])).await?;
    let Some(first) = rows.first() else { return Ok(None) };
    let is = |fact: &str| first.try_get_by::<bool, _>(fact);
    let (is_table, is_plain) = (is("is_table")?, is("is_table")? && !is("has_policies")?);
    // The tables behind a view or a rule may have any triggers.
    let (mut triggers, mut statement_triggers) = match is_table {
        true => (events(first.try_get_by("events")?), events(first.try_get_by("of_statement")?)),
        false => (Events::ALL, Events::ALL),
    };
    let keeps_rows = is_plain && is("is_readable")? && triggers == Events::NONE;
    let may_drop_rows = triggers.insert || triggers.update;
    if is("has_computed_default")? {
        (triggers.insert, statement_triggers.insert) = (true, true);
    }
    let unique_keys: Vec<String> = first.try_get_by("unique_keys")?;
    let unique_keys = unique_keys.iter().map(|names| names.lines().map(str::to_owned).collect());
    let columns = rows.iter().map(|row| {
        row.try_get_many_by_index().map(|(name, sql_type, is_generated)| CatalogColumn {
            name,
            sql_type,
            is_generated,
        })
    });
    Ok(Some(Catalog {
        columns: columns.collect::<Result<_, _>>()?,
        ignores_case: false,
        behaviour: Behaviour {
            unique_keys: is_table.then(|| unique_keys.collect()),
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
