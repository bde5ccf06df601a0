//! A tasklet that moves a file, after checking that it is the file which the job instance has read or published.

use crate::{
    Chore,
    error::{cannot, shown},
    file_names::part_of,
};
use batch_core::{
    BoxError, Context, Resources, StepHead, Tasklet,
    storage::{self, Stamp, exists, scheme_of},
    store::{DataFile, Digest, FileRole},
};
use std::{io, path::Path};

/// Moves a file, even to another disk, and creates the destination's folder.
///
/// The move is safe to repeat, and never replaces a file that has different content. If an earlier step has read or
/// published the file, a different file with the same name is not moved.
pub fn move_file(from: &Path, to: &Path) -> Tasklet<impl Chore<()> + use<>, ()> {
    let (from, to) = (from.to_owned(), to.to_owned());
    let head = StepHead::new("move-file").argument("from", &from).argument("to", &to);
    Tasklet::new(head, async move |_: &Resources, context: &Context<'_>| {
        move_own(&from, &to, context)
    })
}

fn move_own(from: &Path, to: &Path, context: &Context<'_>) -> Result<(), BoxError> {
    let failed =
        |cause: &dyn std::fmt::Display| cannot(&format!("move {} to", shown(from)), to, cause);
    let known = context.known_contents(from);
    let is_known = |file: &DataFile| known.iter().any(|own| own.is_like(file));
    let (source, target) =
        (DataFile::at(from, FileRole::Read)?, DataFile::at(to, FileRole::MovedHere)?);
    let moved = match (source, target) {
        // The file was already moved before a crash. Any file that now has the old name arrived later.
        (source, Some(target))
            if is_known(&target)
                && source
                    .as_ref()
                    .is_none_or(|source| !is_known(source) && context.was_interrupted()) =>
        {
            target
        }
        (Some(source), _) if !context.may_move(&source)? => {
            tracing::warn!("{} is not this instance's, so it stays where it is", shown(from));
            return Ok(());
        }
        (Some(source), _) if Stamp::at(from)? != Some(source.stamp) => {
            return Err(failed(&"it is being written"));
        }
        (Some(source), _) => {
            relocate(from, to).map_err(|error| failed(&error))?;
            source
        }
        (None, _)
            if known.iter().any(|own| own.role == FileRole::Published)
                && !context.was_interrupted() =>
        {
            return Err(failed(&"it is gone; put it back, or redo the step that wrote it"));
        }
        (None, _) if !known.is_empty() => {
            tracing::warn!("{} is gone, so there is nothing to move", shown(from));
            return Ok(());
        }
        (None, Some(target)) => target,
        // The source is a folder, or does not exist.
        (None, None) => return relocate(from, to).map_err(|error| failed(&error)),
    };
    let read = known.is_empty().then_some((from, FileRole::Read));
    for (path, role) in
        read.into_iter().chain([(from, FileRole::MovedAway), (to, FileRole::MovedHere)])
    {
        let file = DataFile::new(path, role, moved.stamp);
        file.into_iter()
            .for_each(|file| context.record_file(DataFile { hash: moved.hash.clone(), ..file }));
    }
    Ok(())
}

fn relocate(from: &Path, to: &Path) -> io::Result<()> {
    let (source, target) = (storage::of(from)?, storage::of(to)?);
    let is_one_storage = scheme_of(from) == scheme_of(to);
    if exists(to)? {
        if !exists(from)? || (is_one_storage && source.is_same_file(from, to)?) {
            return Ok(());
        }
        // If both files are equal, a copy to another disk was interrupted just before the original was removed.
        return if Digest::of_file(from)? == Digest::of_file(to)? {
            source.remove(from)
        } else {
            Err(io::Error::other("another file is there; remove or rename that one"))
        };
    }
    target.create_folder_of(to)?;
    if is_one_storage {
        match source.rename(from, to) {
            Err(error) if error.kind() == io::ErrorKind::CrossesDevices => {}
            renamed => return renamed.and_then(|()| target.sync_folder_of(to)),
        }
    }
    let (original, part) = (source.read(from)?, part_of(to));
    let mut copy = target.write(&part, from)?;
    copy.cut_back(0)?;
    io::copy(&mut io::BufReader::with_capacity(1 << 17, original), &mut copy)?;
    copy.sync()?;
    target.rename(&part, to)?;
    target.sync_folder_of(to)?;
    source.remove(from)
}
