//! SQLite.

pub mod write;

use super::{Backend, Batches, Driver};
use crate::{
    dialect::{Dialect, KeySql},
    error::{cannot_connect, failed, fatal},
    fit::{Affinity, ColumnType, size_in},
    items::Items,
    shape::{Behaviour, Catalog, CatalogColumn, Events, Shape, Target},
};
use async_trait::async_trait;
use batch_core::{DynError, fault::*, storage::open_locked, store::Owner};
use futures_util::{FutureExt, future::LocalBoxFuture};
use sea_orm::{
    DbBackend, DbErr, ExecResult, QueryResult, Values,
    sea_query::{ArrayType, SqliteQueryBuilder},
};
use sqlx::{
    AssertSqlSafe, ConnectOptions, Connection, Row, SqliteConnection,
    error::DatabaseError,
    sqlite::{SqliteConnectOptions, SqliteError},
};
use std::{
    collections::HashMap,
    fs::File,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::{Duration, Instant},
};

pub static DIALECT: Dialect = Dialect {
    kind: DbBackend::Sqlite,
    now: "strftime('%Y-%m-%d %H:%M:%f', 'now')",
    types: &[
        ("{id}", "INTEGER PRIMARY KEY AUTOINCREMENT"),
        ("{timestamp}", "TIMESTAMP"),
        ("{bytes}", "BLOB"),
        ("{random}", "lower(hex(randomblob(16)))"),
    ],
    decimals_are_text: true,
    types_are_per_value: true,
    floats_take_nan: true,
    most_binds: 32_766,
    // A unary `+` drops the column's declared type, so that the value is read as it is stored.
    keys: KeySql { selected: |column, _| format!("+{column}"), ..KeySql::PLAIN },
    identity: "SELECT file FROM pragma_database_list WHERE name = 'main'",
    has_costly_snapshots: true,
    total_changes: Some("SELECT total_changes()"),
    ..Dialect::STANDARD
};

const BUSY_TIMEOUT: Duration = Duration::from_secs(30);

/// How many rows sqlx's thread may fetch ahead. It does not look at their size.
const ROWS_AHEAD: usize = 8;

#[derive(Clone)]
pub struct Sqlite {
    options: SqliteConnectOptions,
}

impl Sqlite {
    pub fn at(url: &str) -> Result<Self, DbErr> {
        let options: SqliteConnectOptions = url.parse().map_err(cannot_connect)?;
        Self::with(options)
    }

    pub fn with(options: SqliteConnectOptions) -> Result<Self, DbErr> {
        let (path, url) = (options.get_filename(), options.to_url_lossy());
        if url.as_str().contains("mode=memory")
            || path.to_string_lossy().contains(":memory:")
            || path.file_name().is_none()
        {
            return Err(fatal("a job can resume only from a file; write the URL as sqlite://FILE"));
        }
        let folder = std::path::absolute(path).map_err(failed)?.with_file_name("");
        if !folder.is_dir() {
            return Err(fatal(format!(
                "the folder {} does not exist; create it first",
                folder.display()
            )));
        }
        let options =
            options.create_if_missing(true).busy_timeout(BUSY_TIMEOUT).row_buffer_size(ROWS_AHEAD);
        Ok(Self { options: options.disable_statement_logging() })
    }
}

#[async_trait]
impl Backend for Sqlite {
    fn dialect(&self) -> &'static Dialect {
        &DIALECT
    }

    async fn connect(&self, read_only: bool) -> Result<Box<dyn Driver>, DbErr> {
        let mut driver = SqliteDriver {
            connection: self.options.connect().await.map_err(cannot_connect)?,
            path: self.options.get_filename().canonicalize().map_err(failed)?,
            backend: self.clone(),
            state: Arc::default(),
            queue_lock: None,
            is_durable: true,
            old_orphans: None,
            locks: HashMap::new(),
        };
        if driver.scalar::<String>("PRAGMA journal_mode").await? != "wal" {
            driver.execute_queued("PRAGMA journal_mode = WAL").await?;
        }
        if read_only {
            driver.script("PRAGMA query_only = ON").await?;
        } else {
            driver.guard_transactions().await?;
        }
        Ok(Box::new(driver))
    }
}

#[derive(Default)]
struct TransactionState {
    /// True from our BEGIN up to our COMMIT or ROLLBACK.
    is_open: AtomicBool,
    was_rolled_back: AtomicBool,
}

