//! A step in progress, and how it is reported to the history.

mod bookmark;
mod claim;
mod host;
mod input;
pub(super) mod overlap;
mod reject_states;
mod replay;

use super::{Resources, measure, settings::StepSettings, shared::Shared};
use crate::{
    engine::{Chunking, CommitHost, Halt, Throttle},
    mutex::locked,
    pipeline::{Event, Listeners, Moment, Replaying, StepScope},
    store::{
        Action, Counts, Database, Digest, Failure, Lineage, Progress, Seconds, Status, StepRecord,
        catching,
    },
};
use chrono::Utc;
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use tokio::{runtime::Handle, sync::OwnedRwLockReadGuard};
use tracing::Instrument;

pub(super) use host::run_chunks;

/// A step that has to run.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct StepStart {
    pub name_in_code: String,
    pub database: Option<String>,
    pub partition_of: Option<String>,
    pub name: String,
    #[serde(default)]
    pub former_names: Vec<String>,
    #[serde(default)]
    pub lineage: Lineage,
    #[serde(default)]
    pub is_last_start: bool,
    pub arguments: serde_json::Value,
    pub earlier: Option<StepRecord>,
    pub starts_over: bool,
    pub is_attempt: bool,
}

pub(super) struct StepRun {
    shared: Arc<Shared>,
    scope: StepScope,
    pub(super) entry: StepStart,
    record: StepRecord,
    earlier: Option<StepRecord>,
    arguments_digest: String,
    /// Set if the step has ended without knowing whether its last commit succeeded.
    is_in_doubt: bool,
    /// The database that has the step's checkpoint.
    checkpoint_database: Arc<dyn Database>,
    /// The runtime that drives the step's connection.
    pub(super) reactor: Handle,
    /// The state of the checks on the step's input.
    input: input::InputChecks,
    _running: Option<OwnedRwLockReadGuard<()>>,
}

impl StepRun {
    pub(super) fn start(
        shared: &Arc<Shared>,
        entry: StepStart,
        replayed: Option<&StepRecord>,
    ) -> Result<Self, Failure> {
        let StepStart { name, partition_of, arguments, earlier, starts_over, .. } = entry.clone();
        let (launcher, execution) = (&shared.launcher, &shared.execution);
        let database = launcher.database_named(entry.database.as_deref())?;
        let (starts, round) = earlier
            .as_ref()
            .map_or((1, 0), |step| (step.starts + 1, step.round + u32::from(starts_over)));
        let earlier = earlier.filter(|_| !starts_over);
        let checkpoint = earlier.as_ref().map(|step| step.checkpoint.clone()).unwrap_or_default();
        let arguments_digest = Digest::of(arguments.to_string().as_bytes());
        let record = StepRecord {
            name: name.clone(),
            execution: execution.id,
            status: Status::Started,
            arguments: Arc::new(arguments),
            earlier: checkpoint.counts,
            checkpoint,
            failure: None,
            failure_is_outcome: false,
            own_exit_status: None,
            starts,
            round,
            partition_of: partition_of.clone(),
            started: Utc::now(),
            ended: None,
            spent: Seconds::default(),
            share_read: None,
            lineage: entry.lineage.clone(),
            is_last_start: entry.is_last_start,
            writes_to: earlier.as_ref().and_then(|step| step.writes_to.clone()),
        };
        shared.queue_record(record.clone());
        locked(&shared.state).incomplete += 1;
        let replay = execution.replay.clone().map(|replay| Replaying {
            replay,
            original: replayed.and_then(|step| step.checkpoint.reader.clone()),
            label: format!("replay-{}", execution.instance.id),
        });
        let mut names = std::iter::once(&name).chain(&partition_of);
        let scope = StepScope {
            accepts_changed_query: names
                .any(|name| execution.has(&Action::AcceptQuery(name.clone()))),
            was_interrupted: earlier.as_ref().is_some_and(StepRecord::was_interrupted),
            step: name,
            stored_as: record.stored_as(),
            partition_of,
            database: database.clone(),
            replay,
            ..shared.scope(&entry.name_in_code)
        };
        Ok(Self {
            shared: shared.clone(),
            scope,
            entry,
            record,
            earlier,
            arguments_digest,
            checkpoint_database: launcher.repository.database(),
            reactor: Handle::current(),
            is_in_doubt: false,
            input: Default::default(),
            _running: shared.running.clone().try_read_owned().ok(),
        })
    }

    pub fn scope(&self) -> &StepScope {
        &self.scope
    }

    pub fn settings(&self) -> StepSettings {
        self.shared.launcher.settings.of(&self.entry.name_in_code)
    }

    pub(super) fn resources(&self) -> &Resources {
        &self.shared.launcher.resources
    }

    pub(super) fn shared(&self) -> &Shared {
        &self.shared
    }

