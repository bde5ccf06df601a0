//! The functions that can replace a stage's call once its retries are spent.

use super::recovery::{Call, Recovering, Recovery};
use crate::{
    facts::Known,
    fault::{self, DynError, IntoError},
    rules::RetryRule,
};
use futures_util::future::FutureExt;
use std::{
    any::{Any, TypeId},
    error::Error,
    marker::PhantomData,
    sync::Arc,
};

/// A function of an item and an error that stands in for a stage. `Shape` is always inferred.
#[diagnostic::on_unimplemented(
    message = "this function cannot recover from an error",
    label = "expected `fn(&Item, &YourError) -> Result<Output, _>`, plain or async",
    note = "`Item` and `Output` are the failing stage's; a writer's output is `()`"
)]
pub trait Recover<Shape>: Sized + Send + Sync + 'static {
    /// The input type of the stages that the function stands in for.
    type Item;
    /// The output type of those stages.
    type Output;
    /// The error type that the function takes.
    #[doc(hidden)]
    type Cause;

    #[doc(hidden)]
    fn erase(self) -> Recovery;

    #[doc(hidden)]
    #[allow(clippy::type_complexity)]
    fn checked(self) -> Known<(Self::Item, Self::Output, Self::Cause), RetryRule> {
        Known::new(|rule: RetryRule| rule.recover(self))
    }
}

pub enum Plain {}
pub enum Async {}
pub enum OneType {}
pub enum AnyType {}

struct Typed<F, Shape>(F, PhantomData<fn() -> Shape>);

/// One implementation for each way to write the function.
macro_rules! recover {
    ($style:ident $bound:ident $(.$wait:tt)?, $which:ident, $cause:ty, $checked:ty, $pick:expr $(, $generic:ident)?) => {
        #[diagnostic::do_not_recommend]
        impl<F, I, O, E, K, $($generic)?> Recover<($style, $which, I, O, E, K, $($generic)?)> for F
        where
            F: $bound(&I, &$cause) -> Result<O, E> + Send + Sync + 'static,
            I: 'static,
            O: 'static,
            E: IntoError<K>,
            K: 'static,
            $($generic: Error + 'static,)?
        {
            type Item = I;
            type Output = O;
            type Cause = $checked;

            fn erase(self) -> Recovery {
                let typed = Typed::<F, ($style, $which, I, O, E, K, $($generic)?)>(self, PhantomData);
                Recovery {
                    shape: (TypeId::of::<I>(), TypeId::of::<O>()),
                    takes: |error| $pick(error).is_some(),
                    send: E::SEND,
                    function: Box::new(typed),
                }
            }
        }

        impl<F, I, O, E, K, $($generic)?> Call for Typed<F, ($style, $which, I, O, E, K, $($generic)?)>
        where
            F: $bound(&I, &$cause) -> Result<O, E> + Send + Sync,
            I: 'static,
            O: 'static,
            E: IntoError<K>,
            $($generic: Error + 'static,)?
        {
            fn call<'a>(&'a self, item: &'a dyn Any, error: &'a DynError) -> Option<Recovering<'a>> {
                let (item, error) = (item.downcast_ref()?, $pick(error)?);
                let recovering = async move {
                    let output = (self.0)(item, error)$(.$wait)?.map_err(E::into_error)?;
                    Ok(Box::new(output) as Box<dyn Any>)
                };
                Some(recovering.boxed_local())
            }
        }
    };
}

recover!(Plain Fn, OneType, C, C, fault::find::<C>, C);
recover!(Async AsyncFn.await, OneType, C, C, fault::find::<C>, C);
recover!(Plain Fn, AnyType, DynError, crate::facts::AnyError, Some);
recover!(Async AsyncFn.await, AnyType, DynError, crate::facts::AnyError, Some);

impl RetryRule {
    /// In a step, calls `recover` in place of a stage whose retries are spent.
    #[must_use]
    pub fn recover<Shape>(mut self, recover: impl Recover<Shape>) -> Self {
        self.recovery = Some(Arc::new(recover.erase()));
        self
    }
}
