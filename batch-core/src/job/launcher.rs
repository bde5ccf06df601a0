use super::{
    Arguments, CrashInjector, Job, JobDefinition, JobResult, Launch, LaunchError, Progress, Report,
    Resources, Settings,
    execution::{self, Body, ended},
    lock_guard::{LockGuard, LockOf},
    partition::Remote,
};
use crate::{
    engine::Throttles,
    fault::BoxError,
    store::{
        Action, Database, Execution, Failure, Instance, Override, Replay, Repository, Status,
        Trigger,
    },
};
use futures_util::future::{FutureExt, LocalBoxFuture};
use std::{collections::BTreeMap, path::Path, sync::Arc};
use tokio::sync::RwLock;
use tokio_util::sync::CancellationToken;

/// Stops all that a [`Launcher`] runs, each step after its current chunk.
#[derive(Clone, Debug)]
pub struct Stopper(CancellationToken);

impl Stopper {
    /// Asks for the stop, and returns at once.
    pub fn stop(&self) {
        self.0.cancel();
    }

    /// Whether that has been asked for.
    pub fn is_stopped(&self) -> bool {
        self.0.is_cancelled()
    }

    /// Waits until it has.
    pub async fn stopped(&self) {
        self.0.cancelled().await;
    }
}

type Watcher = Arc<dyn Fn(&[Progress]) + Send + Sync>;

/// Runs jobs against one repository, on the current tokio runtime.
///
/// It installs no signal handler and no log subscriber.
#[derive(Clone)]
#[must_use]
pub struct Launcher {
    pub(super) repository: Arc<dyn Repository>,
    pub(super) database: Arc<dyn Database>,
    pub(super) named_databases: Arc<BTreeMap<String, Arc<dyn Database>>>,
    pub(super) resources: Resources,
    pub(super) settings: Settings,
    pub(super) remote: Option<Remote>,
    pub(super) throttles: Arc<Throttles>,
    pub(super) trigger: Option<Trigger>,
    pub(super) stop: CancellationToken,
    /// Tells a shutdown from an operator's stop.
    pub(super) closing: CancellationToken,
    pub(super) skips_waits: bool,
    pub(super) injector: Option<CrashInjector>,
    pub(super) watcher: Option<Watcher>,
    pub(super) on_start: Option<Arc<dyn Fn(i64) + Send + Sync>>,
    /// Each execution holds it for reading, so that taking it waits for them all.
    pub(super) executing: Arc<RwLock<()>>,
}

impl Launcher {
    /// Steps read and write the repository's own database.
    pub fn new(repository: impl Repository) -> Self {
        Self {
            database: repository.database(),
            repository: Arc::new(repository),
            named_databases: Arc::default(),
            resources: Resources::default(),
            settings: Settings::default(),
            remote: None,
            throttles: Arc::default(),
            trigger: None,
            stop: CancellationToken::new(),
            closing: CancellationToken::new(),
            skips_waits: false,
            injector: None,
            watcher: None,
            on_start: None,
            executing: Arc::default(),
        }
    }

    /// Gives steps another database to read and write.
    pub fn database(self, database: impl Database) -> Self {
        Self { database: Arc::new(database), ..self }
    }

    /// Adds a database that steps and readers can name.
    pub fn named_database(mut self, name: impl Into<String>, database: impl Database) -> Self {
        Arc::make_mut(&mut self.named_databases).insert(name.into(), Arc::new(database));
        self
    }

    /// Replaces what `#[resource]` arguments are taken from.
    #[doc(hidden)]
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

    /// The options that [`Launcher::settings`] has set, to add more to.
    #[doc(hidden)]
    pub fn settings_so_far(&self) -> &Settings {
        &self.settings
    }

    /// Marks what it launches as a service's, which any replica resumes if it is interrupted.
    #[doc(hidden)]
    pub fn triggered_by(self, trigger: Trigger) -> Self {
        Self { trigger: Some(trigger), ..self }
    }

    /// Retries at once, without backing off. For tests.
    pub fn skip_waits(self) -> Self {
        Self { skips_waits: true, ..self }
    }

