//! Hands a partition to a worker, and keeps its history.

use super::assignment::{Assignment, EVERY, Heard, PartitionId, Remote, Work};
use crate::{
    Failure, Job, Status, StepHead, StepOutcome,
    engine::Halt,
    job::{Chunking, StepRun, body::Entered, execution::Shared},
    locked,
    pipeline::Listeners,
};
use futures_util::FutureExt;
use std::time::{Duration, Instant};

/// A worker that is silent for this long is not waited for when the job stops.
const SILENCE: Duration = Duration::from_secs(10);

/// After this long without any worker, the operator is told how to start one.
const ADVICE_AFTER: Duration = Duration::from_secs(3);

pub async fn run(
    job: &Job,
    remote: &Remote,
    id: PartitionId,
    (head, chunking, place): (StepHead, Chunking, &str),
    is_attempt: bool,
) -> Result<StepOutcome, Failure> {
    let shared = job.shared();
    let assign = async |work| {
        let assignment =
            Assignment { execution: shared.execution.id, version: remote.version.clone(), work };
        let notes = shared.launcher.repository.database();
        notes.note(&id.instance, &id.of_manager(), serde_json::to_value(assignment)?).await
    };
    let record = match job.enter(head, is_attempt).await? {
        Entered::Done(record) => {
            assign(None).await.map_err(|error| shared.fail(&record.name, error.into()))?;
            *record
        }
        Entered::MustRun(step) => {
            let work = async |step: &mut StepRun| {
                let (settings, databases) = (
                    shared.launcher.settings.assignments().to_vec(),
                    shared.launcher.name_databases()?,
                );
                assign(Some(Work {
                    place: place.to_owned(),
                    entry: step.entry.clone(),
                    chunking,
                    settings,
                    databases,
                }))
                .await?;
                watch(shared, remote, &id, step).await
            };
            job.leave(step.run(&Listeners::default(), work).await).await?
        }
    };
    Ok(StepOutcome::of(&record.checkpoint, record.exit_status()))
}

async fn watch(
    shared: &Shared,
    remote: &Remote,
    id: &PartitionId,
    step: &mut StepRun,
) -> Result<(), Halt> {
    let (repository, execution) = (&shared.launcher.repository, shared.execution.id);
    let (mut dispatching, mut beats, mut last_heard) = (None, None, Instant::now());
    loop {
        let is_stopping = shared.stop.is_cancelled();
        if is_stopping {
            // After a signal, this is how the workers hear of it.
            repository.request_stop(execution).await?;
        } else if dispatching.is_none() {
            dispatching = Some(remote.dispatcher.dispatch(id).fuse());
        }
        let dispatched = match &mut dispatching {
            Some(waiting) => tokio::time::timeout(EVERY, waiting).await.ok(),
            None => tokio::time::sleep(EVERY).map(|()| None).await,
        };
        let Heard { beats: now, record } =
            id.read(&*repository.database(), &id.of_worker()).await?.unwrap_or_default();
        if beats.replace(now).is_some_and(|before| before != now) {
            last_heard = Instant::now();
        }
        // The worker may have started under a manager that has since died.
        let record = record.filter(|record| step.is_same_round(record));
        let is_running = record.as_ref().is_some_and(|record| record.status.is_running());
        if let Some(record) = record.filter(|record| {
            record.execution == execution || is_running || record.status == Status::Completed
        }) {
            locked(&shared.board).needs_no_advice.insert(id.step.clone());
            step.follow_worker(&record);
            match (record.status, record.failure) {
                (Status::Completed, _) => return Ok(()),
                (_, Some(failure)) => return Err(failure.into()),
                _ => {}
            }
        }
        if is_stopping && (!is_running || last_heard.elapsed() > SILENCE) {
            return Err(Halt::Stopped);
        }
        if last_heard.elapsed() > ADVICE_AFTER
            && locked(&shared.board).needs_no_advice.insert(id.step.clone())
        {
            tracing::warn!(
                "no worker has taken a partition yet. {}",
                remote.dispatcher.advice(execution, &id.step)
            );
        }
        if let Some(dispatched) = dispatched {
            dispatched?;
            dispatching = None;
            tokio::time::sleep(EVERY).await;
        }
    }
}
