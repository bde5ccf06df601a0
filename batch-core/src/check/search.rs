//! A search through a list of types.
//!
//! Each move is a trait with the same method, implemented behind a different number of `&`.
//! Method lookup takes the first that applies, which is the only branching that stable Rust has.

use super::{Fine, Missing};
use crate::fault::{BoxError, Fault, Raises};
use std::marker::PhantomData;

pub struct Search<State>(pub(super) PhantomData<State>);

/// Look for `Wanted` in `List`, then go on to `Next`. `Why` picks the message if it is not there.
pub struct Look<List, Wanted, Why, Next>(PhantomData<(List, Wanted, Why, Next)>);

pub enum Passed {}

/// An error that may hold anything.
pub trait Boxed {}
impl Boxed for BoxError {}
impl Boxed for Box<dyn std::error::Error> {}
impl Boxed for anyhow::Error {}

pub trait Concat<Tail> {
    type List;
}

impl<Tail> Concat<Tail> for () {
    type List = Tail;
}

impl<Head, Rest: Concat<Tail>, Tail> Concat<Tail> for (Head, Rest) {
    type List = (Head, Rest::List);
}

pub mod moves {
    use super::*;

    macro_rules! moves {
        ($($name:ident $(<$via:ident>)? [$($generics:tt)*] $from:ty => $to:ty;)*) => {$(
            pub trait $name $(<$via>)? {
                type To;

                fn advance(&self) -> Search<Self::To> {
                    Search(PhantomData)
                }
            }

            impl<$($generics)*> $name $(<$via>)? for $from {
                type To = $to;
            }
        )*};
    }

    moves! {
        Hit [C, T, W, N] &&&&&Search<Look<(C, T), C, W, N>> => N;
        Declared<V> [V, H: Raises<C, V>, C, T, W, N] &&&&Search<Look<(H, T), C, W, N>> => N;
        Erased [H: Boxed, C, T, W, N] &&&Search<Look<(H, T), C, W, N>> => N;
        Open<V> [V, H: Fault<V, Wraps: Concat<T>>, C, T, W, N] &&Search<Look<(H, T), C, W, N>>
            => Look<<H::Wraps as Concat<T>>::List, C, W, N>;
        Miss [H, C, T, W, N] &Search<Look<(H, T), C, W, N>> => Look<T, C, W, N>;
        Stay [S] Search<S> => S;
    }

    pub trait Exhausted {
        type Verdict;

        fn verdict(&self) -> Self::Verdict;
    }

    impl<C, W, N> Exhausted for &Search<Look<(), C, W, N>> {
        type Verdict = Missing<C, W>;

        fn verdict(&self) -> Missing<C, W> {
            Missing(PhantomData)
        }
    }

    /// The verdict if the type was found, the search ran out of moves, or the stages are hidden behind `impl Pipeline`.
    /// Only a proven mistake is refused.
    pub trait Otherwise {
        fn verdict(&self) -> Fine {
            Fine
        }
    }

    impl<S> Otherwise for Search<S> {}
}

/// Makes 32 moves and gives the verdict.
#[doc(hidden)]
#[macro_export]
macro_rules! __search {
    ($start:expr) => {{
        #[allow(unused_imports)]
        use $crate::check::moves::*;
        let search = $start;
        $crate::__search!(@search x x x x x);
        (&&search).verdict()
    }};
    (@$search:ident) => {
        let $search = (&&&&&&$search).advance();
    };
    (@$search:ident x $($halves:tt)*) => {
        $crate::__search!(@$search $($halves)*);
        $crate::__search!(@$search $($halves)*);
    };
}
