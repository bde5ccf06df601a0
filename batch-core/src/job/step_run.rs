//! A step in progress, and how the history follows it.

use super::{Launcher, Progress, body::other_arguments, settings::StepSettings, thread::within};
use crate::{
    BoxError, Context, Counts, Failure, Status,
    engine::Halt,
    fault::{self, Refusal, Transient},
    locked,
    store::{
        Checkpoint, Database, Digest, Execution, Milestone, Owner, Signal, StepRecord, Transaction,
    },
};
use hashlink::LinkedHashMap;
use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};
use tokio::{
    runtime::Handle,
    sync::{OwnedRwLockReadGuard, RwLock},
};
use tokio_util::sync::CancellationToken;

/// How long a step waits for a database that has gone away to come back.
const PATIENCE: Duration = Duration::from_secs(60);
const RECONNECT_EVERY: Duration = Duration::from_millis(200);

/// What an execution's body, steps and heartbeat share.
pub(super) struct Shared {
    pub launcher: Launcher,
    pub execution: Execution,
    pub stop: CancellationToken,
    /// Each running step holds it for reading, so that taking it waits for them all.
    pub running: Arc<RwLock<()>>,
    pub board: Mutex<Board>,
    /// Keeps reports in order, so that an old record never replaces a newer one.
    reporting: tokio::sync::Mutex<()>,
}

#[derive(Default)]
pub(super) struct Board {
    /// The records that the repository has not heard of, by execution and step.
    unreported: LinkedHashMap<(i64, String), StepRecord>,
    pub progress: LinkedHashMap<String, Progress>,
    /// The first step that failed.
    pub failure: Option<Failure>,
    /// How many steps have started and not completed.
    pub incomplete: usize,
}

impl Shared {
    pub fn new(launcher: Launcher, execution: Execution) -> Self {
        let stop = launcher.stop.child_token();
        let (running, board, reporting) = Default::default();
        Self { launcher, execution, stop, running, board, reporting }
    }

    pub fn fail(&self, step: &str, failure: Failure) -> Failure {
        let failure = Failure { step: Some(step.to_owned()), ..failure };
        locked(&self.board).failure.get_or_insert_with(|| failure.clone());
        failure
    }

    fn post(&self, record: StepRecord) {
        locked(&self.board).unreported.replace((record.execution, record.name.clone()), record);
    }

    /// Brings the history up to date, and learns whether to stop.
    pub async fn report(&self) -> Result<(), BoxError> {
        let _in_order = self.reporting.lock().await;
        let unreported = std::mem::take(&mut locked(&self.board).unreported);
        let records: Vec<_> = unreported.into_iter().map(|(_, record)| record).collect();
        match self.launcher.repository.report(self.execution.id, &records).await {
            Ok(Signal::Continue) => {}
            Ok(Signal::Stop) => self.stop.cancel(),
            Ok(Signal::Superseded) => {
                let cause = "another process took this execution for dead, and has taken over";
                locked(&self.board).failure.get_or_insert_with(|| Failure::new(cause));
                self.stop.cancel();
            }
            Err(error) => {
                let unreported = &mut locked(&self.board).unreported;
                for record in records {
                    let key = (record.execution, record.name.clone());
                    unreported.entry(key).or_insert(record);
                }
                return Err(error);
            }
        }
        Ok(())
    }
}

/// What a step's stages and waits need, on either of its threads.
#[derive(Clone)]
pub(crate) struct Scope {
    pub step: String,
    pub stop: CancellationToken,
    pub settings: StepSettings,
    database: Arc<dyn Database>,
    skips_waits: bool,
}

impl Scope {
    pub fn context<'a>(&'a self, committed: &'a Counts) -> Context<'a> {
        let settings = &self.settings.of_stages;
        Context { database: &*self.database, settings, committed, tx: None, event: None }
    }

    /// Backs off, unless the step is stopped first.
    pub async fn wait(&self, delay: Duration) -> Result<(), Halt> {
        if self.skips_waits || delay.is_zero() {
            return if self.stop.is_cancelled() { Err(Halt::Stopped) } else { Ok(()) };
        }
        self.stop.run_until_cancelled(tokio::time::sleep(delay)).await.ok_or(Halt::Stopped)
    }
}

pub(crate) struct StepRun {
    shared: Arc<Shared>,
    scope: Scope,
    record: StepRecord,
    earlier: Option<StepRecord>,
    /// Where its checkpoint is.
    home: Arc<dyn Database>,
    /// Drives its connection.
    pub(super) reactor: Handle,
    _running: Option<OwnedRwLockReadGuard<()>>,
}

impl StepRun {
    pub(super) fn start(
        shared: &Arc<Shared>,
        name: &str,
        full_name: String,
        arguments: serde_json::Value,
        earlier: Option<StepRecord>,
    ) -> Self {
        let launcher = &shared.launcher;
        let checkpoint = earlier.as_ref().map(|step| step.checkpoint.clone()).unwrap_or_default();
        let record = StepRecord {
            name: full_name.clone(),
            execution: shared.execution.id,
            status: Status::Started,
            arguments: Arc::new(arguments),
            earlier: checkpoint.counts,
            checkpoint,
            failure: None,
        };
        shared.post(record.clone());
        locked(&shared.board).incomplete += 1;
        let scope = Scope {
            step: full_name,
            stop: shared.stop.child_token(),
            settings: launcher.settings.of(name),
            database: launcher.database.clone(),
            skips_waits: launcher.skips_waits,
        };
        let running = shared.running.clone().try_read_owned().ok();
        let home = launcher.repository.database();
        Self {
            shared: shared.clone(),
            scope,
            record,
            earlier,
            home,
            reactor: Handle::current(),
            _running: running,
        }
    }

