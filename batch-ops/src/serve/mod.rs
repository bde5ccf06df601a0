//! The scheduler, the REST API and the dashboard, for `serve` or for a service of your own.

mod api;
pub(crate) mod command;
mod dashboard;
mod guard;
mod problem;
mod scheduler;
mod timetable;

pub use crate::schedule::{Missed, Schedule};
pub use axum;

use crate::{
    prometheus,
    prometheus::{OWN_RECORDER, recorder},
};
use axum::{Router, http::StatusCode, routing::get};
use batch_core::{
    BoxError, JobDefinition, JobHandle, LaunchError, Launcher, Status, fault, store::Trigger,
};
use guard::Tokens;
use metrics_exporter_prometheus::PrometheusHandle;
use problem::Problem;
use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Instant,
};
use timetable::Timetable;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// How many times a run is resumed after its process has died. There is a limit because the run may be what kills the
/// process.
const RESUMES: u32 = 10;

pub(crate) type Hook = Box<dyn Fn(&FailedLaunch) + Send + Sync>;

/// A run that was due and could not start, or that has failed.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FailedLaunch {
    /// The job's name.
    pub job: String,
    /// The schedule's name. `None` if an API request launched the run.
    pub schedule: Option<String>,
    /// The execution's id. `None` if the run could not start.
    pub execution: Option<i64>,
    /// Why the run failed or could not start.
    pub cause: String,
}

/// A builder for the service. The service includes every schedule that `#[job]` declares.
#[must_use]
pub struct Service {
    launcher: Launcher,
    tokens: Tokens,
    schedules: BTreeMap<String, Schedule>,
    most_running: usize,
    on_failure: Option<Hook>,
}

impl Service {
    /// Creates a service whose requests must send `token` as `Authorization: Bearer …`.
    pub fn new(launcher: Launcher, token: impl Into<String>) -> Self {
        let tokens = Tokens { operator: token.into(), reader: None };
        Self { launcher, tokens, schedules: BTreeMap::new(), most_running: 16, on_failure: None }
    }

    /// Adds a second token, which allows only reading.
    pub fn read_token(mut self, token: impl Into<String>) -> Self {
        self.tokens.reader = Some(token.into());
        self
    }

    /// Adds a schedule. If `name` is the job's name, the schedule replaces the one that `#[job]` declares.
    pub fn schedule(mut self, name: impl Into<String>, schedule: Schedule) -> Self {
        self.schedules.insert(name.into(), schedule);
        self
    }

    /// Sets how many jobs run at once; 16 by default. Beyond that, ticks wait and requests are refused.
    pub fn most_running(self, jobs: usize) -> Self {
        Self { most_running: jobs.clamp(1, Semaphore::MAX_PERMITS), ..self }
    }

    /// Calls `hook` when a scheduled run cannot start, and when any run of the service fails. The hook may block.
    pub fn on_failure(self, hook: impl Fn(&FailedLaunch) + Send + Sync + 'static) -> Self {
        Self { on_failure: Some(Box::new(hook)), ..self }
    }

    /// Checks the schedules, and starts the scheduler on the current tokio runtime.
    pub fn start(mut self) -> Result<Running, BoxError> {
        self.tokens.check()?;
        for job in JobDefinition::all()?.into_iter().filter(|job| job.schedule.is_some()) {
            self.schedules
                .entry(job.name.to_owned())
                .or_insert_with(|| Schedule { job: job.name.to_owned(), ..Schedule::default() });
        }
        let timetables = self.schedules.into_iter().map(|(name, schedule)| {
            Timetable::new(&name, schedule).map_err(|why| format!("the schedule {name}: {why}"))
        });
        let shared = Arc::new(Shared {
            timetables: timetables.collect::<Result<_, _>>()?,
            launcher: self.launcher,
            tokens: self.tokens,
            run_permits: Arc::new(Semaphore::new(self.most_running)),
            on_failure: self.on_failure,
            repository_answered: Mutex::new(Instant::now()),
        });
        prometheus::recorder();
        scheduler::start(&shared);
        Ok(Running(shared))
    }
}

/// A service that has started its scheduler.
#[derive(Clone)]
pub struct Running(Arc<Shared>);

impl Running {
    /// The routes: the dashboard at `/`, the API under `/api/batch`, `/metrics` and `/health`. The router can be nested
    /// under any path.
    pub fn router(&self) -> Router {
        let guarded = api::routes().merge(metrics());
        dashboard::routes()
            .merge(api::health())
            .merge(guard::around(guarded, &self.0))
            .layer(axum::middleware::map_response(guard::finish))
            .with_state(self.0.clone())
    }

    /// Stops the scheduler, and stops every job after its current chunk. The next service to start resumes those jobs.
    pub async fn shutdown(&self) {
        self.0.launcher.shutdown().await;
    }
}

struct Shared {
    launcher: Launcher,
    tokens: Tokens,
    timetables: Vec<Timetable>,
    /// Limits how many jobs run at once. Each running job holds one permit.
    run_permits: Arc<Semaphore>,
    on_failure: Option<Hook>,
    repository_answered: Mutex<Instant>,
}

fn trigger(job: &JobDefinition, schedule: Option<&str>) -> Trigger {
    Trigger {
        schedule: schedule.map(str::to_owned),
        resumes_left: if job.restartable { RESUMES } else { 0 },
        is_unattended: false,
    }
}

impl Shared {
    /// Holds the run's permit until the run ends, and calls the failure hook if the run fails.
    fn supervise(
        self: &Arc<Self>,
        handle: JobHandle,
        job: &str,
        schedule: Option<&str>,
        place: OwnedSemaphorePermit,
    ) {
        let (own, job, schedule) = (self.clone(), job.to_owned(), schedule.map(str::to_owned));
        tokio::spawn(async move {
            let execution = Some(handle.execution_id());
            let cause = match handle.wait().await {
                Ok(report)
                    if report.execution.status == Status::Stopped
                        && own.launcher.stopper().is_stopped()
                        && !report.execution.is_awaited =>
                {
                    Some(
                        "it has stopped during a shutdown, and no service will resume it"
                            .to_owned(),
                    )
                }
                Ok(report) => report
                    .execution
                    .failure
                    .filter(|_| report.execution.status == Status::Failed)
                    .map(|failure| failure.to_string()),
                Err(error) => Some(error.to_string()),
            };
            drop(place);
            cause.into_iter().for_each(|cause| {
                own.report_failure(FailedLaunch {
                    job: job.clone(),
                    schedule: schedule.clone(),
                    execution,
                    cause,
                })
            });
        });
    }

    fn cannot_launch(self: &Arc<Self>, job: &str, schedule: Option<&str>, error: &LaunchError) {
        self.report_failure(FailedLaunch {
            job: job.to_owned(),
            schedule: schedule.map(str::to_owned),
            execution: None,
            cause: fault::describe(error),
        });
    }

    fn report_failure(self: &Arc<Self>, failed: FailedLaunch) {
        tracing::error!("{}: {}", failed.job, failed.cause);
        let own = self.clone();
        tokio::task::spawn_blocking(move || own.on_failure.iter().for_each(|hook| hook(&failed)));
    }
}

fn metrics() -> Router<Arc<Shared>> {
    let render = async || {
        recorder()
            .map(PrometheusHandle::render)
            .ok_or(Problem(StatusCode::NOT_FOUND, OWN_RECORDER.to_owned()))
    };
    Router::new().route("/metrics", get(render))
}
