//! The values that a program provides to its steps, by type.

use crate::fault::{BoxError, Fatal, short_type_name};
use std::{
    any::{Any, TypeId},
    collections::HashMap,
    sync::Arc,
};

/// Clients, secrets and the like, one of each type. Steps get them with `#[resource]`.
#[derive(Clone, Default)]
pub struct Resources(HashMap<TypeId, Arc<dyn Any + Send + Sync>>);

impl Resources {
    /// Adds a resource, in place of any other of its type.
    pub fn provide<T: Send + Sync + 'static>(&mut self, resource: T) {
        self.0.insert(TypeId::of::<T>(), Arc::new(resource));
    }

    /// The resource of type `T`.
    pub fn get<T: Send + Sync + 'static>(&self) -> Result<Arc<T>, BoxError> {
        let found = self.0.get(&TypeId::of::<T>()).and_then(|found| found.clone().downcast().ok());
        found.ok_or_else(|| {
            let name = short_type_name::<T>();
            Fatal(format!(
                "no `{name}` was provided; pass one to `App::new().provide(..)` in `main`"
            ))
            .into()
        })
    }
}
