//! Stages that several threads, or several calls at once, may use.

use super::{
    Context, Processor, Timing,
    erased::{Calling, ConcurrentCall, DynProcessor, Emit, Erased, Sharing, Stage, Work},
    processor::SharedProcessor,
};
use crate::{facts::Flag, fault::BoxError};
use futures_util::future::FutureExt;
use std::{any::Any, marker::PhantomData, sync::Arc};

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

    /// Makes the stage shareable, if its work is a `W`.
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

    /// A copy of a shared processor stage, for use on another chunk. `None` if the stage is not shared.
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
