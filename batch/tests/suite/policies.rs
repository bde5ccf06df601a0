//! Limits, exceptions, policies, recovery and retry listeners. None of it depends on the database.

use crate::support::{Planted::*, *};
use batch::{RetryPolicy, store::MemoryRepository};
use std::time::{Duration, Instant};

async fn run(script: &Script, step: impl Step) -> Ran {
    run_with(Launcher::new(MemoryRepository::default()).provide(script.clone()).skip_waits(), step)
        .await
}

fn plain(script: &Script, last: i64) -> impl Pipeline + use<> {
    let sink = script.clone();
    read(script.reader(1..=last))
        .process(script.processor())
        .write(move |id: &i64| sink.call("write", *id))
}

#[tokio::test]
async fn each_rule_has_its_own_limit() {
    #[step(skip(Planted::Bad(..), limit = 1), skip(Planted::Broken(..), limit = 2))]
    fn two_rules(#[resource] script: &Script) -> impl Pipeline {
        plain(script, 9)
    }
    let script = Script::default().bad("read", [1]).broken("process", 2).broken("write", 3);
    assert_eq!(run(&script, two_rules()).await.completed().counts().skipped(), 3);
    run(&script.bad("write", [9]), two_rules()).await.failed(&["more than 1 record"]);
}

#[tokio::test]
async fn ten_skips_are_allowed_by_default_and_the_operator_can_raise_that() {
    #[step(skip(Planted))]
    fn lenient(#[resource] script: &Script) -> impl Pipeline {
        plain(script, 20)
    }
    run(&Script::default().bad("process", 1..=10), lenient()).await.completed();
    let script = Script::default().bad("process", 1..=11);
    run(&script, lenient()).await.failed(&["more than 10 records"]);
    let launcher = Launcher::new(MemoryRepository::default())
        .provide(script)
        .settings(settings(&["lenient.skip-limit=unlimited", "lenient.chunk=4"]));
    assert_eq!(run_with(launcher, lenient()).await.completed().counts().commits, 5);
}

#[tokio::test]
async fn a_share_is_of_the_whole_input() {
    #[step(chunk = 10, skip(Planted, limit = "1%"))]
    fn one_percent(#[resource] script: &Script) -> impl Pipeline {
        plain(script, 300)
    }
    run(&Script::default().bad("process", 1..=3), one_percent()).await.completed();
    run(&Script::default().bad("process", 1..=4), one_percent())
        .await
        .failed(&["more than 1% of the records"]);
}

#[tokio::test]
async fn a_file_that_is_hopelessly_past_its_share_fails_early() {
    #[step(chunk = 100, skip(ParseError, limit = "1%"))]
    fn parse(input: &Path) -> impl Pipeline {
        read(csv::<item::Model>(input)).write(|_: &[item::Model]| Ok::<_, Planted>(()))
    }
    let db = Db::sqlite().await;
    let ran = run(
        &Script::default(),
        parse(&db.file("bad.csv", format!("id\n1\n{}", "x\n".repeat(10_000)))),
    )
    .await;
    assert!(ran.failed(&["more than 1%"]).counts().records() <= 300);
    let early = format!("id\n{}{}", "x\n".repeat(100), "1\n".repeat(9_900));
    run(&Script::default(), parse(&db.file("early.csv", early))).await.completed();
}

#[tokio::test]
async fn the_most_specific_class_decides() {
    #[step(
        skip(Planted),
        no_skip(Planted::Broken(id) if *id > 5),
        retry(Planted),
        no_retry(Planted::Bad(..))
    )]
    fn carved(#[resource] script: &Script) -> impl Pipeline {
        plain(script, 9)
    }
    let script = Script::default().bad("process", [1]).broken("process", 2);
    let counts = run(&script, carved()).await.completed().counts();
    assert_eq!((counts.skipped(), counts.retries), (2, 3));
    run(&script.broken("process", 6), carved()).await.failed(&["broken item 6"]);
}

