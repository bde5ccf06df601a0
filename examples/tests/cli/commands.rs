//! What each command prints, and its exit code.

use crate::program::*;

const IMPORT: &str = "run import-trades --input in.csv";

async fn the_sample_is_loaded_and_what_was_skipped_is_shown(db: &Db) {
    std::fs::copy(SAMPLE, db.path("in.csv")).unwrap();
    db.batch(IMPORT).exits(
        0,
        &[
            "repository: ",
            "COMPLETED WITH SKIPS",
            "in.csv:8: ParseError: column `price`: \"n/a\" is not a number",
        ],
    );
    let mut shown = db.batch("--json show 1").exits(0, &[]).json();
    let step = json!({
        "name": "load-trades", "status": "COMPLETED", "read": 38, "written": 36, "filtered": 0,
        "read_skips": 2, "process_skips": 1, "write_skips": 1,
        "retries": 0, "commits": 1, "rollbacks": 0,
    });
    shown["steps"][0].as_object_mut().unwrap().retain(|key, _| step.get(key).is_some());
    assert_eq!(
        (&shown["job"], &shown["exit_status"], &shown["steps"]),
        (&json!("import-trades"), &json!("COMPLETED WITH SKIPS"), &json!([step]))
    );

    let rejects = db.batch("rejects 1 --json").json_lines();
    let found: Vec<_> = rejects
        .iter()
        .map(|reject| json!([reject["line"], reject["phase"], reject["class"]]))
        .collect();
    let expected = json!([
        [8, "read", "ParseError"],
        [16, "process", "BadQuantity"],
        [24, "write", "UniqueViolation"],
        [32, "read", "ParseError"]
    ]);
    assert_eq!(
        (json!(found), rejects[0]["record"].as_str()),
        (expected, db.read("in.csv").lines().nth(7))
    );
    db.batch("history").exits(0, &["import-trades", "COMPLETED WITH SKIPS", "in.csv"]);
}

async fn export_and_convert_keep_every_digit(db: &Db) {
    db.batch("run export-trades --output early.csv").exits(1, &["no table `trades`"]);
    db.file(
        "in.csv",
        format!("{HEADER}7,007,\"A,B\",1000,12345678901234.5670,2026-03-02,\"said \"\"é\"\"\"\n"),
    );
    db.batch(IMPORT).exits(0, &[]);
    db.batch("run export-trades --output out.csv").exits(0, &[]);
    let row = "7,007,\"A,B\",1000,12345678901234.5670,2026-03-02,\"said \
         \"\"é\"\"\",12345678901234567.0000\n";
    assert_eq!(db.read("out.csv"), HEADER.replace('\n', ",value\n") + row);
    db.batch("run convert-trades --input in.csv --output out.jsonl").exits(0, &[]);
    let line = concat!(
        r#"{"id":7,"account":"007","symbol":"A,B","quantity":1000,"#,
        r#""price":"12345678901234.5670","traded_on":"2026-03-02","#,
        r#""note":"said \"é\"","value":"12345678901234567.0000"}"#
    );
    assert_eq!(db.read("out.jsonl"), format!("{line}\n"));
}

async fn the_command_that_a_failure_suggests_finishes_the_job(db: &Db) {
    db.trades("in.csv", (1..=1000).chain(1..=101));
    let next =
        "batch-examples restart 1 --set load-trades.chunk=500 --set load-trades.skip-limit=500";
    let words = [
        "load-trades failed: more than 100 records were skipped",
        "in.csv:1102: ",
        "1,000 records are committed",
        next,
    ];
    db.batch(&format!("--set load-trades.chunk=500 {IMPORT}")).exits(1, &words);
    db.batch("show 1")
        .exits(0, &["more than 100 records", "restart 1 --set load-trades.skip-limit=500"]);
    let done =
        db.batch(&format!("{} --json", next.split_once(' ').unwrap().1)).exits(0, &[]).json();
    assert_eq!((&done["execution_id"], &done["steps"][0]["write_skips"]), (&json!(2), &json!(101)));
    assert_eq!(db.batch("rejects 1 --json").json_lines().len(), 101);
    db.batch("restart 1").exits(4, &["already complete"]);
}

async fn a_completed_instance_runs_only_with_again(db: &Db) {
    db.trades("in.csv", 1..=2);
    db.batch(IMPORT).exits(0, &[]);
    std::fs::create_dir(db.path("sub")).unwrap();
    assert!(
        !db.batch("run import-trades --input sub/../in.csv")
            .exits(4, &["--again"])
            .stderr
            .contains("has not read")
    );
    db.trades("in.csv", 3..=4);
    db.batch(IMPORT).exits(6, &["not read what is now in in.csv", "--again"]);
    assert_eq!(
        db.batch(&format!("{IMPORT} --again --json")).exits(0, &[]).json()["instance_id"],
        2
    );
    assert_eq!(db.count("trades").await, 4);
}

async fn a_changed_input_is_refused_until_the_instance_is_abandoned(db: &Db) {
    db.trades("in.csv", (1..=1000).chain(1..=101));
    db.batch(IMPORT).exits(1, &["more than 100 records"]);
    db.trades("in.csv", 2001..=4000);
    db.batch(&format!("{IMPORT} --again")).exits(6, &["in.csv has changed", "abandon 2"]);
    db.batch("abandon 2").exits(0, &["abandoned"]);
    db.batch(IMPORT).exits(6, &["abandoned", "--again"]);
    db.batch(&format!("{IMPORT} --again")).exits(0, &[]);
    assert_eq!(db.count("trades").await, 3000);
}

