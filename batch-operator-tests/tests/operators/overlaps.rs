//! Records that one step has committed without finishing, and that another would load again.

use crate::operator::*;

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_fallback_into_the_same_table_is_refused_and_one_into_another_is_not() {
    let db = &Db::sqlite().await;
    db.with_tables().await.payments("in.csv", [1, 2, -3, -4]);
    let refused = db
        .enter("run fall-back --input in.csv")
        .exits(6, &["load-renamed was refused", "2 records that load has committed"]);
    assert_eq!(db.paid().await, [1, 2]);
    db.execute("DELETE FROM payments").await;
    db.enter(&format!("ALLOW=refunds {}", refused.command("--accept-overlap"))).exits(0, &[]);
    assert_eq!(db.paid().await, ids(1..=4));

    db.payments("other.csv", [5, 6, -7, -8]);
    db.enter("DEPLOYED=quarantine run fall-back --input other.csv").exits(0, &[]);
    assert_eq!(db.count("notes").await, 5);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_copy_whose_committed_part_is_repaired_or_saved_otherwise_is_refused() {
    let db = &Db::sqlite().await;
    for copy in [
        "id,amount\n1,1\n2,2\n3,3\n4,4\n",
        "id,amount\r\n1,-1\r\n2,2\r\n3,-3\r\n",
        "id,amount\n2,2\n4,4\n",
    ] {
        let db = &db.another().await;
        db.with_tables().await.payments("in.csv", [-1, 2, -3, 4]);
        db.enter("run pay-daily --input in.csv").exits(1, &["2 records are committed"]);
        db.file("copy.csv", copy);
        let refused = db
            .enter("run pay-daily --input copy.csv")
            .exits(6, &["copy.csv seems to be a repaired copy"]);
        assert_eq!(db.paid().await, [2]);
        db.execute("DELETE FROM payments").await;
        db.enter(&refused.command("abandon 1")).exits(0, &[]);
        db.enter(&format!("ALLOW=refunds {}", refused.command("restart 2"))).exits(0, &[]);
        assert_eq!(db.count("payments").await, copy.lines().count() as i64 - 1);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn records_are_not_appended_twice_and_a_redo_names_the_file_to_undo() {
    let db = &Db::sqlite().await;
    db.payments("a.csv", 1..=2);
    db.payments("b.csv", 1..=2);
    db.enter("FAIL=finish run append --input a.csv").exits(1, &["finish is broken"]);
    db.enter("run append --input b.csv").exits(6, &["would be loaded twice"]);
    assert_eq!(db.read("all.csv"), "id,amount\n1,1\n2,2\n");
    db.payments("a.csv", 1..=3);
    db.enter("restart 1").exits(6, &["undo what collect has written, such as to `all.csv`"]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn the_printed_path_is_taken_from_an_instance_that_has_only_written_a_work_file() {
    let db = &Db::sqlite().await;
    db.with_tables().await.payments("a.csv", 1..=4);
    db.payments("b.csv", 1..=4);
    db.enter("FAIL=id-3 run relay-afresh --input a.csv").exits(1, &["id-3 is broken"]);
    let refused = db.enter("run relay-afresh --input b.csv").exits(6, &["would be loaded twice"]);
    db.enter(&refused.commands()[0]).exits(0, &[]);
    assert_eq!(db.paid().await, ids(1..=4));
}
