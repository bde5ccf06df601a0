//! Loads an instance's record of its data.

use super::Launcher;
use crate::{
    fault::BoxError,
    storage::shown,
    store::{
        Checkpoint, DataFile, DataRecord, Database, Failure, FileRole, FileUse, Instance,
        Milestone, Parameter, Remedy, StepRecord,
    },
};
use serde_json::Value;
use std::{
    collections::HashSet,
    path::{Path, PathBuf},
    sync::Arc,
};

/// The database that has a step's checkpoint, and so its rejects and the list of its files.
pub(super) async fn find_checkpoint(
    instance: &str,
    step: &StepRecord,
    databases: &[Arc<dyn Database>],
) -> Result<Option<(Arc<dyn Database>, Checkpoint)>, BoxError> {
    for database in databases {
        if database.has_checkpoints().await?
            && let Some(stored) = database.checkpoint(instance, &step.stored_as()).await?
        {
            return Ok(Some((database.clone(), stored)));
        }
    }
    Ok(None)
}

pub(super) async fn files_of(
    instance: &str,
    step: &StepRecord,
    databases: &[Arc<dyn Database>],
) -> Result<Vec<DataFile>, BoxError> {
    let mut files = step.checkpoint.files.clone();
    if step.checkpoint.file_pages > 0 {
        let elsewhere = || {
            format!(
                "the list of the files of {} is in the database that it wrote to; name that with --database-url",
                step.name
            )
        };
        let (checkpoint_database, _) =
            find_checkpoint(instance, step, databases).await?.ok_or_else(elsewhere)?;
        files =
            step.checkpoint.all_files(&*checkpoint_database, instance, &step.stored_as()).await?;
    }
    // A pattern is listed again for as long as nothing is committed.
    files.retain(|file| file.role != FileRole::Listed || step.checkpoint.has_work());
    Ok(files)
}

pub(super) async fn load(
    instance: &str,
    steps: impl IntoIterator<Item = &StepRecord>,
    databases: &[Arc<dyn Database>],
) -> Result<DataRecord, BoxError> {
    let mut record = DataRecord::default();
    for step in steps {
        record.add(&step.name, files_of(instance, step, databases).await?);
    }
    Ok(record)
}

impl Launcher {
    /// Every file that these steps of an instance have read, published or moved.
    pub async fn data_of(
        &self,
        instance: &Instance,
        steps: &[StepRecord],
    ) -> Result<DataRecord, BoxError> {
        load(&instance.uuid, steps, &self.databases()).await
    }

    /// Brings the records of interrupted steps up to date, since the history lags behind a process that was killed.
    pub(super) async fn with_checkpoints(
        &self,
        instance: &Instance,
        mut steps: Vec<StepRecord>,
    ) -> Result<Vec<StepRecord>, BoxError> {
        for step in steps.iter_mut().filter(|step| step.was_interrupted()) {
            // Only these databases are asked, since a database that the step does not write to may be unreachable.
            let mut databases = vec![self.repository.database(), self.database.clone()];
            databases.extend(
                step.writes_to.iter().filter_map(|name| self.named_databases.get(name)).cloned(),
            );
            if let Some((_, stored)) = find_checkpoint(&instance.uuid, step, &databases).await? {
                step.checkpoint = stored;
            }
        }
        Ok(steps)
    }

    /// Returns a refusal if a completed step wrote to a different database from the one that is configured under that
    /// name.
    pub(super) async fn work_elsewhere(
        &self,
        instance: &Instance,
        steps: &[StepRecord],
    ) -> Result<Option<Failure>, BoxError> {
        let mut asked = HashSet::new();
        for step in steps.iter().filter(|step| step.checkpoint.milestone == Milestone::Completed) {
            let Some(name) = step.writes_to.as_deref().filter(|name| asked.insert(*name)) else {
                continue;
            };
            let named = Some(name).filter(|name| !name.is_empty());
            if let Ok(database) = self.database_named(named)
                && find_checkpoint(&instance.uuid, step, std::slice::from_ref(database))
                    .await?
                    .is_none()
            {
                let cause = "it has completed, but its checkpoint is not in this database";
                let failure = Failure::new(cause).with_remedy(Remedy::OtherDatabase);
                return Ok(Some(Failure { step: Some(step.name.clone()), ..failure }));
            }
        }
        Ok(None)
    }
}

/// The pairs of strings that are at the same position in two JSON values and differ.
pub(super) fn changed_texts<'v>(before: &'v Value, now: &'v Value) -> Vec<(&'v str, &'v str)> {
    match (before, now) {
        (Value::String(before), Value::String(now)) if before != now => vec![(before, now)],
        (Value::Array(before), Value::Array(now)) => {
            before.iter().zip(now).flat_map(|(before, now)| changed_texts(before, now)).collect()
        }
        (Value::Object(before), Value::Object(now)) => {
            let pairs = before.iter().filter_map(|(name, before)| Some((before, now.get(name)?)));
            pairs.flat_map(|(before, now)| changed_texts(before, now)).collect()
        }
        _ => Vec::new(),
    }
}

/// The recorded files at or under `from`, with their paths changed to be under `to`.
///
/// An input that has been read to its end must have the same content at the new path.
/// Otherwise the new file would count as loaded without being read.
pub(super) fn relocated(
    record: &DataRecord,
    from: &Path,
    to: &Path,
) -> Result<Vec<DataFile>, Failure> {
    let mut files = Vec::new();
    for (path, uses) in record.under(from) {
        let new = to
            .components()
            .chain(path.components().skip(from.components().count()))
            .collect::<PathBuf>();
        let (Some(FileUse { step, .. }), Some(FileUse { file, .. })) = (uses.first(), uses.last())
        else {
            continue;
        };
        let refuse = |problem: String| {
            Err(Failure {
                step: Some(step.clone()),
                ..Failure::new(problem).with_remedy(Remedy::Refused)
            })
        };
        if file.role == FileRole::Listed {
            return refuse(format!(
                "it has listed {}, so {} would never be read",
                shown(path),
                shown(&new)
            ));
        }
        if record.is_input(path) && uses.iter().any(|used| used.file.hash.is_some()) {
            if !DataFile::at(&new, FileRole::Read)?.is_some_and(|now| record.knows(path, &now)) {
                return refuse(format!(
                    "it has read all of {}, and {} does not have that content, so it would never be read",
                    shown(path),
                    shown(&new)
                ));
            }
        } else if file.role == FileRole::Read {
            continue;
        }
        files.extend(uses.iter().map(|used| DataFile { path: new.clone(), ..used.file.clone() }));
    }
    Ok(files)
}

/// The old and the new value of each path parameter that has changed.
pub(super) fn changed_paths<'p>(
    before: &'p [Parameter],
    now: &'p [Parameter],
) -> Vec<(&'p Path, &'p Path)> {
    let pairs = now.iter().filter(|own| own.type_name == "PathBuf").filter_map(|own| {
        Some((&before.iter().find(|old| old.name == own.name)?.value, &own.value))
    });
    let texts = pairs.flat_map(|(old, new)| changed_texts(old, new));
    texts.map(|(old, new)| (Path::new(old), Path::new(new))).collect()
}
