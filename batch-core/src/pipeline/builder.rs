//! Builds a pipeline from a reader, processors and writers.

use super::{
    IntoWriter, Plan, Processor, Reader, Returning, Shares, Stateless,
    chunkwise::{self, WholeChunk},
    erased::{Check, Emit, Erased, Filter, FlatMap, Map, Stage, typed},
};
use crate::{
    facts::{Calls, Of, Processes, Reads, Stages, Writes},
    fault::IntoError,
};
use serde::{Serialize, de::DeserializeOwned};
use std::{convert::Infallible, marker::PhantomData};

/// Starts a pipeline.
pub fn read<R, Kind: 'static>(reader: R) -> Source<R::Item, Reads<R::Item, R::Error>>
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

type After<I, P, Style, E, S> = Calls<
    Erased<P, (I, Style, E)>,
    Processes<I, <P as Processor<I, Style>>::Output, <P as Processor<I, Style>>::Error, S>,
>;

impl<I: Send + 'static, S> Source<I, S> {
    /// Turns each item into another.
    pub fn process<P, Taken: ?Sized, Style: 'static>(
        self,
        f: P,
    ) -> Source<P::Output, After<I, P, Style, Map, S>>
    where
        P: Processor<I, Style, Output: Send + 'static> + Stateless<Taken, Style>,
    {
        self.then::<P, Style, Map, _, _>(f)
    }

    /// Drops the items for which `keep` is false. They count as filtered.
    pub fn filter(mut self, keep: impl Fn(&I) -> bool + Send + Sync + 'static) -> Self {
        self.plan.add(Stage::of_shared::<I, _, _, Filter>(move |item: &I| {
            Ok::<_, Infallible>(keep(item))
        }));
        self
    }

    /// Turns each item into another, or drops it by returning `Ok(None)`.
    pub fn filter_map<P, Taken: ?Sized, Style: 'static, O>(
        self,
        f: P,
    ) -> Source<O, After<I, P, Style, FlatMap, S>>
    where
        P: Processor<I, Style, Output = Option<O>> + Stateless<Taken, Style>,
        O: Send + 'static,
    {
        self.then::<P, Style, FlatMap, _, _>(f)
    }

    /// Validates each item, and passes it on unchanged.
    pub fn check<P, Taken: ?Sized, Style: 'static>(
        self,
        f: P,
    ) -> Source<I, After<I, P, Style, Check, S>>
    where
        P: Processor<I, Style, Output = ()> + Stateless<Taken, Style>,
    {
        self.then::<P, Style, Check, _, _>(f)
    }

    /// Turns each item into any number of items. The items of one record are all written, or all skipped.
    pub fn flat_map<P, Taken: ?Sized, Style: 'static, O>(
        self,
        f: P,
    ) -> Source<O, After<I, P, Style, FlatMap, S>>
    where
        P: Processor<I, Style, Output: IntoIterator<Item = O> + 'static> + Stateless<Taken, Style>,
        O: Send + 'static,
    {
        self.then::<P, Style, FlatMap, _, _>(f)
    }

    /// Processes the whole chunk in one call, for one lookup in place of many.
    ///
    /// `f` returns a result for each item, in order.
    /// If the call as a whole fails, that error belongs to no item and is never skipped.
    #[allow(clippy::type_complexity)]
    pub fn process_chunk<P, Taken: ?Sized, Style: 'static, O, E, Kind: 'static>(
        mut self,
        f: P,
    ) -> Source<
        O,
        Calls<
            WholeChunk<P, O, E, (I, Style, Kind)>,
            Processes<I, O, E, Processes<I, O, P::Error, S>>,
        >,
    >
    where
        P: Processor<[I], Style, Output = Vec<Result<O, E>>> + Stateless<Taken, Style>,
        O: Send + 'static,
        E: IntoError<Kind> + Send,
    {
        self.plan.add(chunkwise::whole_chunk::<I, P, Style, O, E, Kind>(f));
        Source { plan: self.plan, types: PhantomData }
    }

    /// Turns each item into another, with a state that goes from item to item and is stored with each chunk.
    ///
    /// A skipped record's changes to the state are undone, whichever stage skips the record.
    ///
    /// ```
    /// use batch_core::{BoxError, iter, read};
    ///
    /// let balances = read(iter([5, -2, 4])).scan(0, |balance: &mut i64, amount: &i64| {
    ///     *balance += amount;
    ///     Ok::<_, BoxError>(*balance)
    /// });
    /// ```
    pub fn scan<T, O, E, Kind: 'static>(
        mut self,
        initial: T,
        f: impl Fn(&mut T, &I) -> Result<O, E> + Send + 'static,
    ) -> Source<O, Processes<I, O, E, S>>
    where
        T: Serialize + DeserializeOwned + Send + 'static,
        O: Send + 'static,
        E: IntoError<Kind> + 'static,
    {
        self.plan.add(super::scan::stage(initial, f));
        Source { plan: self.plan, types: PhantomData }
    }

    /// Keeps a total over the items at this point of the pipeline, counting only records that end up written.
    /// The total commits with each chunk.
    ///
    /// The total is available to a footer and in the step's outcome. A step has one total, which may be a struct.
    pub fn tally<T>(mut self, initial: T, add: impl FnMut(&mut T, &I) + Send + 'static) -> Self
    where
        T: Serialize + DeserializeOwned + Send + 'static,
    {
        self.plan.tallies.push(chunkwise::tally(self.plan.tail, initial, add));
        self
    }

    /// Writes the items, and goes on with what the writer returns, such as rows with their generated keys.
    ///
    /// If a later stage skips a record, this writer's write of that record is undone too.
    pub fn write_returning<W, Kind: 'static>(
        mut self,
        writer: W,
    ) -> Source<W::Output, Writes<I, W::Error, S>>
    where
        W: Returning<I, Error: IntoError<Kind>>,
    {
        self.plan.add(Stage::returning::<I, W, Kind>(writer));
        Source { plan: self.plan, types: PhantomData }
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

/// These methods must be called directly after `read`.
impl<I: Send + 'static, E> Source<I, Reads<I, E>> {
    /// Ends a chunk early, once `is_full` returns true for the items read so far.
    pub fn end_chunk_when(
        mut self,
        mut is_full: impl FnMut(&[I]) -> bool + Send + 'static,
    ) -> Self {
        self.plan.is_full = Some(Box::new(move |items| is_full(typed(items))));
        self
    }

    /// Makes one item of consecutive records with the same key. A chunk never ends inside a group.
    ///
    /// A record that cannot be read has no key, so the groups on both sides are skipped with it.
    pub fn group<K: PartialEq>(
        self,
        key: impl Fn(&I) -> K + Send + 'static,
    ) -> Source<Vec<I>, Reads<I, E>> {
        self.grouped(move |before, item| before.is_some_and(|before| key(before) != key(item)))
    }

    /// Groups consecutive records into one item. A new group starts at each record for which `is_first` returns true.
    ///
    /// A record that cannot be read is skipped with the group that it follows.
    pub fn group_from(
        self,
        is_first: impl Fn(&I) -> bool + Send + 'static,
    ) -> Source<Vec<I>, Reads<I, E>> {
        self.grouped(move |_, item| is_first(item))
    }

    fn grouped(
        mut self,
        starts: impl Fn(Option<&I>, &I) -> bool + Send + 'static,
    ) -> Source<Vec<I>, Reads<I, E>> {
        self.plan.group(chunkwise::grouper(starts));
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

impl<I, S: Shares> Sink<I, S> {
    /// Like [`Pipeline::plan`], for a step that is built by hand and has `workers` or `concurrency`.
    pub fn shared_plan(self) -> Plan {
        S::share(self.plan)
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

    /// Erases the pipeline's types, so that rules and listeners can be added.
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
