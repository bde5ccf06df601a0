//! Stages with their types erased. The loops over items here are all the engine's generic code.

use super::{
    Context, Destination, Parser, Processor, Reader, Record, Resumes, Returning, Timing, Writer,
    sharing::Sharing,
};
use crate::{
    BoxError, Phase, Position, StepOutcome,
    fault::{IntoError, short_type_name},
    store::{ExportFormat, InputFile},
};
use async_trait::async_trait;
use std::{
    any::{Any, TypeId},
    collections::HashMap,
    marker::PhantomData,
    ops::Range,
    sync::Arc,
};

/// A `Vec` of some type of item.
pub trait Items: Any + Send {
    fn at(&self, index: usize) -> &dyn Any;
    fn swap(&mut self, a: usize, b: usize);
    fn length(&self) -> usize;
    fn truncate(&mut self, length: usize);
    /// Moves the last item to the end of `other`.
    fn pass_last(&mut self, other: &mut dyn Items);
}

impl<T: Send + 'static> Items for Vec<T> {
    fn at(&self, index: usize) -> &dyn Any {
        &self[index]
    }

    fn swap(&mut self, a: usize, b: usize) {
        self.as_mut_slice().swap(a, b);
    }

    fn length(&self) -> usize {
        self.len()
    }

    fn truncate(&mut self, length: usize) {
        Vec::truncate(self, length);
    }

    fn pass_last(&mut self, other: &mut dyn Items) {
        typed_mut(other).extend(self.pop());
    }
}

pub const TYPES_MEET: &str = "the builder has checked that the stages' types meet";

pub fn typed<T: 'static>(items: &dyn Items) -> &[T] {
    (items as &dyn Any).downcast_ref::<Vec<T>>().expect(TYPES_MEET)
}

pub fn typed_mut<T: 'static>(items: &mut dyn Items) -> &mut Vec<T> {
    (items as &mut dyn Any).downcast_mut().expect(TYPES_MEET)
}

/// An item's place in its [`Items`], and its record's place in the chunk.
#[derive(Clone, Copy, Debug)]
pub struct Entry {
    pub item: usize,
    pub record: usize,
}

/// Swaps the entries' items together, or back apart, and returns where they are when together.
///
/// `entries` is in the order of its items. Filtered and skipped items lie between them.
pub fn gather(items: &mut dyn Items, entries: &[Entry], together: bool) -> Range<usize> {
    let start = entries.first().map_or(0, |first| first.item);
    let places = start..start + entries.len();
    let moves = places.clone().zip(entries).filter(|(place, entry)| *place != entry.item);
    let swap = |(place, entry): (usize, &Entry)| items.swap(place, entry.item);
    if together {
        moves.for_each(swap)
    } else {
        moves.rev().for_each(swap)
    }
    places
}

/// Where a stage puts what it returns.
pub struct Outlet<'a> {
    pub items: &'a mut dyn Items,
    pub entries: &'a mut Vec<Entry>,
}

/// A chunk's records as their source has them.
#[derive(Default)]
pub struct Records {
    raw: Vec<u8>,
    ends_and_lines: Vec<(usize, Option<u64>)>,
    /// Only a replay has them.
    tickets: HashMap<usize, String>,
    /// Each part of the input, with its first record.
    sources: Vec<(usize, Arc<str>)>,
}

/// So much of the input ends a chunk, however few records it is.
const LARGEST_CHUNK: usize = 64 << 20;

impl Records {
    pub fn len(&self) -> usize {
        self.ends_and_lines.len()
    }

    pub fn line(&self, record: usize) -> Option<u64> {
        self.ends_and_lines.get(record)?.1
    }

    pub fn raw(&self, record: usize) -> &[u8] {
        let start = record.checked_sub(1).map_or(0, |before| self.ends_and_lines[before].0);
        &self.raw[start..self.ends_and_lines[record].0]
    }

    pub fn ticket(&self, record: usize) -> Option<&str> {
        self.tickets.get(&record).map(String::as_str)
    }

    pub fn source(&self, record: usize) -> Option<&Arc<str>> {
        let started = self.sources.partition_point(|(first, _)| *first <= record);
        Some(&self.sources[..started].last()?.1)
    }

    fn note_source(&mut self, record: usize, source: Arc<str>) {
        if self.sources.last().is_none_or(|(_, last)| !Arc::ptr_eq(last, &source)) {
            self.sources.push((record, source));
        }
    }

