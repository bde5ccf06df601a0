//! What differs between databases: one module each, behind [`Backend`] and [`Driver`].

#[cfg(feature = "mysql")]
mod mysql;
#[cfg(feature = "postgres")]
mod postgres;
mod shared;
pub mod sqlite;
mod violation;

use crate::{dialect::Dialect, items::Items};
pub use shared::Batches;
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

/// One database.
#[async_trait]
pub trait Backend: Send + Sync {
    fn dialect(&self) -> &'static Dialect;

    async fn connect(&self, read_only: bool) -> Result<Box<dyn Driver>, DbErr>;
}

/// One connection.
#[async_trait]
pub trait Driver: Send {
    async fn execute(&mut self, sql: String, values: Values) -> Result<ExecResult, DbErr>;
    async fn query(&mut self, sql: String, values: Values) -> Result<Vec<QueryResult>, DbErr>;
    /// Sends a query's rows on as they arrive, so many at a time.
    async fn stream(
        &mut self,
        sql: String,
        values: Values,
        size: usize,
        batches: &Batches,
    ) -> Result<(), DbErr>;
    /// Runs any number of statements without parameters.
    async fn script(&mut self, sql: &str) -> Result<ExecResult, DbErr>;

    /// Runs our own statements that create tables, inside a transaction.
    async fn define(&mut self, ddl: &str) -> Result<(), DbErr> {
        self.script(ddl).await.map(drop)
    }

    async fn begin(&mut self, durable: bool) -> Result<(), DbErr>;
    /// Begins a transaction that only reads, and sees the database as it is now for as long as that takes.
    async fn begin_snapshot(&mut self) -> Result<(), DbErr>;
    /// With `more`, the next transaction may be opened in the same round trip.
    async fn commit(&mut self, more: bool) -> Result<(), DbErr>;
    /// Runs an update of our own, and commits only if it has changed one row. Returns whether it has.
    ///
    /// The update also fails in an aborted transaction, whose COMMIT would not.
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
    /// The same, but to save a round trip the values may go into the statement's text, which a server logs.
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

    /// Keeps others from changing the schema until the transaction ends.
    async fn lock_schema(&mut self) -> Result<(), DbErr>;
    /// Takes a lock that dies with the process. False if another has it.
    async fn try_lock(&mut self, name: &str) -> Result<bool, DbErr>;
    async fn unlock(&mut self, name: &str) -> Result<(), DbErr>;
    /// Ends the connection that holds the lock, where that is possible.
    async fn break_lock(&mut self, name: &str) -> Result<(), DbErr>;
    /// Marks this connection as the owner's, and ends those of the step's earlier owners.
    async fn displace(&mut self, owner: &Owner, checkpoints: &str) -> Result<(), DbErr>;

    /// Looks a table up by its quoted name.
    async fn catalog(&mut self, table: &str) -> Result<Option<Catalog>, DbErr>;
    /// The statements that create an entity's table.
    fn creation(&self, shape: &Shape) -> String;
    /// Writes by the fastest way that gives the plain statements' result. Returns how many rows they found.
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

/// The database that a pool connects to, and its URL.
pub fn like(pool: &sea_orm::DatabaseConnection) -> Result<(Arc<dyn Backend>, String), DbErr> {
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
    if let Some(detail) = postgres::detail(error) {
        return format!("{}: {detail}", error.message());
    }
    error.message().to_owned()
}

/// The row of a bulk insert into this table that the database blames, from 0.
#[cfg_attr(not(feature = "postgres"), expect(unused_variables))]
pub fn suspect(error: &DbErr, table: &str) -> Option<usize> {
    #[cfg(feature = "postgres")]
    return postgres::copy::suspect(error, table);
    #[cfg(not(feature = "postgres"))]
    None
}

/// A column's value, if it is text that sorts as it compares.
pub fn text_in(row: &QueryResult, column: &str) -> Result<String, DbErr> {
    #[cfg(feature = "mysql")]
    if row.try_as_mysql_row().is_some_and(|row| !mysql::keys::has_text(row, column)) {
        return Err(fatal("it is not text"));
    }
    row.try_get_by(column)
}

/// What a value is, and what to do, if it sorts in another order than it would compare in as a key.
pub fn sorts_oddly(row: &QueryResult, column: &str) -> Option<&'static str> {
    #[cfg(feature = "mysql")]
    if let Some(row) = row.try_as_mysql_row() {
        return mysql::keys::sorts_oddly(row, column);
    }
    sqlite::sorts_oddly(row.try_as_sqlite_row()?, column)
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

/// Whether a server's column holds decimals.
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

/// A server's decimal with all of its digits, which sqlx rounds to fit.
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
