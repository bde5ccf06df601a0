//! Finds out which of the instance's files a tasklet has rewritten, so that later steps accept the new content.

use super::{Shared, StepRun};
use crate::{
    fault::BoxError,
    mutex::locked,
    passwords::texts_in,
    storage::Stamp,
    store::{DataFile, FileRole},
};
use chrono::{DateTime, TimeDelta, Utc};
use std::{collections::BTreeSet, ops::RangeInclusive, path::PathBuf};

/// How many of the newest executions are checked to see whether another instance has written a changed file.
const RECENT_EXECUTIONS: u32 = 50;

/// How far a file's modification time may lag behind the clock, and how long a process may outlive its last heartbeat.
const FILE_TIME_LAG: TimeDelta = TimeDelta::milliseconds(10);
const HEARTBEAT_LAG: TimeDelta = TimeDelta::milliseconds(500);

pub struct Watch {
    files: Vec<(PathBuf, Option<Stamp>)>,
    since: DateTime<Utc>,
}

impl Watch {
    /// Watches the files that the tasklet's arguments name, or that the command which it runs may change.
    pub async fn before(step: &StepRun, command_line: Option<&str>) -> Result<Self, BoxError> {
        let data = &step.shared().data;
        let record = match locked(&data.so_far) {
            so_far if command_line.is_some() => so_far.clone(),
            so_far => so_far.named_in(texts_in(&step.entry.arguments)),
        };
        // Any other input that changes meanwhile is a new delivery.
        let may_change = |path: &&PathBuf| {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            !record.is_input(path) || command_line.is_none_or(|line| line.contains(&*name))
        };
        let (mut files, mut since) = (Vec::new(), Utc::now());
        for path in
            record.uses().map(|used| &used.file.path).filter(may_change).collect::<BTreeSet<_>>()
        {
            let stamp = Stamp::at(path)?;
            // If another instance has replaced the file, the tasklet's changes do not make it this instance's file.
            let is_ours = record.is_input(path)
                || record.uses_of(path).iter().any(|used| Some(used.file.stamp) == stamp)
                || DataFile::at(path, FileRole::Read)?
                    .is_none_or(|now| record.knows(path, &now) || data.is_accepted(&now));
            if is_ours {
                files.push((path.clone(), stamp));
            } else if let Some(last_run) = last_run(step).await?
                && stamp.is_some_and(|stamp| {
                    last_run.contains(&DateTime::<Utc>::from(stamp.modified()))
                })
            {
                // The tasklet has rewritten it, and was then interrupted.
                since = *last_run.start();
                files.push((path.clone(), None));
            }
        }
        Ok(Self { files, since })
    }

    pub async fn changed_files(&self, shared: &Shared) -> Result<Vec<DataFile>, BoxError> {
        let mut changed = Vec::new();
        for (path, before) in &self.files {
            if Stamp::at(path)? == *before {
                continue;
            }
            let removed = || DataFile::new(path, FileRole::MovedAway, (*before)?);
            changed.extend(DataFile::at(path, FileRole::Changed)?.or_else(removed));
        }
        if changed.is_empty() {
            return Ok(changed);
        }
        let launcher = &shared.launcher;
        for other in launcher.repository.executions(None, 0, RECENT_EXECUTIONS).await? {
            if other.instance.id != shared.execution.instance.id
                && other.ended.is_none_or(|ended| ended >= self.since)
            {
                let report = launcher.report(other).await?;
                let theirs = report.steps.iter().flat_map(|step| &step.checkpoint.files);
                for published in theirs
                    .filter(|file| matches!(file.role, FileRole::Published | FileRole::Changed))
                {
                    changed.retain(|own| own.path != published.path || !own.is_like(published));
                }
            }
        }
        Ok(changed)
    }
}

/// When the step last ran, if it has.
async fn last_run(step: &StepRun) -> Result<Option<RangeInclusive<DateTime<Utc>>>, BoxError> {
    let Some(earlier) = &step.entry.earlier else { return Ok(None) };
    let execution = step.shared().launcher.repository.execution(earlier.execution).await?;
    let ended = earlier.ended.or(execution.and_then(|killed| Some(killed.ended? + HEARTBEAT_LAG)));
    Ok(ended.map(|ended| earlier.started - FILE_TIME_LAG..=ended))
}
