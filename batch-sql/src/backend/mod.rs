//! What differs between databases: one module each, behind [`Backend`] and [`Driver`].

mod batches;
pub mod misread;
#[cfg(feature = "mysql")]
mod mysql;
#[cfg(feature = "postgres")]
mod postgres;
mod shared;
pub mod sqlite;
mod violation;

use crate::{dialect::Dialect, items::Items};
pub use batches::{Batches, Fetched, Receiver};
use shared::*;

use violation::Violation;

use crate::{
    error::fatal,
    shape::{Catalog, Shape, Target},
};
use async_trait::async_trait;
use batch_core::{DynError, fault::Fatal, store::Owner};
use futures_util::future::LocalBoxFuture;
use sea_orm::{DbErr, ExecResult, QueryResult, Values};
use sqlx::error::DatabaseError;
use std::sync::Arc;

/// A database that can be connected to. SQLite, PostgreSQL and MySQL each implement this trait.
#[async_trait]
pub trait Backend: Send + Sync {
    fn dialect(&self) -> &'static Dialect;

    async fn connect(&self, read_only: bool) -> Result<Box<dyn Driver>, DbErr>;
}

/// A column of a query's result, on a server whose driver would read an instant in the wrong zone.
pub struct ZonedColumn {
    pub name: String,
    /// For a column of instants, builds the expression that selects it in UTC.
    pub in_utc: Option<fn(&str) -> String>,
    /// Whether the query computes this date and time, which may then be an instant in the session's zone.
    pub is_computed: bool,
}

/// One open connection to a database.
#[async_trait]
pub trait Driver: Send {
    async fn execute(&mut self, sql: String, values: Values) -> Result<ExecResult, DbErr>;
    async fn query(&mut self, sql: String, values: Values) -> Result<Vec<QueryResult>, DbErr>;
    /// Runs a query, and sends its rows on as they arrive.
    async fn stream(&mut self, sql: String, values: Values, to: Batches) -> Result<(), DbErr>;
    /// Whether instants are exchanged in the session's time zone, and that zone is not UTC.
    fn is_zoned(&self) -> bool {
        false
    }

    /// Like `execute`, for a statement whose instants are all in UTC, and all belong to columns of instants. That lets the
    /// statement run in the session's zone.
    async fn execute_in_zone(&mut self, sql: String, values: Values) -> Result<ExecResult, DbErr> {
        self.execute(sql, values).await
    }

    /// The query's columns, if the session's time zone would shift the instants among them.
    async fn zoned_columns(&mut self, _sql: &str) -> Result<Vec<ZonedColumn>, DbErr> {
        Ok(Vec::new())
    }

    /// Runs any number of statements without parameters.
    async fn script(&mut self, sql: &str) -> Result<ExecResult, DbErr>;

    /// Runs the statements that create tables. The caller has opened a transaction.
    async fn define(&mut self, ddl: &str) -> Result<(), DbErr> {
        self.script(ddl).await.map(drop)
    }

    async fn begin(&mut self, durable: bool) -> Result<(), DbErr>;
    /// Begins a read-only transaction, which sees the database as it is now until the transaction ends.
    async fn begin_snapshot(&mut self) -> Result<(), DbErr>;
    /// Commits. If `more` is true, the driver may open the next transaction in the same round trip.
    async fn commit(&mut self, more: bool) -> Result<(), DbErr>;
    /// Runs `update`, and commits only if it changed exactly one row. Returns whether the transaction committed.
    ///
    /// The update also detects an aborted transaction, in which COMMIT alone would report no error.
    async fn commit_bound(
        &mut self,
        update: String,
        values: Values,
        more: bool,
    ) -> Result<bool, DbErr> {
        let has_changed = self.execute(update, values).await?.rows_affected() == 1;
        if has_changed {
            self.commit(more).await?;
        }
        Ok(has_changed)
    }
    /// Like `commit_bound`, but may put the values into the statement's text to save a round trip. A server may log
    /// that text, so the values must not be private.
    async fn commit_inlined(
        &mut self,
        update: String,
        values: Values,
        more: bool,
    ) -> Result<bool, DbErr> {
        self.commit_bound(update, values, more).await
    }
    async fn rollback(&mut self) -> Result<(), DbErr>;
    /// Whether the database has rolled the open transaction back on its own.
    fn transaction_has_ended(&self) -> bool;
    async fn check_constraints(&mut self) -> Result<(), DbErr>;

