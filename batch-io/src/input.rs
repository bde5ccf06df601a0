//! A file's text, with a hash of all that has been consumed.

use crate::error::{cannot, shown};
use batch_core::{
    BoxError,
    fault::{NeedsSetting, Refusal},
    store::{Digest, InputFile},
};
use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::{Deserialize, Serialize};
use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

const BUFFER: usize = 128 * 1024;

/// How much of the text tells most files apart, so that comparing two is quick.
const HEAD: u64 = 4096;

/// The text that has been committed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Prefix {
    length: u64,
    hash: String,
    head_hash: String,
}

/// Hashes the file's own bytes, beneath the decoder.
struct Tap(io::Chain<io::Cursor<Vec<u8>>, File>, Arc<Mutex<Digest>>);

impl Read for Tap {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|&length| locked(&self.1).update(&buffer[..length]))
    }
}

fn locked(digest: &Mutex<Digest>) -> MutexGuard<'_, Digest> {
    digest.lock().unwrap_or_else(PoisonError::into_inner)
}

pub struct Input {
    path: PathBuf,
    encoding: Option<&'static Encoding>,
    text: Box<dyn Read + Send>,
    /// If so, bytes that are not of its encoding arrive as U+FFFD.
    pub is_transcoded: bool,
    /// `None` for a pipe.
    size: Option<u64>,
    file_digest: Arc<Mutex<Digest>>,
    /// `..hashed` is in the digests, `..start` is consumed, and `start..end` is unread.
    buffer: Vec<u8>,
    hashed: usize,
    start: usize,
    end: usize,
    digest: Digest,
    head: Digest,
    last_byte: u8,
}

impl Input {
    /// Without an encoding, the text is UTF-8 unless it starts with another byte order mark.
    pub fn open(path: &Path, encoding: Option<&str>) -> Result<Self, BoxError> {
        let encoding = encoding.map(|label| {
            let message =
                format!("there is no encoding {label:?}; try utf-8, windows-1252 or shift_jis");
            Encoding::for_label(label.as_bytes())
                .ok_or(NeedsSetting { message, settings: vec!["encoding=windows-1252".to_owned()] })
        });
        // Naming UTF-8 would have the decoder replace bad bytes, and we want to see them.
        Self::decoding(
            path,
            encoding.transpose()?.filter(|&encoding| encoding != encoding_rs::UTF_8),
        )
    }

    fn decoding(path: &Path, encoding: Option<&'static Encoding>) -> Result<Self, BoxError> {
        let mut file = File::open(path).map_err(|error| cannot("open", path, error))?;
        let size = file
            .metadata()
            .ok()
            .filter(|metadata| metadata.is_file())
            .map(|metadata| metadata.len());
        let mut mark = Vec::new();
        (&mut file).take(3).read_to_end(&mut mark).map_err(|error| cannot("read", path, error))?;
        let is_transcoded = Encoding::for_bom(&mark)
            .map(|(marked, _)| marked)
            .or(encoding)
            .is_some_and(|used| used != encoding_rs::UTF_8);
        let (file, file_digest) = (io::Cursor::new(mark).chain(file), Arc::default());
        let mut decoder = DecodeReaderBytesBuilder::new();
        decoder.encoding(encoding).bom_override(true).utf8_passthru(true).strip_bom(true);
        Ok(Self {
            path: path.to_owned(),
            encoding,
            text: Box::new(decoder.build(Tap(file, Arc::clone(&file_digest)))),
            is_transcoded,
            size,
            file_digest,
            buffer: vec![0; BUFFER],
            hashed: 0,
            start: 0,
            end: 0,
            digest: Digest::default(),
            head: Digest::default(),
            last_byte: b'\n',
        })
    }

