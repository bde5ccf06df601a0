//! Recovering without SQL: overrides, replays, and looking after batch's own tables.

use crate::program::*;

const IMPORT: &str = "run import-trades --input in.csv --set load-trades.chunk=2";

/// Fails at the fifth trade, on line 6, with four committed.
fn fail_at_line_six(db: &Db) {
    db.trades("in.csv", [1, 2, 3, 4, 4, 6].into_iter());
    db.batch(&format!("{IMPORT} --set load-trades.skip-limit=0")).exits(1, &["in.csv:6"]);
}

async fn ids(db: &Db) -> Vec<i64> {
    db.column("SELECT id FROM trades ORDER BY id").await
}

async fn a_repaired_file_is_taken_under_another_name_if_its_start_is_the_same(db: &Db) {
    fail_at_line_six(db);
    db.trades("other.csv", 11..=16);
    db.trades("fixed.csv", 1..=6);
    db.batch("restart 1 --param input=fixed.csv").exits(2, &["--reason"]);
    db.batch("restart 1 --param input=other.csv --reason oops").exits(6, &["other.csv"]);
    db.batch("restart 1 --param input=fixed.csv --reason resent").exits(0, &[]);
    assert_eq!(ids(db).await, [1, 2, 3, 4, 5, 6]);
    db.batch("show 3").exits(0, &["--param input=fixed.csv, by ", ": resent"]);
    db.batch(IMPORT).exits(4, &[]);
    db.batch("run import-trades --input fixed.csv").exits(4, &[]);
    assert_eq!(db.count("BATCH_JOB_INSTANCE").await, 1);
    db.batch("run import-trades --input other.csv").exits(0, &[]);
}

async fn a_failed_write_names_its_line_without_a_skip_rule(db: &Db) {
    db.execute(
        "CREATE TABLE trades (id bigint PRIMARY KEY CHECK (id <> 2), account text, symbol text, \
         quantity integer, price numeric(18,4), traded_on date, note text, value numeric(24,4))",
    )
    .await;
    db.trades("in.csv", 1..=3);
    db.batch("run upsert-trades --input in.csv").exits(1, &["failed: in.csv:3: "]);
    assert_eq!(db.count("trades").await, 0);
}

async fn one_record_is_skipped_past_any_limit(db: &Db) {
    fail_at_line_six(db);
    db.batch("restart 1 --skip-record load-trade=6 --reason twice").exits(2, &["load-trades"]);
    db.batch(
        "restart 1 --set load-trades.skip-limit=0 --skip-record load-trades=6 \
         --skip-record load-trades=2 --reason twice",
    )
    .exits(0, &["WITH SKIPS", "load-trades=2 had no effect"]);
    assert_eq!(ids(db).await, [1, 2, 3, 4, 6]);
    db.batch("rejects 1").exits(0, &["in.csv:6: SkippedByOperator"]);
    db.batch("show 2").exits(0, &["--skip-record load-trades=6, by ", ": twice"]);
}

async fn skipping_a_record_with_a_stray_quote_takes_no_others_with_it(db: &Db) {
    db.file("in.csv", format!("{HEADER}1,\"A,X,2,1.25,2026-03-02,\n2,A,X,2,1.25,2026-03-02,\n"));
    db.batch(IMPORT).exits(1, &["quote"]);
    db.batch("restart 1 --skip-record load-trades=2 --reason bad").exits(1, &["quote"]);
    assert_eq!(db.count("BATCH_REJECT").await, 0);
    db.file("in.csv", db.read("in.csv").replace('"', ""));
    db.batch("restart 2").exits(0, &[]);
    assert_eq!(db.count("trades WHERE id = 2").await, 1);
}

async fn a_replay_that_fails_half_way_resolves_nothing_that_only_a_part_file_holds(db: &Db) {
    db.file(
        "in.csv",
        format!(
            "{HEADER}1,A,X,2,n/a,2026-03-02,\n2,A,X,2,n/a,03/04/2026,\n3,A,X,2,1,2026-03-02,\n"
        ),
    );
    db.batch("run convert-trades --input in.csv --output out.jsonl").exits(0, &[]);
    db.batch("rejects 1 --export bad.csv").exits(0, &[]);
    db.file("bad.csv", db.read("bad.csv").replace("n/a", "1"));
    db.batch("rejects 1 --replay bad.csv --set price-trades.chunk=1").exits(1, &["date-order"]);
    assert_eq!(db.batch("rejects 1 --json").json_lines().len(), 2);
    db.batch("restart 2 --set price-trades.date-order=dmy").exits(0, &[]);
    assert_eq!(
        (db.read("out.replay-2.jsonl").lines().count(), db.read("out.jsonl").lines().count()),
        (2, 1)
    );
}

