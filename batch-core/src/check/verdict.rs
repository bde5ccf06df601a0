//! How a check ends, and every message that it can give.

use crate::fault::*;
use std::{error::Error, marker::PhantomData};

/// Nothing is wrong.
pub struct Fine;

/// Something else is wrong, and has its own message.
pub struct AlreadyReported;

/// `C` is wrong, for the reason `Why`.
pub struct Missing<C, Why>(pub(super) PhantomData<(C, Why)>);

impl Fine {
    pub fn and<V>(self, other: V) -> V {
        other
    }

    pub fn or<V>(self, _: V) -> Self {
        self
    }
}

impl AlreadyReported {
    pub fn and<V>(self, _: V) -> Self {
        self
    }
}

impl<C, Why> Missing<C, Why> {
    pub fn and<V>(self, _: V) -> Self {
        self
    }

    pub fn or<V>(self, other: V) -> V {
        other
    }
}

/// For each reason, a method returns the offending type if the verdict has that reason, and `Fine` otherwise.
/// Only `Fine` implements the reason's trait, so the user sees that trait's message without any of our types.
macro_rules! reasons {
    ($(#[$message:meta] $why:ident $(<$generic:ident>)?: $subject:ident.$method:ident(): $rule:ident;)*) => {
        pub trait NotThisReason {
            $(fn $method(&self) -> Fine {
                Fine
            })*
        }

        impl NotThisReason for Fine {}
        impl NotThisReason for AlreadyReported {}
        impl<C, Why> NotThisReason for Missing<C, Why> {}

        $(
            pub struct $why $(<$generic>)? (PhantomData<($($generic,)?)>);

            #[$message]
            pub trait $rule: Sized {
                fn holds(self) {}
            }

            #[diagnostic::do_not_recommend]
            impl $rule for Fine {}

            impl<T, $($generic)?> Missing<T, $why $(<$generic>)?> {
                pub fn $method(&self) -> $subject {
                    unreachable!("checks are compiled, and never run")
                }
            }
        )*
    };
}

reasons! {
    #[diagnostic::on_unimplemented(
        message = "no stage of this step can fail with `{Self}`",
        label = "this would never apply",
        note = "remove it; or, if a stage's error wraps it, put `#[derive(Fault)]` on that error",
    )]
    NoStageRaises: T.raised_by_a_stage(): RaisedByAStage;

    #[diagnostic::on_unimplemented(
        message = "this function cannot fail with `{Self}`",
        label = "this would never apply",
        note = "remove it; or, if the function's error wraps it, put `#[derive(Fault)]` on that error",
    )]
    NeverReturned: T.raised_by_the_function(): RaisedByTheFunction;

    #[diagnostic::on_unimplemented(
        message = "no per-item writer of this step can fail with `{Self}`",
        label = "`no_rollback` would never apply",
        note = "it applies to a writer that is a function of one item; for other stages, name it in `skip(..)` instead",
    )]
    NoItemWriterRaises: T.raised_by_an_item_writer(): RaisedByAnItemWriter;

    #[diagnostic::on_unimplemented(
        message = "`{Self}` is not a part of any rule, so there is nothing to carve it out of",
        label = "this would never apply",
        note = "remove it, or have the rule name a class above it, such as `BadItem`, `ConstraintViolation` or `Transient`",
        note = "an error of your own is a part of the classes that its `#[derive(Fault)]` says it wraps",
    )]
    NarrowsNothing<C>: C.part_of_a_rule(): PartOfARule;

    #[diagnostic::on_unimplemented(
        message = "this step never skips, so its skip listener would never be called",
        label = "a skip listener",
        note = "add `skip(..)` or `skip_policy = ..` to the step, or remove the listener",
    )]
    NeverSkips: T.step_that_skips(): StepThatSkips;

    #[diagnostic::on_unimplemented(
        message = "this listener waits for a `{Self}`, but no stage that it listens to has one",
        label = "it would never be called",
        note = "a listener's item is the stage's input; for `after_read` and `after_process`, its output",
    )]
    NoStageTakes<I>: I.input_of_a_stage(): InputOfAStage;

    #[diagnostic::on_unimplemented(
        message = "this listener waits for `{Self}`, but no stage that it listens to can fail with it",
        label = "it would never be called",
        note = "name another error or phase; or, if a stage's error wraps it, put `#[derive(Fault)]` on that error",
    )]
    NotRaisedInPhase: T.raised_in_its_phase(): RaisedInItsPhase;

    #[diagnostic::on_unimplemented(
        message = "no stage of this step turns this function's item into a `{Self}`",
        label = "this function could stand in for no stage",
        note = "`recover` takes a stage's item and the error, and returns that stage's result; a writer's is `Result<(), _>`",
    )]
    NoStageHasShape<O>: O.output_of_a_stage(): OutputOfAStage;

    #[diagnostic::on_unimplemented(
        message = "`{Self}` is no item's fault, so skipping would lose a good record",
        label = "this cannot be skipped",
        note = "name it in `retry(..)` instead",
    )]
    NoItemToBlame: T.blames_an_item(): BlamesAnItem;

    #[diagnostic::on_unimplemented(
        message = "a record that does not parse will not parse the next time",
        label = "a retry can never succeed",
        note = "name it in `skip(..)` instead",
    )]
    RetryIsFutile: T.may_pass_later(): MayPassLater;

    #[diagnostic::on_unimplemented(
        message = "`{Self}` comes from the database, which has already undone the write",
        label = "the item cannot count as written",
        note = "write `skip(..)` or `retry(..)` for a database's errors",
    )]
    ComesFromSql: T.survives_without_rollback(): SurvivesWithoutRollback;
}

