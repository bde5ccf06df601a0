//! MySQL and MariaDB.

mod catalog;
pub mod keys;
mod types;
mod zone;

use super::{
    Backend, Batches, Driver, ZonedColumn, check_server_url, connect_in_time, write_in_batches,
};
use crate::{
    dialect::Dialect,
    error::{failed, fatal},
    fit::Fit,
    items::{Items, is_instant},
    shape::{Catalog, Shape, Target},
    text::{code_of, words},
};
use async_trait::async_trait;
use batch_core::{
    DynError,
    fault::*,
    store::{Digest, Owner},
};
use futures_util::{FutureExt, future::LocalBoxFuture};
use sea_orm::{
    DbBackend, DbErr, ExecResult, QueryResult, Values,
    sea_query::{ColumnDef, ColumnType, MysqlQueryBuilder, StringLen},
};
use sea_query_sqlx::SqlxValues;
use sqlx::{
    AssertSqlSafe, ConnectOptions, Connection, FromRow, MySqlConnection, Row,
    error::DatabaseError,
    mysql::{MySqlConnectOptions, MySqlDatabaseError},
};

use zone::Zones;

static DIALECT: Dialect = Dialect {
    kind: DbBackend::MySql,
    quote: '`',
    has_backslash_escapes: true,
    folds_names: false,
    now: "UTC_TIMESTAMP(6)",
    types: &[
        ("{id}", "BIGINT AUTO_INCREMENT PRIMARY KEY"),
        ("{timestamp}", "DATETIME(6)"),
        ("{bytes}", "LONGBLOB"),
        ("{random}", "uuid()"),
        ("{text}", "LONGTEXT"),
        // A `{code}` column and a `{name}` column together fit the index limit of 3,072 bytes.
        ("{code}", "VARCHAR(100)"),
        ("{name}", "VARCHAR(600)"),
        ("{options}", " ENGINE = InnoDB DEFAULT CHARSET = utf8mb4 COLLATE = utf8mb4_bin"),
    ],

    most_binds: 65_535,
    keys: keys::SQL,
    identity: "SELECT DATABASE()",
    user_functions: Some(
        "SELECT CAST(ROUTINE_NAME AS CHAR) FROM information_schema.ROUTINES WHERE ROUTINE_TYPE = 'FUNCTION' AND ROUTINE_SCHEMA <> 'sys'",
    ),

    seeks_row_values: false,
    spare_connections: Some(
        "SELECT least(CAST(@@max_connections AS SIGNED) - count(*), \
           coalesce(nullif(CAST(@@max_user_connections AS SIGNED), 0) - count(IF(USER = substring_index(USER(), '@', 1), 1, NULL)), 100000)) \
         FROM information_schema.PROCESSLIST",
    ),
    rows_in_list: "",
    // `IS NULL` is also true of the date 0000-00-00.
    is_null: "<=> NULL",
    has_returning: false,
    last_id: "LAST_INSERT_ID()",
    default_row: "() VALUES ()",
    on_conflict: |_| "ON DUPLICATE KEY UPDATE".to_owned(),
    incoming: |column| format!("VALUES({column})"),
    same_key_only: |key| {
        format!(" {key} = IF(IF({key} <=> VALUES({key}), 1, {FAILING_SUBQUERY}), {key}, {key}),")
    },
    // The first SELECT returns no rows. It gives the values the names, types and collations of the table's columns. Text
    // outside the key stays Unicode, so that a character which a column lacks is reported for that column.
    update: |table, columns, row, matching, changed| {
        let changes: Vec<_> =
            changed.iter().map(|column| format!("t.{column} = v.{column}")).collect();
        let named = |(name, is_text): &(String, bool)| {
            if *is_text { format!("CONVERT({name} USING utf8mb4) AS {name}") } else { name.clone() }
        };
        let named: Vec<_> = columns.iter().map(named).collect();
        let head = format!("UPDATE (SELECT {} FROM {table} WHERE FALSE", named.join(", "));
        let tail = format!(") v STRAIGHT_JOIN {table} t ON {matching} SET {}", changes.join(", "));
        (head, format!(" UNION ALL SELECT {row}"), "", tail)
    },
    ..Dialect::STANDARD
};

