//! One execution of a locked instance: its body, its heartbeat, and how it ends.

use super::{
    Job, JobError, JobResult, Launch, LaunchError, Launcher, Report,
    instance_lock::ended,
    measure, overrides,
    shared::{Shared, run_heartbeat},
    step_run::overlap,
};
use crate::{
    mutex::locked,
    pipeline::Moment,
    store::{Execution, Failure, Instance, Status, catching},
};
use futures_util::future::LocalBoxFuture;
use std::{sync::Arc, time::Duration};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

/// How often the history is updated from the checkpoints, and how often a stop request is looked for.
const HEARTBEAT: Duration = Duration::from_millis(250);

/// A job's body. The second argument only tells the compiler that what the body borrows outlives the job.
pub type Body<'b> =
    Box<dyn for<'j> FnOnce(&'j Job, &'j &'b ()) -> LocalBoxFuture<'j, JobResult> + 'b>;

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
        // The execution would stop at once, and a job that is not restartable would have used up its only run.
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
    let mut report = run_and_record(Job::new(shared, last, earlier, replayed, touched), body)
        .instrument(span)
        .await?;
    // If an interrupted step has not run again, its record in the history is still behind its checkpoint.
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
async fn run_and_record(job: Job, body: Body<'_>) -> Result<Report, LaunchError> {
    let (shared, execution) = (job.shared().clone(), job.shared().execution.clone());
    let repository = &shared.launcher.repository;
    measure::job_started(&execution);
    let finished = CancellationToken::new();
    let heartbeat =
        tokio::spawn(run_heartbeat(shared.clone(), finished.clone(), HEARTBEAT).in_current_span());
    let end_heartbeat = finished.drop_guard();

    let (status, failure) = run_body(&job, body).await;

    shared.report().await?;
    if status == Status::Completed {
        overlap::remember_half_loaded(&shared).await?;
    }
    let steps = repository.steps(&execution).await?;
    let mut report = Report { execution: ended(execution, status, failure, &steps), steps };
    let own = locked(&shared.state).exit_status.take();
    // A restart uses this exit status to find the `job.stop` that stopped the job, so a listener must not replace it.
    let is_at_stop = status == Status::Stopped && own.is_some();
    report.execution.exit_status = own.unwrap_or(report.execution.exit_status);
    match job.notify(Moment::AfterJob, &report).await {
        Ok(Some(own)) if !is_at_stop => report.execution.exit_status = own.0,
        Ok(_) => {}
        Err(failure) => {
            let failure = report.execution.failure.take().or(Some(failure));
            report.execution = ended(report.execution, Status::Failed, failure, &[]);
        }
    }
    if report.execution.status == Status::Stopped
        && !is_at_stop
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

async fn run_body(job: &Job, body: Body<'_>) -> (Status, Option<Failure>) {
    let shared = job.shared();
    let halted = async {
        job.halted().await;
        // Steps that run concurrently with the stopped step may finish their current chunk or call.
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
            state.exit_status = job.stop_status();
            (Status::Stopped, None)
        }
    }
}
