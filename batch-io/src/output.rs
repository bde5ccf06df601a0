//! Writes a file exactly once: as `NAME.part`, cut back on a rollback or restart, then renamed.

use crate::error::{WriteError, cannot, shown};
use batch_core::{
    BoxError, Context, Destination, Failure, Position, StepOutcome, Writer,
    fault::Refusal,
    store::{Digest, Remedy, open_locked},
};
use serde::{Deserialize, Serialize};
use std::{
    fs::{self, File},
    io::{self, Read, Seek, SeekFrom, Write},
    path::{Path, PathBuf},
    thread::JoinHandle,
};

/// After this much, the disk is set to work in the background, so that a sync finds little to do.
const SYNC_AHEAD: u64 = 8 << 20;

/// The syntax of a file. [`FileWriter`] does the rest.
pub trait Format<I>: Send + 'static {
    /// Appends the items to `out`. `is_start` says that the file is empty so far.
    fn encode(&mut self, items: &[I], is_start: bool, out: &mut Vec<u8>) -> Result<(), WriteError>;

    /// Appends what follows the last item.
    fn end(
        &mut self,
        _outcome: &StepOutcome,
        _is_start: bool,
        _out: &mut Vec<u8>,
    ) -> Result<(), WriteError> {
        Ok(())
    }
}

/// Writes a file in the format `F`. The file gets its name when the step completes.
#[must_use]
pub struct FileWriter<F> {
    pub(crate) format: F,
    path: PathBuf,
    file: PartFile,
}

impl<F> FileWriter<F> {
    /// Writes to `path`, in place of any file that is there.
    pub fn new(path: impl AsRef<Path>, format: F) -> Self {
        Self { format, path: path.as_ref().to_owned(), file: PartFile::new(path.as_ref()) }
    }
}

impl<I, F: Format<I>> Writer<I> for FileWriter<F> {
    type Error = WriteError;
    const DESTINATION: Destination = Destination::File;

    async fn open(
        &mut self,
        from: Option<&Position>,
        context: &Context<'_>,
    ) -> Result<(), BoxError> {
        // Through a link, so that the rename replaces its target.
        let mut path =
            if self.path.is_symlink() { self.path.canonicalize()? } else { self.path.clone() };
        if let Some(replaying) = context.replay() {
            let extension = path.extension().map(|extension| format!(".{}", extension.display()));
            path.set_extension(replaying.label.clone() + &extension.unwrap_or_default());
        }
        refuse_to_replace(&path, context.input())?;
        create_folder_of(&path).map_err(|error| cannot("create the folder of", &path, error))?;
        self.file = PartFile::new(&path);
        self.file.open(from.map(Position::parse).transpose()?)
    }

    async fn write(&mut self, items: &[I], _: &Context<'_>) -> Result<(), WriteError> {
        self.format.encode(items, self.file.length() == 0, &mut self.file.pending)
    }

    fn mark(&self) -> u64 {
        self.file.length()
    }

    fn rewind(&mut self, mark: u64) -> Result<(), BoxError> {
        self.file.rewind(mark).map_err(|error| cannot("cut back", &self.file.part, error))
    }

    fn flush(&mut self) -> Result<Position, BoxError> {
        self.file.flush().map_err(|error| cannot("write", &self.file.part, error))?;
        let PartFile { flushed, is_sealed, .. } = &self.file;
        Position::of(&Committed {
            length: flushed.length(),
            hash: flushed.hash(),
            is_sealed: *is_sealed,
        })
    }

    fn sync(&mut self) -> Result<(), BoxError> {
        self.file.sync().map_err(|error| cannot("sync", &self.file.part, error))
    }

    fn seal(&mut self, outcome: &StepOutcome) -> Result<(), BoxError> {
        self.format.end(outcome, self.file.length() == 0, &mut self.file.pending)?;
        self.file.is_sealed = true;
        // A rollback of the commit that follows must not take the ending back.
        self.flush().map(drop)
    }

    fn publish(&mut self) -> Result<(), BoxError> {
        self.file
            .publish()
            .map_err(|error| cannot("give the output the name", &self.file.path, error))
    }
}

/// The rename at the end would destroy these, or fail only then.
fn refuse_to_replace(path: &Path, input: Option<&Path>) -> Result<(), BoxError> {
    let Ok(metadata) = path.metadata() else { return Ok(()) };
    // Opening a database's file here would end its locks when we close it, so its log tells.
    let has_log = || Path::new(&format!("{}-wal", path.display())).exists();
    let problem = match input.filter(|input| input.canonicalize().ok() == path.canonicalize().ok())
    {
        _ if !metadata.is_file() => "it is not a plain file",
        Some(_) => "it is the step's input",
        None if has_log() => "it is a database that is in use",
        None => return Ok(()),
    };
    Err(cannot("write", path, format!("{problem}; choose another name")))
}

pub(crate) fn part_of(path: &Path) -> PathBuf {
    let mut part = path.as_os_str().to_owned();
    part.push(".part");
    part.into()
}

/// Creates the folders that a file is in, each so that it survives a power cut.
pub(crate) fn create_folder_of(path: &Path) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let missing: Vec<_> = path.ancestors().skip(1).take_while(|folder| !folder.exists()).collect();
    std::fs::create_dir_all(path.with_file_name(""))?;
    missing.into_iter().try_for_each(sync_folder_of)
}

