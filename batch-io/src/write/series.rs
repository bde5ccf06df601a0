//! An output's files in storage: written as `NAME.part`, truncated on a rollback or restart, and finally renamed.

use crate::{
    compression::Compression,
    error::{cannot, shown},
    file_names::{part_of, with_suffix},
    gzip::Member,
};
use batch_core::{
    BoxError, Failure,
    fault::Refusal,
    storage::{self, OutputFile, Stamp, Storage, exists},
    store::{DataFile, Digest, FileRole, Remedy},
};
use serde::{Deserialize, Serialize};
use std::{
    io::{self, Read, Write},
    path::PathBuf,
};

#[derive(Clone, Default)]
pub struct Names {
    pub path: PathBuf,
    pub are_numbered: bool,
    /// The file whose permissions a new file gets, unless it replaces an existing file. The default
    /// is the first output file.
    pub model: Option<PathBuf>,
}

impl Names {
    pub fn storage(&self) -> io::Result<&'static dyn Storage> {
        storage::of(&self.path)
    }

    pub fn whole(&self, index: u32) -> PathBuf {
        match self.are_numbered {
            true => with_suffix(&self.path, &format!("-{:05}", index + 1)),
            false => self.path.clone(),
        }
    }

    pub fn part(&self, index: u32) -> PathBuf {
        part_of(&self.whole(index))
    }

    /// The paths that exist, from the index `first` up to the first missing file.
    pub fn existing(
        &self,
        first: u32,
        name: fn(&Self, u32) -> PathBuf,
    ) -> io::Result<Vec<PathBuf>> {
        let mut found = Vec::new();
        for index in first..if self.are_numbered { u32::MAX } else { 1 } {
            if !exists(&name(self, index))? {
                break;
            }
            found.push(name(self, index));
        }
        Ok(found)
    }

    /// Removes the files from the index `first` on. The last file goes first, so that a crash
    /// leaves no gap in the numbers.
    pub fn remove(&self, first: u32, name: fn(&Self, u32) -> PathBuf) -> io::Result<()> {
        self.existing(first, name)?.iter().rev().try_for_each(|path| {
            match self.storage()?.remove(path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
                removed => removed,
            }
        })
    }

    pub fn has_part(&self, index: u32) -> Result<bool, BoxError> {
        exists(&self.part(index)).map_err(|error| cannot("look for", &self.part(index), error))
    }
}

/// How much has been written.
#[derive(Clone, Default)]
pub struct Extent {
    /// The index of the current file. `length` is that file's length.
    pub index: u32,
    pub length: u64,
    /// The hash of all the files' bytes, in order.
    digest: Digest,
    /// The gzip member that the current file has begun, and not yet ended.
    member: Option<Member>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Stored {
    index: u32,
    length: u64,
    hash: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    member: Option<Member>,
}

impl Stored {
    /// Whether the output seems to have been published and then taken away: no `.part` file is left, and at least one
    /// final file is missing.
    pub fn is_collected(&self, names: &Names) -> Result<bool, BoxError> {
        let mut is_one_gone = false;
        for index in 0..=self.index {
            if names.has_part(index)? {
                return Ok(false);
            }
            is_one_gone |= !exists(&names.whole(index))?;
        }
        Ok(is_one_gone)
    }
}

impl Extent {
    pub fn stored(&self) -> Stored {
        Stored {
            index: self.index,
            length: self.length,
            hash: self.digest.hash(),
            member: self.member,
        }
    }
}

#[derive(Default)]
pub struct Series {
    pub names: Names,
    /// The lock on the first `.part` file, which protects all the files. That file is renamed last,
    /// and the lock is then `None`.
    lock: Option<Box<dyn Send>>,
    /// The current file, or `None` once nothing more is to be written.
    file: Option<Box<dyn OutputFile>>,
    pub extent: Extent,
}

impl Series {
    /// Verifies what was committed, and drops what was written after it.
    pub fn open(
        names: Names,
        committed: Option<Stored>,
        is_sealed: bool,
    ) -> Result<Self, BoxError> {
        let committed = committed.unwrap_or_else(|| Extent::default().stored());
        let (first, mut series) = (names.part(0), Self { names, ..Self::default() });
        if series.names.has_part(0)?
            || (!is_sealed && committed.length == 0 && committed.index == 0)
        {
            let locked = series
                .names
                .storage()?
                .lock(&first)
                .map_err(|error| cannot("create", &first, error))?;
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
            let is_renamed = is_sealed && !self.names.has_part(index)?;
            let path = if is_renamed { self.names.whole(index) } else { self.names.part(index) };
            let file = storage::read(&path).map_err(|_| changed(index))?;
            let limit = if index == last && !is_sealed { length } else { u64::MAX };
            digest.update_from(file.take(limit)).map_err(|error| cannot("read", &path, error))?;
        }
        if digest.hash() == committed.hash {
            Ok(Extent { index: last, length, digest, member: committed.member })
        } else {
            Err(changed(last).into())
        }
    }

