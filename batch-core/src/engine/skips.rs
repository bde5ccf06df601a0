//! Skips a record if a rule allows it, and enforces the rules' limits.

use super::{
    chunk::{Chunk, Skip},
    error::{Halt, StageError},
    stage_env::StageEnv,
};
use crate::{
    fault,
    rules::{Allowance, Limit},
    store::{Failure, Remedy, calling_policy, grouped},
};

/// How many of a chunk's errors a failure lists.
const ERRORS_LISTED: usize = 5;

/// The factor by which a reader's estimate of the input's size may be too low.
const ESTIMATE_MARGIN: f64 = 2.0;

/// Skips the record. Fails if no rule covers the error, or if the rule's limit is exceeded.
pub fn skip(
    env: StageEnv<'_>,
    chunk: &mut Chunk,
    failed: StageError,
    survives_rollback: bool,
) -> Result<(), Halt> {
    set_aside(env, chunk, failed, survives_rollback)?;
    count_against_limit(env, chunk, chunk.skips.len() - 1)
}

/// Skips the record provisionally, without counting it against a limit. Fails if no rule covers the error.
pub fn set_aside(
    env: StageEnv<'_>,
    chunk: &mut Chunk,
    failed: StageError,
    survives_rollback: bool,
) -> Result<(), Halt> {
    let (Some(allowance), Some(record)) = (env.step.skip.allowance(&*failed.error), failed.record)
    else {
        return Err(env.describe(chunk).failure(&failed).into());
    };
    let StageError { error, error_type, phase, store, items, .. } = failed;
    let class = match (allowance, fault::builtin_name(&*error)) {
        (Allowance::Rule { class, .. }, Some(builtin)) if fault::is_general(class.name()) => {
            builtin
        }
        (Allowance::Rule { class, .. }, _) => class.name(),
        (_, builtin) => builtin.unwrap_or(error_type),
    };
    let skip = Skip {
        phase,
        class,
        allowance,
        store,
        items,
        survives_rollback,
        ..Skip::forced(record, error)
    };
    chunk.add_skip(Skip { records: chunk.group_size(record), ..skip });
    Ok(())
}

/// Counts, in input order, the skips that were set aside or made on a thread that reads ahead.
pub fn check_pending_skips(env: StageEnv<'_>, chunk: &mut Chunk) -> Result<(), Halt> {
    chunk.skips.sort_by_key(|skip| skip.record);
    (0..chunk.skips.len()).try_for_each(|index| count_against_limit(env, chunk, index))
}

fn count_against_limit(env: StageEnv<'_>, chunk: &mut Chunk, index: usize) -> Result<(), Halt> {
    let skip = &chunk.skips[index];
    // A thread that reads ahead does not know how many skips the chunks before its own will have.
    let Some(committer) = env.committer.filter(|_| !skip.is_counted) else { return Ok(()) };
    if let (Some(policy), Allowance::Policy) = (&env.step.skip.policy, skip.allowance) {
        let (mut so_far, own) = (committer.progress.counts, chunk.skip_counts.by_phase);
        so_far.read_skips += own.read_skips;
        so_far.process_skips += own.process_skips;
        so_far.write_skips += own.write_skips;
        let (describer, place) = (env.describe(chunk), env.describe(chunk).record(skip.origin));
        if !calling_policy(|| policy.should_skip(&*skip.error, &so_far))
            .map_err(|panic| panic.at(&place))?
        {
            return Err(describer.error(&*skip.error, skip.class).at(place).into());
        }
    }
    chunk.skip_counts.add(skip);
    chunk.skips[index].is_counted = true;
    match chunk.skips[index].allowance {
        Allowance::Rule { rule, .. } => check_limit(env, chunk, rule, None),
        Allowance::Policy | Allowance::Operator => Ok(()),
    }
}

/// Checks the percentage limits.
/// The check is exact at the end of the input, and fails earlier only if a limit cannot be met.
pub fn check_percent_limits(env: StageEnv<'_>, chunk: &Chunk) -> Result<(), Halt> {
    let records = chunk.numbers().end - 1;
    let at_most = match chunk.input.share_read {
        _ if chunk.input.position.is_none() => return Ok(()),
        _ if chunk.reaches.is_some() || chunk.ends_input => records,
        Some(share) if share > 0.0 => (records as f64 / share * ESTIMATE_MARGIN) as u64,
        _ => return Ok(()),
    };
    let rules = env.step.skip.rules.iter().enumerate();
    let mut shares = rules.filter(|(_, rule)| matches!(rule.allowed(), Limit::Percent(_)));
    shares.try_for_each(|(rule, _)| check_limit(env, chunk, rule, Some(at_most)))
}

/// Fails if the rule at `index` has exceeded its limit.
/// `records` is the most records that the input may have, if that is known.
fn check_limit(
    env: StageEnv<'_>,
    chunk: &Chunk,
    index: usize,
    records: Option<u64>,
) -> Result<(), Halt> {
    let used = |class: &String| {
        let committed = env.committer.and_then(|committer| committer.progress.skips.get(class));
        committed.into_iter().chain(chunk.skip_counts.by_class.get(class)).sum::<u64>()
    };
    let rule = &env.step.skip.rules[index];
    if rule.allowed().allows(rule.class_keys().iter().map(used).sum(), records) {
        return Ok(());
    }
    let (mut cause, higher) = match rule.allowed() {
        Limit::Count(0) => {
            ("a record would be skipped, and the limit allows none".to_owned(), Limit::Count(10))
        }
        Limit::Count(1) => ("more than 1 record was skipped".to_owned(), Limit::Count(10)),
        Limit::Count(count) => (
            format!("more than {} records were skipped", grouped(count)),
            Limit::Count(count.saturating_mul(5).max(10)),
        ),
        share => (format!("more than {share} of the records were skipped"), Limit::Unlimited),
    };
    let is_of_rule =
        |skip: &&Skip| matches!(skip.allowance, Allowance::Rule { rule, .. } if rule == index);
    let mut listed: Vec<_> =
        chunk.skips.iter().filter(|skip| skip.is_counted).filter(is_of_rule).collect();
    listed.sort_by_key(|skip| skip.record);
    let describer = env.describe(chunk);
    for skip in &listed[listed.len().saturating_sub(ERRORS_LISTED)..] {
        cause += &format!(
            "\n{}: {}",
            describer.record(skip.origin),
            describer.error(&*skip.error, skip.class).cause
        );
    }
    Err(Failure::new(cause).with_remedy(Remedy::RaiseLimit(higher.to_string())).into())
}