/// The settings of each session. Without strict mode the server truncates and clamps values, and by default it replaces
/// a key of 0 with a generated key. READ COMMITTED avoids gap locks, which would deadlock steps that share a table.
const SETUP: &str = "SET SESSION sql_mode = CONCAT(@@sql_mode, ',STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO'), net_write_timeout = 86400, max_sort_length = 4096, autocommit = 1; \
                     SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED";

/// Opens a transaction. If the server ends the transaction early, `autocommit = 0` keeps later writes from committing,
/// and the missing savepoint makes our commit fail.
const BEGIN: &str = "SET autocommit = 0; START TRANSACTION; SAVEPOINT batch_start";

/// An expression that fails with error 1242 if it is evaluated. An upsert uses it to fail when a row collides on a
/// unique index other than the key.
const FAILING_SUBQUERY: &str = "(SELECT 1 UNION SELECT 2)";

pub struct MySql {
    options: MySqlConnectOptions,
    /// Whether the URL names a time zone, which then takes the place of the server's.
    names_zone: bool,
}

impl MySql {
    pub fn at(url: &str) -> Result<Self, DbErr> {
        let options: MySqlConnectOptions =
            check_server_url("mysql", url, |options: &MySqlConnectOptions| {
                [
                    options.get_database().unwrap_or_default(),
                    options.get_username(),
                    options.get_host(),
                ]
                .concat()
            })?;
        match options.get_database() {
            Some(_) => Ok(Self {
                names_zone: url.contains("timezone=") || url.contains("time-zone="),
                ..Self::with(options)
            }),
            None => Err(fatal(
                "it names no database; write it as mysql://USER:PASSWORD@HOST:PORT/DATABASE",
            )),
        }
    }

    pub fn with(options: MySqlConnectOptions) -> Self {
        Self { options: options.disable_statement_logging(), names_zone: false }
    }
}

#[async_trait]
impl Backend for MySql {
    fn dialect(&self) -> &'static Dialect {
        &DIALECT
    }

    async fn connect(&self, read_only: bool) -> Result<Box<dyn Driver>, DbErr> {
        let mut connection = connect_in_time(self.options.connect()).await?;
        let setup = format!(
            "{SETUP}{}; SELECT CAST(@@max_allowed_packet AS SIGNED), CAST(@@session.time_zone AS CHAR), \
             CAST(@@global.time_zone AS CHAR), CAST(@@system_time_zone AS CHAR)",
            if read_only { ", READ ONLY" } else { "" }
        );
        let rows =
            sqlx::raw_sql(AssertSqlSafe(setup)).fetch_all(&mut connection).await.map_err(failed)?;
        let row = rows.first().ok_or(sqlx::Error::RowNotFound);
        let (packet, current, global, system): (i64, String, String, String) =
            row.and_then(FromRow::from_row).map_err(failed)?;
        let zones =
            Zones::of(if self.names_zone { current.clone() } else { global }, current, &system);
        let (database, state) =
            (self.options.get_database().unwrap_or_default().to_owned(), State::Closed);
        Ok(Box::new(MySqlDriver {
            connection,
            database,
            state,
            largest_packet: packet as usize,
            holds_schema_lock: false,
            zones,
        }))
    }
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Closed,
    Untouched,
    Written,
    RolledBack,
}

struct MySqlDriver {
    connection: MySqlConnection,
    database: String,
    state: State,
    largest_packet: usize,
    holds_schema_lock: bool,
    /// `None` if the server's zone is UTC.
    zones: Option<Zones>,
}

impl MySqlDriver {
    /// Lock names are shared by all databases of a server, so the name is hashed together with the database's name.
    fn lock_name(&self, name: &str) -> String {
        format!("'batch {}'", Digest::of(format!("{} {name}", self.database).as_bytes()))
    }

