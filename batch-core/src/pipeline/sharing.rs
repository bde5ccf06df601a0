//! Stages that several threads, or several calls at once, may use.

use super::{
    Context, Plan, Processor, Timing,
    erased::{DynProcessor, Emit, Erased, Stage, Work},
};
use crate::{
    facts::{Calls, Flag, No, Processes, Reads, Writes, WritesEach},
    fault::BoxError,
};
use futures_util::future::{FutureExt, LocalBoxFuture};
use std::{any::Any, marker::PhantomData, sync::Arc};

/// A [`Processor`] that changes nothing of its own: a function that is `Fn + Sync`.
#[diagnostic::on_unimplemented(
    message = "`workers` and `concurrency` call a stage several times at once, so it must be `Fn + Sync`",
    note = "keep what it changes in a `Mutex` or an atomic, or remove the option"
)]
pub trait SharedProcessor<I: ?Sized, Style>: Processor<I, Style> + Sync {
    /// Whether calls can overlap on one thread: it is async, and outside the transaction.
    type Overlaps: Flag;
    /// Whether its errors can change threads.
    const SENDS_ERRORS: bool = true;

    /// Calls the function.
    async fn call_shared(&self, item: &I, context: &Context<'_>) -> Result<Self::Output, BoxError>;
}

pub struct Replica<P>(pub Arc<P>);

#[diagnostic::do_not_recommend]
impl<I: ?Sized, Style, P: SharedProcessor<I, Style>> Processor<I, (Style,)> for Replica<P> {
    type Output = P::Output;
    type Error = P::Error;
    const TIMING: Timing = P::TIMING;

    async fn call(&mut self, item: &I, context: &Context<'_>) -> Result<P::Output, BoxError> {
        self.0.call_shared(item, context).await
    }
}

/// Returns what [`DynProcessor::accept`] takes.
type Calling<'a> = LocalBoxFuture<'a, Result<Box<dyn Any>, BoxError>>;

pub trait ConcurrentCall: Send + Sync {
    fn call<'a>(&'a self, item: &'a dyn Any, context: &'a Context<'a>) -> Calling<'a>;
}

#[derive(Clone)]
pub struct Sharing {
    pub replica: Arc<dyn Fn() -> Box<dyn DynProcessor> + Send + Sync>,
    /// `None` unless it takes single items, and its calls can overlap.
    pub concurrent: Option<Arc<dyn ConcurrentCall>>,
    pub sends_errors: bool,
}

/// A stage's work, whose function can be shared.
pub trait Share: DynProcessor {
    type Overlaps: Flag;

    fn share(self) -> Sharing;
}

impl<I: 'static, P, Style: 'static> ConcurrentCall for Erased<Arc<P>, (I, Style)>
where
    P: SharedProcessor<I, Style, Output: 'static>,
{
    fn call<'a>(&'a self, item: &'a dyn Any, context: &'a Context<'a>) -> Calling<'a> {
        let item = item.downcast_ref().expect(super::erased::TYPES_MEET);
        self.0
            .call_shared(item, context)
            .map(|output| Ok(Box::new(output?) as Box<dyn Any>))
            .boxed_local()
    }
}

impl<I: 'static, P, Style: 'static, E> Share for Erased<P, (I, Style, E)>
where
    P: SharedProcessor<I, Style, Output: 'static>,
    E: Emit<P::Output>,
{
    type Overlaps = P::Overlaps;

    fn share(self) -> Sharing {
        let function = Arc::new(self.0);
        let concurrent = if P::Overlaps::IS_SET {
            Some(Arc::new(Erased::<_, (I, Style)>(function.clone(), PhantomData))
                as Arc<dyn ConcurrentCall>)
        } else {
            None
        };
        let replica = move || {
            Box::new(Erased::<_, (I, (Style,), E)>(Replica(function.clone()), PhantomData)) as _
        };
        Sharing { replica: Arc::new(replica), concurrent, sends_errors: P::SENDS_ERRORS }
    }
}

impl Stage {
    pub(crate) fn of_shared<I: 'static, P, Style: 'static, E>(processor: P) -> Self
    where
        P: SharedProcessor<I, Style, Output: 'static>,
        E: Emit<P::Output>,
    {
        Self::of_items::<I, P, Style, E>(processor).shared::<Erased<P, (I, Style, E)>>()
    }

    /// Makes it shared, if its work is a `W`.
    pub(crate) fn shared<W: Share>(self) -> Self {
        match self.work {
            Work::Items(work) if (&*work as &dyn Any).is::<W>() => {
                let work =
                    (work as Box<dyn Any>).downcast::<W>().expect("its type has just been checked");
                let sharing = work.share();
                Self { work: Work::Items((sharing.replica)()), sharing: Some(sharing), ..self }
            }
            _ => self,
        }
    }

    /// Another of a shared processor, for another chunk.
    pub(crate) fn replica(&self) -> Option<Self> {
        let sharing = self.sharing.clone()?;
        Some(Self {
            work: Work::Items((sharing.replica)()),
            sharing: Some(sharing),
            routes: Vec::new(),
            state: None,
            ..*self
        })
    }
}

/// A list of stages whose functions are all `Fn + Sync`.
#[diagnostic::on_unimplemented(
    message = "`workers` and `concurrency` call a stage several times at once, so each must be `Fn + Sync`",
    note = "keep what a stage changes in a `Mutex` or an atomic, or remove the option"
)]
pub trait Shares {
    /// Whether any of them is asynchronous.
    type Overlaps: Flag;

    /// Prepares each stage of the plan to be called several times at once.
    fn share(plan: Plan) -> Plan;
}

impl<I, E> Shares for Reads<I, E> {
    type Overlaps = No;

    fn share(plan: Plan) -> Plan {
        Plan { is_shareable: true, ..plan }
    }
}

macro_rules! like_the_earlier {
    ($($stage:ident<$($part:ident),*>),*) => {$(
        impl<$($part,)* S: Shares> Shares for $stage<$($part,)* S> {
            type Overlaps = S::Overlaps;

            fn share(plan: Plan) -> Plan {
                S::share(plan)
            }
        }
    )*};
}
like_the_earlier!(Processes<I, O, E>, Writes<I, E>, WritesEach<I, E>);

impl<W: Share, S: Shares> Shares for Calls<W, S> {
    type Overlaps = <W::Overlaps as Flag>::Or<S::Overlaps>;

    fn share(plan: Plan) -> Plan {
        let plan = S::share(plan).with_each_stage(|stage| stage.shared::<W>());
        Plan { has_async_function: Self::Overlaps::IS_SET, ..plan }
    }
}
