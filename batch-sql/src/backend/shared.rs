//! Helpers that the database drivers share.
#![cfg_attr(
    not(any(feature = "mysql", feature = "postgres")),
    allow(dead_code, reason = "most of it is for servers")
)]

use super::Driver;
use crate::{
    dialect::Dialect,
    error::{cannot_connect, does_not_fit, fatal},
    items::Items,
    shape::Target,
};

use sea_orm::{DbErr, QueryResult, Value, Values};
use sea_query_sqlx::SqlxValues;
use std::{collections::BTreeSet, io, str::FromStr, time::Duration};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const ROWS_PER_STATEMENT: usize = 512;

/// Parses a server's URL. Refuses a URL whose password would be parsed as part of the host, user or database name,
/// since errors quote those. `names` returns the three names as one string.
pub fn check_server_url<O: FromStr>(
    scheme: &str,
    url: &str,
    names: impl Fn(&O) -> String,
) -> Result<O, DbErr> {
    let unreadable = || {
        fatal(format!(
            "write the URL as {scheme}://USER:PASSWORD@HOST:PORT/DATABASE, with %-escapes for any / ? # or % in the password"
        ))
    };
    // If a password has an unescaped `/`, `?` or `#`, the parser could take the rest of it for the database's name.
    let (_, rest) = url.split_once("://").ok_or_else(unreadable)?;
    let (authority, path) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    if authority.contains(':') && path.split('=').next().unwrap_or(path).contains('@') {
        return Err(unreadable());
    }
    // A password also ends up in a name if the URL has `&` in place of `?`.
    url.parse()
        .ok()
        .filter(|options| !names(options).to_ascii_lowercase().contains("password="))
        .ok_or_else(unreadable)
}

pub async fn connect_in_time<C>(
    connecting: impl Future<Output = sqlx::Result<C>>,
) -> Result<C, DbErr> {
    let connected = tokio::time::timeout(CONNECT_TIMEOUT, connecting).await;
    connected
        .map_err(|_| cannot_connect(io::Error::from(io::ErrorKind::TimedOut)))?
        .map_err(cannot_connect)
}

/// Writes the rows with plain statements of many rows. A statement is halved until its values have at most
/// `most_bytes`, or it has only one row.
pub async fn write_in_batches(
    driver: &mut dyn Driver,
    Target { statement, .. }: &Target,
    rows: Items<'_>,
    most_bytes: usize,
    dialect: &Dialect,
) -> Result<u64, DbErr> {
    let (mut start, mut most) = (0, ROWS_PER_STATEMENT);
    let mut prepare = || {
        loop {
            let batch = statement.batches(start..rows.count, most, dialect).next()?;
            let values = statement.values(rows, batch.clone());
            if batch.len() == 1
                || !values.as_ref().is_ok_and(|values| size_of_values(values) > most_bytes)
            {
                start = batch.end;
                return Some(
                    values.map(|values| (statement.sql(batch.len(), dialect).to_string(), values)),
                );
            }
            most = batch.len() / 2;
        }
    };
    let (mut next, mut found) = (prepare(), 0);
    while let Some((sql, values)) = next.transpose()? {
        // The server works on this statement while we prepare the next.
        let result;
        (result, next) =
            futures_util::future::join(driver.execute(sql, values), async { prepare() }).await;
        found += result?.rows_affected();
    }
    Ok(found)
}

/// Parses a query's result into the column names of each unique index. Each row is one index, with one name per line.
pub fn unique_keys(indexes: Vec<QueryResult>) -> Result<Vec<BTreeSet<String>>, DbErr> {
    let columns = |index: &QueryResult| {
        let names: Option<String> = index.try_get_by_index(0)?;
        Ok(names.unwrap_or_default().lines().map(str::to_lowercase).collect())
    };
    indexes.iter().map(columns).collect()
}

/// Estimates how many bytes the values take on the wire. The estimate errs on the high side.
pub fn size_of_values(values: &Values) -> usize {
    let size = |value: &Value| match value {
        Value::String(Some(text)) => text.len() + 12,
        Value::Bytes(Some(bytes)) => bytes.len() + 12,
        Value::Json(Some(json)) => json.to_string().len() + 12,
        _ => 40,
    };
    values.0.iter().map(size).sum()
}

/// Refuses unsigned integers above `i64::MAX`, which would make sea-query's binder panic.
pub fn bindable(values: Values) -> Result<SqlxValues, DbErr> {
    let too_large = values.0.iter().find_map(|value| match value {
        Value::BigUnsigned(Some(number)) if i64::try_from(*number).is_err() => Some(*number),
        _ => None,
    });
    match too_large {
        Some(number) => {
            Err(does_not_fit(format!("{number} is too large for the database's integers")))
        }
        None => Ok(SqlxValues(values)),
    }
}

/// Refuses arrays, which make sea-query's binder panic on every database except PostgreSQL.
#[cfg_attr(not(feature = "postgres"), expect(unused_variables))]
pub fn refuse_arrays(values: &Values) -> Result<(), DbErr> {
    #[cfg(feature = "postgres")]
    if values.0.iter().any(|value| matches!(value, Value::Array(..))) {
        return Err(fatal("only PostgreSQL has arrays; keep the list as JSON"));
    }
    Ok(())
}
