//! Tasklets that count and repeat, and the ready-made ones.

use crate::support::*;
use std::{process::Command, time::Duration};

#[tasklet]
async fn purge(tx: &Tx, written: &WriteCount) -> Result<(), DbErr> {
    Ok(written.add(tx.execute_unprepared("DELETE FROM items").await?.rows_affected()))
}

/// Moves one row a turn.
#[tasklet(repeat(times = times, tolerate = tolerate))]
async fn drain(
    times: u64,
    tolerate: u64,
    tx: &Tx,
    written: &WriteCount,
    #[resource] script: &Script,
) -> Result<ControlFlow<String>, StageError> {
    let Some(first) = item::Entity::find().all(tx).await?.iter().map(|item| item.id).min() else {
        return Ok(ControlFlow::Break("empty".to_owned()));
    };
    item::Entity::delete_by_id(first).exec(tx).await?;
    add_row(tx, "side", first).await?;
    written.add(1);
    script.call("drain", first)?;
    Ok(ControlFlow::Continue(()))
}

#[tasklet(repeat(within = "1ms"))]
async fn wait_for_ever() -> Result<ControlFlow<()>, Planted> {
    tokio::time::sleep(Duration::from_millis(2)).await;
    Ok(ControlFlow::Continue(()))
}

#[tasklet]
fn complain() -> Result<(), BoxError> {
    Err(format!("start \0 {} end", "é".repeat(200_000)).into())
}

async fn three_items(db: &Db) {
    db.create(&["items", "side"]).await;
    db.execute("INSERT INTO items VALUES (1), (2), (3)").await;
}

async fn a_tasklet_reports_what_it_has_written(db: &Db) {
    three_items(db).await;
    db.run(&Script::default(), purge()).await.completed();
    assert_eq!(db.column::<i64>("SELECT WRITE_COUNT FROM BATCH_STEP_EXECUTION").await, [3]);
}

async fn each_turn_commits_and_a_tolerated_one_is_rolled_back(db: &Db) {
    three_items(db).await;
    let script = Script::default().fail("drain", [2], Planted::Broken, 2);
    let body = async |job: &Job| {
        Ok(assert_eq!(job.run(drain(99, 1)).await?, Repeated::Finished("empty".to_owned())))
    };
    launch(db, &script, body).await.failed(&["broken item 2"]);
    assert_eq!(db.ids("side").await, [1]);
    assert_eq!(launch(db, &script, body).await.completed().counts().written, 3);
    assert_eq!((db.ids("side").await, script.calls("drain")), (vec![1, 2, 3], vec![1, 2, 2, 2, 3]));
}

async fn repeating_ends_with_its_turns_or_its_time(db: &Db) {
    three_items(db).await;
    let body = async |job: &Job| {
        assert_eq!(job.run(drain(2, 0)).await?, Repeated::Limited);
        Ok(assert_eq!(job.run(wait_for_ever()).await?, Repeated::Limited))
    };
    launch(db, &Script::default(), body).await.completed();
    assert_eq!(db.ids("side").await, [1, 2]);
}

async fn sql_runs_once_and_whole(db: &Db) {
    three_items(db).await;
    let trim = if db.is_mariadb() {
        "DELETE FROM items WHERE id > ?"
    } else {
        "DELETE FROM items WHERE id > $1"
    };
    let body = async |job: &Job| {
        assert_eq!(job.run(run_sql(trim, [1_i64.into()]).key("trim")).await?, 2);
        assert_eq!(job.run(run_sql("CREATE TABLE spare (id bigint)", []).key("create")).await?, 0);
        Ok(_ = job
            .run(run_sql("INSERT INTO side VALUES (7); INSERT INTO later VALUES (8)", []))
            .await?)
    };
    launch(db, &Script::default(), body).await.failed(&["later"]);
    db.create(&["later"]).await;
    launch(db, &Script::default(), body).await.completed();
    assert_eq!((db.ids("side").await, db.ids("later").await), (vec![7], vec![8]));
}

async fn a_long_message_with_a_null_in_it_is_stored(db: &Db) {
    db.run(&Script::default(), complain()).await.failed(&["start"]);
    for table in ["BATCH_JOB_EXECUTION", "BATCH_STEP_EXECUTION"] {
        assert_eq!(
            db.count(&format!("{table} WHERE STATUS = 'FAILED' AND EXIT_MESSAGE LIKE '%start%'"))
                .await,
            1
        );
    }
}

on_every_database!(
    a_tasklet_reports_what_it_has_written,
    each_turn_commits_and_a_tolerated_one_is_rolled_back,
    repeating_ends_with_its_turns_or_its_time,
    sql_runs_once_and_whole,
    a_long_message_with_a_null_in_it_is_stored
);

async fn a_stored_procedure_is_called(db: &Db) {
    db.create(&["side"]).await;
    db.execute("CREATE PROCEDURE book(id bigint) LANGUAGE sql AS 'INSERT INTO side VALUES (id)'")
        .await;
    db.run(&Script::default(), run_sql("CALL book($1)", [5_i64.into()])).await.completed();
    assert_eq!(db.ids("side").await, [5]);
}

on_postgres!(a_stored_procedure_is_called);

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_program_that_fails_fails_its_step_and_its_arguments_are_not_stored() {
    let db = &Db::sqlite().await;
    let cargo = |argument: &str| {
        let mut command = Command::new(env!("CARGO"));
        command.arg(argument).stderr(std::process::Stdio::null());
        run_program(command)
    };
    let ran = db
        .run(&Script::default(), cargo("--hunter2"))
        .await
        .failed(&["ended with exit status: 1", "unexpected argument '***'"]);
    assert!(!format!("{ran:?}").contains("hunter2"));
    db.run(&Script::default(), cargo("--version")).await.completed();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn moving_a_file_can_be_repeated_and_replaces_nothing() {
    let db = &Db::sqlite().await;
    let (from, to) = (db.file("a", "one"), db.path("done/today/a"));
    let body = async |job: &Job| {
        job.run(move_file(&from, &to).key(1)).await?;
        job.run(move_file(&from, &to).key(2)).await?;
        db.file("a", "two");
        Ok(job.run(move_file(&from, &to).key(3)).await?)
    };
    launch(db, &Script::default(), body).await.failed(&["move-file:3", "another file is there"]);
    assert_eq!([db.read("a"), db.read("done/today/a")], ["two", "one"]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn only_old_files_that_match_are_deleted() {
    let db = &Db::sqlite().await;
    let day = Duration::from_secs(24 * 60 * 60);
    for name in ["old.csv", "old.txt"] {
        let file = std::fs::File::create(db.path(name)).unwrap();
        file.set_modified(std::time::SystemTime::now() - 2 * day).unwrap();
    }
    db.file("new.csv", "");
    let ran =
        db.run(&Script::default(), delete_old_files(&db.path(""), "*.csv", day)).await.completed();
    assert_eq!(
        (
            ran.counts().written,
            ["old.csv", "old.txt", "new.csv"].map(|name| db.path(name).exists())
        ),
        (1, [false, true, true])
    );
}
