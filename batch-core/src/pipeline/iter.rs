//! Readers over the user's own iterators and streams.

use super::{Context, Reader, Record, Resumes};
use crate::{
    fault::{BoxError, Refusal},
    store::Position,
};
use futures_util::{Stream, StreamExt, stream};
use std::{convert::Infallible, fmt::Debug, pin::Pin};

/// Reads the items of an iterator.
pub fn iter<I>(
    items: I,
) -> StreamReader<impl Stream<Item = Result<I::Item, Infallible>> + Send + use<I>>
where
    I: IntoIterator<IntoIter: Send>,
{
    try_iter(items.into_iter().map(Ok))
}

/// Reads an iterator of results. An `Err` is a record that failed to be read.
pub fn try_iter<I: IntoIterator>(results: I) -> StreamReader<stream::Iter<I::IntoIter>> {
    try_stream(stream::iter(results))
}

/// Reads a stream of results. An `Err` is a record that failed to be read.
pub fn try_stream<S: Stream>(results: S) -> StreamReader<S> {
    StreamReader { stream: Box::pin(results), taken: 0, replayable: false }
}

/// The reader that [`iter`], [`try_iter`] and [`try_stream`] return.
///
/// It cannot go back, so its errors are skipped or fail the step, and are never retried.
#[must_use]
pub struct StreamReader<S> {
    stream: Pin<Box<S>>,
    taken: u64,
    replayable: bool,
}

impl<S> StreamReader<S> {
    /// Promises the same records in the same order on every run, which lets the step resume.
    pub fn replayable(self) -> Self {
        Self { replayable: true, ..self }
    }
}

impl<S, T, E> Reader for StreamReader<S>
where
    S: Stream<Item = Result<T, E>> + Send + 'static,
    T: Debug + Send + 'static,
{
    type Item = T;
    type Error = E;

    fn name(&self) -> String {
        "input".to_owned()
    }

    fn resumes(&self) -> Resumes {
        let advice = "If it yields the same records in the same order every time, call `.replayable()` on it.";
        if self.replayable { Resumes::OnRestart } else { Resumes::Never { advice } }
    }

    async fn open(&mut self, from: Option<&Position>, _: &Context<'_>) -> Result<(), BoxError> {
        let committed: u64 = from.map_or(Ok(0), Position::parse)?;
        while self.taken < committed {
            if self.stream.next().await.is_none() {
                let taken = self.taken;
                let problem =
                    format!("the input ends after {taken} of {committed} committed records");
                return Err(Refusal(problem).into());
            }
            self.taken += 1;
        }
        Ok(())
    }

    async fn read(&mut self, _: &mut Record<'_>) -> Option<Result<T, E>> {
        self.stream.next().await.inspect(|_| self.taken += 1)
    }

    fn may_be_interrupted(&self) -> bool {
        true
    }

    fn position(&mut self) -> Result<Position, BoxError> {
        Position::of(&self.taken)
    }

    fn render(item: &T) -> String {
        format!("{item:?}")
    }
}
