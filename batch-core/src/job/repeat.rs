//! Repeats an operation, with limits on turns, time and errors.

use serde::{Deserialize, Serialize};
use std::{
    ops::ControlFlow,
    time::{Duration, Instant},
};

/// Calls an operation until it says that it has finished, or a limit is reached.
///
/// ```
/// use batch_core::{Repeat, Repeated};
/// use std::ops::ControlFlow::{Break, Continue};
///
/// let mut answers = [Ok(Continue(())), Err("busy"), Ok(Break("ready"))].into_iter();
/// let repeat = Repeat::new().times(5).tolerate(1);
/// assert_eq!(repeat.run_blocking(|| answers.next().unwrap()), Ok(Repeated::Finished("ready")));
/// ```
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Repeat {
    times: Option<u64>,
    within: Option<Duration>,
    tolerated: u64,
}

/// Why a repetition has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Repeated<T> {
    /// The operation returned `Break` with this value.
    Finished(T),
    /// The limit on turns or on time was reached.
    Limited,
}

impl Repeat {
    /// Repeats until the operation has finished, and tolerates no error.
    pub fn new() -> Self {
        Self::default()
    }

    /// Ends after this many turns. A turn that fails counts too.
    pub fn times(self, turns: u64) -> Self {
        Self { times: Some(turns), ..self }
    }

    /// Starts no turn after this long. The first always starts.
    pub fn within(self, time: Duration) -> Self {
        Self { within: Some(time), ..self }
    }

    /// Goes on after this many errors. The next one is returned.
    pub fn tolerate(self, errors: u64) -> Self {
        Self { tolerated: errors, ..self }
    }

    /// Calls `operation` until it has finished or a limit is reached.
    pub async fn run<T, E, F>(self, mut operation: impl FnMut() -> F) -> Result<Repeated<T>, E>
    where
        F: Future<Output = Result<ControlFlow<T>, E>>,
    {
        let mut turns = self.after(0, 0);
        while turns.has_another() {
            if let Some(end) = turns.note(operation().await) {
                return end;
            }
        }
        Ok(Repeated::Limited)
    }

    /// [`Repeat::run`] for code that is not async.
    pub fn run_blocking<T, E>(
        self,
        mut operation: impl FnMut() -> Result<ControlFlow<T>, E>,
    ) -> Result<Repeated<T>, E> {
        let mut turns = self.after(0, 0);
        while turns.has_another() {
            if let Some(end) = turns.note(operation()) {
                return end;
            }
        }
        Ok(Repeated::Limited)
    }

    /// Goes on after this many turns, of which this many failed.
    pub(super) fn after(self, taken: u64, errors: u64) -> Turns {
        Turns { repeat: self, taken, errors, started: None }
    }
}

pub(super) struct Turns {
    repeat: Repeat,
    taken: u64,
    errors: u64,
    started: Option<Instant>,
}

impl Turns {
    pub fn has_another(&mut self) -> bool {
        let is_late = self
            .started
            .zip(self.repeat.within)
            .is_some_and(|(started, time)| started.elapsed() >= time);
        self.started.get_or_insert_with(Instant::now);
        !is_late && self.repeat.times.is_none_or(|times| self.taken < times)
    }

    /// Counts a turn, and returns the final result if this turn ends the repetition.
    pub fn note<T, E>(
        &mut self,
        result: Result<ControlFlow<T>, E>,
    ) -> Option<Result<Repeated<T>, E>> {
        self.taken += 1;
        self.errors += u64::from(result.is_err());
        match result {
            Ok(flow) => flow.break_value().map(|value| Ok(Repeated::Finished(value))),
            Err(error) => (self.errors > self.repeat.tolerated).then_some(Err(error)),
        }
    }
}
