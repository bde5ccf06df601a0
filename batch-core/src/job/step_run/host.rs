//! Implements `StepHost` for a chunk step of a job.

use super::{
    StepRun,
    bookmark::{self, Bookmark},
    input, replay,
};
use crate::{
    engine::{self, Attachments, Chunk, Chunking, CommitHost, Halt, StepHost, StepSetup},
    fault::BoxError,
    pipeline::{
        Capabilities, Listeners, Plan, Resumes,
        erased::{DynReader, ReaderInfo, Stage},
    },
    rules::Limit,
    store::{Action, Checkpoint, Counts, DataFile, FileRole, Seconds},
};
use async_trait::async_trait;
use std::sync::Arc;

/// Runs a chunk step's plan on the engine, with what the job and its operator have set.
pub(in crate::job) async fn run_chunks(
    step: &mut StepRun,
    mut plan: Plan,
    listeners: Arc<Listeners>,
    mut chunking: Chunking,
) -> Result<(), Halt> {
    let has_writer =
        |can: fn(Capabilities) -> bool| plan.stages.iter().filter_map(Stage::capabilities).any(can);
    let (mut reader, mut skip_limit) = (plan.reader.info(), step.settings().skip_limit);
    if let Some(replaying) = &step.scope.replay {
        reader.name = replaying.replay.file.display().to_string();
        (reader.resumes, reader.shares_lines) = (Resumes::Anywhere, false);
        // A record that fails again stays a reject, so by default a replay has no skip limit.
        skip_limit = skip_limit.or(Some(Limit::Unlimited));
        // A replay must not resolve a reject whose record is only in an unpublished file, or resolve only a part of a
        // group.
        chunking.is_one_transaction |=
            has_writer(|writer| writer.publishes) || plan.grouper.is_some();
    }
    let forced_skips =
        step.shared.execution.overrides.iter().filter_map(|change| match &change.action {
            Action::SkipRecord { step: name, place } if *name == step.record.name => Some(*place),
            _ => None,
        });
    let setup = StepSetup {
        scope: step.scope.clone(),
        reader: reader.clone(),
        chunking,
        listeners,
        throttle: step.throttle(chunking),
        forced_skips: forced_skips.collect(),
        commits_every_chunk: step.shared.launcher.injector.is_some() || step.scope.replay.is_some(),
    };
    let (is_grouped, is_redacted) = (plan.grouper.is_some(), plan.is_redacted);
    let commits_itself = has_writer(|writer| writer.commits_itself);
    skip_limit.into_iter().for_each(|limit| plan.skip.set_every_limit(limit));
    let mut host =
        ChunkStepHost { step, reader, is_grouped, is_redacted, commits_itself, opened_file: None };
    engine::run(plan, setup, &mut host).await
}

/// A step, with what it still needs to know about its plan after the plan has moved into the engine.
struct ChunkStepHost<'s> {
    step: &'s mut StepRun,
    reader: ReaderInfo,
    is_grouped: bool,
    is_redacted: bool,
    commits_itself: bool,
    opened_file: Option<DataFile>,
}

#[async_trait(?Send)]
impl StepHost for ChunkStepHost<'_> {
    fn commits(&mut self) -> &mut dyn CommitHost {
        self.step
    }

    async fn attach(&mut self, progress: &Checkpoint) -> Result<Attachments, BoxError> {
        let (step, mut attached) = (&*self.step, Attachments::default());
        attached.start.files_read = progress
            .all_files(&*step.checkpoint_database, &step.scope.instance, &step.scope.stored_as)
            .await?;
        if let Some(source) = &self.reader.bookmark {
            let (bookmark, start) = Bookmark::find(step, source, progress).await?;
            attached.start.bookmark = start;
            // A rehearsal reads from the bookmark, and leaves it where it is.
            if !step.shared.execution.is_rehearsal() {
                attached.participants.push(Box::new(bookmark));
            }
        }
        if let Some(replaying) = &step.scope.replay {
            let (filter, resolver) =
                replay::attach(step, &replaying.replay, self.is_grouped).await?;
            attached.filter = Some(Box::new(filter));
            attached.participants.push(Box::new(resolver));
        }
        Ok(attached)
    }

    async fn check_reader(
        &mut self,
        reader: &mut dyn DynReader,
        opened: Result<(), BoxError>,
        progress: &mut Checkpoint,
    ) -> Result<(), BoxError> {
        let step = &mut *self.step;
        // A changed query could be the cause of the reader's error, so the query is checked first.
        if let Some(mut query) = reader.query() {
            if self.is_redacted {
                query.text.clear();
            }
            input::adopt_query(&step.scope, query, progress)?;
        }
        opened?;
        let files = reader.state().files;
        step.input.check_opened(&step.scope, &files, progress.reader.is_none())?;
        self.opened_file = files.iter().rfind(|file| file.role == FileRole::Read).cloned();
        progress.add_files(files);
        if self.reader.bookmark.is_some() && self.commits_itself {
            bookmark::refuse_to_overtake(step, &self.reader.name).await?;
        }
        Ok(())
    }

    async fn check_targets(
        &mut self,
        reader: &dyn DynReader,
        progress: &Checkpoint,
    ) -> Result<(), BoxError> {
        if progress.counts.records() > 0
            || progress.only_replaces
            || self.step.scope.replay.is_some()
        {
            return Ok(());
        }
        let (name, file) = (&self.reader.name, self.opened_file.as_ref());
        self.step.refuse_overlap(name, file, &progress.targets, |other| reader.repeats(other)).await
    }

    async fn check_chunk(&mut self, chunk: &Chunk) -> Result<(), BoxError> {
        self.step.input.check_read(&self.step.scope, &chunk.input.files)?;
        input::ensure_unwritten(chunk)?;
        let hashes = (0..chunk.len()).filter_map(|record| input::hash_of(chunk, record));
        self.step.refuse_repaired_copy(&self.reader.name, hashes).await
    }

    fn record_chunk(
        &self,
        chunk: &Chunk,
        written: &[usize],
        next: &mut Checkpoint,
    ) -> Result<(), BoxError> {
        input::ensure_unwritten(chunk).map(|()| input::record(chunk, written, next))
    }

    fn on_progress(&mut self, counts: Counts, share_read: Option<f64>) {
        self.step.post_progress(counts, share_read);
    }

    fn add_time(&mut self, time: Seconds) {
        self.step.record.spent += time;
    }
}
