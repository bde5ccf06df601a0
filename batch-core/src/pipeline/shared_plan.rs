//! Prepares a plan for `workers` and `concurrency`, if the types of its stages allow that.

use super::{Plan, sharing::Share};
use crate::facts::{Calls, Flag, No, Processes, Reads, Writes, WritesEach};

/// A list of stages whose functions are all `Fn + Sync`.
#[diagnostic::on_unimplemented(
    message = "`workers` and `concurrency` call a stage several times at once, so each must be `Fn + Sync`",
    note = "keep what a stage changes in a `Mutex` or an atomic, or remove the option"
)]
pub trait Shares {
    /// Whether any stage is async and outside the transaction, so that its calls can overlap.
    type Overlaps: Flag;

    /// Prepares each stage of the plan to be called several times at once.
    fn share(plan: Plan) -> Plan;
}

impl<I, E> Shares for Reads<I, E> {
    type Overlaps = No;

    fn share(plan: Plan) -> Plan {
        Plan { is_shareable: true, ..plan }
    }
}

macro_rules! like_the_earlier {
    ($($stage:ident<$($part:ident),*>),*) => {$(
        impl<$($part,)* S: Shares> Shares for $stage<$($part,)* S> {
            type Overlaps = S::Overlaps;

            fn share(plan: Plan) -> Plan {
                S::share(plan)
            }
        }
    )*};
}

like_the_earlier!(Processes<I, O, E>, Writes<I, E>, WritesEach<I, E>);

impl<W: Share, S: Shares> Shares for Calls<W, S> {
    type Overlaps = <W::Overlaps as Flag>::Or<S::Overlaps>;

    fn share(plan: Plan) -> Plan {
        let plan = S::share(plan).with_each_stage(|stage| stage.shared::<W>());
        Plan { has_async_function: Self::Overlaps::IS_SET, ..plan }
    }
}