async fn failed_payments_are_in_the_dead_letter_table(db: &Db) {
    std::fs::copy(SAMPLE.replace("trades.csv", "payments.csv"), db.path("in.csv")).unwrap();
    db.batch("run import-payments --input in.csv")
        .exits(0, &["attempt 1 failed: the screening service did not answer"]);
    let reasons =
        db.column::<String>("SELECT line || ' ' || reason FROM dead_payments ORDER BY line").await;
    assert_eq!(
        reasons,
        [
            "5 ScreeningError::Blocked",
            "6 ParseError",
            "8 UniqueViolation",
            "9 ScreeningError::Currency"
        ]
    );
    assert_eq!(db.count("payments").await, 8);
}

async fn the_history_can_live_in_another_database(db: &Db) {
    std::fs::copy(SAMPLE, db.path("in.csv")).unwrap();
    db.batch(&format!("{IMPORT} --repository-url sqlite://history.db"))
        .exits(0, &["repository: sqlite://history.db, database: "]);
    assert_eq!(
        db.batch("rejects 1 --json --repository-url sqlite://history.db").json_lines().len(),
        4
    );
    db.batch("show 1").exits(2, &["there is no execution 1"]);
}

on_every_database!(
    the_sample_is_loaded_and_what_was_skipped_is_shown,
    export_and_convert_keep_every_digit,
    the_command_that_a_failure_suggests_finishes_the_job,
    a_completed_instance_runs_only_with_again,
    a_changed_input_is_refused_until_the_instance_is_abandoned,
    failed_payments_are_in_the_dead_letter_table,
    the_history_can_live_in_another_database
);

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn bad_usage_exits_with_2_and_stores_nothing() {
    let db = &Db::sqlite().await;
    for (line, words) in [
        ("run import-trade --input x", "import-trades"),
        ("run import-trades", "--input"),
        ("run import-trades --inptu x", "--input"),
        ("run import-trades --input x --set load-trade.chunk=5", "did you mean `load-trades`?"),
        ("run import-trades --input x --set load-trades.chunk=0", "above 0"),
        ("run import-trades --input x --set load-trades.chunks=5", "no option `chunks`"),
        ("run import-trades --input x --set load-trades.skip-limit=many", "unlimited"),
        ("show one", "invalid value"),
    ] {
        db.batch(line).exits(2, &[words]);
    }
    assert_eq!(db.count("sqlite_schema").await, 0);
    db.batch("jobs").exits(0, &["import-trades  Load trades", "--input <PathBuf>"]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_missing_file_or_folder_is_named() {
    let db = &Db::sqlite().await;
    db.batch(IMPORT).exits(1, &["cannot open in.csv", "No such file"]);
    db.trades("in.csv", 1..=1);
    db.batch("run convert-trades --input in.csv --output in.csv/out")
        .exits(1, &["cannot create the folder of in.csv/out"]);
    db.batch("run convert-trades --input in.csv --output in.csv")
        .exits(1, &["it is the step's input"]);
    db.batch("history --database-url sqlite://no/batch.db")
        .exits(2, &["does not exist; create it first"]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn flags_beat_the_environment_which_beats_the_file() {
    let db = &Db::sqlite().await;
    let without_variable = |line| start(db.command(line).env_remove("DATABASE_URL")).wait();
    without_variable("history").exits(0, &["sqlite://batch.db"]);
    db.file("batch.toml", "database-url = \"sqlite://file.db\"");
    without_variable("history").exits(0, &["sqlite://file.db"]);
    db.batch("history").exits(0, &["test.db"]);
    db.batch("--database-url sqlite://flag.db history").exits(0, &["sqlite://flag.db"]);
    start(db.command("history").env("DATABASE_URL", "")).wait().exits(2, &["empty"]);
    db.file("batch.toml", "databse-url = \"x\"");
    db.batch("history").exits(2, &["did you mean `database-url`?"]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_password_is_in_no_output() {
    let db = &Db::sqlite().await;
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let urls = [
        format!("postgres://ann:s3cret@{closed}/books"),
        format!("postgres://{closed}/books?password=s3cret"),
        format!("postgres://{closed}/s3cret@db/books"),
        "postgres://ann:s3cret@[oops/books".to_owned(),
        "oracle://ann:s3cret@db".to_owned(),
    ];
    for url in urls {
        for line in [
            format!("history --database-url {url}"),
            format!("show {url}"),
            format!("history {url}"),
            format!("jobs --json={url}"),
        ] {
            let ended = db.batch(&line);
            assert!(
                ended.code != Some(0) && !format!("{ended:?}").contains("s3cret"),
                "{line}: {ended:?}"
            );
        }
        assert!(
            !start(db.command("--help").env("DATABASE_URL", &url))
                .wait()
                .exits(0, &["DATABASE_URL"])
                .stdout
                .contains("s3cret")
        );
    }
    db.file("batch.toml", "database-url = postgres://ann:s3cret@db");
    assert!(!db.batch("history").exits(2, &["batch.toml:1"]).stderr.contains("s3cret"));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_records_control_characters_do_not_reach_the_terminal() {
    let db = &Db::sqlite().await;
    db.file("in.csv", format!("{HEADER}1,\x1b[2J,AAPL,0,1,2026-03-02,\n"));
    db.batch(IMPORT).exits(0, &[]);
    assert!(!db.batch("rejects 1").exits(0, &["\\u{1b}[2J"]).stdout.contains('\x1b'));
}

async fn a_suggested_command_has_no_password(db: &Db) {
    let url = db.url.replace("postgres@", "postgres:s3cret@");
    let ended = db.batch(&format!("{IMPORT} --database-url {url}")).exits(1, &["postgres:***@"]);
    assert!(!format!("{ended:?}").contains("s3cret"));
}

on_postgres!(a_suggested_command_has_no_password);
