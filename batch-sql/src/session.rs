//! A shared connection that remembers when it has been lost, and a wrapper that reconnects.

use crate::{
    address::redact_url,
    backend::{Backend, Driver},
    dialect::Dialect,
    error::fatal,
    shape::Catalog,
};
use batch_core::fault::{self, ConnectionLost, Transient};
use sea_orm::{DbErr, QueryResult, Statement, Value, Values};
use std::{
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};
use tokio::sync::{MappedMutexGuard, Mutex, MutexGuard};

/// A database, and the prefix of our tables in it.
#[derive(Clone)]
pub struct Address {
    pub backend: Arc<dyn Backend>,
    /// The database's URL without the password, for messages.
    pub shown: Arc<str>,
    pub prefix: Arc<str>,
}

impl Address {
    pub fn new(backend: Arc<dyn Backend>, url: &str, prefix: &str) -> Result<Self, DbErr> {
        let is_name = prefix.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
        if !is_name
            || prefix.len() > 30
            || !prefix.starts_with(|first: char| first.is_ascii_alphabetic())
        {
            return Err(fatal(
                "the table prefix must be a letter, then up to 29 letters, digits and underscores",
            ));
        }
        Ok(Self { backend, shown: redact_url(url).into(), prefix: prefix.into() })
    }

    /// Fills in a statement on our own tables: `{now}`, each `?`, and the prefix for `BATCH_`.
    pub fn own_sql(&self, template: &str) -> String {
        let dialect = self.backend.dialect();
        let sql = template.replace("BATCH_", &self.prefix).replace("{now}", dialect.now);
        dialect.numbered(sql.split('?'))
    }

    pub async fn connect(&self, read_only: bool) -> Result<Session, DbErr> {
        let driver = Mutex::new(Some(Open(self.backend.connect(read_only).await?)));
        Ok(Session { address: self.clone(), driver, lost: OnceLock::new() })
    }
}

/// Wraps the driver, because rustc cannot prove that a future is `Send` if it holds a guard of a bare `Box<dyn _>`.
pub struct Open(pub Box<dyn Driver>);

pub struct Session {
    pub address: Address,
    driver: Mutex<Option<Open>>,
    lost: OnceLock<DbErr>,
}

/// Calls a method of a session's [`Driver`].
macro_rules! call_driver {
    ($session:expr, $($call:tt)*) => {
        match $session.driver().await {
            Ok(mut driver) => $session.note(driver.0.$($call)*.await),
            Err(error) => Err(error),
        }
    };
}
pub(crate) use call_driver;

impl Session {
    pub fn dialect(&self) -> &'static Dialect {
        self.address.backend.dialect()
    }

    pub fn place(&self) -> &str {
        &self.address.shown
    }

    pub fn lost(&self) -> Option<&DbErr> {
        self.lost.get()
    }

    pub async fn driver(&self) -> Result<MappedMutexGuard<'_, Open>, DbErr> {
        if let Some(error) = self.lost() {
            return Err(error.clone());
        }
        let driver = MutexGuard::try_map(self.driver.lock().await, Option::as_mut);
        driver.map_err(|_| fatal("the connection is closed"))
    }

    pub fn note<T>(&self, result: Result<T, DbErr>) -> Result<T, DbErr> {
        result.inspect_err(|error| {
            if fault::is::<ConnectionLost>(error) {
                self.lost.get_or_init(|| error.clone());
            }
        })
    }

    /// Rolls back. If the rollback fails, the connection is marked as lost.
    pub async fn rollback(&self) {
        if let Err(error) = call_driver!(self, rollback()) {
            self.lost.get_or_init(|| error);
        }
    }

    pub async fn close(&self) {
        let driver = self.driver.lock().await.take();
        if let Some(driver) = driver.filter(|_| self.lost().is_none()) {
            driver.0.close().await;
        }
    }

    pub async fn catalog(&self, table: &str) -> Result<Option<Catalog>, DbErr> {
        call_driver!(self, catalog(table))
    }

    /// Commits if `work` succeeds, and rolls back if not.
    pub async fn transaction<T>(
        &self,
        durable: bool,
        work: impl Future<Output = Result<T, DbErr>>,
    ) -> Result<T, DbErr> {
        let committed = async {
            call_driver!(self, begin(durable))?;
            let value = work.await?;
            call_driver!(self, commit(false)).map(|()| value)
        };
        let result = committed.await;
        if result.is_err() {
            self.rollback().await;
        }
        result
    }

    pub fn own_sql(&self, template: &str) -> String {
        self.address.own_sql(template)
    }

    /// Runs a statement on our own tables, and returns how many rows it changed.
    pub async fn change(&self, template: &str, values: Vec<Value>) -> Result<u64, DbErr> {
        Ok(call_driver!(self, execute(self.own_sql(template), Values(values)))?.rows_affected())
    }

    /// Changes one row of our own tables, and returns that row's `columns`.
    ///
    /// `row` is the table and a condition that finds that row again, for a database without `RETURNING`.
    pub async fn change_returning(
        &self,
        template: &str,
        values: Vec<Value>,
        columns: &str,
        row: (&str, Vec<Value>),
    ) -> Result<Vec<QueryResult>, DbErr> {
        if self.dialect().has_returning {
            return self.fetch(&format!("{template} RETURNING {columns}"), values).await;
        }
        self.change(template, values).await?;
        self.fetch(&format!("SELECT {columns} FROM {}", row.0), row.1).await
    }

    /// Runs a query that is not on our own tables.
    pub async fn select(&self, statement: Statement) -> Result<Vec<QueryResult>, DbErr> {
        let (sql, values) = parts(statement);
        call_driver!(self, query(sql, values))
    }

    /// Runs a query on our own tables.
    pub async fn fetch(
        &self,
        template: &str,
        values: Vec<Value>,
    ) -> Result<Vec<QueryResult>, DbErr> {
        call_driver!(self, query(self.own_sql(template), Values(values)))
    }
}

