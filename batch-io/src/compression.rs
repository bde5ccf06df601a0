//! gzip and zstd, by a file's extension.

use crate::{
    file_names::{has_extension, is_zstd},
    gzip::{Member, Members},
};
use batch_core::BoxError;
use std::{
    io::{self, BufReader, Read},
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
            Self::Gzip => Box::new(Members::of(BufReader::with_capacity(1 << 15, bytes))),
            #[cfg(feature = "zstd")]
            Self::Zstd => Box::new(zstd::Decoder::new(bytes)?),
        })
    }

    /// Compresses the next piece of a file, after which the file can be cut back and continued. `member` is the gzip member
    /// that earlier pieces have begun. With zstd, each piece is a frame of its own.
    pub fn compress(
        self,
        bytes: &[u8],
        member: &mut Option<Member>,
        is_last: bool,
    ) -> io::Result<Vec<u8>> {
        match self {
            Self::Gzip => Member::add(member, bytes, is_last),
            #[cfg(feature = "zstd")]
            Self::Zstd => {
                let mut encoder = zstd::bulk::Compressor::new(zstd::DEFAULT_COMPRESSION_LEVEL)?;
                encoder.include_checksum(true).and_then(|()| encoder.compress(bytes))
            }
        }
    }
}