#[tokio::test]
async fn policies_decide_from_the_error_and_the_counts() {
    fn two_in_processing(error: &DynError, so_far: &Counts) -> bool {
        batch::fault::is::<Planted>(error) && so_far.process_skips < 2
    }

    struct UpTo(u32);

    impl RetryPolicy for UpTo {
        fn retry_after(&self, error: &DynError, failures: u32) -> Option<Duration> {
            (matches!(error.downcast_ref(), Some(Flaky(_))) && failures <= self.0)
                .then_some(Duration::ZERO)
        }
    }

    #[step(chunk = 2, skip_policy = two_in_processing, retry_policy = UpTo(retries))]
    fn by_policy(retries: u32, #[resource] script: &Script) -> impl Pipeline {
        plain(script, 9)
    }
    let script = Script::default().bad("process", [1]).fail("process", [2], Flaky, 5).fail(
        "process",
        [3],
        Flaky,
        6,
    );
    let counts = run(&script, by_policy(5)).await.completed().counts();
    assert_eq!((counts.process_skips, counts.retries), (2, 10));
    run(&Script::default().bad("process", [1, 5, 6]), by_policy(0))
        .await
        .failed(&["record 6: bad item 6"]);
}

#[tokio::test]
async fn always_and_never_are_built_in() {
    #[step(skip_policy = always, retry_policy = never)]
    fn skips(#[resource] script: &Script) -> impl Pipeline {
        plain(script, 50)
    }
    #[step(skip_policy = never, retry_policy = always)]
    fn retries(#[resource] script: &Script) -> impl Pipeline {
        plain(script, 1)
    }
    let counts = run(&Script::default().fail("process", 1..=50, Flaky, 1), skips())
        .await
        .completed()
        .counts();
    assert_eq!((counts.skipped(), counts.retries), (50, 0));
    let counts = run(&Script::default().fail("process", [1], Flaky, 50), retries())
        .await
        .completed()
        .counts();
    assert_eq!((counts.skipped(), counts.retries), (0, 50));
}

#[tokio::test]
async fn what_is_no_items_fault_is_never_skipped() {
    #[step(skip_policy = always)]
    fn failing(kind: usize) -> impl Pipeline {
        read(iter([1])).write(move |_: &i32| -> Result<(), BoxError> {
            Err(match kind {
                0 => std::io::Error::from(std::io::ErrorKind::StorageFull).into(),
                1 => std::fs::read("/no/such/file").unwrap_err().into(),
                2 => ConnectionLost.into(),
                _ => Deadlock.into(),
            })
        })
    }
    for kind in 0..4 {
        assert_eq!(
            run(&Script::default(), failing(kind)).await.failed(&["record 1"]).counts().skipped(),
            0
        );
    }
}

struct Attempts(Script);

#[retry_listener]
impl Attempts {
    #[retry_listener(attempt)]
    fn failed(&self, _: &Planted, attempt: &Attempt) -> Result<(), Planted> {
        self.0.call("attempt", attempt.record.unwrap() as i64 * 10 + i64::from(attempt.number))
    }

    #[retry_listener(exhausted)]
    async fn exhausted(&mut self, _: &DynError, attempt: &Attempt) -> Result<(), Planted> {
        assert_eq!((attempt.retry_in, attempt.phase), (None, Phase::Process));
        self.0.call("exhausted", attempt.record.unwrap() as i64)
    }
}

#[tokio::test]
async fn recover_stands_in_once_retries_are_spent_and_listeners_hear_each_attempt() {
    async fn fall_back(id: &i64, error: &Planted) -> Result<i64, Planted> {
        assert_eq!(*error, Flaky(*id));
        if *id == 3 { Err(Bad(3)) } else { Ok(-id) }
    }

    #[step(
        skip(Planted::Bad(..)),
        retry(Planted::Flaky(..), limit = 1, recover = fall_back),
        listener(Attempts(script.clone()))
    )]
    fn recovering(#[resource] script: &Script) -> impl Pipeline {
        plain(script, 4)
    }
    let script =
        Script::default().fail("process", [1], Flaky, 1).fail("process", [2, 3], Flaky, ALWAYS);
    let counts = run(&script, recovering()).await.completed().counts();
    assert_eq!(script.calls("write"), [1, -2, 4]);
    assert_eq!(
        (script.calls("attempt"), script.calls("exhausted")),
        (vec![11, 21, 22, 31, 32], vec![2, 3])
    );
    assert_eq!((counts.written, counts.process_skips, counts.retries), (3, 1, 3));
}

