//! Our own tables, and their versioned migrations.

use crate::{
    error::fatal,
    session::{Address, Session, call_driver, values},
};
use batch_core::{fault, store::DatabaseId};
use sea_orm::DbErr;

/// A set of tables with its own version. A migration is never changed once it is released.
pub struct Part {
    name: &'static str,
    migrations: &'static [&'static str],
}

/// The tables in every database that a step writes to, and in the repository's database.
const CHECKPOINTS: Part = Part {
    name: "checkpoints",
    migrations: &[
        include_str!("migrations/checkpoints-1.sql"),
        include_str!("migrations/checkpoints-2.sql"),
    ],
};

/// The tables that only the repository's database has.
const HISTORY: Part = Part {
    name: "history",
    migrations: &[
        include_str!("migrations/history-1.sql"),
        include_str!("migrations/history-2.sql"),
    ],
};

pub const OF_DATA: &[Part] = &[CHECKPOINTS];
pub const OF_REPOSITORY: &[Part] = &[CHECKPOINTS, HISTORY];

const VERSIONS: &str =
    "CREATE TABLE BATCH_SCHEMA (PART {code} PRIMARY KEY, VERSION BIGINT NOT NULL){options};\n";

/// Brings the parts up to date. If they are already up to date, no lock and no right to create tables is needed.
pub async fn migrate(session: &Session, parts: &[Part], may_migrate: bool) -> Result<(), DbErr> {
    if pending(session, parts, false).await?.is_empty() {
        return Ok(());
    }
    if !may_migrate {
        return Err(fatal(
            "batch's tables are missing or old, and it is not to create them; run `migrate`, or apply what `schema` prints",
        ));
    }
    let migration = async {
        call_driver!(session, lock_schema())?;
        let ddl = pending(session, parts, true).await?;
        if ddl.is_empty() {
            return Ok(());
        }
        match call_driver!(session, define(&ddl)) {
            Err(error) if !fault::is::<fault::Transient>(&error) => Err(fatal(format!(
                "cannot create batch's tables: {}\nHave someone who may create tables run this:\n\n{ddl}",
                fault::describe(&error)
            ))),
            result => result,
        }
    };
    session.transaction(true, migration).await
}

/// The statements that are yet to run.
async fn pending(session: &Session, parts: &[Part], is_locked: bool) -> Result<String, DbErr> {
    let has_versions = exists(session).await?;
    // Check only under the lock, since another process could otherwise create both tables between the two queries.
    if is_locked && !has_versions && has_table(session, "BATCH_JOB_INSTANCE").await? {
        return Err(fatal(format!(
            "it has {}* tables that are not ours, probably Spring Batch's, and they stay untouched; \
             choose another prefix with --table-prefix",
            session.address.prefix
        )));
    }
    let mut ddl = if has_versions { String::new() } else { VERSIONS.to_owned() };
    for part @ &Part { name, migrations } in parts {
        let mut stored = 0;
        if has_versions {
            let found = session
                .fetch("SELECT VERSION FROM BATCH_SCHEMA WHERE PART = ?", values![name])
                .await?;
            stored = found.first().map_or(Ok(0), |row| row.try_get_by_index::<i64>(0))?;
        }
        let known = migrations.len();
        let Some(missing) =
            usize::try_from(stored).ok().and_then(|stored| migrations.get(stored..))
        else {
            return Err(fatal(format!(
                "its {name} tables have version {stored}, and this program knows up to {known}; \
                 build it with a newer batch"
            )));
        };
        ddl += &part.upgrade(missing);
    }
    Ok(in_dialect(&session.address, &ddl))
}

pub fn from_scratch(address: &Address, parts: &[Part]) -> String {
    let tables = parts.iter().map(|part| part.upgrade(part.migrations));
    in_dialect(address, &(VERSIONS.to_owned() + &tables.collect::<String>()))
}

pub async fn exists(session: &Session) -> Result<bool, DbErr> {
    has_table(session, "BATCH_SCHEMA").await
}

/// Which database a session is connected to. `named` is its name in the program.
pub async fn identify(session: &Session, named: Option<String>) -> Result<DatabaseId, DbErr> {
    // A user with limited rights may be refused these queries. That happens on every run, so treat it as no value.
    let text = async |sql: &str| match session.fetch(sql, Vec::new()).await {
        Err(error) if fault::is::<fault::Transient>(&error) => Err(error),
        rows => Ok(rows.ok().and_then(|rows| rows.first()?.try_get_by_index::<String>(0).ok())),
    };
    let stored = match has_table(session, "BATCH_DATABASE").await? {
        true => text("SELECT DATABASE_ID FROM BATCH_DATABASE").await?,
        false => None,
    };
    Ok(DatabaseId {
        named,
        stored,
        of_server: text(session.dialect().identity).await?.unwrap_or_default(),
    })
}

impl Part {
    fn upgrade(&self, missing: &[&str]) -> String {
        let (name, version) = (self.name, self.migrations.len());
        let record = format!(
            "DELETE FROM BATCH_SCHEMA WHERE PART = '{name}';\n\
             INSERT INTO BATCH_SCHEMA (PART, VERSION) VALUES ('{name}', {version});\n"
        );
        if missing.is_empty() { String::new() } else { missing.concat() + &record }
    }
}

fn in_dialect(address: &Address, ddl: &str) -> String {
    let unless_named =
        [("{text}", "TEXT"), ("{code}", "TEXT"), ("{name}", "TEXT"), ("{options}", "")];
    let types = address.backend.dialect().types.iter().chain(&unless_named);
    address.own_sql(
        &types.fold(ddl.to_owned(), |ddl, (placeholder, own)| ddl.replace(placeholder, own)),
    )
}

async fn has_table(session: &Session, template: &str) -> Result<bool, DbErr> {
    let (name, dialect) = (session.own_sql(template), session.dialect());
    Ok(session
        .catalog(&dialect.quoted(&if dialect.folds_names { name.to_lowercase() } else { name }))
        .await?
        .is_some())
}
