//! Finds the time zone that `psql` would have.
//!
//! sqlx asks for UTC when it connects. That hides the zone that the server would have chosen, so the server's choice is
//! repeated here, from the same sources and in the same order.

use crate::error::failed;
use sea_orm::DbErr;
use sqlx::{PgConnection, Row, postgres::PgConnectOptions};

/// Selects the zone that is set for this role or database, the zone of the server's log, and whether this role may read
/// the server's configuration files.
const SETTINGS: &str = "
    SELECT (
        SELECT split_part(setting, '=', 2) FROM pg_db_role_setting, unnest(setconfig) AS setting
        WHERE setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database()))
            AND setrole IN (0, to_regrole(quote_ident(session_user))::oid) AND setting ILIKE 'timezone=%'
        ORDER BY setrole = 0, setdatabase = 0 LIMIT 1
    ), current_setting('log_timezone'),
    has_table_privilege('pg_file_settings', 'SELECT') AND has_function_privilege('pg_show_all_file_settings()', 'EXECUTE')";

const CONFIGURED: &str = "SELECT setting FROM pg_file_settings WHERE lower(name) = 'timezone' ORDER BY seqno DESC LIMIT 1";

/// The zone that the URL's `options` or the variable `PGTZ` ask for.
fn asked_for(options: &PgConnectOptions) -> Option<String> {
    let words = options.get_options().unwrap_or_default().split_whitespace();
    let mut settings = words
        .filter_map(|word| word.trim_start_matches("--").trim_start_matches("-c").split_once('='));
    let named = settings.rfind(|(name, _)| name.eq_ignore_ascii_case("timezone"));
    named
        .map(|(_, zone)| zone.to_owned())
        .or_else(|| std::env::var("PGTZ").ok().filter(|zone| !zone.is_empty()))
}

/// Returns the zone, or `None` if it is UTC.
pub async fn find(
    connection: &mut PgConnection,
    options: &PgConnectOptions,
) -> Result<Option<String>, DbErr> {
    let zone = match asked_for(options) {
        Some(zone) => zone,
        None => of_server(connection).await.map_err(failed)?,
    };
    Ok((!["UTC", "Etc/UTC", "GMT"].contains(&&*zone)).then_some(zone))
}

async fn of_server(connection: &mut PgConnection) -> sqlx::Result<String> {
    let row = sqlx::raw_sql(SETTINGS).fetch_one(&mut *connection).await?;
    let mut zone: Option<String> = row.try_get(0)?;
    if zone.is_none() && row.try_get(2)? {
        let rows = sqlx::raw_sql(CONFIGURED).fetch_all(connection).await?;
        zone = rows.first().map(|row| row.try_get(0)).transpose()?;
    }
    // `initdb` gives the log and the sessions the same zone.
    zone.map_or_else(|| row.try_get(1), Ok)
}
