//! The errors of reading and writing files, and the internal error for a record that cannot be parsed.

use batch_core::{
    BoxError, DynError, Fault,
    fault::{Fatal, InvalidValue, Lens, NeedsSetting, ParseError},
};
use std::{fmt::Display, path::Path};

pub(crate) use batch_core::storage::shown;

/// Why a file's next record could not be read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ReadError {
    /// The record is bad.
    #[error(transparent)]
    Record(#[from] ParseError),
    /// The file as a whole cannot be read, which fails the step.
    #[error("{0}")]
    Input(#[source] BoxError),
}

impl Fault for ReadError {
    type Wraps = (ParseError, ());

    fn wrapped(&self) -> Option<&DynError> {
        Some(match self {
            Self::Record(error) => error,
            Self::Input(_) => Fatal::class(),
        })
    }
}

/// An item that the file's format cannot hold. Rules see this error as an [`InvalidValue`].
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct WriteError(#[source] pub BoxError);

impl Fault for WriteError {
    type Wraps = (InvalidValue, ());

    fn wrapped(&self) -> Option<&DynError> {
        Some(&InvalidValue)
    }
}

inventory::submit!(Lens::of::<ReadError, _>());
inventory::submit!(Lens::of::<WriteError, _>());

pub(crate) fn cannot(action: &str, path: &Path, cause: impl Display) -> BoxError {
    Fatal(format!("cannot {action} {}: {cause}", shown(path))).into()
}

impl WriteError {
    /// A fatal error for a mistake in the step's code, which would make every item fail.
    pub(crate) fn of_code(message: impl Into<String>) -> Self {
        Self(Fatal(message.into()).into())
    }
}

impl From<std::str::Utf8Error> for WriteError {
    fn from(error: std::str::Utf8Error) -> Self {
        Self(error.into())
    }
}

impl serde::ser::Error for WriteError {
    fn custom<T: Display>(message: T) -> Self {
        Self(message.to_string().into())
    }
}

/// Why a record's text could not be parsed into an item.
#[doc(hidden)]
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct Flaw(pub(crate) Box<Problem>);

#[derive(Debug, thiserror::Error)]
pub(crate) enum Problem {
    #[error("{0}")]
    Value(String),
    /// The record does not have the item's structure. In the wrong file, every record has this problem.
    #[error("{0}")]
    Layout(String),
    #[error("it has no `{0}`")]
    Missing(&'static str),
    #[error(transparent)]
    Ambiguous(NeedsSetting),
    /// The problem fails the step, because skipping the record could skip other records with it.
    #[error("{0}")]
    File(String),
}

impl From<Problem> for Flaw {
    #[cold]
    fn from(problem: Problem) -> Self {
        Self(Box::new(problem))
    }
}

impl From<NeedsSetting> for Flaw {
    fn from(ambiguity: NeedsSetting) -> Self {
        Problem::Ambiguous(ambiguity).into()
    }
}

impl serde::de::Error for Flaw {
    fn custom<T: Display>(message: T) -> Self {
        Problem::Value(message.to_string()).into()
    }

    fn missing_field(field: &'static str) -> Self {
        Problem::Missing(field).into()
    }
}

impl Flaw {
    /// Prefixes the message with the part of the record that is bad, such as "column `price`".
    #[cold]
    pub(crate) fn within(mut self, part: impl Display) -> Self {
        if let Problem::Missing(_) = *self.0 {
            *self.0 = Problem::Value(self.to_string());
        }
        if let Problem::Value(message)
        | Problem::Layout(message)
        | Problem::Ambiguous(NeedsSetting { message, .. }) = &mut *self.0
        {
            *message = format!("{part}: {message}");
        }
        self
    }

    /// Converts the problem into an error of the whole file, for places where no record can be skipped.
    pub(crate) fn of_file(self) -> BoxError {
        match *self.0 {
            Problem::Ambiguous(ambiguity) => ambiguity.into(),
            other => other.into(),
        }
    }

    pub(crate) fn is_of_layout(&self) -> bool {
        matches!(*self.0, Problem::Layout(_) | Problem::Missing(_))
    }

    pub(crate) fn may_be_skipped(&self) -> bool {
        !matches!(*self.0, Problem::Ambiguous(_) | Problem::File(_))
    }

    /// Makes the first record's problem fail the step, since none of the file's records can be read.
    pub(crate) fn in_all_records(self, records: usize) -> Self {
        Problem::File(format!(
        "{self}\nNone of the file's {records} records can be read; check that this is the right file, and whether it needs an option such as date-format."
    )).into()
    }

    #[cold]
    pub(crate) fn in_record(self, line: Option<u64>, record: &[u8]) -> ReadError {
        match self.may_be_skipped() {
            true => ParseError::new(self.to_string(), line, record).into(),
            false => ReadError::Input(self.of_file()),
        }
    }
}

pub(crate) fn needs(message: String, settings: &[&str]) -> NeedsSetting {
    NeedsSetting { message, settings: settings.iter().map(ToString::to_string).collect() }
}

/// Quotes a value for an error message, and shortens the value if it is long.
pub(crate) fn quoted(text: &str) -> String {
    const QUOTED: usize = 60;
    match text.char_indices().nth(QUOTED) {
        Some((end, _)) => format!("{:?}…", &text[..end]),
        None => format!("{text:?}"),
    }
}
