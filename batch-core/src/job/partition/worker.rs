//! Runs a partition that a manager has assigned. It never runs the job's body.

use super::assignment::{Assignment, REPORT_INTERVAL, Work};
use crate::{
    engine::Halt,
    fault::{BoxError, Refusal},
    job::{
        Launcher, Settings, StepDefinition, StepRun, chunk_step,
        remote::{Lease, PartitionId, WorkerReport},
        shared::{Shared, run_heartbeat},
        spawn_thread,
    },
    mutex::locked,
    store::{Execution, Failure, Notes, Status, StepRecord},
};
use std::sync::Arc;
use tokio_util::sync::CancellationToken;

/// What has become of a partition that a worker was asked to run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Worked {
    /// The partition is complete.
    Completed,
    /// The partition has failed, and only a restart of the job runs it again.
    Failed(Failure),
    /// The job has stopped, or another worker has taken the partition over.
    Released,
    /// This worker was stopped, so another worker must continue the partition.
    Interrupted,
    /// The job's manager has not assigned the partition yet.
    NotAssigned,
}

impl Launcher {
    /// Runs a partition from its checkpoint, and takes it from any worker that has it.
    ///
    /// The work is refused unless `version` is the manager's version.
    pub async fn work(&self, id: &PartitionId, version: &str) -> Result<Worked, BoxError> {
        let (own, id, version) = (self.clone(), id.clone(), version.to_owned());
        spawn_thread("partition", async move |_| own.work_here(&id, &version).await)?.await?
    }

    async fn work_here(&self, id: &PartitionId, version: &str) -> Result<Worked, BoxError> {
        let (_executing, database) = (self.executing.read().await, self.repository.database());
        let notes = Notes::of(&*database, &id.instance);
        let Some(assignment) = notes.get::<Assignment>(&id.of_manager()).await? else {
            return Ok(Worked::NotAssigned);
        };
        let execution = self
            .repository
            .execution(assignment.execution)
            .await?
            .ok_or("its execution has been pruned")?;
        let last = self.repository.last_execution(&execution.instance).await?;
        if last
            .as_ref()
            .is_some_and(|last| last.id != execution.id && last.status == Status::Started)
        {
            return Ok(Worked::NotAssigned);
        }
        if assignment.version != version {
            let theirs = assignment.version;
            return Err(Refusal(format!("the job runs version {theirs} of the program, and this is {version}; use one build for both")).into());
        }
        let Some(work) = assignment.work else { return Ok(Worked::Completed) };
        let report: WorkerReport = notes.get(&id.of_worker()).await?.unwrap_or_default();
        match report.record.filter(|record| record.execution == execution.id) {
            Some(StepRecord { status: Status::Completed, .. }) => return Ok(Worked::Completed),
            Some(StepRecord { failure: Some(failure), .. }) => return Ok(Worked::Failed(failure)),
            _ if execution.status != Status::Started => return Ok(Worked::Released),
            _ => {}
        }
        if work.databases != self.shared_database_names(work.entry.database.as_deref())? {
            let theirs = work.databases.join(" and ");
            return Err(Refusal(format!(
                "the job's repository and database are {theirs}; give the worker the same URLs"
            ))
            .into());
        }
        if self.stop.is_cancelled() {
            return Ok(Worked::Interrupted);
        }
        let report = WorkerReport { beats: report.beats + 1, record: None };
        self.run_assigned(execution, work, Lease::take(&*database, id, report).await?).await
    }

    async fn run_assigned(
        &self,
        execution: Execution,
        work: Work,
        lease: Lease,
    ) -> Result<Worked, BoxError> {
        let mut settings = Settings::default();
        for assignment in work.settings.iter().chain(self.settings.assignments()) {
            settings.set(assignment)?;
        }
        let passwords =
            crate::job::overrides::passwords_for(&execution.parameters).map_err(Refusal)?;
        let shared = Arc::new(Shared {
            lease: Some(lease),
            ..Shared::new(self.clone().settings(settings), execution, passwords)
        });
        let finished = CancellationToken::new();
        tokio::spawn(run_heartbeat(shared.clone(), finished.clone(), REPORT_INTERVAL));
        let _end_heartbeat = finished.drop_guard();

        let Work { place, entry, chunking, touched, .. } = work;
        *locked(&shared.data.so_far) = touched;
        let (arguments, step) =
            (shared.passwords.restore(&entry.arguments), StepRun::start(&shared, entry, None)?);
        let build = |resources: &_| {
            if crate::passwords::texts_in(&arguments)
                .into_iter()
                .any(crate::passwords::lacks_password)
            {
                return Err("a password in its arguments is not stored, so no worker gets it; pass that URL as a `#[resource]`".into());
            }
            (StepDefinition::at(&place)?.build)(&arguments, resources)
        };
        let end = chunk_step::execute(&shared, step, chunking, Box::new(build)).await;
        // If the manager cannot be told, another worker must try.
        shared.report().await?;
        Ok(match end {
            _ if shared.lease.as_ref().is_some_and(Lease::is_lost) => Worked::Released,
            Ok(_) => Worked::Completed,
            Err(Halt::Failed(failure)) => Worked::Failed(failure),
            Err(Halt::Stopped) if self.stop.is_cancelled() => Worked::Interrupted,
            Err(Halt::Stopped) => Worked::Released,
        })
    }
}