/// How long to wait for a server that has gone away to come back.
pub const RECONNECT_TIMEOUT: Duration = Duration::from_secs(60);
const TRY_EVERY: Duration = Duration::from_millis(200);

/// A connection that opens on first use and again after a loss, for work that is safe to repeat.
pub struct Reconnecting {
    pub address: Address,
    read_only: bool,
    session: Mutex<Option<Arc<Session>>>,
}

impl Reconnecting {
    pub fn new(address: Address, read_only: bool) -> Self {
        Self { address, read_only, session: Mutex::default() }
    }

    /// Keeps `session` as the connection, unless there is a connection already.
    pub async fn adopt(&self, session: Session) {
        self.session.lock().await.get_or_insert_with(|| Arc::new(session));
    }

    /// Runs `work` with exclusive use of the connection, and runs it again after a transient failure.
    ///
    /// A read-only connection retries only if the connection was lost. Other failures are left to the step's rules.
    pub async fn run<T, F>(&self, work: impl Fn(Arc<Session>) -> F) -> Result<T, DbErr>
    where
        F: Future<Output = Result<T, DbErr>>,
    {
        let mut slot = self.session.lock().await;
        let deadline = Instant::now() + RECONNECT_TIMEOUT;
        loop {
            // Take the session out of the slot, so that a cancelled call drops it and leaves no open transaction.
            let session = match slot.take() {
                Some(session) => Ok(session),
                None => self.address.connect(self.read_only).await.map(Arc::new),
            };
            let result = match session {
                Ok(session) => {
                    let result = work(session.clone()).await;
                    *slot = session.lost().is_none().then_some(session);
                    result
                }
                Err(error) => Err(error),
            };
            let may_repeat = (slot.is_none() || !self.read_only) && Instant::now() < deadline;
            match result {
                Err(error) if may_repeat && fault::is::<Transient>(&error) => {
                    tokio::time::sleep(TRY_EVERY).await
                }
                result => return result,
            }
        }
    }

    /// Runs a query on our own tables.
    pub async fn fetch(
        &self,
        template: &str,
        values: Vec<Value>,
    ) -> Result<Vec<QueryResult>, DbErr> {
        let values = &values;
        self.run(|session| async move { session.fetch(template, values.clone()).await }).await
    }

    /// Runs a statement on our own tables in a durable transaction, and returns how many rows it changed.
    pub async fn change(&self, template: &str, values: Vec<Value>) -> Result<u64, DbErr> {
        let values = &values;
        let change = |session: Arc<Session>| async move {
            session.transaction(true, session.change(template, values.clone())).await
        };
        self.run(change).await
    }

    pub async fn close(&self) {
        if let Some(session) = self.session.lock().await.take() {
            session.close().await;
        }
    }
}

/// Replaces NUL characters, which PostgreSQL cannot store in text.
pub fn storable(text: &str) -> Value {
    text.replace('\0', "\u{fffd}").into()
}

pub fn to_json(value: &impl serde::Serialize) -> Result<String, DbErr> {
    serde_json::to_string(value).map_err(|error| DbErr::Json(error.to_string()))
}

pub fn from_json<T: serde::de::DeserializeOwned>(json: &str) -> Result<T, DbErr> {
    serde_json::from_str(json)
        .map_err(|error| fatal(format!("what batch has stored is damaged: {error}")))
}

/// Reads a word such as `FAILED` or `write` as its enum.
pub fn from_word<T: serde::de::DeserializeOwned>(word: &str) -> Result<T, DbErr> {
    from_json(&to_json(&word)?)
}

macro_rules! values {
    ($($value:expr),* $(,)?) => {
        vec![$(sea_orm::Value::from($value)),*]
    };
}
pub(crate) use values;

pub(crate) fn parts(statement: Statement) -> (String, Values) {
    (statement.sql, statement.values.unwrap_or(Values(Vec::new())))
}
