//! Stages with their types erased. The loops over items here are all the engine's generic code.

mod processor;
mod reader;
mod records;
mod writer;

pub use super::items::*;
pub use processor::*;
pub use reader::*;
pub use records::*;
pub use writer::*;

use super::{Capabilities, Destination, Processor, Returning, State, Timing, Writer};
use crate::{
    fault::{IntoError, short_type_name},
    store::Phase,
};
use std::{
    any::{Any, TypeId},
    marker::PhantomData,
    sync::Arc,
};

pub struct Erased<S, Types>(pub S, pub PhantomData<fn() -> Types>);

pub enum Work {
    Items(Box<dyn DynProcessor>),
    Slices(Box<dyn DynWriter>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Processor(Timing),
    Writer(Capabilities),
}

/// Where a stage finds its input and leaves its output, as indexes of a chunk's outputs.
#[derive(Clone, Copy, Debug, Default)]
pub struct Wiring {
    /// The output whose entries list the stage's input items.
    pub input: usize,
    /// The output that owns those items.
    pub store: usize,
    /// The stage's own output. The reader's output is 0.
    pub output: usize,
}

/// A processor or writer.
pub struct Stage {
    pub(crate) work: Work,
    pub(crate) role: Role,
    pub(crate) wiring: Wiring,
    /// The types of the stage's input and of its function's output.
    pub(crate) shape: (TypeId, TypeId),
    pub(crate) error_type: &'static str,
    pub(crate) passes_input_on: bool,
    pub(crate) new_items: fn() -> Box<dyn Items>,
    /// Filters that each remove the items which a writer does not take.
    pub(crate) routes: Vec<Route>,
    pub(crate) sharing: Option<Sharing>,
    pub(crate) is_async: bool,
    /// The state of a `.scan(..)`, which is restored on each rollback.
    pub(crate) state: Option<Arc<dyn State>>,
}

pub type Route = Box<dyn Fn(&dyn Items, &mut Vec<Entry>) + Send>;

impl Stage {
    /// A stage whose function takes `I`, returns `O` and fails with `E`, and which emits items of type `Emitted`.
    pub(crate) fn new<I: 'static, O: 'static, E, Emitted: Send + 'static>(
        work: Work,
        role: Role,
        is_async: bool,
    ) -> Self {
        Self {
            work,
            role,
            wiring: Wiring::default(),
            shape: (TypeId::of::<I>(), TypeId::of::<O>()),
            error_type: short_type_name::<E>(),
            passes_input_on: false,
            new_items: || Box::new(Vec::<Emitted>::new()),
            routes: Vec::new(),
            sharing: None,
            is_async,
            state: None,
        }
    }

    pub(crate) fn of_items<I: 'static, P, Style: 'static, E>(processor: P) -> Self
    where
        P: Processor<I, Style, Output: 'static>,
        E: Emit<P::Output>,
    {
        let work = Work::Items(Box::new(Erased::<P, (I, Style, E)>(processor, PhantomData)));
        let stage = Self::new::<I, P::Output, P::Error, E::Item>(
            work,
            Role::Processor(P::TIMING),
            P::IS_ASYNC,
        );
        Self { passes_input_on: E::PASSES_INPUT_ON, ..stage }
    }

    pub(crate) fn of_slices<I: 'static, W, Kind: 'static, DeclaredError>(writer: W) -> Self
    where
        W: Writer<I, Error: IntoError<Kind>>,
    {
        let work = Work::Slices(Box::new(Erased::<W, (I, Kind, Check)>(writer, PhantomData)));
        let role = Role::Writer(W::DESTINATION.capabilities());
        Self { passes_input_on: true, ..Self::new::<I, (), DeclaredError, ()>(work, role, true) }
    }

    /// A stage for `write_returning`.
    /// No `recover` function fits its shape, since such a function could not return a row that was never stored.
    pub(crate) fn returning<I: 'static, W: Returning<I, Error: IntoError<Kind>>, Kind: 'static>(
        writer: W,
    ) -> Self {
        let work = Work::Slices(Box::new(Erased::<W, (I, Kind, Map)>(writer, PhantomData)));
        Self::new::<I, Map, W::Error, W::Output>(
            work,
            Role::Writer(W::DESTINATION.capabilities()),
            true,
        )
    }

    pub(crate) fn writing_to(self, destination: Destination) -> Self {
        Self { role: Role::Writer(destination.capabilities()), ..self }
    }

    pub(crate) fn phase(&self) -> Phase {
        match self.role {
            Role::Processor(_) => Phase::Process,
            Role::Writer(_) => Phase::Write,
        }
    }

    /// `None` for a processor.
    pub(crate) fn capabilities(&self) -> Option<Capabilities> {
        match self.role {
            Role::Writer(capabilities) => Some(capabilities),
            Role::Processor(_) => None,
        }
    }

    pub(crate) fn uses_transaction(&self) -> bool {
        self.role == Role::Processor(Timing::InTransaction)
            || self.capabilities().is_some_and(|writer| writer.uses_transaction)
    }

    pub(crate) fn rolls_back(&self) -> bool {
        self.capabilities().is_none_or(|writer| writer.rolls_back)
    }

    /// Whether a failed call may have changed the transaction or the stage's state.
    pub(crate) fn needs_rollback_to_retry(&self) -> bool {
        self.uses_transaction() || self.state.is_some()
    }

    /// Whether `rate` and `concurrency` apply to it.
    pub(crate) fn is_throttled(&self) -> bool {
        !self.rolls_back() || (self.is_async && self.role == Role::Processor(Timing::AfterCommit))
    }

    /// Whether an item may change what an earlier item has written.
    pub(crate) fn overwrites(&self) -> bool {
        match &self.work {
            Work::Items(_) => {
                self.state.is_some() || (self.phase() == Phase::Write && self.uses_transaction())
            }
            Work::Slices(writer) => writer.overwrites(),
        }
    }

    /// Whether the stage needs an idempotency key, to recognise an item that it is given again.
    pub(crate) fn needs_key(&self) -> bool {
        self.capabilities().is_some_and(Capabilities::is_seen_before_commit)
    }

    /// Emits a result that a `recover` function or a concurrent call has returned for an item.
    pub(crate) fn accept(&self, returned: Box<dyn Any>, from: Entry, buffer: OutputBuffer<'_>) {
        match &self.work {
            Work::Items(processor) => processor.accept(returned, from, buffer),
            Work::Slices(_) => buffer.entries.push(from),
        }
    }

    pub(crate) fn writer(&mut self) -> Option<&mut dyn DynWriter> {
        match &mut self.work {
            Work::Items(_) => None,
            Work::Slices(writer) => Some(&mut **writer),
        }
    }
}