/// Makes a file's name survive a power cut. Only Unix has a way to, and needs it.
pub(crate) fn sync_folder_of(path: &Path) -> io::Result<()> {
    if cfg!(unix) {
        File::open(std::path::absolute(path)?.with_file_name(""))?.sync_all()?;
    }
    Ok(())
}

#[derive(Serialize, Deserialize)]
struct Committed {
    length: u64,
    hash: String,
    is_sealed: bool,
}

struct PartFile {
    path: PathBuf,
    part: PathBuf,
    /// Locked while it is open. `None` before opening, and once it has its name.
    file: Option<File>,
    /// The current chunk, which is not in the file yet.
    pending: Vec<u8>,
    flushed: Digest,
    before_last_flush: Digest,
    is_sealed: bool,
    synced_ahead: u64,
    syncing: Option<JoinHandle<io::Result<()>>>,
    /// The system reports a failed sync once, and may have dropped the data.
    sync_has_failed: bool,
}

impl PartFile {
    fn new(path: &Path) -> Self {
        Self {
            path: path.to_owned(),
            part: part_of(path),
            file: None,
            pending: Vec::new(),
            flushed: Digest::default(),
            before_last_flush: Digest::default(),
            is_sealed: false,
            synced_ahead: 0,
            syncing: None,
            sync_has_failed: false,
        }
    }

    fn length(&self) -> u64 {
        self.flushed.length() + self.pending.len() as u64
    }

    fn open(&mut self, committed: Option<Committed>) -> Result<(), BoxError> {
        let committed = committed.unwrap_or_else(|| Committed {
            length: 0,
            hash: Digest::of(&[]),
            is_sealed: false,
        });
        self.is_sealed = committed.is_sealed;
        let unreadable = |error| cannot("read", &self.part, error);
        let is_renamed = committed.is_sealed && !self.part.exists();

        let file = if is_renamed || (committed.length > 0 && !self.part.exists()) {
            File::open(&self.path).ok().filter(|_| is_renamed)
        } else {
            let locked =
                open_locked(&self.part).map_err(|error| cannot("create", &self.part, error))?;
            let busy = format!("another process is writing {}", shown(&self.part));
            let file =
                locked.ok_or_else(|| Failure { remedy: Remedy::Wait, ..Failure::new(busy) })?;
            if let Some(replaced) =
                self.path.metadata().ok().filter(|replaced| !replaced.permissions().readonly())
            {
                file.set_permissions(replaced.permissions())
                    .map_err(|error| cannot("protect", &self.part, error))?;
            }
            Some(file)
        };
        if let Some(file) = &file {
            let limit = if is_renamed { u64::MAX } else { committed.length };
            self.flushed.update_from(file.take(limit)).map_err(unreadable)?;
        }
        if file.is_none() || self.flushed.hash() != committed.hash {
            let (part, length) = (shown(&self.part), committed.length);
            return Err(Refusal(format!(
                "{part} is missing, or no longer starts with the {length} bytes that were committed"
            ))
            .into());
        }
        self.file = file.filter(|_| !is_renamed);
        self.synced_ahead = committed.length;
        let prepared = self.cut_to_flushed().and_then(|()| sync_folder_of(&self.part));
        prepared.map_err(|error| cannot("write", &self.part, error))
    }

    fn cut_to_flushed(&mut self) -> io::Result<()> {
        let Some(file) = &mut self.file else { return Ok(()) };
        file.set_len(self.flushed.length())?;
        file.seek(SeekFrom::Start(self.flushed.length())).map(drop)
    }

    fn rewind(&mut self, mark: u64) -> io::Result<()> {
        if mark < self.flushed.length() {
            self.flushed = self.before_last_flush.clone();
        }
        self.pending.truncate((mark - self.flushed.length()) as usize);
        // A flush that failed may have written a part of its bytes.
        self.cut_to_flushed()
    }

    fn flush(&mut self) -> io::Result<()> {
        let Some(file) = self.file.as_mut().filter(|_| !self.pending.is_empty()) else {
            return Ok(());
        };
        file.write_all(&self.pending)?;
        self.before_last_flush = self.flushed.clone();
        self.flushed.update(&self.pending);
        self.pending.clear();
        if self.flushed.length() >= self.synced_ahead + SYNC_AHEAD
            && self.syncing.as_ref().is_none_or(JoinHandle::is_finished)
        {
            let file = file.try_clone()?;
            self.await_syncing()?;
            self.syncing = Some(std::thread::Builder::new().spawn(move || file.sync_data())?);
            self.synced_ahead = self.flushed.length();
        }
        Ok(())
    }

    fn await_syncing(&mut self) -> io::Result<()> {
        let synced = self.syncing.take().and_then(|thread| thread.join().ok()).unwrap_or(Ok(()));
        synced.inspect_err(|_| self.sync_has_failed = true)
    }

    fn sync(&mut self) -> io::Result<()> {
        self.await_syncing()?;
        if self.sync_has_failed {
            return Err(io::Error::other("an earlier sync has failed"));
        }
        self.file
            .as_ref()
            .map_or(Ok(()), File::sync_data)
            .inspect_err(|_| self.sync_has_failed = true)
    }

    fn publish(&mut self) -> io::Result<()> {
        if self.file.is_some() {
            fs::rename(&self.part, &self.path)?;
            self.file = None;
        }
        sync_folder_of(&self.part)
    }
}

impl Drop for PartFile {
    fn drop(&mut self) {
        // The thread shares the lock, which a restart in this process needs at once.
        self.await_syncing().ok();
    }
}
