use super::{Arguments, Job, JobDefinition, JobResult, Resources, Settings, step_run::Shared};
use crate::{
    BoxError, Counts, Failure, Status,
    engine::catching,
    fault, locked,
    store::{Database, Digest, Execution, Instance, Parameter, Repository, StepRecord},
};
use futures_util::future::{FutureExt, LocalBoxFuture};
use serde_json::Value;
use std::{collections::BTreeMap, sync::Arc, time::Duration};
use tokio_util::sync::CancellationToken;

/// How often the history follows the checkpoints, and a stop is noticed.
const HEARTBEAT: Duration = Duration::from_millis(250);

/// A request to start an instance, or to resume it.
#[derive(Clone, Debug)]
pub struct Launch {
    /// The job's name.
    pub job: String,
    /// Its arguments.
    pub parameters: Vec<Parameter>,
    /// Whether to start a new instance if the last one is completed or abandoned.
    pub again: bool,
    /// Whether an unfinished instance may run again.
    pub restartable: bool,
}

impl Launch {
    /// A launch of a restartable job without parameters.
    pub fn new(job: impl Into<String>) -> Self {
        Self { job: job.into(), parameters: Vec::new(), again: false, restartable: true }
    }

    /// Parameters that were left out do not count, so a job can gain optional ones.
    fn identity(&self) -> String {
        let is_given = |value: &Value| {
            !matches!(value, Value::Null | Value::Bool(false))
                && value.as_array().is_none_or(|list| !list.is_empty())
        };
        let identifying = self
            .parameters
            .iter()
            .filter(|parameter| parameter.identifying && is_given(&parameter.value));
        let sorted: BTreeMap<_, _> =
            identifying.map(|parameter| (&parameter.name, &parameter.value)).collect();
        let pairs = sorted.iter().map(|(name, value)| format!("{name}={value}\n"));
        Digest::of(pairs.collect::<String>().as_bytes())
    }
}

/// Why nothing was run.
#[derive(Debug, thiserror::Error)]
pub enum LaunchError {
    /// The job or a parameter is unknown or invalid.
    #[error("{0}")]
    Usage(String),
    /// The instance has completed, in this execution.
    #[error("{} is already complete with these parameters (execution {})", .0.instance.job, .0.id)]
    AlreadyComplete(Box<Execution>),
    /// A live process has the instance.
    #[error("this instance is running elsewhere{}", .0.as_ref().map(|running| format!(": execution {}, {}", running.id, running.process)).unwrap_or_default())]
    RunningElsewhere(Option<Box<Execution>>),
    /// The instance was given up, in this execution.
    #[error("this instance of {} was abandoned (execution {})", .0.instance.job, .0.id)]
    Abandoned(Box<Execution>),
    /// The job may not be resumed after this execution.
    #[error("{} is not restartable, and execution {} did not complete", .0.instance.job, .0.id)]
    NotRestartable(Box<Execution>),
    /// The repository failed.
    #[error("{}", fault::describe(&**.0))]
    Repository(BoxError),
}

impl From<BoxError> for LaunchError {
    fn from(error: BoxError) -> Self {
        Self::Repository(error)
    }
}

/// An execution with its steps. Their counts cover the whole instance up to it.
#[derive(Clone, Debug)]
pub struct Report {
    /// The execution.
    pub execution: Execution,
    /// Its steps, and those that earlier executions ran.
    pub steps: Vec<StepRecord>,
}

/// How far a running step has come.
#[derive(Clone, Debug)]
pub struct Progress {
    /// The step's name.
    pub step: String,
    /// Its counts, over the whole instance.
    pub counts: Counts,
    /// The share of its input that is done, from 0 to 1, if the reader knows.
    pub share_read: Option<f64>,
}

/// Stops all that a [`Launcher`] runs, each step after its current chunk.
#[derive(Clone, Debug)]
pub struct Stopper(CancellationToken);

impl Stopper {
    /// Asks for the stop, and returns at once.
    pub fn stop(&self) {
        self.0.cancel();
    }
}