    async fn send(&mut self, sql: &str) -> Result<ExecResult, DbErr> {
        let result = sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut self.connection).await;
        self.note(result).map(Into::into)
    }

    async fn number(&mut self, expression: &str) -> Result<Option<i64>, DbErr> {
        let select = sqlx::raw_sql(AssertSqlSafe(format!("SELECT CAST(({expression}) AS SIGNED)")));
        select.fetch_one(&mut self.connection).await.and_then(|row| row.try_get(0)).map_err(failed)
    }

    fn note<T>(&mut self, result: sqlx::Result<T>) -> Result<T, DbErr> {
        let result = result.map_err(failed);
        let number = result.as_ref().err().and_then(number_of);
        if matches!(number, Some(1020 | 1206 | 1213)) && self.state != State::Closed {
            self.state = State::RolledBack;
        }
        result
    }

    /// Checks `sql` for statements that commit implicitly, such as DDL, and returns whether it has any. Such statements
    /// are refused once the transaction has written something.
    fn check_implicit_commits(&mut self, sql: &str) -> Result<bool, DbErr> {
        let mut commits = false;
        // A long text without `;` is a single statement, such as a bulk insert, so only its start needs scanning.
        let code = if sql.len() > 512 && !sql.contains(';') {
            sql[..sql.floor_char_boundary(512)].to_owned()
        } else {
            sql.to_owned()
        };
        for statement in code_of(&code, &DIALECT)
            .split(';')
            .filter(|_| self.state != State::Closed)
            .collect::<Vec<_>>()
        {
            let start: Vec<_> = words(statement).take(2).collect();
            match &start.iter().map(String::as_str).collect::<Vec<_>>()[..] {
                []
                | ["SELECT" | "SET" | "SHOW" | "SAVEPOINT" | "RELEASE" | "ROLLBACK", ..]
                | ["CREATE" | "DROP", "TEMPORARY"] => {}
                [
                    verb @ ("CREATE" | "ALTER" | "DROP" | "TRUNCATE" | "RENAME" | "LOCK" | "GRANT"
                    | "REVOKE" | "ANALYZE" | "OPTIMIZE" | "FLUSH"),
                    ..,
                ] => {
                    if self.state != State::Untouched {
                        return Err(fatal(format!(
                            "{verb} would commit what has been written, without the checkpoint; run it first, or in a tasklet of its own"
                        )));
                    }
                    commits = true;
                }
                _ if self.state == State::Untouched => self.state = State::Written,
                _ => {}
            }
        }
        Ok(commits)
    }

    async fn mark_start_if<T>(
        &mut self,
        has_committed: bool,
        result: Result<T, DbErr>,
    ) -> Result<T, DbErr> {
        if has_committed && result.is_ok() {
            self.send("SAVEPOINT batch_start").await?;
        }
        result
    }

    /// Refuses a statement that exceeds `max_allowed_packet`. The server would close the connection, and that would
    /// look like a lost connection.
    fn bindable(&self, sql: &str, mut values: Values) -> Result<SqlxValues, DbErr> {
        super::refuse_arrays(&values)?;
        let size = sql.len().max(super::size_of_values(&values));
        if size >= self.largest_packet {
            let limit = self.largest_packet;
            return Err(crate::error::does_not_fit(format!(
                "{size} bytes do not fit the server's max_allowed_packet of {limit}"
            )));
        }
        values.0.iter_mut().for_each(zone::send_as_datetime);
        Ok(SqlxValues(values))
    }

    async fn set_zone(
        &mut self,
        sql: &str,
        values: &Values,
        returns_rows: bool,
    ) -> Result<(), DbErr> {
        let Some(zones) = &mut self.zones else { return Ok(()) };
        zones.prepare_for(&mut self.connection, (sql, values), returns_rows).await
    }

    /// Writes the rows. If all their instants go into `TIMESTAMP` columns, the instants are sent at the offset of the server's
    /// zone, so that defaults and triggers see the local date and time.
    async fn write_rows(&mut self, target: &Target, rows: Items<'_>) -> Result<u64, DbErr> {
        let most_bytes = self.largest_packet / 2;
        let is_placed = |(column, fit): (usize, &Fit)| {
            fit.is_to_instants() || !(rows.value)(0, column).is_ok_and(|value| is_instant(&value))
        };
        let can_shift = || {
            rows.count > 0
                && target.fits.iter().any(Fit::is_to_instants)
                && target.fits.iter().enumerate().all(is_placed)
        };
        let Some(zones) = self.zones.as_mut().filter(|_| can_shift()) else {
            return write_in_batches(self, target, rows, most_bytes, &DIALECT).await;
        };
        let offset = zones.offset(&mut self.connection).await?;
        zones.writes_at = Some(offset);
        let shifted = |row, column| Ok(zone::at_offset((rows.value)(row, column)?, offset));
        let written =
            write_in_batches(self, target, Items { value: &shifted, ..rows }, most_bytes, &DIALECT)
                .await;
        self.zones.iter_mut().for_each(|zones| zones.writes_at = None);
        written
    }

    /// Fails if the last statement has warned that it changed a value to fit its column.
    async fn refuse_changed_values(&mut self) -> Result<(), DbErr> {
        for warning in
            sqlx::raw_sql("SHOW WARNINGS").fetch_all(&mut self.connection).await.map_err(failed)?
        {
            let (_, number, message): (String, u16, String) =
                FromRow::from_row(&warning).map_err(failed)?;
            if matches!(number, 1048 | 1264 | 1265 | 1292 | 1300 | 1366 | 1406) {
                return Err(crate::error::does_not_fit(message));
            }
        }
        Ok(())
    }

    async fn end(&mut self, sql: &str) -> Result<(), DbErr> {
        self.send(sql).await?;
        if std::mem::take(&mut self.holds_schema_lock) {
            self.unlock("schema").await?;
        }
        Ok(())
    }
}

