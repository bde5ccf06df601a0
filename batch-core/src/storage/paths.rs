//! Finds the storage that a path is in.

use super::{Entry, InputFile, Stamp, Storage, local};
use crate::fault::Fatal;
use std::{
    io,
    path::{Path, PathBuf},
};

/// Registers a storage for the paths that start with `name://`, through `inventory::submit!`.
pub struct Scheme {
    /// The scheme's name, such as `s3`.
    pub name: &'static str,
    /// The storage. Its methods are given whole paths, including the scheme.
    pub storage: &'static dyn Storage,
}

inventory::collect!(Scheme);

/// The scheme that a path starts with. A single letter is a Windows drive, not a scheme.
pub fn scheme_of(path: &Path) -> Option<&str> {
    let (scheme, _) = path.to_str()?.split_once("://")?;
    (scheme.len() > 1 && scheme.bytes().all(|byte| byte.is_ascii_alphanumeric())).then_some(scheme)
}

/// The storage that a path is in.
pub fn of(path: &Path) -> io::Result<&'static dyn Storage> {
    let Some(name) = scheme_of(path) else { return Ok(&local::Local) };
    let scheme = inventory::iter::<Scheme>().find(|scheme| scheme.name == name);
    scheme.map(|scheme| scheme.storage).ok_or_else(|| {
        io::Error::other(format!("this program has no storage for {name}://; give a local path"))
    })
}

/// As [`Storage::entry`].
pub fn entry(path: &Path) -> io::Result<Option<Entry>> {
    of(path)?.entry(path)
}

/// Whether anything exists at this path. If the storage cannot tell, the result is an error, since `false` could be
/// taken to mean that the file was collected.
pub fn exists(path: &Path) -> io::Result<bool> {
    Ok(entry(path)?.is_some())
}

/// As [`Storage::read`].
pub fn read(path: &Path) -> io::Result<InputFile> {
    of(path)?.read(path)
}

/// As [`Storage::resolve`]. `-`, for standard input, stays as it is.
pub fn resolve(path: &Path) -> io::Result<PathBuf> {
    if path == "-" { Ok(path.to_owned()) } else { of(path)?.resolve(path) }
}

/// One normalized path for each file, also when the file is named through a link.
pub fn canonical(path: &Path) -> io::Result<PathBuf> {
    resolve(&of(path)?.follow_link(path))
}

/// The path in a form that does not depend on the current folder.
pub fn absolute(path: &Path) -> io::Result<PathBuf> {
    if scheme_of(path).is_some() { Ok(path.to_owned()) } else { std::path::absolute(path) }
}

/// The path as messages show it: relative to the current folder, if it is inside that folder.
pub fn shown(path: &Path) -> String {
    let here = std::env::current_dir().unwrap_or_default();
    path.strip_prefix(here).unwrap_or(path).display().to_string()
}

impl Stamp {
    /// `None` unless there is a plain file at the path. Fails if the storage cannot tell.
    pub fn at(path: &Path) -> Result<Option<Self>, Fatal> {
        match entry(path) {
            Ok(Some(Entry::File(stamp))) => Ok(Some(stamp)),
            Ok(_) => Ok(None),
            Err(error) => Err(Fatal(format!("cannot open {}: {error}", shown(path)))),
        }
    }
}
