//! Lets users' SQL see the server's time zone, without shifting any instant.
//!
//! The protocol has no instants. It carries a `TIMESTAMP` as a date and time in the session's zone, and sqlx takes that
//! zone to be UTC. So the session's zone is chosen for each statement:
//!
//! - A statement without instants runs in the server's zone.
//! - Instants that belong to `TIMESTAMP` columns are sent at the zone's present offset. Unlike the zone, an offset has no repeated hour.
//! - A reader selects its `TIMESTAMP` columns in UTC, by [`in_utc`].
//! - Any other statement that binds or returns an instant runs in UTC, and is refused if it reads the local clock.

use super::DIALECT;
use crate::{
    backend::ZonedColumn,
    dialect::RUNS_IN_UTC,
    error::{failed, fatal},
    fit::{Temporal, comparable},
    items::is_instant,
    tokens::{Token, tokens},
};
use chrono::{FixedOffset, Utc};
use sea_orm::{DbErr, Value, Values};
use sqlx::{AssertSqlSafe, Column, Executor, MySqlConnection, SqlSafeStr, Statement, TypeInfo};

const UTC: &str = "+00:00";

/// The largest offset that MariaDB takes, in seconds.
const LARGEST_OFFSET: i64 = 13 * 3600;

const CLOCKS: [&str; 5] =
    ["CURRENT_DATE", "CURRENT_TIME", "CURRENT_TIMESTAMP", "LOCALTIME", "LOCALTIMESTAMP"];
const CLOCK_FUNCTIONS: [&str; 4] = ["CURDATE", "CURTIME", "NOW", "SYSDATE"];

/// The zones of a session whose own zone is not UTC.
pub struct Zones {
    own: String,
    current: String,
    /// The own zone's offset, and the minute in which it was looked up.
    offset: Option<(FixedOffset, i64)>,
    /// Set during a write whose instants are sent at this offset.
    pub writes_at: Option<FixedOffset>,
}

/// Replaces an instant with its date and time in UTC. sqlx would send it as a `TIMESTAMP`, which MariaDB silently turns
/// into NULL outside the years 1970 to 2038.
pub fn send_as_datetime(value: &mut Value) {
    if is_instant(value) {
        *value = comparable(value.clone(), Temporal::Timestamp);
    }
}

/// Replaces an instant with its date and time at this offset.
pub fn at_offset(value: Value, offset: FixedOffset) -> Value {
    match value {
        Value::ChronoDateTimeUtc(instant) => {
            instant.map(|instant| instant.with_timezone(&offset).naive_local()).into()
        }
        other => other,
    }
}

/// An expression for a `TIMESTAMP` column's date and time in UTC. A zero date stays one.
pub fn in_utc(column: &str) -> String {
    format!(
        "IF(UNIX_TIMESTAMP({column}) > 0, TIMESTAMP'1970-01-01 00:00:00' + INTERVAL UNIX_TIMESTAMP({column}) SECOND, \
         CAST({column} AS DATETIME(6)))"
    )
}

/// The columns that the query returns.
pub async fn columns(
    connection: &mut MySqlConnection,
    sql: &str,
) -> Result<Vec<ZonedColumn>, DbErr> {
    let statement = connection.prepare(AssertSqlSafe(sql).into_sql_str()).await.map_err(failed)?;
    let column = |column: &sqlx::mysql::MySqlColumn| ZonedColumn {
        name: column.name().to_owned(),
        in_utc: (column.type_info().name() == "TIMESTAMP").then_some(in_utc),
        is_computed: column.type_info().name() == "DATETIME"
            && column.origin().table_column().is_none(),
    };
    Ok(statement.columns().iter().map(column).collect())
}

impl Zones {
    /// `own` is the zone for users' SQL. It is `SYSTEM` if the server follows its operating system.
    pub fn of(own: String, current: String, system: &str) -> Option<Self> {
        let is_utc = |zone: &str| [UTC, "UTC", "Etc/UTC"].contains(&zone);
        let is_zoned = !is_utc(if own == "SYSTEM" { system } else { &own });
        is_zoned.then_some(Self { own, current, offset: None, writes_at: None })
    }

    /// Sets the session's zone for this statement.
    pub async fn prepare_for(
        &mut self,
        connection: &mut MySqlConnection,
        (sql, values): (&str, &Values),
        returns_rows: bool,
    ) -> Result<(), DbErr> {
        let zone = match self.writes_at {
            Some(offset) => offset.to_string(),
            None if exchanges_instants(connection, sql, values, returns_rows).await? => {
                refuse_clock(sql).map(|()| UTC.to_owned())?
            }
            None => self.own.clone(),
        };
        if zone != self.current {
            let set = sqlx::query("SET time_zone = ?").bind(&zone);
            set.execute(connection).await.map_err(failed)?;
            self.current = zone;
        }
        Ok(())
    }

    /// The own zone's present offset. It can only change on a full minute.
    pub async fn offset(&mut self, connection: &mut MySqlConnection) -> Result<FixedOffset, DbErr> {
        let minute = Utc::now().timestamp() / 60;
        if let Some((offset, _)) = self.offset.filter(|(_, then)| *then == minute) {
            return Ok(offset);
        }
        let sql = "SELECT TIMESTAMPDIFF(SECOND, UTC_TIMESTAMP(), CONVERT_TZ(UTC_TIMESTAMP(), '+00:00', ?))";
        let seconds: i64 =
            sqlx::query_scalar(sql).bind(&self.own).fetch_one(connection).await.map_err(failed)?;
        let offset = FixedOffset::east_opt(seconds.min(LARGEST_OFFSET) as i32);
        Ok(self
            .offset
            .insert((
                offset.ok_or_else(|| fatal("the server's time zone has no valid offset"))?,
                minute,
            ))
            .0)
    }
}

async fn exchanges_instants(
    connection: &mut MySqlConnection,
    sql: &str,
    values: &Values,
    returns_rows: bool,
) -> Result<bool, DbErr> {
    if values.0.iter().any(is_instant) || sql.contains(RUNS_IN_UTC) {
        return Ok(true);
    }
    // The columns of a procedure or a RETURNING clause are unknown until the statement runs.
    let may_have_instants = |columns: Vec<ZonedColumn>| {
        let is_opaque =
            || tokens(sql, &DIALECT).iter().any(|token| token.is(&["CALL", "RETURNING"]));
        columns.iter().any(|column| column.in_utc.is_some()) || (columns.is_empty() && is_opaque())
    };
    Ok(returns_rows && may_have_instants(columns(connection, sql).await?))
}

fn refuse_clock(sql: &str) -> Result<(), DbErr> {
    let tokens = tokens(sql, &DIALECT);
    let called =
        tokens.windows(2).find(|pair| pair[0].is(&CLOCK_FUNCTIONS) && pair[1] == Token::Mark('('));
    let clock =
        called.map(|pair| &pair[0]).or_else(|| tokens.iter().find(|token| token.is(&CLOCKS)));
    clock.and_then(Token::name).map_or(Ok(()), |clock| {
        Err(fatal(format!(
            "a statement that binds or returns an instant runs in UTC, where {clock} would not be the server's local time; \
             bind that date or time as a parameter, or use UTC_TIMESTAMP() to compare with an instant"
        )))
    })
}
