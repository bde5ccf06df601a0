//! Files that are replaced, repaired, copied and collected between runs.

use crate::{operator::*, program::start};
use std::fs;

const PAY: &str = "run pay --input in.csv";

async fn a_new_delivery_is_not_archived_unread_and_the_printed_commands_load_it(db: &Db) {
    db.with_tables().await.payments("in.csv", 1..=3);
    db.enter(&format!("FAIL=notify {PAY}")).exits(1, &["notify is broken"]);
    db.payments("in.csv", 4..=6);
    let refused = db.enter(PAY).exits(6, &["in.csv is not the file that load has read"]);
    assert_eq!((db.count("notes").await, db.path("archive").exists()), (0, false));

    let commands = refused.commands();
    db.enter(&commands[0]).exits(0, &["stays where it is"]);
    db.enter(PAY).exits(6, &["not read what is now in in.csv"]);
    db.enter(&commands[1]).exits(0, &[]);
    assert_eq!((db.paid().await, db.count("notes").await), (ids(1..=6), 2));
    assert_eq!(db.read("archive/2.csv"), "id,amount\n4,4\n5,5\n6,6\n");
}

async fn a_repaired_copy_finishes_its_instance_and_is_not_loaded_again(db: &Db) {
    db.with_tables().await.payments("in.csv", [1, 2, -3, -4, 5]);
    db.payments("fixed.csv", 1..=5);
    let run = |file: &str| db.enter(&format!("DEPLOYED=no-archive run pay --input {file}"));
    run("in.csv").exits(1, &["more than 1 record"]);
    let refused = run("fixed.csv").exits(6, &["would be loaded twice"]);
    db.enter(&format!("DEPLOYED=no-archive {}", refused.command("restart 1 --param input=")))
        .exits(0, &[]);
    run("fixed.csv").exits(4, &[]);
    run("in.csv").exits(4, &[]);
    db.enter("restart 2").exits(6, &["abandoned"]);
    assert_eq!(db.paid().await, ids(1..=5));

    db.payments("fixed.csv", 6..=7);
    db.enter(&run("fixed.csv").exits(6, &["not read what is now in fixed.csv"]).command("--again"))
        .exits(0, &[]);
    assert_eq!(db.paid().await, ids(1..=7));
}

async fn of_two_identical_files_that_start_at_once_one_is_loaded(db: &Db) {
    db.with_tables().await.enter("migrate").exits(0, &[]);
    for (job, flag) in [("pay", "--input"), ("pay-files", "--pattern")] {
        db.execute("DELETE FROM payments").await;
        ["a.csv", "b.csv"].into_iter().for_each(|name| db.payments(name, 1..=100));
        let run = |name: &str| start(&mut db.shell(&format!("SLOW=rows run {job} {flag} {name}")));
        let mut ends = [run("a.csv"), run("b.csv")].map(|running| running.wait());
        ends.sort_by_key(|end| end.code);
        assert_eq!(ends.each_ref().map(|end| end.code), [Some(0), Some(6)], "{ends:?}");
        if job == "pay" {
            db.enter(&ends[1].commands()[2]).exits(6, &["would be loaded twice"]);
        }
        assert_eq!(db.paid().await, ids(1..=100));
    }
}

async fn the_part_that_a_failed_attempt_has_loaded_is_not_loaded_again(db: &Db) {
    db.with_tables().await.payments("in/a.csv", [1, 2, -3, -4]);
    db.enter("run inbox --folder in").exits(0, &["PARTLY LOADED"]);
    fs::remove_file(db.path("in/a.csv")).unwrap();
    db.payments("in/a-fixed.csv", 1..=4);
    db.enter("prune --older-than 0s").exits(0, &["pruned: 1"]);
    let refused =
        db.enter("run inbox --folder in").exits(6, &["starts with the 2 records", "a.csv"]);
    assert_eq!(db.paid().await, [1, 2]);

    db.execute("DELETE FROM payments").await;
    db.enter(&refused.command("--accept-overlap")).exits(0, &[]);
    assert_eq!(db.paid().await, ids(1..=4));
}

