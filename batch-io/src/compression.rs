//! gzip and zstd, by a file's extension.

use crate::file_names::{has_extension, is_zstd};
use batch_core::BoxError;
use std::{
    io::{self, Read, Write},
    path::Path,
};

#[derive(Clone, Copy)]
pub enum Compression {
    Gzip,
    #[cfg(feature = "zstd")]
    Zstd,
}

impl Compression {
    pub fn of(path: &Path) -> Result<Option<Self>, BoxError> {
        if has_extension(path, "gz") {
            return Ok(Some(Self::Gzip));
        }
        match is_zstd(path) {
            #[cfg(feature = "zstd")]
            true => Ok(Some(Self::Zstd)),
            #[cfg(not(feature = "zstd"))]
            true => Err(crate::error::cannot(
                "open",
                path,
                "build the program with batch's feature `zstd`",
            )),
            false => Ok(None),
        }
    }

    /// Decompresses every gzip member or zstd frame in turn. Reading fails if the last of them is incomplete.
    pub fn decoder(self, bytes: impl Read + Send + 'static) -> io::Result<Box<dyn Read + Send>> {
        Ok(match self {
            Self::Gzip => Box::new(flate2::read::MultiGzDecoder::new(bytes)),
            #[cfg(feature = "zstd")]
            Self::Zstd => Box::new(zstd::Decoder::new(bytes)?),
        })
    }

    /// Compresses `bytes` into one complete gzip member or zstd frame, so that the file stays valid
    /// if it is truncated after them.
    pub fn compress(self, bytes: &[u8]) -> io::Result<Vec<u8>> {
        match self {
            Self::Gzip => {
                let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
                encoder.write_all(bytes).and_then(|()| encoder.finish())
            }
            #[cfg(feature = "zstd")]
            Self::Zstd => {
                let mut encoder = zstd::bulk::Compressor::new(zstd::DEFAULT_COMPRESSION_LEVEL)?;
                encoder.include_checksum(true).and_then(|()| encoder.compress(bytes))
            }
        }
    }
}
