//! The job repository, transactions, and table readers and writers of batch, on sea-orm.
//!
//! Programs depend on `batch-dsl`, which re-exports this crate and has the examples.

mod address;
mod backend;
mod classes;
mod database;
mod dialect;
mod error;
mod fit;
mod items;
mod locate;
mod lookup;
mod parameters;
mod pool;
mod prune;
mod read;
mod repository;
mod schema;
mod session;
mod shape;
mod statement;
mod template;
#[cfg(feature = "testing")]
mod testing;
mod text;
mod tokens;
mod tx;
mod write;

pub use database::{SqlDatabase, Tables};
pub use fit::Rounding;
pub use lookup::Lookup;
pub use pool::PoolOptions;
pub use prune::Pruned;
pub use read::{KeyRange, Query, QueryError, Ranges, Selects, query, sql, table};
pub use repository::SqlRepository;
pub use statement::run_sql;
#[cfg(feature = "testing")]
pub use testing::TestKit;
pub use tx::Tx;
pub use write::{Execute, Fields, TableWriter, delete, execute, insert, update, upsert};

pub use sea_orm;

/// What `#[derive(Fields)]` and our other crates need. It may change in any version.
#[doc(hidden)]
pub mod __private {
    pub use crate::{address::redact_url, write::Getter};
}