    #[inline]
    pub fn unread(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    /// Consumes bytes, and returns them.
    #[inline]
    pub fn consume(&mut self, length: usize) -> &[u8] {
        self.start += length;
        self.last_byte = self.just_consumed(length).last().copied().unwrap_or(self.last_byte);
        self.just_consumed(length)
    }

    /// The last bytes consumed. They are gone once more is read.
    #[inline]
    pub fn just_consumed(&self, length: usize) -> &[u8] {
        &self.buffer[self.start - length..self.start]
    }

    pub fn last_byte(&self) -> u8 {
        self.last_byte
    }

    /// Adds to what is unread. Returns false at the end of the file.
    pub fn read_more(&mut self) -> Result<bool, BoxError> {
        self.hash_consumed();
        if self.start > 0 {
            self.buffer.copy_within(self.start..self.end, 0);
            (self.hashed, self.start, self.end) = (0, 0, self.end - self.start);
        }
        if self.end + BUFFER / 2 > self.buffer.len() {
            self.buffer.resize(self.end + BUFFER, 0);
        }
        loop {
            match self.text.read(&mut self.buffer[self.end..]) {
                Ok(length) => {
                    self.end += length;
                    return Ok(length > 0);
                }
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(cannot("read", &self.path, error)),
            }
        }
    }

    fn hash_consumed(&mut self) {
        let fresh = &self.buffer[self.hashed..self.start];
        self.head.update(&fresh[..fresh.len().min((HEAD - self.head.length()) as usize)]);
        self.digest.update(fresh);
        self.hashed = self.start;
    }

    /// What has been consumed, with nothing that was only read ahead.
    pub fn prefix(&mut self) -> Prefix {
        self.hash_consumed();
        Prefix {
            length: self.digest.length(),
            hash: self.digest.hash(),
            head_hash: self.head.hash(),
        }
    }

    /// Moves on to the end of what was committed, and verifies it.
    pub fn resume_after(&mut self, committed: &Prefix) -> Result<(), BoxError> {
        let name = shown(&self.path);
        if !self.pass(committed)? {
            let problem = format!(
                "{name} has changed in the part that is already committed\n\
                 Only the records after that part can be repaired."
            );
            return Err(Refusal(problem).into());
        }
        let ends_line = |byte: &u8| matches!(byte, b'\n' | b'\r');
        if self.unread().is_empty() {
            self.read_more()?;
        }
        if !ends_line(&self.last_byte) && !self.unread().first().is_none_or(ends_line) {
            return Err(Refusal(format!(
                "the last committed record of {name} has since been made longer"
            ))
            .into());
        }
        Ok(())
    }

    /// Whether the file starts with this text.
    pub fn starts_with(&self, other: &Prefix) -> Result<bool, BoxError> {
        Ok(self.size.is_some() && Self::decoding(&self.path, self.encoding)?.pass(other)?)
    }

    fn pass(&mut self, prefix: &Prefix) -> Result<bool, BoxError> {
        Ok(self.consume_to(prefix.length.min(HEAD))?
            && self.head.hash() == prefix.head_hash
            && self.consume_to(prefix.length)?
            && self.digest.hash() == prefix.hash)
    }

    fn consume_to(&mut self, length: u64) -> Result<bool, BoxError> {
        loop {
            self.hash_consumed();
            let missing = length.saturating_sub(self.digest.length());
            if missing == 0 {
                return Ok(true);
            }
            if self.unread().is_empty() && !self.read_more()? {
                return Ok(false);
            }
            self.consume(self.unread().len().min(usize::try_from(missing).unwrap_or(usize::MAX)));
        }
    }

    pub fn progress(&self) -> Option<f64> {
        let consumed = self.digest.length() + (self.start - self.hashed) as u64;
        let decoded = consumed + self.unread().len() as u64;
        let share_decoded = locked(&self.file_digest).length() as f64 / self.size? as f64;
        (decoded > 0).then(|| (share_decoded * consumed as f64 / decoded as f64).min(1.0))
    }

    /// The whole file, once it has been read.
    pub fn whole(&self) -> Option<InputFile> {
        let digest = locked(&self.file_digest);
        let path = std::path::absolute(&self.path).ok().filter(|path| path.to_str().is_some())?;
        self.size.map(|_| InputFile { path, length: digest.length(), hash: digest.hash() })
    }
}
