//! The state that an execution's body, steps and heartbeat share, and how it is reported to the history.

use super::{
    CrashInjector, InstanceData, Launcher, Progress, data, lock_guard::LockGuard, remote::Lease,
};
use crate::{
    fault::{
        BoxError, {self},
    },
    mutex::locked,
    passwords::Passwords,
    pipeline::StepScope,
    store::{Execution, Failure, Parameter, Signal, Status, StepRecord},
};
use hashlink::LinkedHashMap;
use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex, Weak},
    time::{Duration, Instant},
};
use tokio::sync::RwLock;
use tokio_util::sync::CancellationToken;

/// What an execution's body, steps and heartbeat share.
pub struct Shared {
    pub launcher: Launcher,
    pub execution: Execution,
    pub stop: CancellationToken,
    /// Each running step holds a read lock, so that taking the write lock waits for all steps.
    pub running: Arc<RwLock<()>>,
    pub state: Mutex<ExecutionState>,
    /// Keeps reports in order, so that an old record never replaces a newer record.
    pub(super) reporting: tokio::sync::Mutex<()>,
    /// Set on a remote worker.
    pub(super) lease: Option<Lease>,
    /// The execution's parameters, with their passwords.
    pub(super) arguments: Vec<Parameter>,
    pub(super) passwords: Passwords,
    pub data: Arc<InstanceData>,
    /// The locks on the inputs that this execution's steps are loading. Steps of the same execution share a lock.
    pub(super) input_locks: tokio::sync::Mutex<HashMap<String, Weak<LockGuard>>>,
}

#[derive(Default)]
pub struct ExecutionState {
    /// The records that have not yet been sent to the repository, by execution and step.
    unreported: LinkedHashMap<(i64, String), StepRecord>,
    pub progress: LinkedHashMap<String, Progress>,
    /// The first failure that fails the job.
    pub failure: Option<Failure>,
    /// The steps whose failure is their outcome.
    pub failed_attempts: HashSet<String>,
    /// The steps that have an outcome, but have written only a part of their input.
    pub half_loaded: Vec<StepRecord>,
    /// How many steps have started and have no outcome.
    pub incomplete: usize,
    pub exit_status: Option<String>,
    /// Set once a replay has run its step, after which the body has no more to do.
    pub has_replayed: bool,
    /// For each step with remote partitions, when to warn the operator that no worker is running.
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

    /// The last execution of each of the job's other unfinished instances.
    /// Rehearsals are ignored, since they load nothing.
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

    /// Records the files and the database that a step with an outcome has touched, so that later steps are checked
    /// against them.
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

    pub fn queue_record(&self, record: StepRecord) {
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
            Some(lease) => {
                lease.report(&*self.launcher.repository, &self.execution, &records).await
            }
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

pub async fn run_heartbeat(shared: Arc<Shared>, finished: CancellationToken, every: Duration) {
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
            // The next heartbeat sends the records again, and checkpoints do not depend on the history.
            if let Err(error) = shared.report().await {
                tracing::warn!("cannot update the history: {}", fault::describe(&*error));
            }
        }
    };
    tokio::join!(watching, reporting);
}