struct SqliteDriver {
    connection: SqliteConnection,
    path: PathBuf,
    backend: Sqlite,
    state: Arc<TransactionState>,
    queue_lock: Option<File>,
    is_durable: bool,
    /// How many rows already violated a deferred foreign key, apart from this step's writes. They are counted on first
    /// need.
    old_orphans: Option<i64>,
    locks: HashMap<String, File>,
}

const ORPHANS: &str = "SELECT count(*) FROM sqlite_schema AS t, pragma_foreign_key_check(t.name) \
                       WHERE t.type = 'table' AND t.sql LIKE '%DEFERRED%'";

impl SqliteDriver {
    /// Installs hooks that detect a rollback and refuse any commit that we did not ask for. Some errors end the
    /// transaction, after which each write would otherwise commit by itself.
    async fn guard_transactions(&mut self) -> Result<(), DbErr> {
        let mut handle = self.connection.lock_handle().await.map_err(failed)?;
        let (for_commit, for_rollback) = (self.state.clone(), self.state.clone());
        handle.set_commit_hook(move || !for_commit.is_open.load(SeqCst));
        handle.set_rollback_hook(move || for_rollback.was_rolled_back.store(true, SeqCst));
        Ok(())
    }

    /// Runs a statement that takes the write lock, and holds a lock on the `-turn` file while the statement waits.
    ///
    /// SQLite does not queue its writers, so without the file a busy step would starve every other writer.
    async fn execute_queued(&mut self, sql: &str) -> Result<(), DbErr> {
        let queue_lock = match self.queue_lock.take() {
            Some(file) => file,
            None => {
                File::create(self.sibling_file("turn")).map_err(|error| self.unwritable(&error))?
            }
        };
        // After the deadline, go on without the file. Its holder is frozen, or waits for the same write lock as we do.
        let deadline = Instant::now() + BUSY_TIMEOUT;
        while matches!(queue_lock.try_lock(), Err(std::fs::TryLockError::WouldBlock))
            && Instant::now() < deadline
        {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        let result = self.script(sql).await;
        self.queue_lock = queue_lock.unlock().is_ok().then_some(queue_lock);
        result.map(drop)
    }

    fn sibling_file(&self, suffix: &str) -> PathBuf {
        let mut name = self.path.clone().into_os_string();
        name.push(format!("-{suffix}"));
        name.into()
    }

    fn unwritable(&self, error: &std::io::Error) -> DbErr {
        fatal(format!("cannot create a lock file beside {}: {error}", self.path.display()))
    }

    async fn scalar<T>(&mut self, sql: &'static str) -> Result<T, DbErr>
    where
        T: for<'r> sqlx::Decode<'r, sqlx::Sqlite> + sqlx::Type<sqlx::Sqlite>,
    {
        let row = sqlx::query(sql).fetch_one(&mut self.connection).await.map_err(failed)?;
        row.try_get(0).map_err(failed)
    }
}

#[async_trait]
impl Driver for SqliteDriver {
    async fn execute(&mut self, sql: String, values: Values) -> Result<ExecResult, DbErr> {
        let query = sqlx::query_with(AssertSqlSafe(sql), write::bindable(values)?);
        query.execute(&mut self.connection).await.map(Into::into).map_err(failed)
    }

    async fn query(&mut self, sql: String, values: Values) -> Result<Vec<QueryResult>, DbErr> {
        let query = sqlx::query_with(AssertSqlSafe(sql), write::bindable(values)?);
        let rows = query.fetch_all(&mut self.connection).await.map_err(failed)?;
        Ok(rows.into_iter().map(Into::into).collect())
    }

    async fn stream(&mut self, sql: String, values: Values, to: Batches) -> Result<(), DbErr> {
        let query = sqlx::query_with(AssertSqlSafe(sql), write::bindable(values)?);
        to.forward(query.fetch(&mut self.connection)).await
    }

    async fn script(&mut self, sql: &str) -> Result<ExecResult, DbErr> {
        let script = sqlx::raw_sql(AssertSqlSafe(sql));
        script.execute(&mut self.connection).await.map(Into::into).map_err(failed)
    }

    async fn begin(&mut self, durable: bool) -> Result<(), DbErr> {
        if durable != self.is_durable {
            self.script(if durable {
                "PRAGMA synchronous = FULL"
            } else {
                "PRAGMA synchronous = NORMAL"
            })
            .await?;
            self.is_durable = durable;
        }
        // A deferred transaction would fail at its first write, without waiting, if another connection were writing.
        self.execute_queued("BEGIN IMMEDIATE").await?;
        self.state.was_rolled_back.store(false, SeqCst);
        self.state.is_open.store(true, SeqCst);
        Ok(())
    }

    async fn begin_snapshot(&mut self) -> Result<(), DbErr> {
        self.script("BEGIN").await?;
        self.state.is_open.store(true, SeqCst);
        Ok(())
    }

    async fn commit(&mut self, _more: bool) -> Result<(), DbErr> {
        self.state.is_open.store(false, SeqCst);
        let committed = self.script("COMMIT").await;
        // A failed COMMIT leaves the transaction open.
        self.state.is_open.store(committed.is_err(), SeqCst);
        committed.map(drop)
    }

    async fn rollback(&mut self) -> Result<(), DbErr> {
        if self.state.is_open.swap(false, SeqCst) && !self.state.was_rolled_back.load(SeqCst) {
            self.script("ROLLBACK").await?;
        }
        Ok(())
    }

    fn transaction_has_ended(&self) -> bool {
        self.state.is_open.load(SeqCst) && self.state.was_rolled_back.load(SeqCst)
    }

    async fn check_constraints(&mut self) -> Result<(), DbErr> {
        let orphans: i64 = self.scalar(ORPHANS).await?;
        if orphans > 0 && self.old_orphans.is_none() {
            let mut outside = self.backend.connect(true).await?;
            let counted = outside.query(ORPHANS.to_owned(), Values(Vec::new())).await?;
            self.old_orphans = counted.first().map(|row| row.try_get_by_index(0)).transpose()?;
            outside.close().await;
        }
        if orphans > self.old_orphans.unwrap_or(0) {
            Err(failed(super::Violation::Orphan))
        } else {
            Ok(())
        }
    }

    async fn lock_schema(&mut self) -> Result<(), DbErr> {
        // The transaction already holds the write lock on the whole database.
        Ok(())
    }

    async fn try_lock(&mut self, name: &str) -> Result<bool, DbErr> {
        let file =
            open_locked(&self.sibling_file(name)).map_err(|error| self.unwritable(&error))?;
        Ok(file.map(|file| self.locks.insert(name.to_owned(), file)).is_some())
    }

    async fn unlock(&mut self, name: &str) -> Result<(), DbErr> {
        let Some(_still_locked) = self.locks.remove(name) else { return Ok(()) };
        std::fs::remove_file(self.sibling_file(name)).map_err(|error| self.unwritable(&error))
    }

    async fn break_lock(&mut self, _name: &str) -> Result<(), DbErr> {
        // A frozen owner's file locks are released only when its process ends.
        Ok(())
    }

    async fn take_over(&mut self, _: &Owner, _: &str) -> Result<(), DbErr> {
        // There is nothing to end: an earlier owner's connections never outlive its lock.
        Ok(())
    }

    async fn catalog(&mut self, table: &str) -> Result<Option<Catalog>, DbErr> {
        let (schema, name) = table.split_once("\".\"").map_or_else(
            || (String::new(), table.to_owned()),
            |(schema, name)| (format!("{schema}\"."), format!("\"{name}")),
        );
        let sql = format!("PRAGMA {schema}table_xinfo({name})");
        let rows = sqlx::raw_sql(AssertSqlSafe(sql))
            .fetch_all(&mut self.connection)
            .await
            .map_err(failed)?;
        let strict = "SELECT 1 FROM pragma_table_list(?) WHERE strict".to_owned();
        let is_strict =
            !self.query(strict, Values(vec![name.trim_matches('"').into()])).await?.is_empty();
        let keys = rows
            .iter()
            .filter(|row| row.try_get::<i64, _>("pk").is_ok_and(|place| place > 0))
            .count();
        let column = |row: &sqlx::sqlite::SqliteRow| {
            let (name, declared): (String, String) = (row.try_get("name")?, row.try_get("type")?);
            let affinity = if is_strict && declared.eq_ignore_ascii_case("any") {
                Affinity::Blob
            } else {
                Affinity::of(&declared)
            };
            let is_rowid = keys == 1
                && row.try_get::<i64, _>("pk")? == 1
                && declared.eq_ignore_ascii_case("integer");
            let places = if declared.to_ascii_uppercase().contains("INT") {
                Some(0)
            } else {
                size_in(&declared)
                    .filter(|_| affinity != Affinity::Real || declared.contains(','))
                    .map(|(_, scale)| scale)
            };
            let column_type = if is_rowid {
                ColumnType::integer(64, true)
            } else {
                ColumnType::Affinity(affinity, places)
            };
            let is_hidden = row.try_get::<i64, _>("hidden")? != 0;
            Ok(CatalogColumn {
                name,
                sql_type: declared.clone(),
                declared,
                column_type,
                is_hidden,
                is_generated: false,
            })
        };
        let columns: Vec<_> =
            rows.iter().map(column).collect::<Result<_, sqlx::Error>>().map_err(failed)?;
        if columns.is_empty() {
            return Ok(None);
        }
        let name = name.trim_matches('"');
        let sql = "SELECT type, upper(coalesce(sql, '')) LIKE '%IGNORE%' FROM sqlite_schema WHERE tbl_name = ? COLLATE NOCASE";
        let parts = self.query(sql.to_owned(), Values(vec![name.into()])).await?;
        let parts: Vec<(String, bool)> =
            parts.iter().map(QueryResult::try_get_many_by_index).collect::<Result<_, _>>()?;
        let has = |kind: &str| parts.iter().any(|(own, _)| own == kind);
        let sql = "SELECT group_concat(lower(c.name), char(10)) FROM pragma_index_list(?1) i, pragma_index_info(i.name) c \
                     WHERE i.\"unique\" AND NOT i.partial GROUP BY i.name HAVING count(c.name) = count(*) \
                   UNION ALL SELECT group_concat(lower(name), char(10)) FROM pragma_table_info(?1) WHERE pk > 0 HAVING count(*) > 0";
        let unique_keys =
            super::unique_keys(self.query(sql.to_owned(), Values(vec![name.into()])).await?)?;
        let any = if has("trigger") { Events::ALL } else { Events::NONE };
        Ok(Some(Catalog {
            columns,
            behaviour: Behaviour {
                unique_keys: has("table").then_some(unique_keys),
                takes_bulk_load: true,
                // A view or a trigger may send rows elsewhere.
                keeps_rows: !has("view") && !has("trigger"),
                counts_rows: !has("view"),
                may_drop_rows: !has("view") && parts.iter().any(|(_, ignores)| *ignores),
                triggers: any,
                statement_triggers: Events::NONE,
                cannot_roll_back: None,
            },
            ignores_case: true,
        }))
    }

    fn creation(&self, shape: &Shape) -> String {
        let table = shape.creation(DbBackend::Sqlite, |definition, column| {
            match column.value_type {
                ArrayType::Decimal => definition.text(),
                // Only the type `integer` makes a primary key an alias of the rowid, which saves an index.
                ArrayType::BigInt | ArrayType::Int => definition.integer(),
                _ => definition,
            };
        });
        table.to_string(SqliteQueryBuilder)
    }

    fn write<'a>(
        &'a mut self,
        target: &'a Target,
        rows: Items<'a>,
    ) -> LocalBoxFuture<'a, Result<u64, DbErr>> {
        write::write(&mut self.connection, target, rows).boxed_local()
    }

