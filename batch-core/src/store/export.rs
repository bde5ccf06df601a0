//! The kind of file in which a person repairs rejects, as a checkpoint stores it.

use serde::{Deserialize, Serialize};

/// How rejects are written so that their reader can read them again, each with its reject id.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ExportFormat {
    /// A table for a spreadsheet, with the reject ids in its first column and formulas kept as text.
    Table {
        /// The input's own header.
        header: String,
        /// The separator between the input's fields.
        separator: String,
    },
    /// Each record below a line that has [`ExportFormat::MARKER`] and its reject id.
    Marked,
}

impl ExportFormat {
    /// The name of the column that says which reject a record is.
    pub const ID_COLUMN: &str = "batch_reject";

    /// The start of the line that gives a record's reject id in a marked export.
    pub const MARKER: &str = "# batch_reject ";
}
