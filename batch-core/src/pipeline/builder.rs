use super::{
    IntoWriter, Plan, Processor, Reader,
    erased::{Check, Emit, Erased, Filter, FlatMap, Map, Stage},
};
use crate::{
    check::{Of, Processes, Reads, Stages},
    fault::IntoError,
};
use std::{convert::Infallible, marker::PhantomData};

/// Starts a pipeline.
pub fn read<R, Kind: 'static>(reader: R) -> Source<R::Item, Reads<R::Error>>
where
    R: Reader<Error: IntoError<Kind> + Send>,
{
    let plan = Plan::new(Box::new(Erased::<R, Kind>(reader, PhantomData)));
    Source { plan, types: PhantomData }
}

/// A reader and its processors, which yield items of type `I`.
///
/// `S` lists the stages' types for the compile-time check.
#[must_use = "a pipeline ends with `.write(..)`"]
pub struct Source<I, S> {
    plan: Plan,
    types: PhantomData<fn() -> (I, S)>,
}

type After<I, P, Style, S> =
    Processes<I, <P as Processor<I, Style>>::Output, <P as Processor<I, Style>>::Error, S>;

impl<I: Send + 'static, S> Source<I, S> {
    /// Turns each item into another.
    pub fn process<P, Style: 'static>(self, f: P) -> Source<P::Output, After<I, P, Style, S>>
    where
        P: Processor<I, Style, Output: Send + 'static>,
    {
        self.then::<P, Style, Map, _, _>(f)
    }

    /// Drops the items for which `keep` is false. They count as filtered.
    pub fn filter(self, mut keep: impl FnMut(&I) -> bool + Send + 'static) -> Self {
        self.then::<_, _, Filter, _, _>(move |item: &I| Ok::<_, Infallible>(keep(item)))
    }

    /// Turns each item into another, or drops it by returning `Ok(None)`.
    pub fn filter_map<P, Style: 'static, O>(self, f: P) -> Source<O, After<I, P, Style, S>>
    where
        P: Processor<I, Style, Output = Option<O>>,
        O: Send + 'static,
    {
        self.then::<P, Style, FlatMap, _, _>(f)
    }

    /// Validates each item, and passes it on unchanged.
    pub fn check<P, Style: 'static>(self, f: P) -> Source<I, After<I, P, Style, S>>
    where
        P: Processor<I, Style, Output = ()>,
    {
        self.then::<P, Style, Check, _, _>(f)
    }

    /// Turns each item into any number. What one record becomes is written whole or skipped whole.
    pub fn flat_map<P, Style: 'static, O>(self, f: P) -> Source<O, After<I, P, Style, S>>
    where
        P: Processor<I, Style, Output: IntoIterator<Item = O> + 'static>,
        O: Send + 'static,
    {
        self.then::<P, Style, FlatMap, _, _>(f)
    }

    /// Writes the items.
    pub fn write<W: IntoWriter<I, Style>, Style>(self, writer: W) -> Sink<I, W::Added<S>> {
        Sink::<I, S> { plan: self.plan, types: PhantomData }.write(writer)
    }

    fn then<P, Style: 'static, E, O, Next>(mut self, f: P) -> Source<O, Next>
    where
        P: Processor<I, Style, Output: 'static>,
        E: Emit<P::Output>,
    {
        self.plan.add(Stage::of_items::<I, P, Style, E>(f));
        Source { plan: self.plan, types: PhantomData }
    }
}

/// A whole pipeline, which writes items of type `I`.
#[must_use = "return the pipeline from a `#[step]` function"]
pub struct Sink<I, S> {
    plan: Plan,
    types: PhantomData<fn() -> (I, S)>,
}

impl<I, S> Sink<I, S> {
    /// Writes the same items to another destination.
    pub fn write<W: IntoWriter<I, Style>, Style>(mut self, writer: W) -> Sink<I, W::Added<S>> {
        self.plan.add(writer.into_stage());
        Sink { plan: self.plan, types: PhantomData }
    }
}

/// A reader, any processors and at least one writer.
#[diagnostic::on_unimplemented(
    message = "a step must return a whole pipeline",
    label = "expected `read(..)`, any processors, then `.write(..)`",
    note = "end it with `.write(..)`, and with no semicolon"
)]
pub trait Pipeline: Sized {
    #[doc(hidden)]
    type Stages: Stages;

    /// Erases its types, ready for rules and listeners.
    fn plan(self) -> Plan;

    #[doc(hidden)]
    fn checked(self) -> (Of<Self::Stages>, Plan) {
        (Of(PhantomData), self.plan())
    }
}

#[diagnostic::do_not_recommend]
impl<I, S: Stages> Pipeline for Sink<I, S> {
    type Stages = S;

    fn plan(self) -> Plan {
        self.plan
    }
}
