//! The `Storage` trait, and the types that its methods use.

use glob::MatchOptions;
use serde::{Deserialize, Serialize};
use std::{
    io::{self, Read, Seek, SeekFrom, Write},
    path::{Path, PathBuf},
    time::{Duration, SystemTime, UNIX_EPOCH},
};

/// Options for file patterns: a wildcard matches neither a path separator nor the leading dot of a hidden file.
pub const MATCHING: MatchOptions = MatchOptions {
    case_sensitive: true,
    require_literal_separator: true,
    require_literal_leading_dot: true,
};

/// A place that holds files.
///
/// The methods block, since decompressors and parsers pull their bytes through [`Read`] on threads that belong to their
/// step. The default methods are right for a storage without links or folders.
pub trait Storage: Sync {
    /// The file, folder or stream at this path, or `None` if nothing is there.
    fn entry(&self, path: &Path) -> io::Result<Option<Entry>>;

    /// The files that a pattern matches under [`MATCHING`], in the order of their names.
    fn list(&self, pattern: &str) -> io::Result<Vec<PathBuf>>;

    /// The files that are directly in a folder, hidden ones too.
    fn files_in(&self, folder: &Path) -> io::Result<Vec<(PathBuf, Stamp)>>;

    /// Opens a file at its start.
    fn read(&self, path: &Path) -> io::Result<InputFile>;

    /// Opens or creates a file, with the permissions of `model` if that exists. Its name survives a power cut.
    fn write(&self, path: &Path, model: &Path) -> io::Result<Box<dyn OutputFile>>;

    /// Creates a file if necessary, and locks it until the result is dropped or the process ends.
    /// Returns `None` if someone else holds the lock.
    fn lock(&self, path: &Path) -> io::Result<Option<Box<dyn Send>>>;

    /// Renames a file atomically, replacing any file at `to`.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;

    /// Deletes a file.
    fn remove(&self, path: &Path) -> io::Result<()>;

    /// Creates the folders that a file is in.
    fn create_folder_of(&self, _path: &Path) -> io::Result<()> {
        Ok(())
    }

    /// Makes the names in a file's folder survive a power cut.
    fn sync_folder_of(&self, _path: &Path) -> io::Result<()> {
        Ok(())
    }

    /// The normalized form of a path, which stays the same when the file is created or moved away.
    fn resolve(&self, path: &Path) -> io::Result<PathBuf> {
        Ok(path.to_owned())
    }

    /// The path that a link leads to, or else the path itself.
    fn follow_link(&self, path: &Path) -> PathBuf {
        path.to_owned()
    }

    /// Whether two existing paths refer to the same file.
    fn is_same_file(&self, one: &Path, other: &Path) -> io::Result<bool> {
        Ok(one == other)
    }
}

/// What is at a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entry {
    /// A plain file.
    File(Stamp),
    /// A folder.
    Folder,
    /// A pipe or a device, which can be read only once.
    Stream,
}

/// A file's metadata, which the storage can give without reading the file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    /// The file's length in bytes.
    pub length: u64,
    /// When the file was last written, in nanoseconds since 1970.
    #[serde(default)]
    pub(crate) modified: u64,
    /// Distinguishes a file that was modified from a different file that has taken its name. 0 if the storage has no
    /// inodes.
    #[serde(default)]
    pub(crate) inode: u64,
}

impl Stamp {
    /// The stamp of a file of this length, which was last written at that time.
    pub fn new(length: u64, modified: SystemTime) -> Self {
        let since = modified.duration_since(UNIX_EPOCH).unwrap_or_default();
        Self { length, modified: since.as_nanos() as u64, inode: 0 }
    }

    /// When the file was last written.
    pub fn modified(&self) -> SystemTime {
        UNIX_EPOCH + Duration::from_nanos(self.modified)
    }
}

trait Bytes: Read + Seek + Send {}

impl<T: Read + Seek + Send> Bytes for T {}

/// A file that is open for reading, wherever it is stored. It is not buffered.
pub struct InputFile {
    bytes: Box<dyn Bytes>,
    stamp: Option<Stamp>,
}

impl InputFile {
    /// A file with these bytes. A stream has no stamp.
    pub fn new(bytes: impl Read + Seek + Send + 'static, stamp: Option<Stamp>) -> Self {
        Self { bytes: Box::new(bytes), stamp }
    }

    /// The file's length and modification time when it was opened.
    pub fn stamp(&self) -> Option<Stamp> {
        self.stamp
    }
}

impl Read for InputFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.bytes.read(buffer)
    }
}

impl Seek for InputFile {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.bytes.seek(to)
    }
}

/// A file that is open for writing.
pub trait OutputFile: Write + Send {
    /// Truncates the file to `length` bytes, and continues writing from there.
    fn cut_back(&mut self, length: u64) -> io::Result<()>;

    /// Makes what has been written survive a power cut. Once it has failed, it always fails.
    fn sync(&mut self) -> io::Result<()>;
}