    /// Keeps other connections from changing the schema until the transaction ends.
    async fn lock_schema(&mut self) -> Result<(), DbErr>;
    /// Takes a lock that is released when the process dies. Returns false if someone else holds the lock.
    async fn try_lock(&mut self, name: &str) -> Result<bool, DbErr>;
    async fn unlock(&mut self, name: &str) -> Result<(), DbErr>;
    /// Ends the connection that holds the lock, where that is possible.
    async fn break_lock(&mut self, name: &str) -> Result<(), DbErr>;
    /// Marks this connection as belonging to `owner`, and ends the connections of the step's earlier owners.
    async fn take_over(&mut self, owner: &Owner, checkpoints: &str) -> Result<(), DbErr>;

    /// Looks a table up by its quoted name.
    async fn catalog(&mut self, table: &str) -> Result<Option<Catalog>, DbErr>;
    /// The statements that create an entity's table.
    fn creation(&self, shape: &Shape) -> String;
    /// Writes the rows by the fastest method that gives the same result as plain statements. Returns the number of rows
    /// affected.
    fn write<'a>(
        &'a mut self,
        target: &'a Target,
        rows: Items<'a>,
    ) -> LocalBoxFuture<'a, Result<u64, DbErr>>;

    async fn close(self: Box<Self>);
}

pub fn open(url: &str) -> Result<Arc<dyn Backend>, DbErr> {
    match url.split_once(':').map(|(scheme, _)| scheme) {
        Some("sqlite") => Ok(Arc::new(sqlite::Sqlite::at(url)?)),
        #[cfg(feature = "postgres")]
        Some("postgres" | "postgresql") => Ok(Arc::new(postgres::Postgres::at(url)?)),
        #[cfg(not(feature = "postgres"))]
        Some("postgres" | "postgresql") => Err(fatal(
            "this program was built without PostgreSQL; turn on the feature `postgres` of batch",
        )),
        #[cfg(feature = "mysql")]
        Some("mysql" | "mariadb") => Ok(Arc::new(mysql::MySql::at(url)?)),
        #[cfg(not(feature = "mysql"))]
        Some("mysql" | "mariadb") => {
            Err(fatal("this program was built without MySQL; turn on the feature `mysql` of batch"))
        }
        _ => Err(fatal(
            "write the URL as sqlite://FILE, or as postgres:// or mysql:// and USER:PASSWORD@HOST:PORT/DATABASE",
        )),
    }
}

/// Returns a backend with the same connection options as `pool`, and the database's URL.
pub fn from_pool(pool: &sea_orm::DatabaseConnection) -> Result<(Arc<dyn Backend>, String), DbErr> {
    match &pool.inner {
        sea_orm::DatabaseConnectionType::SqlxSqlitePoolConnection(_) => {
            let options = (*pool.get_sqlite_connection_pool().connect_options()).clone();
            let url = format!("sqlite://{}", options.get_filename().display());
            Ok((Arc::new(sqlite::Sqlite::with(options)?), url))
        }
        #[cfg(feature = "postgres")]
        sea_orm::DatabaseConnectionType::SqlxPostgresPoolConnection(_) => {
            let options = (*pool.get_postgres_connection_pool().connect_options()).clone();
            Ok((
                Arc::new(postgres::Postgres::with(options.clone())),
                sqlx::ConnectOptions::to_url_lossy(&options).into(),
            ))
        }
        #[cfg(feature = "mysql")]
        sea_orm::DatabaseConnectionType::SqlxMySqlPoolConnection(_) => {
            let options = (*pool.get_mysql_connection_pool().connect_options()).clone();
            Ok((
                Arc::new(mysql::MySql::with(options.clone())),
                sqlx::ConnectOptions::to_url_lossy(&options).into(),
            ))
        }
        _ => Err(fatal(
            "the pool is closed, or of a database that this build of batch does not have",
        )),
    }
}