#[async_trait]
impl Driver for MySqlDriver {
    async fn execute(&mut self, sql: String, values: Values) -> Result<ExecResult, DbErr> {
        self.set_zone(&sql, &values, false).await?;
        let (values, commits) = (self.bindable(&sql, values)?, self.check_implicit_commits(&sql)?);
        let result =
            sqlx::query_with(AssertSqlSafe(sql), values).execute(&mut self.connection).await;
        let result = self.note(result).map(Into::into);
        self.mark_start_if(commits, result).await
    }

    async fn query(&mut self, sql: String, values: Values) -> Result<Vec<QueryResult>, DbErr> {
        self.set_zone(&sql, &values, true).await?;
        let (values, commits) = (self.bindable(&sql, values)?, self.check_implicit_commits(&sql)?);
        let rows =
            sqlx::query_with(AssertSqlSafe(sql), values).fetch_all(&mut self.connection).await;
        let rows = self.note(rows).map(|rows| rows.into_iter().map(Into::into).collect());
        self.mark_start_if(commits, rows).await
    }

    async fn stream(&mut self, sql: String, values: Values, to: Batches) -> Result<(), DbErr> {
        self.set_zone(&sql, &values, true).await?;
        let values = self.bindable(&sql, values)?;
        to.forward(sqlx::query_with(AssertSqlSafe(sql), values).fetch(&mut self.connection)).await
    }

    fn is_zoned(&self) -> bool {
        self.zones.is_some()
    }

    async fn execute_in_zone(
        &mut self,
        sql: String,
        mut values: Values,
    ) -> Result<ExecResult, DbErr> {
        if let Some(zones) = self.zones.as_mut().filter(|_| values.0.iter().any(is_instant)) {
            let offset = zones.offset(&mut self.connection).await?;
            values.0 = values.0.into_iter().map(|value| zone::at_offset(value, offset)).collect();
            zones.writes_at = Some(offset);
        }
        let result = self.execute(sql, values).await;
        self.zones.iter_mut().for_each(|zones| zones.writes_at = None);
        result
    }

    async fn zoned_columns(&mut self, sql: &str) -> Result<Vec<ZonedColumn>, DbErr> {
        if self.zones.is_none() {
            return Ok(Vec::new());
        }
        zone::columns(&mut self.connection, sql).await
    }

    async fn script(&mut self, sql: &str) -> Result<ExecResult, DbErr> {
        self.set_zone(sql, &Values(Vec::new()), false).await?;
        let commits = self.check_implicit_commits(sql)?;
        let result = self.send(sql).await;
        self.mark_start_if(commits, result).await
    }

