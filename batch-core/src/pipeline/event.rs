//! The events that listeners receive, and the list of a job's or step's listeners.

use super::{Context, erased::Items};
use crate::{
    fault::{
        BoxError, DynError, ErrorClass, {self},
    },
    store::{Failure, Phase, catching},
};
use async_trait::async_trait;
use std::any::Any;

/// When a listener is called.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Moment {
    /// An execution starts.
    BeforeJob,
    /// The job's body and all its steps have ended, in whatever way.
    AfterJob,
    /// A step starts or resumes.
    BeforeStep,
    /// A step has ended, in whatever way.
    AfterStep,
    /// A chunk has been read, and is about to be finished.
    BeforeChunk,
    /// A chunk has been committed.
    AfterChunk,
    /// A chunk has failed, which also fails the step.
    ChunkError,
    /// A stage of this phase is about to be called.
    Before(Phase),
    /// A stage of this phase has succeeded.
    After(Phase),
    /// A stage of this phase has failed. The retry and skip rules have not yet been asked.
    Error(Phase),
    /// A record is skipped in this phase; its chunk is about to commit.
    Skip(Phase),
    /// An attempt has failed with an error that is retried, whether or not retries are left.
    FailedAttempt,
    /// The last attempt has failed.
    Exhausted,
}

/// What an after-step or after-job hook returns to replace the exit status.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ExitStatus(pub String);

impl<T: Into<String>> From<T> for ExitStatus {
    fn from(text: T) -> Self {
        Self(text.into())
    }
}

pub type Notified = Result<Option<ExitStatus>, BoxError>;

/// What a listener is told.
#[derive(Clone, Copy)]
pub struct Event<'a> {
    /// A list of items, and the start and end of the range that the event is about.
    pub(crate) items: Option<(&'a dyn Items, usize, usize)>,
    pub(crate) error: Option<&'a DynError>,
    pub(crate) context: Context<'a>,
}

impl<'a> Event<'a> {
    pub(crate) fn new(context: Context<'a>) -> Self {
        Self { items: None, error: None, context }
    }

    pub(crate) fn about(self, subject: &'a dyn Any) -> Self {
        Self { context: Context { event: Some(subject), ..self.context }, ..self }
    }

    pub(crate) fn with_item(self, items: &'a dyn Items, item: usize) -> Self {
        Self { items: Some((items, item, item + 1)), ..self }
    }

    pub(crate) fn with_error(self, error: &'a DynError) -> Self {
        Self { error: Some(error), ..self }
    }

    /// The items that the event is about, if they are of type `I`.
    pub fn items<I: 'static>(&self) -> Option<&'a [I]> {
        let (items, start, end) = self.items?;
        (items as &dyn Any).downcast_ref::<Vec<I>>()?.get(start..end)
    }

    /// The item that the event is about, if it is an `I`.
    pub fn item<I: 'static>(&self) -> Option<&'a I> {
        self.items()?.first()
    }

    /// The error, whatever its type.
    pub fn error(&self) -> Option<&'a DynError> {
        self.error
    }

    /// The `E` that the error is or wraps.
    pub fn cause<E: ErrorClass>(&self) -> Option<&'a E> {
        fault::links(self.error?).find_map(E::cast)
    }

    /// The context, which has the transaction and the subject of the event, such as a [`Reject`](crate::Reject).
    pub fn context(&self) -> &Context<'a> {
        &self.context
    }
}

#[async_trait(?Send)]
pub trait DynListener: Send {
    async fn call(&mut self, moment: Moment, event: Event<'_>) -> Notified;
}

/// A job's or step's listeners. Both of a step's threads report to them.
#[derive(Default)]
pub(crate) struct Listeners {
    pub(super) all: tokio::sync::Mutex<Vec<Box<dyn DynListener>>>,
    pub(super) moments: Vec<Moment>,
    pub uses_transaction: bool,
}

impl Listeners {
    pub fn listen_for(&self, moment: Moment) -> bool {
        self.moments.contains(&moment)
    }

    pub fn watch_calls(&self, phase: Phase) -> bool {
        self.listen_for(Moment::Before(phase)) || self.listen_for(Moment::After(phase))
    }

    /// Calls the listeners for this moment. The outer error is a panic. If several listeners return an exit status, the
    /// last status counts.
    pub async fn try_notify(&self, moment: Moment, event: Event<'_>) -> Result<Notified, Failure> {
        if !self.listen_for(moment) {
            return Ok(Ok(None));
        }
        catching(async {
            let (mut all, mut status) = (self.all.lock().await, None);
            let mut in_order: Vec<_> = all.iter_mut().collect();
            if matches!(
                moment,
                Moment::AfterJob | Moment::AfterStep | Moment::AfterChunk | Moment::After(_)
            ) {
                in_order.reverse();
            }
            let mut first_error = None;
            for listener in in_order {
                match listener.call(moment, event).await {
                    Ok(own) => status = own.or(status),
                    // These hooks clean up and send alerts, so one that fails must not silence the others.
                    Err(error) if matches!(moment, Moment::AfterJob | Moment::AfterStep) => {
                        first_error.get_or_insert(error);
                    }
                    Err(error) => return Err(error),
                }
            }
            first_error.map_or(Ok(status), Err)
        })
        .await
    }

    pub async fn notify(
        &self,
        moment: Moment,
        event: Event<'_>,
    ) -> Result<Option<ExitStatus>, Failure> {
        let notified = self.try_notify(moment, event).await.and_then(|notified| Ok(notified?));
        notified.map_err(|failure| failure.at("a listener failed"))
    }
}
