//! The examples of several steps, and what monitoring sees of them.

use crate::program::*;

const SETTLE: &str = "run daily-settlement --settlement-date 2026-03-02";

async fn only_new_customers_with_a_valid_email_are_imported(db: &Db) {
    db.file("first.csv", include_str!("../../data/customers.csv"));
    db.batch("run import-customers --input first.csv")
        .exits(0, &["New customers: 4. Invalid or already known: 3."]);
    let report = db.read("reports/new-in-first.csv");
    assert!(
        report.starts_with("email,name,city\nada@example.org,Ada Lovelace,London\n")
            && report.ends_with("Göttingen\nTOTAL,4,\n"),
        "{report}"
    );

    let first =
        std::fs::File::options().write(true).open(db.path("reports/new-in-first.csv")).unwrap();
    first.set_modified(std::time::UNIX_EPOCH).unwrap();
    db.file("second.csv", "name,email,city\nAda,ADA@example.org,Bath\n");
    db.batch("run import-customers --input second.csv").exits(0, &["New customers: 0."]);
    assert_eq!(db.read("reports/new-in-second.csv"), "email,name,city\nTOTAL,0,\n");
    assert_eq!(
        (db.count("customers").await, db.path("reports/new-in-first.csv").exists()),
        (4, false)
    );
}

async fn a_date_is_settled_once_and_never_by_a_dry_run(db: &Db) {
    for _ in 0..2 {
        db.batch(&format!("{SETTLE} --dry-run")).exits(0, &[]);
    }
    assert_eq!(db.count("transactions WHERE status = 'SETTLED'").await, 0);
    db.batch(SETTLE).exits(0, &[]);
    db.batch(SETTLE).exits(4, &[]);
    db.batch("run daily-settlement --settlement-date 2026-02-30").exits(2, &["settlement-date"]);
    assert_eq!(
        (db.count("settlements").await, db.count("transactions WHERE status = 'SETTLED'").await),
        (225, 225)
    );

    let report = db.read("settlements/archive/report-2026-03-02.csv");
    assert_eq!(report, db.read("settlements/dry-run/report-2026-03-02.csv"));
    let cents = |line: &str| {
        line.split(',')
            .skip(2)
            .map(|amount| amount.replace('.', "").parse().unwrap())
            .collect::<Vec<i64>>()
    };
    let lines: Vec<_> = report.lines().skip(2).map(cents).collect();
    let (totals, rows) = lines.split_last().unwrap();
    assert!(
        rows.iter()
            .all(|row| row[1] == (row[0] * 29 + 500) / 1000 + 30 && row[2] == row[0] - row[1])
    );
    assert_eq!(
        (rows.len(), &totals[..]),
        (225, &[0, 1, 2].map(|column| rows.iter().map(|row| row[column]).sum())[..])
    );

    db.batch("run daily-settlement --settlement-date 1999-12-31").exits(0, &[]);
    assert_eq!(db.count("settlements").await, 450);
}

async fn the_flow_takes_each_of_its_branches(db: &Db) {
    db.batch("run publish-trades --input none.csv --folder a").exits(0, &["NO DELIVERY"]);
    assert!(db.read("a/notice.txt").contains("No such file") && !db.path("a/trades.csv").exists());
    std::fs::copy(SAMPLE, db.path("dirty.csv")).unwrap();
    db.batch("run publish-trades --input dirty.csv --folder b").exits(0, &["COMPLETED WITH SKIPS"]);
    assert_eq!(db.read("b/notice.txt"), "4 trades are missing");
    db.trades("clean.csv", 9001..=9004);
    db.batch("run publish-trades --input clean.csv --folder c").exits(0, &[]);
    assert!(!db.path("c/notice.txt").exists());
    assert_eq!(
        ["c/trades.csv", "c/trades.jsonl"].map(|name| db.read(name).lines().count()),
        [41, 40]
    );
}

async fn monitoring_queries_for_spring_batch_work(db: &Db) {
    db.trades("in.csv", (1..=1000).chain(1..=101));
    db.batch("run import-trades --input in.csv").exits(1, &["more than 100 records"]);
    let seconds = match db.is_postgres() {
        true => "EXTRACT(EPOCH FROM e.END_TIME - e.START_TIME)",
        false if db.is_mariadb() => "TIMESTAMPDIFF(MICROSECOND, e.START_TIME, e.END_TIME) / 1e6",
        false => "(julianday(e.END_TIME) - julianday(e.START_TIME)) * 86400",
    };
    let todays = format!(
        "SELECT concat_ws(' ', i.JOB_NAME, e.STATUS, e.EXIT_CODE)
         FROM BATCH_JOB_EXECUTION e JOIN BATCH_JOB_INSTANCE i \
         ON i.JOB_INSTANCE_ID = e.JOB_INSTANCE_ID
         WHERE DATE(e.END_TIME) = CURRENT_DATE AND {seconds} BETWEEN 0.001 AND 600 \
         ORDER BY e.START_TIME DESC"
    );
    assert_eq!(db.column::<String>(&todays).await, ["import-trades FAILED FAILED"]);
    let failed_steps = "SELECT concat_ws(' ', STEP_NAME, READ_COUNT, WRITE_COUNT, \
         READ_SKIP_COUNT + PROCESS_SKIP_COUNT + WRITE_SKIP_COUNT, ROLLBACK_COUNT, EXIT_MESSAGE)
         FROM BATCH_STEP_EXECUTION WHERE JOB_EXECUTION_ID = 1 AND STATUS = 'FAILED'";
    let found = db.column::<String>(failed_steps).await;
    assert!(
        found[0].starts_with("load-trades 1000 1000 0 1 ")
            && found[0].contains("more than 100 records"),
        "{found:?}"
    );
}

on_every_database!(
    only_new_customers_with_a_valid_email_are_imported,
    a_date_is_settled_once_and_never_by_a_dry_run,
    the_flow_takes_each_of_its_branches,
    monitoring_queries_for_spring_batch_work
);
