//! Whether a pipeline's functions can be shared, for `workers` and `concurrency`.

use super::{Calls, Of, Processes, Reads, Writes, WritesEach};
use crate::{Plan, pipeline::sharing::Share};
use std::marker::PhantomData;

/// A `bool` as a type.
pub trait Flag {
    /// Its value.
    const IS_SET: bool;
    /// Set if either is.
    type Or<Other: Flag>: Flag;
}

/// A [`Flag`] that is set.
pub enum Yes {}
/// A [`Flag`] that is not.
pub enum No {}

impl Flag for Yes {
    const IS_SET: bool = true;
    type Or<Other: Flag> = Yes;
}

impl Flag for No {
    const IS_SET: bool = false;
    type Or<Other: Flag> = Other;
}

/// A list of stages whose functions are all `Fn + Sync`.
#[diagnostic::on_unimplemented(
    message = "`workers` and `concurrency` call a stage several times at once, so each must be `Fn + Sync`",
    note = "keep what a stage changes in a `Mutex` or an atomic, or remove the option"
)]
pub trait Shares {
    type Overlaps: Flag;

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

#[diagnostic::on_unimplemented(
    message = "this step has no stage whose calls can overlap",
    label = "this would have no effect",
    note = "`concurrency` is for async stages that take no `&Tx`; use `workers` for plain functions, and partitions to write in parallel"
)]
pub trait HasAsyncStage: Sized {
    fn holds(self) {}
}

#[diagnostic::do_not_recommend]
impl HasAsyncStage for Option<Yes> {}

/// Stages that have been asked for [`Shares`] once, so that a wrong one gives one error.
pub struct SharedStages<Overlaps>(fn(Plan) -> Plan, PhantomData<Overlaps>);

impl<S> Of<S> {
    pub fn shared<Overlaps>(&self) -> SharedStages<Overlaps>
    where
        S: Shares<Overlaps = Overlaps>,
    {
        SharedStages(S::share, PhantomData)
    }
}

impl<Overlaps> SharedStages<Overlaps> {
    pub fn share(&self, plan: Plan) -> Plan {
        self.0(plan)
    }

    pub fn overlaps(&self) -> Option<Overlaps> {
        None
    }
}

/// Called as `(&&stages).share_if_possible(plan)`, so that `--set workers` needs no change of code.
pub mod if_possible {
    use super::{Of, Plan, Shares};

    pub trait Possible {
        fn share_if_possible(&self, plan: Plan) -> Plan;
    }

    impl<S: Shares> Possible for &Of<S> {
        fn share_if_possible(&self, plan: Plan) -> Plan {
            S::share(plan)
        }
    }

    pub trait Impossible {
        fn share_if_possible(&self, plan: Plan) -> Plan {
            plan
        }
    }

    impl<S> Impossible for Of<S> {}
}
