//! Checks whether a query's tables still hold the rows that they held when the step began.

use super::keyset::Keyset;
use crate::{
    session::Session,
    text::{code_of, words},
};
use batch_core::{BoxError, Failure, store::Remedy};
use sea_orm::{DbErr, QueryResult, Statement};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// A checkpoint stores the versions of at most this many tables. The query's largest tables are chosen.
const TABLES_KEPT: usize = 32;

/// A version number for each table, which changes when the table is truncated or rewritten. Only PostgreSQL has such
/// numbers.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Versions {
    /// The server's identity, as in [`DatabaseId::of_server`](batch_core::store::DatabaseId). Versions are comparable
    /// only on one server, since a restored dump has different numbers for the same rows.
    server: String,
    tables: BTreeMap<String, i64>,
}

/// The versions of the tables that the session's transaction has read so far, the largest table first.
async fn versions(session: &Session) -> Result<Vec<(String, i64)>, DbErr> {
    let Some(select) = session.dialect().table_versions else { return Ok(Vec::new()) };
    let rows = session.select(Statement::from_string(session.dialect().kind, select)).await?;
    rows.iter().map(QueryResult::try_get_many_by_index).collect()
}

impl Versions {
    /// An empty set of versions for this server.
    pub fn on(server: &str) -> Self {
        Self { server: server.to_owned(), tables: BTreeMap::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.tables.is_empty()
    }

    /// Takes over the versions of an earlier run, if that run used the same server.
    pub fn adopt(&mut self, earlier: Self) {
        if earlier.server == self.server {
            *self = earlier;
        }
    }

    /// Fails if a table's version has changed. If no versions are stored yet, stores the current versions.
    ///
    /// Only the tables that the session's transaction has read so far are checked.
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

/// Refuses to resume if the remaining rows have gone, or if the key is a row number and the numbers have shifted. The
/// step would otherwise load only part of the rows, or a mix of old and new rows.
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
    // A row number refers to a different row once an earlier row has been inserted or deleted.
    let code = code_of(&keyset.inner.sql, keyset.dialect);
    let is_numbered =
        words(&code).any(|word| ["ROW_NUMBER", "RANK", "DENSE_RANK", "ROWNUM"].contains(&&*word));
    if had_more
        && is_numbered
        && is_counted(keyset, &code)
        && keyset.first_or_last(session, true).await? != keyset.bounds.last
    {
        return Err(changed(format!(
            "`{name}` numbers its rows, and now has another last number, so its key no longer says which rows were read; \
             key it by a column that does not change"
        )));
    }
    Ok(())
}

/// Whether a key column's name directly follows a closing parenthesis, as in `row_number() OVER (..) AS id`.
fn is_counted(keyset: &Keyset, code: &str) -> bool {
    let names_key = |at: usize| {
        let mut after = words(&keyset.inner.sql[at..]).take(2).filter(|word| word != "AS");
        after.next().is_some_and(|name| {
            keyset.bounds.columns.iter().any(|column| column.name.eq_ignore_ascii_case(&name))
        })
    };
    code.match_indices(')').any(|(at, _)| names_key(at + 1))
}
