#[macro_use]
mod database;
mod files;
pub mod http;
#[cfg(feature = "kafka")]
pub mod kafka;
mod script;
mod server;

pub use batch::{
    __private::{Handle, Settings, store::Remedy},
    Context, JobDefinition, Launch, LaunchError, Launcher, Phase, Position, Report, SqlRepository,
    Status, Step,
    prelude::*,
    store::Repository,
};
pub use database::Db;
pub use files::*;
pub use script::*;
pub use server::OwnServer;

/// The table `items (id)`.
pub mod item {
    use batch::entity::prelude::*;

    #[derive(Clone, Debug, PartialEq, DeriveEntityModel, serde::Serialize, serde::Deserialize)]
    #[sea_orm(table_name = "items")]
    pub struct Model {
        #[sea_orm(primary_key, auto_increment = false)]
        pub id: i64,
    }

    #[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
    pub enum Relation {}

    impl ActiveModelBehavior for ActiveModel {}
}

pub fn to_item(id: &i64) -> Result<item::Model, std::convert::Infallible> {
    Ok(item::Model { id: *id })
}

pub async fn add_row(tx: &Tx, table: &str, id: i64) -> Result<(), DbErr> {
    tx.execute_unprepared(&format!("INSERT INTO {table} (id) VALUES ({id})")).await.map(drop)
}

impl Db {
    pub async fn launcher(&self) -> Launcher {
        Launcher::new(SqlRepository::open(&self.url, "BATCH_").await.unwrap()).skip_waits()
    }

    /// Creates tables of one column, `id`, with no key.
    pub async fn create(&self, tables: &[&str]) {
        for table in tables {
            self.execute(&format!("CREATE TABLE {table} (id bigint)")).await;
        }
    }

    pub async fn ids(&self, table: &str) -> Vec<i64> {
        self.column(&format!("SELECT id FROM {table} ORDER BY id")).await
    }

    /// Starts or resumes a job of this one step.
    pub async fn run(&self, script: &Script, step: impl Step) -> Ran {
        run_with(self.launcher().await.provide(script.clone()), step).await
    }

    pub async fn rejects(&self, ran: &Ran) -> Vec<Reject> {
        let database = SqlRepository::open(&self.url, "BATCH_").await.unwrap().database();
        database
            .rejects(&ran.0.execution.instance.uuid, &ran.0.steps[0].name, 0, u32::MAX)
            .await
            .unwrap()
    }

    /// Each reject's record number and phase.
    pub async fn skipped(&self, ran: &Ran) -> Vec<(u64, Phase)> {
        self.rejects(ran).await.iter().map(|reject| (reject.number, reject.phase)).collect()
    }
}

pub async fn run_with(launcher: Launcher, step: impl Step) -> Ran {
    let report =
        launcher.launch(Launch::new("test"), async |job| Ok(job.run(step).await.map(drop)?));
    Ran(report.await.unwrap())
}

/// One of the instances of the job `test`.
pub fn instance(number: i64) -> Launch {
    let (name, type_name) = ("number".to_owned(), "i64".to_owned());
    let mut launch = Launch::new("test");
    launch.parameters.push(batch::store::Parameter {
        name,
        type_name,
        value: number.into(),
        identifying: true,
        rehearses: false,
    });
    launch
}

pub async fn run_job(
    launcher: &Launcher,
    name: &str,
    flags: &[(&str, &str)],
) -> Result<Ran, LaunchError> {
    launcher.run(JobDefinition::find(name)?.bind(flags)?).await.map(Ran)
}

pub async fn launch(db: &Db, script: &Script, body: impl AsyncFnOnce(&Job) -> JobResult) -> Ran {
    Ran(db
        .launcher()
        .await
        .provide(script.clone())
        .launch(Launch::new("test"), body)
        .await
        .unwrap())
}

pub fn settings(assignments: &[&str]) -> Settings {
    let mut settings = Settings::default();
    assignments.iter().for_each(|assignment| _ = settings.set(assignment).unwrap());
    settings
}

#[derive(Debug)]
pub struct Ran(pub Report);

impl Ran {
    pub fn counts(&self) -> Counts {
        self.0.steps[0].checkpoint.counts
    }

    #[track_caller]
    pub fn completed(self) -> Self {
        assert_eq!(
            (self.0.execution.status, &self.0.execution.failure),
            (Status::Completed, &None)
        );
        self
    }

    /// Checks that it failed, with a message that has all of `words`.
    #[track_caller]
    pub fn failed(self, words: &[&str]) -> Self {
        assert!(!words.is_empty(), "name the cause, or any failure would pass");
        assert_eq!(self.0.execution.status, Status::Failed);
        let message = self.0.execution.failure.as_ref().unwrap().to_string();
        assert!(
            words.iter().all(|word| message.contains(word)),
            "expected {words:?} in: {message}"
        );
        self
    }

    #[track_caller]
    pub fn refused(self, words: &[&str]) -> Self {
        let failed = self.failed(words);
        assert!(failed.0.execution.failure.as_ref().unwrap().is_refusal(), "{failed:?}");
        failed
    }

    pub fn remedy(&self) -> Remedy {
        self.0.execution.failure.clone().unwrap().remedy
    }
}
