//! Whether a pipeline's functions can be shared, for `workers` and `concurrency`.

use crate::{
    facts::{Of, Yes},
    pipeline::{Plan, Shares},
};
use std::marker::PhantomData;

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

/// Stages whose [`Shares`] bound has been checked once, so that a mistake gives only one error.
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
