//! Type-level descriptions of a pipeline, a listener or a rule, for the compile-time check.
//!
//! Lists are nested pairs: `(A, (B, ()))`.

// Only the macros name these types.
#![allow(missing_docs)]

use std::marker::PhantomData;

pub struct Reads<I, E>(PhantomData<(I, E)>);
pub struct Processes<I, O, E, Earlier>(PhantomData<(I, O, E, Earlier)>);
pub struct Writes<I, E, Earlier>(PhantomData<(I, E, Earlier)>);
pub struct WritesEach<I, E, Earlier>(PhantomData<(I, E, Earlier)>);

/// Records the type of the last stage's work, so that the stage can be found by downcast and shared between calls.
pub struct Calls<Work, Stages>(PhantomData<(Work, Stages)>);

/// Wrappers that keep the search from opening an item as if it were an error.
pub struct Takes<I>(PhantomData<I>);
pub struct Maps<I, O>(PhantomData<(I, O)>);

pub trait Stages {
    type Errors;
    type ReadErrors;
    type ProcessErrors;
    type WriteErrors;
    type ItemWriterErrors;
    type ProcessItems;
    type WriteItems;
    type Shapes;
    /// Every type that any stage reads or takes.
    type Items;
}

impl<I, E> Stages for Reads<I, E> {
    type Items = (Takes<I>, ());
    type Errors = (E, ());
    type ReadErrors = (E, ());
    type ProcessErrors = ();
    type WriteErrors = ();
    type ItemWriterErrors = ();
    type ProcessItems = ();
    type WriteItems = ();
    type Shapes = ();
}

impl<I, O, E, S: Stages> Stages for Processes<I, O, E, S> {
    type Items = (Takes<I>, S::Items);
    type Errors = (E, S::Errors);
    type ReadErrors = S::ReadErrors;
    type ProcessErrors = (E, S::ProcessErrors);
    type WriteErrors = ();
    type ItemWriterErrors = ();
    type ProcessItems = (Takes<I>, S::ProcessItems);
    type WriteItems = ();
    type Shapes = (Maps<I, O>, S::Shapes);
}

impl<W, S: Stages> Stages for Calls<W, S> {
    type Items = S::Items;
    type Errors = S::Errors;
    type ReadErrors = S::ReadErrors;
    type ProcessErrors = S::ProcessErrors;
    type WriteErrors = S::WriteErrors;
    type ItemWriterErrors = S::ItemWriterErrors;
    type ProcessItems = S::ProcessItems;
    type WriteItems = S::WriteItems;
    type Shapes = S::Shapes;
}

macro_rules! writer {
    ($writes:ident, $item_writer_errors:ty) => {
        impl<I, E, S: Stages> Stages for $writes<I, E, S> {
            type Items = (Takes<I>, S::Items);
            type Errors = (E, S::Errors);
            type ReadErrors = S::ReadErrors;
            type ProcessErrors = S::ProcessErrors;
            type WriteErrors = (E, S::WriteErrors);
            type ItemWriterErrors = $item_writer_errors;
            type ProcessItems = S::ProcessItems;
            type WriteItems = (Takes<I>, ());
            type Shapes = (Maps<I, ()>, S::Shapes);
        }
    };
}
writer!(Writes, S::ItemWriterErrors);
writer!(WritesEach, (E, S::ItemWriterErrors));

/// The phases, as the attributes name them.
#[allow(non_camel_case_types)]
pub mod phase {
    pub enum read {}
    pub enum process {}
    pub enum write {}
    pub enum any {}
}

impl<S: Stages> InPhase<S> for phase::any {
    type Items = S::Items;
    type Errors = S::Errors;
}

pub trait InPhase<S> {
    type Items;
    type Errors;
}

impl<S: Stages> InPhase<S> for phase::read {
    type Items = ();
    type Errors = S::ReadErrors;
}

impl<S: Stages> InPhase<S> for phase::process {
    type Items = S::ProcessItems;
    type Errors = S::ProcessErrors;
}

impl<S: Stages> InPhase<S> for phase::write {
    type Items = S::WriteItems;
    type Errors = S::WriteErrors;
}

/// The stages of a pipeline.
pub struct Of<S>(pub(crate) PhantomData<S>);

/// A listener or `recover` function whose trait bound has been checked once, so that a mistake gives only one error.
pub struct Known<Facts, Owner>(Box<dyn FnOnce(Owner) -> Owner>, PhantomData<Facts>);

impl<Facts, Owner> Known<Facts, Owner> {
    pub(crate) fn new(add: impl FnOnce(Owner) -> Owner + 'static) -> Self {
        Self(Box::new(add), PhantomData)
    }

    pub fn add_to(self, owner: Owner) -> Owner {
        self.0(owner)
    }
}

/// Stands for `dyn Error`, which every step can raise.
pub enum AnyError {}

/// A `bool` as a type.
pub trait Flag {
    /// The flag's value.
    const IS_SET: bool;
    /// A flag that is set if `Self` or `Other` is set.
    type Or<Other: Flag>: Flag;
}

/// A [`Flag`] that is set.
pub enum Yes {}
/// A [`Flag`] that is not set.
pub enum No {}

impl Flag for Yes {
    const IS_SET: bool = true;
    type Or<Other: Flag> = Yes;
}

impl Flag for No {
    const IS_SET: bool = false;
    type Or<Other: Flag> = Other;
}
