//! `SqlDatabase`: a database that steps read and write, and that stores their checkpoints and rejects.

use crate::{
    Lookup, PoolOptions, Tx, backend,
    error::driver_error,
    schema::{self, Part},
    session::{Address, Reconnecting, Session, from_json, from_word, to_json, values},
    tx::store_note,
};
use async_trait::async_trait;
use batch_core::{
    BoxError, Context, Handle, Reject,
    fault::{self, Fatal, Unavailable},
    store::{Checkpoint, Database, Owner, Transaction},
};
use sea_orm::{DatabaseConnection, DbErr, QueryResult};
use serde_json::Value;
use std::sync::Arc;
use tokio::sync::OnceCell;

/// How batch's own tables are named, and who creates them. A `&str` is taken as the prefix.
#[derive(Clone, Debug)]
pub struct Tables {
    /// `BATCH_` by default.
    pub prefix: String,
    /// Whether missing or outdated tables are migrated on first use. If false, such tables cause an error.
    pub migrate: bool,
}

impl Default for Tables {
    fn default() -> Self {
        "BATCH_".into()
    }
}

impl From<&str> for Tables {
    fn from(prefix: &str) -> Self {
        Self { prefix: prefix.to_owned(), migrate: true }
    }
}

/// A SQLite, PostgreSQL or MySQL database that steps read and write. Clones share their connections.
#[derive(Clone)]
pub struct SqlDatabase {
    /// The connection for batch's own tables.
    pub(crate) own: Arc<Reconnecting>,
    lookup: Lookup,
    parts: &'static [Part],
    may_migrate: bool,
    is_prepared: Arc<OnceCell<()>>,
}

impl SqlDatabase {
    /// Checks the URL, but does not connect until first use. A database that is only read gets none of batch's tables.
    pub fn new(url: &str, tables: impl Into<Tables>) -> Result<Self, BoxError> {
        // A URL that does not parse cannot be redacted for certain, so it is not shown.
        let opened = backend::open(url).map_err(|error| {
            Fatal(format!("a database's URL is not valid: {}", fault::describe(&error)))
        })?;
        Self::on(opened, url, &tables.into())
    }

    /// Uses the same connection options as an application's existing pool.
    ///
    /// batch opens its own connections, since they hold locks and long transactions that would starve the pool.
    pub fn with_options_of(
        pool: &DatabaseConnection,
        tables: impl Into<Tables>,
    ) -> Result<Self, BoxError> {
        let (opened, url) = backend::from_pool(pool)?;
        Self::on(opened, &url, &tables.into())
    }

    /// Connects, and creates or migrates the tables for checkpoints and rejects.
    pub async fn open(url: &str, tables: impl Into<Tables>) -> Result<Self, BoxError> {
        let database = Self::new(url, tables)?;
        database.prepare().await.map(|()| database)
    }

    fn on(
        backend: Arc<dyn backend::Backend>,
        url: &str,
        tables: &Tables,
    ) -> Result<Self, BoxError> {
        let address = Address::new(backend, url, &tables.prefix)?;
        let own = Arc::new(Reconnecting::new(address.clone(), false));
        Ok(Self {
            own,
            lookup: Lookup::at(address),
            parts: schema::OF_DATA,
            may_migrate: tables.migrate,
            is_prepared: Arc::default(),
        })
    }

    /// Sets the limits of the read-only pool, which serves `&Lookup` and listings of the history and rejects.
    #[must_use]
    pub fn pool(self, options: PoolOptions) -> Self {
        Self { lookup: Lookup::pooled(self.own.address.clone(), options), ..self }
    }

    pub(crate) fn with_history(self) -> Self {
        Self { parts: schema::OF_REPOSITORY, is_prepared: Arc::default(), ..self }
    }

    /// Checks batch's tables, and creates or migrates them if that is allowed. After a success, later calls do nothing.
    /// An unreachable server is reported at once, without retries.
    pub async fn prepare(&self) -> Result<(), BoxError> {
        let prepare = async || {
            let session = self.own.address.connect(false).await?;
            schema::migrate(&session, self.parts, self.may_migrate).await?;
            self.own.adopt(session).await;
            Ok(())
        };
        self.is_prepared.get_or_try_init(prepare).await.copied().map_err(|error: DbErr| {
            let advice = match driver_error(&error) {
                _ if fault::is::<Unavailable>(&error) => {
                    "\nCheck the host and port, and that the server is running."
                }
                Some(_) => "\nCheck the URL, and that this user may use what it names.",
                None => "",
            };
            Fatal(format!("cannot open {}: {}{advice}", self.url(), fault::describe(&error))).into()
        })
    }

