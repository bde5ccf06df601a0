//! One execution of a locked instance: its body, its heartbeat, and how it ends.

use super::{
    CrashInjector, InstanceData, Job, JobError, JobResult, Launch, LaunchError, Launcher, Progress,
    Report, data, lock_guard::LockGuard, measure, overrides, partition::Lease, step_run::overlap,
};
use crate::{
    fault::{self, BoxError},
    mutex::locked,
    passwords::Passwords,
    pipeline::{Moment, StepScope},
    store::{Execution, Failure, Instance, Parameter, Signal, Status, StepRecord, catching},
};
use futures_util::future::LocalBoxFuture;
use hashlink::LinkedHashMap;
use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex, Weak},
    time::{Duration, Instant},
};
use tokio::sync::RwLock;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

/// How often the history follows the checkpoints, and a stop is noticed.
const HEARTBEAT: Duration = Duration::from_millis(250);

/// The second argument only says that what the body borrows outlives the job.
pub type Body<'b> =
    Box<dyn for<'j> FnOnce(&'j Job, &'j &'b ()) -> LocalBoxFuture<'j, JobResult> + 'b>;

/// What an execution's body, steps and heartbeat share.
pub struct Shared {
    pub launcher: Launcher,
    pub execution: Execution,
    pub stop: CancellationToken,
    /// Each running step holds it for reading, so that taking it waits for them all.
    pub running: Arc<RwLock<()>>,
    pub state: Mutex<ExecutionState>,
    /// Keeps reports in order, so that an old record never replaces a newer one.
    pub(super) reporting: tokio::sync::Mutex<()>,
    /// Set on a remote worker.
    pub(super) lease: Option<Lease>,
    /// The execution's parameters, with their passwords.
    pub(super) arguments: Vec<Parameter>,
    pub(super) passwords: Passwords,
    pub data: Arc<InstanceData>,
    /// The locks on the inputs that its steps are loading, which its other steps may share.
    pub(super) input_locks: tokio::sync::Mutex<HashMap<String, Weak<LockGuard>>>,
}

#[derive(Default)]
pub struct ExecutionState {
    /// The records that the repository has not heard of, by execution and step.
    unreported: LinkedHashMap<(i64, String), StepRecord>,
    pub progress: LinkedHashMap<String, Progress>,
    /// The first failure that fails the job.
    pub failure: Option<Failure>,
    /// The steps whose failure is their outcome.
    pub attempted_in_vain: HashSet<String>,
    /// Those that have an outcome, and have written only a part of their input.
    pub half_loaded: Vec<StepRecord>,
    /// How many steps have started and have no outcome.
    pub incomplete: usize,
    pub exit_status: Option<String>,
    /// Set once a replay has run its step, after which the body has no more to do.
    pub has_replayed: bool,

    /// For each step with remote partitions, when the operator is to hear that no worker is at work.
    pub advice_due: HashMap<String, Instant>,
}

impl Shared {
    pub(super) fn new(launcher: Launcher, execution: Execution, passwords: Passwords) -> Self {
        let (stop, (running, state, reporting)) = (launcher.stop.child_token(), Default::default());
        let with_password =
            |own: &Parameter| Parameter { value: passwords.restore(&own.value), ..own.clone() };
        let (arguments, data) = (
            execution.parameters.iter().map(with_password).collect(),
            InstanceData::of(&execution).into(),
        );
        Self {
            launcher,
            execution,
            stop,
            running,
            state,
            reporting,
            lease: None,
            arguments,
            passwords,
            data,
            input_locks: Default::default(),
        }
    }

    pub fn fail(&self, step: &str, failure: Failure) -> Failure {
        let failure = Failure { step: Some(step.to_owned()), ..failure };
        locked(&self.state).failure.get_or_insert_with(|| failure.clone());
        failure
    }

    /// The last execution of each of the job's other unfinished instances. Rehearsals load nothing.
    pub async fn other_unfinished(&self) -> Result<Vec<Execution>, BoxError> {
        let (own, mut others) = (
            &self.execution,
            self.launcher.repository.unfinished(&self.execution.instance.job).await?,
        );
        others.retain(|other| {
            other.instance.id != own.instance.id && !other.is_rehearsal() && !own.is_rehearsal()
        });
        Ok(others)
    }

    /// The scope outside any step, with the settings of the step that has this name in the code.
    pub(super) fn scope(&self, name_in_code: &str) -> StepScope {
        let Self { launcher, execution, .. } = self;
        StepScope {
            step: String::new(),
            stored_as: String::new(),
            instance: execution.instance.uuid.clone(),
            execution: execution.id,
            partition_of: None,
            database: launcher.database.clone(),
            named_databases: launcher.named_databases.clone(),
            repository: launcher.repository.database(),
            settings: launcher.settings.of(name_in_code).of_stages,
            replay: None,
            data: self.data.clone(),
            was_interrupted: false,
            accepts_changed_query: false,
            stop: self.stop.child_token(),
            skips_waits: launcher.skips_waits,
        }
    }

