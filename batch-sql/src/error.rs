//! Creates and inspects sea-orm's errors.

use sea_orm::{DbErr, RuntimeErr};
use std::sync::Arc;

pub(crate) fn driver_error(error: &DbErr) -> Option<&sqlx::Error> {
    match error {
        DbErr::Conn(RuntimeErr::SqlxError(error))
        | DbErr::Exec(RuntimeErr::SqlxError(error))
        | DbErr::Query(RuntimeErr::SqlxError(error)) => Some(error),
        _ => None,
    }
}

pub(crate) fn failed(error: impl Into<sqlx::Error>) -> DbErr {
    DbErr::Exec(RuntimeErr::SqlxError(Arc::new(error.into())))
}

pub(crate) fn cannot_connect(error: impl Into<sqlx::Error>) -> DbErr {
    DbErr::Conn(RuntimeErr::SqlxError(Arc::new(error.into())))
}

/// An error that is not caused by an item, so it cannot be skipped.
pub(crate) fn fatal(message: impl Into<String>) -> DbErr {
    DbErr::Exec(RuntimeErr::Internal(message.into()))
}

/// Downcasts the error to a `DbErr`. An error of any other type becomes a fatal `DbErr`.
pub(crate) fn as_db_error(error: batch_core::BoxError) -> DbErr {
    error.downcast().map_or_else(|other| fatal(other.to_string()), |own| *own)
}

/// An error of the class [`InvalidValue`].
pub(crate) fn does_not_fit(message: String) -> DbErr {
    let source = Arc::from(batch_core::BoxError::from(message));
    DbErr::TryIntoErr { from: "item", into: "column", source }
}
