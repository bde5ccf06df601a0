//! A processor whose state is stored with the checkpoint.

use super::{
    State,
    erased::{Map, Stage},
};
use crate::{
    fault::{BoxError, IntoError},
    mutex::locked,
    store::Position,
};
use serde::{Serialize, de::DeserializeOwned};
use std::sync::{Arc, Mutex};

struct ScanState<T>(Mutex<T>);

impl<T: Serialize + DeserializeOwned + Send> State for ScanState<T> {
    fn capture(&self) -> Result<Position, BoxError> {
        Position::of(&*locked(&self.0))
    }

    fn restore(&self, state: &Position) -> Result<(), BoxError> {
        *locked(&self.0) = state.parse()?;
        Ok(())
    }
}

pub fn stage<T, I: 'static, O, E, Kind: 'static>(
    initial: T,
    f: impl Fn(&mut T, &I) -> Result<O, E> + Send + 'static,
) -> Stage
where
    T: Serialize + DeserializeOwned + Send + 'static,
    O: Send + 'static,
    E: IntoError<Kind> + 'static,
{
    let state = Arc::new(ScanState(Mutex::new(initial)));
    let own = state.clone();
    let call = move |item: &I| f(&mut locked(&own.0), item);
    Stage {
        state: Some(state),
        ..Stage::of_items::<I, _, (super::processor::Plain, Kind), Map>(call)
    }
}
