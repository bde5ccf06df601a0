//! The repository and the databases that a command works on.

use crate::exit::CommandError;
use batch_core::{
    Launcher, Reject, StepRecord,
    store::{Execution, MemoryRepository, Repository},
};
use batch_sql::{PoolOptions, SqlDatabase, SqlRepository, Tables};

/// The repository URL that keeps the history in memory only.
const IN_MEMORY: &str = "memory";

pub struct DatabaseSettings {
    pub database: String,
    pub repository: String,
    pub tables: Tables,
    pub pool: PoolOptions,
    /// The name and URL of each database that `App::database` has added.
    pub named: Vec<(String, String)>,
}

impl DatabaseSettings {
    pub fn parse(&self, url: &str) -> Result<SqlDatabase, CommandError> {
        SqlDatabase::new(url, self.tables.clone())
            .map(|database| database.pool(self.pool))
            .map_err(|error| CommandError::usage(error.to_string()))
    }

    pub fn is_history_in_memory(&self) -> bool {
        self.repository == IN_MEMORY
    }

    /// The repository's database, or `None` if the history is in memory.
    pub fn repository(&self) -> Result<Option<SqlDatabase>, CommandError> {
        (!self.is_history_in_memory()).then(|| self.parse(&self.repository)).transpose()
    }
}

pub struct Connections {
    pub launcher: Launcher,
    /// The repository. `None` if the history is in memory.
    pub sql_repository: Option<SqlRepository>,
    /// The job's database. `None` if the job uses the repository's database.
    pub separate_database: Option<SqlDatabase>,
    named: Vec<SqlDatabase>,
}

impl Connections {
    pub async fn open(places: &DatabaseSettings) -> Result<Self, CommandError> {
        let separate_database = (places.database != places.repository)
            .then(|| places.parse(&places.database))
            .transpose()?;
        let named =
            places.named.iter().map(|(_, url)| places.parse(url)).collect::<Result<Vec<_>, _>>()?;
        let (mut launcher, sql_repository) = match places.repository()? {
            Some(database) => SqlRepository::inside(database)
                .await
                .map(|opened| (Launcher::new(opened.clone()), Some(opened)))?,
            None => (Launcher::new(MemoryRepository::default()), None),
        };
        if let Some(database) = &separate_database {
            launcher = launcher.database(database.clone());
        }
        for ((name, _), database) in places.named.iter().zip(&named) {
            launcher = launcher.named_database(name, database.clone());
        }
        Ok(Self { launcher, sql_repository, separate_database, named })
    }

    pub fn repository(&self) -> &dyn Repository {
        self.launcher.repository()
    }

    pub fn repository_url(&self) -> &str {
        self.sql_repository.as_ref().map_or(IN_MEMORY, |repository| repository.sql_database().url())
    }

    /// Every database except the repository's database.
    pub fn others(&self) -> impl Iterator<Item = &SqlDatabase> {
        self.separate_database.iter().chain(&self.named)
    }

    pub async fn close(&self) {
        for database in
            self.others().chain(self.sql_repository.iter().map(SqlRepository::sql_database))
        {
            database.close().await;
        }
    }

    pub async fn execution(&self, id: i64) -> Result<Execution, CommandError> {
        let missing = || {
            CommandError::usage(format!(
                "there is no execution {id} in {}; `history` lists those that are",
                self.repository_url()
            ))
        };
        self.repository().execution(id).await?.ok_or_else(missing)
    }

    /// Calls `visit` with each of a step's rejects in input order, until `visit` returns false.
    pub async fn each_reject(
        &self,
        execution: &Execution,
        step: &StepRecord,
        mut visit: impl FnMut(Reject) -> Result<bool, CommandError>,
    ) -> Result<(), CommandError> {
        let mut pages = self.launcher.rejects(execution, step).await?;
        while let Some(page) = pages.next().await? {
            for reject in page {
                if !visit(reject)? {
                    return Ok(());
                }
            }
        }
        Ok(())
    }
}
