//! The repository and the databases that a command works on.

use crate::exit::Refused;
use batch_core::{
    BoxError, Launcher, Reject, Report,
    store::{Checkpoint, Database, Execution, MemoryRepository, Repository, StepRecord},
};
use batch_sql::{SqlDatabase, SqlRepository, Tables};
use std::sync::Arc;

/// The repository URL that keeps nothing.
const IN_MEMORY: &str = "memory";

const REJECTS_PER_PAGE: u32 = 1000;

pub struct Places {
    pub database: String,
    pub repository: String,
    pub tables: Tables,
    /// Each further database's name and URL.
    pub named: Vec<(String, String)>,
}

impl Places {
    pub fn parse(&self, url: &str) -> Result<SqlDatabase, Refused> {
        SqlDatabase::new(url, self.tables.clone())
            .map_err(|error| Refused::usage(error.to_string()))
    }

    /// The repository's database, unless it is in memory.
    pub fn repository(&self) -> Result<Option<SqlDatabase>, Refused> {
        (self.repository != IN_MEMORY).then(|| self.parse(&self.repository)).transpose()
    }
}

pub struct Connections {
    pub launcher: Launcher,
    /// `None` if it is in memory.
    pub sql_repository: Option<SqlRepository>,
    /// `None` if it is the repository's.
    pub separate_database: Option<SqlDatabase>,
    named: Vec<SqlDatabase>,
}

impl Connections {
    pub async fn open(places: &Places) -> Result<Self, Refused> {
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

    /// The databases besides the repository's.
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

    pub async fn execution(&self, id: i64) -> Result<Execution, Refused> {
        let missing = || {
            Refused::usage(format!(
                "there is no execution {id} in {}; `history` lists those that are",
                self.repository_url()
            ))
        };
        self.repository().execution(id).await?.ok_or_else(missing)
    }

    /// The history lags behind a step that is running or was killed, so its checkpoint is asked.
    pub async fn report(&self, execution: Execution) -> Result<Report, BoxError> {
        let mut steps = self.repository().steps(&execution).await?;
        for step in steps.iter_mut().filter(|step| step.status.is_running()) {
            if let Ok(Some((_, stored))) = self.home_of(&execution, step).await {
                step.checkpoint = stored;
            }
        }
        Ok(Report { execution, steps })
    }

    /// The database that has the step's rejects, and the checkpoint that shows it.
    async fn home_of(
        &self,
        execution: &Execution,
        step: &StepRecord,
    ) -> Result<Option<(Arc<dyn Database>, Checkpoint)>, BoxError> {
        let (instance, name) = (&execution.instance.uuid, step.stored_as());
        let own = self.repository().database();
        if let Some(stored) = own.checkpoint(instance, &name).await? {
            return Ok(Some((own, stored)));
        }
        for database in self.others() {
            if database.has_our_tables().await?
                && let Some(stored) = database.checkpoint(instance, &name).await?
            {
                return Ok(Some((Arc::new(database.clone()), stored)));
            }
        }
        Ok(None)
    }

    /// Shows `visit` a step's rejects in input order, for as long as it returns true.
    pub async fn each_reject(
        &self,
        execution: &Execution,
        step: &StepRecord,
        mut visit: impl FnMut(Reject) -> Result<bool, Refused>,
    ) -> Result<(), Refused> {
        if step.counts().skipped() == 0 && !step.status.is_running() {
            return Ok(());
        }
        let Some((home, _)) = self.home_of(execution, step).await? else {
            let elsewhere = format!(
                "the rejects of {} are in the database that it wrote to; name that with --database-url",
                step.name
            );
            return if step.counts().skipped() == 0 {
                Ok(())
            } else {
                Err(Refused::failed(elsewhere))
            };
        };
        let mut after = 0;
        loop {
            let page = home
                .rejects(&execution.instance.uuid, &step.stored_as(), after, REJECTS_PER_PAGE)
                .await?;
            let Some(last) = page.last() else { return Ok(()) };
            after = last.number;
            for reject in page {
                if !visit(reject)? {
                    return Ok(());
                }
            }
        }
    }
}