    /// Each DDL statement commits by itself, so a crash can leave some of the tables and indexes behind. Errors that
    /// say that they already exist are therefore ignored.
    async fn define(&mut self, ddl: &str) -> Result<(), DbErr> {
        for statement in ddl.split(";\n").filter(|statement| !statement.trim().is_empty()) {
            let result = sqlx::raw_sql(AssertSqlSafe(statement))
                .execute(&mut self.connection)
                .await
                .map_err(failed);
            if !matches!(result.as_ref().err().and_then(number_of), Some(1050 | 1061)) {
                result?;
            }
        }
        self.mark_start_if(true, Ok(())).await
    }

    async fn begin(&mut self, _durable: bool) -> Result<(), DbErr> {
        if std::mem::replace(&mut self.state, State::Untouched) == State::Closed {
            self.send(BEGIN).await?;
        }
        Ok(())
    }

    async fn begin_snapshot(&mut self) -> Result<(), DbErr> {
        // The query runs for as long as the step takes to write its rows, so turn the time limit off. MariaDB executes
        // the first SQL comment, and MySQL the second.
        let sql = "SET autocommit = 0 /*M!, max_statement_time = 0 */ /*!50708 , max_execution_time = 0 */; \
                   SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; START TRANSACTION WITH CONSISTENT SNAPSHOT";
        self.send(sql).await.map(drop)
    }

    async fn commit(&mut self, more: bool) -> Result<(), DbErr> {
        let next = if more { BEGIN } else { "SET autocommit = 1" };
        self.end(&format!("RELEASE SAVEPOINT batch_start; COMMIT; {next}")).await.map_err(|error| {
            match number_of(&error) {
                Some(1305) => fatal("a statement or procedure has ended the transaction; if it committed, its rows are there without a checkpoint"),
                _ => error,
            }
        })?;
        self.state = if more { State::Untouched } else { State::Closed };
        Ok(())
    }

    async fn rollback(&mut self) -> Result<(), DbErr> {
        match std::mem::replace(&mut self.state, State::Closed) {
            State::Closed => Ok(()),
            _ => self.end("ROLLBACK; SET autocommit = 1").await,
        }
    }

    fn transaction_has_ended(&self) -> bool {
        self.state == State::RolledBack
    }

    async fn check_constraints(&mut self) -> Result<(), DbErr> {
        // MySQL has no deferred constraints.
        Ok(())
    }

    async fn lock_schema(&mut self) -> Result<(), DbErr> {
        self.holds_schema_lock =
            self.number(&format!("GET_LOCK({}, 600)", self.lock_name("schema"))).await? == Some(1);
        if self.holds_schema_lock {
            Ok(())
        } else {
            Err(fatal("another process has been creating tables for ten minutes"))
        }
    }

    async fn try_lock(&mut self, name: &str) -> Result<bool, DbErr> {
        Ok(self.number(&format!("GET_LOCK({}, 0)", self.lock_name(name))).await? == Some(1))
    }

    async fn unlock(&mut self, name: &str) -> Result<(), DbErr> {
        self.number(&format!("RELEASE_LOCK({})", self.lock_name(name))).await.map(drop)
    }

    async fn break_lock(&mut self, name: &str) -> Result<(), DbErr> {
        if let Some(holder) =
            self.number(&format!("IS_USED_LOCK({})", self.lock_name(name))).await?
        {
            // KILL fails if the connection has ended or belongs to another user. We then wait for the lock, and the
            // fence still keeps the old owner from committing.
            self.send(&format!("KILL {holder}")).await.ok();
        }
        Ok(())
    }

    async fn take_over(&mut self, owner: &Owner, checkpoints: &str) -> Result<(), DbErr> {
        let Owner { instance, step, execution } = owner;
        let sql = format!(
            "SELECT JOB_EXECUTION_ID FROM {checkpoints} WHERE INSTANCE_UUID = ? AND STEP_NAME = ?"
        );
        let stored = sqlx::query_scalar::<_, i64>(AssertSqlSafe(sql)).bind(instance).bind(step);
        let stored = stored.fetch_optional(&mut self.connection).await.map_err(failed)?;
        if let Some(earlier) = stored.filter(|earlier| earlier <= execution) {
            self.break_lock(&format!("{instance} {step} {earlier}")).await?;
        }
        self.number(&format!(
            "GET_LOCK({}, 10)",
            self.lock_name(&format!("{instance} {step} {execution}"))
        ))
        .await
        .map(drop)
    }

