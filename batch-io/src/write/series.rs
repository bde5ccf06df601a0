//! An output's files on disk: written as `NAME.part`, cut back on a rollback or restart, then renamed.

use crate::{
    compression::with_suffix,
    disk::{part_of, remove_if_there, sync_folder_of},
    error::{cannot, shown},
};
use batch_core::{
    __private::open_locked,
    BoxError, Failure,
    fault::Refusal,
    store::{DataFile, Digest, FileRole, Remedy, Stamp},
};
use serde::{Deserialize, Serialize};
use std::{
    fs::{self, File},
    io::{self, Read, Seek, SeekFrom, Write},
    path::PathBuf,
    thread::JoinHandle,
};

/// After this much, the disk is set to work in the background, so that a sync finds little to do.
const SYNC_AHEAD: u64 = 8 << 20;

#[derive(Clone, Default)]
pub struct Names {
    pub path: PathBuf,
    pub are_numbered: bool,
    /// The file whose permissions a new one gets, if it replaces none. By default, the first.
    pub model: Option<PathBuf>,
}

impl Names {
    pub fn whole(&self, index: u32) -> PathBuf {
        match self.are_numbered {
            true => with_suffix(&self.path, &format!("-{:05}", index + 1)),
            false => self.path.clone(),
        }
    }

    pub fn part(&self, index: u32) -> PathBuf {
        part_of(&self.whole(index))
    }

    /// Those that exist, from this index on.
    pub fn existing(&self, first: u32, name: fn(&Self, u32) -> PathBuf) -> Vec<PathBuf> {
        let indexes = first..if self.are_numbered { u32::MAX } else { 1 };
        indexes.map(|index| name(self, index)).take_while(|path| path.exists()).collect()
    }

    /// From the last back, so that a crash leaves no gap.
    pub fn remove(&self, first: u32, name: fn(&Self, u32) -> PathBuf) -> io::Result<()> {
        self.existing(first, name).iter().rev().try_for_each(|path| remove_if_there(path).map(drop))
    }
}

/// How much has been written.
#[derive(Clone, Default)]
pub struct Extent {
    /// The current file's.
    pub index: u32,
    pub length: u64,
    /// Of all the files, end to end.
    digest: Digest,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Stored {
    index: u32,
    length: u64,
    hash: String,
}

impl Stored {
    /// Whether a file has got its name and has been taken away since, as far as the disk shows.
    pub fn is_collected(&self, names: &Names) -> bool {
        let has_no_part = (0..=self.index).all(|index| !names.part(index).exists());
        has_no_part && (0..=self.index).any(|index| !names.whole(index).exists())
    }
}

impl Extent {
    pub fn stored(&self) -> Stored {
        Stored { index: self.index, length: self.length, hash: self.digest.hash() }
    }
}

#[derive(Default)]
pub struct Series {
    pub names: Names,
    /// The first part, whose lock stands for all. `None` once it has its name, which it gets last.
    lock: Option<File>,
    /// `None` once nothing more is to be written.
    file: Option<File>,
    pub extent: Extent,
    synced_ahead: u64,
    syncing: Option<JoinHandle<io::Result<()>>>,
    /// The system reports a failed sync once, and may have dropped the data.
    sync_has_failed: bool,
}

impl Series {
    /// Verifies what was committed, and drops what was written after it.
    pub fn open(
        names: Names,
        committed: Option<Stored>,
        is_sealed: bool,
    ) -> Result<Self, BoxError> {
        let committed = committed.unwrap_or_else(|| Extent::default().stored());
        let (mut series, first) = (Self::default(), names.part(0));
        series.names = names;
        if first.exists() || (!is_sealed && committed.length == 0 && committed.index == 0) {
            let locked = open_locked(&first).map_err(|error| cannot("create", &first, error))?;
            let busy = format!("another process is writing {}", shown(&first));
            series.lock = Some(locked.ok_or_else(|| Failure::new(busy).with_remedy(Remedy::Wait))?);
        }
        let extent = series.verify(&committed, is_sealed)?;
        if is_sealed {
            series.extent = extent;
        } else {
            series.go_to(extent).map_err(|error| series.cannot("write", error))?;
        }
        Ok(series)
    }