    /// The sealed files, under the final names that publishing will give them.
    pub fn files(&self) -> Result<Vec<DataFile>, BoxError> {
        let mut files = Vec::new();
        for index in 0..=self.extent.index {
            let part = self.names.part(index);
            let hash = match self.extent.index {
                0 => self.extent.digest.hash(),
                _ => Digest::of_file(&part).map_err(|error| cannot("read", &part, error))?,
            };
            let file = Stamp::at(&part)?.and_then(|stamp| {
                DataFile::new(&self.names.whole(index), FileRole::Published, stamp)
            });
            files.extend(file.map(|file| DataFile { hash: Some(hash), ..file }));
        }
        Ok(files)
    }

    pub fn cannot(&self, action: &str, error: io::Error) -> BoxError {
        cannot(action, &self.names.part(self.extent.index), error)
    }

    /// Removes everything written after `extent`, which may include a part of a failed write.
    pub fn cut_back(&mut self, extent: &Extent) -> io::Result<()> {
        match &mut self.file {
            Some(file) if extent.index == self.extent.index => {
                self.extent = extent.clone();
                file.cut_back(extent.length)
            }
            Some(_) => self.go_to(extent.clone()),
            None => Ok(()),
        }
    }

    fn go_to(&mut self, extent: Extent) -> io::Result<()> {
        let (part, replaced) = (self.names.part(extent.index), self.names.whole(extent.index));
        self.names.remove(extent.index + 1, Names::part)?;
        let first = || self.names.model.clone().unwrap_or_else(|| self.names.whole(0));
        let model = if exists(&replaced)? { replaced } else { first() };
        (self.file, self.extent) =
            (Some(self.names.storage()?.write(&part, &model)?), extent.clone());
        self.cut_back(&extent)
    }

    /// Adds text to the current file. `is_last` says that nothing will follow in this file.
    pub fn add(
        &mut self,
        text: &[u8],
        compression: Option<Compression>,
        is_last: bool,
    ) -> io::Result<()> {
        // Even an empty compressed file needs one gzip member or zstd frame to be valid.
        let is_needed = !text.is_empty()
            || (is_last && (self.extent.length == 0 || self.extent.member.is_some()));
        let Some(compression) = compression.filter(|_| is_needed) else {
            return self.write_all(text);
        };
        let bytes = compression.compress(text, &mut self.extent.member, is_last)?;
        self.write_all(&bytes)
    }

    /// Syncs the current file, and starts the next file.
    pub fn roll(&mut self) -> io::Result<()> {
        self.sync()?;
        self.go_to(Extent { index: self.extent.index + 1, length: 0, ..self.extent.clone() })
    }

    pub fn sync(&mut self) -> io::Result<()> {
        self.file.as_mut().map_or(Ok(()), |file| file.sync())
    }

    /// Renames the files to their final names. Higher-numbered files from an earlier run are deleted, since they would
    /// be mistaken for a part of this output.
    pub fn publish(&mut self) -> io::Result<()> {
        let (names, storage) = (&self.names, self.names.storage()?);
        if self.lock.is_some() {
            names.remove(self.extent.index + 1, Names::whole)?;
            for index in 1..=self.extent.index {
                if exists(&names.part(index))? {
                    storage.rename(&names.part(index), &names.whole(index))?;
                }
            }
            if self.extent.index > 0 {
                storage.sync_folder_of(&names.path)?;
            }
            storage.rename(&names.part(0), &names.whole(0))?;
        }
        (self.lock, self.file) = (None, None);
        storage.sync_folder_of(&names.path)
    }
}

impl Write for Series {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let file = self.file.as_mut().ok_or_else(|| io::Error::other("it is sealed"))?;
        file.write_all(bytes)?;
        self.extent.digest.update(bytes);
        self.extent.length += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
