//! Connects, and finds out whether a pooler such as PgBouncer stands in between.
//!
//! Behind a pooler, no session state outlasts its transaction: no setting, lock or prepared statement.

use crate::{
    backend::connect_in_time,
    error::{driver_error, failed},
};
use sea_orm::DbErr;
use sqlx::{ConnectOptions, Connection, PgConnection, Row, postgres::PgConnectOptions};
use std::sync::OnceLock;

/// A start-up setting that detects a pooler. It reaches the server only on a direct connection, since a pooler refuses
/// or drops it.
const MARK: &str = "batch.direct";

const PROTOCOL_VIOLATION: &str = "08P01";

pub struct Connector {
    options: PgConnectOptions,
    is_pooled: OnceLock<bool>,
    zone: OnceLock<Option<String>>,
}

impl Connector {
    pub fn new(options: PgConnectOptions) -> Self {
        Self {
            options: options.disable_statement_logging(),
            is_pooled: OnceLock::new(),
            zone: OnceLock::new(),
        }
    }

    /// The time zone for users' SQL, unless it is UTC. It is looked up on the first connection.
    pub async fn zone(&self, connection: &mut PgConnection) -> Result<Option<&str>, DbErr> {
        if self.zone.get().is_none() {
            self.zone.set(super::zone::find(connection, &self.options).await?).ok();
        }
        Ok(self.zone.get().and_then(Option::as_deref))
    }

    /// Returns a new connection, and whether the connection goes through a pooler.
    pub async fn connect(&self) -> Result<(PgConnection, bool), DbErr> {
        if self.is_pooled.get().is_none()
            && let Some(direct) = self.try_direct().await?
        {
            self.is_pooled.get_or_init(|| false);
            return Ok((direct, false));
        }
        let is_pooled = *self.is_pooled.get_or_init(|| true);
        let options = self.options.clone();
        let options = if is_pooled {
            options.extra_float_digits(None).statement_cache_capacity(0)
        } else {
            options
        };
        Ok((connect_in_time(options.connect()).await?, is_pooled))
    }

    async fn try_direct(&self) -> Result<Option<PgConnection>, DbErr> {
        let is_refusal = |error: &DbErr| {
            let code = driver_error(error).and_then(|error| error.as_database_error()?.code());
            code.is_some_and(|code| code == PROTOCOL_VIOLATION)
        };
        let mut connection =
            match connect_in_time(self.options.clone().options([(MARK, "on")]).connect()).await {
                Err(error) if is_refusal(&error) => return Ok(None),
                connected => connected?,
            };
        let select = sqlx::raw_sql(sqlx::AssertSqlSafe(format!(
            "SELECT current_setting('{MARK}', true) = 'on'"
        )));
        let row = select.fetch_one(&mut connection).await.map_err(failed)?;
        if row.try_get::<Option<bool>, _>(0).map_err(failed)? == Some(true) {
            return Ok(Some(connection));
        }
        connection.close().await.ok();
        Ok(None)
    }
}