type Watcher = Arc<dyn Fn(&[Progress]) + Send + Sync>;
type Body<'b> = Box<dyn for<'j> FnOnce(&'j Job, &'j &'b ()) -> LocalBoxFuture<'j, JobResult> + 'b>;

/// Runs jobs against one repository, on the current tokio runtime.
#[derive(Clone)]
#[must_use]
pub struct Launcher {
    pub(super) repository: Arc<dyn Repository>,
    pub(super) database: Arc<dyn Database>,
    pub(super) resources: Resources,
    pub(super) settings: Settings,
    pub(super) stop: CancellationToken,
    pub(super) skips_waits: bool,
    watcher: Option<Watcher>,
}

impl Launcher {
    /// Steps read and write the repository's own database.
    pub fn new(repository: impl Repository) -> Self {
        Self {
            database: repository.database(),
            repository: Arc::new(repository),
            resources: Resources::default(),
            settings: Settings::default(),
            stop: CancellationToken::new(),
            skips_waits: false,
            watcher: None,
        }
    }

    /// Gives steps another database to read and write.
    pub fn database(self, database: impl Database) -> Self {
        Self { database: Arc::new(database), ..self }
    }

    /// Replaces what `#[resource]` arguments are taken from.
    pub fn resources(self, resources: Resources) -> Self {
        Self { resources, ..self }
    }

    /// Adds a resource.
    pub fn provide<T: Send + Sync + 'static>(mut self, resource: T) -> Self {
        self.resources.provide(resource);
        self
    }

    /// Overrides options of steps.
    pub fn settings(self, settings: Settings) -> Self {
        Self { settings, ..self }
    }

    /// Retries at once, without backing off. For tests.
    pub fn skip_waits(self) -> Self {
        Self { skips_waits: true, ..self }
    }

    /// Shows `watcher` the running steps, a few times a second.
    pub fn watch(self, watcher: impl Fn(&[Progress]) + Send + Sync + 'static) -> Self {
        Self { watcher: Some(Arc::new(watcher)), ..self }
    }

    /// A handle that stops this launcher's jobs from any thread.
    pub fn stopper(&self) -> Stopper {
        Stopper(self.stop.clone())
    }

    /// Starts or resumes an instance of a `#[job]`; [`JobDefinition::bind`] makes the `launch`.
    pub async fn run(&self, launch: Launch) -> Result<Report, LaunchError> {
        let job = JobDefinition::find(&launch.job)?;
        self.launch(launch, async |running| call(job, running).await).await
    }

    /// Resumes the instance of an execution of a `#[job]`, with that execution's parameters.
    pub async fn restart(&self, execution: &Execution) -> Result<Report, LaunchError> {
        let job = JobDefinition::find(&execution.instance.job)?;
        let parameters = execution.parameters.clone();
        let launch = Launch { parameters, restartable: job.restartable, ..Launch::new(job.name) };
        self.execute(&execution.instance, &launch, Box::new(|running, _| call(job, running))).await
    }

    /// Starts or resumes an instance of a job that is a closure.
    pub async fn launch(
        &self,
        launch: Launch,
        body: impl AsyncFnOnce(&Job) -> JobResult,
    ) -> Result<Report, LaunchError> {
        let instance = self.instance(&launch).await?;
        self.execute(
            &instance,
            &launch,
            Box::new(|job, _| async move { body(job).await }.boxed_local()),
        )
        .await
    }

    /// Gives up an instance that is not running, so that `again` can start another.
    pub async fn abandon(&self, instance: &Instance) -> Result<Option<Execution>, LaunchError> {
        self.with_lock(instance, async |last| {
            let Some(last) = last else { return Ok(None) };
            let status = Status::Abandoned;
            let abandoned = Execution { status, exit_status: status.exit_status(0), ..last };
            self.repository.end(&abandoned).await?;
            Ok(Some(abandoned))
        })
        .await
    }

    async fn instance(&self, launch: &Launch) -> Result<Instance, BoxError> {
        let identity = launch.identity();
        let newest = self.repository.instance(&launch.job, &identity, 0).await?;
        if launch.again
            && self
                .repository
                .last_execution(&newest)
                .await?
                .is_some_and(|last| last.status.is_final())
        {
            return self.repository.instance(&launch.job, &identity, newest.generation + 1).await;
        }
        Ok(newest)
    }

    /// Locks an unfinished instance, and gives `work` its last execution, which is then not running.
    async fn with_lock<T>(
        &self,
        instance: &Instance,
        work: impl AsyncFnOnce(Option<Execution>) -> Result<T, LaunchError>,
    ) -> Result<T, LaunchError> {
        let is_locked = self.repository.lock(instance).await?;
        let result = async {
            match self.repository.last_execution(instance).await? {
                Some(last) if last.status == Status::Completed => {
                    Err(LaunchError::AlreadyComplete(last.into()))
                }
                Some(last) if last.status == Status::Abandoned => {
                    Err(LaunchError::Abandoned(last.into()))
                }
                last if !is_locked => Err(LaunchError::RunningElsewhere(
                    last.filter(|last| last.status.is_running()).map(Box::new),
                )),
                Some(last) if last.status.is_running() => {
                    let failure = Failure::new(format!("{} ended without reporting", last.process));
                    let dead = ended(last, Status::Failed, Some(failure), &[]);
                    self.repository.end(&dead).await?;
                    work(Some(dead)).await
                }
                last => work(last).await,
            }
        };
        let result = result.await;
        if is_locked {
            self.repository.unlock(instance).await;
        }
        result
    }

    async fn execute(
        &self,
        instance: &Instance,
        launch: &Launch,
        body: Body<'_>,
    ) -> Result<Report, LaunchError> {
        self.with_lock(instance, async |last| {
            let earlier = match last {
                Some(last) if !launch.restartable => {
                    return Err(LaunchError::NotRestartable(last.into()));
                }
                Some(last) => self.repository.steps(&last).await?,
                None => Vec::new(),
            };
            let execution = self.repository.start(instance, &launch.parameters).await?;
            let shared = Arc::new(Shared::new(self.clone(), execution.clone()));
            let finished = CancellationToken::new();
            let heartbeat = tokio::spawn(beat(shared.clone(), finished.clone()));
            let end_heartbeat = finished.drop_guard();
            let (status, failure) = run_body(&Job::new(shared.clone(), earlier), body).await;
            drop(end_heartbeat);
            heartbeat.await.ok();

            shared.report().await?;
            let steps = self.repository.steps(&execution).await?;
            let execution = ended(execution, status, failure, &steps);
            self.repository.end(&execution).await?;
            Ok(Report { execution, steps })
        })
        .await
    }
}