/// A class as a rule names it, before any stage is looked at.
pub struct Named<C>(PhantomData<C>);

pub fn named<C>() -> Named<C> {
    Named(PhantomData)
}

pub trait Unskippable {}
pub trait Unretriable {}
/// Marks a database's error. `Via` is as for [`Raises`].
pub trait SqlError<Via = ()> {}

macro_rules! mark {
    ($marker:ident: $($class:ty),*) => {$(impl $marker for $class {})*};
}
mark!(Unskippable: Transient, Deadlock, SerializationFailure, LockTimeout, ConnectionLost);
mark!(Unskippable: RateLimited, Unavailable, Fatal);
mark!(Unretriable: ParseError);
mark!(SqlError: Deadlock, SerializationFailure, LockTimeout, ConstraintViolation);
mark!(SqlError: UniqueViolation, ForeignKeyViolation, NotNullViolation, CheckViolation);

/// Called as `(&&&named::<C>()).for_skip()`, so that the first trait that applies answers.
pub mod screens {
    use super::*;

    macro_rules! screen {
        ($screen:ident $(<$via:ident>)?: $method:ident refuses $marker:path => $why:ty) => {
            pub trait $screen $(<$via>)? {
                type Class;

                fn $method(&self) -> Missing<Self::Class, $why> {
                    Missing(PhantomData)
                }
            }

            impl<C: $marker, $($via)?> $screen $(<$via>)? for &&Named<C> {
                type Class = C;
            }
        };
    }
    screen!(RefusesSkip: for_skip refuses Unskippable => NoItemToBlame);
    screen!(RefusesRetry: for_retry refuses Unretriable => RetryIsFutile);
    screen!(RefusesNoRollback<Via>: for_no_rollback refuses SqlError<Via> => ComesFromSql);

    macro_rules! answer {
        ($screen:ident => $verdict:ident) => {
            answer!($screen => $verdict: for_skip, for_retry, for_no_rollback, for_exception);
        };
        ($screen:ident => $verdict:ident: $($method:ident),*) => {
            pub trait $screen {
                $(fn $method(&self) -> $verdict {
                    $verdict
                })*
            }
        };
    }
    answer!(IsAnError => Fine);
    answer!(IsNoError => AlreadyReported);

    impl<C: Error> IsAnError for &Named<C> {}
    impl<C> IsNoError for Named<C> {}
}

/// An error that can say that an item's attempts are spent.
#[diagnostic::on_unimplemented(
    message = "once attempts are spent, this function has nothing to return",
    label = "with a key, a later delivery does not run the function",
    note = "add `recover = ..`, or give `{Self}` a variant with `#[from] Exhausted`"
)]
pub trait MayBeExhausted {
    fn exhausted(spent: crate::rules::Exhausted) -> Self;
}

#[diagnostic::do_not_recommend]
impl<E: From<crate::rules::Exhausted>> MayBeExhausted for E {
    fn exhausted(spent: crate::rules::Exhausted) -> Self {
        spent.into()
    }
}
