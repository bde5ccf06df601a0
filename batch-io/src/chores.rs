//! Ready-made tasklets for files and programs. To use one twice in a job, give each a `.key(..)`.

use crate::{
    disk::{create_folder_of, part_of, sync_folder_of},
    error::{cannot, shown},
};
use batch_core::{BoxError, Context, Resources, StepHead, Tasklet, WriteCount, store::Digest};
use std::{
    fs::{self, File},
    io,
    path::Path,
    process::{Command, Stdio},
    time::Duration,
};

/// What the function of a ready-made tasklet is.
pub trait Chore<T>: AsyncFnOnce(&Resources, &Context<'_>) -> Result<T, BoxError> {}

impl<F: AsyncFnOnce(&Resources, &Context<'_>) -> Result<T, BoxError>, T> Chore<T> for F {}

/// Runs a program, and fails unless that succeeds. Its output goes to standard error.
///
/// Only the program's name is recorded, since its arguments may hold secrets.
pub fn run_program(mut command: Command) -> Tasklet<impl Chore<()>, ()> {
    let program = command.get_program().to_string_lossy().into_owned();
    Tasklet::new(
        StepHead::new("run-program").argument("program", &program),
        async move |_: &Resources, _: &Context<'_>| {
            let run = move || command.stdin(Stdio::null()).stdout(io::stderr()).status();
            match tokio::task::spawn_blocking(run)
                .await?
                .map_err(|error| cannot("run", program.as_ref(), error))?
            {
                status if status.success() => Ok(()),
                status => Err(format!("{program} ended with {status}").into()),
            }
        },
    )
}

/// Moves a file, also to another disk, and creates the folder that it goes to.
///
/// It is safe to repeat, and never replaces a file with other content.
pub fn move_file(from: &Path, to: &Path) -> Tasklet<impl Chore<()> + use<>, ()> {
    let (from, to) = (from.to_owned(), to.to_owned());
    let head = StepHead::new("move-file").argument("from", &from).argument("to", &to);
    Tasklet::new(head, async move |_: &Resources, _: &Context<'_>| {
        relocate(&from, &to)
            .map_err(|error| cannot(&format!("move {} to", shown(&from)), &to, error))
    })
}

fn relocate(from: &Path, to: &Path) -> io::Result<()> {
    if to.try_exists()? && (!from.try_exists()? || same_file::is_same_file(from, to)?) {
        return Ok(());
    }
    if to.try_exists()? {
        // A copy to another disk was interrupted just before the original was removed.
        return if Digest::of_file(from)? == Digest::of_file(to)? {
            fs::remove_file(from)
        } else {
            Err(io::Error::other("another file is there"))
        };
    }
    create_folder_of(to)?;
    match fs::rename(from, to) {
        Err(error) if error.kind() == io::ErrorKind::CrossesDevices => {
            let part = part_of(to);
            fs::copy(from, &part)?;
            File::open(&part)?.sync_all()?;
            fs::rename(&part, to)?;
            sync_folder_of(to)?;
            fs::remove_file(from)
        }
        renamed => renamed.and_then(|()| sync_folder_of(to)),
    }
}

/// Deletes the files in `folder` whose names match `pattern`, such as `*.csv`, and that have not
/// changed for `age`. It returns how many, and leaves subfolders alone.
pub fn delete_old_files(
    folder: &Path,
    pattern: &str,
    age: Duration,
) -> Tasklet<impl Chore<u64> + use<>, u64> {
    let (folder, pattern) = (folder.to_owned(), pattern.to_owned());
    let head =
        StepHead::new("delete-old-files").argument("folder", &folder).argument("pattern", &pattern);
    Tasklet::new(head, async move |_: &Resources, context: &Context<'_>| {
        let (pattern, mut deleted) = (glob::Pattern::new(&pattern)?, 0);
        for entry in fs::read_dir(&folder).map_err(|error| cannot("list", &folder, error))? {
            let entry = entry?;
            let is_old = |metadata: fs::Metadata| {
                metadata.is_file()
                    && metadata
                        .modified()
                        .is_ok_and(|time| time.elapsed().is_ok_and(|idle| idle >= age))
            };
            if pattern.matches(&entry.file_name().to_string_lossy())
                && entry.metadata().is_ok_and(is_old)
            {
                fs::remove_file(entry.path())
                    .map_err(|error| cannot("delete", &entry.path(), error))?;
                deleted += 1;
            }
        }
        context.get::<WriteCount>()?.add(deleted);
        Ok(deleted)
    })
}
