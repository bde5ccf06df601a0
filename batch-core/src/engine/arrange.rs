//! Sorts a step's stages by when they run.

use super::{Back, faults::Faults, front::Front};
use crate::{
    Destination, Failure, Plan, Resumes, Timing,
    job::{Chunking, StepRun},
    pipeline::{
        Listeners,
        erased::{Role, Stage},
    },
};

use std::sync::Arc;

/// Sorts the stages by when they run.
pub fn arrange(
    plan: Plan,
    listeners: Arc<Listeners>,
    chunking: Chunking,
    step: &StepRun,
) -> Result<(Arc<Faults>, Front, Back), Failure> {
    let Plan {
        feed,
        stages,
        skip,
        retry,
        no_rollback,
        is_full,
        grouper,
        mut tallies,
        state,
        shares_struct,
        is_shareable,
        has_async_function,
        is_redacted,
        mistake,
        ..
    } = plan;
    let misfits = [
        (
            chunking.workers.max(chunking.concurrency) > 1 && !is_shareable,
            "`workers` and `concurrency` need stages that are known to be `Fn + Sync`; if its `move` closures are, add `workers = 1` to its `#[step]`",
        ),
        (
            chunking.concurrency > 1 && !has_async_function,
            "`concurrency` is for async functions that take no `&Tx`, and it has none",
        ),
        (tallies.len() > 1, "a step has one `.tally(..)`; keep several totals in a struct"),
        (
            grouper.is_some() && state.is_some(),
            "grouping reads one record ahead, which a resumable struct would lose; let its `read` return groups",
        ),
    ];
    let misfit = misfits.into_iter().find_map(|(applies, why)| applies.then_some(why));
    if let Some(mistake) = mistake.or(misfit) {
        return Err(Failure::new(mistake));
    }
    let (mut origin, scope) = (feed.origin(), step.scope().clone());
    if let Some(replaying) = &scope.replaying {
        origin.name = replaying.replay.file.display().to_string();
        (origin.resumes, origin.shares_lines) = (Resumes::Anywhere, false);
    }
    let outputs =
        std::iter::once(origin.new_items).chain(grouper.iter().map(|grouper| grouper.new_items));
    let outputs = outputs.chain(stages.iter().map(|stage| stage.new_items)).collect();
    let (mut ahead, mut back) = (Vec::new(), Back { tally: tallies.pop(), ..Back::default() });
    let may_run_ahead = !retry.recover_on_one_thread();
    let overlaps_chunks = |stage: &Stage| {
        chunking.concurrency > 1
            && stage.sharing.as_ref().is_some_and(|sharing| sharing.sends_errors)
    };
    for stage in stages {
        let segment = match stage.role {
            Role::Writer(Destination::External) => &mut back.external,
            Role::Writer(_) | Role::Processor(Timing::InTransaction) => &mut back.transactional,
            Role::Processor(_) if !back.transactional.is_empty() || stage.state.is_some() => {
                &mut back.transactional
            }
            Role::Processor(timing)
                if may_run_ahead
                    && back.waiting.is_empty()
                    && (timing == Timing::Ahead || overlaps_chunks(&stage)) =>
            {
                &mut ahead
            }
            Role::Processor(_) => &mut back.waiting,
        };
        segment.push(stage);
    }
    let member = grouper.as_ref().map(|grouper| grouper.member);
    let faults = Arc::new(Faults {
        skip,
        retry,
        no_rollback,
        listeners,
        origin,
        outputs,
        scope,
        throttle: step.throttle(chunking),
        state,
        shares_struct,
        is_redacted,
        member,
    });
    Ok((faults.clone(), Front::new(feed, grouper, is_full, ahead, chunking, faults), back))
}
