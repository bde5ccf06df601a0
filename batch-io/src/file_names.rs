//! Inspects and changes the extensions and suffixes of file names.

use std::path::{Path, PathBuf};

pub fn is_zstd(path: &Path) -> bool {
    has_extension(path, "zst") || has_extension(path, "zstd")
}

/// Removes a compression extension: `out.csv.gz` becomes `out.csv`.
pub fn uncompressed(path: &Path) -> PathBuf {
    if has_extension(path, "gz") || is_zstd(path) { path.with_extension("") } else { path.into() }
}

/// Inserts a suffix before the extensions: with `-7`, `out.csv.gz` becomes `out-7.csv.gz`.
pub fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let plain = uncompressed(path);
    let mut name = plain.file_stem().unwrap_or_default().to_owned();
    name.push(suffix);
    let extensions =
        plain.extension().into_iter().chain(path.extension().filter(|_| plain != path));
    extensions.fold(path.with_file_name(name), |path, next| path.with_added_extension(next))
}

/// The temporary name, ending in `.part`, that a file has until it is complete.
pub fn part_of(path: &Path) -> PathBuf {
    path.with_added_extension("part")
}

pub fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|own| own.eq_ignore_ascii_case(extension))
}
