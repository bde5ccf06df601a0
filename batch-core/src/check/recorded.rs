//! Called as `(&&Recorded::<T>(..)).restore(..)`: deserializes a step's recorded argument, if its type allows that.

use crate::fault::BoxError;
use serde::Deserialize;
use serde_json::Value;
use std::marker::PhantomData;

pub struct Recorded<T>(pub PhantomData<T>);

pub trait Restores<'a, T> {
    fn restore(&self, arguments: &'a Value, name: &str) -> Result<T, BoxError>;
}

impl<'a, T: Deserialize<'a>> Restores<'a, T> for &Recorded<T> {
    fn restore(&self, arguments: &'a Value, name: &str) -> Result<T, BoxError> {
        Ok(T::deserialize(&arguments[name])
            .map_err(|why| format!("its argument `{name}` cannot be read back: {why}"))?)
    }
}

pub trait CannotRestore<T> {
    fn restore(&self, _: &Value, name: &str) -> Result<T, BoxError> {
        Err(format!("a remote worker must read its argument `{name}` back; derive `Deserialize` for its type").into())
    }
}

impl<T> CannotRestore<T> for Recorded<T> {}

pub fn unbuildable<T>() -> Result<T, BoxError> {
    Err("a remote worker builds a step from its arguments, so it must be a function without generics or lifetimes".into())
}