    /// Adds what a step with an outcome has touched to what the steps after it are held to.
    pub(super) async fn note_outcome(&self, step: &StepRecord) -> Result<(), BoxError> {
        let files =
            data::files_of(&self.execution.instance.uuid, step, &self.launcher.databases()).await?;
        let mut so_far = locked(&self.data.so_far);
        so_far.add(&step.name, files);
        step.checkpoint
            .query
            .iter()
            .for_each(|query| so_far.add_database(&step.name, &query.database));
        if step.status != Status::Completed && step.counts().written > 0 {
            locked(&self.state).half_loaded.push(step.clone());
        }
        Ok(())
    }

    pub fn has_crashed(&self) -> bool {
        self.launcher.injector.as_ref().is_some_and(CrashInjector::has_fired)
    }

    pub fn post(&self, record: StepRecord) {
        locked(&self.state).unreported.replace((record.execution, record.name.clone()), record);
    }

    /// Brings the history up to date, and learns whether to stop.
    pub async fn report(&self) -> Result<(), BoxError> {
        if self.has_crashed() {
            return Err("a crash was simulated".into());
        }
        let _in_order = self.reporting.lock().await;
        let unreported = std::mem::take(&mut locked(&self.state).unreported);
        let records: Vec<_> = unreported.into_iter().map(|(_, record)| record).collect();
        let signal = match &self.lease {
            Some(lease) => lease.report(self, &records).await,
            None => self.launcher.repository.heartbeat(self.execution.id, &records).await,
        };
        match signal {
            Ok(Signal::Continue) => {}
            Ok(Signal::Stop) => self.stop.cancel(),
            Ok(Signal::Superseded) => {
                let cause = "another process took this execution for dead, and has taken over";
                locked(&self.state).failure.get_or_insert_with(|| Failure::new(cause));
                self.stop.cancel();
            }
            Err(error) => {
                let unreported = &mut locked(&self.state).unreported;
                for record in records {
                    unreported.entry((record.execution, record.name.clone())).or_insert(record);
                }
                return Err(error);
            }
        }
        Ok(())
    }
}

pub async fn run(
    launcher: &Launcher,
    instance: &Instance,
    launch: &Launch,
    last: Option<Execution>,
    body: Body<'_>,
) -> Result<Report, LaunchError> {
    let repository = &launcher.repository;
    let steps_of = async |execution: &Option<Execution>| match execution {
        Some(execution) => repository.steps(execution).await,
        None => Ok(Vec::new()),
    };
    let earlier = launcher.with_checkpoints(instance, steps_of(&last).await?).await?;
    let passwords = overrides::passwords_for(&launch.parameters).map_err(LaunchError::Usage)?;
    let mut launch = Launch {
        trigger: launcher.trigger.clone(),
        parameters: overrides::as_stored(&launch.parameters),
        overrides: overrides::settle(&launch.overrides, last.as_ref(), &earlier)?,
        ..launch.clone()
    };
    if let Some(last) = &last {
        launcher.refuse_other_input(&launch, last, &earlier).await?;
    }
    let replayed = match &launch.replay {
        Some(replay) => steps_of(&repository.execution(replay.execution).await?).await?,
        None => Vec::new(),
    };

    if !launch.restartable && launcher.closing.is_cancelled() {
        // It would stop at once, and have had its only run.
        return Err(LaunchError::Repository("the launcher is shutting down".into()));
    }
    launch.further_identity = launcher.further_identity(instance, &launch, last.as_ref()).await?;
    let redone = overrides::redone(&launch.overrides);
    let kept: Vec<_> =
        earlier.iter().filter(|step| !redone.contains(&step.name)).cloned().collect();
    let elsewhere = launcher.work_elsewhere(instance, &kept).await?;
    let touched = if elsewhere.is_none() {
        launcher.data_of(instance, &kept).await?
    } else {
        Default::default()
    };

    let (execution, is_restart) = (repository.start(instance, &launch).await?, last.is_some());
    launcher.on_start.iter().for_each(|announce| announce(execution.id));
    let span = tracing::info_span!("job", job = instance.job, execution = execution.id);
    let shared = Arc::new(Shared::new(launcher.clone(), execution, passwords));
    let body: Body<'_> = match elsewhere {
        Some(refusal) => Box::new(|_, _| Box::pin(async { Err(refusal.into()) })),
        None => body,
    };
    let interrupted: Vec<_> =
        earlier.iter().filter(|step| step.was_interrupted()).cloned().collect();
    let mut report =
        attend(Job::new(shared, last, earlier, replayed, touched), body).instrument(span).await?;
    // A step that has not run again is still behind its checkpoint in the history.
    for step in report.steps.iter_mut().filter(|step| step.was_interrupted()) {
        if let Some(known) = interrupted.iter().find(|known| known.name == step.name) {
            step.checkpoint.clone_from(&known.checkpoint);
        }
    }
    // A path that was refused has not been loaded, so a `run` with it must not find this instance.
    if let Some((identity, _)) = &launch.further_identity
        && is_restart
        && report.execution.failure.as_ref().is_some_and(Failure::is_refusal)
        && report
            .steps
            .iter()
            .all(|step| step.execution != report.execution.id || *step.counts() == step.earlier)
    {
        repository.forget_identity(instance, identity).await?;
    }
    Ok(report)
}

