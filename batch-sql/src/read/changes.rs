//! Tells whether a query's tables still hold the rows that a step began on.

use super::keyset::Keyset;
use crate::{
    session::Session,
    text::{code_of, words},
};
use batch_core::{BoxError, Failure, store::Remedy};
use sea_orm::{DbErr, QueryResult, Statement};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// A checkpoint has the versions of this many of a query's largest tables.
const TABLES_KEPT: usize = 32;

/// For each table, a number that changes when it is emptied at once, on a server that has such numbers.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Versions {
    /// As in [`DatabaseId::of_server`](batch_core::store::DatabaseId). A restored dump has other numbers for the same rows.
    server: String,
    tables: BTreeMap<String, i64>,
}

/// Those of the tables that the session's transaction has read so far, the largest first.
async fn versions(session: &Session) -> Result<Vec<(String, i64)>, DbErr> {
    let Some(select) = session.dialect().table_versions else { return Ok(Vec::new()) };
    let rows = session.select(Statement::from_string(session.dialect().kind, select)).await?;
    rows.iter().map(QueryResult::try_get_many_by_index).collect()
}

impl Versions {
    /// None yet, on this server.
    pub fn on(server: &str) -> Self {
        Self { server: server.to_owned(), tables: BTreeMap::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.tables.is_empty()
    }

    /// Takes over the numbers of an earlier run, if it ran on the same server.
    pub fn adopt(&mut self, earlier: Self) {
        if earlier.server == self.server {
            *self = earlier;
        }
    }

    /// Refuses a table that has another number now. If there are no numbers yet, it keeps the present ones.
    ///
    /// It looks at the tables that the session's transaction has read so far.
    pub async fn compare(&mut self, session: &Session) -> Result<(), BoxError> {
        let now = versions(session).await?;
        if self.is_empty() {
            self.tables.extend(now.into_iter().take(TABLES_KEPT));
            return Ok(());
        }
        match now.iter().find(|(table, now)| self.tables.get(table).is_some_and(|own| own != now)) {
            Some((table, _)) => Err(changed(format!(
                "the table `{table}` has been emptied or rewritten since the step began to read it"
            ))),
            None => Ok(()),
        }
    }
}

pub fn changed(cause: String) -> BoxError {
    Failure::new(cause).with_remedy(Remedy::ChangedQuery).into()
}

/// Refuses to go on after the keyset's last key where that would leave a part of the rows, or a mix.
pub async fn refuse_changed(
    session: &Session,
    keyset: &Keyset,
    had_more: bool,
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
    Ok(())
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
