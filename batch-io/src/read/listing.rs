//! The files that a pattern matched at the first run.

use crate::{
    disk::has_extension,
    error::{cannot, shown},
};
use batch_core::{
    BoxError, Context, Partitioner, Position,
    fault::Refusal,
    store::{Digest, ExportFormat},
};
use glob::{MatchOptions, Pattern};
use serde::{Deserialize, Serialize};
use std::{
    collections::HashSet,
    path::{Path, PathBuf},
    sync::Arc,
};

const MATCHING: MatchOptions = MatchOptions {
    case_sensitive: true,
    require_literal_separator: true,
    require_literal_leading_dot: true,
};

/// The pattern, if the path has `*` or `?` and is no file's name. Brackets stand for themselves.
pub fn pattern_of(path: &Path) -> Option<String> {
    let text = std::path::absolute(path).ok()?.into_os_string().into_string().ok()?;
    let is_pattern = path.to_str()?.contains(['*', '?']) && !path.exists();
    is_pattern.then(|| text.replace('[', "[[]"))
}

/// The files that a reader of some path reads, or would read if they were there.
pub struct Covered {
    pattern: Option<Pattern>,
    files: HashSet<PathBuf>,
}

impl Covered {
    pub fn by(input: &Path) -> Self {
        let pattern = pattern_of(input);
        let matches = pattern
            .iter()
            .flat_map(|pattern| glob::glob_with(pattern, MATCHING))
            .flatten()
            .flatten();
        let files =
            matches.chain([input.to_owned()]).filter_map(|path| path.canonicalize().ok()).collect();
        Self { pattern: pattern.and_then(|pattern| Pattern::new(&pattern).ok()), files }
    }

    pub fn has(&self, path: &Path) -> bool {
        let named = self.pattern.as_ref().zip(std::path::absolute(path).ok());
        named.is_some_and(|(pattern, path)| pattern.matches_path_with(&path, MATCHING))
            || path.canonicalize().is_ok_and(|path| self.files.contains(&path))
    }
}

fn matching(input: &Path, pattern: &str) -> Result<Vec<PathBuf>, BoxError> {
    let (mut paths, mut files) = (Vec::new(), HashSet::new());
    for path in glob::glob_with(pattern, MATCHING).map_err(|error| cannot("list", input, error))? {
        let path = path.map_err(|error| cannot("list", input, error))?;
        // Through a link, one file has two names.
        let is_new = path.canonicalize().map_or(true, |file| files.insert(file));
        if is_new && !path.is_dir() && !has_extension(&path, "part") {
            paths.push(path);
        }
    }
    if paths.is_empty() {
        return Err(cannot("read", input, "no file matches"));
    }
    Ok(paths)
}

/// The partitioner that [`files`] returns.
#[must_use]
pub struct Files(PathBuf);

/// A partition for each file that a pattern with `*` or `?` matches. It is an error if none does.
pub fn files(pattern: impl AsRef<Path>) -> Files {
    Files(pattern.as_ref().to_owned())
}

impl Partitioner for Files {
    type Key = PathBuf;

    async fn keys(self, _: &Context<'_>) -> Result<Vec<PathBuf>, BoxError> {
        pattern_of(&self.0)
            .map_or_else(|| Ok(vec![self.0.clone()]), |pattern| matching(&self.0, &pattern))
    }

    fn repeats(own: &[PathBuf], other: &[PathBuf]) -> bool {
        let size =
            |path: &&PathBuf| path.metadata().ok().map(|file| file.len()).filter(|size| *size > 0);
        let hashes = |paths: &[PathBuf], rivals: &[PathBuf]| -> HashSet<String> {
            let sizes: HashSet<_> = rivals.iter().filter_map(|path| size(&path)).collect();
            paths
                .iter()
                .filter(|path| size(path).is_some_and(|size| sizes.contains(&size)))
                .flat_map(Digest::of_file)
                .collect()
        };
        !hashes(own, other).is_disjoint(&hashes(other, own))
    }
}

/// How far a reader has come through its files. The list itself is stored once.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Finished {
    list: String,
    files: usize,
    /// A hash of their hashes.
    hash: String,
    /// The end of the first that had records, by which another instance knows them.
    pub first: Option<Position>,
    export: Option<ExportFormat>,
    /// Their headers differ, so one table cannot hold their rejects.
    are_mixed: bool,
}

pub struct Listing {
    pub paths: Vec<PathBuf>,
    /// The bytes before each file, and those of all.
    offsets: Vec<u64>,
    pub finished: Finished,
    /// The current file's.
    pub name: Arc<str>,
}

impl Listing {
    pub async fn make(
        input: &Path,
        pattern: &str,
        context: &Context<'_>,
    ) -> Result<Self, BoxError> {
        let paths = matching(input, pattern)?;
        let list = context.shelve(&paths).await?;
        Ok(Self::at(paths, Finished { list, ..Finished::default() }))
    }

    /// Verifies the files that have been read whole.
    pub async fn resume(finished: Finished, context: &Context<'_>) -> Result<Self, BoxError> {
        let paths: Vec<PathBuf> = context.unshelve(&finished.list).await?;
        let read = paths.get(..finished.files).unwrap_or(&paths);
        let mut hash = String::new();
        for path in read {
            let gone = |error| {
                Refusal(format!(
                    "{} was read in an earlier run, and cannot be verified: {error}",
                    shown(path)
                ))
            };
            hash = chained(&hash, &Digest::of_file(path).map_err(gone)?);
        }
        let latest =
            read.iter().max_by_key(|path| path.metadata().and_then(|file| file.modified()).ok());
        if let Some(path) = latest.filter(|_| hash != finished.hash) {
            let problem =
                format!("a file that is already committed has changed, probably {}", shown(path));
            return Err(Refusal(problem).into());
        }
        Ok(Self::at(paths, finished))
    }

    fn at(paths: Vec<PathBuf>, finished: Finished) -> Self {
        let mut offsets = vec![0];
        for (index, path) in paths.iter().enumerate() {
            offsets.push(offsets[index] + path.metadata().map_or(0, |file| file.len()));
        }
        let name = paths.get(finished.files).map(|path| shown(path)).unwrap_or_default().into();
        Self { paths, offsets, finished, name }
    }

    /// `None` after the last.
    pub fn current(&self) -> Option<&Path> {
        Some(self.paths.get(self.finished.files)?)
    }

    pub fn finish_current(&mut self, hash: &str, export: Option<ExportFormat>) {
        self.finished.are_mixed = self.export_format(export.clone()).is_none();
        self.finished.export = export;
        self.finished.hash = chained(&self.finished.hash, hash);
        self.finished.files += 1;
        self.name = self.current().map(shown).unwrap_or_default().into();
    }

    /// The format that fits the rejects of all files so far, given the current file's.
    pub fn export_format(&self, current: Option<ExportFormat>) -> Option<ExportFormat> {
        let Finished { export, are_mixed, .. } = &self.finished;
        let differs = export.is_some() && current.is_some() && *export != current;
        current.or_else(|| export.clone()).filter(|_| !are_mixed && !differs)
    }

    pub fn progress(&self, of_current: f64) -> Option<f64> {
        let [start, end] = *self.offsets.get(self.finished.files..)?.first_chunk()?;
        let all = self.offsets.last().filter(|all| **all > 0)?;
        Some((start as f64 + (end - start) as f64 * of_current) / *all as f64)
    }
}

fn chained(earlier: &str, hash: &str) -> String {
    Digest::of(format!("{earlier}{hash}").as_bytes())
}
