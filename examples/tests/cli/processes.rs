//! Kills, signals, frozen owners and rivals.

#![cfg(unix)]

use crate::program::*;
use batch::store::Repository;
use std::time::Duration;

/// One row a commit, so that the job runs for long enough to be disturbed.
const SLOWLY: &str = "run import-trades --input in.csv --set load-trades.chunk=1";
const QUICKLY: &str = "run import-trades --input in.csv --json";
const ROWS: u32 = 60_000;

/// A table without a key, in which a doubled row would stay.
async fn prepare(db: &Db, rows: u32) {
    let decimal = db.decimal();
    let columns = format!(
        "id bigint, account text, symbol text, quantity integer, price {decimal}, traded_on date, \
         note text, value {decimal}"
    );
    db.execute(&format!("CREATE TABLE trades ({columns})")).await;
    db.trades("in.csv", 1..=rows);
}

async fn assert_whole(db: &Db, rows: u32) {
    let distinct = db.count("(SELECT DISTINCT id FROM trades) AS once").await;
    assert_eq!((db.count("trades").await, distinct), (rows.into(), rows.into()));
    let shares = db.column::<i64>("SELECT WRITE_COUNT FROM BATCH_STEP_EXECUTION").await;
    assert_eq!(shares.iter().sum::<i64>(), i64::from(rows));
}

async fn statuses(db: &Db) -> Vec<String> {
    db.column("SELECT STATUS FROM BATCH_JOB_EXECUTION ORDER BY JOB_EXECUTION_ID").await
}

async fn after_kill_9_the_same_command_resumes_at_once(db: &Db) {
    prepare(db, ROWS).await;
    let first = db.start(SLOWLY);
    db.until(3, "trades").await;
    db.batch(QUICKLY)
        .exits(5, &["running elsewhere", &format!("process {}", first.id()), "stop 1"]);
    db.batch("abandon 1").exits(5, &[]);
    drop(first);
    assert_eq!(db.batch(QUICKLY).exits(0, &[]).json()["steps"][0]["written"], ROWS);
    assert_eq!(statuses(db).await, ["FAILED", "COMPLETED"]);
    assert_whole(db, ROWS).await;
}

async fn a_signal_stops_cleanly_and_restart_finishes(db: &Db) {
    prepare(db, ROWS).await;
    for signal in ["TERM", "INT"] {
        let before = db.count("trades").await;
        let running = db.start(SLOWLY);
        db.until(before + 3, "trades").await;
        running.signal(signal);
        running.wait().exits(3, &["STOPPED", "records are committed", "restart"]);
    }
    db.batch("restart 2").exits(0, &[]);
    assert_eq!(statuses(db).await, ["STOPPED", "STOPPED", "COMPLETED"]);
    assert_whole(db, ROWS).await;
}

async fn stop_gets_through_to_a_busy_job(db: &Db) {
    prepare(db, ROWS).await;
    let running = db.start(SLOWLY);
    db.until(3, "trades").await;
    db.batch("stop 1").exits(0, &["will stop"]);
    running.wait().exits(3, &[]);
    db.batch("stop 1").exits(0, &["already ended: STOPPED"]);
}

async fn a_job_that_is_stopped_at_random_moments_can_always_be_finished(db: &Db) {
    prepare(db, 1500).await;
    let repository = batch::SqlRepository::open(&db.url, "BATCH_").await.unwrap();
    let (mut random, mut instances) = (fastrand::Rng::with_seed(5), 1);
    let moments = if std::env::var_os("CI").is_some() { 200 } else { 20 };
    for execution in 1..=moments {
        let running = db.start(&format!("{SLOWLY} --again"));
        db.until(execution, "BATCH_JOB_EXECUTION").await;
        tokio::time::sleep(Duration::from_millis(
            random.u64(..300) * u64::from(random.u8(..4) == 0),
        ))
        .await;
        repository.request_stop(execution).await.unwrap();
        let ended = running.wait();
        assert!(matches!(ended.code, Some(0 | 3)), "{ended:?}");
        instances += i64::from(ended.code == Some(0));
    }
    db.batch(&format!("{QUICKLY} --again")).exits(0, &[]);
    assert_eq!(
        db.count(&format!(
            "(SELECT id FROM trades GROUP BY id HAVING count(*) = {instances}) AS whole"
        ))
        .await,
        1500
    );
}