/// Runs the body of an execution that has started, and records its end.
async fn attend(job: Job, body: Body<'_>) -> Result<Report, LaunchError> {
    let (shared, execution) = (job.shared().clone(), job.shared().execution.clone());
    let repository = &shared.launcher.repository;
    measure::job_started(&execution);
    let finished = CancellationToken::new();
    let heartbeat =
        tokio::spawn(beat(shared.clone(), finished.clone(), HEARTBEAT).in_current_span());
    let end_heartbeat = finished.drop_guard();

    let (status, failure) = run_body(&job, body).await;

    shared.report().await?;
    if status == Status::Completed {
        overlap::remember_half_loaded(&shared).await?;
    }
    let steps = repository.steps(&execution).await?;
    let mut report = Report { execution: ended(execution, status, failure, &steps), steps };
    let own = locked(&shared.state).exit_status.take();
    // The restart tells from the exit status where `job.stop` has stopped it.
    let is_at_gate = status == Status::Stopped && own.is_some();
    report.execution.exit_status = own.unwrap_or(report.execution.exit_status);
    match job.notify(Moment::AfterJob, &report).await {
        Ok(Some(own)) if !is_at_gate => report.execution.exit_status = own.0,
        Ok(_) => {}
        Err(failure) => {
            let failure = report.execution.failure.take().or(Some(failure));
            report.execution = ended(report.execution, Status::Failed, failure, &[]);
        }
    }
    if report.execution.status == Status::Stopped
        && !is_at_gate
        && shared.launcher.closing.is_cancelled()
        && repository.execution(report.execution.id).await?.is_some_and(|stored| stored.is_awaited)
    {
        report.execution.interrupt();
    }
    drop(end_heartbeat);
    heartbeat.await.ok();
    repository.end(&report.execution).await?;
    measure::job_ended(&report.execution);
    Ok(report)
}

pub fn ended(
    execution: Execution,
    status: Status,
    failure: Option<Failure>,
    steps: &[StepRecord],
) -> Execution {
    let exit_status = match steps.iter().any(|step| step.status == Status::Abandoned) {
        true if status == Status::Completed => "COMPLETED WITH STEPS PASSED".to_owned(),
        _ => status.exit_status(steps.iter().map(|step| step.counts().skipped()).sum()),
    };
    Execution {
        status,
        exit_status,
        failure,
        ended: Some(chrono::Utc::now()),
        is_awaited: false,
        ..execution
    }
}

async fn run_body(job: &Job, body: Body<'_>) -> (Status, Option<Failure>) {
    let shared = job.shared();
    let halted = async {
        job.halted().await;
        // Steps that run beside the one that stopped get to finish their chunk or call.
        shared.stop.cancel();
        drop(shared.running.write().await);
    };
    let returned = tokio::select! {
        biased;
        result = catching(async { body(job, &&()).await }) => Some(result),
        () = halted => None,
    };
    drop(shared.running.write().await);
    if matches!(returned, Some(Ok(Ok(())))) {
        job.settle_left_behind();
    }
    let mut state = locked(&shared.state);
    match (state.failure.clone(), returned) {
        (Some(failure), _) | (None, Some(Err(failure))) => {
            state.exit_status = None;
            (Status::Failed, Some(failure))
        }
        (None, Some(Ok(Err(JobError { failure, exit_status })))) => {
            state.exit_status = exit_status;
            (Status::Failed, Some(failure))
        }
        (None, _) if state.has_replayed => (Status::Completed, None),
        (None, Some(Ok(Ok(())))) if shared.execution.replay.is_some() => (
            Status::Failed,
            Some(Failure::new("the job no longer runs the step whose rejects were to be replayed")),
        ),
        (None, Some(Ok(Ok(())))) if state.incomplete == 0 => (Status::Completed, None),
        (None, _) => {
            state.exit_status = job.gate_stopped_at();
            (Status::Stopped, None)
        }
    }
}

pub async fn beat(shared: Arc<Shared>, finished: CancellationToken, every: Duration) {
    let tick = async || finished.run_until_cancelled(tokio::time::sleep(every)).await.is_some();
    let watching = async {
        while let Some(watcher) = &shared.launcher.watcher
            && tick().await
        {
            let progress: Vec<_> = locked(&shared.state).progress.values().cloned().collect();
            watcher(&progress);
        }
    };
    let reporting = async {
        while tick().await {
            // The next beat sends it again, and checkpoints do not depend on it.
            if let Err(error) = shared.report().await {
                tracing::warn!("cannot update the history: {}", fault::describe(&*error));
            }
        }
    };
    tokio::join!(watching, reporting);
}
