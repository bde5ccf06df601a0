//! A processor behind `dyn`, and what each kind does with its output.

use super::{Entry, Erased, Items, OutputBuffer, typed, typed_mut};
use crate::{
    fault::BoxError,
    pipeline::{Context, Processor},
};
use async_trait::async_trait;
use futures_util::future::LocalBoxFuture;
use std::{any::Any, sync::Arc};

#[async_trait(?Send)]
pub trait DynProcessor: Any + Send {
    /// Works through `todo` from `done` on, and leaves `done` at the entry that failed.
    async fn run(
        &mut self,
        input: &mut dyn Items,
        todo: &[Entry],
        done: &mut usize,
        buffer: OutputBuffer<'_>,
        context: &Context<'_>,
    ) -> Result<(), BoxError>;

    /// Called before the first `run` on new input.
    fn reset(&mut self) {}

    /// Whether the processor takes a whole chunk in one call.
    /// It is then not given single items for listeners or the throttle.
    fn takes_whole_chunks(&self) -> bool {
        false
    }

    /// Emits what `recover` returned in the processor's place.
    fn accept(&self, output: Box<dyn Any>, from: Entry, buffer: OutputBuffer<'_>);
}

#[async_trait(?Send)]
impl<I: 'static, P, Style: 'static, E> DynProcessor for Erased<P, (I, Style, E)>
where
    P: Processor<I, Style, Output: 'static>,
    E: Emit<P::Output>,
{
    async fn run(
        &mut self,
        input: &mut dyn Items,
        todo: &[Entry],
        done: &mut usize,
        buffer: OutputBuffer<'_>,
        context: &Context<'_>,
    ) -> Result<(), BoxError> {
        let (input, items) = (typed::<I>(input), typed_mut(buffer.items));
        let stale = typed_mut::<E::Item>(buffer.stale);
        for &entry in &todo[*done..] {
            stale.pop();
            context.key.iter().for_each(|key| key.point_at(todo, *done..*done + 1));
            let output = self.0.call(&input[entry.item], context).await?;
            E::emit(output, entry, items, buffer.entries);
            *done += 1;
        }
        Ok(())
    }

    fn accept(&self, output: Box<dyn Any>, from: Entry, buffer: OutputBuffer<'_>) {
        let output = output.downcast::<P::Output>().expect("the recovery's shape was checked");
        E::emit(*output, from, typed_mut(buffer.items), buffer.entries);
    }
}

/// What a stage does with a processor's output.
pub trait Emit<O>: 'static {
    /// The type of the new items, or `()` if the stage passes its input on.
    type Item: Send + 'static;
    const PASSES_INPUT_ON: bool = false;

    fn emit(output: O, from: Entry, items: &mut Vec<Self::Item>, entries: &mut Vec<Entry>);
}

impl<O: Send + 'static> Emit<O> for Map {
    type Item = O;

    fn emit(output: O, from: Entry, items: &mut Vec<O>, entries: &mut Vec<Entry>) {
        entries.push(Entry { item: items.len(), record: from.record });
        items.push(output);
    }
}

impl<O: IntoIterator<Item: Send + 'static>> Emit<O> for FlatMap {
    type Item = O::Item;

    fn emit(output: O, from: Entry, items: &mut Vec<O::Item>, entries: &mut Vec<Entry>) {
        output.into_iter().for_each(|item| Map::emit(item, from, items, entries));
    }
}

impl Emit<bool> for Filter {
    type Item = ();
    const PASSES_INPUT_ON: bool = true;

    fn emit(keep: bool, from: Entry, _: &mut Vec<()>, entries: &mut Vec<Entry>) {
        entries.extend(keep.then_some(from));
    }
}

impl Emit<()> for Check {
    type Item = ();
    const PASSES_INPUT_ON: bool = true;

    fn emit((): (), from: Entry, _: &mut Vec<()>, entries: &mut Vec<Entry>) {
        entries.push(from);
    }
}

pub enum Map {}

pub enum FlatMap {}

pub enum Filter {}

pub enum Check {}

/// Returns what [`DynProcessor::accept`] takes.
pub type Calling<'a> = LocalBoxFuture<'a, Result<Box<dyn Any>, BoxError>>;

pub trait ConcurrentCall: Send + Sync {
    fn call<'a>(&'a self, item: &'a dyn Any, context: &'a Context<'a>) -> Calling<'a>;
}

#[derive(Clone)]
pub struct Sharing {
    pub replica: Arc<dyn Fn() -> Box<dyn DynProcessor> + Send + Sync>,
    /// `None` unless the processor takes single items and its calls can overlap.
    pub concurrent: Option<Arc<dyn ConcurrentCall>>,
    pub sends_errors: bool,
}
