//! The one place that retries: for the reader, each stage, the transaction and the connection.

use super::{
    chunk::Chunk,
    error::{Halt, StageError},
    stage_env::StageEnv,
};
use crate::{
    fault::{self, Class, ConnectionLost},
    pipeline::{Moment, StepScope},
    rules::{Attempt, RetryRule, Verdict},
    store::calling_policy,
};
use std::time::Duration;

/// What has to be given up before the wait, so that the step holds no locks meanwhile.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Undo {
    Nothing,
    Transaction,
    /// A lost connection is retried even if no rule names it.
    Connection,
}

/// Counts a failed attempt, asks the rules and tells the listeners.
/// If there is to be another attempt, it waits and returns true.
///
/// Otherwise the rules' verdict is stored in `failed`, and the caller recovers, skips the record or fails.
pub async fn retry(
    env: StageEnv<'_>,
    chunk: &Chunk,
    failed: &mut StageError,
    undo: Undo,
) -> Result<bool, Halt> {
    let (error, place) = (&*failed.error, || env.describe(chunk).place_of(failed));
    let by_default =
        (undo == Undo::Connection).then(|| RetryRule::new([Class::of::<ConnectionLost>()]));
    let mut tries = chunk.attempts.of(failed.key);
    let was_spent = tries.spent;
    let verdict = calling_policy(|| env.step.retry.judge(error, &mut tries, by_default.as_ref()));
    let verdict = verdict.map_err(|panic| panic.at(place()))?;
    let number = tries.failures;
    chunk.attempts.set(failed.key, tries);

    let (retry_in, moments): (_, &[Moment]) = match verdict {
        Verdict::RetryIn(delay) => (Some(delay), &[Moment::FailedAttempt]),
        Verdict::Exhausted(_) if !was_spent => (None, &[Moment::FailedAttempt, Moment::Exhausted]),
        Verdict::Exhausted(_) | Verdict::NotRetried => (None, &[]),
    };
    let record = failed.culprit().map(|record| chunk.number(record));
    let attempt = Attempt { number, retry_in, phase: failed.phase, record };
    for &moment in moments {
        let event = env.event().about(&attempt).with_error(error);
        env.step.listeners.notify(moment, event).await.map_err(|failure| failure.at(place()))?;
    }
    let Some(delay) = retry_in else {
        failed.verdict = Some(verdict);
        return Ok(false);
    };

    let (step, class) =
        (&env.step.scope.step, fault::builtin_name(error).unwrap_or(failed.error_type));
    tracing::warn!(
        "{step}: {}: attempt {number} failed with {class}; again in {delay:.0?}",
        place()
    );
    chunk.attempts.count_retry(undo == Undo::Transaction);
    match (undo, env.committer) {
        (Undo::Transaction, Some(committer)) => _ = committer.rollback().await,
        (Undo::Connection, Some(committer)) => committer.disconnect().await,
        _ => {}
    }
    back_off(&env.step.scope, delay).await.map(|()| true)
}

/// Waits, unless the step is stopped first.
pub(crate) async fn back_off(scope: &StepScope, delay: Duration) -> Result<(), Halt> {
    if scope.skips_waits || delay.is_zero() {
        return if scope.stop.is_cancelled() { Err(Halt::Stopped) } else { Ok(()) };
    }
    scope.stop.run_until_cancelled(tokio::time::sleep(delay)).await.ok_or(Halt::Stopped)
}