    fn throttle(&self, chunking: Chunking) -> Arc<Throttle> {
        let Shared { launcher, execution, .. } = &*self.shared;
        let new = Arc::new(Throttle::new(chunking.concurrency, chunking.between_calls));
        match &self.record.partition_of {
            Some(group) => launcher.throttles.share(format!("{} {group}", execution.id), new),
            None => new,
        }
    }

    pub(super) fn is_same_round(&self, other: &StepRecord) -> bool {
        other.stored_as() == self.record.stored_as()
    }

    /// Passes a remote worker's record on to the history.
    pub(super) fn follow_worker(&mut self, record: &StepRecord) {
        self.record.own_exit_status.clone_from(&record.own_exit_status);
        self.record.writes_to.clone_from(&record.writes_to);
        (self.record.started, self.record.spent) = (record.started, record.spent);
        if record.checkpoint.sequence > self.record.checkpoint.sequence {
            self.post_progress(*record.counts(), record.share_read);
            self.on_commit(&record.checkpoint);
        }
    }

    fn progress(&self, counts: Counts, share_read: Option<f64>) -> Progress {
        Progress { step: self.record.name.clone(), counts, share_read }
    }

    /// Passes the latest counts on to whoever watches.
    fn post_progress(&mut self, counts: Counts, share_read: Option<f64>) {
        self.record.share_read = share_read;
        locked(&self.shared.state)
            .progress
            .replace(self.record.name.clone(), self.progress(counts, share_read));
    }

    /// Runs `work` between the listeners' hooks, and records how the step ended.
    pub(super) async fn run(
        mut self,
        listeners: &Listeners,
        work: impl AsyncFnOnce(&mut Self) -> Result<(), Halt>,
    ) -> Result<StepRecord, Halt> {
        let (progress, scope) = (self.progress(*self.record.counts(), None), self.scope.clone());
        let event = Event::new(scope.context(&progress.counts));
        let result = catching(async {
            listeners.notify(Moment::BeforeStep, event.about(&progress)).await?;
            work(&mut self).await
        });
        let span = tracing::info_span!("step", step = scope.step);
        let mut result =
            result.instrument(span.clone()).await.unwrap_or_else(|panic| Err(panic.into()));
        self.note(&result);
        if !self.shared.has_crashed() {
            match listeners.notify(Moment::AfterStep, event.about(&self.record)).await {
                Ok(None) => {}
                Ok(Some(own)) => self.record.own_exit_status = Some(own.0),
                Err(_) if matches!(result, Err(Halt::Failed(_))) => {}
                Err(failure) => result = Err(failure.into()),
            }
        }
        self.note(&result);
        self.end(result.is_ok()).instrument(span).await
    }

    fn note(&mut self, result: &Result<(), Halt>) {
        (self.record.status, self.record.failure) = match result {
            Ok(()) => (Status::Completed, None),
            Err(Halt::Stopped) => (Status::Stopped, None),
            Err(Halt::Failed(failure)) => (
                Status::Failed,
                Some(Failure { step: Some(self.record.name.clone()), ..failure.clone() }),
            ),
        };
    }

    async fn end(mut self, is_complete: bool) -> Result<StepRecord, Halt> {
        let (name, failure) = (self.record.name.clone(), self.record.failure.clone());
        // A failed replay has to be finished by a restart, so its failure is never an outcome.
        self.record.failure_is_outcome = self.entry.is_attempt
            && self.scope.replay.is_none()
            && !self.is_in_doubt
            && failure.as_ref().is_some_and(|failure| !failure.is_refusal());
        if let Some(failure) = failure.clone().filter(|_| !self.record.failure_is_outcome) {
            self.shared.fail(&name, failure);
        }
        self.record.ended = Some(Utc::now());
        measure::step_ended(
            &self.shared.execution.instance.job,
            &self.entry.name_in_code,
            &self.record,
        );
        self.shared.queue_record(self.record.clone());
        let reported = async {
            self.shared.report().await?;
            if let Some(lock) = self.input.lock.take().and_then(Arc::into_inner) {
                lock.release().await;
            }
            match self.record.has_outcome() {
                true => self.shared.note_outcome(&self.record).await,
                false => Ok(()),
            }
        };
        let reported = reported.await.map_err(|error| self.shared.fail(&name, error.into()));
        let mut state = locked(&self.shared.state);
        state.progress.remove(&name);
        state.incomplete -= usize::from(is_complete || self.record.failure_is_outcome);
        if self.record.failure_is_outcome && reported.is_ok() {
            state.failed_attempts.insert(name);
        }
        match (failure, reported) {
            (Some(failure), _) | (None, Err(failure)) => Err(failure.into()),
            (None, Ok(())) if is_complete => Ok(self.record.clone()),
            (None, Ok(())) => Err(Halt::Stopped),
        }
    }
}
