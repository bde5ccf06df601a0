//! Queries and tables that change between runs.

use crate::operator::*;

/// Fails once the first four of six rows are committed.
async fn fail_half_way(db: &Db, job: &str) {
    db.with_tables().await;
    for (table, amount) in [("sources", 1), ("others", 2)] {
        db.execute(&format!("CREATE TABLE {table} (id bigint PRIMARY KEY, amount bigint)")).await;
        fill(db, table, amount).await;
    }
    db.enter(&format!("FAIL=id-6 run {job}")).exits(1, &["id-6 is broken"]);
}

async fn fill(db: &Db, table: &str, amount: i64) {
    let rows: Vec<_> = (1..=6).map(|id| format!("({id}, {amount})")).collect();
    db.execute(&format!("INSERT INTO {table} VALUES {}", rows.join(", "))).await;
}

async fn amounts(db: &Db) -> Vec<i64> {
    db.column("SELECT amount FROM payments ORDER BY id").await
}

async fn another_query_is_refused_and_the_printed_commands_redo_or_accept_it(db: &Db) {
    for (job, words, expected) in [
        ("pay-from-table", "--redo", [2; 6]),
        ("pay-from-table", "--accept-query", [1, 1, 1, 1, 2, 2]),
        ("pay-from-ranges", "--redo", [2; 6]),
        ("pay-from-ranges", "--accept-query", [1, 1, 1, 1, 1, 2]),
    ] {
        let db = &db.another().await;
        fail_half_way(db, job).await;
        let refused = db
            .enter("DEPLOYED=other-table restart 1")
            .exits(6, &["its query has changed", "FROM sources", "FROM others"]);
        if words == "--redo" {
            db.execute("DELETE FROM payments").await;
        }
        db.enter(&format!("DEPLOYED=other-table {}", refused.command(words))).exits(0, &[]);
        assert_eq!(amounts(db).await, expected, "{job} {words}");
    }
}

async fn an_emptied_source_is_refused_and_a_live_one_is_not(db: &Db) {
    for job in ["pay-from-table", "pay-from-ranges"] {
        let db = &db.another().await;
        fail_half_way(db, job).await;
        db.enter("show 1").exits(0, &["reads: SELECT id, amount FROM sources"]);
        db.execute("DELETE FROM sources").await;
        db.enter("restart 1").exits(6, &["no longer has any"]);
        db.execute("INSERT INTO sources VALUES (6, 1), (7, 1)").await;
        db.enter("restart 1").exits(0, &[]);
        assert_eq!(db.paid().await.last(), Some(&6));
    }
}

on_every_database!(
    another_query_is_refused_and_the_printed_commands_redo_or_accept_it,
    an_emptied_source_is_refused_and_a_live_one_is_not
);

async fn a_source_that_was_truncated_and_reloaded_is_refused(db: &Db) {
    for job in ["pay-from-table", "pay-from-ranges"] {
        let db = &db.another().await;
        fail_half_way(db, job).await;
        db.execute("TRUNCATE sources").await;
        fill(db, "sources", 3).await;
        let refused = db.enter("restart 1").exits(6, &["`sources` has been emptied or rewritten"]);
        db.execute("DELETE FROM payments").await;
        db.enter(&refused.command("--redo")).exits(0, &[]);
        assert_eq!(amounts(db).await, [3; 6]);
    }
}

on!([postgres, pgbouncer], a_source_that_was_truncated_and_reloaded_is_refused);
