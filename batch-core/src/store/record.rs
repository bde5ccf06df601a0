//! All the data that an instance has touched, and whether it is still the same.

use super::{DataFile, DatabaseId, FileRole};
use crate::{
    fault::BoxError,
    storage::{Stamp, exists, matcher, matching, pattern_of, resolve},
};
use serde::{Deserialize, Serialize};
use std::{
    collections::BTreeMap,
    ops::Bound,
    path::{Path, PathBuf},
};

/// The files that an instance's steps have touched, in the order of the steps, and the databases that they have read.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct DataRecord {
    files: BTreeMap<PathBuf, Vec<FileUse>>,
    databases: Vec<(String, DatabaseId)>,
}

/// What one step has done with a file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FileUse {
    /// The step's name in the history.
    pub step: String,
    /// The file, as it was then.
    pub file: DataFile,
}

/// The step's name without its prefix and key: `load` for `europe/load:2026`.
pub fn name_in_code(step: &str) -> &str {
    let without_key = step.split(':').next().unwrap_or(step);
    without_key.rsplit('/').next().unwrap_or(without_key)
}

impl DataRecord {
    /// Adds the files that a step has touched, after the files of the earlier steps.
    pub(crate) fn add(&mut self, step: &str, files: impl IntoIterator<Item = DataFile>) {
        for file in files {
            let uses = self.files.entry(file.path.clone()).or_default();
            uses.push(FileUse { step: step.to_owned(), file });
        }
    }

    pub(crate) fn add_database(&mut self, step: &str, database: &DatabaseId) {
        if self.database_like(database).is_none() {
            self.databases.push((step.to_owned(), database.clone()));
        }
    }

    /// The first step that has read a database with the same name in the program, and the identity of that database.
    pub(crate) fn database_like(&self, database: &DatabaseId) -> Option<&(String, DatabaseId)> {
        self.databases.iter().find(|(_, known)| known.named == database.named)
    }

    /// Every use of a file, by its path.
    pub fn uses(&self) -> impl Iterator<Item = &FileUse> {
        self.files.values().flatten()
    }

    pub(crate) fn uses_of(&self, path: &Path) -> &[FileUse] {
        self.files.get(path).map_or(&[], Vec::as_slice)
    }

