//! Writes to the terminal. Records and messages are data, so their control characters stay text.

use comfy_table::{CellAlignment, Table, presets};
use std::io::{self, Write};
use tracing_subscriber::{
    filter::{LevelFilter, Targets},
    prelude::*,
};

/// Escapes every control character but the line break.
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

/// A result, on standard output.
pub fn print(text: &str) -> io::Result<()> {
    writeln!(io::stdout(), "{}", printable(text))
}

pub fn print_json(value: &impl serde::Serialize) -> io::Result<()> {
    writeln!(io::stdout(), "{}", serde_json::to_string(value)?)
}

/// A remark, on standard error. A job does not fail for want of a listener.
pub fn remark(text: &str) {
    writeln!(io::stderr(), "{}", printable(text)).ok();
}

pub fn error_text(message: &str) -> String {
    format!("error: {}", message.replace('\n', "\n  "))
}

pub fn error(message: &str) {
    remark(&error_text(message));
}

/// Prints the engine's warnings, unless the program has set up logging of its own.
pub fn show_warnings() {
    let ours = Targets::new()
        .with_targets(["batch_core", "batch_io", "batch_sql"].map(|own| (own, LevelFilter::WARN)));
    let lines =
        tracing_subscriber::fmt::layer().with_writer(io::stderr).without_time().with_target(false);
    tracing_subscriber::registry().with(lines).with(ours).try_init().ok();
}

/// The columns in `numeric` are aligned to the right.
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
