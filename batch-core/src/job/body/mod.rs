//! `Job`, through which a job's body runs its steps.

mod enter;
mod order;
mod stop;

pub(super) use enter::Entered;

use super::shared::Shared;
use crate::{
    engine::Halt,
    fault::BoxError,
    mutex::locked,
    pipeline::{Context, Event, ExitStatus, Listener, Listeners, Moment},
    store::{Counts, DataRecord, Execution, Failure, StepRecord},
};
use std::{
    any::Any,
    cell::{Cell, RefCell},
    collections::{HashMap, HashSet},
    fmt::Display,
    rc::Rc,
    sync::Arc,
};
use tokio::sync::Notify;

/// What a job's body returns.
pub type JobResult<T = ()> = Result<T, JobError>;

/// Why a job's body gave up. `?` makes one from any error.
#[derive(Debug)]
pub struct JobError {
    pub(super) failure: Failure,
    pub(super) exit_status: Option<String>,
}

impl<E: Into<BoxError>> From<E> for JobError {
    fn from(error: E) -> Self {
        Self { failure: error.into().into(), exit_status: None }
    }
}

/// Something that [`Job::run`] can run: a chunk step or a tasklet.
#[diagnostic::on_unimplemented(
    message = "this is not a step",
    note = "call a function that has `#[step]` or `#[tasklet]` on it"
)]
pub trait Step {
    /// What the job's body gets back, also on a restart after the step has completed.
    type Output;

    #[doc(hidden)]
    async fn run_in(self, job: &Job, is_attempt: bool) -> Result<Self::Output, Failure>;
}

/// A running job, through which its body runs steps.
pub struct Job {
    state: Rc<State>,
    /// The prefix of the steps' names, which `within` sets.
    prefix: String,
}

struct State {
    shared: Arc<Shared>,
    last: Option<Execution>,
    /// Each step's last record from earlier executions.
    earlier: HashMap<String, StepRecord>,
    /// In a replay, each step's last record from the instance whose rejects are replayed.
    replayed: HashMap<String, StepRecord>,
    /// The files that earlier executions have touched, except in the steps that are redone.
    touched: DataRecord,
    /// The inputs that have been found unchanged.
    verified: RefCell<HashSet<std::path::PathBuf>>,
    redone: HashSet<String>,
    /// The names under which renamed steps are still stored.
    former_names: HashSet<String>,
    /// The steps that the body has reached, under all of their names.
    entered: RefCell<HashSet<String>>,
    order: order::Order,
    /// How often the body has reached each `job.stop`, by its exit status.
    stops_reached: RefCell<HashMap<String, u32>>,
    listeners: RefCell<Vec<Rc<Listeners>>>,
    /// Tells the launcher to drop the body.
    halt: Notify,
    /// The exit status of the `job.stop` that has stopped the job.
    stop_status: RefCell<Option<String>>,
    has_passed_a_stop: Cell<bool>,
}

impl Job {
    pub(super) fn new(
        shared: Arc<Shared>,
        last: Option<Execution>,
        earlier: Vec<StepRecord>,
        replayed: Vec<StepRecord>,
        touched: DataRecord,
    ) -> Self {
        let (order, redone) =
            (order::Order::after(&earlier), super::overrides::redone(&shared.execution.overrides));
        let former_names =
            earlier.iter().filter_map(|step| step.lineage.stored_name.clone()).collect();
        let [earlier, replayed] = [earlier, replayed]
            .map(|steps| steps.into_iter().map(|step| (step.name.clone(), step)).collect());
        let (verified, entered, stops_reached, listeners, halt, stop_status, has_passed_a_stop) =
            Default::default();
        let state = State {
            shared,
            last,
            earlier,
            replayed,
            touched,
            verified,
            redone,
            former_names,
            order,
            stops_reached,
            entered,
            listeners,
            halt,
            stop_status,
            has_passed_a_stop,
        };
        Self { state: Rc::new(state), prefix: String::new() }
    }

    /// Runs a step, resumes it, or returns its stored outcome if it has completed before.
    ///
    /// Once this has failed, the job ends `FAILED` whatever its body returns. If the job is
    /// stopped, this never returns. Dropping the future stops the step after its current chunk.
    pub async fn run<S: Step>(&self, step: S) -> Result<S::Output, Failure> {
        let _running = self.state.order.run_one();
        step.run_in(self, false).await
    }

