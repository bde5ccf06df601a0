//! Checks what a step reads against the instance's record of data, and adds it to that record.

use super::overlap::PartialLoad;
use crate::{
    engine::Chunk,
    fault::BoxError,
    job::lock_guard::LockGuard,
    mutex::locked,
    pipeline::StepScope,
    store::{Checkpoint, DataFile, DataQuery, Digest, Failure, FileRole, Remedy},
};
use std::{path::PathBuf, sync::Arc};

/// How many records are sampled in order to recognise a repaired copy of a file.
const SAMPLED_RECORDS: usize = 4;

#[derive(Default)]
pub struct InputChecks {
    /// The file that was last checked against the instance's record.
    checked: Option<PathBuf>,
    /// Keeps other instances from starting on the same input meanwhile.
    pub lock: Option<Arc<LockGuard>>,
    /// The parts of inputs that other steps have committed without finishing.
    /// They are kept until the first chunk has been compared with them.
    pub loaded_parts: Vec<PartialLoad>,
}

impl InputChecks {
    /// Refuses the files that a reader has opened, unless they are what the earlier steps have left there.
    pub fn check_opened(
        &mut self,
        scope: &StepScope,
        files: &[DataFile],
        is_first_start: bool,
    ) -> Result<(), Failure> {
        for listed in files.iter().filter(|file| file.role == FileRole::Listed && is_first_start) {
            scope.data.check_listed(&scope.step, &listed.path)?;
        }
        self.checked = None;
        self.check_read(scope, files)
    }

    /// Refuses the files that a chunk was read from, unless they are what the earlier steps have left there.
    pub fn check_read(&mut self, scope: &StepScope, files: &[DataFile]) -> Result<(), Failure> {
        for file in files.iter().filter(|file| file.role == FileRole::Read) {
            if self.checked.as_ref() != Some(&file.path) {
                scope.data.check_read(&scope.step, file)?;
                self.checked = Some(file.path.clone());
            }
        }
        Ok(())
    }
}

/// Fails if a file that the chunk was read from has been written to since.
pub fn ensure_unwritten(chunk: &Chunk) -> Result<(), BoxError> {
    chunk
        .input
        .files
        .iter()
        .filter(|file| file.role == FileRole::Read)
        .try_for_each(DataFile::ensure_unwritten)
}

/// Records the step's query. A changed query is refused, since the output would mix the rows of two queries.
pub fn adopt_query(
    scope: &StepScope,
    now: DataQuery,
    progress: &mut Checkpoint,
) -> Result<(), Failure> {
    let own = progress.query.as_ref().filter(|_| progress.has_work());
    let change = own.and_then(|own| own.change_in(&now)).or_else(|| {
        let so_far = locked(&scope.data.so_far);
        let (step, database) = so_far.database_like(&now.database).filter(|_| own.is_none())?;
        (!database.is_still(&now.database))
            .then(|| format!("its query goes to another database than that of {step} did"))
    });
    if let Some(change) = change.filter(|_| !scope.accepts_changed_query) {
        return Err(Failure::new(change).with_remedy(Remedy::ChangedQuery));
    }
    progress.query = Some(now);
    Ok(())
}

/// Adds a written chunk's files to the checkpoint, and a sample of its records if they are the first.
pub fn record(chunk: &Chunk, written: &[usize], next: &mut Checkpoint) {
    if next.counts.written == 0 && !next.only_replaces {
        let sample = written.iter().step_by(written.len().div_ceil(SAMPLED_RECORDS).max(1));
        next.first_records = sample
            .filter_map(|&record| Some((chunk.number(record), hash_of(chunk, record)?)))
            .collect();
    }
    next.add_files(chunk.input.files.iter().cloned());
    if chunk.input.position.is_some() {
        next.export.clone_from(&chunk.input.export);
    }
}

/// A hash of a record from a file, ignoring trailing whitespace such as the line break.
/// `None` if the record is empty or not from a file.
pub fn hash_of(chunk: &Chunk, record: usize) -> Option<String> {
    let raw = chunk.records.raw(record);
    let raw = raw.trim_ascii_end();
    (!chunk.input.files.is_empty() && !raw.is_empty()).then(|| Digest::of(raw))
}
