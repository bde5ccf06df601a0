//! Jobs inside a service: handles, shutdown, its own pool, and further databases.

use crate::support::*;
use batch::__private::store::Database as _;
use batch::{JobHandle, SqlDatabase, Tables, store::MemoryRepository};

#[job(exclusive)]
async fn endless(job: &Job, name: String) -> JobResult {
    let _ = name;
    Ok(_ = job.run(load(i64::MAX - 1, 0).chunk(10)).await?)
}

#[step(database = "archive")]
fn archive() -> impl Pipeline {
    read(table::<item::Entity>().database("source")).write(insert::<item::Entity>().create_table())
}

async fn start(launcher: &Launcher, name: &str) -> Result<JobHandle, LaunchError> {
    launcher.start(JobDefinition::find("endless")?.bind(&[("name", name)])?).await
}

async fn a_service_starts_watches_stops_and_shuts_down(db: &Db) {
    db.create(&["items"]).await;
    let repository =
        SqlRepository::inside(SqlDatabase::with_options_of(&db.connection, "BATCH_").unwrap())
            .await
            .unwrap();
    let launcher = Launcher::new(repository).provide(Script::default());
    let first = start(&launcher, "a").await.unwrap();
    first
        .progress()
        .wait_for(|steps| steps.iter().any(|step| step.counts.written > 0))
        .await
        .unwrap();
    for name in ["a", "b"] {
        let rival = start(&launcher, name).await;
        let Err(LaunchError::RunningElsewhere(Some(running))) = &rival else { panic!("{rival:?}") };
        assert_eq!(running.id, first.execution_id());
    }
    first.stop();
    let stopped = Ran(first.wait().await.unwrap());
    assert_eq!(
        (stopped.0.execution.status, stopped.counts().written as i64),
        (Status::Stopped, db.count("items").await)
    );

    let second = tokio::spawn({
        let launcher = launcher.clone();
        async move { start(&launcher, "a").await.unwrap().execution_id() }
    });
    let second = second.await.unwrap();
    launcher.shutdown().await;
    let history = launcher.repository().executions(Some("endless"), 0, 9).await.unwrap();
    assert_eq!((history.len(), history[0].id, history[0].status), (2, second, Status::Stopped));
}

async fn a_launch_that_is_dropped_can_be_resumed_by_the_same_process(db: &Db) {
    let (launcher, script) = (db.launcher().await, Script::default());
    let (started, has_started) = tokio::sync::oneshot::channel();
    let hang = async |_: &Job| {
        started.send(()).unwrap();
        std::future::pending().await
    };
    tokio::select! {
        _ = launcher.launch(Launch::new("test"), hang) => unreachable!("it never ends"),
        _ = has_started => {}
    }
    assert_eq!(run_with(launcher.provide(script), note(1)).await.completed().0.execution.id, 2);
}

async fn a_step_reads_one_named_database_and_commits_in_another(db: &Db) {
    let source = Db::sqlite().await;
    source
        .execute("CREATE TABLE items (id bigint PRIMARY KEY); INSERT INTO items VALUES (1), (2)")
        .await;
    let at = |db: &Db| SqlDatabase::new(&db.url, "OTHER_").unwrap();
    let launcher = Launcher::new(MemoryRepository::default()).named_database("source", at(&source));
    run_with(launcher.clone(), archive()).await.failed(&["no database named \"archive\""]);
    run_with(launcher.named_database("archive", at(db)), archive()).await.completed();
    assert_eq!((db.ids("items").await, db.count("OTHER_CHECKPOINT").await), (vec![1, 2], 1));
    assert!(!at(&source).has_checkpoints().await.unwrap());
}

async fn without_migration_the_printed_statements_make_the_tables(db: &Db) {
    let tables = || Tables { migrate: false, ..Tables::default() };
    let refusal = SqlRepository::open(&db.url, tables()).await.err().unwrap();
    assert!(refusal.to_string().contains("migrate"), "{refusal}");
    db.execute(&SqlRepository::ddl(SqlDatabase::new(&db.url, tables()).unwrap())).await;
    let launcher = Launcher::new(SqlRepository::open(&db.url, tables()).await.unwrap());
    run_with(launcher.provide(Script::default()), note(1)).await.completed();
}

on_every_database!(
    a_service_starts_watches_stops_and_shuts_down,
    a_launch_that_is_dropped_can_be_resumed_by_the_same_process,
    a_step_reads_one_named_database_and_commits_in_another,
    without_migration_the_printed_statements_make_the_tables
);
