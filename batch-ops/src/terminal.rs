//! Writes to the terminal. Control characters are escaped, since records and messages may hold untrusted data.

use comfy_table::{CellAlignment, Table, presets};
use std::{
    io::{self, Write},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};
use tracing_subscriber::{
    filter::{LevelFilter, Targets},
    prelude::*,
};

/// Escapes every control character but the line break and the tab.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() && !matches!(character, '\n' | '\t') {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

/// Prints a result on standard output.
pub fn print(text: &str) -> io::Result<()> {
    writeln!(io::stdout(), "{}", printable(text))
}

pub fn print_json(value: &impl serde::Serialize) -> io::Result<()> {
    writeln!(io::stdout(), "{}", serde_json::to_string(value)?)
}

/// Prints a remark on standard error. Write errors are ignored, so that a closed stream does not fail the job.
pub fn remark(text: &str) {
    match (IS_JSON.load(Relaxed), text.trim().strip_prefix("error: ")) {
        (true, Some(error)) => tracing::error!("{error}"),
        (true, None) => tracing::info!("{}", text.trim()),
        (false, _) => _ = writeln!(io::stderr(), "{}", printable(text)),
    }
}

pub fn error_text(message: &str) -> String {
    format!("error: {}", message.replace('\n', "\n  "))
}

pub fn error(message: &str) {
    remark(&error_text(message));
}

#[derive(Clone, Copy)]
pub struct Logging {
    pub is_json: bool,
    pub level: LevelFilter,
}

/// Whether the log is JSON. If so, remarks are written as log lines too.
static IS_JSON: AtomicBool = AtomicBool::new(false);

/// Writes the log to standard error, unless the program has installed its own subscriber.
pub fn start_log(Logging { is_json, level }: Logging) {
    // Log only batch's crates and the program's crate, since other libraries may log statements and addresses. The
    // program's crate is assumed to have the executable's name.
    let program = crate::grammar::program().replace('-', "_");
    let ours = Targets::new().with_targets(
        ["batch_core", "batch_io", "batch_sql", "batch_ops", &program].map(|own| (own, level)),
    );
    let lines = tracing_subscriber::fmt::layer().with_writer(io::stderr).with_target(false);
    let lines = match (is_json, level > LevelFilter::WARN) {
        (true, _) => lines.json().flatten_event(true).with_current_span(false).boxed(),
        (false, true) => lines.with_ansi(false).boxed(),
        (false, false) => lines.without_time().boxed(),
    };
    let is_ours = tracing_subscriber::registry().with(lines).with(ours).try_init().is_ok();
    IS_JSON.store(is_json && is_ours, Relaxed);
}

/// Formats a table. The columns in `numeric` are aligned to the right.
pub fn table(
    header: &[&str],
    rows: impl IntoIterator<Item = Vec<String>>,
    numeric: std::ops::Range<usize>,
) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header).add_rows(rows);
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 2));
        if numeric.contains(&index) {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.trim_fmt()
}