#[tokio::test]
async fn waits_follow_the_back_off() {
    #[step(retry(Planted, backoff(initial = "20ms", factor = 3, max = "70ms")))]
    fn patient(#[resource] script: &Script) -> impl Pipeline {
        plain(script, 1)
    }
    let launcher = Launcher::new(MemoryRepository::default()).provide(Script::default().fail(
        "process",
        [1],
        Flaky,
        3,
    ));
    let started = Instant::now();
    run_with(launcher, patient()).await.completed();
    assert!(started.elapsed() >= Duration::from_millis((20 + 60 + 70) * 3 / 4));
}

async fn a_recovered_write_leaves_nothing_of_its_attempts(db: &Db) {
    #[step(
        retry(Planted::Flaky(..), limit = 1, recover = move |id: &i64, _: &DynError| log.call("recover", *id))
    )]
    fn recovering(#[resource] script: &Script, #[resource] log: Script) -> impl Pipeline {
        read(script.reader(1..=5)).write(script.writer())
    }
    db.create(&["items"]).await;
    let script = Script::default().fail("write", [2, 4], Flaky, ALWAYS);
    assert_eq!(db.run(&script, recovering()).await.completed().counts().written, 5);
    assert_eq!((db.ids("items").await, script.calls("recover")), (vec![1, 3, 5], vec![2, 4]));
}

async fn a_recovered_tx_processor_leaves_nothing_of_its_attempts(db: &Db) {
    #[step(
        retry(Planted::Flaky(..), limit = 1, recover = |id: &i64, _: &Planted| Ok::<_, Planted>(-id))
    )]
    fn recovering(#[resource] script: &Script) -> impl Pipeline {
        let booking = script.clone();
        let book = async move |id: &i64, tx: &Tx| -> Result<i64, StageError> {
            add_row(tx, "side", *id).await?;
            Ok(booking.call("book", *id).map(|()| *id)?)
        };
        read(script.reader(1..=3)).process(book).write(script.writer())
    }
    db.create(&["items", "side"]).await;
    db.run(&Script::default().fail("book", [2], Flaky, ALWAYS), recovering()).await.completed();
    assert_eq!((db.ids("items").await, db.ids("side").await), (vec![-2, 1, 3], vec![1, 3]));
}

on_every_database!(
    a_recovered_write_leaves_nothing_of_its_attempts,
    a_recovered_tx_processor_leaves_nothing_of_its_attempts
);

#[tokio::test]
async fn a_share_that_is_met_exactly_is_allowed() {
    #[step(skip(Planted, limit = "29%"))]
    fn nearly_a_third(#[resource] script: &Script) -> impl Pipeline {
        plain(script, 100)
    }
    run(&Script::default().bad("process", 1..=29), nearly_a_third()).await.completed();
    run(&Script::default().bad("process", 1..=30), nearly_a_third()).await.failed(&["29%"]);
}

#[tokio::test]
async fn two_patterns_of_one_variant_count_apart() {
    #[step(chunk = 1, skip(Planted::Bad(1..=2), limit = 2), skip(Planted::Bad(3), limit = 1))]
    fn by_value(#[resource] script: &Script) -> impl Pipeline {
        plain(script, 4)
    }
    let ran = run(&Script::default().bad("process", 1..=3), by_value()).await.completed();
    assert_eq!(ran.counts().skipped(), 3);
}

#[tokio::test]
async fn an_sql_error_never_counts_as_written() {
    #[step(no_rollback(Planted))]
    fn own_connection() -> impl Pipeline {
        let error = || anyhow::Error::new(DbErr::RecordNotInserted);
        read(iter([1])).write(move |_: &i32| Err::<(), _>(Disguised(Bad(1), error())))
    }

    /// Wraps an error that the rule names, and has a database's as its source.
    #[derive(Debug, thiserror::Error, Fault)]
    #[error("not stored")]
    struct Disguised(#[fault] Planted, #[source] anyhow::Error);

    assert_eq!(
        run(&Script::default(), own_connection()).await.failed(&["not stored"]).counts().written,
        0
    );
}
