//! Constraint violations that batch detects itself, because the database reports them too late or not at all. They are
//! presented as the database's own errors.

use batch_core::{
    BoxError, DynError,
    fault::{ForeignKeyViolation, UniqueViolation},
};
use sqlx::error::{DatabaseError, ErrorKind};

#[derive(Debug, thiserror::Error)]
#[error("{}", self.message())]
pub enum Violation {
    /// A deferred foreign key is violated. SQLite would report this only at COMMIT.
    Orphan,
    #[cfg_attr(not(feature = "mysql"), expect(dead_code))]
    OtherKeyTaken,
}

impl Violation {
    pub fn class(&self) -> &'static DynError {
        match self {
            Self::Orphan => &ForeignKeyViolation,
            Self::OtherKeyTaken => &UniqueViolation,
        }
    }
}

impl DatabaseError for Violation {
    fn message(&self) -> &str {
        match self {
            Self::Orphan => "FOREIGN KEY constraint failed",
            Self::OtherKeyTaken => "a row with another key has one of its unique values",
        }
    }

    fn as_error(&self) -> &(dyn std::error::Error + Send + Sync + 'static) {
        self
    }

    fn as_error_mut(&mut self) -> &mut (dyn std::error::Error + Send + Sync + 'static) {
        self
    }

    fn into_error(self: Box<Self>) -> BoxError {
        self
    }

    fn kind(&self) -> ErrorKind {
        match self {
            Self::Orphan => ErrorKind::ForeignKeyViolation,
            Self::OtherKeyTaken => ErrorKind::UniqueViolation,
        }
    }
}