    pub fn are_too_large(&self) -> bool {
        self.raw.len() > LARGEST_CHUNK
    }

    /// Moves the last record to the end of `other`.
    pub fn pass_last(&mut self, other: &mut Self) {
        let Some(last) = self.len().checked_sub(1) else { return };
        if let Some(source) = self.source(last) {
            other.note_source(other.len(), source.clone());
        }
        other.tickets.extend(self.tickets.remove(&last).map(|ticket| (other.len(), ticket)));
        other.raw.extend_from_slice(self.raw(last));
        other.ends_and_lines.push((other.raw.len(), self.line(last)));
        self.raw.truncate(self.raw.len() - self.raw(last).len());
        self.ends_and_lines.pop();
    }

    pub fn clear(&mut self) {
        self.tickets.clear();
        self.sources.clear();
        self.raw.clear();
        self.ends_and_lines.clear();
    }
}

/// What the engine needs to know of a reader while it runs on another thread.
#[derive(Clone)]
pub struct Origin {
    pub name: String,
    pub path: Option<std::path::PathBuf>,
    pub resumes: Resumes,
    pub may_be_interrupted: bool,
    pub shares_lines: bool,
    pub bookmark: Option<String>,
    pub error_type: &'static str,
    pub render: fn(&dyn Any) -> String,
    pub new_items: fn() -> Box<dyn Items>,
}

#[async_trait(?Send)]
pub trait Feed: Send {
    fn origin(&self) -> Origin;
    async fn open(
        &mut self,
        from: Option<&Position>,
        context: &Context<'_>,
    ) -> Result<(), BoxError>;
    /// Reads up to `size` records or the first error. Returns true at the end of the input.
    async fn fill(
        &mut self,
        size: usize,
        records: &mut Records,
        outlet: Outlet<'_>,
    ) -> Result<bool, BoxError>;
    fn parser(&mut self) -> Option<Box<dyn ParsesChunk>>;
    /// Like `fill`, and leaves the parsing to the parser.
    fn cut(&mut self, size: usize, records: &mut Records) -> Result<bool, BoxError>;
    fn position(&mut self) -> Result<Position, BoxError>;
    fn progress(&self) -> Option<f64>;
    fn repeats(&self, other: &Position) -> Result<bool, BoxError>;
    fn input_file(&self) -> Option<InputFile>;
    fn export_format(&self) -> Option<ExportFormat>;
}

pub trait ParsesChunk: Send {
    /// Parses from `next` on, and leaves that at the record that failed.
    fn run(
        &mut self,
        records: &Records,
        next: &mut usize,
        outlet: Outlet<'_>,
    ) -> Result<(), BoxError>;
    fn amend(&self, end: &mut Position) -> Result<(), BoxError>;
}

impl<Item: 'static> ParsesChunk for Box<dyn Parser<Item>> {
    fn run(
        &mut self,
        records: &Records,
        next: &mut usize,
        outlet: Outlet<'_>,
    ) -> Result<(), BoxError> {
        let items = typed_mut::<Item>(outlet.items);
        for record in *next..records.len() {
            items.push(self.parse(records.raw(record), records.line(record))?);
            outlet.entries.push(Entry { item: items.len() - 1, record });
            *next += 1;
        }
        Ok(())
    }

    fn amend(&self, end: &mut Position) -> Result<(), BoxError> {
        Parser::amend(&**self, end)
    }
}

pub struct Erased<S, Types>(pub S, pub PhantomData<fn() -> Types>);

