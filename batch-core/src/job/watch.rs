//! Finds out which of the instance's files a tasklet has rewritten, so that later steps take them as its own.

use super::{Shared, StepRun};
use crate::{
    BoxError, locked,
    passwords::texts_in,
    store::{DataFile, FileRole, Stamp},
};
use chrono::{DateTime, Utc};
use std::{collections::BTreeSet, path::PathBuf};

/// How many of the newest executions are asked whether a changed file is theirs.
const NEIGHBOURS: u32 = 50;

pub struct Watch {
    files: Vec<(PathBuf, Option<Stamp>)>,
    since: DateTime<Utc>,
}

impl Watch {
    /// Watches the files that the tasklet's arguments name, or all of them.
    pub fn before(step: &StepRun, watches_all: bool) -> Result<Self, BoxError> {
        let data = &step.shared().data;
        let record = match locked(&data.so_far) {
            so_far if watches_all => so_far.clone(),
            so_far => so_far.named_in(texts_in(&step.entry.arguments)),
        };
        let mut files = Vec::new();
        for path in record.uses().map(|used| &used.file.path).collect::<BTreeSet<_>>() {
            let stamp = Stamp::at(path);
            // What a tasklet makes of another instance's output does not become this one's.
            let is_ours = record.is_input(path)
                || record.uses_of(path).iter().any(|used| Some(used.file.stamp) == stamp)
                || DataFile::at(path, FileRole::Read)?
                    .is_none_or(|now| record.knows(path, &now) || data.is_accepted(&now));
            files.extend(is_ours.then(|| (path.clone(), stamp)));
        }
        Ok(Self { files, since: Utc::now() })
    }

    pub async fn changed_files(&self, shared: &Shared) -> Result<Vec<DataFile>, BoxError> {
        let mut changed = Vec::new();
        for (path, _) in self.files.iter().filter(|(path, before)| Stamp::at(path) != *before) {
            changed.extend(DataFile::at(path, FileRole::Changed)?);
        }
        if changed.is_empty() {
            return Ok(changed);
        }
        let launcher = &shared.launcher;
        for other in launcher.repository.executions(None, 0, NEIGHBOURS).await? {
            if other.instance.id != shared.execution.instance.id
                && other.ended.is_none_or(|ended| ended >= self.since)
            {
                let report = launcher.report(other).await?;
                let theirs = report.steps.iter().flat_map(|step| &step.checkpoint.files);
                for published in theirs.filter(|file| file.role == FileRole::Published) {
                    changed.retain(|own| own.path != published.path || !own.is_like(published));
                }
            }
        }
        Ok(changed)
    }
}
