//! Runs a job in the background.

use super::{Launch, LaunchError, Launcher, Progress, Report, Stopper, spawn_thread};
use crate::store::{Instance, Override};
use std::sync::Arc;
use tokio::sync::{oneshot, watch};

/// A job that runs in the background. Dropping the handle leaves it running.
#[derive(Debug)]
pub struct JobHandle {
    execution: i64,
    stopper: Stopper,
    progress: watch::Receiver<Vec<Progress>>,
    report: oneshot::Receiver<Result<Report, LaunchError>>,
}

impl JobHandle {
    /// The id of the job's execution.
    pub fn execution_id(&self) -> i64 {
        self.execution
    }

    /// The progress of the job's running steps, updated a few times a second.
    /// The channel closes when the job has ended.
    pub fn progress(&self) -> watch::Receiver<Vec<Progress>> {
        self.progress.clone()
    }

    /// Asks the job to stop after its current chunk.
    pub fn stop(&self) {
        self.stopper.stop();
    }

    /// Waits until the job has ended.
    pub async fn wait(self) -> Result<Report, LaunchError> {
        self.report.await.unwrap_or_else(|_| Err(thread_is_gone()))
    }
}

impl Launcher {
    /// Starts or resumes a `#[job]` on a thread of its own, and returns once it has its execution.
    pub async fn start(&self, launch: Launch) -> Result<JobHandle, LaunchError> {
        self.in_background(launch.job.clone(), async |own| own.run(launch).await).await
    }

    /// Like [`Launcher::start`], for [`Launcher::restart`].
    pub async fn start_restart(
        &self,
        instance: &Instance,
        overrides: Vec<Override>,
    ) -> Result<JobHandle, LaunchError> {
        let instance = instance.clone();
        self.in_background(instance.job.clone(), async move |own| {
            own.restart(&instance, overrides).await
        })
        .await
    }

    async fn in_background(
        &self,
        name: String,
        run: impl AsyncFnOnce(Self) -> Result<Report, LaunchError> + Send + 'static,
    ) -> Result<JobHandle, LaunchError> {
        let (show, progress) = watch::channel(Vec::new());
        let (announce, mut started) = watch::channel(None);
        let mut own = self.clone().watch(move |running| drop(show.send_replace(running.to_vec())));
        own.stop = self.stop.child_token();
        own.on_start = Some(Arc::new(move |id| _ = announce.send_replace(Some(id))));
        let stopper = own.stopper();
        let report = spawn_thread(&name, async move |_| run(own).await);
        let report = report.map_err(|failure| LaunchError::Repository(failure.into()))?;
        let execution = started.wait_for(Option::is_some).await.ok().and_then(|id| *id);
        match execution {
            Some(execution) => Ok(JobHandle { execution, stopper, progress, report }),
            None => Err(report.await.ok().and_then(Result::err).unwrap_or_else(thread_is_gone)),
        }
    }

    /// Stops every job of this launcher and its clones, and waits until each job has recorded its end.
    pub async fn shutdown(&self) {
        self.closing.cancel();
        self.stop.cancel();
        drop(self.executing.write().await);
    }
}

fn thread_is_gone() -> LaunchError {
    LaunchError::Repository("the job's thread has ended unexpectedly".into())
}