async fn twenty_processes_share_one_empty_database(db: &Db) {
    let start = |number: u32| {
        db.trades(&format!("{number}.csv"), number * 1000..number * 1000 + 300);
        db.start(&format!("run import-trades --input {number}.csv --set load-trades.chunk=10"))
    };
    for running in (1..=20).map(start).collect::<Vec<_>>() {
        running.wait().exits(0, &[]);
    }
    assert_eq!(db.count("trades").await, 6000);
}

async fn of_several_launches_of_one_instance_one_runs(db: &Db) {
    prepare(db, 5000).await;
    let mut codes: Vec<_> =
        [(); 6].map(|()| db.start(QUICKLY)).map(|running| running.wait().code.unwrap()).into();
    codes.retain(|code| !matches!(code, 4 | 5));
    assert_eq!(codes, [0]);
    assert_whole(db, 5000).await;
}

on_every_database!(
    after_kill_9_the_same_command_resumes_at_once,
    a_signal_stops_cleanly_and_restart_finishes,
    stop_gets_through_to_a_busy_job,
    a_job_that_is_stopped_at_random_moments_can_always_be_finished,
    twenty_processes_share_one_empty_database,
    of_several_launches_of_one_instance_one_runs
);

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_frozen_owner_is_named_and_not_taken_over() {
    let db = &Db::sqlite().await;
    prepare(db, ROWS).await;
    let frozen = db.start(SLOWLY);
    db.until(3, "trades").await;
    frozen.signal("STOP");
    db.batch(QUICKLY).exits(5, &[&format!("process {}", frozen.id())]);
}

async fn a_frozen_owner_is_taken_over_once_its_lease_ends_and_commits_nothing_when_it_thaws(
    db: &Db,
) {
    prepare(db, ROWS).await;
    let frozen = db.start(SLOWLY);
    db.until(3, "trades").await;
    let is_reporting = "pg_stat_activity WHERE datname = current_database() \
                        AND application_name = '' AND state = 'idle in transaction'";
    loop {
        frozen.signal("STOP");
        db.batch(QUICKLY).exits(5, &[]);
        if db.count(is_reporting).await == 0 {
            break;
        }
        frozen.signal("CONT");
    }
    db.execute("UPDATE BATCH_JOB_EXECUTION SET LAST_UPDATED = LAST_UPDATED - interval '1 minute'")
        .await;
    db.batch(QUICKLY).exits(0, &[]);
    frozen.signal("CONT");
    frozen.wait().exits(1, &["taken over"]);
    assert_eq!(statuses(db).await, ["FAILED", "COMPLETED"]);
    assert_whole(db, ROWS).await;
}

async fn a_killed_owners_running_statement_does_not_hold_up_the_restart(db: &Db) {
    prepare(db, 10).await;
    db.execute(
        "CREATE UNIQUE INDEX ON trades (id); CREATE SEQUENCE naps;
         CREATE FUNCTION nap() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
         IF nextval('naps') = 1 THEN PERFORM pg_sleep(3600); END IF; RETURN NULL; END $$;
         CREATE TRIGGER nap AFTER INSERT ON trades FOR EACH ROW WHEN (NEW.id = 5) \
         EXECUTE FUNCTION nap()",
    )
    .await;
    let killed = db.start(SLOWLY);
    db.until(1, "pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'")
        .await;
    drop(killed);
    db.batch(QUICKLY).exits(0, &[]);
    assert_whole(db, 10).await;
}

on_postgres!(
    a_frozen_owner_is_taken_over_once_its_lease_ends_and_commits_nothing_when_it_thaws,
    a_killed_owners_running_statement_does_not_hold_up_the_restart
);
