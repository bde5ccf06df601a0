//! Tells whether a query's tables still hold the rows that a step began on.

use super::keyset::Keyset;
use crate::{
    session::Session,
    text::{code_of, words},
};
use batch_core::{BoxError, Failure, store::Remedy};
use sea_orm::{DbErr, QueryResult, Statement};
use std::collections::BTreeMap;

/// A checkpoint has the versions of this many of a query's largest tables.
const TABLES_KEPT: usize = 32;

/// For each table, a number that changes when it is emptied at once, on a server that has such numbers.
pub type Versions = BTreeMap<String, i64>;

/// Those of the tables that the session's transaction has read so far, the largest first.
async fn versions(session: &Session) -> Result<Vec<(String, i64)>, DbErr> {
    let Some(select) = session.dialect().table_versions else { return Ok(Vec::new()) };
    let rows = session.select(Statement::from_string(session.dialect().kind, select)).await?;
    rows.iter().map(QueryResult::try_get_many_by_index).collect()
}

pub async fn versions_to_keep(session: &Session) -> Result<Versions, DbErr> {
    Ok(versions(session).await?.into_iter().take(TABLES_KEPT).collect())
}

pub fn changed(cause: String) -> BoxError {
    Failure::new(cause).with_remedy(Remedy::ChangedQuery).into()
}

/// It looks at the tables that the session's transaction has read so far.
pub async fn refuse_reloaded(session: &Session, before: &Versions) -> Result<(), BoxError> {
    let mut now = versions(session).await?.into_iter();
    match now.find(|(table, now)| before.get(table).is_some_and(|before| before != now)) {
        Some((table, _)) => Err(changed(format!(
            "the table `{table}` has been emptied or rewritten since the step began to read it"
        ))),
        None => Ok(()),
    }
}

/// Refuses to go on after the keyset's last key where that would leave a part of the rows, or a mix.
pub async fn refuse_changed(
    session: &Session,
    keyset: &Keyset,
    had_more: bool,
    tables: &Versions,
) -> Result<(), BoxError> {
    let name = &keyset.name;
    if had_more && session.select(keyset.rest("1", Some(1))).await?.is_empty() {
        return Err(changed(format!(
            "`{name}` no longer has any of the rows that were still to be read"
        )));
    }
    // A row's number is another row's once one before it has come or gone.
    let code = code_of(&keyset.inner.sql, keyset.dialect);
    let is_numbered =
        words(&code).any(|word| ["ROW_NUMBER", "RANK", "DENSE_RANK", "ROWNUM"].contains(&&*word));
    if had_more
        && is_numbered
        && is_counted(keyset, &code)
        && keyset.edge(session, true).await? != keyset.bounds.last
    {
        return Err(changed(format!(
            "`{name}` numbers its rows, and now has another last number, so its key no longer says which rows were read; \
             key it by a column that does not change"
        )));
    }
    refuse_reloaded(session, tables).await
}

/// Whether a column of the key is named straight after a closing bracket, as a window function's result is.
fn is_counted(keyset: &Keyset, code: &str) -> bool {
    let names_key = |at: usize| {
        let mut after = words(&keyset.inner.sql[at..]).take(2).filter(|word| word != "AS");
        after.next().is_some_and(|name| {
            keyset.bounds.columns.iter().any(|column| column.name.eq_ignore_ascii_case(&name))
        })
    };
    code.match_indices(')').any(|(at, _)| names_key(at + 1))
}
