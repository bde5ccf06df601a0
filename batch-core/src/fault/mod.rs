//! Errors, and the classes by which rules name them.

mod builtin;
mod chain;
mod convert;

pub use builtin::*;
pub use chain::{Fault, Lens, describe, find, is, is_database_error, links};
pub use convert::{AsDynError, AsError, Fallible, IntoError};

pub(crate) use chain::{blames_no_item, builtin_name};

use std::error::Error;

/// Any error that can move between threads.
pub type BoxError = Box<dyn Error + Send + Sync>;

/// Any error, borrowed.
pub type DynError = dyn Error + 'static;

/// Tells the compile-time check that `Self` can turn out to be of class `C`.
///
/// `Via` is any type of the implementing crate, which lets it describe another crate's error.
pub trait Raises<C, Via = ()> {}

/// A type that a rule can name.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an error type",
    label = "a rule names classes of error",
    note = "name a built-in class, or give this type `#[derive(Debug, thiserror::Error)]`"
)]
pub trait ErrorClass {
    /// The class of all errors of this type.
    fn class() -> Class;

    /// Downcasts one link of an error chain to this type.
    fn cast(link: &DynError) -> Option<&Self>;
}

#[diagnostic::do_not_recommend]
impl<E: Error + 'static> ErrorClass for E {
    fn class() -> Class {
        Class {
            name: short_type_name::<E>(),
            key: std::any::type_name::<E>(),
            describes: |link| link.is::<E>(),
            is_pattern: false,
            namesakes: 0,
        }
    }

    fn cast(link: &DynError) -> Option<&Self> {
        link.downcast_ref()
    }
}

/// A class of error: a type, or the values of a type that match a pattern.
#[derive(Clone, Copy, Debug)]
pub struct Class {
    name: &'static str,
    key: &'static str,
    describes: fn(&DynError) -> bool,
    is_pattern: bool,
    /// How many earlier skip rules have another class of the same name, such as `bank::Error` and `card::Error`.
    pub(crate) namesakes: u8,
}

impl Class {
    /// Every error of type `E`.
    pub fn of<E: ErrorClass>() -> Self {
        E::class()
    }

    /// The errors that `describes` accepts. A pattern is more specific than its type.
    ///
    /// Skips are counted under the pattern's `text`. Messages show the part of `text` before the first bracket.
    pub fn pattern(text: &'static str, describes: fn(&DynError) -> bool) -> Self {
        let name = text.split(['(', '{']).next().unwrap_or(text).trim_end();
        Self { name, key: text, describes, is_pattern: true, namesakes: 0 }
    }

    /// The key under which a checkpoint counts this class's skips.
    /// A type's key leaves out the module path, so that moving the type does not reset a skip limit.
    pub(crate) fn key(&self) -> String {
        let key = match self.key.split_once("::") {
            Some((its_crate, _)) if !self.is_pattern => format!("{its_crate}::{}", self.name),
            _ => self.key.to_owned(),
        };
        if self.namesakes == 0 { key } else { format!("{key}#{}", self.namesakes) }
    }

    /// The name that rejects and messages show.
    pub fn name(&self) -> &'static str {
        self.name
    }
}

/// Picks the most specific of the classes that `error` belongs to. Among equals, the first wins.
pub(crate) fn most_specific<'c, T>(
    error: &DynError,
    candidates: impl Iterator<Item = (&'c Class, T)> + Clone,
) -> Option<(&'c Class, T)> {
    links(error).find_map(|link| {
        let matching = candidates.clone().filter(|(class, _)| (class.describes)(link));
        matching.min_by_key(|(class, _)| !class.is_pattern)
    })
}

/// `Row` for `my_crate::trades::Row<T>`.
pub(crate) fn short_type_name<T: ?Sized>() -> &'static str {
    let name = std::any::type_name::<T>();
    let path = name.split('<').next().unwrap_or(name);
    path.rsplit("::").next().unwrap_or(path)
}

/// The name of the error type of transactions and of the stages that use them.
pub(crate) const DATABASE_ERROR: &str = "DbErr";

/// Whether a class is so wide that a reject is better described by the built-in class beneath it.
pub(crate) fn is_general(class: &str) -> bool {
    matches!(class, "BadItem" | "ConstraintViolation" | DATABASE_ERROR)
}
