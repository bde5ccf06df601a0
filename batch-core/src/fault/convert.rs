//! The kinds of error that a stage may return.

use super::{BoxError, DynError};
use send_wrapper::SendWrapper;
use std::{error::Error, fmt};

/// Marks the implementations for types that implement [`Error`].
pub enum Typed {}
/// Marks the implementations for boxed errors and messages.
pub enum Untyped {}

/// An error that a stage, tasklet or listener may return. `Kind` is always inferred.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an error type",
    note = "give it `#[derive(Debug, thiserror::Error)]`, or use `anyhow::Error` or `Box<dyn Error>`"
)]
pub trait IntoError<Kind>: 'static {
    /// False if the boxed error may be used only on the thread that created it.
    const SEND: bool = true;

    /// Erases the type, and keeps the whole chain within reach of rules.
    fn into_error(self) -> BoxError;
}

#[diagnostic::do_not_recommend]
impl<E: Error + Send + Sync + 'static> IntoError<Typed> for E {
    fn into_error(self) -> BoxError {
        Box::new(self)
    }
}

impl IntoError<Untyped> for BoxError {
    fn into_error(self) -> BoxError {
        self
    }
}

impl IntoError<Untyped> for anyhow::Error {
    fn into_error(self) -> BoxError {
        // `into()` would hide the outermost error's type.
        self.reallocate_into_boxed_dyn_error_without_backtrace()
    }
}

impl IntoError<Untyped> for String {
    fn into_error(self) -> BoxError {
        self.into()
    }
}

impl IntoError<Untyped> for &'static str {
    fn into_error(self) -> BoxError {
        self.into()
    }
}

impl IntoError<Untyped> for Box<dyn Error> {
    const SEND: bool = false;

    fn into_error(self) -> BoxError {
        Box::new(ThreadBound(SendWrapper::new(self)))
    }
}

/// Wraps an error that is not `Send`. The engine runs a stage that returns such errors on the thread that handles them.
#[derive(Debug)]
struct ThreadBound(SendWrapper<Box<dyn Error>>);

impl fmt::Display for ThreadBound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Error for ThreadBound {
    fn source(&self) -> Option<&DynError> {
        Some(&**self.0)
    }
}

/// An error that retry rules can inspect without taking it. `Kind` is always inferred.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an error type",
    note = "give it `#[derive(Debug, thiserror::Error)]`, or use `anyhow::Error` or `Box<dyn Error>`"
)]
pub trait AsError<Kind> {
    /// The first link of the chain.
    fn as_error(&self) -> &DynError;
}

#[diagnostic::do_not_recommend]
impl<E: Error + 'static> AsError<Typed> for E {
    fn as_error(&self) -> &DynError {
        self
    }
}

macro_rules! boxed_errors {
    ($($boxed:ty),*) => {$(
        impl AsError<Untyped> for $boxed {
            fn as_error(&self) -> &DynError {
                &**self
            }
        }
    )*};
}
boxed_errors!(BoxError, Box<dyn Error>, anyhow::Error);

/// Lets `#[derive(Fault)]` reach a field's error through any pointer, by method call.
#[doc(hidden)]
pub trait AsDynError {
    fn as_fault_link(&self) -> &DynError;
}

impl<E: Error + 'static> AsDynError for E {
    fn as_fault_link(&self) -> &DynError {
        self
    }
}

impl AsDynError for dyn Error + Send + Sync {
    fn as_fault_link(&self) -> &DynError {
        self
    }
}

/// A `Result`, under whatever alias.
#[diagnostic::on_unimplemented(message = "this function must return a `Result`, not `{Self}`")]
pub trait Fallible {
    /// The `Ok` type.
    type Value;
    /// The `Err` type.
    type Error;
}

impl<T, E> Fallible for Result<T, E> {
    type Value = T;
    type Error = E;
}
