//! Locks an instance, so that one process at a time runs it or gives it up.

use super::{LaunchError, launcher::Launcher, lock_guard::LockGuard};
use crate::{
    fault::BoxError,
    store::{Action, Execution, Failure, Instance, Lock, Override, Status, StepRecord},
};

impl Launcher {
    /// Asks an execution to stop in whatever process it runs, and keeps services from resuming it.
    ///
    /// Returns false if the execution has already ended.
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
    pub(super) async fn with_lock<T>(
        &self,
        instance: &Instance,
        work: impl AsyncFnOnce(Option<Execution>) -> Result<T, LaunchError>,
    ) -> Result<T, LaunchError> {
        let held = LockGuard::take(&self.repository, Lock::Instance(instance.clone())).await?;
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
