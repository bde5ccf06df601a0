//! The example jobs as whole processes: output, exit codes, signals and rivals.

#[macro_use]
#[path = "../../../batch/tests/suite/support/database.rs"]
#[allow(dead_code, unused_macros, reason = "it is shared with the library's tests")]
mod database;

#[path = "../../../batch/tests/suite/support/http.rs"]
#[allow(dead_code, reason = "it is shared with the library's tests")]
mod http;
#[cfg(feature = "kafka")]
#[path = "../../../batch/tests/suite/support/kafka.rs"]
#[allow(dead_code, reason = "it is shared with the library's tests")]
mod kafka;
#[path = "../../../batch/tests/suite/support/server.rs"]
#[allow(dead_code, reason = "it is shared with the library's tests")]
mod server;

mod api;
mod commands;
mod dashboard;
mod files;
mod processes;
mod program;
mod remote;
mod repairs;
mod schedules;
mod served;
mod services;
mod whole_jobs;

const PROGRAM: &str = env!("CARGO_BIN_EXE_batch-examples");