async fn a_pattern_of_many_files_resumes_after_some_are_collected_and_notices_new_ones(db: &Db) {
    db.with_tables().await;
    (1..=40).for_each(|id| db.payments(&format!("in/{id:02}.csv"), [id]));
    let run = "DEPLOYED=no-archive run pay --input 'in/*.csv'";
    db.enter(&format!("FAIL=id-35 {run}")).exits(1, &["id-35 is broken"]);
    (1..=10).for_each(|id| fs::remove_file(db.path(&format!("in/{id:02}.csv"))).unwrap());
    db.payments("in/11.csv", [77]);
    db.enter(run).exits(6, &["in/11.csv is already committed, and has changed"]);
    db.payments("in/11.csv", [11]);
    db.enter(run).exits(0, &[]);
    db.enter(run).exits(4, &[]);
    assert_eq!(db.paid().await, ids(1..=40));
    let shown = db.enter("show 3 --json").json();
    assert_eq!(
        shown["files"].as_array().unwrap().iter().filter(|file| file["hash"].is_string()).count(),
        40
    );

    db.payments("in/41.csv", [41]);
    db.payments("in/12.csv", [78]);
    db.enter(run).exits(6, &["in/12.csv", "in/41.csv"]);
    db.enter("prune --older-than 0s").exits(0, &["pruned: 1"]);
    db.enter(run).exits(6, &["in/12.csv", "in/41.csv"]);
}

