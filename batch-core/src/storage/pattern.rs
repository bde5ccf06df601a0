//! The files that a path with `*` or `?` stands for.

use super::{MATCHING, absolute, canonical, exists, of};
use crate::fault::BoxError;
use std::{
    collections::HashSet,
    path::{Path, PathBuf},
};

/// The path as a glob pattern, if it has `*` or `?` and no file has that exact name. Brackets match literally.
pub fn pattern_of(path: &Path) -> Option<String> {
    let text = absolute(path).ok()?.into_os_string().into_string().ok()?;
    let is_pattern = path.to_str()?.contains(['*', '?']) && !exists(path).unwrap_or(false);
    is_pattern.then(|| text.replace('[', "[[]"))
}

/// The matching files in the order of their names, without unfinished `.part` files.
pub fn matching(pattern: &str) -> Result<Vec<PathBuf>, BoxError> {
    let (mut paths, mut files) = (of(pattern.as_ref())?.list(pattern)?, HashSet::new());
    paths.retain(|path| {
        // A link gives one file two names, and only the first name is kept.
        let is_new = canonical(path).map_or(true, |file| files.insert(file));
        is_new && !path.extension().is_some_and(|end| end.eq_ignore_ascii_case("part"))
    });
    Ok(paths)
}

/// Tells whether the pattern would match a path, if a file were there.
pub fn matcher(pattern: &str) -> Result<impl Fn(&Path) -> bool + use<>, BoxError> {
    let pattern = glob::Pattern::new(pattern)?;
    Ok(move |path: &Path| pattern.matches_path_with(path, MATCHING))
}
