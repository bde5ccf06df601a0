//! Stages with their types erased. The loops over items here are all the engine's generic code.

mod feed;
mod items;
mod processor;
mod records;
mod writer;

pub use {feed::*, items::*, processor::*, records::*, writer::*};

use super::{Destination, Processor, Returning, State, Timing, Writer, sharing::Sharing};
use crate::{
    Phase,
    fault::{IntoError, short_type_name},
};
use std::{any::TypeId, marker::PhantomData, sync::Arc};

pub struct Erased<S, Types>(pub S, pub PhantomData<fn() -> Types>);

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
    /// The state of a `.scan(..)`, which goes back with each rollback.
    pub(crate) state: Option<Arc<dyn State>>,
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
            state: None,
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
            state: None,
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
            Work::Items(_) => {
                self.role == Role::Writer(Destination::Database) || self.state.is_some()
            }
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
