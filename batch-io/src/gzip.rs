//! Writes a gzip file as one member, in pieces that a restart can continue after. Many programs read only a file's first
//! member, and say nothing.

use flate2::{bufread::GzDecoder, write::DeflateEncoder};
use serde::{Deserialize, Serialize};
use std::io::{self, BufRead, Read, Write};

/// The header of a member without a name or a time, from RFC 1952.
const HEADER: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff];

/// An empty deflate block that is marked as the last.
const LAST_BLOCK: [u8; 2] = [0x03, 0x00];

/// A member that has been begun, with the checksum and the length of its text so far.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Member {
    crc: u32,
    /// The format keeps only the low 32 bits.
    length: u32,
}

impl Member {
    /// Returns the bytes that add `text` to the member. They begin the member if it is `None`, and end it if `is_last`.
    pub fn add(member: &mut Option<Self>, text: &[u8], is_last: bool) -> io::Result<Vec<u8>> {
        let mut bytes = if member.is_none() { HEADER.to_vec() } else { Vec::new() };
        let Self { crc, length } = member.unwrap_or_default();
        if !text.is_empty() {
            // A flush ends on a whole byte, and a new encoder refers to no earlier text. So the pieces can be joined.
            let mut encoder = DeflateEncoder::new(bytes, Default::default());
            encoder.write_all(text)?;
            encoder.flush()?;
            bytes = std::mem::take(encoder.get_mut());
        }
        let mut hasher = crc32fast::Hasher::new_with_initial(crc);
        hasher.update(text);
        let next = Self { crc: hasher.finalize(), length: length.wrapping_add(text.len() as u32) };
        if is_last {
            bytes.extend(
                LAST_BLOCK
                    .into_iter()
                    .chain(next.crc.to_le_bytes())
                    .chain(next.length.to_le_bytes()),
            );
        }
        *member = (!is_last).then_some(next);
        Ok(bytes)
    }
}

/// Decompresses every member in turn. Zeros after a member are padding, as tapes and some archivers add it.
pub struct Members<R>(Option<GzDecoder<R>>);

impl<R: BufRead> Members<R> {
    pub fn of(bytes: R) -> Self {
        Self(Some(GzDecoder::new(bytes)))
    }
}

impl<R: BufRead> Read for Members<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(member) = self.0.as_mut().filter(|_| !buffer.is_empty()) {
            if let length @ 1.. = member.read(buffer)? {
                return Ok(length);
            }
            let rest = member.get_mut().fill_buf()?;
            match rest.iter().take_while(|&&byte| byte == 0).count() {
                _ if rest.is_empty() => self.0 = None,
                0 => self.0 = self.0.take().map(|ended| GzDecoder::new(ended.into_inner())),
                zeros => member.get_mut().consume(zeros),
            }
        }
        Ok(0)
    }
}
