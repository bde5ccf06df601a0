//! Instances that version 1 of the stored formats has left. See `fixtures/README.md`.

use crate::operator::*;

const URL: &str = "https://ann:s3cret@example.com/v1";

async fn as_version_1_left_it(db: &Db) {
    db.execute(include_str!("../fixtures/version-1.sql")).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_stored_password_is_not_shown_and_still_finds_its_instance() {
    let db = &Db::sqlite().await;
    as_version_1_left_it(db).await;
    assert_eq!(db.count("BATCH_JOB_EXECUTION WHERE EXIT_MESSAGE LIKE '%s3cret%'").await, 1);
    let shown = ["history", "history --json", "show 1", "show 1 --json"]
        .map(|line| db.enter(line).exits(0, &["***"]));
    assert!(!format!("{shown:?}").contains("s3cret"), "{shown:?}");
    let notes = db.count("notes").await;
    db.enter(&format!("run pay-api --api {URL}")).exits(0, &[]);
    db.enter(&format!("run pay-api --api {URL}")).exits(4, &[]);
    assert_eq!((db.count("notes").await, db.count("BATCH_JOB_INSTANCE").await), (notes, 4));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_stop_that_was_passed_stays_passed() {
    let db = &Db::sqlite().await;
    as_version_1_left_it(db).await;
    let notes = db.count("notes").await;
    db.enter("run paused").exits(0, &[]);
    assert_eq!(db.count("notes").await, notes);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn half_read_queries_and_ranges_are_finished() {
    let db = &Db::sqlite().await;
    as_version_1_left_it(db).await;
    assert_eq!(db.count("payments").await, 4 + 5);
    for job in ["pay-from-table", "pay-from-ranges"] {
        db.enter(&format!("run {job}")).exits(0, &[]);
    }
    assert_eq!(db.paid().await, [1, 1, 2, 2, 3, 3, 4, 4, 5, 5, 6, 6]);
}