    fn verify(&self, committed: &Stored, is_sealed: bool) -> Result<Extent, BoxError> {
        let Stored { index: last, length, .. } = *committed;
        let changed = |index| {
            let part = shown(&self.names.part(index));
            let others = if index > 0 { ", or a part before it," } else { "" };
            Refusal(format!(
                "{part}{others} is missing, or no longer starts with the {length} bytes that were committed"
            ))
        };
        let mut digest = Digest::default();
        for index in 0..=last {
            let is_renamed = is_sealed && !self.names.part(index).exists();
            let path = if is_renamed { self.names.whole(index) } else { self.names.part(index) };
            let file = File::open(&path).map_err(|_| changed(index))?;
            let limit = if index == last && !is_sealed { length } else { u64::MAX };
            digest.update_from(file.take(limit)).map_err(|error| cannot("read", &path, error))?;
        }
        if digest.hash() == committed.hash {
            Ok(Extent { index: last, length, digest })
        } else {
            Err(changed(last).into())
        }
    }

    /// The sealed files, under the names that they are to have.
    pub fn files(&self) -> Result<Vec<DataFile>, BoxError> {
        let mut files = Vec::new();
        for index in 0..=self.extent.index {
            let part = self.names.part(index);
            let hash = match self.extent.index {
                0 => self.extent.digest.hash(),
                _ => Digest::of_file(&part).map_err(|error| cannot("read", &part, error))?,
            };
            let file = Stamp::at(&part).and_then(|stamp| {
                DataFile::new(&self.names.whole(index), FileRole::Published, stamp)
            });
            files.extend(file.map(|file| DataFile { hash: Some(hash), ..file }));
        }
        Ok(files)
    }

    pub fn cannot(&self, action: &str, error: io::Error) -> BoxError {
        cannot(action, &self.names.part(self.extent.index), error)
    }

    /// Takes back all that follows `extent`, which may include a part of a write that failed.
    pub fn cut_back(&mut self, extent: &Extent) -> io::Result<()> {
        match &mut self.file {
            Some(file) if extent.index == self.extent.index => {
                self.extent = extent.clone();
                file.set_len(extent.length)?;
                file.seek(SeekFrom::Start(extent.length)).map(drop)
            }
            Some(_) => self.go_to(extent.clone()),
            None => Ok(()),
        }
    }

    fn go_to(&mut self, extent: Extent) -> io::Result<()> {
        let (part, replaced) = (self.names.part(extent.index), self.names.whole(extent.index));
        self.names.remove(extent.index + 1, Names::part)?;
        let file = File::options().write(true).create(true).truncate(false).open(&part)?;
        let first = self.names.model.clone().unwrap_or_else(|| self.names.whole(0));
        if let Ok(model) = replaced.metadata().or_else(|_| first.metadata()) {
            file.set_permissions(writable(model.permissions()))?;
        }
        (self.file, self.extent, self.synced_ahead) = (Some(file), extent.clone(), extent.length);
        self.cut_back(&extent).and_then(|()| sync_folder_of(&part))
    }

    /// Goes on in the next file.
    pub fn roll(&mut self) -> io::Result<()> {
        self.sync()?;
        self.go_to(Extent { index: self.extent.index + 1, length: 0, ..self.extent.clone() })
    }

    fn await_syncing(&mut self) -> io::Result<()> {
        let synced = self.syncing.take().and_then(|thread| thread.join().ok()).unwrap_or(Ok(()));
        synced.inspect_err(|_| self.sync_has_failed = true)
    }

    pub fn sync(&mut self) -> io::Result<()> {
        self.await_syncing()?;
        if self.sync_has_failed {
            return Err(io::Error::other("an earlier sync has failed"));
        }
        self.file
            .as_ref()
            .map_or(Ok(()), File::sync_data)
            .inspect_err(|_| self.sync_has_failed = true)
    }

    /// Gives the files their names. A longer earlier output's further files would pass for ours, so they go.
    pub fn publish(&mut self) -> io::Result<()> {
        if self.lock.is_some() {
            self.names.remove(self.extent.index + 1, Names::whole)?;
            let later = (1..=self.extent.index).filter(|&index| self.names.part(index).exists());
            for index in later.chain([0]) {
                if index == 0 && self.extent.index > 0 {
                    sync_folder_of(&self.names.path)?;
                }
                fs::rename(self.names.part(index), self.names.whole(index))?;
            }
        }
        (self.lock, self.file) = (None, None);
        sync_folder_of(&self.names.path)
    }
}

/// A restart has to write to it again.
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

impl Write for Series {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let file = self.file.as_mut().ok_or_else(|| io::Error::other("it is sealed"))?;
        file.write_all(bytes)?;
        self.extent.digest.update(bytes);
        self.extent.length += bytes.len() as u64;
        if self.extent.length >= self.synced_ahead + SYNC_AHEAD
            && self.syncing.as_ref().is_none_or(JoinHandle::is_finished)
        {
            let file = file.try_clone()?;
            self.await_syncing()?;
            self.syncing = Some(std::thread::Builder::new().spawn(move || file.sync_data())?);
            self.synced_ahead = self.extent.length;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
