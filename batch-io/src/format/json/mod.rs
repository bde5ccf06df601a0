//! JSON arrays and JSON Lines.

mod array;
mod direct;
mod lines;
pub(super) mod value;
mod writer;

pub use array::{JsonArray, json};
pub use lines::{JsonLines, json_lines};
pub use writer::{JsonArrayFormat, to_json, to_json_lines};

use crate::{
    dialect::Dialect,
    error::{Flaw, Problem},
};

/// Parses a separate JSON value, such as a Kafka message. Invalid JSON here cannot affect other
/// records, so it can be skipped.
#[cfg(any(feature = "http", feature = "kafka"))]
pub fn decode<T: serde::de::DeserializeOwned>(bytes: &[u8], dialect: &Dialect) -> Result<T, Flaw> {
    use crate::read::syntax::Parses;
    let text = str::from_utf8(bytes)
        .map_err(|_| Problem::Value("it is not UTF-8, and so not JSON".to_owned()))?;
    JsonLines::default().parse(text.as_bytes(), dialect)
}

#[cfg(any(feature = "http", feature = "kafka"))]
pub fn encode(item: &impl serde::Serialize) -> Result<Vec<u8>, crate::WriteError> {
    let mut json = Vec::new();
    writer::write(item, &mut json).map(|()| json)
}

/// The length of the JSON value at the start of `text`, found from its quotes and brackets without parsing it.
///
/// Returns `None` if the value continues beyond `text`.
#[inline]
fn extent(text: &[u8], dialect: &Dialect) -> Result<Option<usize>, Flaw> {
    if !matches!(text.first(), Some(b'{' | b'[' | b'"')) {
        return Ok(text
            .iter()
            .position(|byte| b",]}".contains(byte) || byte.is_ascii_whitespace()));
    }
    let (mut depth, mut is_in_string, mut bytes) = (0_usize, false, text.iter().enumerate());
    while let Some((at, byte)) = bytes.find(|(_, byte)| IS_STRUCTURAL[usize::from(**byte)]) {
        match (byte, is_in_string) {
            (b'"', _) => is_in_string = !is_in_string,
            (b'\\', true) => _ = bytes.next(),
            (b'\n', true) => {
                return Err(Problem::Layout("a string is not closed on its line".to_owned()).into());
            }
            (b'{' | b'[', false) => {
                depth += 1;
                dialect.check_depth(depth)?;
            }
            (b'}' | b']', false) => depth -= 1,
            _ => {}
        }
        if depth == 0 && !is_in_string {
            return Ok(Some(at + 1));
        }
    }
    Ok(None)
}

const IS_STRUCTURAL: [bool; 256] = {
    let (mut table, mut byte) = ([false; 256], 0);
    while byte < table.len() {
        table[byte] = matches!(byte as u8, b'"' | b'\\' | b'\n' | b'{' | b'[' | b'}' | b']');
        byte += 1;
    }
    table
};