pub fn classify(error: &dyn DatabaseError) -> &'static DynError {
    if let Some(violation) = error.try_downcast_ref::<Violation>() {
        return violation.class();
    }
    #[cfg(feature = "postgres")]
    if let Some(class) = postgres::classify(error) {
        return class;
    }
    #[cfg(feature = "mysql")]
    if let Some(class) = mysql::classify(error) {
        return class;
    }
    sqlite::classify(error).unwrap_or(Fatal::class())
}

pub fn explain(error: &dyn DatabaseError) -> String {
    #[cfg(feature = "postgres")]
    if let Some(column) = postgres::column_of(error) {
        return format!("column `{column}`: {}", error.message());
    }
    #[cfg(feature = "postgres")]
    if let Some(detail) = postgres::detail(error) {
        return format!("{}: {detail}", error.message());
    }
    error.message().to_owned()
}

/// The index, from 0, of the row that caused a bulk insert into `table` to fail, if the error names a row.
#[cfg_attr(not(feature = "postgres"), expect(unused_variables))]
pub fn suspect(error: &DbErr, table: &str) -> Option<usize> {
    #[cfg(feature = "postgres")]
    return postgres::copy::suspect(error, table);
    #[cfg(not(feature = "postgres"))]
    None
}

/// Reads a column as text. Fails for a MySQL value that only looks like text, such as bytes or a `uuid`.
pub fn text_in(row: &QueryResult, column: &str) -> Result<String, DbErr> {
    #[cfg(feature = "mysql")]
    if row.try_as_mysql_row().is_some_and(|row| !mysql::keys::has_text(row, column)) {
        return Err(fatal("it is not text"));
    }
    row.try_get_by(column)
}

/// Checks for a key value that the database sorts in one order and compares in another. Returns a description of such a
/// value, with advice, for an error message.
pub fn unpageable_key(row: &QueryResult, column: &str) -> Option<&'static str> {
    #[cfg(feature = "mysql")]
    if let Some(row) = row.try_as_mysql_row() {
        return mysql::keys::unpageable_key(row, column);
    }
    sqlite::unpageable_key(row.try_as_sqlite_row()?, column)
}

pub fn is_null(row: &QueryResult, column: &str) -> bool {
    use sqlx::{Row, ValueRef};
    #[cfg(feature = "postgres")]
    if let Some(row) = row.try_as_pg_row() {
        return row.try_get_raw(column).is_ok_and(|value| value.is_null());
    }
    #[cfg(feature = "mysql")]
    if let Some(row) = row.try_as_mysql_row() {
        return row.try_get_raw(column).is_ok_and(|value| value.is_null());
    }
    row.try_as_sqlite_row()
        .is_some_and(|row| row.try_get_raw(column).is_ok_and(|value| value.is_null()))
}

/// Whether the column has the decimal type of PostgreSQL or MySQL. SQLite has no such type.
#[cfg_attr(
    not(any(feature = "mysql", feature = "postgres")),
    expect(unused_variables, unused_imports)
)]
pub fn is_decimal(row: &QueryResult, column: &str) -> bool {
    use sqlx::{Column, Row, TypeInfo};
    #[cfg(feature = "postgres")]
    if let Some(row) = row.try_as_pg_row() {
        return row.try_column(column).is_ok_and(|column| column.type_info().name() == "NUMERIC");
    }
    #[cfg(feature = "mysql")]
    if let Some(row) = row.try_as_mysql_row() {
        return row.try_column(column).is_ok_and(|column| column.type_info().name() == "DECIMAL");
    }
    false
}

/// Reads a PostgreSQL or MySQL decimal as text with all of its digits. sqlx would round it to fit a `Decimal`.
#[cfg_attr(not(any(feature = "mysql", feature = "postgres")), expect(unused_variables))]
pub fn digits_in(row: &QueryResult, column: &str) -> Option<String> {
    #[cfg(feature = "postgres")]
    if let Some(row) = row.try_as_pg_row() {
        return postgres::binary::decode_decimal(
            sqlx::Row::try_get_raw(row, column).ok()?.as_bytes().ok()?,
        );
    }
    #[cfg(feature = "mysql")]
    if let Some(row) = row.try_as_mysql_row() {
        return sqlx::Row::try_get_unchecked(row, column).ok();
    }
    None
}
