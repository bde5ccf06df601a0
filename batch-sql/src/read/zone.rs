//! Keeps a query's instants from shifting on a server whose driver reads them in the session's time zone.

use super::keyset::ALIAS;
use crate::{
    backend::ZonedColumn,
    dialect::RUNS_IN_UTC,
    items::is_instant,
    session::{Reconnecting, call_driver},
    text::{code_of, words},
};
use sea_orm::{DbErr, Statement};

pub struct Selection {
    /// The select list for the query's own columns.
    pub list: String,
    /// The dates and times that the query computes in the session's zone. They cannot be read as instants.
    pub computed: Vec<String>,
}

/// Selects the columns of `query`, with its instants in UTC. `compared` names the columns of its key and its range.
///
/// Where that is not enough, marks the whole query to run in UTC. An instant that is compared is bound as text, which is
/// ambiguous in a zone's repeated hour. And a subquery loses its order, and cannot have two columns of one name.
pub async fn select(
    connection: &Reconnecting,
    query: &mut Statement,
    compared: &[&str],
) -> Result<Selection, DbErr> {
    let (dialect, sql) = (connection.address.backend.dialect(), &query.sql);
    let columns =
        connection.run(|session| async move { call_driver!(session, zoned_columns(sql)) }).await?;
    let instants: Vec<_> = columns.iter().filter(|column| column.in_utc.is_some()).collect();
    let is_compared =
        |column: &&ZonedColumn| compared.iter().any(|name| name.eq_ignore_ascii_case(&column.name));
    let is_doubled =
        |column: &ZonedColumn| columns.iter().filter(|other| other.name == column.name).count() > 1;
    let is_ordered =
        || compared.is_empty() && words(&code_of(sql, dialect)).any(|word| word == "ORDER");
    let needs_utc = !instants.is_empty()
        && (instants.iter().any(is_compared) || columns.iter().any(is_doubled) || is_ordered());

    let mut selection = Selection { list: format!("{ALIAS}.*"), computed: Vec::new() };
    if needs_utc {
        query.sql = format!("{RUNS_IN_UTC} {sql}");
    } else if !query.values.iter().flat_map(|values| &values.0).any(is_instant) {
        selection.computed.extend(
            columns.iter().filter(|column| column.is_computed).map(|column| column.name.clone()),
        );
        let selected = columns.iter().map(|column| {
            let (name, qualified) =
                (dialect.quoted(&column.name), format!("{ALIAS}.{}", dialect.quoted(&column.name)));
            column
                .in_utc
                .map_or(qualified.clone(), |in_utc| format!("{} AS {name}", in_utc(&qualified)))
        });
        if !instants.is_empty() {
            selection.list = selected.collect::<Vec<_>>().join(", ");
        }
    }
    Ok(selection)
}
