//! Checks the files of a running execution against its instance's record of data.

use super::{Action, DataFile, DataRecord, Execution, Failure, FileRole, FileUse, Remedy};
use crate::{
    mutex::locked,
    storage::{Stamp, shown},
};
use std::{
    path::{Path, PathBuf},
    sync::Mutex,
};

/// The files whose content an operator has accepted with `--accept-file`.
pub(crate) fn accepted_files(execution: &Execution) -> impl Iterator<Item = &DataFile> {
    execution.overrides.iter().filter_map(|change| match &change.action {
        Action::AcceptFile(file) => Some(file),
        _ => None,
    })
}

/// The files that the earlier steps have touched, and an operator's overrides for files.
#[derive(Default)]
pub(crate) struct InstanceData {
    /// What the steps with an outcome have touched, in the order of the job's body.
    pub so_far: Mutex<DataRecord>,
    accepted: Vec<DataFile>,
    left: Vec<PathBuf>,
}

impl InstanceData {
    pub fn of(execution: &Execution) -> Self {
        let left = execution.overrides.iter().filter_map(|change| match &change.action {
            Action::LeaveFile(path) => Some(path.clone()),
            _ => None,
        });
        Self {
            so_far: Mutex::default(),
            accepted: accepted_files(execution).cloned().collect(),
            left: left.collect(),
        }
    }

    /// Whether an operator has excluded the file at this path from the instance with `--leave-file`.
    pub fn is_left(&self, path: &Path) -> bool {
        self.left.iter().any(|left| left == path)
    }

    pub fn is_accepted(&self, now: &DataFile) -> bool {
        self.accepted.iter().any(|file| file.path == now.path && file.is_like(now))
    }

    /// Refuses a file that a reader has opened, if its content differs from what earlier steps have published or read.
    pub fn check_read(&self, step: &str, opened: &DataFile) -> Result<(), Failure> {
        let known: Vec<_> =
            locked(&self.so_far).to_read(&opened.path, step).into_iter().cloned().collect();
        if known.is_empty() {
            return Ok(());
        }
        let hashed =
            if opened.hash.is_none() { DataFile::at(&opened.path, opened.role)? } else { None };
        self.check(hashed.as_ref().unwrap_or(opened), &known)
    }

    /// Refuses a pattern that has just been listed, unless it matches the files that the steps before have published or
    /// read.
    pub fn check_listed(&self, step: &str, pattern: &Path) -> Result<(), Failure> {
        let so_far = locked(&self.so_far);
        let Some((path, by)) = so_far.change_in_listing(pattern, step)? else { return Ok(()) };
        if DataFile::of_pattern(pattern)?.is_some_and(|now| self.is_accepted(&now)) {
            return Ok(());
        }
        let change =
            if Stamp::at(&path).is_ok_and(|file| file.is_some()) { "has come" } else { "has gone" };
        let cause = format!(
            "{} matches other files than {by} left there: {} {change}",
            shown(pattern),
            shown(&path)
        );
        Err(Failure::new(cause)
            .with_remedy(Remedy::ChangedListing { pattern: pattern.to_owned(), by: by.to_owned() }))
    }

    /// Refuses a file whose content matches none of the `known` contents, unless an operator has accepted it.
    pub fn check(&self, now: &DataFile, known: &[FileUse]) -> Result<(), Failure> {
        match known.first() {
            Some(first)
                if !self.is_accepted(now) && known.iter().all(|used| !used.file.is_like(now)) =>
            {
                Err(changed_file(first))
            }
            _ => Ok(()),
        }
    }
}

/// The refusal for a file that no longer holds what this step left or found in it.
pub(crate) fn changed_file(FileUse { step, file }: &FileUse) -> Failure {
    let path = file.path.clone();
    let (deed, remedy) = match file.role {
        FileRole::Read | FileRole::Listed => ("read", Remedy::ChangedInput(path)),
        _ => ("written", Remedy::ChangedOutput { path, by: step.clone() }),
    };
    Failure::new(format!("{} is not the file that {step} has {deed}", shown(&file.path)))
        .with_remedy(remedy)
}
