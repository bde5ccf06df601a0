//! Sorts a step's stages by when they run, and keeps those that run on the thread which commits.

use super::{
    chunk::Chunk,
    commit::{CommitMode, Committer},
    env::{StepEnv, StepSetup},
    error::Halt,
    participants::Participants,
    prefetch::Input,
    read::ChunkReader,
};
use crate::{
    fault::{BoxError, Refusal},
    pipeline::{
        Capabilities, Context, Moment, Participant, Plan, Resumes, State, Tally, Timing,
        erased::{DynWriter, Role, Stage},
    },
    store::{Checkpoint, Failure, Milestone, Position},
};
use std::sync::Arc;

/// The stages that run on the thread that commits, in the order in which a chunk passes through them.
#[derive(Default)]
pub struct CommitStages {
    /// Processors that wait for the previous chunk's commit. Each sees an item once.
    pub after_commit: Vec<Stage>,
    /// The stages that a rollback undoes: the first processor with `&Tx` or a state, all later processors, and the
    /// writers that can roll back.
    pub transactional: Vec<Stage>,
    /// Writers that cannot roll back.
    pub external: Vec<Stage>,
    /// Whether a stage or a listener uses the transaction.
    pub uses_transaction: bool,
    tally: Option<Tally>,
    /// The state of each `.scan(..)` before any item.
    initial_scans: Vec<Position>,
}

/// Takes a plan apart into what all threads share, what runs ahead, and what runs on the thread that commits.
pub fn arrange(
    mut plan: Plan,
    setup: StepSetup,
) -> Result<(Arc<StepEnv>, Input, CommitStages), Failure> {
    let chunking = setup.chunking;
    if let Some(mistake) = plan.mistake(chunking.workers, chunking.concurrency) {
        return Err(Failure::new(mistake));
    }
    let outputs = std::iter::once(setup.reader.new_items)
        .chain(plan.grouper.iter().map(|grouper| grouper.new_items))
        .chain(plan.stages.iter().map(|stage| stage.new_items))
        .collect();
    let (mut ahead, mut stages) =
        (Vec::new(), CommitStages { tally: plan.tallies.pop(), ..CommitStages::default() });
    let may_run_ahead = |stage: &Stage, timing| {
        let overlaps_chunks = chunking.concurrency > 1
            && stage.sharing.as_ref().is_some_and(|sharing| sharing.sends_errors);
        !plan.retry.recover_on_one_thread() && (timing == Timing::Ahead || overlaps_chunks)
    };
    for stage in plan.stages {
        let segment = match stage.role {
            Role::Writer(_) if !stage.rolls_back() => &mut stages.external,
            Role::Writer(_) => &mut stages.transactional,
            _ if stage.needs_rollback_to_retry() || !stages.transactional.is_empty() => {
                &mut stages.transactional
            }
            Role::Processor(timing)
                if stages.after_commit.is_empty() && may_run_ahead(&stage, timing) =>
            {
                &mut ahead
            }
            Role::Processor(_) => &mut stages.after_commit,
        };
        segment.push(stage);
    }
    stages.uses_transaction = setup.listeners.uses_transaction
        || stages.transactional.iter().any(Stage::uses_transaction);
    stages.initial_scans = stages.capture_scans()?;
    let env = Arc::new(StepEnv {
        setup,
        skip: plan.skip,
        retry: plan.retry,
        no_rollback: plan.no_rollback,
        outputs,
        state: plan.state,
        shares_struct: plan.shares_struct,
        is_redacted: plan.is_redacted,
        member: plan.grouper.as_ref().map(|grouper| grouper.member),
    });
    let reader = ChunkReader::new(plan.reader, plan.grouper, plan.is_full, env.clone());
    Ok((env, Input::new(reader, ahead, chunking), stages))
}

impl CommitStages {
    pub fn commit_mode(&self, env: &StepEnv, input: &Input) -> Result<CommitMode, Failure> {
        let nobody_notices_a_repeat = env.reader.resumes == Resumes::Anywhere
            && !input.calls_services()
            && self.after_commit.is_empty()
            && !self.is_seen_before_commit()
            && self.transactional.iter().all(|stage| matches!(stage.role, Role::Writer(_)))
            && !env.listeners.listen_for(Moment::AfterChunk);
        match env.chunking.is_one_transaction {
            true if self.commits_itself() => Err(Failure::new(
                "a transactional writer, such as a topic's, commits each chunk, so its step cannot be one transaction",
            )),
            true => Ok(CommitMode::WholeStep),
            false if nobody_notices_a_repeat && !env.commits_every_chunk => {
                Ok(CommitMode::Deferred)
            }
            false => Ok(CommitMode::EachChunk),
        }
    }

    fn has_writer(&self, can: fn(Capabilities) -> bool) -> bool {
        self.transactional.iter().chain(&self.external).filter_map(Stage::capabilities).any(can)
    }

    pub fn commits_itself(&self) -> bool {
        self.has_writer(|writer| writer.commits_itself)
    }

    /// Whether a destination receives a chunk before the database has committed it.
    pub fn is_seen_before_commit(&self) -> bool {
        self.has_writer(Capabilities::is_seen_before_commit)
    }

