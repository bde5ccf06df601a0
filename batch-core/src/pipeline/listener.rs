//! The `Listener` trait, and how a listener registers its hooks.

use super::event::{DynListener, Event, ExitStatus, Listeners, Moment, Notified};
use crate::{facts::Known, fault::IntoError, pipeline::Plan};
use async_trait::async_trait;
use futures_util::future::LocalBoxFuture;

/// Receives the events of a job or step.
/// `#[listener]`, `#[skip_listener]` and `#[retry_listener]` implement this trait.
#[diagnostic::on_unimplemented(
    message = "this is not a listener",
    note = "put `#[listener(..)]`, `#[skip_listener(..)]` or `#[retry_listener]` on the function, or on the struct's `impl` block"
)]
pub trait Listener: Send + Sized + 'static {
    /// What the listener expects of a step, for the compile-time check. `()` expects nothing.
    type Needs;

    /// Registers a handler for each moment that the listener listens for.
    fn register(hooks: &mut Hooks<Self>);

    #[doc(hidden)]
    fn checked(self) -> Known<Self::Needs, Plan> {
        Known::new(|plan: Plan| plan.listener(self))
    }
}

/// Calls a listener of type `L`.
pub type Handler<L> = for<'a> fn(&'a mut L, Event<'a>) -> LocalBoxFuture<'a, Notified>;

/// The moments that a listener of type `L` listens for.
pub struct Hooks<L> {
    handlers: Vec<(Moment, Handler<L>)>,
    uses_transaction: bool,
}

impl<L> Hooks<L> {
    /// Calls `handler` at `moment`. The handler can get the transaction only if `uses_transaction` is true.
    pub fn on(&mut self, moment: Moment, uses_transaction: bool, handler: Handler<L>) {
        self.handlers.push((moment, handler));
        self.uses_transaction |= uses_transaction;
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
impl<L: Listener> DynListener for (L, Hooks<L>) {
    async fn call(&mut self, moment: Moment, event: Event<'_>) -> Notified {
        let ((listener, hooks), mut status) = (self, None);
        for (_, handler) in hooks.handlers.iter().filter(|(wanted, _)| *wanted == moment) {
            status = handler(listener, event).await?.or(status);
        }
        Ok(status)
    }
}

impl Listeners {
    pub fn add<L: Listener>(&mut self, listener: L) {
        let mut hooks = Hooks { handlers: Vec::new(), uses_transaction: false };
        L::register(&mut hooks);
        self.moments.extend(hooks.handlers.iter().map(|(moment, _)| moment));
        self.uses_transaction |= hooks.uses_transaction;
        self.all.get_mut().push(Box::new((listener, hooks)));
    }
}

impl Plan {
    /// Adds a listener. After-hooks run in the reverse order of adding, and all others in order.
    pub fn listener(mut self, listener: impl Listener) -> Self {
        self.listeners.add(listener);
        self
    }
}
