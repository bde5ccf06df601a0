//! Looks up a MySQL table's columns, indexes and triggers in `information_schema`.

use super::types;
use crate::{
    backend::{Driver, unique_keys},
    shape::{Behaviour, Catalog, CatalogColumn, Events},
};
use sea_orm::{DbErr, QueryResult, Values};

const ABOUT: &str = "SELECT CAST(t.TABLE_TYPE <> 'VIEW' AS SIGNED), CAST(coalesce(e.TRANSACTIONS, 'YES') = 'YES' AS SIGNED), \
                       CAST(t.ENGINE AS CHAR) \
                     FROM information_schema.TABLES t LEFT JOIN information_schema.ENGINES e ON e.ENGINE = t.ENGINE \
                     WHERE t.TABLE_SCHEMA = ? AND t.TABLE_NAME = ?";
const COLUMNS: &str = "SELECT COLUMN_NAME, DATA_TYPE, COLUMN_TYPE, CAST(CHARACTER_MAXIMUM_LENGTH AS SIGNED), \
    CAST(coalesce(CHARACTER_SET_NAME, '') AS CHAR), CAST(EXTRA LIKE '%INVISIBLE%' AS SIGNED) FROM information_schema.COLUMNS \
                       WHERE TABLE_SCHEMA = ? AND TABLE_NAME = ? ORDER BY ORDINAL_POSITION";
const INDEXES: &str = "SELECT CAST(GROUP_CONCAT(COLUMN_NAME SEPARATOR '\n') AS CHAR) FROM information_schema.STATISTICS \
                       WHERE TABLE_SCHEMA = ? AND TABLE_NAME = ? AND NON_UNIQUE = 0 GROUP BY INDEX_NAME";
const TRIGGERS: &str = "SELECT CAST(EVENT_MANIPULATION AS CHAR) FROM information_schema.TRIGGERS \
                        WHERE EVENT_OBJECT_SCHEMA = ? AND EVENT_OBJECT_TABLE = ?";
const VIEW: &str = "SELECT CAST(VIEW_DEFINITION AS CHAR) FROM information_schema.VIEWS WHERE TABLE_SCHEMA = ? AND TABLE_NAME = ?";

async fn ask(
    driver: &mut dyn Driver,
    sql: &str,
    schema: &str,
    name: &str,
) -> Result<Vec<QueryResult>, DbErr> {
    driver.query(sql.to_owned(), Values(vec![schema.into(), name.into()])).await
}

/// Returns whether `name` is a table and not a view, and the name of its engine if the engine has no transactions.
/// Returns `None` if there is no such table or view.
async fn about(
    driver: &mut dyn Driver,
    schema: &str,
    name: &str,
) -> Result<Option<(bool, Option<String>)>, DbErr> {
    let Some(row) = ask(driver, ABOUT, schema, name).await?.pop() else { return Ok(None) };
    let (is_table, rolls_back, engine): (i64, i64, Option<String>) = row.try_get_many_by_index()?;
    Ok(Some((is_table == 1, engine.filter(|_| rolls_back == 0))))
}

pub async fn look_up(
    driver: &mut dyn Driver,
    schema: &str,
    name: &str,
) -> Result<Option<Catalog>, DbErr> {
    let Some((is_table, engine)) = about(driver, schema, name).await? else { return Ok(None) };
    let column = |row: &QueryResult| {
        let (name, sql_type, declared, longest, character_set, is_hidden): (
            _,
            String,
            String,
            Option<i64>,
            String,
            Option<i64>,
        ) = row.try_get_many_by_index()?;
        let column_type =
            types::of(&sql_type, &declared, longest.map(|most| most as usize), &character_set);
        // A list of labels is too long for a message.
        let declared = if declared.contains('\'') { sql_type.clone() } else { declared };
        Ok::<_, DbErr>(CatalogColumn {
            name,
            sql_type,
            declared,
            column_type,
            is_hidden: is_hidden == Some(1),
            is_generated: false,
        })
    };
    let columns =
        ask(driver, COLUMNS, schema, name).await?.iter().map(column).collect::<Result<_, _>>()?;
    let events = ask(driver, TRIGGERS, schema, name).await?;
    let on = |event: &str| {
        events.iter().any(|row| row.try_get_by_index::<String>(0).is_ok_and(|own| own == event))
    };
    let (triggers, cannot_roll_back) = match is_table {
        true => (
            Events { insert: on("INSERT"), update: on("UPDATE"), delete: on("DELETE") },
            engine.map(|_| "change its engine to InnoDB".to_owned()),
        ),
        false => (Events::ALL, behind_view(driver, schema, name).await?),
    };
    let unique_keys = unique_keys(ask(driver, INDEXES, schema, name).await?)?;
    Ok(Some(Catalog {
        columns,
        ignores_case: true,
        behaviour: Behaviour {
            unique_keys: is_table.then_some(unique_keys),
            takes_bulk_load: false,
            keeps_rows: is_table,
            counts_rows: true,
            may_drop_rows: false,
            triggers,
            statement_triggers: Events::NONE,
            cannot_roll_back,
        },
    }))
}

/// Searches a view, and the views that it uses, for a table without transactions. Returns advice for the user if there
/// is such a table, or if a view's definition is hidden.
async fn behind_view(
    driver: &mut dyn Driver,
    schema: &str,
    name: &str,
) -> Result<Option<String>, DbErr> {
    let (mut seen, mut next) = (vec![(schema.to_owned(), name.to_owned())], 0);
    while let Some((schema, name)) = seen.get(next).cloned() {
        next += 1;
        match about(driver, &schema, &name).await? {
            Some((true, Some(engine))) => {
                return Ok(Some(format!(
                    "it is a view of `{name}`, so change that table's engine from {engine} to InnoDB"
                )));
            }
            Some((false, _)) => {}
            _ => continue,
        }
        let text = ask(driver, VIEW, &schema, &name)
            .await?
            .pop()
            .map(|row| row.try_get_by_index::<Option<String>>(0));
        let text = text.transpose()?.flatten().unwrap_or_default();
        if text.is_empty() {
            return Ok(Some(format!(
                "the tables behind the view `{name}` are hidden, so grant SHOW VIEW on it"
            )));
        }
        // The server writes each table as `schema`.`name`. After a split at the backticks, the pieces with odd indexes
        // are names, and a dot lies between a schema and its table.
        let pieces: Vec<_> = text.split('`').collect();
        for three in pieces.windows(3).skip(1).step_by(2).filter(|three| three[1] == ".") {
            let table = (three[0].to_owned(), three[2].to_owned());
            seen.extend((!seen.contains(&table)).then_some(table));
        }
    }
    Ok(None)
}
