//! The files of this machine.

use super::{Entry, InputFile, MATCHING, OutputFile, Stamp, Storage};
use std::{
    fs::{self, File, Metadata, TryLockError},
    io::{self, ErrorKind, Seek, SeekFrom, Write},
    path::{Path, PathBuf, absolute},
    thread::JoinHandle,
    time::UNIX_EPOCH,
};

/// After this many bytes, a file is synced in the background, so that a commit's sync finds little to do.
const SYNC_AHEAD: usize = 8 << 20;

pub struct Local;

impl Storage for Local {
    fn entry(&self, path: &Path) -> io::Result<Option<Entry>> {
        match path.metadata() {
            Ok(metadata) if metadata.is_dir() => Ok(Some(Entry::Folder)),
            Ok(metadata) => Ok(Some(stamp(&metadata).map_or(Entry::Stream, Entry::File))),
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    fn list(&self, pattern: &str) -> io::Result<Vec<PathBuf>> {
        let paths = glob::glob_with(pattern, MATCHING).map_err(io::Error::other)?;
        let paths = paths.filter(|path| !path.as_ref().is_ok_and(|path| path.is_dir()));
        paths.collect::<Result<_, _>>().map_err(io::Error::other)
    }

    fn files_in(&self, folder: &Path) -> io::Result<Vec<(PathBuf, Stamp)>> {
        let entries = fs::read_dir(folder)?.collect::<io::Result<Vec<_>>>()?;
        let file = |entry: &fs::DirEntry| Some((entry.path(), stamp(&entry.metadata().ok()?)?));
        Ok(entries.iter().filter_map(file).collect())
    }

    fn read(&self, path: &Path) -> io::Result<InputFile> {
        let file = File::open(path)?;
        file.metadata().map(|metadata| InputFile::new(file, stamp(&metadata)))
    }

    fn write(&self, path: &Path, model: &Path) -> io::Result<Box<dyn OutputFile>> {
        let file = File::options().write(true).create(true).truncate(false).open(path)?;
        if let Ok(model) = model.metadata() {
            file.set_permissions(writable(model.permissions()))?;
        }
        self.sync_folder_of(path)?;
        Ok(Box::new(Output { file, unsynced: 0, syncing: None, sync_has_failed: false }))
    }

    fn lock(&self, path: &Path) -> io::Result<Option<Box<dyn Send>>> {
        Ok(open_locked(path)?.map(|file| Box::new(file) as _))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn create_folder_of(&self, path: &Path) -> io::Result<()> {
        let path = absolute(path)?;
        let missing: Vec<_> =
            path.ancestors().skip(1).take_while(|folder| !folder.exists()).collect();
        fs::create_dir_all(path.with_file_name(""))?;
        missing.into_iter().try_for_each(|folder| self.sync_folder_of(folder))
    }

    /// Only Unix can sync a folder, and only Unix needs to.
    fn sync_folder_of(&self, path: &Path) -> io::Result<()> {
        if cfg!(unix) {
            File::open(absolute(path)?.with_file_name(""))?.sync_all()?;
        }
        Ok(())
    }

    fn resolve(&self, path: &Path) -> io::Result<PathBuf> {
        let path = absolute(path)?;
        let from =
            |folder: &Path| Some(folder.canonicalize().ok()?.join(path.strip_prefix(folder).ok()?));
        Ok(path.ancestors().skip(1).find_map(from).unwrap_or(path))
    }

    fn follow_link(&self, path: &Path) -> PathBuf {
        let Ok(target) = path.read_link() else { return path.to_owned() };
        // The link's target may not exist yet.
        path.canonicalize().unwrap_or_else(|_| path.with_file_name("").join(target))
    }

    fn is_same_file(&self, one: &Path, other: &Path) -> io::Result<bool> {
        same_file::is_same_file(one, other)
    }
}

/// Returns `None` unless the metadata is that of a plain file.
fn stamp(file: &Metadata) -> Option<Stamp> {
    #[cfg(unix)]
    let inode = std::os::unix::fs::MetadataExt::ino(file);
    #[cfg(not(unix))]
    let inode = 0;
    let stamp = Stamp::new(file.len(), file.modified().unwrap_or(UNIX_EPOCH));
    file.is_file().then_some(Stamp { inode, ..stamp })
}

/// Adds write permission, since a restart has to write to the file again.
fn writable(mut permissions: fs::Permissions) -> fs::Permissions {
    #[cfg(unix)]
    {
        use std::os::unix::fs::PermissionsExt;
        permissions.set_mode(permissions.mode() | 0o200);
    }
    #[cfg(not(unix))]
    permissions.set_readonly(false);
    permissions
}

/// Opens or creates a file, with a lock that is released when the process ends.
/// Returns `None` if someone else holds the lock.
pub fn open_locked(path: &Path) -> io::Result<Option<File>> {
    let file = File::options().read(true).write(true).create(true).truncate(false).open(path)?;
    match file.try_lock() {
        Ok(()) => {}
        Err(TryLockError::WouldBlock) => return Ok(None),
        Err(TryLockError::Error(error)) => return Err(error),
    }
    // The previous holder may have renamed or removed the file just before releasing the lock.
    let ours = same_file::Handle::from_file(file.try_clone()?)?;
    Ok(same_file::Handle::from_path(path).is_ok_and(|named| named == ours).then_some(file))
}

struct Output {
    file: File,
    /// The bytes written since the last sync in the background began.
    unsynced: usize,
    syncing: Option<JoinHandle<io::Result<()>>>,
    /// The operating system reports a failed sync only once and may have dropped the data, so the failure is
    /// remembered.
    sync_has_failed: bool,
}

impl Output {
    fn await_syncing(&mut self) -> io::Result<()> {
        let synced = self.syncing.take().and_then(|thread| thread.join().ok()).unwrap_or(Ok(()));
        synced.inspect_err(|_| self.sync_has_failed = true)
    }
}

impl OutputFile for Output {
    fn cut_back(&mut self, length: u64) -> io::Result<()> {
        self.file.set_len(length)?;
        self.file.seek(SeekFrom::Start(length)).map(drop)
    }

    fn sync(&mut self) -> io::Result<()> {
        self.await_syncing()?;
        if self.sync_has_failed {
            return Err(io::Error::other("an earlier sync has failed"));
        }
        self.file.sync_data().inspect_err(|_| self.sync_has_failed = true)
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write_all(bytes)?;
        self.unsynced += bytes.len();
        if self.unsynced >= SYNC_AHEAD && self.syncing.as_ref().is_none_or(JoinHandle::is_finished)
        {
            let file = self.file.try_clone()?;
            self.await_syncing()?;
            self.syncing = Some(std::thread::Builder::new().spawn(move || file.sync_data())?);
            self.unsynced = 0;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
