//! The files that a path with `*` or `?` stands for.

use crate::fault::BoxError;
use glob::MatchOptions;
use std::{
    collections::HashSet,
    path::{Path, PathBuf},
};

/// Wildcards match neither a separator nor the dot that hides a file.
pub const MATCHING: MatchOptions = MatchOptions {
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

/// The matching files in the order of their names, without folders and unfinished `.part` files.
pub fn matching(pattern: &str) -> Result<Vec<PathBuf>, BoxError> {
    let (mut paths, mut files) = (Vec::new(), HashSet::new());
    for path in glob::glob_with(pattern, MATCHING)? {
        let path = path?;
        // Through a link, one file has two names.
        let is_new = path.canonicalize().map_or(true, |file| files.insert(file));
        let is_part = path.extension().is_some_and(|end| end.eq_ignore_ascii_case("part"));
        if is_new && !path.is_dir() && !is_part {
            paths.push(path);
        }
    }
    Ok(paths)
}

/// Tells whether the pattern would match a path, if a file were there.
pub(crate) fn matcher(pattern: &str) -> Result<impl Fn(&Path) -> bool + use<>, BoxError> {
    let pattern = glob::Pattern::new(pattern)?;
    Ok(move |path: &Path| pattern.matches_path_with(path, MATCHING))
}
