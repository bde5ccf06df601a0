//! Converts output text from UTF-8 to another encoding.

use crate::WriteError;
use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};

pub fn named(label: &str) -> Result<&'static Encoding, WriteError> {
    let unknown =
        format!("there is no encoding {label:?}; try utf-16le, windows-1252 or shift_jis");
    Encoding::for_label_no_replacement(label.as_bytes()).ok_or_else(|| WriteError::of_code(unknown))
}

pub fn is_utf16(encoding: &'static Encoding) -> bool {
    encoding == UTF_16LE || encoding == UTF_16BE
}

/// Converts the bytes from `start` on to `encoding`. Fails for a character that would not be read back unchanged.
pub fn transcode(
    bytes: &mut Vec<u8>,
    start: usize,
    encoding: &'static Encoding,
) -> Result<(), WriteError> {
    if encoding == UTF_8 || (encoding.is_ascii_compatible() && bytes[start..].is_ascii()) {
        return Ok(());
    }
    let text =
        String::from_utf8(bytes.split_off(start)).map_err(|error| WriteError(error.into()))?;
    if is_utf16(encoding) {
        let order = if encoding == UTF_16LE { u16::to_le_bytes } else { u16::to_be_bytes };
        bytes.extend(text.encode_utf16().flat_map(order));
        return Ok(());
    }
    let exactly = |text: &str| {
        let encoded = encoding.encode(text).0;
        (encoding.decode_without_bom_handling(&encoded).0 == text).then(|| encoded.into_owned())
    };
    let Some(encoded) = exactly(&text) else {
        let lost = text.chars().find(|letter| exactly(letter.encode_utf8(&mut [0; 4])).is_none());
        return Err(WriteError(
            format!("{} has no {:?}", encoding.name(), lost.unwrap_or_default()).into(),
        ));
    };
    bytes.extend(encoded);
    Ok(())
}
