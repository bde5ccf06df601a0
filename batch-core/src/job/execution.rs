//! One execution of a locked instance: its body, its heartbeat, and how it ends.

use super::{
    Fuse, Job, JobError, JobResult, Launch, LaunchError, Launcher, Progress, Report, measure,
    partition::Lease,
};
use crate::{
    BoxError, Failure, Moment, Status,
    engine::catching,
    fault, locked,
    store::{Action, Execution, Instance, Override, Signal, StepRecord},
};
use futures_util::future::LocalBoxFuture;
use hashlink::LinkedHashMap;
use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex},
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
    pub board: Mutex<Board>,
    /// Keeps reports in order, so that an old record never replaces a newer one.
    pub(super) reporting: tokio::sync::Mutex<()>,
    /// Set on a remote worker.
    pub(super) lease: Option<Lease>,
}

#[derive(Default)]
pub struct Board {
    /// The records that the repository has not heard of, by execution and step.
    unreported: LinkedHashMap<(i64, String), StepRecord>,
    pub progress: LinkedHashMap<String, Progress>,
    /// The first failure that fails the job.
    pub failure: Option<Failure>,
    /// The steps whose failure is their outcome.
    pub attempted_in_vain: HashSet<String>,
    /// How many steps have started and have no outcome.
    pub incomplete: usize,
    pub exit_status: Option<String>,
    /// Set once a replay has run its step, after which the body has no more to do.
    pub has_replayed: bool,

    /// For each step with remote partitions, when the operator is to hear that no worker is at work.
    pub advice_due: HashMap<String, Instant>,
}

impl Shared {
    pub(super) fn new(launcher: Launcher, execution: Execution) -> Self {
        let (stop, (running, board, reporting)) = (launcher.stop.child_token(), Default::default());
        Self { launcher, execution, stop, running, board, reporting, lease: None }
    }

    pub fn fail(&self, step: &str, failure: Failure) -> Failure {
        let failure = Failure { step: Some(step.to_owned()), ..failure };
        locked(&self.board).failure.get_or_insert_with(|| failure.clone());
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

    pub fn has_crashed(&self) -> bool {
        self.launcher.fuse.as_ref().is_some_and(Fuse::has_blown)
    }

    pub fn post(&self, record: StepRecord) {
        locked(&self.board).unreported.replace((record.execution, record.name.clone()), record);
    }

    /// Brings the history up to date, and learns whether to stop.
    pub async fn report(&self) -> Result<(), BoxError> {
        if self.has_crashed() {
            return Err("a crash was simulated".into());
        }
        let _in_order = self.reporting.lock().await;
        let unreported = std::mem::take(&mut locked(&self.board).unreported);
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
                locked(&self.board).failure.get_or_insert_with(|| Failure::new(cause));
                self.stop.cancel();
            }
            Err(error) => {
                let unreported = &mut locked(&self.board).unreported;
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
    let earlier = steps_of(&last).await?;
    let mut named = launch.overrides.iter().filter_map(|change| change.action.step());
    if let Some(unknown) = named.find(|step| earlier.iter().all(|known| known.name != *step)) {
        let known: Vec<_> = earlier.iter().map(|step| step.name.as_str()).collect();
        return Err(LaunchError::Usage(format!(
            "no step `{unknown}` has run in this instance, only {}",
            known.join(", ")
        )));
    }
    let redoes = |step: &String| {
        launch.overrides.iter().any(|change| change.action == Action::Redo(step.clone()))
    };
    if let Some(keys) =
        earlier.iter().filter_map(|step| step.partition_of.as_ref()).find(|keys| redoes(keys))
    {
        return Err(LaunchError::Usage(format!(
            "the partitions of {keys} have begun, so other keys would lose or double records; redo each partition, or abandon the instance"
        )));
    }
    let replayed = match &launch.replay {
        Some(replay) => steps_of(&repository.execution(replay.execution).await?).await?,
        None => Vec::new(),
    };

    if !launch.restartable && launcher.closing.is_cancelled() {
        // It would stop at once, and have had its only run.
        return Err(LaunchError::Repository("the launcher is shutting down".into()));
    }
    let mut launch = Launch { trigger: launcher.trigger.clone(), ..launch.clone() };
    launch.overrides.splice(..0, last.iter().flat_map(|last| still_in_force(last, &earlier)));
    let execution = repository.start(instance, &launch).await?;
    launcher.on_start.iter().for_each(|announce| announce(execution.id));
    let span = tracing::info_span!("job", job = instance.job, execution = execution.id);
    let shared = Arc::new(Shared::new(launcher.clone(), execution));
    attend(Job::new(shared, last, earlier, replayed), body).instrument(span).await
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
    let steps = repository.steps(&execution).await?;
    let mut report = Report { execution: ended(execution, status, failure, &steps), steps };
    let own = locked(&shared.board).exit_status.take();
    // The restart tells from the exit status where `job.stop` has stopped it.
    let is_at_gate = status == Status::Stopped && own.is_some();
    report.execution.exit_status = own.unwrap_or(report.execution.exit_status);
    match job.tell(Moment::AfterJob, &report).await {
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

/// The overrides that outlast their execution: a changed parameter, and a redo that has not begun.
fn still_in_force(last: &Execution, steps: &[StepRecord]) -> impl Iterator<Item = Override> {
    let lasts = move |change: &&Override| match &change.action {
        Action::Parameter { .. } => true,
        Action::Redo(name) => {
            steps.iter().any(|step| step.name == *name && step.execution != last.id)
        }
        _ => false,
    };
    last.overrides.iter().filter(lasts).cloned()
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
    let mut board = locked(&shared.board);
    match (board.failure.clone(), returned) {
        (Some(failure), _) | (None, Some(Err(failure))) => {
            board.exit_status = None;
            (Status::Failed, Some(failure))
        }
        (None, Some(Ok(Err(JobError { failure, exit_status })))) => {
            board.exit_status = exit_status;
            (Status::Failed, Some(failure))
        }
        (None, _) if board.has_replayed => (Status::Completed, None),
        (None, Some(Ok(Ok(())))) if shared.execution.replay.is_some() => (
            Status::Failed,
            Some(Failure::new("the job no longer runs the step whose rejects were to be replayed")),
        ),
        (None, Some(Ok(Ok(())))) if board.incomplete == 0 => (Status::Completed, None),
        (None, _) => {
            board.exit_status = job.gate_stopped_at();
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
            let progress: Vec<_> = locked(&shared.board).progress.values().cloned().collect();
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