async fn a_replay_of_stored_records_that_fails_suggests_itself(db: &Db) {
    db.trades("in.csv", [1, 1].into_iter());
    db.batch(IMPORT).exits(0, &[]);
    db.batch("rejects 1 --replay --set load-trades.skip-limit=0")
        .exits(1, &["rejects 1 --step load-trades --replay --set"]);
}

async fn an_execution_that_has_gone_silent_is_shown_as_such(db: &Db) {
    fail_at_line_six(db);
    db.execute(
        "UPDATE BATCH_JOB_EXECUTION SET STATUS = 'STARTED', LAST_UPDATED = '2020-01-01 00:00:00'",
    )
    .await;
    db.batch("history").exits(0, &["but silent"]);
    db.batch("show 1").exits(0, &["last heard of at 2020-01-01", "restart 1"]);
    db.batch("stop 1").exits(0, &["may have died"]);
}

async fn a_step_is_passed_over_or_redone(db: &Db) {
    fail_at_line_six(db);
    db.batch("restart 1 --pass load-trades --reason enough")
        .exits(0, &["ABANDONED", "COMPLETED WITH STEPS PASSED"]);
    assert_eq!(ids(db).await, [1, 2, 3, 4]);

    db.file("archive", "in the way");
    db.batch("run daily-settlement --settlement-date 2026-03-02 --folder .")
        .exits(1, &["move-file failed"]);
    let report = db.read("work/report-2026-03-02.csv");
    for name in ["archive", "work/report-2026-03-02.csv"] {
        std::fs::remove_file(db.path(name)).unwrap();
    }
    db.batch("restart 3").exits(1, &["move-file failed"]);
    db.batch("restart 3 --redo write-report --reason lost")
        .exits(2, &["execution 4 has run since"]);
    db.batch("restart 4 --redo write-report --reason lost").exits(0, &[]);
    assert_eq!(
        (db.read("archive/report-2026-03-02.csv"), db.count("settlements").await),
        (report, 225)
    );
}

async fn repaired_rejects_are_replayed_and_each_is_resolved_once(db: &Db) {
    let rows = [
        "1;A;X;2;1.25;2026-03-02;",
        "2;A;X;2;n/a;2026-03-02;\"a;b\"",
        "3;A;X;-1;1.25;2026-03-02;",
        "1;A;X;7;1.25;2026-03-02;",
    ];
    db.file("in.csv", HEADER.replace(',', ";") + &rows.join("\n"));
    db.batch(IMPORT).exits(0, &[]);
    let lines = |filter: &str| {
        db.batch(&format!("rejects 1 --json{filter}"))
            .json_lines()
            .iter()
            .map(|reject| reject["line"].clone())
            .collect::<Vec<_>>()
    };
    assert_eq!(
        [" --phase process", " --class ParseError", " --step load-trades"].map(lines),
        [vec![4], vec![3], vec![3, 4, 5]]
    );

    db.batch("rejects 1 --export bad.csv").exits(0, &["Exported: 3", "--replay bad.csv"]);
    db.batch("rejects 1 --export bad.csv").exits(1, &["exists"]);
    db.file("bad.csv", db.read("bad.csv").replace("n/a", "9.50"));
    for _ in 0..2 {
        db.batch("rejects 1 --replay bad.csv").exits(0, &[]);
        assert_eq!((ids(db).await, lines("")), (vec![1, 2], vec![json!(4), json!(5)]));
    }

    db.batch("history").exits(0, &["replays the rejects of load-trades in execution 1"]);
    db.batch("rejects 2 --export again.csv").exits(0, &["Exported: 2"]);
    let line = db.read("again.csv").lines().nth(1).unwrap().replace(";-1;", ";-2;");
    db.file("again.csv", db.read("again.csv") + &line);
    db.batch("rejects 1 --replay again.csv")
        .exits(1, &["again.csv:4", "an earlier record has the same"]);

    db.execute("DELETE FROM trades WHERE id = 1").await;
    db.batch("rejects 1 --replay").exits(0, &[]);
    assert_eq!(
        (db.count("trades WHERE quantity = 7").await, lines(""), lines(" --all").len()),
        (1, vec![json!(4)], 3)
    );

    db.file("forged.csv", db.read("bad.csv").replace("\nr", "\nq"));
    db.batch("rejects 1 --replay forged.csv").exits(1, &["forged.csv:2"]);
}

