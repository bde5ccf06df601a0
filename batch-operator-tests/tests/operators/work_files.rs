//! Files that one step hands to another.

use crate::operator::*;

const BY_SCRIPT: &str = "run relay-by-script --input in.csv";

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_published_file_that_is_gone_is_not_left_out_of_a_pattern() {
    let db = &Db::sqlite().await;
    for deployed in ["DEPLOYED=", "DEPLOYED=partitions"] {
        for (words, expected) in [("--redo split", ids(1..=6)), ("--accept-file", vec![1, 2, 5, 6])]
        {
            let db = &db.another().await;
            db.with_tables().await.payments("in.csv", 1..=6);
            db.enter("FAIL=tidy run relay-in-parts --input in.csv").exits(1, &["tidy is broken"]);
            std::fs::remove_file(db.path("parts/part-00002.csv")).unwrap();
            let refused = db
                .enter(&format!("{deployed} restart 1"))
                .exits(6, &["parts/part-00002.csv has gone"]);
            db.enter(&format!("{deployed} {}", refused.command(words))).exits(0, &[]);
            assert_eq!(db.paid().await, expected);
        }
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_tasklet_may_delete_a_published_file_in_a_folder_that_it_names() {
    let db = &Db::sqlite().await;
    db.with_tables().await.payments("in.csv", 1..=6);
    db.enter("DEPLOYED=drop-part run relay-in-parts --input in.csv").exits(0, &[]);
    assert_eq!(db.paid().await, [1, 2, 5, 6]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn two_steps_that_read_one_pattern_get_the_same_files() {
    let db = &Db::sqlite().await;
    db.with_tables().await.payments("a.csv", 1..=2);
    db.enter("FAIL=finish run read-twice --pattern '*.csv'").exits(1, &["finish is broken"]);
    db.payments("b.csv", 3..=4);
    let refused = db.enter("restart 1").exits(6, &["b.csv has come"]);
    db.execute("DELETE FROM payments").await;
    db.enter(&refused.command("--redo load")).exits(0, &[]);
    assert_eq!((db.paid().await, db.count("notes").await), (ids(1..=4), 6));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_step_that_always_starts_does_not_take_a_delivery_that_the_load_would_miss() {
    let db = &Db::sqlite().await;
    db.with_tables().await.payments("in.csv", 1..=2);
    for _ in 0..2 {
        db.enter("FAIL=notify run relay-afresh --input in.csv").exits(1, &["notify is broken"]);
    }
    db.payments("in.csv", 3..=4);
    let refused = db
        .enter("run relay-afresh --input in.csv")
        .exits(6, &["in.csv is not the file that fetch has read"]);
    refused.commands()[..2].iter().for_each(|command| _ = db.enter(command).exits(0, &[]));
    assert_eq!(db.paid().await, ids(1..=4));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_program_that_has_rewritten_a_work_file_may_fail_or_be_killed() {
    let db = &Db::sqlite().await;
    for (end, code) in [("exit 1", Some(1)), ("kill -9 $PPID", None)] {
        let db = &db.another().await;
        db.with_tables().await.payments("in.csv", 1..=2);
        db.payments("sorted.csv", [2, 1]);
        assert_eq!(
            db.enter(&format!("'SCRIPT=/bin/cp sorted.csv work.csv; {end}' {BY_SCRIPT}")).code,
            code
        );
        db.enter(&format!("SCRIPT=true {BY_SCRIPT}")).exits(0, &[]);
        assert_eq!(db.column::<i64>("SELECT id FROM payments ORDER BY rowid").await, [2, 1]);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_work_file_that_is_replaced_after_a_program_has_failed_is_refused() {
    let db = &Db::sqlite().await;
    db.with_tables().await.payments("in.csv", 1..=2);
    db.enter(&format!("SCRIPT=false {BY_SCRIPT}")).exits(1, &["ended with exit status: 1"]);
    db.payments("work.csv", 8..=9);
    let later = std::time::SystemTime::now() + std::time::Duration::from_secs(1);
    std::fs::File::open(db.path("work.csv")).unwrap().set_modified(later).unwrap();
    db.enter(&format!("SCRIPT=true {BY_SCRIPT}"))
        .exits(6, &["work.csv is not the file that stage has written"]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn an_input_that_changes_while_a_program_runs_is_a_new_delivery_unless_the_program_mentions_it()
 {
    let db = &Db::sqlite().await;
    for (script, code, end) in [
        ("/bin/cp next.csv in.c?v", 6, "in.csv is not the file that stage has read"),
        ("/bin/cp next.csv in.csv", 0, "COMPLETED"),
    ] {
        let db = &db.another().await;
        db.with_tables().await.payments("in.csv", 1..=2);
        db.payments("next.csv", 3..=5);
        db.enter(&format!("'SCRIPT={script}' {BY_SCRIPT}")).exits(code, &[end]);
    }
}
