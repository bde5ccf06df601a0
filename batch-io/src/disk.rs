//! Names and folders that survive a power cut.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

/// The name that a file has until it is whole.
pub fn part_of(path: &Path) -> PathBuf {
    path.with_added_extension("part")
}

/// Creates the folders that a file is in, each so that it survives a power cut.
pub fn create_folder_of(path: &Path) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let missing: Vec<_> = path.ancestors().skip(1).take_while(|folder| !folder.exists()).collect();
    fs::create_dir_all(path.with_file_name(""))?;
    missing.into_iter().try_for_each(sync_folder_of)
}

/// Makes a file's name survive a power cut. Only Unix has a way to, and needs it.
pub fn sync_folder_of(path: &Path) -> io::Result<()> {
    if cfg!(unix) {
        File::open(std::path::absolute(path)?.with_file_name(""))?.sync_all()?;
    }
    Ok(())
}

/// Returns whether there was such a file.
pub fn remove_if_there(path: &Path) -> io::Result<bool> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        removed => removed.map(|()| true),
    }
}

pub fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|own| own.eq_ignore_ascii_case(extension))
}