async fn prune_keeps_what_can_resume_unresolved_rejects_and_the_fact_of_completion(db: &Db) {
    fail_at_line_six(db);
    db.trades("clean.csv", 11..=12);
    db.trades("dirty.csv", [21, 21].into_iter());
    for name in ["clean", "dirty"] {
        db.batch(&format!("run import-trades --input {name}.csv")).exits(0, &[]);
    }
    db.batch("prune --older-than 1d").exits(0, &["pruned: 0."]);
    db.batch("prune --older-than 0s").exits(0, &["pruned: 1.", "rejects: 1."]);
    assert_eq!(
        (
            db.count("BATCH_JOB_EXECUTION").await,
            db.count("BATCH_CHECKPOINT WHERE INSTANCE_UUID <> 'pruned'").await
        ),
        (2, 2)
    );
    db.batch("run import-trades --input clean.csv").exits(4, &["pruned"]);
    db.trades("clean.csv", 12..=13);
    db.batch("run import-trades --input clean.csv")
        .exits(6, &["not read what is now in clean.csv"]);
    db.batch("rejects 3").exits(0, &["dirty.csv:3"]);
    db.batch("restart 1").exits(0, &[]);
    db.batch("run import-trades --input clean.csv --again").exits(0, &["WITH SKIPS"]);
}

async fn tables_are_made_only_on_request_if_so_configured(db: &Db) {
    db.trades("in.csv", 1..=1);
    db.batch("schema --table-prefix OURS_")
        .exits(0, &["CREATE TABLE OURS_JOB_INSTANCE", "CREATE TABLE OURS_CHECKPOINT"]);
    db.batch(&format!("{IMPORT} --auto-migrate false")).exits(1, &["migrate"]);
    db.batch("migrate --auto-migrate false").exits(0, &["up to date"]);
    db.batch(&format!("{IMPORT} --auto-migrate false")).exits(0, &[]);
}

async fn an_output_never_replaces_the_database(db: &Db) {
    db.trades("in.csv", 1..=1);
    db.batch("run convert-trades --input in.csv --output own.db --database-url sqlite://own.db")
        .exits(1, &["a database that is in use"]);
    db.batch("history --database-url sqlite://own.db").exits(0, &["convert-trades", "FAILED"]);
}

async fn a_history_in_memory_forgets_each_run(db: &Db) {
    db.trades("in.csv", 1..=1);
    for status in ["COMPLETED", "COMPLETED WITH SKIPS"] {
        let ended = db.batch(&format!("{IMPORT} --repository-url memory --json")).exits(0, &[]);
        assert_eq!(ended.json()["exit_status"], status);
    }
    db.batch("run import-trades --input absent.csv --repository-url memory")
        .exits(1, &["cannot be resumed"]);
}

on_every_database!(
    a_repaired_file_is_taken_under_another_name_if_its_start_is_the_same,
    a_failed_write_names_its_line_without_a_skip_rule,
    one_record_is_skipped_past_any_limit,
    skipping_a_record_with_a_stray_quote_takes_no_others_with_it,
    a_replay_that_fails_half_way_resolves_nothing_that_only_a_part_file_holds,
    a_replay_of_stored_records_that_fails_suggests_itself,
    an_execution_that_has_gone_silent_is_shown_as_such,
    a_step_is_passed_over_or_redone,
    repaired_rejects_are_replayed_and_each_is_resolved_once,
    prune_keeps_what_can_resume_unresolved_rejects_and_the_fact_of_completion,
    tables_are_made_only_on_request_if_so_configured,
    an_output_never_replaces_the_database,
    a_history_in_memory_forgets_each_run
);