    async fn close(self: Box<Self>) {
        self.connection.close().await.ok();
    }
}

/// Classifies an error by SQLite's extended result code, whose low byte is the primary code.
pub fn classify(error: &dyn DatabaseError) -> Option<&'static DynError> {
    let code: i32 = error.try_downcast_ref::<SqliteError>()?.code()?.parse().ok()?;
    Some(match (code, code & 0xff) {
        (1555 | 2067 | 2579, _) => &UniqueViolation,
        (787, _) => &ForeignKeyViolation,
        (1299, _) => &NotNullViolation,
        (275, _) => &CheckViolation,
        // RAISE in a trigger.
        (1811, _) => &Rejected,
        // Our own commit hook has refused a commit.
        (531, _) => return None,
        // A value of the wrong type for a STRICT table, a value that is too big, or a rowid that is not an integer.
        (3091, _) | (_, 18 | 20) => &InvalidValue,
        (_, 19) => &ConstraintViolation,
        // Another connection has written since this transaction's snapshot began.
        (517, _) => &SerializationFailure,
        (_, 5 | 6) => &LockTimeout,
        _ => return None,
    })
}

/// Detects text that is not UTF-8. As a key, such text would be bound as bytes, which sort after all text.
pub fn unpageable_key(row: &sqlx::sqlite::SqliteRow, column: &str) -> Option<&'static str> {
    use sqlx::{Row, TypeInfo, ValueRef};
    let is_text = row.try_get_raw(column).ok()?.type_info().name() == "TEXT";
    (is_text && row.try_get::<&str, _>(column).is_err())
        .then_some("text that is not UTF-8; repair it, or cast it to a blob")
}
