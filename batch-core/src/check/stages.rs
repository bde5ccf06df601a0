//! A pipeline's stages as a type. Lists are nested pairs: `(A, (B, ()))`.

use std::marker::PhantomData;

pub struct Reads<I, E>(PhantomData<(I, E)>);
pub struct Processes<I, O, E, Earlier>(PhantomData<(I, O, E, Earlier)>);
pub struct Writes<I, E, Earlier>(PhantomData<(I, E, Earlier)>);
pub struct WritesEach<I, E, Earlier>(PhantomData<(I, E, Earlier)>);

/// Adds the type of the last stage's work, by which it is found again to be shared.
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