    pub fn scope(&self) -> &Scope {
        &self.scope
    }

    pub(super) fn resources(&self) -> &super::Resources {
        &self.shared.launcher.resources
    }

    /// Takes the step's fence, in the database that it writes to or else in the repository's.
    pub async fn claim(
        &mut self,
        writes_to_database: bool,
    ) -> Result<(Box<dyn Transaction>, Checkpoint), Halt> {
        if writes_to_database {
            self.home = self.scope.database.clone();
        }
        self.shared.report().await?;
        let owner = self.owner();
        if self.record.checkpoint.counts.records() > 0
            && self.home.checkpoint(&owner.instance, &owner.step).await?.is_none()
        {
            let problem = "it has committed records, but its checkpoint is not in this database\n\
                           Resume with the database that it wrote to.";
            return Err(Refusal(problem.to_owned()).into());
        }
        let (tx, stored) = self.claim_again().await?;
        let arguments = Digest::of(self.record.arguments.to_string().as_bytes());
        let has_worked = stored.counts.records() > 0 || stored.milestone > Milestone::Reading;
        if has_worked && stored.arguments != arguments {
            tx.close().await;
            let refusal = other_arguments(self.earlier.as_ref(), &self.record.arguments);
            self.record.arguments =
                self.earlier.as_ref().map(|step| step.arguments.clone()).unwrap_or_default();
            return Err(refusal.into());
        }
        // A process that died may have committed more than the history heard of.
        if let Some(earlier) = self.earlier.take().filter(|earlier| earlier.checkpoint != stored) {
            self.shared.post(StepRecord { checkpoint: stored.clone(), ..earlier });
        }
        self.record.earlier = stored.counts;
        self.follow(&stored);
        self.show(stored.counts, None);
        let checkpoint = if has_worked {
            stored
        } else {
            Checkpoint { arguments, reader: None, writers: Vec::new(), ..stored }
        };
        Ok((tx, checkpoint))
    }

    /// Takes the fence on a new connection, and waits for a server that is restarting.
    pub async fn claim_again(&self) -> Result<(Box<dyn Transaction>, Checkpoint), Halt> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            match within(&self.reactor, self.home.claim(&self.owner(), &Checkpoint::default()))
                .await
            {
                Err(error) if fault::is::<Transient>(&*error) && Instant::now() < deadline => {
                    self.scope.wait(RECONNECT_EVERY).await?;
                }
                claimed => return Ok(claimed?),
            }
        }
    }

    fn owner(&self) -> Owner {
        let execution = &self.shared.execution;
        let (instance, step) = (execution.instance.uuid.clone(), self.record.name.clone());
        Owner { instance, step, execution: execution.id }
    }

    /// This step's checkpoint in each other unfinished instance, with that instance's last execution.
    pub async fn unfinished_elsewhere(&self) -> Result<Vec<(i64, Checkpoint)>, BoxError> {
        let own = &self.shared.execution.instance;
        let mut found = Vec::new();
        for other in self.shared.launcher.repository.unfinished(&own.job).await? {
            if other.instance.id != own.id {
                let checkpoint =
                    self.home.checkpoint(&other.instance.uuid, &self.record.name).await?;
                found.extend(checkpoint.map(|checkpoint| (other.id, checkpoint)));
            }
        }
        Ok(found)
    }

    /// Passes a committed checkpoint on to the history.
    pub fn follow(&mut self, stored: &Checkpoint) {
        self.record.checkpoint.clone_from(stored);
        self.shared.post(self.record.clone());
    }

    /// Passes the latest counts on to whoever watches.
    pub fn show(&self, counts: Counts, share_read: Option<f64>) {
        let step = self.record.name.clone();
        locked(&self.shared.board)
            .progress
            .replace(step.clone(), Progress { step, counts, share_read });
    }

    /// Records how the step ended, and returns its last checkpoint.
    pub(super) async fn end(mut self, result: Result<(), Halt>) -> Result<Checkpoint, Halt> {
        let name = self.record.name.clone();
        let result = result.map_err(|halt| match halt {
            Halt::Failed(failure) => Halt::Failed(self.shared.fail(&name, failure)),
            Halt::Stopped => Halt::Stopped,
        });
        (self.record.status, self.record.failure) = match &result {
            Ok(()) => (Status::Completed, None),
            Err(Halt::Stopped) => (Status::Stopped, None),
            Err(Halt::Failed(failure)) => (Status::Failed, Some(failure.clone())),
        };
        self.shared.post(self.record.clone());
        {
            let mut board = locked(&self.shared.board);
            board.progress.remove(&name);
            board.incomplete -= usize::from(result.is_ok());
        }
        let reported = self.shared.report().await;
        result?;
        reported.map_err(|error| self.shared.fail(&name, error.into()))?;
        Ok(self.record.checkpoint)
    }
}
