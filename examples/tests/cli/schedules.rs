//! Replicas of `serve` that share schedules, and are killed.

use crate::{program::*, served::*};
use std::time::Duration;

fn every_second(db: &Db, rest: &str) {
    db.file("batch.toml", format!("[schedules.record-tick]\ncron = \"* * * * * *\"\n{rest}"));
}

async fn seconds(db: &Db) -> Vec<i64> {
    db.column("SELECT t.second FROM ticks t WHERE part = 0 ORDER BY 1").await
}

fn have_no_gap(seconds: &[i64]) -> bool {
    seconds.windows(2).all(|pair| pair[0] + 1 == pair[1])
}

async fn four_replicas_fire_each_tick_once(db: &Db) {
    every_second(db, "missed = \"all\"");
    let mut replicas = Vec::new();
    for _ in 0..4 {
        replicas.push(Served::start(db, "").await);
    }
    db.until(5, "ticks").await;
    assert!(have_no_gap(&seconds(db).await), "{:?}", seconds(db).await);
    let page = replicas[0].get("/jobs/record-tick/executions").await;
    let first = page["content"].as_array().unwrap().last().unwrap();
    let scheduled: batch::chrono::DateTime<batch::chrono::Utc> =
        first["parameters"]["scheduled-time"].as_str().unwrap().parse().unwrap();
    assert_eq!(
        (scheduled.timestamp(), &first["schedule"]),
        (seconds(db).await[0], &json!("record-tick"))
    );
    let twice = "SELECT 1 AS one FROM BATCH_JOB_EXECUTION \
                 GROUP BY JOB_INSTANCE_ID HAVING count(*) > 1";
    assert_eq!(db.count(&format!("({twice}) AS twice")).await, 0);
}

async fn replicas_that_give_a_tick_other_parameters_still_fire_it_once(db: &Db) {
    let mut replicas = Vec::new();
    for parts in 1..4 {
        every_second(db, &format!("overlap = true\nparameters = {{ parts = {parts} }}"));
        replicas.push(Served::start(db, "").await);
    }
    db.until(4, "ticks WHERE part = 0").await;
    assert!(seconds(db).await.is_sorted_by(|one, next| one < next), "{:?}", seconds(db).await);
}

async fn a_run_that_a_kill_or_a_shutdown_interrupts_is_resumed_before_the_next_tick(db: &Db) {
    every_second(db, "parameters = { parts = 40 }");
    for (rows, signal) in [(3, "KILL"), (15, "TERM")] {
        let served = Served::start(db, "").await;
        db.until(rows, "ticks").await;
        served.process.signal(signal);
        assert_eq!(served.process.wait().code, (signal == "TERM").then_some(0));
    }
    let served = Served::start(db, "").await;
    db.until(41, "ticks").await;
    assert_eq!(
        db.column::<i32>("SELECT part FROM ticks ORDER BY id LIMIT 41").await,
        Vec::from_iter((0..40).chain([0]))
    );
    for (id, status, exit_status) in
        [(1, "FAILED", "INTERRUPTED"), (2, "STOPPED", "INTERRUPTED"), (3, "COMPLETED", "COMPLETED")]
    {
        assert_eq!(served.until(id, status).await["exit_status"], exit_status);
    }
}

on_every_database!(
    four_replicas_fire_each_tick_once,
    replicas_that_give_a_tick_other_parameters_still_fire_it_once,
    a_run_that_a_kill_or_a_shutdown_interrupts_is_resumed_before_the_next_tick
);

async fn ticks_that_pass_with_no_replica_all_fire_for_a_job_that_takes_their_time_unless_it_is_told_once(
    db: &Db,
) {
    for (missed, is_whole) in [("missed = \"auto\"", true), ("missed = \"once\"", false)] {
        let db = &db.another().await;
        every_second(db, missed);
        let first = Served::start(db, "").await;
        db.until(1, "ticks").await;
        drop(first);
        tokio::time::sleep(Duration::from_millis(3200)).await;
        let _second = Served::start(db, "").await;
        db.until(4, "ticks").await;
        assert_eq!(have_no_gap(&seconds(db).await), is_whole);
    }
}

