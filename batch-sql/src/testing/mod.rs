//! A kit for testing jobs and steps.

mod conformance;

use crate::{SqlDatabase, Tx, backend::sqlite::DIALECT, session::values};
use batch_core::__private::CrashInjector;
use batch_core::BoxError;
use batch_core::Context;
use batch_core::Failure;
use batch_core::JobDefinition;
use batch_core::Launch;
use batch_core::Launcher;
use batch_core::Reject;
use batch_core::Report;
use batch_core::Resources;
use batch_core::Status;
use batch_core::Step;
use batch_core::Tasklet;
use batch_core::store::MemoryRepository;
use sea_orm::{ConnectionTrait, DbBackend, Statement};
use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

/// Runs jobs with their history in memory, on a throwaway SQLite database and folder, without back-off waits.
pub struct TestKit {
    /// The launcher that runs the jobs. Replace it to give steps resources or settings:
    /// `kit.launcher = kit.launcher.provide(..)`.
    pub launcher: Launcher,
    history: MemoryRepository,
    database: SqlDatabase,
    folder: tempfile::TempDir,
    ignored: Vec<String>,
}

/// The subfolder for the job's files, which keeps them apart from the database's files.
const FILES: &str = "files";

impl TestKit {
    /// Creates a kit with an empty database, folder and history.
    pub async fn new() -> Result<Self, BoxError> {
        let folder = tempfile::tempdir()?;
        fs::create_dir(folder.path().join(FILES))?;
        let database = SqlDatabase::open(
            &format!("sqlite://{}", folder.path().join("test.db").display()),
            "BATCH_",
        )
        .await?;
        let history = MemoryRepository::default();
        let launcher = Launcher::new(history.clone()).database(database.clone()).skip_waits();
        Ok(Self { launcher, history, database, folder, ignored: Vec::new() })
    }

