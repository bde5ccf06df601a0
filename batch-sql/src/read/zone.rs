//! Keeps a query's instants from shifting on a server whose driver reads them in the session's time zone.

use super::keyset::ALIAS;
use crate::{
    dialect::RUNS_IN_UTC,
    session::{Reconnecting, call_driver},
    text::{code_of, words},
};
use sea_orm::{DbErr, Statement};

/// Returns the select list for the columns of `query`, with its instants in UTC. `compared` names the columns of its
/// key and its range.
///
/// Where that is not enough, marks the whole query to run in UTC. An instant that is compared is bound as text, which is
/// ambiguous in a zone's repeated hour. And a query without a key would lose its order as a subquery.
pub async fn select_list(
    connection: &Reconnecting,
    query: &mut Statement,
    compared: &[&str],
) -> Result<String, DbErr> {
    let (dialect, sql) = (connection.address.backend.dialect(), &query.sql);
    let columns =
        connection.run(|session| async move { call_driver!(session, zoned_columns(sql)) }).await?;
    let mut instants = columns.iter().filter(|column| column.in_utc.is_some()).peekable();
    if instants.peek().is_none() {
        return Ok(format!("{ALIAS}.*"));
    }
    let is_ordered =
        compared.is_empty() && words(&code_of(sql, dialect)).any(|word| word == "ORDER");
    if is_ordered
        || instants
            .any(|column| compared.iter().any(|name| name.eq_ignore_ascii_case(&column.name)))
    {
        query.sql = format!("{RUNS_IN_UTC} {sql}");
        return Ok(format!("{ALIAS}.*"));
    }
    let selected = columns.iter().map(|column| {
        let (name, qualified) =
            (dialect.quoted(&column.name), format!("{ALIAS}.{}", dialect.quoted(&column.name)));
        column
            .in_utc
            .map_or(qualified.clone(), |in_utc| format!("{} AS {name}", in_utc(&qualified)))
    });
    Ok(selected.collect::<Vec<_>>().join(", "))
}
