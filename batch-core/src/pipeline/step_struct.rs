//! A step that is one struct, whose methods are its stages.

use super::{
    Context, Plan, Reader, Record, Resumes,
    state::{Resume, State},
};
use crate::{fault::BoxError, mutex::locked, store::Position};
use std::{
    fmt::Debug,
    ops::DerefMut,
    sync::{Arc, Mutex},
};

/// A struct that several stages of one step use. They then never run at the same time.
pub struct StepStruct<S> {
    value: Arc<Mutex<S>>,
    state: Option<Arc<dyn State>>,
}

impl<S> Clone for StepStruct<S> {
    fn clone(&self) -> Self {
        Self { value: self.value.clone(), state: self.state.clone() }
    }
}

impl<S: Send + 'static> StepStruct<S> {
    /// Shares a struct whose state is not kept.
    pub fn new(value: S) -> Self {
        Self { value: Arc::new(Mutex::new(value)), state: None }
    }

    /// Stores the struct's state with each checkpoint.
    #[must_use]
    pub fn resumable(self) -> Self
    where
        S: Resume,
    {
        Self { state: Some(self.value.clone()), ..self }
    }

    /// The struct, for one call of a stage.
    pub fn get(&self) -> impl DerefMut<Target = S> + '_ {
        locked(&self.value)
    }

    /// A reader that calls `next` for each record. The reader can resume if the struct is resumable.
    pub fn reader<T, E, F>(&self, next: F) -> impl Reader<Item = T, Error = E> + use<S, T, E, F>
    where
        T: Debug + Send + 'static,
        F: AsyncFnMut() -> Option<Result<T, E>> + Send + 'static,
    {
        MethodReader {
            next,
            resumes: match self.state {
                Some(_) => Resumes::Anywhere,
                None => Resumes::Never { advice: "Implement `Resume` for the step's struct." },
            },
        }
    }

    /// Tells the plan that its stages share this struct.
    pub fn attach(&self, plan: Plan) -> Plan {
        Plan { state: self.state.clone(), shares_struct: true, ..plan }
    }
}

/// A reader that calls a method of the step's struct. Its position is a part of the struct's state.
struct MethodReader<F> {
    next: F,
    resumes: Resumes,
}

impl<T, E, F> Reader for MethodReader<F>
where
    T: Debug + Send + 'static,
    F: AsyncFnMut() -> Option<Result<T, E>> + Send + 'static,
{
    type Item = T;
    type Error = E;

    fn name(&self) -> String {
        "input".to_owned()
    }

    fn resumes(&self) -> Resumes {
        self.resumes
    }

    async fn open(&mut self, _: Option<&Position>, _: &Context<'_>) -> Result<(), BoxError> {
        Ok(())
    }

    async fn read(&mut self, _: &mut Record<'_>) -> Option<Result<T, E>> {
        (self.next)().await
    }

    fn position(&mut self) -> Result<Position, BoxError> {
        Ok(Position::default())
    }

    fn render(item: &T) -> String {
        format!("{item:?}")
    }
}
