//! The library's tests, through its public API. One binary, since each costs a link.

#![allow(clippy::unit_arg, reason = "`Ok(effect())` keeps a one-line stage on one line")]

#[macro_use]
mod support;

mod connections;
mod csv_files;
mod embedding;
mod flows;
mod jobs;
mod listeners;
mod model;
mod output_files;
mod overrides;
mod policies;
mod restart;
mod retry_attribute;
mod skip_and_retry;
mod stages;
mod tables;
mod tasklets;
mod test_kit;
mod transactions;
