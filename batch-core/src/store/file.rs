//! How files are hashed, named and locked.

use std::{
    fs::{File, TryLockError},
    io,
    path::{Path, PathBuf},
};
use twox_hash::XxHash3_128;

/// The length and hash of some bytes, taken as they pass.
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
        digest.update_from(File::open(path)?).map(|()| digest.hash())
    }

    /// Takes in more bytes.
    pub fn update(&mut self, bytes: &[u8]) {
        self.hasher.write(bytes);
        self.length += bytes.len() as u64;
    }

    /// Takes in all that `input` has.
    pub fn update_from(&mut self, input: impl io::Read) -> io::Result<()> {
        io::copy(&mut io::BufReader::with_capacity(1 << 17, input), self).map(drop)
    }

    /// How many bytes it has taken in.
    pub fn length(&self) -> u64 {
        self.length
    }

    /// Their hash, in hexadecimal.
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

/// One spelling for each file, which stays the same when the file is created or moved away.
pub fn resolve(path: &Path) -> io::Result<PathBuf> {
    // Standard input.
    if path == "-" {
        return Ok(path.to_owned());
    }
    let path = std::path::absolute(path)?;
    let resolved = path
        .ancestors()
        .skip(1)
        .find_map(|folder| Some(folder.canonicalize().ok()?.join(path.strip_prefix(folder).ok()?)));
    Ok(resolved.unwrap_or(path))
}

/// The path as messages show it: from the current folder, if it lies there.
pub fn shown(path: &Path) -> String {
    let here = std::env::current_dir().unwrap_or_default();
    path.strip_prefix(here).unwrap_or(path).display().to_string()
}

/// Opens or creates a file with a lock that dies with the process. `None` if another holds it.
pub fn open_locked(path: &Path) -> io::Result<Option<File>> {
    let file = File::options().read(true).write(true).create(true).truncate(false).open(path)?;
    match file.try_lock() {
        Ok(()) => {}
        Err(TryLockError::WouldBlock) => return Ok(None),
        Err(TryLockError::Error(error)) => return Err(error),
    }
    // The last holder may have renamed or removed it just before letting go.
    let ours = same_file::Handle::from_file(file.try_clone()?)?;
    Ok(same_file::Handle::from_path(path).is_ok_and(|named| named == ours).then_some(file))
}