    /// The statements that create batch's tables in an empty database.
    pub fn ddl(&self) -> String {
        schema::from_scratch(&self.own.address, self.parts)
    }

    /// The database's URL, without the password.
    pub fn url(&self) -> &str {
        &self.own.address.shown
    }

    /// Read-only access to the database.
    pub fn lookup(&self) -> &Lookup {
        &self.lookup
    }

    /// Closes the connections. On SQLite, the last connection to close merges the write-ahead log into the file.
    pub async fn close(&self) {
        self.lookup.close().await;
        self.own.close().await;
    }
}

#[async_trait]
impl Database for SqlDatabase {
    async fn claim(
        &self,
        owner: &Owner,
        fresh: &Checkpoint,
    ) -> Result<(Box<dyn Transaction>, Checkpoint), BoxError> {
        let (tx, checkpoint) =
            Tx::claim(self.own.address.connect(false).await?, owner, fresh).await?;
        Ok((Box::new(tx), checkpoint))
    }

    async fn prepare(&self) -> Result<(), BoxError> {
        Self::prepare(self).await
    }

    async fn checkpoint(&self, instance: &str, step: &str) -> Result<Option<Checkpoint>, BoxError> {
        let sql = "SELECT STATE FROM BATCH_CHECKPOINT WHERE INSTANCE_UUID = ? AND STEP_NAME = ?";
        let rows = self.own.fetch(sql, values![instance, step]).await?;
        Ok(rows.first().map(|row| from_json(&row.try_get_by_index::<String>(0)?)).transpose()?)
    }

    async fn checkpoints(
        &self,
        instances: &[&str],
        steps: &[&str],
    ) -> Result<Vec<(String, String, Checkpoint)>, BoxError> {
        let mut found = Vec::new();
        for some in instances.chunks(INSTANCES_PER_QUERY) {
            let [of_instances, of_steps] =
                [some, steps].map(|list| vec!["?"; list.len()].join(", "));
            // The LIKE pattern is only an optimization: it avoids fetching the many checkpoints of completed steps.
            let sql = &format!(
                "SELECT INSTANCE_UUID, STEP_NAME, STATE FROM BATCH_CHECKPOINT WHERE INSTANCE_UUID IN ({of_instances}) \
                 AND (STEP_NAME IN ({of_steps}) OR STATE LIKE '%\"milestone\":\"reading\"%\"reader\":[%')"
            );
            let bound = some.iter().chain(steps).map(|&text| text.into()).collect();
            for row in self.own.fetch(sql, bound).await? {
                let (instance, step, state): (String, String, String) =
                    row.try_get_many_by_index()?;
                found.push((instance, step, from_json(&state)?));
            }
        }
        Ok(found)
    }

    async fn notes(&self, instance: &str) -> Result<Vec<(String, Checkpoint)>, BoxError> {
        let sql = "SELECT STEP_NAME, STATE FROM BATCH_CHECKPOINT WHERE INSTANCE_UUID = ?";
        let rows = self.own.fetch(sql, values![instance]).await?;
        let note = |row: &QueryResult| {
            let (key, state): (String, String) = row.try_get_many_by_index()?;
            Ok((key, from_json(&state)?))
        };
        rows.iter().map(note).collect()
    }

    async fn forget(&self, instance: &str, key: &str) -> Result<(), BoxError> {
        let sql = "DELETE FROM BATCH_CHECKPOINT WHERE INSTANCE_UUID = ? AND STEP_NAME = ?";
        Ok(self.own.change(sql, values![instance, key]).await.map(drop)?)
    }

    async fn has_checkpoints(&self) -> Result<bool, BoxError> {
        if self.is_prepared.initialized() {
            return Ok(true);
        }
        let session = self.own.address.connect(true).await?;
        let found = schema::exists(&session).await;
        session.close().await;
        Ok(found?)
    }

    fn shared_name(&self) -> Option<String> {
        self.own.address.backend.dialect().spare_connections?;
        Some(self.url().split('?').next()?.splitn(4, '/').nth(3).unwrap_or_default().to_owned())
    }

