//! Makes a stage of a writer, or of a function of an item or a slice.

use super::{
    Context, Processor, Timing,
    erased::{Check, Erased, Stage},
    writer::{Destination, Writer},
};
use crate::{
    facts,
    fault::{BoxError, IntoError},
};
use std::marker::PhantomData;

/// A [`Writer`], or a function of an item or of a slice. `Style` is always inferred.
#[diagnostic::on_unimplemented(
    message = "this stage cannot write the item that reaches it, `{I}`",
    label = "expected a writer of `{I}`",
    note = "use a writer of that type, or a function of `&{I}` or `&[{I}]` that returns `Result<(), YourError>`; it may be async, and then take `&Tx` too",
    note = "files, topics and APIs need `#[derive(Serialize)]` on the item, and `execute` needs `#[derive(Fields)]`",
    note = "to write another type, convert to it first with `.process(..)`"
)]
pub trait IntoWriter<I, Style> {
    /// The list of the earlier stages with this writer added, for the compile-time check.
    #[doc(hidden)]
    type Added<Earlier>;

    #[doc(hidden)]
    fn into_stage(self) -> Stage;
}

pub enum Custom {}

pub enum OfItem {}

pub enum OfSlice {}

#[diagnostic::do_not_recommend]
impl<W, I: Send + 'static, Kind: 'static> IntoWriter<I, (Custom, Kind)> for W
where
    W: Writer<I, Error: IntoError<Kind>>,
{
    type Added<Earlier> = facts::Writes<I, W::Error, Earlier>;

    fn into_stage(self) -> Stage {
        Stage::of_slices::<I, W, Kind, W::Error>(self)
    }
}

#[diagnostic::do_not_recommend]
impl<F, I: Send + 'static, Style: 'static> IntoWriter<I, (OfItem, (), Style)> for F
where
    F: Processor<I, Style, Output = ()>,
{
    type Added<Earlier> =
        facts::Calls<Erased<F, (I, Style, Check)>, facts::WritesEach<I, F::Error, Earlier>>;

    fn into_stage(self) -> Stage {
        Stage::of_items::<I, F, Style, Check>(self).writing_to(destination(F::TIMING))
    }
}

#[diagnostic::do_not_recommend]
impl<F, I: Send + 'static, Style: 'static> IntoWriter<I, (OfSlice, (), (), Style)> for F
where
    F: Processor<[I], Style, Output = ()>,
{
    type Added<Earlier> = facts::Writes<I, F::Error, Earlier>;

    fn into_stage(self) -> Stage {
        Stage::of_slices::<I, _, _, F::Error>(SliceFunction(self, PhantomData))
    }
}

const fn destination(timing: Timing) -> Destination {
    match timing {
        Timing::InTransaction => Destination::Database,
        Timing::Ahead | Timing::AfterCommit => Destination::External,
    }
}

struct SliceFunction<F, Style>(F, PhantomData<fn() -> Style>);

impl<I, F: Processor<[I], Style, Output = ()>, Style: 'static> Writer<I>
    for SliceFunction<F, Style>
{
    type Error = BoxError;
    const DESTINATION: Destination = destination(F::TIMING);

    async fn write(&mut self, items: &[I], context: &Context<'_>) -> Result<(), BoxError> {
        self.0.call(items, context).await
    }
}
