//! The files and queries that a step has touched, as its checkpoint stores them.

use super::Digest;
use crate::{
    fault::{BoxError, Fatal},
    storage::{Stamp, matching, pattern_of, resolve, shown},
};
use serde::{Deserialize, Deserializer, Serialize};
use std::path::{Path, PathBuf};

/// A file that a step has read, published or moved, and what it held then.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DataFile {
    /// Where it was.
    pub path: PathBuf,
    /// What the step did with it.
    #[serde(default)]
    pub role: FileRole,
    /// Its length and time.
    #[serde(flatten)]
    pub stamp: Stamp,
    /// The [`Digest`] hash of its bytes, once it has been read to its end.
    pub hash: Option<String>,
}

/// What a step has done with a file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FileRole {
    /// It has read the file, or begun to.
    #[default]
    Read,
    /// The path is a pattern, whose files it has listed.
    Listed,
    /// A writer has given the file its name.
    Published,
    /// A tasklet has rewritten the file.
    Changed,
    /// It has moved a file here.
    MovedHere,
    /// It has moved the file away.
    MovedAway,
}

impl DataFile {
    /// One without a hash yet. `None` for a name that is not text, which cannot be stored.
    pub fn new(path: &Path, role: FileRole, stamp: Stamp) -> Option<Self> {
        let path = resolve(path).ok().filter(|path| path.to_str().is_some())?;
        Some(Self { path, role, stamp, hash: None })
    }

    /// Reads and hashes what is at the path. `None` unless that is a plain file.
    pub fn at(path: &Path, role: FileRole) -> Result<Option<Self>, BoxError> {
        let Some(file) = Stamp::at(path).and_then(|stamp| Self::new(path, role, stamp)) else {
            return Ok(None);
        };
        let unreadable = |error| Fatal(format!("cannot read {}: {error}", shown(path)));
        Ok(Some(Self { hash: Some(Digest::of_file(path).map_err(unreadable)?), ..file }))
    }

    /// A pattern, with a hash of the names that it matches now. `None` for any other path.
    pub fn of_pattern(path: &Path) -> Result<Option<Self>, BoxError> {
        let listed = Self::new(path, FileRole::Listed, Stamp::default());
        let Some((file, pattern)) =
            listed.and_then(|file| pattern_of(&file.path).map(|pattern| (file, pattern)))
        else {
            return Ok(None);
        };
        let names = serde_json::to_vec(&matching(&pattern)?)?;
        Ok(Some(Self { hash: Some(Digest::of(&names)), ..file }))
    }

    /// Whether both have one content: by their hashes, or by their times if one was not read to its end.
    pub fn is_like(&self, other: &Self) -> bool {
        self.stamp.length == other.stamp.length
            && match (&self.hash, &other.hash) {
                (Some(own), Some(other)) => own == other,
                _ => self.stamp.modified == other.stamp.modified,
            }
    }

    /// Fails if the file has been written to since it was opened.
    ///
    /// A file that was deleted, or replaced by a rename, still has its old content for whoever has it open.
    pub fn ensure_unwritten(&self) -> Result<(), BoxError> {
        match Stamp::at(&self.path) {
            Some(now) if now.inode == self.stamp.inode && now != self.stamp => Err(Fatal(format!(
                "{} has changed while it was being read; wait until it is whole",
                shown(&self.path)
            ))
            .into()),
            _ => Ok(()),
        }
    }
}

/// Version 1 of the checkpoints has one file, or `null`, in place of a list.
pub(super) fn one_or_several<'de, D: Deserializer<'de>>(
    from: D,
) -> Result<Vec<DataFile>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Stored {
        Several(Vec<DataFile>),
        One(Option<DataFile>),
    }
    Ok(match Stored::deserialize(from)? {
        Stored::Several(files) => files,
        Stored::One(file) => Vec::from_iter(file),
    })
}

/// The query that a step reads, and the database that answers it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DataQuery {
    /// The start of its text, for people.
    pub text: String,
    /// The [`Digest`] hash of its whole text. Bound values are left out, since they may hold the time.
    pub hash: String,
    /// The database.
    pub database: DatabaseId,
}

/// What tells a database from others, whichever host serves it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DatabaseId {
    /// Its name in the program, unless it is the job's own.
    pub named: Option<String>,
    /// The id in batch's own tables, if it has those.
    pub stored: Option<String>,
    /// The best that the server itself offers.
    pub of_server: String,
}

impl DatabaseId {
    /// Whether `now` is the same database. It may have got batch's tables meanwhile.
    pub fn is_still(&self, now: &Self) -> bool {
        match &self.stored {
            Some(_) => self.stored == now.stored,
            None => self.of_server == now.of_server,
        }
    }
}

impl DataQuery {
    /// How `now` differs, if it does.
    pub fn change_in(&self, now: &Self) -> Option<String> {
        if self.hash != now.hash {
            return Some(format!(
                "its query has changed\nbefore: {}\nnow: {}",
                self.text, now.text
            ));
        }
        (!self.database.is_still(&now.database))
            .then(|| "its query now goes to another database".to_owned())
    }
}