    /// Simulates a crash at a commit. For tests.
    #[doc(hidden)]
    pub fn crash_injector(self, injector: CrashInjector) -> Self {
        Self { injector: Some(injector), ..self }
    }

    /// Shows `watcher` the running steps, a few times a second.
    pub fn watch(self, watcher: impl Fn(&[Progress]) + Send + Sync + 'static) -> Self {
        Self { watcher: Some(Arc::new(watcher)), ..self }
    }

    /// A handle that stops this launcher's jobs from any thread.
    pub fn stopper(&self) -> Stopper {
        Stopper(self.stop.clone())
    }

    /// The history, to query.
    pub fn repository(&self) -> &dyn Repository {
        &*self.repository
    }

    /// Starts or resumes an instance of a `#[job]`; [`JobDefinition::bind`] makes the `launch`.
    pub async fn run(&self, launch: Launch) -> Result<Report, LaunchError> {
        let job = JobDefinition::find(&launch.job)?;
        self.launch(launch, async |running| call(job, running).await).await
    }

    /// Resumes an instance of a `#[job]`, with the parameters of its last execution.
    pub async fn restart(
        &self,
        instance: &Instance,
        overrides: Vec<Override>,
    ) -> Result<Report, LaunchError> {
        let job = JobDefinition::find(&instance.job)?;
        let last = self.repository.last_execution(instance).await?;
        let last =
            last.ok_or_else(|| LaunchError::Usage("this instance has never run".to_owned()))?;
        let mut launch = Launch { replay: last.replay, ..job.launch(last.parameters) };
        for change in overrides {
            // A password that is given again changes nothing, and is not recorded.
            if let Action::Parameter { name, text } = &change.action
                && !job.replace(&mut launch.parameters, name, text)?
            {
                continue;
            }
            launch.overrides.push(change);
        }
        launch = Launch {
            replay: launch.replay,
            overrides: launch.overrides,
            ..job.launch(launch.parameters)
        };
        self.execute(instance, &launch, Box::new(|running, _| call(job, running))).await
    }

    /// Runs the records in `file` through a completed step, and resolves the rejects that they repair.
    ///
    /// The replay is an instance of its own. A record whose reject is resolved already is left out.
    pub async fn replay(
        &self,
        of: &Report,
        step: &str,
        file: &Path,
        overrides: Vec<Override>,
    ) -> Result<Report, LaunchError> {
        let refuse = |why: &str| {
            Err(LaunchError::Usage(format!("the rejects of {step} cannot be replayed: {why}")))
        };
        let Some(record) = of.step(step).filter(|record| record.status == Status::Completed) else {
            return refuse("the step has not completed");
        };
        if let Some(replay) = &of.execution.replay {
            return refuse(&format!(
                "they are still rejects of execution {}; replay those",
                replay.execution
            ));
        }
        if record.checkpoint.export.is_none() {
            return refuse("its reader cannot read them back");
        }
        if !record.checkpoint.scans.is_empty() {
            return refuse(
                "its `.scan(..)` has gone on without them, so they would get another state than in their place",
            );
        }
        let replay = Replay {
            execution: of.execution.id,
            instance: of.execution.instance.uuid.clone(),
            step: step.to_owned(),
            stored_as: record.stored_as(),
            file: crate::storage::absolute(file).map_err(BoxError::from)?,
        };
        let (job, parameters) =
            (JobDefinition::find(&of.execution.instance.job)?, of.execution.parameters.clone());
        self.run(Launch {
            again: true,
            restartable: true,
            overrides,
            replay: Some(replay),
            ..job.launch(parameters)
        })
        .await
    }

    /// Starts or resumes an instance of a job that is a closure.
    pub async fn launch(
        &self,
        launch: Launch,
        body: impl AsyncFnOnce(&Job) -> JobResult,
    ) -> Result<Report, LaunchError> {
        self.launch_boxed(launch, Box::new(|job, _| async move { body(job).await }.boxed_local()))
            .await
    }

