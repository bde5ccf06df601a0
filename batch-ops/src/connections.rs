//! The repository and the database that a command works on.

use crate::exit::Refused;
use batch_core::{
    BoxError, Launcher, Reject, Report,
    store::{Database, Execution, Repository, StepRecord},
};
use batch_sql::{SqlDatabase, SqlRepository};

pub struct Places {
    pub database: String,
    pub repository: String,
    pub prefix: String,
}

pub struct Connections {
    pub repository: SqlRepository,
    /// `None` if it is the repository's.
    pub separate_database: Option<SqlDatabase>,
}

impl Connections {
    pub async fn open(places: &Places) -> Result<Self, BoxError> {
        let repository = SqlRepository::open(&places.repository, &places.prefix).await?;
        let mut separate_database = None;
        if places.database != places.repository {
            separate_database = Some(SqlDatabase::open(&places.database, &places.prefix).await?);
        }
        Ok(Self { repository, separate_database })
    }

    pub fn launcher(&self) -> Launcher {
        let launcher = Launcher::new(self.repository.clone());
        match &self.separate_database {
            Some(database) => launcher.database(database.clone()),
            None => launcher,
        }
    }

    pub async fn close(&self) {
        for database in self.databases() {
            database.close().await;
        }
    }

    fn databases(&self) -> impl Iterator<Item = &SqlDatabase> {
        self.separate_database.iter().chain([self.repository.sql_database()])
    }

    pub async fn execution(&self, id: i64) -> Result<Execution, Refused> {
        let missing = || {
            let repository = self.repository.sql_database().url();
            Refused::usage(format!(
                "there is no execution {id} in {repository}; `history` lists those that are"
            ))
        };
        self.repository.execution(id).await?.ok_or_else(missing)
    }

    /// The history lags behind a step that is running or was killed, so its checkpoint is asked.
    pub async fn report(&self, execution: Execution) -> Result<Report, BoxError> {
        let mut steps = self.repository.steps(&execution).await?;
        for step in steps.iter_mut().filter(|step| step.status.is_running()) {
            for database in self.databases() {
                if let Some(checkpoint) =
                    database.checkpoint(&execution.instance.uuid, &step.name).await?
                {
                    step.checkpoint = checkpoint;
                }
            }
        }
        Ok(Report { execution, steps })
    }

    /// A page of a step's rejects, from whichever database has its checkpoint.
    pub async fn rejects(
        &self,
        execution: &Execution,
        step: &StepRecord,
        after: u64,
        limit: u32,
    ) -> Result<Vec<Reject>, BoxError> {
        let (instance, name) = (&execution.instance.uuid, &step.name);
        for database in self.databases() {
            if database.checkpoint(instance, name).await?.is_some() {
                return database.rejects(instance, name, after, limit).await;
            }
        }
        match step.checkpoint.counts.skipped() {
            0 => Ok(Vec::new()),
            _ => Err(format!("the rejects of {name} are in the database that it wrote to; name that with --database-url").into()),
        }
    }
}
