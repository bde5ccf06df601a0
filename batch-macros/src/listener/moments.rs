//! Every event that a listener can handle, and the arguments that the listener gets for it.

use crate::support::mistake;
use proc_macro2::TokenStream;
use syn::Ident;

pub const SKIP: &str = "skip_listener";
pub const RETRY: &str = "retry_listener";
pub const OTHER: &str = "listener";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Takes {
    Nothing,
    Item,
    Items,
}

pub struct Moment {
    attribute: &'static str,
    word: &'static str,
    /// The variant of `batch::Moment`, and of `batch::Phase` within it.
    pub variant: &'static str,
    pub phase: Option<&'static str>,
    pub takes: Takes,
    pub takes_error: bool,
    /// The handles that a listener may take for this event, besides `Lookup`.
    pub lent: &'static [&'static str],
    /// The phase whose stages must have the listener's item and error types. `None` if there is nothing to check.
    pub checked_in: Option<&'static str>,
}

macro_rules! moments {
    ($($attribute:ident $word:ident => $variant:ident $(($phase:ident))?, $takes:ident, $error:literal, [$($lent:ident),*] $(in $stages:ident)?;)*) => {
        const MOMENTS: &[Moment] = &[$(Moment {
            attribute: $attribute,
            word: stringify!($word),
            variant: stringify!($variant),
            phase: [$(stringify!($phase))?].first().copied(),
            takes: Takes::$takes,
            takes_error: $error,
            lent: &[$(stringify!($lent)),*],
            checked_in: [$(stringify!($stages))?].first().copied(),
        }),*];
    };
}

moments! {
    SKIP read => Skip(Read), Nothing, true, [Tx, Reject] in read;
    SKIP process => Skip(Process), Item, true, [Tx, Reject] in process;
    SKIP write => Skip(Write), Item, true, [Tx, Reject] in write;
    RETRY attempt => FailedAttempt, Nothing, true, [Attempt] in any;
    RETRY exhausted => Exhausted, Nothing, true, [Attempt] in any;
    OTHER before_job => BeforeJob, Nothing, false, [Execution];
    OTHER after_job => AfterJob, Nothing, false, [Report];
    OTHER before_step => BeforeStep, Nothing, false, [Progress];
    OTHER after_step => AfterStep, Nothing, false, [StepRecord];
    OTHER before_chunk => BeforeChunk, Nothing, false, [Progress];
    OTHER after_chunk => AfterChunk, Nothing, false, [Progress];
    OTHER chunk_error => ChunkError, Nothing, true, [Progress];
    OTHER before_read => Before(Read), Nothing, false, [];
    OTHER after_read => After(Read), Item, false, [] in any;
    OTHER read_error => Error(Read), Nothing, true, [] in read;
    OTHER before_process => Before(Process), Item, false, [] in process;
    OTHER after_process => After(Process), Item, false, [] in any;
    OTHER process_error => Error(Process), Item, true, [] in process;
    OTHER before_write => Before(Write), Items, false, [] in write;
    OTHER after_write => After(Write), Items, false, [] in write;
    OTHER write_error => Error(Write), Nothing, true, [] in write;
}

impl Moment {
    pub fn named(attribute: &str, word: &str) -> Option<&'static Self> {
        MOMENTS.iter().find(|moment| moment.attribute == attribute && moment.word == word)
    }

    /// Finds the event that the attribute's option names. Without an option, `#[listener]` uses the function's name,
    /// and `#[retry_listener]` means `attempt`.
    pub fn parse(
        attribute: &str,
        options: &TokenStream,
        function: &Ident,
    ) -> darling::Result<&'static Self> {
        let word = match (options.to_string(), attribute) {
            (word, RETRY) if word.is_empty() => "attempt".to_owned(),
            (word, OTHER) if word.is_empty() => function.to_string(),
            (word, _) => word,
        };
        Self::named(attribute, &word).ok_or_else(|| {
            let words: Vec<_> = MOMENTS
                .iter()
                .filter(|moment| moment.attribute == attribute)
                .map(|moment| moment.word)
                .collect();
            let message = format!(
                "say when this is called: `#[{attribute}(..)]` takes one of `{}`",
                words.join("`, `")
            );
            if options.is_empty() { mistake(function, message) } else { mistake(options, message) }
        })
    }

    pub fn usage(&self) -> String {
        let item = [(Takes::Item, "item: &Item"), (Takes::Items, "items: &[Item]")]
            .into_iter()
            .find(|(takes, _)| *takes == self.takes);
        let first: Vec<_> = item
            .map(|(_, text)| text)
            .into_iter()
            .chain(self.takes_error.then_some("error: &YourError"))
            .collect();
        let first =
            if first.is_empty() { String::new() } else { format!("`{}`, then ", first.join(", ")) };
        format!(
            "this listener takes {first}any of `&{}`",
            [self.lent, &["Lookup"]].concat().join("`, `&")
        )
    }
}
