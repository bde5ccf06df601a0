//! The list of files that a pattern matched in the first run, and a reader's progress through that list.

use crate::error::{cannot, shown};
use batch_core::{
    BoxError, Context, Partitioner, Position,
    fault::Refusal,
    storage::{self, MATCHING, Stamp, canonical, pattern_of, resolve},
    store::{DataFile, Digest, ExportFormat, FileRole},
};
use glob::Pattern;
use serde::{Deserialize, Serialize};
use std::{
    collections::{HashMap, HashSet},
    path::{Path, PathBuf},
    sync::Arc,
};

/// The files that an input path or pattern refers to, including files that do not exist yet.
pub struct Covered {
    pattern: Option<Pattern>,
    files: HashSet<PathBuf>,
}

impl Covered {
    pub fn by(input: &Path) -> Self {
        let pattern = pattern_of(input);
        let matches = pattern.iter().flat_map(|pattern| storage::matching(pattern)).flatten();
        let files = matches.chain([input.to_owned()]).flat_map(|path| canonical(&path)).collect();
        Self { pattern: pattern.and_then(|pattern| Pattern::new(&pattern).ok()), files }
    }

    pub fn has(&self, path: &Path) -> bool {
        let named = self.pattern.as_ref().zip(storage::absolute(path).ok());
        named.is_some_and(|(pattern, path)| pattern.matches_path_with(&path, MATCHING))
            || canonical(path).is_ok_and(|path| self.files.contains(&path))
    }
}

fn matching(input: &Path, pattern: &str) -> Result<Vec<PathBuf>, BoxError> {
    let paths = storage::matching(pattern).map_err(|error| cannot("list", input, error))?;
    if paths.is_empty() {
        return Err(cannot("read", input, "no file matches"));
    }
    Ok(paths)
}

/// The partitioner that [`files`] returns.
#[must_use]
pub struct Files(PathBuf);

/// Makes a partition for each file that a pattern with `*` or `?` matches. It is an error if no file matches.
pub fn files(pattern: impl AsRef<Path>) -> Files {
    Files(pattern.as_ref().to_owned())
}

/// A file's length, or 0 if it is unknown. Whoever reads the file reports the cause.
fn length_of(path: &Path) -> u64 {
    Stamp::at(path).ok().flatten().map_or(0, |file| file.length)
}

impl Partitioner for Files {
    type Key = PathBuf;

    async fn keys(self, context: &Context<'_>) -> Result<Vec<PathBuf>, BoxError> {
        let Some(pattern) = pattern_of(&self.0) else { return Ok(vec![self.0]) };
        let paths = matching(&self.0, &pattern)?;
        // Record the files, so that a completed instance can tell them from files that arrive later.
        let mut listed = Vec::new();
        for path in &paths {
            listed.extend(
                Stamp::at(path)?.and_then(|stamp| DataFile::new(path, FileRole::Read, stamp)),
            );
        }
        listed.extend(DataFile::new(&self.0, FileRole::Listed, Stamp::default()));
        listed.into_iter().for_each(|file| context.record_file(file));
        Ok(paths)
    }

    fn repeats(own: &[PathBuf], other: &[PathBuf]) -> bool {
        let size = |path: &&PathBuf| Some(length_of(path)).filter(|size| *size > 0);
        let hashes = |paths: &[PathBuf], others: &[PathBuf]| -> HashSet<String> {
            let sizes: HashSet<_> = others.iter().filter_map(|path| size(&path)).collect();
            paths
                .iter()
                .filter(|path| size(path).is_some_and(|size| sizes.contains(&size)))
                .flat_map(Digest::of_file)
                .collect()
        };
        !hashes(own, other).is_disjoint(&hashes(other, own))
    }
}

/// A reader's progress through its files. The list of files is stored once, and `list` is its key.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Finished {
    list: String,
    files: usize,
    /// A hash of the finished files' hashes.
    hash: String,
    /// The end position of the first file that had records. Another instance uses it to recognize the same input.
    pub first: Option<Position>,
    export: Option<ExportFormat>,
    /// Whether the files have different headers, so that their rejects cannot be exported as one table.
    are_mixed: bool,
}

pub struct Listing {
    pub paths: Vec<PathBuf>,
    /// For each file, the total size of the files before it. The last entry is the size of all the files.
    offsets: Vec<u64>,
    pub finished: Finished,
    /// The current file's name, as messages show it.
    pub name: Arc<str>,
    /// The finished files that have not yet been reported to the step.
    pub unreported: Vec<DataFile>,
}

impl Listing {
    pub async fn make(
        input: &Path,
        pattern: &str,
        context: &Context<'_>,
    ) -> Result<Self, BoxError> {
        let paths = matching(input, pattern)?;
        let list = context.store_value(&paths).await?;
        Ok(Self::at(paths, Finished { list, ..Finished::default() }))
    }

    /// Verifies that the finished files are unchanged. A file that has since been removed does not count as changed.
    pub async fn resume(finished: Finished, context: &Context<'_>) -> Result<Self, BoxError> {
        let paths: Vec<PathBuf> = context.stored_value(&finished.list).await?;
        let recorded = context.files_read().iter().filter(|file| file.hash.is_some());
        let recorded: HashMap<_, _> = recorded.map(|file| (&file.path, file)).collect();
        let (mut hash, mut unreported) = (String::new(), Vec::new());
        for path in paths.get(..finished.files).unwrap_or(&paths) {
            let refuse = |problem: &str| Err(Refusal(format!("{} {problem}", shown(path))).into());
            let file = match (recorded.get(&resolve(path)?), DataFile::at(path, FileRole::Read)?) {
                (Some(then), Some(now)) if !then.is_like(&now) => {
                    return refuse("is already committed, and has changed");
                }
                (Some(then), _) => (*then).clone(),
                // A checkpoint of format version 1 has no hash for each file, only the combined hash.
                (None, Some(now)) => {
                    unreported.push(now.clone());
                    now
                }
                (None, None) => {
                    return refuse(
                        "was read in an earlier run, and is gone, so it cannot be verified",
                    );
                }
            };
            hash = chained(&hash, &file);
        }
        if hash != finished.hash {
            return Err(Refusal("a file that is already committed has changed".to_owned()).into());
        }
        Ok(Self { unreported, ..Self::at(paths, finished) })
    }

    fn at(paths: Vec<PathBuf>, finished: Finished) -> Self {
        let mut offsets = vec![0];
        for (index, path) in paths.iter().enumerate() {
            offsets.push(offsets[index] + length_of(path));
        }
        let name = paths.get(finished.files).map(|path| shown(path)).unwrap_or_default().into();
        Self { paths, offsets, finished, name, unreported: Vec::new() }
    }

    /// The file that is being read, or `None` after the last file.
    pub fn current(&self) -> Option<&Path> {
        Some(self.paths.get(self.finished.files)?)
    }

    pub fn finish_current(&mut self, file: DataFile, export: Option<ExportFormat>) {
        self.finished.are_mixed = self.export_format(export.clone()).is_none();
        self.finished.export = export;
        self.finished.hash = chained(&self.finished.hash, &file);
        self.unreported.push(file);
        self.finished.files += 1;
        self.name = self.current().map(shown).unwrap_or_default().into();
    }

    /// The export format that fits the rejects of all files so far. `current` is the current file's format.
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

fn chained(earlier: &str, file: &DataFile) -> String {
    Digest::of(format!("{earlier}{}", file.hash.as_deref().unwrap_or_default()).as_bytes())
}
