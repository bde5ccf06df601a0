//! The command line, scheduler, API, dashboard and remote workers of batch.
//!
//! Programs depend on `batch-dsl`, which re-exports this crate and has the examples.

mod advice;
mod app;
mod arguments;
mod commands;
mod configuration;
mod connections;
mod exit;
mod grammar;
mod inspect;
mod json;
mod maintain;
mod operate;
mod progress;
#[cfg(feature = "serve")]
mod prometheus;
mod rejects;
mod remote;
mod report;
#[cfg_attr(
    not(feature = "serve"),
    allow(dead_code, reason = "`batch.toml` is checked all the same")
)]
mod schedule;
#[cfg(feature = "serve")]
mod schemas;
#[cfg(feature = "serve")]
pub mod serve;
mod signals;
mod spelling;
mod terminal;

pub use app::{App, main};

use schedule::Schedule;
