//! Retry outside a step.

use crate::support::{Planted::*, *};
use batch::{Attempted, Attempts, Class, MemoryRetryCache, Retry, RetryRule};

#[retry(Planted::Flaky(..), limit = 2, backoff(initial = "1ms"))]
fn blocking(script: &Script, id: i64) -> Result<i64, Planted> {
    script.call("call", id)?;
    Ok(id)
}

#[test]
fn a_function_is_called_again_up_to_its_limit_for_its_classes_only() {
    let script =
        Script::default().fail("call", [1], Flaky, 2).fail("call", [2], Flaky, 3).bad("call", [3]);
    assert_eq!([1, 2, 3].map(|id| blocking(&script, id)), [Ok(1), Err(Flaky(2)), Err(Bad(3))]);
    assert_eq!(script.calls("call"), [1, 1, 1, 2, 2, 2, 3]);
}

struct Client {
    script: Script,
    calls: u32,
}

impl Client {
    #[retry(Planted::Flaky(..), limit = 1, backoff(initial = "1ms"), recover = Self::cached)]
    #[retry(Planted::Bad(..), limit = 2, backoff(initial = "1ms"))]
    async fn fetch(&mut self, id: i64) -> anyhow::Result<String> {
        self.calls += 1;
        tokio::task::yield_now().await;
        self.script.call("call", id)?;
        Ok("fresh".to_owned())
    }

    async fn cached(&mut self, id: i64, error: &anyhow::Error) -> anyhow::Result<String> {
        Ok(format!("cached {id} after {} calls and {error}", self.calls))
    }
}

#[tokio::test]
async fn an_async_method_has_several_rules_recovers_and_can_be_spawned() {
    let mut client = Client {
        script: Script::default().fail("call", [1], Bad, 2).fail("call", [1], Flaky, ALWAYS),
        calls: 0,
    };
    let answer = tokio::spawn(async move { client.fetch(1).await }).await.unwrap();
    assert_eq!(answer.unwrap(), "cached 1 after 4 calls and flaky item 1");
}

#[derive(Debug, PartialEq, thiserror::Error, Fault)]
enum DeliveryError {
    #[error(transparent)]
    Planted(#[from] Planted),
    #[error(transparent)]
    Exhausted(#[from] Exhausted),
}

#[retry(
    Planted,
    limit = 1,
    backoff(initial = "1ms"),
    key = id,
    recoverable(Planted::Bad(..)),
    recover = park
)]
async fn deliver(script: &Script, id: i64) -> Result<&'static str, DeliveryError> {
    Ok(script.call("call", id).map(|()| "handled")?)
}

async fn park(
    script: &Script,
    id: i64,
    exhausted: &Exhausted,
) -> Result<&'static str, DeliveryError> {
    assert_eq!(exhausted.attempts, 2);
    Ok(script.call("park", id).map(|()| "parked")?)
}

#[tokio::test]
async fn a_delivery_fails_so_that_the_caller_rolls_back_and_the_one_after_the_last_recovers() {
    let script = Script::default().fail("call", [1], Flaky, 3).fail("park", [1], Broken, 1);
    let mut answers = Vec::new();
    for _ in 0..6 {
        answers.push(deliver(&script, 1).await);
    }
    let failed = |error: Planted| Err(error.into());
    assert_eq!(
        answers,
        [
            failed(Flaky(1)),
            failed(Flaky(1)),
            failed(Broken(1)),
            Ok("parked"),
            failed(Flaky(1)),
            Ok("handled")
        ]
    );
    assert_eq!(script.calls("call").len(), 4);
}

#[tokio::test]
async fn a_recoverable_class_is_retried_and_recovered_within_one_delivery() {
    let script = Script::default().bad("call", [2]);
    assert_eq!((deliver(&script, 2).await, script.calls("call")), (Ok("parked"), vec![2, 2]));
}

#[test]
fn without_a_recovery_later_deliveries_are_exhausted_until_the_cache_forgets() {
    #[retry(Planted::Flaky(..), limit = 0, key = id, cache = cache)]
    fn handle(cache: &MemoryRetryCache, id: i64) -> Result<(), DeliveryError> {
        Err(Flaky(id).into())
    }

    let cache = MemoryRetryCache::new(1);
    assert_eq!(handle(&cache, 1), Err(Flaky(1).into()));
    for _ in 0..2 {
        assert_eq!(
            handle(&cache, 1),
            Err(Exhausted { attempts: 1, last_error: "flaky item 1".to_owned() }.into())
        );
    }
    assert_eq!([2, 1].map(|id| handle(&cache, id)), [Err(Flaky(2).into()), Err(Flaky(1).into())]);
}

#[test]
fn the_builder_tells_spent_retries_from_other_errors() {
    let retry = Retry::new()
        .rule(RetryRule::new([Class::of::<Transient>()]).limit(0))
        .no_retry(Class::of::<RateLimited>());
    assert_eq!(
        retry.attempts().run_blocking(|| Err::<(), _>(Timeout)),
        Attempted::Exhausted(Timeout)
    );
    assert_eq!(
        retry.attempts().run_blocking(|| Err::<(), _>(RateLimited)),
        Attempted::Finished(Err(RateLimited))
    );
}