    /// The files at this path, or in this folder.
    pub(crate) fn under<'r>(
        &'r self,
        path: &'r Path,
    ) -> impl Iterator<Item = (&'r PathBuf, &'r Vec<FileUse>)> {
        let from = self.files.range::<Path, _>((Bound::Included(path), Bound::Unbounded));
        from.take_while(move |(own, _)| own.starts_with(path))
    }

    /// The part of the record about the files that these texts name, either directly or through a folder.
    pub(crate) fn named_in<'t>(&self, texts: impl IntoIterator<Item = &'t str>) -> Self {
        let mut files = BTreeMap::new();
        let texts = texts.into_iter().filter(|_| !self.files.is_empty());
        for path in texts.filter_map(|text| resolve(text.as_ref()).ok()) {
            files.extend(self.under(&path).map(|(path, uses)| (path.clone(), uses.clone())));
        }
        Self { files, databases: self.databases.clone() }
    }

    /// Whether the file came from outside: the instance read it before any step had written it.
    pub(crate) fn is_input(&self, path: &Path) -> bool {
        self.uses_of(path).first().is_some_and(|first| first.file.role == FileRole::Read)
    }

    /// The contents that a step may find when it reads the file. An empty list allows any content.
    pub(crate) fn to_read(&self, path: &Path, step: &str) -> Vec<&FileUse> {
        let uses = self.uses_of(path);
        let since = match uses.iter().rposition(|used| used.file.role != FileRole::Read) {
            // A move never replaces a file, so another instance's file cannot have taken this file's place.
            Some(written)
                if matches!(uses[written].file.role, FileRole::MovedHere | FileRole::MovedAway) =>
            {
                &uses[written + 1..]
            }
            Some(written) => return uses[written..].iter().collect(),
            None => uses,
        };
        // A loop may write new content to the same path in each iteration.
        let is_loop = since.iter().any(|used| name_in_code(&used.step) == name_in_code(step));
        since.iter().filter(|_| !is_loop).collect()
    }

    /// The contents that the file may have when a step moves it. An empty list allows any content.
    pub(crate) fn to_move(&self, path: &Path) -> Vec<&FileUse> {
        let uses = self.uses_of(path);
        let away = uses.iter().rposition(|used| used.file.role == FileRole::MovedAway);
        let uses = &uses[away.map_or(0, |away| away + 1)..];
        let published = uses.iter().rposition(|used| used.file.role == FileRole::Published);
        // A new delivery may have arrived while a tasklet ran, so an input is moved only with content that was read.
        let is_ours = |used: &&FileUse| published.is_some() || used.file.role != FileRole::Changed;
        let known = uses[published.unwrap_or(0)..].iter().filter(is_ours);
        // A file that was only moved here may have been repaired since, and no step has relied on it.
        known.filter(|used| used.file.role != FileRole::MovedHere).collect()
    }

    /// A file that is missing from a pattern's matches or new among them, compared with what earlier steps have
    /// published or listed. It is returned with the name of that earlier step.
    pub(crate) fn change_in_listing(
        &self,
        path: &Path,
        step: &str,
    ) -> Result<Option<(PathBuf, &str)>, BoxError> {
        let Some(pattern) = pattern_of(path) else { return Ok(None) };
        let (matches, listers) = (matcher(&pattern)?, self.uses_of(path));
        // A loop may list the same pattern in each iteration, and find other files.
        let is_loop = listers.iter().any(|used| name_in_code(&used.step) == name_in_code(step));
        let (mut lister, mut gone) = (listers.last().filter(|_| !is_loop), None);
        for (path, uses) in self.files.iter().filter(|(own, _)| matches(own) && *own != path) {
            let Some(last) = uses.last() else { continue };
            let published = uses.iter().rfind(|used| used.file.role == FileRole::Published);
            match last.file.role {
                // The instance has moved a matching file away, so new files are allowed.
                FileRole::MovedAway => lister = None,
                _ if exists(path)? => {}
                FileRole::Read if is_loop => {}
                _ => {
                    gone = gone.or(published.or(listers.last()).map(|by| (path.clone(), &*by.step)))
                }
            }
        }
        let Some(lister) = lister.filter(|_| gone.is_none()) else { return Ok(gone) };
        let mut listed = matching(&pattern)?.into_iter().filter_map(|path| resolve(&path).ok());
        Ok(listed.find(|path| !self.files.contains_key(path)).map(|path| (path, &*lister.step)))
    }

    /// Whether a file that this step has published was read afterwards.
    pub(crate) fn has_read_output_of(&self, step: &str) -> bool {
        self.files.values().any(|uses| {
            let mut since = uses
                .iter()
                .skip_while(|used| used.step != step || used.file.role != FileRole::Published);
            since.any(|used| used.file.role == FileRole::Read)
        })
    }

    /// Whether `now` has a content that the instance has had at this path.
    pub(crate) fn knows(&self, path: &Path, now: &DataFile) -> bool {
        self.uses_of(path).iter().any(|used| used.file.is_like(now))
    }

    /// The input files whose content has changed, and the new files that a listed pattern matches.
    /// A file that is gone does not count.
    pub(crate) fn new_input(&self) -> Result<Vec<PathBuf>, BoxError> {
        let mut new = Vec::new();
        for (path, uses) in &self.files {
            if let Some(pattern) =
                pattern_of(path).filter(|_| uses[0].file.role == FileRole::Listed)
            {
                let listed = matching(&pattern)?.into_iter().filter_map(|path| resolve(&path).ok());
                new.extend(listed.filter(|path| !self.files.contains_key(path)));
            } else if self.is_input(path) && self.has_other_content(path)? {
                new.push(path.clone());
            }
        }
        Ok(new)
    }

    /// Whether a file is at the path, with a content that the instance has never had there.
    pub(crate) fn has_other_content(&self, path: &Path) -> Result<bool, BoxError> {
        let Some(Stamp { length, .. }) = Stamp::at(path)? else { return Ok(false) };
        if self.uses_of(path).iter().all(|used| used.file.stamp.length != length) {
            return Ok(true);
        }
        Ok(DataFile::at(path, FileRole::Read)?.is_some_and(|now| !self.knows(path, &now)))
    }

    /// The same record without the files that the instance has made itself.
    pub(crate) fn inputs(mut self) -> Self {
        self.files.retain(|_, uses| matches!(uses[0].file.role, FileRole::Read | FileRole::Listed));
        Self { databases: Vec::new(), ..self }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.files.is_empty()
    }
}
