//! What each released version has stored must open, and its unfinished run must finish. See
//! `fixtures/README.md`.

use crate::support::*;
use std::{fs, process::Command};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");
const FILES: [&str; 2] = ["in.csv", "out.jsonl.part"];

// The steps' names and arguments are part of the fixtures. The folder is a resource, so that they
// can move.

#[step(chunk = 2, skip(ParseError))]
fn stored_load(
    day: NaiveDate,
    #[resource] folder: &PathBuf,
    #[resource] script: &Script,
) -> impl Pipeline {
    assert_eq!(day.to_string(), "2026-03-02");
    let script = script.clone();
    read(csv::<item::Model>(folder.join("in.csv")))
        .check(move |item: &item::Model| script.call("process", item.id))
        .tally(0, |sum: &mut i64, item| *sum += item.id)
        .write(insert::<item::Entity>())
}

#[step(chunk = 2)]
fn stored_export(#[resource] folder: &PathBuf, #[resource] script: &Script) -> impl Pipeline {
    let script = script.clone();
    read(sql::<item::Model>("SELECT id FROM sources").key("id"))
        .check(move |item: &item::Model| script.call("process", item.id))
        .write(to_json_lines(folder.join("out.jsonl")))
}

#[step(chunk = 2)]
fn stored_part(first: i64, #[resource] script: &Script) -> impl Pipeline {
    read(iter(first..first + 4).replayable())
        .process(script.processor())
        .write(async |id: &i64, tx: &Tx| add_row(tx, "parts", *id).await)
}

#[job]
async fn stored(job: &Job, day: NaiveDate) -> JobResult {
    let tables = "CREATE TABLE items (id bigint); CREATE TABLE parts (id bigint); \
         CREATE TABLE sources (id bigint); INSERT INTO sources VALUES (4), (5), (6), (7), (8)";
    job.run(run_sql(tables, [])).await?;
    let firsts = job.once("firsts", async || Ok([1, 5])).await?;
    let parts = job.partition(firsts, stored_part);
    let (loaded, exported, parts) =
        tokio::join!(job.run(stored_load(day)), job.run(stored_export()), parts.into_future());
    let counts = (loaded?.tally::<i64>()?, exported?.written, parts?.written);
    job.set_exit_status(format!("{counts:?}"));
    Ok(())
}

async fn run(db: &Db, script: Script) -> Ran {
    let launcher = db.launcher().await.provide(db.path("")).provide(script);
    run_job(&launcher, "stored", &[("day", "2026-03-02")]).await.unwrap()
}

/// The name of its fixture, and the command that prints it.
fn dump_of(db: &Db) -> (&'static str, String) {
    let (server, name) = db.url.rsplit_once('/').unwrap();
    if db.is_postgres() {
        let dump = format!("pg_dump --inserts --no-owner {}", db.url);
        ("postgres.sql", dump + r" | grep -Ev '^(--|SET|\\|$)|set_config'")
    } else if db.is_mariadb() {
        let port = server.rsplit_once(':').unwrap().1;
        let dump =
            format!("mariadb-dump --no-defaults --compact -uroot -h127.0.0.1 -P{port} {name}");
        ("mariadb.sql", format!(r"echo 'SET foreign_key_checks = 0;'; {dump} | grep -v '^/\*'"))
    } else {
        ("sqlite.sql", format!("sqlite3 {} .dump", db.path("test.db").display()))
    }
}

async fn record(db: &Db, fixture: &Path) {
    db.file("in.csv", "id\n1\nx\n3\n4\n5\n6\n7\nz\n8\n");
    run(db, Script::default().broken("process", 7)).await.failed(&["broken item 7"]);
    db.execute("UPDATE BATCH_JOB_EXECUTION SET PROCESS = 'a process that has ended'").await;
    let (name, command) = dump_of(db);
    let dump = Command::new("sh").args(["-c", &command]).output().unwrap().stdout;
    let folder = db.path("").display().to_string();
    fs::create_dir_all(fixture).unwrap();
    fs::write(fixture.join(name), String::from_utf8(dump).unwrap().replace(&folder, "/data/"))
        .unwrap();
    FILES.iter().for_each(|file| _ = fs::copy(db.path(file), fixture.join(file)).unwrap());
}

async fn each_versions_unfinished_run_finishes(db: &Db) {
    if let Ok(version) = std::env::var("BATCH_RECORD_FIXTURE") {
        record(db, &Path::new(FIXTURES).join(version)).await;
    }
    let folders = fs::read_dir(FIXTURES).unwrap().map(|entry| entry.unwrap().path());
    let fixtures: Vec<_> = folders.filter(|path| path.is_dir()).collect();
    assert!(!fixtures.is_empty());
    for fixture in fixtures {
        let (db, script) = (&db.another().await, Script::default());
        db.execute(&fs::read_to_string(fixture.join(dump_of(db).0)).unwrap()).await;
        FILES.iter().for_each(|file| _ = fs::copy(fixture.join(file), db.path(file)).unwrap());

        let ran = run(db, script.clone()).await.completed();
        assert_eq!((ran.0.execution.id, &*ran.0.execution.exit_status), (2, "(34, 5, 8)"));
        assert!(script.calls("process").iter().all(|id| *id > 5), "it has not resumed");
        assert_eq!(
            (db.ids("items").await, db.ids("parts").await),
            (vec![1, 3, 4, 5, 6, 7, 8], Vec::from_iter(1..=8))
        );
        assert_eq!(
            db.read("out.jsonl"),
            (4..=8).map(|id| format!("{{\"id\":{id}}}\n")).collect::<String>()
        );
        let load = ran.0.steps.iter().find(|step| step.name == "stored-load").unwrap();
        assert_eq!(
            Vec::from_iter(load.checkpoint.skips.values()),
            [&2],
            "both skips count against one limit"
        );
        let rejects = db
            .launcher()
            .await
            .rejects(&ran.0.execution, load)
            .await
            .unwrap()
            .next()
            .await
            .unwrap()
            .unwrap();
        assert_eq!(
            Vec::from_iter(rejects.iter().map(|reject| (reject.line, &reject.record[..]))),
            [(Some(3), &b"x"[..]), (Some(9), b"z")]
        );
    }
}

on!([sqlite, postgres, mariadb], each_versions_unfinished_run_finishes);
