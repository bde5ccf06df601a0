//! The compile-time check of rules and listeners. Only the attributes call it.
//!
//! A pipeline's type lists its stages ([`Stages`]). A check is a [`Search`] through such a list. Each move of the
//! search is one method call, and the search ends in a verdict that compiles only if there is no mistake.

#![allow(clippy::type_complexity, reason = "the types are the program here")]

pub mod recorded;
mod search;
mod sharing;
mod verdict;

pub use crate::{facts::*, pipeline::Shares};
pub use search::*;
pub use sharing::*;
pub use verdict::*;

use crate::{fault::Fallible, pipeline::Plan, rules::RetryRule};
use std::marker::PhantomData;

/// Stands for a pipeline without a writer, so that the message need not list its stages.
pub struct NoWriterYet;

impl<I, S> crate::pipeline::Source<I, S> {
    #[doc(hidden)]
    pub fn returned_by_step(self) -> NoWriterYet {
        NoWriterYet
    }
}

pub trait ReturnedByStep: Sized {
    fn returned_by_step(self) -> Self {
        self
    }
}

impl<T> ReturnedByStep for T {}

impl<S: Stages> Of<S> {
    pub fn raises<C>(&self) -> Search<Look<S::Errors, C, NoStageRaises, Passed>> {
        Search(PhantomData)
    }

    pub fn item_writer_raises<C>(
        &self,
    ) -> Search<Look<S::ItemWriterErrors, C, NoItemWriterRaises, Passed>> {
        Search(PhantomData)
    }

    pub fn suits<N: Needs<S, Rules>, Rules>(
        &self,
        _: &Known<N, Plan>,
        _: Rules,
    ) -> Search<N::Search> {
        Search(PhantomData)
    }

    pub fn recovers<I, O, C>(
        &self,
        _: &Known<(I, O, C), RetryRule>,
    ) -> Search<Recovers<S, I, O, C>> {
        Search(PhantomData)
    }
}

type Recovers<S, I, O, C> = Look<
    <S as Stages>::Shapes,
    Maps<I, O>,
    NoStageHasShape<O>,
    Look<(AnyError, <S as Stages>::Errors), C, NoStageRaises, Passed>,
>;

/// Whether a function that returns `R` can fail with `C`.
pub fn returns<R: Fallible, C>() -> Search<Look<(R::Error, ()), C, NeverReturned, Passed>> {
    Search(PhantomData)
}

/// Whether the exception `C` is a subclass of the rule's class `Wider`, or wraps it.
pub fn narrows<C, Wider>() -> Search<Look<(C, ()), Wider, NarrowsNothing<C>, Passed>> {
    Search(PhantomData)
}

/// A listener's need: a step that skips.
pub struct Skips<Rest>(PhantomData<Rest>);

/// A listener's need: an item and an error in one phase.
pub struct Listens<Phase, I, E, Rest>(PhantomData<(Phase, I, E, Rest)>);

/// Stands for the item of a listener that takes none.
pub enum AnyItem {}

/// Whether a step has skip rules or a skip policy.
pub struct Skipping;
pub const SKIPS: (Skipping, ()) = (Skipping, ());
pub const NEVER_SKIPS: () = ();

pub trait Needs<S, Rules> {
    type Search;
}

impl<S, Rules> Needs<S, Rules> for () {
    type Search = Passed;
}

impl<S, Rules, Rest: Needs<S, Rules>> Needs<S, Rules> for Skips<Rest> {
    type Search = Look<Rules, Skipping, NeverSkips, Rest::Search>;
}

impl<S, Rules, P: InPhase<S>, I, E, Rest: Needs<S, Rules>> Needs<S, Rules>
    for Listens<P, I, E, Rest>
{
    type Search = Look<
        (Takes<AnyItem>, P::Items),
        Takes<I>,
        NoStageTakes<I>,
        Look<(AnyError, P::Errors), E, NotRaisedInPhase, Rest::Search>,
    >;
}

/// Called as `(&&shared).keeping_state()`: it keeps the state if the struct implements `Resume`.
pub mod resume {
    use crate::pipeline::{Resume, StepStruct};

    pub trait Resumes<S> {
        fn keeping_state(&self) -> StepStruct<S>;
    }

    impl<S: Resume + Send + 'static> Resumes<S> for &StepStruct<S> {
        fn keeping_state(&self) -> StepStruct<S> {
            (*self).clone().resumable()
        }
    }

    pub trait StartsAfresh<S> {
        fn keeping_state(&self) -> StepStruct<S>;
    }

    impl<S> StartsAfresh<S> for StepStruct<S> {
        fn keeping_state(&self) -> Self {
            self.clone()
        }
    }
}
