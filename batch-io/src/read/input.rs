//! A file's text, decompressed and decoded, with a hash of all that has been consumed.

use crate::{
    compression::Compression,
    error::{cannot, shown},
};
use batch_core::{
    __private::locked,
    BoxError,
    fault::Refusal,
    storage::{self, Stamp},
    store::{DataFile, Digest, FileRole},
};
use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::{Deserialize, Serialize};
use std::{
    io::{self, Read, Seek, SeekFrom},
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

const BUFFER: usize = 128 * 1024;

/// The length of the start of the text that is hashed separately, so that most different files are told apart quickly.
const HEAD: u64 = 4096;

pub const STANDARD_INPUT: &str = "-";

/// Identifies the committed part of the text by its length and hashes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Prefix {
    length: u64,
    hash: String,
    head_hash: String,
    /// The line that the next byte is on.
    line: u64,
}

/// How a format declares its encoding: the number of bytes to inspect, and a function that finds the encoding in them.
pub type Declaration = (u64, fn(&[u8]) -> Option<&'static Encoding>);

/// For formats that declare no encoding. Three bytes are enough for a byte order mark.
pub const UNDECLARED: Declaration = (3, |_| None);

type Bytes = Box<dyn Read + Send>;

/// Hashes a file's raw bytes as they are read, before they are decompressed or decoded.
struct Tap(Bytes, Arc<Mutex<Digest>>);

impl Read for Tap {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|&length| locked(&self.1).update(&buffer[..length]))
    }
}

pub struct Input {
    path: PathBuf,
    text: Bytes,
    pub encoding: &'static Encoding,
    /// The length in bytes of the file or slice. `None` for a pipe.
    size: Option<u64>,
    /// The hash of the file's raw bytes. `None` if the text is neither decompressed nor decoded.
    file_digest: Option<Arc<Mutex<Digest>>>,
    /// `..hashed` is in the digests, `..start` is consumed, and `start..end` is unread.
    buffer: Vec<u8>,
    hashed: usize,
    start: usize,
    end: usize,
    has_ended: bool,
    digest: Digest,
    head: Digest,
    last_byte: u8,
    line: u64,
    /// The file's identity, or `None` for a pipe. When only a slice is read, the whole file's hash
    /// is known from the start.
    file: Option<DataFile>,
    is_slice: bool,
}

impl Input {
    /// Opens a file. The encoding comes from a byte order mark, or else `named`, or else the file's
    /// declaration. The default is UTF-8.
    pub fn open(
        path: &Path,
        named: Option<&'static Encoding>,
        declaration: Declaration,
    ) -> Result<Self, BoxError> {
        let (bytes, stamp) = open_bytes(path).map_err(|error| cannot("open", path, error))?;
        let (size, file) = (
            stamp.map(|stamp| stamp.length),
            stamp.and_then(|stamp| DataFile::new(path, FileRole::Read, stamp)),
        );
        Ok(Self { size, file, ..Self::over(bytes, path, named, declaration)? })
    }

    pub fn over(
        mut bytes: Bytes,
        path: &Path,
        named: Option<&'static Encoding>,
        declaration: Declaration,
    ) -> Result<Self, BoxError> {
        let (file_digest, compression) = (Arc::default(), Compression::of(path)?);
        let tapped = |bytes| Tap(bytes, Arc::clone(&file_digest));
        if let Some(compression) = compression {
            bytes = compression.decoder(tapped(bytes))?;
        }
        let mut first = Vec::new();
        (&mut bytes)
            .take(declaration.0)
            .read_to_end(&mut first)
            .map_err(|error| unreadable(path, &error))?;
        let marked = Encoding::for_bom(&first).map(|(marked, _)| marked);
        let encoding = marked.or(named).or_else(|| declaration.1(&first)).unwrap_or(UTF_8);
        let is_decoded = marked.is_some() || encoding != UTF_8;
        bytes = Box::new(io::Cursor::new(first).chain(bytes));
        if is_decoded && compression.is_none() {
            bytes = Box::new(tapped(bytes));
        }
        if is_decoded {
            // If UTF-8 were named, the decoder would replace invalid bytes, and we could not report them.
            let mut decoder = DecodeReaderBytesBuilder::new();
            decoder.encoding(Some(encoding).filter(|&used| used != UTF_8));
            bytes = Box::new(
                decoder.bom_override(true).utf8_passthru(true).strip_bom(true).build(bytes),
            );
        }
        Ok(Self {
            path: path.to_owned(),
            text: bytes,
            encoding,
            size: None,
            file_digest: (is_decoded || compression.is_some()).then_some(file_digest),
            buffer: vec![0; BUFFER],
            hashed: 0,
            start: 0,
            end: 0,
            has_ended: false,
            digest: Digest::default(),
            head: Digest::default(),
            last_byte: b'\n',
            line: 1,
            file: None,
            is_slice: false,
        })
    }

