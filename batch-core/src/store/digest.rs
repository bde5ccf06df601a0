//! How bytes and files are hashed.

use crate::storage;
use std::{io, path::Path};
use twox_hash::XxHash3_128;

/// The length and hash of a stream of bytes, computed incrementally.
#[derive(Clone, Default)]
pub struct Digest {
    hasher: XxHash3_128,
    length: u64,
}

impl Digest {
    /// The hash of `bytes` alone.
    pub fn of(bytes: &[u8]) -> String {
        format!("{:032x}", XxHash3_128::oneshot(bytes))
    }

    /// The hash of a file's content.
    pub fn of_file(path: impl AsRef<Path>) -> io::Result<String> {
        let mut digest = Self::default();
        digest.update_from(storage::read(path.as_ref())?).map(|()| digest.hash())
    }

    /// Adds more bytes.
    pub fn update(&mut self, bytes: &[u8]) {
        self.hasher.write(bytes);
        self.length += bytes.len() as u64;
    }

    /// Reads `input` to its end, and adds its bytes.
    pub fn update_from(&mut self, input: impl io::Read) -> io::Result<()> {
        io::copy(&mut io::BufReader::with_capacity(1 << 17, input), self).map(drop)
    }

    /// How many bytes have been added.
    pub fn length(&self) -> u64 {
        self.length
    }

    /// The hash of the bytes so far, in hexadecimal.
    pub fn hash(&self) -> String {
        format!("{:032x}", self.hasher.finish_128())
    }
}

impl io::Write for Digest {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