on_every_database!(
    a_new_delivery_is_not_archived_unread_and_the_printed_commands_load_it,
    a_repaired_copy_finishes_its_instance_and_is_not_loaded_again,
    of_two_identical_files_that_start_at_once_one_is_loaded,
    the_part_that_a_failed_attempt_has_loaded_is_not_loaded_again,
    a_pattern_of_many_files_resumes_after_some_are_collected_and_notices_new_ones
);

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn other_content_under_a_completed_name_is_refused_and_the_same_content_is_a_repeat() {
    let db = &Db::sqlite().await;
    db.with_tables().await.payments("in.csv", 1..=3);
    db.enter(PAY).exits(0, &[]);
    db.enter("show 1").exits(0, &["in.csv", "read", "moved away", "archive/1.csv"]);
    db.enter(PAY).exits(4, &[]);
    db.payments("in.csv", 1..=3);
    db.enter(PAY).exits(4, &[]);
    db.payments("in.csv", [1, 2, 4]);
    db.enter(&db.enter(PAY).exits(6, &["not read what is now in in.csv"]).command("--again"))
        .exits(0, &[]);
    assert_eq!(db.paid().await, [1, 1, 2, 2, 3, 4]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_repeatable_jobs_next_instance_takes_new_content() {
    let db = &Db::sqlite().await;
    db.with_tables().await;
    for day in [1..=2, 3..=4] {
        db.payments("in.csv", day);
        db.enter("run pay-daily --input in.csv").exits(0, &[]);
    }
    assert_eq!(db.paid().await, ids(1..=4));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_new_delivery_is_noticed_after_a_kill_that_the_history_has_not_heard_of() {
    let db = &Db::sqlite().await;
    db.with_tables().await.payments("in.csv", 1..=3);
    // The moments are the load's start, its two chunks, and its end.
    db.enter(&format!("DIE=moment-3 {PAY}")).exits(137, &[]);
    db.payments("in.csv", 4..=6);
    for command in &db.enter(PAY).exits(6, &["in.csv is not the file"]).commands()[..2] {
        db.enter(command).exits(0, &[]);
    }
    assert_eq!(db.paid().await, ids(1..=6));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_corrected_delivery_is_loaded_by_the_printed_redo() {
    let db = &Db::sqlite().await;
    db.with_tables().await.payments("in.csv", 1..=3);
    db.enter(&format!("FAIL=notify {PAY}")).exits(1, &["notify is broken"]);
    db.payments("in.csv", [1, 2, 4]);
    let refused = db.enter(PAY).exits(6, &["in.csv is not the file"]);
    db.execute("DELETE FROM payments").await;
    db.enter(&refused.command("--redo load")).exits(0, &[]);
    assert_eq!((db.paid().await, db.path("in.csv").exists()), (vec![1, 2, 4], false));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn an_input_that_is_gone_is_no_change() {
    let db = &Db::sqlite().await;
    db.with_tables().await.payments("in.csv", 1..=3);
    db.enter(&format!("FAIL=notify {PAY}")).exits(1, &["notify is broken"]);
    fs::remove_file(db.path("in.csv")).unwrap();
    db.enter(PAY).exits(0, &["in.csv is gone"]);
    assert_eq!(db.paid().await, ids(1..=3));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn another_path_takes_the_place_of_a_loaded_file_only_with_its_content() {
    let db = &Db::sqlite().await;
    db.with_tables().await.payments("in.csv", 1..=3);
    db.payments("b.csv", 4..=6);
    db.payments("copy.csv", 1..=3);
    db.enter(&format!("FAIL=notify {PAY}")).exits(1, &["notify is broken"]);
    db.enter("restart 1 --param input=b.csv --reason slip")
        .exits(6, &["b.csv does not have that content"]);
    db.enter("restart 1 --param input=copy.csv --reason moved").exits(0, &[]);
    db.enter("run pay --input b.csv").exits(0, &[]);
    db.payments("copy.csv", 1..=3);
    db.enter("run pay --input copy.csv").exits(4, &[]);
    assert_eq!(db.paid().await, ids(1..=6));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn the_commands_printed_for_another_path_load_both_files_or_only_the_other() {
    let db = &Db::sqlite().await;
    db.with_tables().await;
    for (way, execution, due) in [(0..2, 1, ids(1..=6)), (2..3, 4, ids(4..=6))] {
        db.execute("DELETE FROM payments").await;
        db.payments(&format!("in-{execution}.csv"), 1..=3);
        db.payments(&format!("b-{execution}.csv"), 4..=6);
        db.enter(&format!("FAIL=notify run pay --input in-{execution}.csv"))
            .exits(1, &["notify is broken"]);
        let refused = db
            .enter(&format!("restart {execution} --param input=b-{execution}.csv --reason slip"))
            .exits(6, &["does not have that content"]);
        if way.start > 0 {
            db.execute("DELETE FROM payments").await;
        }
        refused.commands()[way].iter().for_each(|command| drop(db.enter(command).exits(0, &[])));
        assert_eq!(db.paid().await, due);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn an_instance_takes_the_path_of_another_that_has_rows_only_as_the_printed_commands_say() {
    let db = &Db::sqlite().await;
    db.with_tables().await;
    for (way, first, due) in [(1..3, 1, vec![5, 6, 7, 8]), (3..4, 4, vec![1, 2, 5, 6, 7, 8])] {
        let (a, b) = (format!("a-{first}.csv"), format!("b-{first}.csv"));
        db.execute("DELETE FROM payments").await;
        db.payments(&a, [1, 2, -3, -4]);
        db.payments(&b, [5, 6, -7, -8]);
        [&a, &b].into_iter().for_each(|name| {
            drop(db.enter(&format!("run pay --input {name}")).exits(1, &["more than 1 record"]))
        });
        db.payments(&a, 5..=8);
        let refused = db
            .enter(&format!("restart {} --param input={a} --reason repaired", first + 1))
            .exits(6, &["would be loaded twice"]);
        if way.start == 1 {
            db.execute("DELETE FROM payments WHERE id < 5").await;
        }
        refused.commands()[way].iter().for_each(|command| drop(db.enter(command).exits(0, &[])));
        assert_eq!(db.paid().await, due);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_work_file_that_another_instance_has_replaced_is_refused_and_written_again() {
    let db = &Db::sqlite().await;
    db.with_tables().await.payments("a.csv", 1..=3);
    db.payments("b.csv", 4..=6);
    db.enter("FAIL=notify run relay --input a.csv").exits(1, &["notify is broken"]);
    db.enter("run relay --input b.csv").exits(0, &[]);
    let refused =
        db.enter("restart 1").exits(6, &["work.csv is not the file that stage has written"]);
    assert_eq!(db.paid().await, ids(4..=6));

    db.execute("DELETE FROM notes WHERE instance = 1").await;
    db.enter(&refused.commands()[0]).exits(0, &[]);
    assert_eq!((db.paid().await, db.count("notes").await), (ids(1..=6), 2));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_work_file_that_was_repaired_by_hand_is_accepted_on_record() {
    let db = &Db::sqlite().await;
    db.with_tables().await.payments("a.csv", [1, 2, -3, -4]);
    db.enter("run relay --input a.csv").exits(1, &["more than 1 record"]);
    db.payments("work.csv", 1..=4);
    db.enter(
        &db.enter("restart 1").exits(6, &["work.csv is not the file"]).command("--accept-file"),
    )
    .exits(0, &[]);
    db.enter("show 3").exits(0, &["--accept-file", "the file is repaired"]);
    assert_eq!(db.paid().await, ids(1..=4));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_published_file_that_no_remaining_step_reads_may_be_collected_or_replaced() {
    let db = &Db::sqlite().await;
    db.with_tables().await.payments("a.csv", 1..=3);
    db.enter("FAIL=finish run relay --input a.csv").exits(1, &["finish is broken"]);
    db.payments("work.csv", 7..=9);
    db.enter("FAIL=finish restart 1").exits(1, &["finish is broken"]);
    fs::remove_file(db.path("work.csv")).unwrap();
    fs::remove_dir_all(db.path("archive")).unwrap();
    db.enter("restart 1").exits(0, &[]);
    db.enter("run relay --input a.csv").exits(4, &[]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_tasklet_may_rewrite_a_file_that_its_arguments_name() {
    let db = &Db::sqlite().await;
    db.with_tables().await.payments("a.csv", 1..=2);
    db.enter("DEPLOYED=rewrite FAIL=notify run relay --input a.csv")
        .exits(1, &["notify is broken"]);
    db.enter("DEPLOYED=rewrite restart 1").exits(0, &[]);
    assert_eq!(db.paid().await, [1, 2, 99]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_loop_may_fill_one_path_for_each_turn() {
    let db = &Db::sqlite().await;
    db.with_tables().await;
    db.enter("DIE=download-2 run download-each").exits(137, &[]);
    db.enter("FAIL=id-3 run download-each").exits(1, &["id-3 is broken"]);
    db.enter("run download-each").exits(0, &[]);
    assert_eq!(db.paid().await, ids(1..=3));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn slices_take_a_repair_only_where_it_is_still_to_be_read() {
    let db = &Db::sqlite().await;
    let run = "run pay-in-slices --input in.csv";
    let with = |first, last: [i64; 2]| [first].into_iter().chain(12..=28).chain(last);
    db.with_tables().await.payments("in.csv", with(11, [-29, -30]));
    db.enter(run).exits(1, &["more than 1 record"]);
    db.payments("in.csv", with(10, [29, 30]));
    db.enter(run).exits(6, &["has changed in the part that is already committed"]);
    db.payments("in.csv", with(11, [29, 30]));
    db.enter(&format!("FAIL=notify {run}")).exits(1, &["notify is broken"]);
    db.enter(run).exits(0, &[]);
    assert_eq!((db.paid().await, db.path("in.csv").exists()), (ids(11..=30), false));
    db.payments("in.csv", 1..=20);
    db.enter(run).exits(6, &["not read what is now in in.csv"]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_redo_is_refused_until_the_operator_says_what_becomes_of_later_steps() {
    let db = &Db::sqlite().await;
    db.with_tables().await.payments("a.csv", 1..=3);
    db.enter("DEPLOYED=notify-last FAIL=notify run relay --input a.csv")
        .exits(1, &["notify is broken"]);
    db.payments("a.csv", [1, 2, 4]);
    let refused =
        db.enter("restart 1 --redo stage --reason corrected").exits(6, &["may depend on it: load"]);
    assert_eq!(db.count("BATCH_JOB_EXECUTION").await, 1);
    db.execute("DELETE FROM payments").await;
    db.enter(&format!("DEPLOYED=notify-last {}", refused.command("--later redo"))).exits(0, &[]);
    assert_eq!(db.paid().await, [1, 2, 4]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn work_in_another_database_is_neither_resumed_nor_taken_for_done() {
    let db = &Db::sqlite().await;
    let (first, second) = (Db::sqlite().await, Db::sqlite().await);
    first.with_tables().await;
    second.with_tables().await;
    db.payments("in.csv", 1..=3);
    let run = |on: &Db, before: &str| {
        db.enter(&format!("{before} {PAY} --repository-url {} --database-url {}", db.url, on.url))
    };
    run(&first, "FAIL=notify").exits(1, &["notify is broken"]);
    run(&second, "").exits(6, &["not in this database"]);
    run(&first, "").exits(0, &[]);
    let refused = run(&second, "").exits(6, &["not in this database"]);
    assert_eq!((first.count("notes").await, second.count("notes").await), (1, 0));
    db.payments("in.csv", 1..=3);
    db.enter(&refused.command("--again")).exits(0, &[]);
    assert_eq!(second.paid().await, ids(1..=3));
}