#[async_trait(?Send)]
impl<R: Reader<Error: IntoError<Kind> + Send>, Kind: 'static> Feed for Erased<R, Kind> {
    fn origin(&self) -> Origin {
        Origin {
            name: self.0.name(),
            path: self.0.path().map(Into::into),
            resumes: self.0.resumes(),
            may_be_interrupted: self.0.may_be_interrupted(),
            shares_lines: self.0.shares_lines(),
            bookmark: self.0.bookmark(),
            error_type: short_type_name::<R::Error>(),
            render: |item| R::render(item.downcast_ref().expect(TYPES_MEET)),
            new_items: || Box::new(Vec::<R::Item>::new()),
        }
    }

    async fn open(
        &mut self,
        from: Option<&Position>,
        context: &Context<'_>,
    ) -> Result<(), BoxError> {
        self.0.open(from, context).await
    }

    async fn fill(
        &mut self,
        size: usize,
        records: &mut Records,
        outlet: Outlet<'_>,
    ) -> Result<bool, BoxError> {
        let items = typed_mut::<R::Item>(outlet.items);
        for index in records.len()..size {
            let mut record =
                Record { raw: &mut records.raw, line: None, ticket: None, source: None };
            let Some(result) = self.0.read(&mut record).await else { return Ok(true) };
            let Record { raw, line, ticket, source } = record;
            records.ends_and_lines.push((raw.len(), line));
            if let Some(ticket) = ticket {
                records.tickets.insert(index, ticket);
            }
            if let Some(source) = source {
                records.note_source(index, source);
            }
            items.push(result.map_err(IntoError::into_error)?);
            outlet.entries.push(Entry { item: items.len() - 1, record: index });
            if records.are_too_large() {
                break;
            }
        }
        Ok(false)
    }

    fn parser(&mut self) -> Option<Box<dyn ParsesChunk>> {
        Some(Box::new(self.0.parser()?))
    }

    fn cut(&mut self, size: usize, records: &mut Records) -> Result<bool, BoxError> {
        while records.len() < size && !records.are_too_large() {
            let mut record =
                Record { raw: &mut records.raw, line: None, ticket: None, source: None };
            let Some(result) = self.0.cut(&mut record) else { return Ok(true) };
            records.ends_and_lines.push((record.raw.len(), record.line));
            result.map_err(IntoError::into_error)?;
        }
        Ok(false)
    }

    fn position(&mut self) -> Result<Position, BoxError> {
        self.0.position()
    }

    fn progress(&self) -> Option<f64> {
        self.0.progress()
    }

    fn repeats(&self, other: &Position) -> Result<bool, BoxError> {
        self.0.repeats(other)
    }

    fn input_file(&self) -> Option<InputFile> {
        self.0.input_file()
    }

    fn export_format(&self) -> Option<ExportFormat> {
        self.0.export_format()
    }
}

/// What a stage does with a processor's output.
pub trait Emit<O>: 'static {
    /// The type of the new items, or `()` if the stage passes its input on.
    type Item: Send + 'static;
    const PASSES_INPUT_ON: bool = false;

    fn emit(output: O, from: Entry, items: &mut Vec<Self::Item>, entries: &mut Vec<Entry>);
}

pub enum Map {}
pub enum FlatMap {}
pub enum Filter {}
pub enum Check {}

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

#[async_trait(?Send)]
pub trait OnItems: Any + Send {
    /// Works through `todo` from `done` on, and leaves `done` at the entry that failed.
    async fn run(
        &mut self,
        input: &mut dyn Items,
        todo: &[Entry],
        done: &mut usize,
        outlet: Outlet<'_>,
        context: &Context<'_>,
    ) -> Result<(), BoxError>;

    /// Comes before the first `run` on new input.
    fn reset(&mut self) {}

    /// If so, it is never given one item at a time for the sake of listeners.
    fn takes_whole_chunks(&self) -> bool {
        false
    }

