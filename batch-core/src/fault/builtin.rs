//! The built-in classes. A class's `source()` is its parent in the tree.

use super::{DynError, Raises};
use std::{error::Error, fmt};

macro_rules! classes {
    ($($(#[$doc:meta])* $class:ident $(: $parent:ident $(: $root:ident)?)? = $text:literal;)*) => {
        $(
            $(#[$doc])*
            #[derive(Clone, Copy, Debug, PartialEq, Eq)]
            pub struct $class;

            impl fmt::Display for $class {
                fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                    f.write_str($text)
                }
            }

            impl Error for $class {
                $(fn source(&self) -> Option<&DynError> {
                    Some(&$parent)
                })?
            }

            $(impl Raises<$parent> for $class {} $(impl Raises<$root> for $class {})?)?
        )*

        /// The name of the built-in class that `link` is, if that class has no fields.
        pub(super) fn bare_class_name(link: &DynError) -> Option<&'static str> {
            $(if link.is::<$class>() {
                return Some(stringify!($class));
            })*
            None
        }
    };
}

classes! {
    /// Any failure that may go away if the operation is tried again.
    Transient = "a temporary failure";
    /// Two transactions waited for each other, and the database ended this one.
    Deadlock: Transient = "a deadlock";
    /// The transaction could not be ordered with a concurrent one.
    SerializationFailure: Transient = "a conflict with a concurrent transaction";
    /// An update found no row to change.
    StaleWrite: Transient = "the row to update has changed or is gone";
    /// A lock was not granted in time.
    LockTimeout: Transient = "a lock was not granted in time";
    /// An open connection broke.
    ConnectionLost: Transient = "the connection was lost";
    /// An operation took too long.
    Timeout: Transient = "the operation timed out";
    /// The other side asked for fewer requests.
    RateLimited: Transient = "too many requests";
    /// The other side is temporarily not accepting connections or requests.
    Unavailable: Transient = "the service is unavailable";

    /// Anything that is wrong with one item.
    BadItem = "the item is bad";
    /// A value does not fit its destination: too long, out of range, of another type.
    InvalidValue: BadItem = "a value does not fit its destination";
    /// The destination refused the item by a rule of its own, such as a trigger.
    Rejected: BadItem = "the destination refused the item";
    /// A database constraint refused the item.
    ConstraintViolation: BadItem = "a constraint is violated";
    /// A primary key or unique index already has the value.
    UniqueViolation: ConstraintViolation: BadItem = "a unique key is violated";
    /// A foreign key points at no row.
    ForeignKeyViolation: ConstraintViolation: BadItem = "a foreign key is violated";
    /// A required column has no value.
    NotNullViolation: ConstraintViolation: BadItem = "a required value is missing";
    /// A `CHECK` constraint is false.
    CheckViolation: ConstraintViolation: BadItem = "a check constraint is violated";
}

/// A record that cannot be turned into an item. It is a subclass of [`BadItem`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ParseError {
    message: String,
    line: Option<u64>,
    record: Vec<u8>,
}

impl ParseError {
    /// `message` says what is wrong with `record`, which starts at `line` if its source has lines.
    pub fn new(message: impl Into<String>, line: Option<u64>, record: impl Into<Vec<u8>>) -> Self {
        Self { message: message.into(), line, record: record.into() }
    }

    /// The record's first line, from 1, counting the header.
    pub fn line(&self) -> Option<u64> {
        self.line
    }

    /// The record's raw bytes, as they are in the input.
    pub fn record(&self) -> &[u8] {
        &self.record
    }
}

impl fmt::Display for ParseError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl Error for ParseError {
    fn source(&self) -> Option<&DynError> {
        Some(&BadItem)
    }
}

impl Raises<BadItem> for ParseError {}

/// A problem that is not caused by any item. No rule or policy skips an error that wraps a `Fatal`.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Fatal(pub String);

impl Fatal {
    /// A `Fatal` without text, to serve as the class of an error that has its own message.
    pub fn class() -> &'static DynError {
        static CLASS: Fatal = Fatal(String::new());
        &CLASS
    }
}

/// A reason not to resume, such as input that has changed. The program exits with code 6.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Refusal(pub String);

/// A problem of the whole input that an operator can settle with `--set`.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct NeedsSetting {
    /// What is unclear, and the values that the option takes.
    pub message: String,
    /// The option with each value that may be right, such as `date-order=dmy`.
    pub settings: Vec<String>,
}

/// An error, with the time that the other side has asked us to wait before the next attempt.
///
/// A step's retry waits at least that long.
#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub struct RetryAfter {
    /// How long to wait.
    pub wait: std::time::Duration,
    /// The underlying error, which decides the class.
    #[source]
    pub cause: super::BoxError,
}
