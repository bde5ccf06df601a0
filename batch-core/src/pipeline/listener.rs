use super::{Context, erased::Items};
use crate::{
    facts::Known,
    fault::{self, BoxError, DynError, ErrorClass, IntoError},
    pipeline::Plan,
    store::{Failure, Phase, catching},
};
use async_trait::async_trait;
use futures_util::future::LocalBoxFuture;
use std::any::Any;

/// DynListener of what happens in a job or step. `#[listener]`, `#[skip_listener]` and `#[retry_listener]` implement it.
#[diagnostic::on_unimplemented(
    message = "this is not a listener",
    note = "put `#[listener(..)]`, `#[skip_listener(..)]` or `#[retry_listener]` on the function, or on the struct's `impl` block"
)]
pub trait Listener: Send + Sized + 'static {
    /// What it expects of a step, for the compile-time check. `()` expects nothing.
    type Needs;

    /// Says what it listens for.
    fn register(hooks: &mut Hooks<Self>);

    #[doc(hidden)]
    fn checked(self) -> Known<Self::Needs, Plan> {
        Known::new(|plan: Plan| plan.listener(self))
    }
}

/// When a listener is called.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Moment {
    /// An execution starts.
    BeforeJob,
    /// Its body and all its steps have ended, in whatever way.
    AfterJob,
    /// A step starts or resumes.
    BeforeStep,
    /// It has ended, in whatever way.
    AfterStep,
    /// A chunk has been read, and is about to be finished.
    BeforeChunk,
    /// It is committed.
    AfterChunk,
    /// It has failed, and the step with it.
    ChunkError,
    /// A stage of this phase is about to be called.
    Before(Phase),
    /// It has succeeded.
    After(Phase),
    /// It has failed. The rules have yet to decide.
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

type Notified = Result<Option<ExitStatus>, BoxError>;

/// Calls a listener of type `L`.
pub type Handler<L> = for<'a> fn(&'a mut L, Event<'a>) -> LocalBoxFuture<'a, Notified>;

/// The moments that a listener of type `L` listens for.
pub struct Hooks<L> {
    handlers: Vec<(Moment, Handler<L>)>,
    uses_transaction: bool,
}

impl<L> Hooks<L> {
    /// Calls `handler` at `moment`. It can get the transaction only if `uses_transaction`.
    pub fn on(&mut self, moment: Moment, uses_transaction: bool, handler: Handler<L>) {
        self.handlers.push((moment, handler));
        self.uses_transaction |= uses_transaction;
    }
}

/// What a listener is told.
#[derive(Clone, Copy)]
pub struct Event<'a> {
    /// Some items, and where those that it is about start and end.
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

    /// The items that it is about, if they are of type `I`.
    pub fn items<I: 'static>(&self) -> Option<&'a [I]> {
        let (items, start, end) = self.items?;
        (items as &dyn Any).downcast_ref::<Vec<I>>()?.get(start..end)
    }

    /// The item that it is about, if it is an `I`.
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

    /// The transaction, and what the moment is about, such as a [`Reject`](crate::Reject).
    pub fn context(&self) -> &Context<'a> {
        &self.context
    }
}

/// What a listener may return. `Kind` is always inferred.
#[diagnostic::on_unimplemented(
    message = "a listener returns nothing, or `Result<(), YourError>`, not `{Self}`",
    note = "`after_step` and `after_job` may also return `Option<ExitStatus>`, or a `Result` of that"
)]
pub trait Outcome<Kind> {
    /// Erases the error's type.
    fn into_result(self) -> Notified;
}

#[diagnostic::do_not_recommend]
impl Outcome<()> for () {
    fn into_result(self) -> Notified {
        Ok(None)
    }
}

#[diagnostic::do_not_recommend]
impl Outcome<()> for Option<ExitStatus> {
    fn into_result(self) -> Notified {
        Ok(self)
    }
}

#[diagnostic::do_not_recommend]
impl<T: Outcome<()>, E: IntoError<Kind>, Kind> Outcome<(Kind,)> for Result<T, E> {
    fn into_result(self) -> Notified {
        self.map_err(E::into_error)?.into_result()
    }
}

#[async_trait(?Send)]
trait DynListener: Send {
    async fn call(&mut self, moment: Moment, event: Event<'_>) -> Notified;
}

#[async_trait(?Send)]
impl<L: Listener> DynListener for (L, Hooks<L>) {
    async fn call(&mut self, moment: Moment, event: Event<'_>) -> Notified {
        let ((listener, hooks), mut status) = (self, None);
        for (_, handler) in hooks.handlers.iter().filter(|(wanted, _)| *wanted == moment) {
            status = handler(listener, event).await?.or(status);
        }
        Ok(status)
    }
}

/// A job's or step's listeners. Both of a step's threads report to them.
#[derive(Default)]
pub(crate) struct Listeners {
    all: tokio::sync::Mutex<Vec<Box<dyn DynListener>>>,
    moments: Vec<Moment>,
    pub uses_transaction: bool,
}

impl Listeners {
    pub fn add<L: Listener>(&mut self, listener: L) {
        let mut hooks = Hooks { handlers: Vec::new(), uses_transaction: false };
        L::register(&mut hooks);
        self.moments.extend(hooks.handlers.iter().map(|(moment, _)| moment));
        self.uses_transaction |= hooks.uses_transaction;
        self.all.get_mut().push(Box::new((listener, hooks)));
    }

    pub fn listen_for(&self, moment: Moment) -> bool {
        self.moments.contains(&moment)
    }

    pub fn watch_calls(&self, phase: Phase) -> bool {
        self.listen_for(Moment::Before(phase)) || self.listen_for(Moment::After(phase))
    }

    /// Of several exit statuses, the last to be returned counts.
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
            for listener in in_order {
                status = listener.call(moment, event).await?.or(status);
            }
            Ok(status)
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
