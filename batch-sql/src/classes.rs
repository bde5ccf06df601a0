//! Sorts database errors into the built-in classes, by their codes.

use crate::{backend, dialect::Dialect, error::driver_error};
use batch_core::{
    DynError, Fault,
    check::SqlError,
    fault::{Fatal, Lens, Raises, *},
};
use sea_orm::{ConnAcquireErr, DbErr, RuntimeErr};

/// A marker type that lets this crate implement `batch_core`'s traits for other crates' error types.
pub struct Sql;

macro_rules! raises {
    ($error:ty: $($class:ty),*) => {$(impl Raises<$class, Sql> for $error {})*};
}

macro_rules! raises_every_sql_class {
    ($($error:ty),*) => {$(
        raises!($error: Transient, Deadlock, SerializationFailure, LockTimeout, ConnectionLost);
        raises!($error: Timeout, Unavailable, BadItem, InvalidValue, Rejected, ConstraintViolation);
        raises!($error: UniqueViolation, ForeignKeyViolation, NotNullViolation, CheckViolation);
        impl SqlError<Sql> for $error {}
        inventory::submit!(Lens::of::<$error, Sql>());
    )*};
}

raises_every_sql_class!(DbErr, sqlx::Error);

raises!(DbErr: StaleWrite);

impl Fault<Sql> for DbErr {
    type Wraps = ();
    const IS_SQL: bool = true;

    fn wrapped(&self) -> Option<&DynError> {
        Some(match (self, driver_error(self)) {
            (Self::Conn(_), Some(sqlx::Error::Io(_))) => &Unavailable,
            (_, Some(error)) => error,
            (Self::ConnectionAcquire(ConnAcquireErr::Timeout), _) => &Unavailable,
            (Self::RecordNotUpdated, _) => &StaleWrite,
            (Self::TryIntoErr { .. }, _) => &InvalidValue,
            (Self::ConnectionAcquire(_) | Self::Conn(_) | Self::Exec(_) | Self::Query(_), _) => {
                Fatal::class()
            }
            _ => return None,
        })
    }

    fn explain(&self) -> Option<String> {
        match self {
            Self::Exec(RuntimeErr::Internal(text)) => Some(text.clone()),
            Self::TryIntoErr { source, .. } => Some(source.to_string()),
            Self::RecordNotUpdated => {
                Some("no row has the item's key, or meets the statement's condition".to_owned())
            }
            _ => driver_error(self)?.explain(),
        }
    }
}

impl Fault<Sql> for sqlx::Error {
    type Wraps = ();
    const IS_SQL: bool = true;

    fn wrapped(&self) -> Option<&DynError> {
        Some(match self {
            Self::Database(error) => backend::classify(&**error),
            Self::Io(_) | Self::Protocol(_) | Self::Tls(_) | Self::WorkerCrashed => &ConnectionLost,
            Self::PoolTimedOut => &Unavailable,
            _ if text_read_as_float(self).is_some() => Fatal::class(),
            Self::Encode(_) | Self::Decode(_) | Self::ColumnDecode { .. } => &InvalidValue,
            Self::RowNotFound => return None,
            _ => Fatal::class(),
        })
    }

    fn explain(&self) -> Option<String> {
        Some(match (self, text_read_as_float(self)) {
            (Self::Database(error), _) => backend::explain(&**error),
            (_, Some(column)) => format!(
                "sea-orm's own queries cannot read the column {column} as a number, since SQLite keeps it \
                 as text; select it as a `String` or leave it out, or read the rows with `table`, `query` or `.models()`"
            ),
            (other, None) => other.to_string(),
        })
    }
}

/// Returns the column's name if the error is sea-orm failing to read a decimal that SQLite stores as text. Every row
/// would fail in the same way.
fn text_read_as_float(error: &sqlx::Error) -> Option<&str> {
    let sqlx::Error::ColumnDecode { index, source } = error else { return None };
    source.to_string().ends_with("`REAL`) is not compatible with SQL type `TEXT`").then_some(index)
}

/// Whether decoding failed because of the columns' names or types, so that every other row would fail too.
pub(crate) fn fits_no_row(error: &DbErr, dialect: &Dialect) -> bool {
    match driver_error(error) {
        None => matches!(error, DbErr::Exec(RuntimeErr::Internal(_))),
        Some(error) if text_read_as_float(error).is_some() => true,
        // sqlx has no error type for mismatched types, so check the message.
        Some(sqlx::Error::ColumnDecode { source, .. }) => {
            !dialect.types_are_per_value && source.to_string().starts_with("mismatched types")
        }
        Some(sqlx::Error::ColumnNotFound(_) | sqlx::Error::ColumnIndexOutOfBounds { .. }) => true,
        _ => false,
    }
}
