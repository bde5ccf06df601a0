//! The stages that look at more than one item: `process_chunk`, `group` and `tally`.

use super::{
    Context, Processor, SharedProcessor,
    erased::{
        DynProcessor, Emit, Entry, Items, Map, OutputBuffer, Role, Sharing, Stage, Wiring, Work,
        gather, typed, typed_mut,
    },
    sharing::{Replica, Share},
};
use crate::{
    fault::{BoxError, DynError, Fatal, Fault, IntoError, Lens},
    store::Position,
};
use async_trait::async_trait;
use serde::{Serialize, de::DeserializeOwned};
use std::{any::Any, collections::HashMap, marker::PhantomData, sync::Arc};

/// Calls a function on a slice of items, and emits its results one by one, as if each item had its own call.
pub struct WholeChunk<P, O, E, Types> {
    processor: P,
    /// The results that are not yet emitted, by the index of their item.
    results: HashMap<usize, Result<O, E>>,
    has_answered: bool,
    types: PhantomData<fn() -> Types>,
}

pub fn whole_chunk<I: 'static, P, Style: 'static, O, E, Kind: 'static>(processor: P) -> Stage
where
    P: Processor<[I], Style, Output = Vec<Result<O, E>>>,
    O: Send + 'static,
    E: IntoError<Kind> + Send,
{
    let work = Work::Items(Box::new(WholeChunk::<P, O, E, (I, Style, Kind)>::new(processor)));
    Stage::new::<I, O, E, O>(work, Role::Processor(P::TIMING), P::IS_ASYNC)
}

impl<P, O, E, Types> WholeChunk<P, O, E, Types> {
    fn new(processor: P) -> Self {
        Self { processor, results: HashMap::new(), has_answered: false, types: PhantomData }
    }
}

impl<I: 'static, P, Style: 'static, O, E, Kind: 'static> Share
    for WholeChunk<P, O, E, (I, Style, Kind)>
where
    P: SharedProcessor<[I], Style, Output = Vec<Result<O, E>>>,
    O: Send + 'static,
    E: IntoError<Kind> + Send,
{
    type Overlaps = P::Overlaps;

    fn share(self) -> Sharing {
        let function = Arc::new(self.processor);
        let replica = move || {
            Box::new(WholeChunk::<_, O, E, (I, (Style,), Kind)>::new(Replica(function.clone())))
                as _
        };
        Sharing { replica: Arc::new(replica), concurrent: None, sends_errors: P::SENDS_ERRORS }
    }
}

#[async_trait(?Send)]
impl<I: 'static, P, Style: 'static, O, E, Kind: 'static> DynProcessor
    for WholeChunk<P, O, E, (I, Style, Kind)>
where
    P: Processor<[I], Style, Output = Vec<Result<O, E>>>,
    O: Send + 'static,
    E: IntoError<Kind> + Send,
{
    async fn run(
        &mut self,
        input: &mut dyn Items,
        todo: &[Entry],
        done: &mut usize,
        buffer: OutputBuffer<'_>,
        context: &Context<'_>,
    ) -> Result<(), BoxError> {
        while let Some(&entry) = todo.get(*done) {
            if let Some(result) = self.results.remove(&entry.item) {
                Map::emit(
                    result.map_err(E::into_error)?,
                    entry,
                    typed_mut(buffer.items),
                    buffer.entries,
                );
                *done += 1;
                continue;
            }
            // After the first call, an item without a result is being retried, so it is passed alone.
            let mut asked = if self.has_answered { vec![entry] } else { todo[*done..].to_vec() };
            asked.sort_by_key(|entry| entry.item);
            let places = gather(input, &asked, true);
            let answers = self.processor.call(&typed(input)[places], context).await;
            gather(input, &asked, false);
            let answers = answers.map_err(OfWholeChunk)?;
            if answers.len() != asked.len() {
                let (answers, asked) = (answers.len(), asked.len());
                return Err(Fatal(format!(
                    "`process_chunk` returned {answers} results for {asked} items"
                ))
                .into());
            }
            self.results.extend(asked.iter().map(|entry| entry.item).zip(answers));
            self.has_answered = true;
        }
        Ok(())
    }

    fn reset(&mut self) {
        self.results.clear();
        self.has_answered = false;
    }

    fn takes_whole_chunks(&self) -> bool {
        true
    }

    fn accept(&self, output: Box<dyn Any>, from: Entry, buffer: OutputBuffer<'_>) {
        let output = output.downcast::<O>().expect("the recovery's shape was checked");
        Map::emit(*output, from, typed_mut(buffer.items), buffer.entries);
    }
}

/// Keeps the failure of a whole call from being blamed on its first item.
#[derive(Debug, thiserror::Error)]
#[error("processing the chunk from here failed")]
struct OfWholeChunk(#[source] BoxError);

impl Fault for OfWholeChunk {
    type Wraps = ();

    fn wrapped(&self) -> Option<&DynError> {
        Some(Fatal::class())
    }
}

inventory::submit!(Lens::of::<OfWholeChunk, _>());

type Starts = Box<dyn Fn(&dyn Items, Option<usize>, usize) -> bool + Send>;

/// Finds an item in its group.
pub type Member = fn(&dyn Any, usize) -> Option<&dyn Any>;

pub struct Grouper {
    /// Whether an item starts a group. It is also given the previous item, unless that record could not be read.
    pub starts: Starts,
    /// Moves the items into groups of these sizes.
    pub collect: fn(&mut dyn Items, &[usize], &mut dyn Items),
    pub member: Member,
    pub new_items: fn() -> Box<dyn Items>,
}

pub fn grouper<I: Send + 'static>(
    starts: impl Fn(Option<&I>, &I) -> bool + Send + 'static,
) -> Grouper {
    Grouper {
        starts: Box::new(move |items, before, item| {
            let items = typed::<I>(items);
            starts(before.map(|before| &items[before]), &items[item])
        }),
        collect: |items, sizes, groups| {
            let mut items = typed_mut::<I>(items).drain(..);
            typed_mut::<Vec<I>>(groups)
                .extend(sizes.iter().map(|&size| items.by_ref().take(size).collect()));
        },
        member: |group, nth| Some(group.downcast_ref::<Vec<I>>()?.get(nth)?),
        new_items: || Box::new(Vec::<Vec<I>>::new()),
    }
}

type Add =
    Box<dyn FnMut(Option<&Position>, &dyn Items, &[Entry]) -> Result<Position, BoxError> + Send>;

pub struct Tally {
    pub wiring: Wiring,
    /// Adds items to a stored total. Each call starts from the stored total, so there is nothing to roll back.
    pub add: Add,
}

pub fn tally<I: 'static, T>(
    wiring: Wiring,
    initial: T,
    mut add: impl FnMut(&mut T, &I) + Send + 'static,
) -> Tally
where
    T: Serialize + DeserializeOwned + Send + 'static,
{
    let add: Add = Box::new(move |stored, items, entries| {
        let mut total: T = match stored {
            Some(stored) => stored.parse()?,
            None => Position::of(&initial)?.parse()?,
        };
        let items = typed::<I>(items);
        entries.iter().for_each(|entry| add(&mut total, &items[entry.item]));
        Position::of(&total)
    });
    Tally { wiring, add }
}