    /// Emits what `recover` returned in the processor's place.
    fn accept(&self, output: Box<dyn Any>, from: Entry, outlet: Outlet<'_>);
}

#[async_trait(?Send)]
impl<I: 'static, P, Style: 'static, E> OnItems for Erased<P, (I, Style, E)>
where
    P: Processor<I, Style, Output: 'static>,
    E: Emit<P::Output>,
{
    async fn run(
        &mut self,
        input: &mut dyn Items,
        todo: &[Entry],
        done: &mut usize,
        outlet: Outlet<'_>,
        context: &Context<'_>,
    ) -> Result<(), BoxError> {
        let (input, items) = (typed::<I>(input), typed_mut(outlet.items));
        for &entry in &todo[*done..] {
            context.key.iter().for_each(|key| key.point_at(todo, *done..*done + 1));
            let output = self.0.call(&input[entry.item], context).await?;
            E::emit(output, entry, items, outlet.entries);
            *done += 1;
        }
        Ok(())
    }

    fn accept(&self, output: Box<dyn Any>, from: Entry, outlet: Outlet<'_>) {
        let output = output.downcast::<P::Output>().expect("the recovery's shape was checked");
        E::emit(*output, from, typed_mut(outlet.items), outlet.entries);
    }
}

#[async_trait(?Send)]
pub trait OnSlices: Send {
    async fn open(
        &mut self,
        from: Option<&Position>,
        context: &Context<'_>,
    ) -> Result<(), BoxError>;
    /// An error comes with the writer's suspect.
    async fn write(
        &mut self,
        input: &dyn Items,
        range: Range<usize>,
        output: &mut dyn Items,
        context: &Context<'_>,
    ) -> Result<(), (BoxError, Option<usize>)>;
    fn overwrites(&self) -> bool;
    fn mark(&self) -> u64;
    fn rewind(&mut self, mark: u64) -> Result<(), BoxError>;
    fn flush(&mut self) -> Result<Position, BoxError>;
    fn sync(&mut self) -> Result<(), BoxError>;
    async fn commit(&mut self, records: u64, input: Option<&Position>) -> Result<(), BoxError>;
    fn seal(&mut self, outcome: &StepOutcome) -> Result<(), BoxError>;
    fn publish(&mut self) -> Result<(), BoxError>;
}

/// How a writer is called: for its effect alone, or for its output too.
pub trait Call<I, W: Writer<I>>: 'static {
    async fn write(
        writer: &mut W,
        items: &[I],
        output: &mut dyn Items,
        context: &Context<'_>,
    ) -> Result<(), W::Error>;
}

impl<I, W: Writer<I>> Call<I, W> for Check {
    async fn write(
        writer: &mut W,
        items: &[I],
        _: &mut dyn Items,
        context: &Context<'_>,
    ) -> Result<(), W::Error> {
        writer.write(items, context).await
    }
}

impl<I, W: Returning<I>> Call<I, W> for Map {
    async fn write(
        writer: &mut W,
        items: &[I],
        output: &mut dyn Items,
        context: &Context<'_>,
    ) -> Result<(), W::Error> {
        let returned = writer.write_returning(items, context).await?;
        assert_eq!(
            returned.len(),
            items.len(),
            "`write_returning` must return an output for each item"
        );
        typed_mut(output).extend(returned);
        Ok(())
    }
}

#[async_trait(?Send)]
impl<I: 'static, W: Writer<I, Error: IntoError<Kind>>, Kind: 'static, C: Call<I, W>> OnSlices
    for Erased<W, (I, Kind, C)>
{
    async fn open(
        &mut self,
        from: Option<&Position>,
        context: &Context<'_>,
    ) -> Result<(), BoxError> {
        self.0.open(from, context).await
    }

    async fn write(
        &mut self,
        input: &dyn Items,
        range: Range<usize>,
        output: &mut dyn Items,
        context: &Context<'_>,
    ) -> Result<(), (BoxError, Option<usize>)> {
        C::write(&mut self.0, &typed(input)[range], output, context).await.map_err(|error| {
            let suspect = self.0.suspect(&error);
            (error.into_error(), suspect)
        })
    }

    fn overwrites(&self) -> bool {
        self.0.overwrites()
    }

    fn mark(&self) -> u64 {
        self.0.mark()
    }

    fn rewind(&mut self, mark: u64) -> Result<(), BoxError> {
        self.0.rewind(mark)
    }

    fn flush(&mut self) -> Result<Position, BoxError> {
        self.0.flush()
    }

    fn sync(&mut self) -> Result<(), BoxError> {
        self.0.sync()
    }

    async fn commit(&mut self, records: u64, input: Option<&Position>) -> Result<(), BoxError> {
        self.0.commit(records, input).await
    }

    fn seal(&mut self, outcome: &StepOutcome) -> Result<(), BoxError> {
        self.0.seal(outcome)
    }

    fn publish(&mut self) -> Result<(), BoxError> {
        self.0.publish()
    }
}

