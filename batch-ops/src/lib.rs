//! The command line of batch.
//!
//! Programs depend on `batch-dsl`, which re-exports this crate and shows it at work.

mod app;
mod arguments;
mod connections;
mod exit;
mod grammar;
mod inspect;
mod maintain;
mod operate;
mod progress;
mod rejects;
mod remote;
mod report;
mod terminal;

pub use app::{App, main};
