//! Runs a partition that a manager has assigned. It never runs the job's body.

use super::assignment::{Assignment, EVERY, PartitionId, Work, WorkerReport};
use crate::{
    engine::Halt,
    fault::{BoxError, Refusal},
    job::{
        Launcher, Settings, StepDefinition, StepRun, chunk_step,
        execution::{Shared, beat},
        spawn_thread,
    },
    mutex::locked,
    store::{Action, Execution, Failure, Signal, Status, StepRecord},
};
use std::sync::{
    Arc, Mutex,
    atomic::{AtomicBool, Ordering::SeqCst},
};
use tokio_util::sync::CancellationToken;

/// What has become of a partition that a worker was asked to run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Worked {
    /// It is complete.
    Completed,
    /// It has failed, and only a restart of the job runs it again.
    Failed(Failure),
    /// The job has stopped, or another worker has taken the partition over.
    Released,
    /// This worker was stopped, so another must go on.
    Interrupted,
    /// The job's manager has not come to it yet.
    NotAssigned,
}

/// A worker's hold on its note. The next worker's note ends it.
pub struct Lease {
    id: PartitionId,
    version: i64,
    heard: Mutex<WorkerReport>,
    is_lost: AtomicBool,
}

impl Lease {
    pub fn is_lost(&self) -> bool {
        self.is_lost.load(SeqCst)
    }

    /// Takes the place of the history, which only the manager writes.
    pub async fn report(
        &self,
        shared: &Shared,
        records: &[StepRecord],
    ) -> Result<Signal, BoxError> {
        let (repository, own) = (&shared.launcher.repository, &shared.execution);
        let note = {
            let mut heard = locked(&self.heard);
            heard.beats += 1;
            heard.record = records
                .iter()
                .rfind(|record| record.execution == own.id)
                .cloned()
                .or(heard.record.take());
            serde_json::to_value(&*heard)?
        };
        if !repository
            .database()
            .amend(&self.id.instance, &self.id.of_worker(), self.version, note)
            .await?
        {
            self.is_lost.store(true, SeqCst);
            return Ok(Signal::Superseded);
        }
        // A new manager reattaches, unless an operator has changed what the partition is to do.
        let carries_on = |last: Execution| {
            let changes_nothing =
                || last.overrides.iter().all(|change| matches!(change.action, Action::Set(_)));
            last.status == Status::Started && (last.id == own.id || changes_nothing())
        };
        Ok(if repository.last_execution(&own.instance).await?.is_some_and(carries_on) {
            Signal::Continue
        } else {
            Signal::Stop
        })
    }
}

impl Launcher {
    /// Runs a partition from its checkpoint, and takes it from any worker that has it.
    ///
    /// It is refused unless `version` is the manager's.
    pub async fn work(&self, id: &PartitionId, version: &str) -> Result<Worked, BoxError> {
        let (own, id, version) = (self.clone(), id.clone(), version.to_owned());
        spawn_thread("partition", async move |_| own.work_here(&id, &version).await)?.await?
    }

    async fn work_here(&self, id: &PartitionId, version: &str) -> Result<Worked, BoxError> {
        let (_executing, notes) = (self.executing.read().await, self.repository.database());
        let Some(assignment) = id.read::<Assignment>(&*notes, &id.of_manager()).await? else {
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
        let heard: WorkerReport = id.read(&*notes, &id.of_worker()).await?.unwrap_or_default();
        match heard.record.filter(|record| record.execution == execution.id) {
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
        let heard = WorkerReport { beats: heard.beats + 1, record: None };
        let version =
            notes.note(&id.instance, &id.of_worker(), serde_json::to_value(&heard)?).await?;
        self.run_assigned(
            execution,
            work,
            Lease { id: id.clone(), version, heard: heard.into(), is_lost: false.into() },
        )
        .await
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
        tokio::spawn(beat(shared.clone(), finished.clone(), EVERY));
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