pub enum Work {
    Items(Box<dyn OnItems>),
    Slices(Box<dyn OnSlices>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Processor(Timing),
    Writer(Destination),
}

/// Where a stage finds its input and leaves its output, as indexes of a chunk's outputs.
#[derive(Clone, Copy, Debug, Default)]
pub struct Wiring {
    /// The output that lists its input.
    pub input: usize,
    /// The output that owns those items.
    pub store: usize,
    /// Its own. The reader's is 0.
    pub output: usize,
}

/// A processor or writer.
pub struct Stage {
    pub(crate) work: Work,
    pub(crate) role: Role,
    pub(crate) wiring: Wiring,
    /// The types of its input and of its function's output.
    pub(crate) shape: (TypeId, TypeId),
    pub(crate) error_type: &'static str,
    pub(crate) passes_input_on: bool,
    pub(crate) new_items: fn() -> Box<dyn Items>,
    /// Each leaves out the items that a writer does not take.
    pub(crate) routes: Vec<Route>,
    pub(crate) sharing: Option<Sharing>,
    pub(crate) is_async: bool,
}

pub type Route = Box<dyn Fn(&dyn Items, &mut Vec<Entry>) + Send>;

impl Stage {
    pub(crate) fn of_items<I: 'static, P, Style: 'static, E>(processor: P) -> Self
    where
        P: Processor<I, Style, Output: 'static>,
        E: Emit<P::Output>,
    {
        Self {
            work: Work::Items(Box::new(Erased::<P, (I, Style, E)>(processor, PhantomData))),
            role: Role::Processor(P::TIMING),
            wiring: Wiring::default(),
            shape: (TypeId::of::<I>(), TypeId::of::<P::Output>()),
            error_type: short_type_name::<P::Error>(),
            passes_input_on: E::PASSES_INPUT_ON,
            new_items: || Box::new(Vec::<E::Item>::new()),
            routes: Vec::new(),
            sharing: None,
            is_async: P::IS_ASYNC,
        }
    }

    pub(crate) fn of_slices<I: 'static, W, Kind: 'static, DeclaredError>(writer: W) -> Self
    where
        W: Writer<I, Error: IntoError<Kind>>,
    {
        Self::calling::<I, W, Kind, DeclaredError, Check>(writer)
    }

    /// No `recover` function fits its shape, since none could return what was never stored.
    pub(crate) fn returning<I: 'static, W: Returning<I, Error: IntoError<Kind>>, Kind: 'static>(
        writer: W,
    ) -> Self {
        Self {
            shape: (TypeId::of::<I>(), TypeId::of::<Map>()),
            passes_input_on: false,
            new_items: || Box::new(Vec::<W::Output>::new()),
            ..Self::calling::<I, W, Kind, W::Error, Map>(writer)
        }
    }

    fn calling<I: 'static, W, Kind: 'static, DeclaredError, C: Call<I, W>>(writer: W) -> Self
    where
        W: Writer<I, Error: IntoError<Kind>>,
    {
        Self {
            work: Work::Slices(Box::new(Erased::<W, (I, Kind, C)>(writer, PhantomData))),
            role: Role::Writer(W::DESTINATION),
            wiring: Wiring::default(),
            shape: (TypeId::of::<I>(), TypeId::of::<()>()),
            error_type: short_type_name::<DeclaredError>(),
            passes_input_on: true,
            new_items: || Box::new(Vec::<()>::new()),
            routes: Vec::new(),
            sharing: None,
            is_async: true,
        }
    }

    pub(crate) fn writing_to(self, destination: Destination) -> Self {
        Self { role: Role::Writer(destination), ..self }
    }

    pub(crate) fn phase(&self) -> Phase {
        match self.role {
            Role::Processor(_) => Phase::Process,
            Role::Writer(_) => Phase::Write,
        }
    }

    pub(crate) fn uses_transaction(&self) -> bool {
        matches!(
            self.role,
            Role::Processor(Timing::InTransaction) | Role::Writer(Destination::Database)
        )
    }

    /// Whether `rate` and `concurrency` apply to it.
    pub(crate) fn is_throttled(&self) -> bool {
        self.role == Role::Writer(Destination::External)
            || (self.is_async && self.role == Role::Processor(Timing::AfterCommit))
    }

    pub(crate) fn overwrites(&self) -> bool {
        match &self.work {
            Work::Items(_) => self.role == Role::Writer(Destination::Database),
            Work::Slices(writer) => writer.overwrites(),
        }
    }

    /// Whether it must know an item that it is given again.
    pub(crate) fn needs_key(&self) -> bool {
        matches!(self.role, Role::Writer(Destination::External | Destination::Broker))
    }

    pub(crate) fn writer(&mut self) -> Option<&mut dyn OnSlices> {
        match &mut self.work {
            Work::Items(_) => None,
            Work::Slices(writer) => Some(&mut **writer),
        }
    }
}
