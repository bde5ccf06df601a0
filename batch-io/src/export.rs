//! Writes rejects for a person to repair, and keeps text from running as a spreadsheet's formula.

use batch_core::store::ExportFormat;

/// The start of an export file. Its byte order mark shows that the text is UTF-8, both to a spreadsheet and to a step
/// that is set to another encoding.
pub fn export_heading(format: &ExportFormat) -> String {
    let ExportFormat::Table { header, .. } = format else { return "\u{feff}".to_owned() };
    let header = export_entry(format, ExportFormat::ID_COLUMN, header.as_bytes());
    format!("\u{feff}{}", String::from_utf8_lossy(&header))
}

/// One record of an export, with its line break.
pub fn export_entry(format: &ExportFormat, reject_id: &str, record: &[u8]) -> Vec<u8> {
    let ExportFormat::Table { separator, .. } = format else {
        return [ExportFormat::MARKER.as_bytes(), reject_id.as_bytes(), b"\n", record, b"\n"]
            .concat();
    };
    let mut entry = format!("{reject_id}{separator}").into_bytes();
    guard_formulas(record, &cell_ends(separator), &mut entry);
    entry.push(b'\n');
    entry
}

/// Restores an exported record, by removing the apostrophes that `guard_formulas` added.
pub fn unguarded(record: &[u8], separator: &str) -> Vec<u8> {
    let (ends, mut plain) = (cell_ends(separator), Vec::with_capacity(record.len()));
    for cell in record.split_inclusive(|byte| ends.contains(byte)) {
        let (lead, rest) = split_lead(cell);
        plain.extend_from_slice(lead);
        plain.extend_from_slice(
            rest.strip_prefix(b"'").filter(|_| is_formula(rest)).unwrap_or(rest),
        );
    }
    plain
}

/// The bytes that may end a cell. A spreadsheet may split a line at a different separator than the file uses.
fn cell_ends(separator: &str) -> Vec<u8> {
    separator.bytes().next_back().into_iter().chain(*b",;\t\r\n").collect()
}

/// Copies `text`, with an apostrophe before each cell that a spreadsheet would run as a formula.
///
/// A cell ends at any byte in `ends`. Numbers are left as they are.
pub fn guard_formulas(text: &[u8], ends: &[u8], out: &mut Vec<u8>) {
    for cell in text.split_inclusive(|byte| ends.contains(byte)) {
        let (lead, rest) = split_lead(cell);
        let is_of_number = |byte: &u8| matches!(byte, b'0'..=b'9' | b'.' | b',' | b'"');
        let is_number = matches!(rest, [b'-' | b'+', b'0'..=b'9', digits @ ..]
            if digits.iter().all(|byte| is_of_number(byte) || ends.contains(byte)));
        out.extend_from_slice(lead);
        out.extend((is_formula(rest) && !is_number).then_some(b'\''));
        out.extend_from_slice(rest);
    }
}

/// Splits off a cell's leading quotes and whitespace, which a spreadsheet may ignore when it looks for a formula.
fn split_lead(cell: &[u8]) -> (&[u8], &[u8]) {
    cell.split_at(
        cell.iter().take_while(|byte| **byte == b'"' || byte.is_ascii_whitespace()).count(),
    )
}

/// Whether a cell starts like a formula, after any apostrophes. A cell such as `'=1` is guarded too, so that removing
/// one apostrophe always restores the original text.
fn is_formula(cell: &[u8]) -> bool {
    cell.iter().find(|&&byte| byte != b'\'').is_some_and(|first| b"=+-@".contains(first))
}
