//! The example jobs as whole processes: output, exit codes, signals and rivals.

#[macro_use]
#[path = "../../../batch/tests/suite/support/database.rs"]
#[allow(dead_code, unused_macros, reason = "it is shared with the library's tests")]
mod database;

mod commands;
mod files;
mod processes;
mod program;
mod repairs;
mod whole_jobs;
