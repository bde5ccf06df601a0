use super::{Job, Resources, Step, StepHead, StepRun, body::Entered};
use crate::{
    BoxError, Context, Failure,
    engine::{Halt, catching},
    store::{Checkpoint, Commit, Milestone, Transaction},
};
use futures_util::future::{FutureExt, LocalBoxFuture};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
use std::fmt::Display;

/// A step that is one call. `#[tasklet]` returns one.
///
/// What it returns is stored, so that a restart gets the same value without another call.
#[must_use = "a step does nothing until it is passed to `job.run(..)`"]
pub struct Tasklet<F, T> {
    head: StepHead,
    in_transaction: bool,
    work: F,
    value: std::marker::PhantomData<fn() -> T>,
}

impl<F: AsyncFnOnce(&Resources, &Context<'_>) -> Result<T, BoxError>, T> Tasklet<F, T> {
    /// A tasklet that runs at least once.
    pub fn new(head: impl Into<StepHead>, work: F) -> Self {
        Self { head: head.into(), in_transaction: false, work, value: std::marker::PhantomData }
    }

    /// Gives it a transaction, in which its effects, its value and its completion commit together.
    pub fn in_transaction(self, in_transaction: bool) -> Self {
        Self { in_transaction, ..self }
    }

    /// Tells this run of the step from others in the same job.
    pub fn key(mut self, key: impl Display) -> Self {
        self.head.set_key(key);
        self
    }
}

impl<F, T> Step for Tasklet<F, T>
where
    F: AsyncFnOnce(&Resources, &Context<'_>) -> Result<T, BoxError>,
    T: Serialize + DeserializeOwned,
{
    type Output = T;

    async fn run_in(self, job: &Job) -> Result<T, Failure> {
        let name = self.head.name.clone();
        let value = run(job, self.head, self.in_transaction, Box::new(Some(self.work))).await?;
        serde_json::from_value(value).map_err(|error| {
            job.shared.fail(&name, Failure::of(&error).at("its stored value does not fit its type"))
        })
    }
}

trait Work {
    fn call<'a>(
        &'a mut self,
        resources: &'a Resources,
        context: &'a Context<'a>,
    ) -> LocalBoxFuture<'a, Result<Value, BoxError>>;
}

impl<F: AsyncFnOnce(&Resources, &Context<'_>) -> Result<T, BoxError>, T: Serialize> Work
    for Option<F>
{
    fn call<'a>(
        &'a mut self,
        resources: &'a Resources,
        context: &'a Context<'a>,
    ) -> LocalBoxFuture<'a, Result<Value, BoxError>> {
        let work = self.take().expect("a tasklet is called once");
        async move { Ok(serde_json::to_value(work(resources, context).await?)?) }.boxed_local()
    }
}

async fn run(
    job: &Job,
    head: StepHead,
    in_transaction: bool,
    mut work: Box<dyn Work + '_>,
) -> Result<Value, Failure> {
    let mut step = match job.enter(head).await? {
        Entered::AlreadyCompleted(checkpoint) => return Ok(checkpoint.value),
        Entered::MustRun(step) => step,
    };
    let result = async {
        let (tx, checkpoint) = step.claim(in_transaction).await?;
        let result = call_and_commit(&mut step, &*tx, checkpoint, in_transaction, &mut *work).await;
        tx.close().await;
        result
    };
    let result = result.await;
    Ok(job.leave(step.end(result).await).await?.value)
}

async fn call_and_commit(
    step: &mut StepRun,
    tx: &dyn Transaction,
    mut checkpoint: Checkpoint,
    in_transaction: bool,
    work: &mut dyn Work,
) -> Result<(), Halt> {
    if checkpoint.milestone == Milestone::Completed {
        return Ok(());
    }
    if in_transaction {
        tx.begin(true).await?;
    }
    let context =
        Context { tx: in_transaction.then_some(tx), ..step.scope().context(&checkpoint.counts) };
    checkpoint.value = catching(work.call(step.resources(), &context)).await??;
    checkpoint.sequence += 1;
    checkpoint.counts.commits += 1;
    checkpoint.milestone = Milestone::Completed;
    if !in_transaction {
        tx.begin(true).await?;
    }
    tx.commit(Commit { checkpoint: &checkpoint, rejects: &[], more: false }).await?;
    step.follow(&checkpoint);
    Ok(())
}
