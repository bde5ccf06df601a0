//! A `recover` function with its types erased.

use crate::fault::{BoxError, DynError};
use futures_util::future::LocalBoxFuture;
use std::any::{Any, TypeId};

pub type Recovering<'a> = LocalBoxFuture<'a, Result<Box<dyn Any>, BoxError>>;

pub trait Call: Send + Sync {
    fn call<'a>(&'a self, item: &'a dyn Any, error: &'a DynError) -> Option<Recovering<'a>>;
}

/// A [`Recover`] with its types erased.
pub struct Recovery {
    pub(super) shape: (TypeId, TypeId),
    pub(super) takes: fn(&DynError) -> bool,
    pub(super) send: bool,
    pub(super) function: Box<dyn Call>,
}

impl Recovery {
    /// Whether the function fits a stage with these input and output types, and takes this error.
    pub(crate) fn fits(&self, shape: (TypeId, TypeId), error: &DynError) -> bool {
        self.shape == shape && (self.takes)(error)
    }

    pub(crate) async fn call(
        &self,
        item: &dyn Any,
        error: &DynError,
    ) -> Result<Box<dyn Any>, BoxError> {
        self.function.call(item, error).expect("`fits` was checked").await
    }
}
