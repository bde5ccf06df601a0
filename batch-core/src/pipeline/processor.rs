//! The traits that let a function be a processor.

use super::{Context, Handle};
use crate::{
    facts::{Flag, No, Yes},
    fault::{BoxError, IntoError},
};

/// When a processor runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timing {
    /// While the previous chunk is being written.
    Ahead,
    /// Once the previous chunk is committed.
    AfterCommit,
    /// In the chunk's transaction, and again if that is rolled back.
    InTransaction,
}

/// A function of one item: plain, async, or async with `&Tx` or `&Lookup`.
///
/// `Style` is always inferred.
#[diagnostic::on_unimplemented(
    message = "this stage does not take the item that reaches it, `{I}`",
    label = "expected a function of `&{I}` that returns a `Result`",
    note = "write `fn(&{I}) -> Result<Output, YourError>`; it may be async, and then take `&Tx` or `&Lookup` too",
    note = "for `process_chunk`, `Output` is a `Vec<Result<_, _>>`, with a result for each item",
    note = "a closure needs its argument's type: `|item: &{I}|`"
)]
pub trait Processor<I: ?Sized, Style>: Send + 'static {
    /// The function's output type.
    type Output;
    /// The function's error type.
    type Error;
    /// When the function runs.
    const TIMING: Timing;
    /// Whether the function is async, and so counts against a step's `rate`.
    const IS_ASYNC: bool = true;

    /// Calls the function.
    async fn call(&mut self, item: &I, context: &Context<'_>) -> Result<Self::Output, BoxError>;
}

/// A [`Processor`] that does not change its captured variables, since a restart would lose such changes.
///
/// `I` is inferred from the function alone, so that a function with the wrong item type does not also get an error
/// about state.
#[diagnostic::on_unimplemented(
    message = "a processor cannot change what it has captured, since a restart would lose that state",
    note = "keep the state in `.scan(initial, |state, item| ..)`, which stores it with each chunk, or a total in `.tally(..)`"
)]
pub trait Stateless<I: ?Sized, Style> {}

#[diagnostic::do_not_recommend]
impl<F: Fn(&I) -> R, I: ?Sized, R, Kind> Stateless<I, (Plain, Kind)> for F {}

#[diagnostic::do_not_recommend]
impl<F: AsyncFn(&I) -> Result<O, E>, I: ?Sized, O, E, Kind> Stateless<I, (Async, O, E, Kind)>
    for F
{
}

#[diagnostic::do_not_recommend]
impl<F: AsyncFn(&I, &H) -> Result<O, E>, I: ?Sized, H, O, E, Kind>
    Stateless<I, (WithHandle, H, O, E, Kind)> for F
{
}

pub enum Plain {}
pub enum Async {}
pub enum WithHandle {}

#[diagnostic::do_not_recommend]
impl<F, I: ?Sized, O, E: IntoError<Kind>, Kind> Processor<I, (Plain, Kind)> for F
where
    F: FnMut(&I) -> Result<O, E> + Send + 'static,
{
    type Output = O;
    type Error = E;
    const TIMING: Timing = if E::SEND { Timing::Ahead } else { Timing::AfterCommit };
    const IS_ASYNC: bool = false;

    async fn call(&mut self, item: &I, _: &Context<'_>) -> Result<O, BoxError> {
        self(item).map_err(E::into_error)
    }
}

#[diagnostic::do_not_recommend]
impl<F, I: ?Sized, O, E: IntoError<Kind>, Kind> Processor<I, (Async, O, E, Kind)> for F
where
    F: AsyncFnMut(&I) -> Result<O, E> + Send + 'static,
{
    type Output = O;
    type Error = E;
    const TIMING: Timing = Timing::AfterCommit;

    async fn call(&mut self, item: &I, _: &Context<'_>) -> Result<O, BoxError> {
        self(item).await.map_err(E::into_error)
    }
}

#[diagnostic::do_not_recommend]
impl<F, I: ?Sized, H: Handle, O, E: IntoError<Kind>, Kind> Processor<I, (WithHandle, H, O, E, Kind)>
    for F
where
    F: AsyncFnMut(&I, &H) -> Result<O, E> + Send + 'static,
{
    type Output = O;
    type Error = E;
    const TIMING: Timing =
        if H::IN_TRANSACTION { Timing::InTransaction } else { Timing::AfterCommit };

    async fn call(&mut self, item: &I, context: &Context<'_>) -> Result<O, BoxError> {
        self(item, context.get()?).await.map_err(E::into_error)
    }
}

#[diagnostic::do_not_recommend]
impl<F, I: ?Sized, O, E: IntoError<Kind>, Kind> SharedProcessor<I, (Plain, Kind)> for F
where
    F: Fn(&I) -> Result<O, E> + Send + Sync + 'static,
{
    type Overlaps = No;
    const SENDS_ERRORS: bool = E::SEND;

    async fn call_shared(&self, item: &I, _: &Context<'_>) -> Result<O, BoxError> {
        self(item).map_err(E::into_error)
    }
}

#[diagnostic::do_not_recommend]
impl<F, I: ?Sized, O, E: IntoError<Kind>, Kind> SharedProcessor<I, (Async, O, E, Kind)> for F
where
    F: AsyncFn(&I) -> Result<O, E> + Send + Sync + 'static,
{
    type Overlaps = Yes;
    const SENDS_ERRORS: bool = E::SEND;

    async fn call_shared(&self, item: &I, _: &Context<'_>) -> Result<O, BoxError> {
        self(item).await.map_err(E::into_error)
    }
}

#[diagnostic::do_not_recommend]
impl<F, I: ?Sized, H: Handle, O, E: IntoError<Kind>, Kind>
    SharedProcessor<I, (WithHandle, H, O, E, Kind)> for F
where
    F: AsyncFn(&I, &H) -> Result<O, E> + Send + Sync + 'static,
{
    type Overlaps = H::IsOutside;
    const SENDS_ERRORS: bool = E::SEND;

    async fn call_shared(&self, item: &I, context: &Context<'_>) -> Result<O, BoxError> {
        self(item, context.get()?).await.map_err(E::into_error)
    }
}

/// A [`Processor`] that several calls can use at once: a function that is `Fn + Sync`.
#[diagnostic::on_unimplemented(
    message = "`workers` and `concurrency` call a stage several times at once, so it must be `Fn + Sync`",
    note = "keep what it changes in a `Mutex` or an atomic, or remove the option"
)]
pub trait SharedProcessor<I: ?Sized, Style>: Processor<I, Style> + Sync {
    /// Whether calls can overlap on one thread: it is async, and outside the transaction.
    type Overlaps: Flag;
    /// Whether its errors can change threads.
    const SENDS_ERRORS: bool = true;

    /// Calls the function.
    async fn call_shared(&self, item: &I, context: &Context<'_>) -> Result<Self::Output, BoxError>;
}
