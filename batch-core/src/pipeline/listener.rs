use super::Context;
use crate::{
    BoxError, DynError, Phase, Plan,
    check::Known,
    fault::{self, ErrorClass, IntoError},
};
use async_trait::async_trait;
use futures_util::future::LocalBoxFuture;
use std::any::Any;

/// Hears of a step's skips and retries. `#[skip_listener]` and `#[retry_listener]` implement it.
#[diagnostic::on_unimplemented(
    message = "this is not a listener",
    note = "put `#[skip_listener(..)]` or `#[retry_listener]` on the function, or on the struct's `impl` block"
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
    /// A record is skipped in this phase; its chunk is about to commit.
    Skip(Phase),
    /// An attempt has failed with an error that is retried, whether or not retries are left.
    FailedAttempt,
    /// The last attempt has failed.
    Exhausted,
}

/// Calls a listener of type `L`.
pub type Handler<L> = for<'a> fn(&'a mut L, Event<'a>) -> LocalBoxFuture<'a, Result<(), BoxError>>;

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
    pub(crate) item: Option<&'a dyn Any>,
    pub(crate) error: &'a DynError,
    pub(crate) context: Context<'a>,
}

impl<'a> Event<'a> {
    /// The item that failed, if it is an `I`.
    pub fn item<I: 'static>(&self) -> Option<&'a I> {
        self.item?.downcast_ref()
    }

    /// The error, whatever its type.
    pub fn error(&self) -> &'a DynError {
        self.error
    }

    /// The `E` that the error is or wraps.
    pub fn cause<E: ErrorClass>(&self) -> Option<&'a E> {
        fault::links(self.error).find_map(E::cast)
    }

    /// The transaction, and the [`Reject`](crate::Reject) or [`Attempt`](crate::Attempt).
    pub fn context(&self) -> &Context<'a> {
        &self.context
    }
}

/// What a listener may return. `Kind` is always inferred.
#[diagnostic::on_unimplemented(
    message = "a listener returns nothing, or `Result<(), YourError>`, not `{Self}`"
)]
pub trait Outcome<Kind> {
    /// Erases the error's type.
    fn into_result(self) -> Result<(), BoxError>;
}

#[diagnostic::do_not_recommend]
impl Outcome<()> for () {
    fn into_result(self) -> Result<(), BoxError> {
        Ok(())
    }
}

#[diagnostic::do_not_recommend]
impl<E: IntoError<Kind>, Kind> Outcome<Kind> for Result<(), E> {
    fn into_result(self) -> Result<(), BoxError> {
        self.map_err(E::into_error)
    }
}

#[async_trait(?Send)]
trait Hears: Send {
    async fn hear(&mut self, moment: Moment, event: Event<'_>) -> Result<(), BoxError>;
}

#[async_trait(?Send)]
impl<L: Listener> Hears for (L, Hooks<L>) {
    async fn hear(&mut self, moment: Moment, event: Event<'_>) -> Result<(), BoxError> {
        let (listener, hooks) = self;
        for (_, handler) in hooks.handlers.iter().filter(|(wanted, _)| *wanted == moment) {
            handler(listener, event).await?;
        }
        Ok(())
    }
}

/// A step's listeners. Both of its threads report to them.
#[derive(Default)]
pub(crate) struct Listeners {
    all: tokio::sync::Mutex<Vec<Box<dyn Hears>>>,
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

    pub async fn tell(&self, moment: Moment, event: Event<'_>) -> Result<(), BoxError> {
        if self.listen_for(moment) {
            for listener in self.all.lock().await.iter_mut() {
                listener.hear(moment, event).await?;
            }
        }
        Ok(())
    }
}
