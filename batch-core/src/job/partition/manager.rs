//! Hands a partition to a worker, and keeps its history.

use super::assignment::{Assignment, REPORT_INTERVAL, Work};
use crate::{
    engine::Halt,
    fault::BoxError,
    job::{
        Chunking, Job, StepHead, StepRun,
        body::Entered,
        remote::{PartitionId, Remote, WorkerReport},
        shared::Shared,
    },
    mutex::locked,
    pipeline::Listeners,
    store::{Failure, Notes, Status, StepOutcome},
};
use futures_util::FutureExt;
use std::{
    sync::Arc,
    time::{Duration, Instant},
};

/// A worker that is silent for this long is not waited for when the job stops.
const SILENCE: Duration = Duration::from_secs(10);

/// When the operator is told how to start workers: this long after the start, after the last report from a worker, and
/// after the previous advice.
const FIRST_ADVICE: Duration = Duration::from_secs(3);
const ADVICE_AFTER_SILENCE: Duration = Duration::from_secs(30);
const ADVICE_AGAIN: Duration = Duration::from_secs(300);

#[derive(Clone)]
struct Managed {
    shared: Arc<Shared>,
    remote: Remote,
    id: PartitionId,
}

/// Takes the partition from its worker, if the manager gives it up before it has ended.
struct Withdrawal(Option<Managed>);

impl Drop for Withdrawal {
    fn drop(&mut self) {
        let Some((managed, runtime)) =
            self.0.take().zip(tokio::runtime::Handle::try_current().ok())
        else {
            return;
        };
        let running = managed.shared.running.clone().try_read_owned();
        runtime.spawn(async move {
            // If the repository is out of reach, the worker stops when the execution has ended.
            managed.withdraw().await.ok();
            drop(running);
        });
    }
}

pub async fn run(
    job: &Job,
    remote: &Remote,
    id: PartitionId,
    (head, chunking, place): (StepHead, Chunking, &str),
    is_attempt: bool,
) -> Result<StepOutcome, Failure> {
    let (shared, launcher) = (job.shared(), &job.shared().launcher);
    let managed = Managed { shared: shared.clone(), remote: remote.clone(), id };
    let entered = job.enter(head, is_attempt).await;
    if !matches!(entered, Ok(Entered::MustRun(_))) {
        managed.assign(None).await.map_err(|error| shared.fail(&managed.id.step, error.into()))?;
    }
    let record = match entered? {
        Entered::Done(record) => *record,
        Entered::MustRun(step) => {
            let work = async |step: &mut StepRun| {
                let (mut withdrawal, entry) =
                    (Withdrawal(Some(managed.clone())), step.entry.clone());
                let (settings, databases) = (
                    launcher.settings.assignments().to_vec(),
                    launcher.shared_database_names(entry.database.as_deref())?,
                );
                let touched = locked(&shared.data.so_far)
                    .named_in(crate::passwords::texts_in(&entry.arguments));
                managed
                    .assign(Some(Work {
                        touched,
                        place: place.to_owned(),
                        entry,
                        chunking,
                        settings,
                        databases,
                    }))
                    .await?;
                let end = managed.watch(step).await?;
                withdrawal.0 = None;
                end
            };
            job.leave(step.run(&Listeners::default(), work).await).await?
        }
    };
    Ok(StepOutcome::of(&record.checkpoint, record.exit_status()))
}

impl Managed {
    async fn assign(&self, work: Option<Work>) -> Result<(), BoxError> {
        let assignment = Assignment {
            execution: self.shared.execution.id,
            version: self.remote.version.clone(),
            work,
        };
        self.note(&self.id.of_manager(), &assignment).await
    }

    async fn note(&self, key: &str, value: &impl serde::Serialize) -> Result<(), BoxError> {
        let database = self.shared.launcher.repository.database();
        Notes::of(&*database, &self.id.instance).put(key, value).await.map(drop)
    }

    async fn withdraw(&self) -> Result<(), BoxError> {
        self.assign(None).await?;
        self.note(&self.id.of_worker(), &WorkerReport::default()).await?;
        tokio::time::sleep(2 * REPORT_INTERVAL).await;
        Ok(())
    }

    /// The inner result is how the partition has ended. The outer error is the manager's own.
    async fn watch(&self, step: &mut StepRun) -> Result<Result<(), Halt>, BoxError> {
        let Self { shared, remote, id } = self;
        let (repository, execution) = (&shared.launcher.repository, shared.execution.id);
        let (mut dispatching, mut beats, mut last_report) = (None, None, Instant::now());
        loop {
            let is_stopping = shared.stop.is_cancelled();
            if is_stopping {
                // After a signal, the workers learn of the stop only through the repository.
                repository.request_stop(execution).await?;
            } else if dispatching.is_none() {
                dispatching = Some(remote.dispatcher.dispatch(id).fuse());
            }
            let dispatched = match &mut dispatching {
                Some(waiting) => tokio::time::timeout(REPORT_INTERVAL, waiting).await.ok(),
                None => tokio::time::sleep(REPORT_INTERVAL).map(|()| None).await,
            };
            let WorkerReport { beats: now, record } =
                Notes::of(&*repository.database(), &id.instance)
                    .get(&id.of_worker())
                    .await?
                    .unwrap_or_default();
            // The worker may have started under a manager that has since died.
            let record = record.filter(|record| step.is_same_round(record));
            let is_running = record.as_ref().is_some_and(|record| record.status.is_running());
            let has_reported = beats.replace(now).unwrap_or(0) != now;
            last_report = if has_reported { Instant::now() } else { last_report };
            self.advise_unless(has_reported);
            if let Some(record) = record.filter(|record| {
                record.execution == execution || is_running || record.status == Status::Completed
            }) {
                step.follow_worker(&record);
                if record.status == Status::Completed || record.failure.is_some() {
                    return Ok(record.failure.map_or(Ok(()), |failure| Err(failure.into())));
                }
            }
            if is_stopping && (!is_running || last_report.elapsed() > SILENCE) {
                return Ok(Err(Halt::Stopped));
            }
            if dispatched.transpose()?.is_some() {
                dispatching = None;
                tokio::time::sleep(REPORT_INTERVAL).await;
            }
        }
    }

    fn advise_unless(&self, has_reported: bool) {
        let (now, mut state) = (Instant::now(), locked(&self.shared.state));
        let due = state.advice_due.entry(self.id.step.clone()).or_insert(now + FIRST_ADVICE);
        if has_reported {
            *due = now + ADVICE_AFTER_SILENCE;
        } else if *due <= now {
            *due = now + ADVICE_AGAIN;
            tracing::warn!(
                "no worker is at work. {}",
                self.remote.dispatcher.advice(self.shared.execution.id, &self.id.step)
            );
        }
    }
}
