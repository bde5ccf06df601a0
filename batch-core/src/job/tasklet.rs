//! Tasklets: steps that call a function once or repeatedly.

use super::{
    Job, Repeat, Repeated, Resources, Step, StepHead, StepRun,
    body::{Entered, JobResult},
    watch::Watch,
};
use crate::{
    engine::{CommitMode, Committer, Halt},
    fault::BoxError,
    pipeline::{Context, Listener, Listeners, WriteCount},
    store::{Failure, FileRole, Milestone, catching},
};
use futures_util::future::{FutureExt, LocalBoxFuture};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
use std::{cell::RefCell, fmt::Display, marker::PhantomData, ops::ControlFlow};

/// A step that is one call. `#[tasklet]` returns one.
///
/// What it returns is stored, so that a restart gets the same value without another call.
#[must_use = "a step does nothing until it is passed to `job.run(..)`"]
pub struct Tasklet<F, T> {
    options: Options,
    work: F,
    value: PhantomData<fn() -> T>,
}

/// A step that is called until it returns `Break`, with a commit after each turn.
///
/// `#[tasklet]` returns one if the function returns `ControlFlow`.
#[must_use = "a step does nothing until it is passed to `job.run(..)`"]
pub struct RepeatingTasklet<F, T> {
    options: Options,
    work: F,
    value: PhantomData<fn() -> T>,
}

struct Options {
    head: StepHead,
    in_transaction: bool,
    listeners: Listeners,
    repeat: Option<Repeat>,
}

impl Options {
    fn new(head: StepHead, repeat: Option<Repeat>) -> Self {
        Self {
            head: StepHead { is_tasklet: true, ..head },
            in_transaction: false,
            listeners: Listeners::default(),
            repeat,
        }
    }
}

impl<F: AsyncFnOnce(&Resources, &Context<'_>) -> Result<T, BoxError>, T> Tasklet<F, T> {
    /// A tasklet that runs at least once.
    pub fn new(head: impl Into<StepHead>, work: F) -> Self {
        Self { options: Options::new(head.into(), None), work, value: PhantomData }
    }
}

impl<F: AsyncFnMut(&Resources, &Context<'_>) -> Result<ControlFlow<T>, BoxError>, T>
    RepeatingTasklet<F, T>
{
    /// A repeating tasklet, each turn of which runs at least once.
    /// The limits on turns and errors apply to the whole instance, and the time limit to one execution.
    pub fn new(head: impl Into<StepHead>, repeat: Repeat, work: F) -> Self {
        Self { options: Options::new(head.into(), Some(repeat)), work, value: PhantomData }
    }
}

macro_rules! options {
    ($($tasklet:ident),*) => {$(
        impl<F, T> $tasklet<F, T> {
            /// Gives the tasklet a transaction, in which its effects and its progress commit together.
            pub fn in_transaction(mut self, in_transaction: bool) -> Self {
                self.options.in_transaction = in_transaction;
                self
            }

            /// Adds a listener, whose `before_step` and `after_step` are called.
            pub fn listener(mut self, listener: impl Listener) -> Self {
                self.options.listeners.add(listener);
                self
            }

            /// Makes the tasklet use the database of this name, in place of the job's database.
            pub fn database(mut self, name: impl Into<String>) -> Self {
                self.options.head.database = Some(name.into());
                self
            }

            /// Distinguishes this run of the step from its other runs in the same job.
            pub fn key(mut self, key: impl Display) -> Self {
                self.options.head.key = Some(key.to_string());
                self
            }
        }
    )*};
}
options!(Tasklet, RepeatingTasklet);

impl<F, T> Step for Tasklet<F, T>
where
    F: AsyncFnOnce(&Resources, &Context<'_>) -> Result<T, BoxError>,
    T: Serialize + DeserializeOwned,
{
    type Output = T;

    async fn run_in(self, job: &Job, is_attempt: bool) -> Result<T, Failure> {
        let mut work = Some(self.work);
        let mut turn = async |resources: &Resources, context: &Context<'_>| {
            let work = work.take().expect("only a tasklet that repeats is called again");
            Ok(ControlFlow::Break(serde_json::to_value(work(resources, context).await?)?))
        };
        restore(job, run(job, self.options, is_attempt, &mut turn).await?)
    }
}

impl<F, T> Step for RepeatingTasklet<F, T>
where
    F: AsyncFnMut(&Resources, &Context<'_>) -> Result<ControlFlow<T>, BoxError>,
    T: Serialize + DeserializeOwned,
{
    type Output = Repeated<T>;

    async fn run_in(mut self, job: &Job, is_attempt: bool) -> Result<Repeated<T>, Failure> {
        let mut turn = async |resources: &Resources, context: &Context<'_>| match (self.work)(
            resources, context,
        )
        .await?
        {
            ControlFlow::Break(value) => {
                Ok(ControlFlow::Break(serde_json::to_value(Repeated::Finished(value))?))
            }
            ControlFlow::Continue(()) => Ok(ControlFlow::Continue(())),
        };
        // If a limit ended the tasklet, no value is stored.
        let (name, value) = run(job, self.options, is_attempt, &mut turn).await?;
        if value.is_null() { Ok(Repeated::Limited) } else { restore(job, (name, value)) }
    }
}

fn restore<T: DeserializeOwned>(job: &Job, (step, value): (String, Value)) -> Result<T, Failure> {
    serde_json::from_value(value).map_err(|error| {
        job.shared().fail(&step, Failure::of(&error).at("it has stored no value of its type"))
    })
}

type Turned = Result<ControlFlow<Value>, BoxError>;

trait Turn {
    fn take<'a>(
        &'a mut self,
        resources: &'a Resources,
        context: &'a Context<'a>,
    ) -> LocalBoxFuture<'a, Turned>;
}

