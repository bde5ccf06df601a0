use batch_core::{
    BoxError, DynError, Fault,
    fault::{Fatal, InvalidValue, Lens, ParseError},
};
use std::{fmt::Display, path::Path};

/// Why a file's next record could not be read.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    /// The record is bad.
    #[error(transparent)]
    Record(#[from] ParseError),
    /// The file as a whole is, which fails the step.
    #[error("{0}")]
    File(#[source] BoxError),
}

impl Fault for ReadError {
    type Wraps = (ParseError, ());

    fn wrapped(&self) -> Option<&DynError> {
        Some(match self {
            Self::Record(error) => error,
            Self::File(_) => Fatal::class(),
        })
    }
}

/// An item that the file's format cannot hold. It is an [`InvalidValue`].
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

/// The path as messages show it: from the current folder, if it lies there.
pub(crate) fn shown(path: &Path) -> String {
    let here = std::env::current_dir().unwrap_or_default();
    path.strip_prefix(here).unwrap_or(path).display().to_string()
}

pub(crate) fn cannot(action: &str, path: &Path, cause: impl Display) -> BoxError {
    Fatal(format!("cannot {action} {}: {cause}", shown(path))).into()
}
