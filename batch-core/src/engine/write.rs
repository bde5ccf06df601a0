//! The writing half of a chunk's transaction: all writers in their order, and then the skip listeners.

use super::{
    chunk::Chunk,
    error::{Halt, Rollback},
    isolate::Isolator,
    items::run_and_skip,
    skips::check_percent_limits,
    stage_env::StageEnv,
    stages::CommitStages,
};
use crate::{
    fault::{self, BadItem, BoxError, Transient},
    pipeline::{
        Event, Moment,
        erased::{Stage, Work},
    },
    store::{Failure, Reject},
};

/// Writes first to every destination that can roll back.
/// The other writers then get only the records that were not skipped.
pub async fn write_chunk(
    env: StageEnv<'_>,
    stages: &mut CommitStages,
    chunk: &mut Chunk,
) -> Result<(), Rollback> {
    Isolator::new(env, &mut stages.transactional)?.write(chunk, chunk.unskipped()).await?;

    // Deferred constraints are checked before external writers or skip listeners are called, since those calls cannot
    // be undone. That is not done under `chunk = all`, where a later chunk may yet satisfy the constraint.
    let has_external_effects =
        stages.is_seen_before_commit() || env.step.has_skip_listener_for(chunk);
    if let Some(tx) =
        env.context.tx.filter(|_| has_external_effects && !spans_step(env) && chunk.len() > 0)
    {
        tx.check_constraints().await.map_err(|error| deferred_constraint(env, chunk, error))?;
    }
    check_percent_limits(env, chunk)?;

    let skips = chunk.skips.len();
    // After a skip the chunk is written again, and a table may then reject a later record.
    // That record must not have been sent yet, so sending stops at the first skip.
    // If each rewrite sends everything again anyway, all skips are found first.
    let stops_at_skip =
        stages.transactional.iter().any(Stage::uses_transaction) && !stages.remakes_items();
    for stage in &mut stages.external {
        let mut undelivered = chunk.unskipped();
        undelivered.retain(|&record| chunk.outputs[stage.wiring.output].of(record).is_empty());
        match stage.work {
            Work::Items(_) => run_and_skip(env, stage, chunk, &undelivered, stops_at_skip).await?,
            Work::Slices(_) => {
                let mut isolator = Isolator::new(env, std::slice::from_mut(stage))?;
                isolator.stops_at_skip = stops_at_skip;
                isolator.write(chunk, undelivered).await?
            }
        }
        // The transactional writers have already written a record that has just been skipped.
        if chunk.skips.len() > skips && !stages.transactional.is_empty() {
            return Err(Rollback::Rewrite);
        }
    }
    Ok(check_percent_limits(env, chunk)?)
}

/// A deferred constraint names no record, so the chunk is written again with a check after each write.
pub fn deferred_constraint(env: StageEnv<'_>, chunk: &mut Chunk, error: BoxError) -> Rollback {
    let is_a_records_fault =
        env.step.skip.allowance(&*error).is_some() || fault::is::<BadItem>(&*error);
    if chunk.checks_each_write || spans_step(env) || !is_a_records_fault {
        return Rollback::Error(error);
    }
    chunk.checks_each_write = true;
    Rollback::Rewrite
}

fn spans_step(env: StageEnv<'_>) -> bool {
    env.committer.is_some_and(|committer| committer.spans_step())
}

/// Tells the skip listeners of each skip, in input order, and returns the rejects to store.
pub async fn report_skips(env: StageEnv<'_>, chunk: &mut Chunk) -> Result<Vec<Reject>, Rollback> {
    chunk.skips.sort_by_key(|skip| skip.record);
    let (describer, mut rejects) = (env.describe(chunk), Vec::with_capacity(chunk.skips.len()));
    for skip in &chunk.skips {
        let reject = describer.reject(skip, skip.origin);
        let event = Event::new(env.context).about(&reject).with_error(&*skip.error);
        let with_items =
            skip.items.iter().map(|&item| event.with_item(&*chunk.outputs[skip.store].items, item));
        for event in with_items.chain(skip.items.is_empty().then_some(event)) {
            let failure = match env.step.listeners.try_notify(Moment::Skip(skip.phase), event).await
            {
                Ok(Ok(_)) => continue,
                Ok(Err(_)) if env.committer.is_some_and(|own| own.lost().is_some()) => {
                    return Err(Rollback::Rewrite);
                }
                // Any statement of the transaction can deadlock, including a listener's statement.
                Ok(Err(error))
                    if fault::is::<Transient>(&*error) && fault::is_database_error(&*error) =>
                {
                    return Err(Rollback::Error(error));
                }
                Ok(Err(error)) => Failure::from(error),
                Err(panic) => panic,
            };
            return Err(Halt::from(failure.at("a skip listener failed").at(reject.place())).into());
        }
        match skip.records {
            1 => rejects.push(reject),
            group => rejects.extend(
                (skip.record..skip.record + group).map(|member| describer.reject(skip, member)),
            ),
        }
    }
    Ok(rejects)
}
