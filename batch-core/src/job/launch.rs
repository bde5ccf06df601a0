//! Starts, resumes or replays an instance.

use super::{
    Arguments, Job, JobDefinition, JobResult, Launch, LaunchError, Report,
    execution::{
        Body, {self},
    },
    launcher::Launcher,
    lock_guard::LockGuard,
};
use crate::{
    fault::BoxError,
    store::{Action, Instance, Lock, Override, Replay, Status},
};
use futures_util::future::{FutureExt, LocalBoxFuture};
use std::path::Path;

fn call<'j>(definition: &JobDefinition, job: &'j Job) -> LocalBoxFuture<'j, JobResult> {
    (definition.body)(job, Arguments(&job.shared().arguments))
}

impl Launcher {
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
            let held = LockGuard::take(&self.repository, Lock::Job(instance.job.clone()));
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
