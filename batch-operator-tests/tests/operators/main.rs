//! What operators do between runs, to whole processes. Where a refusal prints commands, the tests
//! run those.

#[macro_use]
#[path = "../../../batch/tests/suite/support/database.rs"]
#[allow(dead_code, unused_macros, reason = "it is shared with the library's tests")]
mod database;
#[path = "../../../examples/tests/cli/program.rs"]
#[allow(dead_code, unused_imports, reason = "it is shared with the examples' tests")]
mod program;

mod advice;
mod deployments;
mod files;
mod model;
mod operator;
mod overlaps;
mod queries;
mod upgrades;
mod work_files;

const PROGRAM: &str = env!("CARGO_BIN_EXE_operated");
