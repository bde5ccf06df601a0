//! Advice that has to work when it is followed.

use crate::operator::*;

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn after_the_body_has_given_up_the_printed_command_resumes_the_attempt() {
    let db = &Db::sqlite().await;
    db.with_tables().await.payments("in.csv", [1, 2, -3, -4]);
    let failed = db.enter("run give-up --input in.csv").exits(1, &["the file is bad"]);
    assert!(!failed.stderr.contains("run the same command"));
    db.payments("in.csv", 1..=4);
    db.enter(&failed.commands()[0]).exits(0, &[]);
    assert_eq!(db.paid().await, ids(1..=4));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn after_the_body_has_given_up_the_printed_limit_lets_the_attempt_through() {
    let db = &Db::sqlite().await;
    db.with_tables().await.payments("in.csv", [1, 2, -3, -4]);
    db.enter(&db.enter("run give-up --input in.csv").command("skip-limit"))
        .exits(0, &["WITH SKIPS"]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_job_that_is_not_restartable_is_not_told_to_restart() {
    let db = &Db::sqlite().await;
    db.with_tables().await.payments("in.csv", 1..=4);
    let failed = db.enter("FAIL=id-3 run pay-once --input in.csv").exits(1, &["not restartable"]);
    assert_eq!(db.enter("restart 1").exits(6, &["not restartable"]).commands(), failed.commands());
    db.execute("DELETE FROM payments").await;
    failed.commands().iter().for_each(|command| _ = db.enter(command).exits(0, &[]));
    assert_eq!(db.paid().await, ids(1..=4));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn after_the_last_start_that_a_limit_allows_the_printed_command_allows_another() {
    let db = &Db::sqlite().await;
    let failed = db.enter("FAIL=fragile run limited").exits(1, &["start_limit"]);
    let refused = db.enter("restart 1").exits(6, &["start_limit"]);
    assert_eq!(refused.commands()[0].replace("restart 2", "restart 1"), failed.commands()[0]);
    db.enter(&refused.commands()[0]).exits(0, &[]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_history_in_memory_shows_the_rejects_themselves_and_a_command_that_needs_none() {
    let db = &Db::sqlite().await;
    db.with_tables().await.payments("in.csv", (1..=12).map(|id| -id));
    let failed = db
        .enter("run pay-daily --input in.csv --repository-url memory")
        .exits(1, &["more than 1 record"]);
    let completed = db
        .enter(&failed.commands()[0].replace("skip-limit=10", "skip-limit=20"))
        .exits(0, &["in.csv:2: ", "1,-1", "in.csv:13: ", "12,-12"]);
    assert!(!completed.stdout.contains("operated rejects"));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn an_unknown_option_gets_the_list_and_no_far_fetched_guess() {
    let db = &Db::sqlite().await;
    db.enter("run limited --set load.limit=100")
        .exits(2, &["did you mean `skip-limit`?", "chunk, skip-limit"]);
    assert!(
        !db.enter("run limited --set load.speed=100")
            .exits(2, &["chunk, skip-limit"])
            .stderr
            .contains("did you mean")
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_skip_limit_of_zero_is_described_truly() {
    let db = &Db::sqlite().await;
    db.with_tables().await.payments("in.csv", [-1]);
    db.enter("run pay --input in.csv --set load.skip-limit=0")
        .exits(1, &["a record would be skipped, and the limit allows none"]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_stop_that_is_passed_leaves_no_step_in_the_history() {
    let db = &Db::sqlite().await;
    db.with_tables().await.enter("run paused").exits(3, &["PAUSED"]);
    db.enter("FAIL=finish run paused").exits(1, &["finish is broken"]);
    db.enter("run paused").exits(0, &[]);
    let steps: Vec<String> =
        db.column("SELECT DISTINCT STEP_NAME FROM BATCH_STEP_EXECUTION ORDER BY 1").await;
    assert_eq!(steps, ["finish", "notify"]);
}
