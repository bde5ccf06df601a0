//! Runs one chunk step. Start reading at [`chunk_loop`].
//!
//! The engine is given a [`Plan`] and a [`StepHost`], and knows nothing else of the job around it.
//! This file opens the step, runs the loop, and ends the step.

mod chunk;
mod chunk_loop;
mod commit;
mod describe;
mod env;
mod error;
mod group;
mod host;
mod interleave;
mod isolate;
mod items;
mod participants;
mod prefetch;
mod read;
mod retry;
mod skips;
mod slices;
mod stage_env;
mod stages;
mod thread;
mod throttle;
mod write;

pub(crate) use {
    chunk::Chunk,
    commit::{CommitMode, Committer},
    describe::Describer,
    env::{Chunking, StepSetup},
    error::Halt,
    host::{Attachments, CommitHost, RecordFilter, StepHost},
    retry::back_off,
    thread::{spawn_thread, within},
    throttle::{Throttle, Throttles},
};

use crate::{
    pipeline::{Plan, Resumes},
    store::{Failure, Milestone, Remedy, StepOutcome, catching},
};
use chunk_loop::ChunkLoop;
use commit::ChunkOutcome;
use prefetch::{Input, Prefetcher};

/// Runs a chunk step to its end, on the calling thread and one more for each worker.
pub(crate) async fn run(plan: Plan, setup: StepSetup, host: &mut dyn StepHost) -> Result<(), Halt> {
    let (env, input, stages) = stages::arrange(plan, setup)?;
    let mode = stages.commit_mode(&env, &input)?;
    let committer = Committer::claim(host.commits(), mode, stages.uses_transaction).await?;
    let mut step = ChunkLoop::new(host, env, stages, committer);
    let result = catching(async {
        match step.committer.progress.milestone {
            Milestone::Reading => read_to_end(&mut step, input).await?,
            Milestone::Completed => {}
            _ => step.open_writers().await?,
        }
        publish(&mut step).await
    });
    let result = result.await;
    step.committer.close(step.host.commits()).await;
    result?
}

/// Runs the loop, and starts it again from the checkpoint whenever uncommitted chunks are lost.
async fn read_to_end(step: &mut ChunkLoop<'_>, mut input: Input) -> Result<(), Halt> {
    while step.committer.progress.milestone == Milestone::Reading {
        open(step, &mut input).await?;
        let mut chunks = Prefetcher::start(input, step.env.clone())?;
        let result = match step.run(&mut chunks).await {
            Ok(ChunkOutcome::Committed) => Ok(()),
            Ok(_) if step.env.reader.resumes == Resumes::Anywhere => {
                input = chunks.into_input().await?;
                continue;
            }
            Ok(_) => Err(Failure::new(
                "records have to be read again, and the reader cannot go back in this run",
            )
            .into()),
            Err(halt) => Err(save_finished_chunks(step, halt).await),
        };
        chunks.end().await;
        return result;
    }
    step.open_writers().await
}

/// Opens the reader and the writers at the checkpoint. The host may refuse what they find.
async fn open(step: &mut ChunkLoop<'_>, input: &mut Input) -> Result<(), Halt> {
    let (reader, progress) = (&mut input.reader, &mut step.committer.progress);
    step.stages.restore_states(progress)?;
    let Attachments { start, filter, participants } = step.host.attach(progress).await?;
    step.participants = participants;
    let opened = reader.open(progress, start, filter).await;
    step.host.check_reader(reader.inner(), opened, progress).await?;
    step.open_writers().await?;

    let progress = &mut step.committer.progress;
    step.stages.describe_targets(progress);
    step.host.check_targets(reader.inner(), progress).await?;
    // A writer with its own commits identifies records by their numbers, so a restart must start at the same position.
    if step.stages.commits_itself() && progress.reader.is_none() {
        progress.reader = Some(reader.pin_start()?);
        step.commit_milestone(Milestone::Reading).await?;
    }
    Ok(())
}

/// Seals the output and then publishes it, with a commit after each, so that a crash anywhere leaves one whole output.
async fn publish(step: &mut ChunkLoop<'_>) -> Result<(), Halt> {
    if step.committer.progress.milestone == Milestone::Read {
        let outcome = StepOutcome::of(&step.committer.progress, String::new());
        let files = step.stages.participants(&mut step.participants).seal(&outcome).await?;
        step.committer.progress.files.extend(files);
        step.commit_milestone(Milestone::Sealed).await?;
    }
    if step.committer.progress.milestone == Milestone::Sealed {
        step.stages.participants(&mut step.participants).publish().await?;
        step.commit_milestone(Milestone::Completed).await?;
    }
    Ok(())
}

/// Makes the finished chunks durable, so that the counts which the step reports are true. Returns why the step ends.
async fn save_finished_chunks(step: &mut ChunkLoop<'_>, halt: Halt) -> Halt {
    let saved = async {
        let outcome = step.committer.rollback().await;
        if !step.committer.can_commit() {
            return Ok(());
        }
        if outcome == ChunkOutcome::EarlierChunksLost {
            step.committer.drop_uncommitted();
            step.open_writers().await?;
        }
        step.committer.progress.counts.rollbacks += u64::from(matches!(halt, Halt::Failed(_)));
        step.commit_milestone(step.committer.progress.milestone).await
    };
    let saved = saved.await;
    let cannot_resume = matches!(step.env.reader.resumes, Resumes::Never { .. })
        && step.committer.saved().counts.records() > 0;
    match halt {
        Halt::Stopped => saved.err().unwrap_or(halt),
        Halt::Failed(failure) if cannot_resume => failure.with_remedy(Remedy::StartOver).into(),
        // The first failure is the cause, so it is reported even if saving has failed too.
        Halt::Failed(_) => halt,
    }
}