async fn what_has_failed_or_was_stopped_by_an_operator_or_ran_from_the_command_line_is_left_alone(
    db: &Db,
) {
    let by_hand = db.start("run record-tick --scheduled-time 2026-03-02T02:00:00Z --parts 900");
    db.until(1, "ticks").await;
    drop(by_hand);
    db.file(
        "batch.toml",
        "[schedules.failing]\njob = \"import-trades\"\ncron = \"* * * * * *\"\n\
         parameters = { input = \"absent\" }",
    );
    let replicas = [Served::start(db, "").await, Served::start(db, "").await];
    let launch = json!({"parameters": {"scheduled_time": "2026-03-03T02:00:00Z", "parts": 900}});
    let id = replicas[0].api(202, "POST /jobs/record-tick/launch", launch).await["execution_id"]
        .as_i64()
        .unwrap();
    replicas[1].api(202, &format!("POST /jobs/record-tick/stop/{id}"), Value::Null).await;
    db.until(4, "BATCH_JOB_EXECUTION WHERE STATUS = 'FAILED'").await;
    assert_eq!(
        db.count(
            "(SELECT 1 FROM BATCH_JOB_EXECUTION GROUP BY JOB_INSTANCE_ID HAVING count(*) > 1)"
        )
        .await,
        0
    );
}

async fn a_second_replica_does_not_undo_the_stop_of_a_run_at_start(db: &Db) {
    db.file(
        "batch.toml",
        "[schedules.first]\njob = \"record-tick\"\nat-start = true\nparameters = { parts = 900 }",
    );
    let first = Served::start(db, "").await;
    db.until(1, "ticks").await;
    let _second = Served::start(db, "").await;
    db.until(db.count("ticks").await + 10, "ticks").await;
    first.api(202, "POST /jobs/record-tick/stop/1", Value::Null).await;
    first.until(1, "STOPPED").await;
    tokio::time::sleep(Duration::from_millis(1500)).await;
    assert_eq!(db.count("BATCH_JOB_EXECUTION").await, 1);
}

async fn a_tick_that_an_operator_restarts_holds_off_the_next(db: &Db) {
    every_second(db, "parameters = { parts = 900 }");
    let served = Served::start(db, "").await;
    db.until(1, "ticks").await;
    served.process.signal("TERM");
    served.process.wait();
    db.batch("stop 1").exits(0, &["already ended"]);
    assert_eq!(db.count("BATCH_JOB_EXECUTION WHERE AWAITED = 1").await, 0);
    let _by_hand = db.start("restart 1");
    db.until(2, "BATCH_JOB_EXECUTION").await;
    let _served = Served::start(db, "").await;
    db.until(db.count("ticks").await + 50, "ticks").await;
    assert_eq!(db.count("BATCH_JOB_EXECUTION").await, 2);
}

async fn a_job_runs_once_at_start_and_the_jobs_own_schedule_is_listed(db: &Db) {
    db.file(
        "batch.toml",
        "[schedules.first]\njob = \"record-tick\"\nat-start = true\nparameters = { parts = 2 }",
    );
    let served = Served::start(db, "").await;
    served.until(1, "COMPLETED").await;
    // The scheduler looks at its schedules every second.
    tokio::time::sleep(Duration::from_millis(1500)).await;
    assert_eq!((db.count("BATCH_JOB_EXECUTION").await, db.count("ticks").await), (1, 2));
    let listed = served.get("/schedules").await;
    assert_eq!(
        (&listed[0]["next_run"], &listed[1]["cron"], &listed[1]["zone"]),
        (&Value::Null, &json!("0 0 2 * * ?"), &json!("Europe/Oslo"))
    );
    assert!(
        ["T00:00:00Z", "T01:00:00Z"]
            .iter()
            .any(|time| listed[1]["next_run"].as_str().unwrap().ends_with(time))
    );
}

async fn a_schedule_that_cannot_work_is_refused_at_start(db: &Db) {
    for (section, words) in [
        ("[schedules.record-tik]\nat-start = true", "did you mean `record-tick`"),
        (
            "[schedules.record-tick]\ncron = \"0 0 2 ? * 1\"",
            "Monday in Spring and Sunday in Quartz",
        ),
        ("[schedules.record-tick]\nzone = \"Europe/Olso\"", "did you mean `Europe/Oslo`"),
        (
            "[schedules.record-tick]\nparameters = { scheduled-time = \"2026-03-02T02:00:00Z\" }",
            "the scheduler gives",
        ),
        ("[schedules.import-trades]\ncron = \"@daily\"", "needs `input`"),
        ("[schedules.record-tick]\nparameters = { parts = \"many\" }", "`parts`"),
    ] {
        db.file("batch.toml", section);
        db.batch("serve --listen 127.0.0.1:0").exits(2, &[words]);
    }
}

on!(
    [sqlite],
    ticks_that_pass_with_no_replica_all_fire_for_a_job_that_takes_their_time_unless_it_is_told_once,
    what_has_failed_or_was_stopped_by_an_operator_or_ran_from_the_command_line_is_left_alone,
    a_second_replica_does_not_undo_the_stop_of_a_run_at_start,
    a_tick_that_an_operator_restarts_holds_off_the_next,
    a_job_runs_once_at_start_and_the_jobs_own_schedule_is_listed,
    a_schedule_that_cannot_work_is_refused_at_start
);
