//! The job repository, transactions, and table readers and writers of batch, on sea-orm.
//!
//! Programs depend on `batch-dsl`, which re-exports this crate and shows it at work.

mod address;
mod backend;
mod database;
mod error;
mod insert;
mod lookup;
mod prune;
mod repository;
mod schema;
mod session;
mod shape;
mod statement;
mod table;
#[cfg(feature = "testing")]
mod testing;
mod tx;

pub use address::redact;
pub use database::{SqlDatabase, Tables};
pub use insert::{Insert, insert};
pub use lookup::Lookup;
pub use prune::Pruned;
pub use repository::SqlRepository;
pub use statement::run_sql;
pub use table::{Table, TableError, table};
#[cfg(feature = "testing")]
pub use testing::TestKit;
pub use tx::Tx;

pub use sea_orm;
