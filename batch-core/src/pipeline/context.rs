use crate::{
    Attempt, Counts, Reject,
    fault::{BoxError, Fatal, short_type_name},
    store::{Database, Transaction},
};
use std::{any::Any, collections::BTreeMap};

/// What the engine lends to a stage or listener.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub(crate) database: &'a dyn Database,
    pub(crate) settings: &'a BTreeMap<String, String>,
    pub(crate) committed: &'a Counts,
    pub(crate) tx: Option<&'a dyn Transaction>,
    pub(crate) event: Option<&'a dyn Any>,
}

impl<'a> Context<'a> {
    /// Something that a function can ask for by type, such as the chunk's transaction.
    pub fn get<T: Handle>(&self) -> Result<&'a T, BoxError> {
        let missing = || Fatal(format!("no `{}` is available here", short_type_name::<T>())).into();
        T::find(self).ok_or_else(missing)
    }

    /// The job's database, if it is a `D`.
    pub fn database<D: Database>(&self) -> Option<&'a D> {
        (self.database as &dyn Any).downcast_ref()
    }

    /// The step's transaction, if it has one of type `T`.
    pub fn transaction<T: Transaction>(&self) -> Option<&'a T> {
        (self.tx? as &dyn Any).downcast_ref()
    }

    /// The value of `--set STEP.option=VALUE`.
    pub fn setting(&self, option: &str) -> Option<&'a str> {
        self.settings.get(option).map(String::as_str)
    }

    /// What the step had committed when it was opened.
    pub fn committed(&self) -> &'a Counts {
        self.committed
    }
}

/// Something that a stage or listener can take as an extra argument.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be passed to this function",
    note = "after its item and error, a function can take `&Tx` or `&Lookup`",
    note = "a skip listener can also take `&Reject`, and a retry listener `&Attempt`"
)]
pub trait Handle: 'static {
    /// Whether using it makes the function a part of the chunk's transaction.
    const IN_TRANSACTION: bool = false;

    /// Finds it in the context.
    fn find<'a>(context: &Context<'a>) -> Option<&'a Self>;
}

impl Handle for Reject {
    fn find<'a>(context: &Context<'a>) -> Option<&'a Self> {
        context.event?.downcast_ref()
    }
}

impl Handle for Attempt {
    fn find<'a>(context: &Context<'a>) -> Option<&'a Self> {
        context.event?.downcast_ref()
    }
}