impl<F: AsyncFnMut(&Resources, &Context<'_>) -> Turned> Turn for F {
    fn take<'a>(
        &'a mut self,
        resources: &'a Resources,
        context: &'a Context<'a>,
    ) -> LocalBoxFuture<'a, Turned> {
        self(resources, context).boxed_local()
    }
}

/// Returns the step's name and value. The future is boxed here so that users' crates do not compile it again.
fn run<'a>(
    job: &'a Job,
    options: Options,
    is_attempt: bool,
    turn: &'a mut dyn Turn,
) -> LocalBoxFuture<'a, Result<(String, Value), Failure>> {
    Box::pin(async move {
        let Options { head, in_transaction, listeners, repeat } = options;
        let command_line = head.command_line.clone();
        let record = match job.enter(head, is_attempt).await? {
            Entered::Done(record) => *record,
            Entered::MustRun(step) => {
                let work = async |step: &mut StepRun| {
                    let mut committer =
                        Committer::claim(step, CommitMode::EachChunk, in_transaction).await?;
                    let result = catching(async {
                        let watch = Watch::before(step, command_line.as_deref()).await?;
                        take_turns(step, &mut committer, repeat, &watch, turn).await
                    })
                    .await;
                    committer.close(step).await;
                    result?
                };
                job.leave(step.run(&listeners, work).await).await?
            }
        };
        Ok((record.name, job.shared().passwords.restore(&record.checkpoint.value)))
    })
}

/// Calls the tasklet until it has finished, with a commit after each turn.
async fn take_turns(
    step: &mut StepRun,
    committer: &mut Committer,
    repeat: Option<Repeat>,
    watch: &Watch,
    turn: &mut dyn Turn,
) -> Result<(), Halt> {
    let counts = committer.progress.counts;
    let mut turns =
        repeat.unwrap_or_default().after(counts.commits + counts.rollbacks, counts.rollbacks);
    while committer.progress.milestone != Milestone::Completed {
        let (scope, mut next) = (step.scope(), committer.progress.clone());
        if scope.stop.is_cancelled() && repeat.is_some() {
            return Err(Halt::Stopped);
        }
        if turns.has_another() {
            committer.begin_chunk(true).await?;
            let (written, files) = (WriteCount::default(), RefCell::default());
            let context = Context {
                tx: committer.transaction(),
                event: Some(&written),
                touched: Some(&files),
                ..scope.context(&next.counts)
            };
            let turned = turn.take(step.resources(), &context).await;
            for listed in files.borrow().iter().filter(|file| file.role == FileRole::Listed) {
                scope.data.check_listed(&scope.step, &listed.path)?;
            }
            if turned.is_ok() {
                next.counts.commits += 1;
                next.counts.written += written.0.get();
                next.add_files(files.take());
            } else {
                committer.rollback().await;
                next.counts.rollbacks += 1;
            }
            if let Some(Repeated::Finished(value)) = turns.note(turned).transpose()? {
                (next.value, next.milestone) =
                    (step.shared().passwords.hide(&value), Milestone::Completed);
            }
        } else {
            next.milestone = Milestone::Completed;
        }
        if next.milestone == Milestone::Completed {
            next.add_files(watch.changed_files(step.shared()).await?);
        }
        committer.commit(step, next).await?;
    }
    Ok(())
}

impl Job {
    /// Computes a value once in an instance, such as the time or a folder's listing.
    pub async fn once<T: Serialize + DeserializeOwned>(
        &self,
        name: &str,
        compute: impl AsyncFnOnce() -> JobResult<T>,
    ) -> Result<T, Failure> {
        let work = async |_: &Resources, _: &Context<'_>| {
            compute().await.map_err(|error| BoxError::from(error.failure))
        };
        // This tasklet does not count as running, since a step inside `compute` may wait for all running steps.
        Tasklet::new(name, work).run_in(self, false).await
    }
}