fn call<'j>(definition: &JobDefinition, job: &'j Job) -> LocalBoxFuture<'j, JobResult> {
    (definition.body)(job, Arguments(&job.shared.execution.parameters))
}

fn ended(
    execution: Execution,
    status: Status,
    failure: Option<Failure>,
    steps: &[StepRecord],
) -> Execution {
    let exit_status =
        status.exit_status(steps.iter().map(|step| step.checkpoint.counts.skipped()).sum());
    Execution { status, exit_status, failure, ended: Some(chrono::Utc::now()), ..execution }
}

async fn run_body(job: &Job, body: Body<'_>) -> (Status, Option<Failure>) {
    let shared = &job.shared;
    let stopped = async {
        job.stopped.notified().await;
        // Steps that run beside the one that stopped get to finish their chunk or call.
        shared.stop.cancel();
        drop(shared.running.write().await);
    };
    let returned = tokio::select! {
        biased;
        result = catching(async { body(job, &&()).await }) => Some(result),
        () = stopped => None,
    };
    drop(shared.running.write().await);
    let board = locked(&shared.board);
    match (board.failure.clone(), returned) {
        (Some(failure), _) | (None, Some(Err(failure) | Ok(Err(super::JobError(failure))))) => {
            (Status::Failed, Some(failure))
        }
        (None, Some(Ok(Ok(())))) if board.incomplete == 0 => (Status::Completed, None),
        (None, _) => (Status::Stopped, None),
    }
}

async fn beat(shared: Arc<Shared>, finished: CancellationToken) {
    while finished.run_until_cancelled(tokio::time::sleep(HEARTBEAT)).await.is_some() {
        if let Some(watcher) = &shared.launcher.watcher {
            let progress: Vec<_> = locked(&shared.board).progress.values().cloned().collect();
            watcher(&progress);
        }
        // The next beat sends it again, and checkpoints do not depend on it.
        if let Err(error) = shared.report().await {
            tracing::warn!("cannot update the history: {}", fault::describe(&*error));
        }
    }
}
