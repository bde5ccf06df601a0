//! One table, exported by other programs with their default settings, and read back.

use crate::support::*;
use batch::chrono::NaiveTime;
use serde::{Deserialize, Serialize};
use serde_json::json;
use std::{
    fs::File,
    process::{Command, Stdio},
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Row {
    id: i64,
    quantity: Option<i32>,
    amount: Option<Decimal>,
    ratio: Option<f64>,
    flag: Option<bool>,
    day: Option<NaiveDate>,
    clock: Option<NaiveTime>,
    local: Option<NaiveDateTime>,
    instant: Option<DateTime<Utc>>,
    name: Option<String>,
}

fn table() -> Vec<Row> {
    let rows = json!([
        {"id": 1, "quantity": 1250, "amount": "1234567890123456.78", "ratio": 0.1, "flag": true, "day": "2026-03-02", "clock": "08:05:00",
         "local": "2026-03-02T10:15:30", "instant": "2026-03-02T23:15:30Z", "name": "\"Big\" Müller, 24\"\r\n\tC:\\new"},
        {"id": 2, "quantity": -7, "amount": "-0.05", "ratio": 1.5e-20, "flag": false, "day": "1999-12-31", "clock": "23:59:59.25",
         "local": "2026-12-31T00:00:00.000001", "instant": "2026-07-01T08:00:00.25Z", "name": " padded "},
        {"id": 3},
        {"id": 4, "name": ""},
    ]);
    serde_json::from_value(rows).unwrap()
}

async fn store(db: &Db, types: &str) {
    let names =
        ["id", "quantity", "amount", "ratio", "flag", "day", "clock", "local", "instant", "name"];
    let columns: Vec<_> = names
        .iter()
        .zip(types.split(';'))
        .map(|(name, sql_type)| format!("{name} {sql_type}"))
        .collect();
    db.execute(&format!("CREATE TABLE t ({})", columns.join(", "))).await;
    for row in table() {
        use batch::sea_orm::sea_query::Query;
        let values: [batch::sea_orm::Value; 10] = [
            row.id.into(),
            row.quantity.into(),
            row.amount.into(),
            row.ratio.into(),
            row.flag.into(),
            row.day.into(),
            row.clock.into(),
            row.local.into(),
            row.instant.into(),
            row.name.into(),
        ];
        db.connection
            .execute(
                Query::insert().into_table("t").columns(names).values_panic(values.map(Into::into)),
            )
            .await
            .unwrap();
    }
}

fn output(program: &str, arguments: &[&str], input: Stdio) -> Vec<u8> {
    let output = Command::new(program).args(arguments).stdin(input).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    output.stdout
}

/// Reads an export, and answers each question with one of `answers`. All the answers must be asked for.
async fn read_back(export: &[u8], has_header: bool, answers: &[&str]) -> Vec<Row> {
    let mut given = Vec::new();
    loop {
        let reader = |path| if has_header { csv::<Row>(path) } else { csv(path).by_position() };
        let parsed = parse("export", export, &given, reader).await;
        let Some(Remedy::Set(offered)) =
            parsed.ran.0.execution.failure.as_ref().map(|failure| &failure.remedy)
        else {
            assert_eq!(
                given.len(),
                answers.len(),
                "{given:?}: {:?}",
                parsed.ran.0.execution.failure
            );
            return parsed.all();
        };
        let answer = answers.iter().find(|answer| {
            !given.contains(answer) && offered.iter().any(|setting| setting == *answer)
        });
        given.push(
            *answer.unwrap_or_else(|| panic!("{offered:?}\n{}", String::from_utf8_lossy(export))),
        );
    }
}

async fn what_psql_exports_is_read(db: &Db) {
    store(db, "bigint;int;numeric(20,2);float8;boolean;date;time;timestamp;timestamptz;text").await;
    let psql = |arguments: &[&str]| {
        output(
            "psql",
            &[&["-Xq", &db.url, "-c", "SET timezone = 'Asia/Kolkata'"], arguments].concat(),
            Stdio::null(),
        )
    };
    assert_eq!(read_back(&psql(&["--csv", "-c", "TABLE t"]), true, &[]).await[..3], table()[..3]);
    assert_eq!(
        read_back(&psql(&["-c", "\\copy t TO pstdout CSV HEADER"]), true, &[]).await,
        table()
    );
    assert_eq!(read_back(&psql(&["-c", "\\copy t TO pstdout CSV"]), false, &[]).await, table());
    assert_eq!(
        read_back(&psql(&["-c", "\\copy t TO pstdout"]), false, &["escape=unquoted"]).await,
        table()
    );
    parse("export", psql(&["-c", "TABLE t"]), &[], csv::<Row>).await.ran.failed(&["`psql --csv`"]);
}

async fn what_the_mysql_client_exports_is_read(db: &Db) {
    store(
        db,
        "bigint;int;decimal(20,2);double;boolean;date;time(6);datetime(6);timestamp(6) NULL;text",
    )
    .await;
    let (port, name) = db.url.rsplit(':').next().unwrap().split_once('/').unwrap();
    let select = "SET time_zone = '+00:00'; SELECT * FROM t";
    let arguments = [
        "--no-defaults",
        "--default-character-set=utf8mb4",
        "-uroot",
        "-h127.0.0.1",
        "-P",
        port,
        name,
        "-e",
        select,
    ];
    let export = output("mariadb", &arguments, Stdio::null());
    assert_eq!(
        read_back(&export, true, &["escape=unquoted", "time-zone=UTC", "null=NULL"]).await,
        table()
    );
}

on_postgres!(what_psql_exports_is_read);
on!([mariadb], what_the_mysql_client_exports_is_read);

#[tokio::test]
#[ignore = "needs sqlite3: see scripts/servers"]
async fn what_sqlite3_exports_is_read() {
    let db = Db::sqlite().await;
    store(&db, "integer;integer;text;real;boolean;date;time;datetime;datetime;text").await;
    let export = output(
        "sqlite3",
        &["-csv", "-header", db.path("test.db").to_str().unwrap(), "SELECT * FROM t"],
        Stdio::null(),
    );
    assert_eq!(read_back(&export, true, &[]).await, table());
}

#[tokio::test]
#[ignore = "needs pandas and Polars: see scripts/servers"]
async fn what_python_pandas_and_polars_export_is_read() {
    let (db, python) =
        (Db::sqlite().await, std::env::var("BATCH_TEST_PYTHON").unwrap_or("python3".to_owned()));
    let (rows, export) =
        (db.file("rows.json", serde_json::to_vec(&table()).unwrap()), db.path("export"));
    // Only Polars writes empty text in another way than a missing value.
    for (tool, keeps_empty_text) in [("csv", false), ("pandas", false), ("polars", true)] {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/exports.py");
        output(
            &python,
            &[script, tool, export.to_str().unwrap()],
            File::open(&rows).unwrap().into(),
        );
        let mut expected = table();
        expected[3].name.take_if(|_| !keeps_empty_text);
        assert_eq!(
            read_back(&std::fs::read(&export).unwrap(), true, &[]).await,
            expected,
            "{tool}"
        );
    }
}