    /// Adds a resource.
    pub fn provide<T: Send + Sync + 'static>(&mut self, resource: T) {
        self.launcher = self.launcher.clone().provide(resource);
    }

    /// A path in the kit's folder, as text for a job's flag.
    pub fn path(&self, name: &str) -> String {
        self.files().join(name).display().to_string()
    }

    /// Writes a file in the kit's folder, and returns its path.
    pub fn file(&self, name: &str, content: impl AsRef<[u8]>) -> Result<String, BoxError> {
        fs::write(self.path(name), content)?;
        Ok(self.path(name))
    }

    /// Starts or resumes a `#[job]`, with its flags as `(name, value)`.
    pub async fn run_job(&self, job: &str, flags: &[(&str, &str)]) -> Result<Report, BoxError> {
        Ok(self.launcher.run(JobDefinition::find(job)?.bind(flags)?).await?)
    }

    /// Runs one step as a job of its own. The report is for [`TestKit::rejects`].
    pub async fn run_step<S: Step>(&self, step: S) -> Result<(S::Output, Report), Failure> {
        let mut output = None;
        let body = async |job: &batch_core::Job| Ok(_ = output.insert(job.run(step).await?));
        let report = self
            .launcher
            .launch(Launch::new(uuid::Uuid::new_v4()), body)
            .await
            .map_err(|error| Failure::of(&error))?;
        match (output, report.execution.failure.clone()) {
            (Some(output), None) => Ok((output, report)),
            (_, failure) => Err(failure.unwrap_or_else(|| Failure::new("the step was stopped"))),
        }
    }

    /// Runs `work` in a transaction, so that you can call a processor, writer or listener directly. The transaction
    /// commits if `work` returns `Ok`.
    pub async fn with_tx<T, E: Into<BoxError>>(
        &self,
        work: impl AsyncFnOnce(&Tx) -> Result<T, E>,
    ) -> Result<T, BoxError> {
        let mut output = None;
        let call = async |_: &Resources, context: &Context<'_>| {
            Ok(_ = output.insert(work(context.get()?).await.map_err(Into::into)?))
        };
        self.run_step(Tasklet::new("test", call).in_transaction(true)).await?;
        Ok(output.ok_or("the transaction was not run")?)
    }

    /// Runs SQL, such as the statements that create and fill tables.
    pub async fn execute(&self, sql: &str) -> Result<(), BoxError> {
        let run = |session: std::sync::Arc<crate::session::Session>| async move {
            crate::session::call_driver!(session, script(sql))
        };
        Ok(self.database.own.run(run).await.map(drop)?)
    }

    /// Each row of a query, with `|` between its values.
    pub async fn rows(&self, sql: &str) -> Result<Vec<String>, BoxError> {
        let rows = self
            .database
            .lookup()
            .query_all_raw(Statement::from_string(DbBackend::Sqlite, sql))
            .await?;
        let text = |row: &sqlx::sqlite::SqliteRow| {
            let value = |index| sqlx::Row::try_get_unchecked::<Option<Vec<u8>>, _>(row, index);
            let values = (0..sqlx::Row::len(row)).map(|index| {
                Ok(value(index)?
                    .map_or("NULL".into(), |bytes| String::from_utf8_lossy(&bytes).into_owned()))
            });
            Ok(values.collect::<Result<Vec<_>, sqlx::Error>>()?.join("|"))
        };
        rows.iter().filter_map(|row| row.try_as_sqlite_row()).map(text).collect()
    }

    /// What the report's steps have skipped, in order.
    pub async fn rejects(&self, report: &Report) -> Result<Vec<Reject>, BoxError> {
        let mut rejects = Vec::new();
        for step in &report.steps {
            let mut pages = self.launcher.rejects(&report.execution, step).await?;
            while let Some(page) = pages.next().await? {
                rejects.extend(page);
            }
        }
        Ok(rejects)
    }

    /// Forgets every instance, so that a job can run again with the same parameters.
    pub fn clear_history(&self) {
        self.history.clear();
    }

    /// Leaves a table, a `table.column` or a file out of [`TestKit::crash_at_every_commit`]'s comparison.
    pub fn ignore(&mut self, name: &str) {
        self.ignored.push(name.to_owned());
    }

    /// Crashes a job just before and just after each of its commits in turn, restarts it, and checks that the tables,
    /// files, rejects and counts equal those of a run without a crash. Returns the number of crashes.
    ///
    /// `prepare` sets up a fresh kit each time, and returns the job's flags.
    pub async fn crash_at_every_commit(
        job: &str,
        prepare: impl AsyncFn(&mut Self) -> Result<Vec<(&'static str, String)>, BoxError>,
    ) -> Result<u64, BoxError> {
        let run = async |injector: CrashInjector| {
            let mut kit = Self::new().await?;
            let flags = prepare(&mut kit).await?;
            let flags: Vec<_> = flags.iter().map(|(name, value)| (*name, value.as_str())).collect();
            let launch = JobDefinition::find(job)?.bind(&flags)?;
            let first =
                kit.launcher.clone().crash_injector(injector.clone()).run(launch.clone()).await;
            let report =
                if injector.has_fired() { kit.launcher.run(launch).await? } else { first? };
            kit.snapshot(&report).await
        };
        let unbroken = run(CrashInjector::at(u64::MAX)).await?;
        for moment in 0.. {
            let injector = CrashInjector::at(moment);
            let restarted = run(injector.clone()).await?;
            if let Some(name) = unbroken
                .keys()
                .chain(restarted.keys())
                .find(|name| unbroken.get(*name) != restarted.get(*name))
            {
                let when = crash_at(moment, &injector);
                return Err(format!(
                    "{name} differs {when}\n  unbroken: {:?}\n  now: {:?}",
                    unbroken.get(name),
                    restarted.get(name)
                )
                .into());
            }
            if !injector.has_fired() {
                return Ok(moment);
            }
        }
        unreachable!("a job has fewer commits than that")
    }

    fn files(&self) -> PathBuf {
        self.folder.path().canonicalize().unwrap_or_default().join(FILES)
    }

    /// Everything that a job leaves behind, by name.
    async fn snapshot(&self, report: &Report) -> Result<BTreeMap<String, Vec<String>>, BoxError> {
        let mut parts = BTreeMap::new();
        let steps = report
            .steps
            .iter()
            .map(|step| (&step.name, step.exit_status(), step.counts().without_retries()));
        parts.insert("the steps".to_owned(), steps.map(|step| format!("{step:?}")).collect());
        let failure = report
            .execution
            .failure
            .iter()
            .filter(|_| report.execution.status != Status::Completed)
            .map(ToString::to_string);
        parts.insert(
            "the exit status".to_owned(),
            failure.chain([report.execution.exit_status.clone()]).collect(),
        );
        parts.insert(
            "the rejects".to_owned(),
            self.rejects(report).await?.iter().map(|reject| format!("{reject:?}")).collect(),
        );

        let is_kept = |name: &str| !self.ignored.iter().any(|ignored| ignored == name);
        let tables = "SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE 'sqlite%' AND name NOT GLOB 'BATCH_*'";
        for table in self.rows(tables).await?.into_iter().filter(|table| is_kept(table)) {
            let names = Statement::from_sql_and_values(
                DbBackend::Sqlite,
                "SELECT name FROM pragma_table_info(?)",
                values![&table],
            );
            let names = self.database.lookup().query_all_raw(names).await?;
            let names = names
                .iter()
                .map(|row| row.try_get_by_index::<String>(0))
                .collect::<Result<Vec<_>, _>>()?;
            let columns: Vec<_> = names
                .iter()
                .filter(|column| is_kept(&format!("{table}.{column}")))
                .map(|column| DIALECT.quoted(column))
                .collect();
            let mut rows = self
                .rows(&format!("SELECT {} FROM {}", columns.join(", "), DIALECT.quoted(&table)))
                .await?;
            rows.sort();
            parts.insert(format!("the table {table}"), rows);
        }
        let mut folders = vec![self.files()];
        while let Some(folder) = folders.pop() {
            for path in fs::read_dir(folder)?.map(|entry| entry.map(|entry| entry.path())) {
                let path = path?;
                let name = path.strip_prefix(self.files()).map(Path::display)?.to_string();
                if path.is_dir() {
                    folders.push(path);
                } else if is_kept(&name) {
                    parts.insert(
                        format!("the file {name}"),
                        vec![fs::read(&path)?.escape_ascii().to_string()],
                    );
                }
            }
        }
        // Each kit has a different folder, so remove the folder's path before snapshots are compared.
        let folder = self.files().display().to_string();
        parts.values_mut().flatten().for_each(|text| *text = text.replace(&folder, ""));
        Ok(parts)
    }
}

fn crash_at(moment: u64, injector: &CrashInjector) -> String {
    let side = if moment.is_multiple_of(2) { "before" } else { "after" };
    match injector.has_fired() {
        true => format!("after a crash just {side} commit {}", moment / 2 + 1),
        false => "in a run without a crash".to_owned(),
    }
}