    #[inline]
    pub fn unread(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    /// Whether the rest of the text is all in the buffer.
    #[inline]
    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// The line that the next byte is on.
    #[inline]
    pub fn line(&self) -> u64 {
        self.line
    }

    /// How many bytes of text have been consumed.
    pub fn offset(&self) -> u64 {
        self.digest.length() + (self.start - self.hashed) as u64
    }

    /// Consumes bytes, and returns them. `breaks` is the number of line breaks in them, if the caller already knows it.
    #[inline]
    pub fn consume(&mut self, length: usize, breaks: Option<u64>) -> &[u8] {
        let text = &self.buffer[self.start..self.start + length];
        let ends_last_break = self.last_byte == b'\r' && text.first() == Some(&b'\n');
        self.line += breaks.unwrap_or_else(|| line_breaks(text)) - u64::from(ends_last_break);
        self.last_byte = text.last().copied().unwrap_or(self.last_byte);
        self.start += length;
        text
    }

    /// Reads until at least `length` bytes are unread or the text ends, and returns the unread bytes.
    pub fn at_least(&mut self, length: usize) -> Result<&[u8], BoxError> {
        while self.unread().len() < length && !self.has_ended {
            self.read_once()?;
        }
        Ok(self.unread())
    }

    /// Reads more text. For a long record the unread text is doubled, so that scanning it repeatedly takes linear time.
    pub fn read_more(&mut self) -> Result<(), BoxError> {
        let length = self.unread().len();
        self.at_least(if length < BUFFER { length + 1 } else { length * 2 }).map(drop)
    }

    fn read_once(&mut self) -> Result<(), BoxError> {
        self.hash_consumed();
        if self.start > 0 {
            self.buffer.copy_within(self.start..self.end, 0);
            (self.hashed, self.start, self.end) = (0, 0, self.end - self.start);
        }
        if self.end + BUFFER / 2 > self.buffer.len() {
            self.buffer.resize(self.end + BUFFER, 0);
        }
        match self.text.read(&mut self.buffer[self.end..]) {
            Ok(length) => (self.end, self.has_ended) = (self.end + length, length == 0),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(unreadable(&self.path, &error)),
        }
        Ok(())
    }

    fn hash_consumed(&mut self) {
        let fresh = &self.buffer[self.hashed..self.start];
        self.head.update(&fresh[..fresh.len().min((HEAD - self.head.length()) as usize)]);
        self.digest.update(fresh);
        self.hashed = self.start;
    }

    /// Describes the text that has been consumed, without the bytes that were only read ahead.
    pub fn prefix(&mut self) -> Prefix {
        self.hash_consumed();
        let (length, line) = (self.digest.length(), self.line);
        Prefix { length, hash: self.digest.hash(), head_hash: self.head.hash(), line }
    }

    /// Skips the committed text, and refuses to continue if that text has changed.
    pub fn resume_after(&mut self, committed: &Prefix) -> Result<(), BoxError> {
        if self.starts_with(committed)? {
            self.line = committed.line;
            return Ok(());
        }
        let problem = format!(
            "{} has changed in the part that is already committed\n\
             Only the records after that part can be repaired.",
            shown(&self.path)
        );
        Err(Refusal(problem).into())
    }

    /// Whether the current position is at a line break or at the end of the text.
    pub fn is_between_lines(&mut self) -> Result<bool, BoxError> {
        Ok(is_break(&self.last_byte) || self.at_least(1)?.first().is_none_or(is_break))
    }

    /// Whether the text starts with `prefix`. This consumes up to the prefix's length, without counting lines.
    pub fn starts_with(&mut self, prefix: &Prefix) -> Result<bool, BoxError> {
        Ok(self.pass_to(prefix.length.min(HEAD))?
            && self.head.hash() == prefix.head_hash
            && self.pass_to(prefix.length)?
            && self.digest.hash() == prefix.hash)
    }

    /// Consumes the text up to the offset `length`, without counting lines. Returns false if the text is shorter.
    pub fn pass_to(&mut self, length: u64) -> Result<bool, BoxError> {
        loop {
            self.hash_consumed();
            let missing =
                usize::try_from(length.saturating_sub(self.offset())).unwrap_or(usize::MAX);
            let passed = self.at_least(missing.min(1))?.len().min(missing);
            if passed == 0 {
                return Ok(missing == 0);
            }
            self.start += passed;
            self.last_byte = self.buffer[self.start - 1];
        }
    }

    /// Limits the input to a slice from `start` (an offset and its line number) to `end`. Offsets
    /// and hashes then count from `start`.
    pub fn narrow(
        &mut self,
        start: Option<(u64, u64)>,
        end: u64,
        whole_hash: Option<String>,
    ) -> Result<(), BoxError> {
        let length = end.saturating_sub(start.map_or(self.offset(), |(offset, _)| offset));
        if let Some((offset, line)) = start {
            if self.file_digest.is_none() {
                let sought = storage::read(&self.path)
                    .and_then(|mut file| file.seek(SeekFrom::Start(offset)).map(|_| file));
                self.text = Box::new(sought.map_err(|error| unreadable(&self.path, &error))?);
                (self.start, self.end, self.has_ended) = (0, 0, false);
            } else {
                self.pass_to(offset)?;
            }
            (self.hashed, self.digest, self.head) =
                (self.start, Digest::default(), Digest::default());
            (self.line, self.last_byte) = (line, b'\n');
        }
        let buffered = length.min(self.unread().len() as u64);
        self.end = self.start + buffered as usize;
        self.text = Box::new(
            std::mem::replace(&mut self.text, Box::new(io::empty())).take(length - buffered),
        );
        (self.size, self.file_digest) = (Some(self.offset() + length), None);
        self.is_slice = true;
        self.file.iter_mut().for_each(|file| file.hash.clone_from(&whole_hash));
        Ok(())
    }

    pub fn ends_with_break(&self) -> bool {
        is_break(&self.last_byte)
    }

    pub fn progress(&self) -> Option<f64> {
        let (consumed, decoded) = (self.offset(), self.offset() + self.unread().len() as u64);
        let taken = self.file_digest.as_ref().map_or(decoded, |digest| locked(digest).length());
        let share_decoded = taken as f64 / self.size? as f64;
        (decoded > 0).then(|| (share_decoded * consumed as f64 / decoded as f64).min(1.0))
    }

    /// The file's identity, which includes its hash once all of the file has been consumed.
    pub fn file(&self) -> Option<DataFile> {
        let file = self.file.clone()?;
        if self.is_slice || !self.has_ended || !self.unread().is_empty() {
            return Some(file);
        }
        let mut digest = self.digest.clone();
        digest.update(&self.buffer[self.hashed..self.start]);
        let digest = self.file_digest.as_ref().map_or(digest, |own| locked(own).clone());
        Some(DataFile { hash: Some(digest.hash()), ..file })
    }
}

fn open_bytes(path: &Path) -> io::Result<(Bytes, Option<Stamp>)> {
    if path == STANDARD_INPUT {
        return Ok((Box::new(io::stdin()), None));
    }
    let file = storage::read(path)?;
    let stamp = file.stamp();
    Ok((Box::new(file), stamp))
}

fn unreadable(path: &Path, error: &io::Error) -> BoxError {
    match error.kind() {
        io::ErrorKind::UnexpectedEof => cannot("read", path, "it is cut short; get the whole file"),
        _ => cannot("read", path, error),
    }
}

#[inline]
pub fn is_break(byte: &u8) -> bool {
    matches!(byte, b'\n' | b'\r')
}

/// Counts the line breaks in `text`. CR LF counts as one.
#[inline]
pub fn line_breaks(text: &[u8]) -> u64 {
    let breaks = memchr::memchr2_iter(b'\n', b'\r', text);
    breaks.filter(|&at| !text[at..].starts_with(b"\r\n")).count() as u64
}
