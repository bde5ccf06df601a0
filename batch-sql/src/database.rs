use crate::{
    Lookup, Tx,
    address::redact,
    error::driver_error,
    schema::{self, Part},
    session::{Address, Reconnecting, from_json, from_word, values},
};
use async_trait::async_trait;
use batch_core::{
    BoxError, Reject,
    fault::{self, Fatal, Unavailable},
    store::{Checkpoint, Database, Owner, Transaction},
};
use sea_orm::{DbErr, QueryResult};
use std::sync::Arc;

/// A SQLite or PostgreSQL database that steps read and write. Clones share their connections.
#[derive(Clone)]
pub struct SqlDatabase {
    /// For our own tables.
    pub(crate) own: Arc<Reconnecting>,
    pub(crate) lookup: Lookup,
}

impl SqlDatabase {
    /// The prefix of batch's own tables, unless another is chosen.
    pub const DEFAULT_PREFIX: &str = "BATCH_";

    /// Connects, and creates or migrates the tables for checkpoints and rejects.
    pub async fn open(url: &str, table_prefix: &str) -> Result<Self, BoxError> {
        Self::with_tables(url, table_prefix, &[schema::CHECKPOINTS]).await
    }

    pub(crate) async fn with_tables(
        url: &str,
        prefix: &str,
        parts: &[Part],
    ) -> Result<Self, BoxError> {
        let opened = async {
            let address = Address::parse(url, prefix)?;
            let session = address.connect(false).await?;
            schema::migrate(&session, parts).await?;
            let own = Arc::new(Reconnecting::new(address.clone(), false, Some(session)));
            Ok(Self { own, lookup: Lookup::at(address) })
        };
        opened.await.map_err(|error: DbErr| {
            let advice = match driver_error(&error) {
                _ if fault::is::<Unavailable>(&error) => {
                    "\nCheck the host and port, and that the server is running."
                }
                Some(_) => "\nCheck the URL, and that this user may use what it names.",
                None => "",
            };
            Fatal(format!("cannot open {}: {}{advice}", redact(url), fault::describe(&error)))
                .into()
        })
    }

    /// Its URL, without the password.
    pub fn url(&self) -> &str {
        &self.own.address.shown
    }

    /// A read-only connection to it.
    pub fn lookup(&self) -> &Lookup {
        &self.lookup
    }

    /// Closes its connections. On SQLite, the last to close folds the log into the file.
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

    async fn checkpoint(&self, instance: &str, step: &str) -> Result<Option<Checkpoint>, BoxError> {
        let sql = "SELECT STATE FROM BATCH_CHECKPOINT WHERE INSTANCE_UUID = ? AND STEP_NAME = ?";
        let rows = self
            .own
            .run(|session| async move { session.fetch(sql, values![instance, step]).await })
            .await?;
        Ok(rows.first().map(|row| from_json(&row.try_get_by_index::<String>(0)?)).transpose()?)
    }

    async fn rejects(
        &self,
        instance: &str,
        step: &str,
        after: u64,
        limit: u32,
    ) -> Result<Vec<Reject>, BoxError> {
        let sql = "SELECT RECORD_NUMBER, LINE_NUMBER, SOURCE_NAME, PHASE, ERROR_CLASS, MESSAGE, RECORD \
                   FROM BATCH_REJECT WHERE INSTANCE_UUID = ? AND STEP_NAME = ? AND RECORD_NUMBER > ? \
                   ORDER BY RECORD_NUMBER LIMIT ?";
        let page = |session: Arc<crate::session::Session>| async move {
            session.fetch(sql, values![instance, step, after, i64::from(limit)]).await
        };
        Ok(self.own.run(page).await?.iter().map(reject).collect::<Result<_, _>>()?)
    }
}

fn reject(row: &QueryResult) -> Result<Reject, DbErr> {
    let (number, line, source, phase, class, message, record): (
        i64,
        Option<i64>,
        _,
        String,
        _,
        _,
        _,
    ) = row.try_get_many_by_index()?;
    let (number, line) = (number.unsigned_abs(), line.map(i64::unsigned_abs));
    Ok(Reject { number, line, source, phase: from_word(&phase)?, class, message, record })
}