    /// The writers of slices, which have a position each.
    fn writers(&mut self) -> impl Iterator<Item = (Capabilities, &mut dyn DynWriter)> {
        let stages = self.transactional.iter_mut().chain(&mut self.external);
        stages.filter_map(|stage| Some((stage.capabilities()?, stage.writer()?)))
    }

    pub fn participants<'a>(
        &'a mut self,
        attached: &'a mut [Box<dyn Participant>],
    ) -> Participants<'a> {
        Participants {
            attached,
            writers: self.writers().map(|(_, writer)| writer.participant()).collect(),
        }
    }

    pub async fn open_writers(
        &mut self,
        env: &StepEnv,
        committer: &Committer,
        is_chosen: fn(Capabilities) -> bool,
    ) -> Result<(), Halt> {
        let Checkpoint { writers: positions, counts, .. } = &committer.progress;
        if !positions.is_empty() && positions.len() != self.writers().count() {
            let problem = "the step has other writers than when its last chunk was committed";
            return Err(Refusal(problem.to_owned()).into());
        }
        let context = Context {
            tx: committer.transaction(),
            input: env.reader.path.as_deref(),
            ..env.scope.context(counts)
        };
        for (index, (capabilities, writer)) in self.writers().enumerate() {
            if is_chosen(capabilities) {
                writer.open(positions.get(index), &context).await?;
            }
        }
        Ok(())
    }

    /// Records in the checkpoint which tables and files would get duplicate records if the step ran again.
    pub fn describe_targets(&mut self, progress: &mut Checkpoint) {
        progress.targets = self.writers().filter_map(|(_, writer)| writer.target()).collect();
        progress.targets.sort();
        progress.targets.dedup();
        progress.only_replaces =
            progress.targets.is_empty() && !self.uses_transaction && !self.is_seen_before_commit();
    }

    fn scans(&self) -> impl Iterator<Item = &Arc<dyn State>> {
        self.transactional.iter().filter_map(|stage| stage.state.as_ref())
    }

    fn capture_scans(&self) -> Result<Vec<Position>, BoxError> {
        self.scans().map(|state| state.capture()).collect()
    }

    /// Gives each `.scan(..)` its committed state.
    /// Refuses a scan or tally that was added after records were committed, since its state would be wrong.
    pub fn restore_states(&self, progress: &Checkpoint) -> Result<(), BoxError> {
        let has_begun = progress.counts.records() > 0;
        let has_new_tally = progress.tally.is_none() && self.tally.is_some();
        if has_begun && (progress.scans.len() != self.initial_scans.len() || has_new_tally) {
            let problem = "the step has another `.scan(..)` or `.tally(..)` than when its last chunk was committed, so their state is unknown";
            return Err(Refusal(problem.to_owned()).into());
        }
        let states = if has_begun { &progress.scans } else { &self.initial_scans };
        self.scans().zip(states).try_for_each(|(scan, state)| scan.restore(state))
    }

    /// The records that any writer has taken.
    pub fn written_records(&self, chunk: &Chunk) -> Vec<usize> {
        let writers = self
            .transactional
            .iter()
            .chain(&self.external)
            .filter(|stage| stage.capabilities().is_some());
        let outputs: Vec<_> = writers.map(|stage| &chunk.outputs[stage.wiring.output]).collect();
        let mut records = chunk.unskipped();
        records.retain(|&record| outputs.iter().any(|output| !output.of(record).is_empty()));
        records
    }

    /// Adds a written chunk to the checkpoint: its counts, the reader's position, and the stages' states.
    pub fn add_to_checkpoint(
        &mut self,
        env: &StepEnv,
        chunk: &Chunk,
        written: &[usize],
        next: &mut Checkpoint,
    ) -> Result<(), BoxError> {
        chunk.count_in(next, written);
        next.is_redacted = env.is_redacted;
        if let Some(position) = &chunk.input.position {
            next.reader = Some(position.clone());
            (next.scans, next.state) = (self.capture_scans()?, env.capture_state()?);
            if let Some(tally) = &mut self.tally {
                let (items, entries) = (
                    &*chunk.outputs[tally.wiring.store].items,
                    chunk.entries(tally.wiring, written),
                );
                next.tally = Some((tally.add)(next.tally.as_ref(), items, &entries)?);
            }
        }
        next.milestone = match chunk.reaches {
            Some(Milestone::Read) if !self.has_writer(|writer| writer.publishes) => {
                Milestone::Completed
            }
            reached => reached.unwrap_or_default(),
        };
        Ok(())
    }

    /// Whether writing the chunk again also runs stages that create items.
    /// The new items may differ from those that the external writers were given.
    pub fn remakes_items(&self) -> bool {
        self.transactional.iter().any(|stage| !stage.passes_input_on)
    }

    /// Drops what a rolled-back transaction has produced, and the skips that depended on it.
    pub fn forget_transaction(&self, chunk: &mut Chunk) {
        chunk.forget_skips(|skip| !skip.survives_rollback);
        let remakes_items = self.remakes_items();
        for stage in self.transactional.iter().chain(self.external.iter().filter(|_| remakes_items))
        {
            chunk.clear_output(stage.wiring.output);
        }
    }
}
