//! `workers`, `concurrency` and `rate`: what runs at once, and that nothing else changes.

use crate::support::*;
use std::{
    sync::{
        Arc, Barrier, Mutex,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::{Duration, Instant},
};
use tokio::sync::Notify;

#[derive(Debug, serde::Serialize, serde::Deserialize)]
struct Row {
    id: i64,
    day: NaiveDate,
    amount: Decimal,
    note: Option<String>,
}

fn positive(row: &Row) -> Result<(), Planted> {
    if row.amount.is_sign_negative() { Err(Planted::Bad(row.id)) } else { Ok(()) }
}

#[step(chunk = 7, skip(ParseError, Planted, limit = unlimited))]
fn convert(input: &Path, output: &Path) -> impl Pipeline {
    read(csv::<Row>(input))
        .check(positive)
        .filter(|row| row.id % 10 != 0)
        .write(to_json_lines(output))
}

/// Counts the calls that are under way.
#[derive(Default)]
struct Gauge {
    now: AtomicUsize,
    most: AtomicUsize,
    calls: AtomicUsize,
}

impl Gauge {
    async fn during(&self, work: impl Future<Output = ()>) {
        self.calls.fetch_add(1, SeqCst);
        self.most.fetch_max(self.now.fetch_add(1, SeqCst) + 1, SeqCst);
        work.await;
        self.now.fetch_sub(1, SeqCst);
    }
}

async fn with(db: &Db, assignments: &[&str], step: impl Step) -> Ran {
    run_with(db.launcher().await.settings(settings(assignments)), step).await
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn workers_give_the_output_counts_and_rejects_of_one() {
    let db = &Db::sqlite().await;
    let mut random = fastrand::Rng::with_seed(8);
    let row = |id| match random.u8(..12) {
        0 => format!("{id},someday,1,\r\n"),
        1 => format!("{id},2026-03-02,-1,\n\n"),
        2 => format!("{id},2026-03-02\n"),
        3 => format!("{id},2026-03-02,1,\"two\nlines\"\n"),
        4 => format!("{id},2026-03-02,1,\"a\"b\n"),
        _ => format!("{id},2 Mar 2026,{id}.50,é\n"),
    };
    let input = db.file(
        "in.csv",
        format!(
            "id,day,amount,note\n{}501,2026-03-02,1,\"open",
            (1..=500).map(row).collect::<String>()
        ),
    );
    let mut results = Vec::new();
    for workers in ["convert.workers=1", "convert.workers=4"] {
        let own = db.another().await;
        let ran = with(&own, &[workers], convert(&input, &own.path("out"))).await.completed();
        results.push((ran.counts(), own.rejects(&ran).await, own.read("out")));
    }
    assert!(results[0] == results[1] && results[0].1.len() > 100, "{results:?}");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn what_a_worker_has_parsed_still_refuses_an_option_that_contradicts_it() {
    let db = &Db::sqlite().await;
    let rows: String = (1..=40)
        .map(|id| {
            format!(
                "{id},{},1,\n",
                match id {
                    20 => "25/03/2026",
                    39 => "03/04/2026",
                    _ => "2026-03-02",
                }
            )
        })
        .collect();
    let (input, output) =
        (db.file("in.csv", format!("id,day,amount,note\n{rows}")), db.path("out"));
    with(db, &["convert.workers=3"], convert(&input, &output))
        .await
        .failed(&["in.csv:40", "date-order"]);
    with(db, &["convert.date-order=mdy"], convert(&input, &output))
        .await
        .refused(&["dates in the other order"]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_share_is_judged_when_the_last_group_fills_its_chunk() {
    let db = &Db::sqlite().await;
    #[step(chunk = 3, skip(Planted, limit = "50%"))]
    fn pairs() -> impl Pipeline {
        read(iter(0..4)).group(|id: &i64| id / 2).write(|_: &Vec<i64>| Ok::<_, Planted>(()))
    }
    assert_eq!(with(db, &[], pairs()).await.completed().counts().written, 4);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn workers_really_run_at_once() {
    let db = &Db::sqlite().await;
    #[step(chunk = 1, workers = 3)]
    fn meet() -> impl Pipeline {
        let all_three = Barrier::new(3);
        read(iter(1..=9))
            .check(move |_: &i64| Ok::<_, Planted>(_ = all_three.wait()))
            .process(to_item)
            .write(insert::<item::Entity>().create_table())
    }
    with(db, &[], meet()).await.completed();
    assert_eq!(db.count("items").await, 9);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn set_is_refused_for_a_stage_that_may_change_or_cannot_overlap() {
    let db = &Db::sqlite().await;
    #[step]
    fn counting() -> impl Pipeline {
        let mut seen = 0;
        read(iter(1..=3)).write(move |id: &i64| {
            seen += id;
            Ok::<_, Planted>(assert!(seen > 0))
        })
    }
    with(db, &["counting.workers=2"], counting()).await.failed(&["`Fn + Sync`"]);
    with(db, &["convert.concurrency=2"], convert(&db.path("in"), &db.path("out")))
        .await
        .failed(&["async functions"]);
    with(db, &["convert.workers=9999"], convert(&db.path("in"), &db.path("out")))
        .await
        .failed(&["1 to 256"]);
    with(db, &[], counting()).await.completed();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn calls_overlap_up_to_the_limit_and_a_slow_one_holds_up_no_other_chunk() {
    let db = &Db::sqlite().await;
    #[step(chunk = 10, concurrency = 4)]
    fn ask(output: &Path, #[resource] gauge: Arc<Gauge>) -> impl Pipeline {
        let far_on = Notify::new();
        let call = async move |id: &i64| {
            gauge
                .during(async {
                    match id {
                        2 => far_on.notified().await,
                        25 => far_on.notify_one(),
                        _ => tokio::time::sleep(Duration::from_millis(*id as u64 % 3)).await,
                    }
                })
                .await;
            to_item(id)
        };
        read(iter(1..=100)).process(call).write(to_csv(output))
    }
    let launcher = db.launcher().await.provide(Gauge::default());
    let most = async |job: &Job| {
        job.run(ask(&db.path("out"))).await?;
        Ok(assert_eq!(job.resource::<Gauge>()?.most.load(SeqCst), 4))
    };
    Ran(launcher.launch(Launch::new("test"), most).await.unwrap()).completed();
    assert_eq!(
        db.read("out"),
        (1..=100).fold("id\n".to_owned(), |text, id| format!("{text}{id}\n"))
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_writers_calls_overlap_within_one_chunk_and_end_soon_after_a_failure() {
    let db = &Db::sqlite().await;
    #[step(
        chunk = 50,
        concurrency = 5,
        skip(Planted::Bad(..)),
        retry(Planted::Flaky(..), limit = 1)
    )]
    fn send(
        #[resource] script: Script,
        #[resource] keys: Arc<Mutex<Vec<String>>>,
    ) -> impl Pipeline {
        read(iter(1..=150).replayable()).write(async move |id: &i64, key: &IdempotencyKey| {
            tokio::task::yield_now().await;
            script.call("send", *id).map(|()| keys.lock().unwrap().push(key.to_string()))
        })
    }
    let script = Script::default().bad("send", [7]).fail("send", [9], Planted::Flaky, 1).fail(
        "send",
        [60],
        Planted::Broken,
        1,
    );
    let launcher =
        db.launcher().await.provide(script.clone()).provide(Mutex::new(Vec::<String>::new()));
    let counts = run_with(launcher.clone(), send()).await.failed(&["record 60"]).counts();
    assert_eq!((counts.written, counts.write_skips, counts.retries), (49, 1, 1));
    assert!(script.calls("send").iter().all(|id| *id < 70), "{:?}", script.calls("send"));
    let distinct_keys = async |job: &Job| {
        job.run(send()).await?;
        let keys = job.resource::<Mutex<Vec<String>>>()?.lock().unwrap().clone();
        Ok(assert_eq!(std::collections::HashSet::<String>::from_iter(keys).len(), 149))
    };
    Ran(launcher.launch(Launch::new("test"), distinct_keys).await.unwrap()).completed();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn retries_and_partitions_count_against_one_rate() {
    let db = &Db::sqlite().await;
    #[step(concurrency = calls, rate = "100/s", retry(Planted, limit = 1))]
    fn paced(first: i64, calls: usize, #[resource] script: Script) -> impl Pipeline {
        read(iter(first..first + 5)).write(async move |id: &i64| script.call("send", *id))
    }
    for calls in [1, 8] {
        let (script, start) =
            (Script::default().fail("send", 0..15, Planted::Flaky, 1), Instant::now());
        let body = async |job: &Job| {
            Ok(job
                .partition([0, 5, 10], |first| paced(first, calls))
                .parallel(3)
                .await
                .map(drop)?)
        };
        launch(&db.another().await, &script, body).await.completed();
        assert_eq!(script.calls("send").len(), 30);
        assert!(start.elapsed() >= Duration::from_millis(290));
    }
}