    async fn catalog(&mut self, table: &str) -> Result<Option<Catalog>, DbErr> {
        let mut parts = table.trim_matches('`').rsplit("`.`").map(|part| part.replace("``", "`"));
        let (name, schema) = (
            parts.next().unwrap_or_default(),
            parts.next().unwrap_or_else(|| self.database.clone()),
        );
        catalog::look_up(self, &schema, &name).await
    }

    /// Replaces some of sea-orm's column types, which would round decimals to whole numbers and times to seconds.
    fn creation(&self, shape: &Shape) -> String {
        let retype = |definition: &mut ColumnDef, is_key: bool| {
            let is_indexed = is_key || definition.get_column_spec().unique;
            match definition.get_column_type() {
                Some(ColumnType::Decimal(None)) => definition.decimal_len(57, 28),
                Some(
                    ColumnType::DateTime
                    | ColumnType::Timestamp
                    | ColumnType::TimestampWithTimeZone,
                ) => definition.custom("datetime(6)"),
                Some(ColumnType::Time) => definition.custom("time(6)"),
                Some(ColumnType::Text | ColumnType::String(StringLen::None)) if is_indexed => {
                    definition.string_len(255)
                }
                Some(ColumnType::Text | ColumnType::String(StringLen::None)) => {
                    definition.custom("longtext")
                }
                Some(ColumnType::VarBinary(StringLen::None) | ColumnType::Blob) if !is_indexed => {
                    definition.custom("longblob")
                }
                _ => definition,
            };
        };
        let mut table = shape.creation(DbBackend::MySql, |definition, column| {
            retype(definition, shape.primary_key.contains(&column.name))
        });
        table
            .engine("InnoDB")
            .character_set("utf8mb4")
            .collate("utf8mb4_bin")
            .to_string(MysqlQueryBuilder)
    }

    fn write<'a>(
        &'a mut self,
        target: &'a Target,
        rows: Items<'a>,
    ) -> LocalBoxFuture<'a, Result<u64, DbErr>> {
        let explain = |error: DbErr| match number_of(&error) {
            Some(1242) if target.statement.sql(1, &DIALECT).contains(FAILING_SUBQUERY) => {
                failed(super::Violation::OtherKeyTaken)
            }
            _ => error,
        };
        async move {
            let written = self.write_rows(target, rows).await.map_err(explain)?;
            if target.ignores_errors {
                self.refuse_changed_values().await?;
            }
            Ok(written)
        }
        .boxed_local()
    }

    async fn close(self: Box<Self>) {
        self.connection.close().await.ok();
    }
}

/// Classifies an error by its MySQL number, since four kinds of constraint violation share one SQLSTATE.
pub fn classify(error: &dyn DatabaseError) -> Option<&'static DynError> {
    Some(match error.try_downcast_ref::<MySqlDatabaseError>()?.number() {
        1022 | 1062 | 1169 | 1586 => &UniqueViolation,
        1216 | 1217 | 1451 | 1452 => &ForeignKeyViolation,
        1048 | 1263 | 1364 => &NotNullViolation,
        1369 | 3819 | 4025 => &CheckViolation,
        1118 | 1264 | 1265 | 1292 | 1300 | 1365 | 1366 | 1367 | 1406 | 1411 | 1690 | 3140 => {
            &InvalidValue
        }
        // SIGNAL in a trigger.
        1644 => &Rejected,
        1213 => &Deadlock,
        1020 => &SerializationFailure,
        1205 | 3572 => &LockTimeout,
        1317 | 1969 | 3024 => &Timeout,
        1040 | 1203 => &Unavailable,
        1053 | 1152 | 1158..=1161 | 1927 | 4031 => &ConnectionLost,
        _ => Fatal::class(),
    })
}

fn number_of(error: &DbErr) -> Option<u16> {
    let error = crate::error::driver_error(error)?.as_database_error()?;
    error.try_downcast_ref().map(MySqlDatabaseError::number)
}