    async fn spare_connections(&self) -> Result<Option<usize>, BoxError> {
        let Some(sql) = self.own.address.backend.dialect().spare_connections else {
            return Ok(None);
        };
        let rows = self.own.fetch(sql, Vec::new()).await?;
        let spare = rows.first().map(|row| row.try_get_by_index::<i64>(0)).transpose()?;
        Ok(spare.map(|spare| usize::try_from(spare).unwrap_or(0)))
    }

    async fn note(&self, instance: &str, key: &str, value: Value) -> Result<i64, BoxError> {
        let sql = &store_note(self.own.address.backend.dialect());
        let state = &to_json(&Checkpoint::of_note(value))?;
        let store = |session: Arc<Session>| async move {
            let row = (
                "BATCH_CHECKPOINT WHERE INSTANCE_UUID = ? AND STEP_NAME = ?",
                values![instance, key],
            );
            session
                .transaction(
                    true,
                    session.change_returning(
                        sql,
                        values![instance, key, 0_i64, state],
                        "FENCE",
                        row,
                    ),
                )
                .await
        };
        Ok(self
            .own
            .run(store)
            .await?
            .first()
            .ok_or("the note has vanished")?
            .try_get_by_index(0)?)
    }

    async fn amend(
        &self,
        instance: &str,
        key: &str,
        version: i64,
        value: Value,
    ) -> Result<bool, BoxError> {
        let sql = "UPDATE BATCH_CHECKPOINT SET STATE = ? WHERE INSTANCE_UUID = ? AND STEP_NAME = ? AND FENCE = ?";
        let state = &to_json(&Checkpoint::of_note(value))?;
        let store = |session: Arc<Session>| async move {
            session.change(sql, values![state, instance, key, version]).await
        };
        Ok(self.own.run(store).await? == 1)
    }

    async fn rejects(
        &self,
        instance: &str,
        step: &str,
        after: u64,
        limit: u32,
    ) -> Result<Vec<Reject>, BoxError> {
        let later =
            "FROM BATCH_REJECT WHERE INSTANCE_UUID = ? AND STEP_NAME = ? AND RECORD_NUMBER > ?";
        // Find the page's last record in a separate query, since MariaDB would not end its scan at a subquery's value.
        let last = &format!(
            "SELECT coalesce(max(n), 0) FROM (SELECT n, sum(size) OVER (ORDER BY n) - size AS earlier FROM \
               (SELECT RECORD_NUMBER AS n, length(RECORD) + length(MESSAGE) AS size {later} ORDER BY RECORD_NUMBER LIMIT ?) \
               AS sizes) AS sums WHERE earlier < {REJECT_BYTES_PER_PAGE}"
        );
        let rows = &format!(
            "SELECT RECORD_NUMBER, LINE_NUMBER, SOURCE_NAME, PHASE, ERROR_CLASS, MESSAGE, RECORD, RESOLVED_BY {later} \
             AND RECORD_NUMBER <= ? ORDER BY RECORD_NUMBER"
        );
        let page = |session: Arc<Session>| async move {
            let found =
                session.fetch(last, values![instance, step, after, i64::from(limit)]).await?;
            let last = found.first().map_or(Ok(0_i64), |row| row.try_get_by_index(0))?;
            session.fetch(rows, values![instance, step, after, last]).await
        };
        Ok(self.lookup.connection.run(page).await?.iter().map(reject).collect::<Result<_, _>>()?)
    }
}

const INSTANCES_PER_QUERY: usize = 500;
const REJECT_BYTES_PER_PAGE: usize = 4 << 20;

fn reject(row: &QueryResult) -> Result<Reject, DbErr> {
    let (number, line, source, phase): (i64, Option<i64>, String, String) =
        row.try_get_many_by_index()?;
    let mut reject = Reject::new(source, number.unsigned_abs(), from_word(&phase)?);
    (reject.class, reject.message) = (row.try_get_by_index(4)?, row.try_get_by_index(5)?);
    (reject.line, reject.record) = (line.map(i64::unsigned_abs), row.try_get_by_index(6)?);
    reject.is_resolved = row.try_get_by_index::<Option<i64>>(7)?.is_some();
    Ok(reject)
}

impl Handle for Lookup {
    type IsOutside = batch_core::__private::Yes;

    fn find<'a>(context: &Context<'a>) -> Option<&'a Self> {
        Some(context.database::<SqlDatabase>()?.lookup())
    }
}
