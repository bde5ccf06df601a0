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
    /// The file's path at that time.
    pub path: PathBuf,
    /// What the step did with it.
    #[serde(default)]
    pub role: FileRole,
    /// The file's length and modification time.
    #[serde(flatten)]
    pub stamp: Stamp,
    /// The [`Digest`] hash of the file's content, once the file has been read to its end.
    pub hash: Option<String>,
}

/// What a step has done with a file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FileRole {
    /// The step has read the file, or has begun to read it.
    #[default]
    Read,
    /// The path is a pattern, and the step has listed the files that match it.
    Listed,
    /// A writer has published the file under its final name.
    Published,
    /// A tasklet has rewritten the file.
    Changed,
    /// The step has moved a file to this path.
    MovedHere,
    /// The step has moved the file away from this path.
    MovedAway,
}

impl DataFile {
    /// A `DataFile` without a hash.
    /// Returns `None` if the path cannot be resolved, or is not UTF-8 and so cannot be stored.
    pub fn new(path: &Path, role: FileRole, stamp: Stamp) -> Option<Self> {
        let path = resolve(path).ok().filter(|path| path.to_str().is_some())?;
        Some(Self { path, role, stamp, hash: None })
    }

    /// Reads and hashes the file at the path. Returns `None` unless there is a plain file.
    pub fn at(path: &Path, role: FileRole) -> Result<Option<Self>, BoxError> {
        let Some(file) = Stamp::at(path)?.and_then(|stamp| Self::new(path, role, stamp)) else {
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

    /// Whether both files have the same content.
    /// It compares their lengths and hashes, or their lengths and modification times if a hash is missing.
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
        match Stamp::at(&self.path)? {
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
    /// The start of the query's text, for messages.
    pub text: String,
    /// The [`Digest`] hash of the query's whole text.
    /// Bound values are left out, since they may include the current time.
    pub hash: String,
    /// The database.
    pub database: DatabaseId,
}

/// The identity of a database, which does not depend on the host that serves it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DatabaseId {
    /// The database's name in the program. `None` for the job's own database.
    pub named: Option<String>,
    /// The id that is stored in batch's own tables, if the database has those tables.
    pub stored: Option<String>,
    /// The best identity that the server itself offers, used when there is no stored id.
    pub of_server: String,
}

impl DatabaseId {
    /// Whether `now` is the same database, even if batch's tables have been created in it since.
    pub fn is_still(&self, now: &Self) -> bool {
        match &self.stored {
            Some(_) => self.stored == now.stored,
            None => self.of_server == now.of_server,
        }
    }
}

impl DataQuery {
    /// A message that says how `now` differs from this query, or `None` if they are the same.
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