    /// Runs a step whose failure is an outcome to branch on. A restart gets the same failure.
    ///
    /// The outer error is for what cannot be an outcome, such as a refusal to resume.
    pub async fn attempt<S: Step>(&self, step: S) -> Result<Result<S::Output, Failure>, Failure> {
        let is_outcome =
            |step: &String| locked(&self.shared().state).failed_attempts.contains(step);
        let _running = self.state.order.run_one();
        match step.run_in(self, true).await {
            Err(failure) if !failure.step.as_ref().is_some_and(is_outcome) => Err(failure),
            outcome => Ok(outcome),
        }
    }

    /// The same job, with `name/` before its steps' names: for calling another job more than once.
    pub fn within(&self, name: impl Display) -> Self {
        Self { state: self.state.clone(), prefix: format!("{}{name}/", self.prefix) }
    }

    /// Gives the job this exit status if it completes.
    pub fn set_exit_status(&self, exit_status: impl Into<String>) {
        locked(&self.shared().state).exit_status = Some(exit_status.into());
    }

    /// The error to return in order to fail with this exit status.
    pub fn fail(&self, exit_status: impl Into<String>, cause: impl Into<String>) -> JobError {
        JobError { failure: Failure::new(cause), exit_status: Some(exit_status.into()) }
    }

    /// The id of this execution.
    pub fn execution_id(&self) -> i64 {
        self.shared().execution.id
    }

    /// The resource of type `T`.
    pub fn resource<T: Send + Sync + 'static>(&self) -> Result<Arc<T>, BoxError> {
        self.shared().launcher.resources.get()
    }

    /// Calls a listener's `before_job` now, and its `after_job` when the job has ended.
    pub async fn listen(&self, listener: impl Listener) -> Result<(), Failure> {
        if self.shared().execution.replay.is_some() {
            return Ok(());
        }
        let mut own = Listeners::default();
        own.add(listener);
        let own = Rc::new(own);
        self.state.listeners.borrow_mut().push(own.clone());
        self.notify_one(&own, Moment::BeforeJob, &self.shared().execution).await.map(drop)
    }

    /// Notifies every listener, in reverse order of registration.
    pub(super) async fn notify(
        &self,
        moment: Moment,
        subject: &dyn Any,
    ) -> Result<Option<ExitStatus>, Failure> {
        let mut outcome = Ok(None);
        for listeners in self.state.listeners.take().iter().rev() {
            let own = self.notify_one(listeners, moment, subject).await;
            outcome = outcome.and_then(|earlier| Ok(own?.or(earlier)));
        }
        outcome
    }

    async fn notify_one(
        &self,
        listeners: &Listeners,
        moment: Moment,
        subject: &dyn Any,
    ) -> Result<Option<ExitStatus>, Failure> {
        let notify = async |context: Context<'_>| {
            listeners.notify(moment, Event::new(context).about(subject)).await
        };
        self.with_context("", notify).await
    }

    /// Calls `work` with a context outside any step.
    /// The context has the settings of the step that is named `step` in the code.
    pub(super) async fn with_context<T>(
        &self,
        step: &str,
        work: impl AsyncFnOnce(Context<'_>) -> T,
    ) -> T {
        work(self.shared().scope(step).context(&Counts::default())).await
    }

    pub(super) fn shared(&self) -> &Arc<Shared> {
        &self.state.shared
    }

    pub(super) async fn halted(&self) {
        self.state.halt.notified().await;
    }

    pub(super) fn stop_status(&self) -> Option<String> {
        self.state.stop_status.take()
    }

    /// In a replay, ends the job, since the replayed step has run. Otherwise returns `outcome`.
    pub(super) async fn finish_replay<T>(&self, outcome: Result<T, Failure>) -> Result<T, Failure> {
        if self.shared().execution.replay.is_none() {
            return outcome;
        }
        locked(&self.shared().state).has_replayed = true;
        self.leave(Err(Halt::Stopped)).await
    }

    /// Returns a step's result to the body.
    /// If the step was stopped, this never returns, so the body cannot catch a stop.
    pub(super) async fn leave<T>(&self, end: Result<T, Halt>) -> Result<T, Failure> {
        match end {
            Ok(output) => Ok(output),
            Err(Halt::Failed(failure)) => Err(failure),
            Err(Halt::Stopped) => {
                self.state.halt.notify_one();
                std::future::pending().await
            }
        }
    }
}
