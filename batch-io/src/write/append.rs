//! Appends to a copy of a file, so that the file itself changes only when the step completes.

use super::series::Series;
use crate::{
    WriteError,
    compression::Compression,
    error::{cannot, shown},
    read::input::{Input, UNDECLARED, is_break},
};
use batch_core::{
    BoxError,
    fault::Refusal,
    storage::{self, Stamp},
    store::Digest,
};
use encoding_rs::Encoding;
use std::{io::Read, path::Path};

/// How many bytes at the top of the file are searched for the header.
const HEAD: usize = 64 * 1024;

/// How many bytes are copied at once.
const PIECE: u64 = 1 << 20;

/// The file's hash, or an empty string if the file does not exist.
pub fn fingerprint(path: &Path) -> Result<String, BoxError> {
    let hash = |exists| if exists { Digest::of_file(path) } else { Ok(String::new()) };
    storage::exists(path).and_then(hash).map_err(|error| cannot("read", path, error))
}

/// Copies the existing file into `series`, and returns the file's fingerprint. A gzip file is compressed anew, so that
/// its one member can go on.
pub fn copy(
    path: &Path,
    series: &mut Series,
    compression: Option<Compression>,
) -> Result<String, BoxError> {
    let copied = fingerprint(path)?;
    if Stamp::at(path)?.is_none_or(|file| file.length == 0) {
        return Ok(copied);
    }
    let gzip = compression.filter(|compression| matches!(compression, Compression::Gzip));
    let file = storage::read(path).map_err(|error| cannot("open", path, error))?;
    let (mut text, mut piece) = (
        match gzip {
            Some(gzip) => gzip.decoder(file)?,
            None => Box::new(file),
        },
        Vec::new(),
    );
    while (&mut text)
        .take(PIECE)
        .read_to_end(&mut piece)
        .map_err(|error| cannot("read", path, error))?
        > 0
    {
        series.add(&piece, gzip, false).map_err(|error| series.cannot("write", error))?;
        piece.clear();
    }
    Ok(copied)
}

/// Refuses a file that has changed since it was copied, because the final rename would lose those changes.
pub fn refuse_if_changed(path: &Path, copied: &str) -> Result<(), BoxError> {
    if fingerprint(path)? == copied {
        return Ok(());
    }
    let problem = format!(
        "{} has changed since the step began to append to it; restore it, or redo the step",
        shown(path)
    );
    Err(Refusal(problem).into())
}

/// What the writer needs to know about the existing file's text.
pub struct Existing {
    head: Vec<u8>,
    pub ends_with_break: bool,
}

impl Existing {
    /// Returns `None` if the file is missing or empty.
    pub fn in_file(path: &Path, encoding: &'static Encoding) -> Result<Option<Self>, BoxError> {
        if Stamp::at(path)?.is_none_or(|file| file.length == 0) {
            return Ok(None);
        }
        let mut input = Input::open(path, Some(encoding), UNDECLARED)?;
        if input.encoding != encoding {
            return Err(cannot(
                "append to",
                path,
                format!("it is in {}; name that encoding", input.encoding.name()),
            ));
        }
        let head = input.at_least(HEAD)?.to_vec();
        input.pass_to(u64::MAX)?;
        Ok((!head.is_empty()).then(|| Self { head, ends_with_break: input.ends_with_break() }))
    }

    /// Fails unless the file has this header, because values appended under different columns would be misread.
    pub fn must_have(&self, header: &[u8]) -> Result<(), WriteError> {
        let header = header.trim_ascii_end();
        if header.is_empty()
            || self.head.split(is_break).any(|line| line.trim_ascii_end() == header)
        {
            return Ok(());
        }
        let header = String::from_utf8_lossy(header);
        Err(WriteError::of_code(format!(
            "the file to append to does not have the header {header}; write the columns that it has"
        )))
    }
}
