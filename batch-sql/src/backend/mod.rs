//! What differs between databases: one module each, behind [`Backend`] and [`Driver`].

#[cfg(feature = "postgres")]
mod copy;
#[cfg(feature = "postgres")]
mod postgres;
mod sqlite;
mod sqlite_insert;

use crate::{
    error::{does_not_fit, fatal},
    shape::{Catalog, Shape, Target},
};
use async_trait::async_trait;
use batch_core::{DynError, fault::Fatal, store::Owner};
use futures_util::future::LocalBoxFuture;
use sea_orm::{DbBackend, DbErr, ExecResult, QueryResult, Value, Values};
use sea_query_sqlx::SqlxValues;
use sqlx::error::DatabaseError;
use std::sync::Arc;

/// The SQL that differs.
pub struct Dialect {
    pub kind: DbBackend,
    /// The database's own clock.
    pub now: &'static str,
    /// The type of a generated primary key that is never reused.
    pub id: &'static str,
    pub timestamp: &'static str,
    pub bytes: &'static str,
    /// Whether decimals are stored as text, which sea-orm cannot read.
    pub decimals_are_text: bool,
    pub most_binds: usize,
    /// The placeholder for the parameter with this number, from 1.
    pub placeholder: fn(usize) -> String,
    /// Selects a key column as a plain value that survives JSON.
    pub portable_key: fn(&str) -> String,
    /// Turns such a value, bound at a placeholder, back into a column's type.
    pub native_key: fn(&str, &str) -> String,
}

/// One database.
#[async_trait]
pub trait Backend: Send + Sync {
    fn dialect(&self) -> &'static Dialect;

    async fn connect(&self, read_only: bool) -> Result<Box<dyn Driver>, DbErr>;
}

/// The items to insert, as a value for each row and column.
#[derive(Clone, Copy)]
pub struct Rows<'a> {
    pub count: usize,
    pub value: &'a dyn Fn(usize, usize) -> Value,
}

/// One connection.
#[async_trait]
pub trait Driver: Send {
    async fn execute(&mut self, sql: String, values: Values) -> Result<ExecResult, DbErr>;
    async fn query(&mut self, sql: String, values: Values) -> Result<Vec<QueryResult>, DbErr>;
    /// Runs any number of statements without parameters.
    async fn script(&mut self, sql: &str) -> Result<ExecResult, DbErr>;

    async fn begin(&mut self, durable: bool) -> Result<(), DbErr>;
    /// With `more`, the next transaction may be opened in the same round trip.
    async fn commit(&mut self, more: bool) -> Result<(), DbErr>;
    async fn rollback(&mut self) -> Result<(), DbErr>;
    /// Whether the database has rolled the open transaction back on its own.
    fn transaction_has_ended(&self) -> bool;
    async fn check_constraints(&mut self) -> Result<(), DbErr>;

    /// Keeps others from changing the schema until the transaction ends.
    async fn lock_schema(&mut self) -> Result<(), DbErr>;
    /// Takes a lock that dies with the process. False if another has it.
    async fn try_lock(&mut self, uuid: &str) -> Result<bool, DbErr>;
    async fn unlock(&mut self, uuid: &str) -> Result<(), DbErr>;
    /// Ends the connection that holds the lock, where that is possible.
    async fn break_lock(&mut self, uuid: &str) -> Result<(), DbErr>;
    /// Marks this connection as the owner's, and ends those of the step's earlier owners.
    async fn displace(&mut self, owner: &Owner) -> Result<(), DbErr>;

    /// Looks a table up by its quoted name.
    async fn catalog(&mut self, table: &str) -> Result<Option<Catalog>, DbErr>;
    /// The statements that create an entity's table.
    fn creation(&self, shape: &Shape) -> String;
    /// Inserts by the fastest way that gives the result of a plain `INSERT`.
    fn insert<'a>(
        &'a mut self,
        target: &'a Target,
        rows: Rows<'a>,
    ) -> LocalBoxFuture<'a, Result<(), DbErr>>;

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
        _ => Err(fatal(
            "write the URL as sqlite://FILE or postgres://USER:PASSWORD@HOST:PORT/DATABASE",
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
        _ => Err(fatal(
            "the pool is closed, or of a database that this build of batch does not have",
        )),
    }
}

pub fn classify(error: &dyn DatabaseError) -> &'static DynError {
    #[cfg(feature = "postgres")]
    if let Some(class) = postgres::classify(error) {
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

/// The row of a bulk insert that the database blames, from 0.
#[cfg_attr(not(feature = "postgres"), expect(unused_variables))]
pub fn suspect(error: &DbErr, target: &Target) -> Option<usize> {
    #[cfg(feature = "postgres")]
    return copy::suspect(error, target);
    #[cfg(not(feature = "postgres"))]
    None
}

/// Refuses the values at which sea-query's binder would panic.
fn bindable(values: Values) -> Result<SqlxValues, DbErr> {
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