    /// Neither generic nor `async`, so that users' crates do not compile a launch again.
    fn launch_boxed<'a>(
        &'a self,
        launch: Launch,
        body: Body<'a>,
    ) -> LocalBoxFuture<'a, Result<Report, LaunchError>> {
        Box::pin(async move { self.execute(&self.instance(&launch).await?, &launch, body).await })
    }

    /// Asks an execution to stop in whatever process it runs, and keeps services from resuming it.
    ///
    /// False if it has ended.
    pub async fn request_stop(&self, execution: i64) -> Result<bool, BoxError> {
        self.repository.stop_awaiting(execution).await?;
        self.repository.request_stop(execution).await
    }

    /// Gives up an instance that is not running, so that `again` can start another.
    pub async fn abandon(
        &self,
        instance: &Instance,
        user: &str,
        reason: Option<String>,
    ) -> Result<Option<Execution>, LaunchError> {
        self.with_lock(instance, async |last| {
            let Some(mut last) = last else { return Ok(None) };
            (last.status, last.exit_status) = (Status::Abandoned, Status::Abandoned.exit_status(0));
            last.is_awaited = false;
            last.overrides.push(Override {
                action: Action::Abandon,
                user: user.to_owned(),
                reason,
            });
            self.repository.end(&last).await?;
            Ok(Some(last))
        })
        .await
    }

    /// Locks an unfinished instance, and gives `work` its last execution, which is then not running.
    async fn with_lock<T>(
        &self,
        instance: &Instance,
        work: impl AsyncFnOnce(Option<Execution>) -> Result<T, LaunchError>,
    ) -> Result<T, LaunchError> {
        let held = LockGuard::take(&self.repository, LockOf::Instance(instance.clone())).await?;
        let result = async {
            match self.repository.last_execution(instance).await? {
                None if instance.ending.is_some() => {
                    Err(LaunchError::Pruned(instance.clone().into()))
                }
                Some(last) if last.status == Status::Completed => {
                    Err(LaunchError::AlreadyComplete(last.into()))
                }
                Some(last) if last.status == Status::Abandoned => {
                    Err(LaunchError::Abandoned(last.into()))
                }
                last if held.is_none() => Err(LaunchError::RunningElsewhere(
                    last.filter(|last| last.status.is_running()).map(Box::new),
                )),
                Some(last) if last.status.is_running() => {
                    let failure = Failure::new(format!("{} ended without reporting", last.process));
                    let was_to_go_on = last.is_awaited;
                    let mut dead = ended(last, Status::Failed, Some(failure), &[]);
                    if was_to_go_on {
                        dead.interrupt();
                    }
                    self.repository.end(&dead).await?;
                    work(Some(dead)).await
                }
                last => work(last).await,
            }
        };
        let result = result.await;
        if let Some(held) = held {
            held.release().await;
        }
        result
    }

    async fn execute(
        &self,
        instance: &Instance,
        launch: &Launch,
        body: Body<'_>,
    ) -> Result<Report, LaunchError> {
        let _executing = self.executing.read().await;
        let executed = self.with_lock(instance, async |last| {
            let is_unattended = self.trigger.as_ref().is_some_and(|trigger| trigger.is_unattended);
            if let Some(last) = last
                .as_ref()
                .filter(|last| !launch.restartable || (is_unattended && !last.is_awaited))
            {
                return Err(LaunchError::NotRestartable(last.clone().into()));
            }
            let exclusive = launch.exclusive || last.as_ref().is_some_and(|last| last.is_exclusive);
            let launch = &Launch { exclusive, ..launch.clone() };
            if !exclusive {
                return execution::run(self, instance, launch, last, body).await;
            }
            let held = LockGuard::take(&self.repository, LockOf::Job(instance.job.clone()));
            let Some(held) = held.await? else {
                let running = self
                    .repository
                    .unfinished(&launch.job)
                    .await?
                    .into_iter()
                    .filter(|other| other.status.is_running());
                return Err(LaunchError::RunningElsewhere(
                    running.max_by_key(|other| other.heartbeat).map(Box::new),
                ));
            };
            let result = execution::run(self, instance, launch, last, body).await;
            held.release().await;
            result
        });
        match executed.await {
            Err(error) => Err(self.judge_completed(launch, error).await),
            ran => ran,
        }
    }
}

fn call<'j>(definition: &JobDefinition, job: &'j Job) -> LocalBoxFuture<'j, JobResult> {
    (definition.body)(job, Arguments(&job.shared().arguments))
}
