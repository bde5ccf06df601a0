//! Files as an operator meets them: pipes, patterns, limits, and rejects in a spreadsheet.

use crate::program::*;
use std::{
    io::Write,
    process::{Command, Stdio},
};

const TRADE: &str = "A,X,2,1.25,2026-03-02";

/// Sends `start`, then `endless` over and over until the program has had enough, in a memory of 512
/// MB.
fn pipe(db: &Db, line: &str, start: &str, endless: &str) -> Ended {
    let program = db.command(line);
    let mut shell = Command::new("sh");
    shell
        .args(["-c", r#"ulimit -d 524288; exec "$0" "$@""#])
        .arg(program.get_program())
        .args(program.get_args());
    shell.current_dir(db.path("")).env("DATABASE_URL", &db.url);
    let mut child =
        shell.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let (mut input, block) = (child.stdin.take().unwrap(), endless.repeat(1 << 16));
    input.write_all(start.as_bytes()).ok();
    while !block.is_empty() && input.write_all(block.as_bytes()).is_ok() {}
    drop(input);
    Ended::of(child.wait_with_output().unwrap())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn standard_input_is_read_and_says_that_it_cannot_resume() {
    let db = &Db::sqlite().await;
    let import = "run import-trades --input - --set load-trades.chunk=1";
    let content = format!("{HEADER}1,{TRADE},\n2,A,X,2,1.25,03/04/2026,\n");
    pipe(db, import, &content, "")
        .exits(1, &["this step cannot resume", "standard input:3", "abandon 1"]);
    pipe(db, import, &content, "").exits(6, &["A pipe cannot be resumed"]);
    assert_eq!(db.count("trades").await, 1);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_record_without_an_end_is_refused_within_a_small_memory() {
    let db = &Db::sqlite().await;
    for (day, start, endless, words) in [
        (1, "1,\"", "x\n", "larger than 16 MB"),
        (2, "", ",", "more than 65536 fields"),
        (3, "", "x", "larger than 16 MB"),
    ] {
        let convert = format!("run convert-trades --input - --output {day}");
        pipe(db, &convert, &format!("{HEADER}{start}"), endless)
            .exits(1, &["standard input:2", words]);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_record_of_several_files_is_skipped_by_its_number() {
    let db = &Db::sqlite().await;
    db.trades("a.csv", 1..=2);
    db.trades("b.csv", [3, 1, 4].into_iter());
    db.batch("run import-trades --input ?.csv --set load-trades.skip-limit=0")
        .exits(1, &["b.csv:3, record 4"]);
    db.batch("restart 1 --skip-record load-trades=4 --reason twice").exits(0, &[]);
    db.batch("rejects 1").exits(0, &["b.csv:3: SkippedByOperator"]);
    assert_eq!(db.column::<i64>("SELECT id FROM trades ORDER BY id").await, [1, 2, 3, 4]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn an_export_keeps_formulas_as_text_and_a_replay_restores_them() {
    let db = &Db::sqlite().await;
    db.file("in.csv", format!("{HEADER}1,=A1,\"@x;+y\",-2,1.25,2026-03-02,'-z\n"));
    db.batch("run convert-trades --input in.csv --output out").exits(0, &[]);
    db.batch("rejects 1 --export bad.csv").exits(0, &[]);
    assert!(
        db.read("bad.csv").ends_with(",1,'=A1,\"'@x;'+y\",-2,1.25,2026-03-02,''-z\n"),
        "{}",
        db.read("bad.csv")
    );
    db.file("bad.csv", db.read("bad.csv").replace(",-2,", ",2,"));
    db.batch("rejects 1 --replay bad.csv").exits(0, &[]);
    let trade: Value = serde_json::from_str(&db.read("out.replay-2")).unwrap();
    assert_eq!([&trade["account"], &trade["symbol"], &trade["note"]], ["=A1", "@x;+y", "'-z"]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_replay_reads_a_padded_file_as_its_first_run_did() {
    let db = &Db::sqlite().await;
    db.file("in.csv", format!("{HEADER}1,A,X,2,n/a,2026-03-02,\n").replace(',', ", "));
    db.batch("run convert-trades --input in.csv --output out").exits(0, &[]);
    db.batch("rejects 1 --export bad.csv").exits(0, &[]);
    db.file("bad.csv", db.read("bad.csv").replace("n/a", "1"));
    db.batch("rejects 1 --replay bad.csv").exits(0, &[]);
    let trade: Value = serde_json::from_str(&db.read("out.replay-2")).unwrap();
    assert_eq!([&trade["account"], &trade["note"]], [&json!("A"), &Value::Null]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn the_banks_file_becomes_whole_orders_if_it_is_the_days() {
    let db = &Db::sqlite().await;
    db.file("in.gz", include_bytes!("../../data/orders.dat.gz"));
    db.batch("run import-orders --input in.gz --date 2026-03-03")
        .exits(1, &["NORDBANK sent it for 2026-03-02"]);
    db.batch("run import-orders --input in.gz --date 2026-03-02").exits(0, &[]);
    let orders: Vec<Value> = serde_json::from_str(&db.read("orders.json")).unwrap();
    let payment = json!({"payee": "Mühle Nord", "amount": "450.75", "due": "2026-03-05"});
    assert_eq!(
        (orders.len(), &orders[1]),
        (3, &json!({"id": 1002, "payer": "Bäckerei Jensen", "payments": [payment]}))
    );
}
