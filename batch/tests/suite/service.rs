//! The scheduler and API inside a service of the user's own, and the pool.

use crate::support::*;
use batch::{
    PoolOptions, SqlDatabase,
    serve::{Schedule, Service, axum},
};
use std::time::Duration;

#[job]
async fn picky_report(job: &Job, #[param(validate = is_known)] region: String) -> JobResult {
    Err(job.fail("NO DATA", format!("{region} has sent nothing")))
}

#[step(chunk = 1, skip(ParseError, limit = 9))]
fn skip_all(input: std::path::PathBuf) -> impl Pipeline {
    read(json_lines::<i64>(&input)).write(to_json_lines(input.with_extension("out")))
}

fn is_known(region: &String) -> Result<(), &'static str> {
    if region == "north" { Ok(()) } else { Err("there is no such region") }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn the_router_can_be_nested_and_the_hook_hears_of_launches_and_runs_that_fail() {
    let db = &Db::sqlite().await;
    let (tell, mut told) = tokio::sync::mpsc::unbounded_channel();
    let at_start = |region: &str| Schedule {
        job: "picky-report".to_owned(),
        at_start: true,
        parameters: vec![("region".to_owned(), region.to_owned())],
        ..Schedule::default()
    };
    let service = Service::new(db.launcher().await, "token")
        .schedule("a", at_start("north"))
        .schedule("b", at_start("west"));
    let running = service
        .on_failure(move |failed| {
            tell.send((failed.schedule.clone(), failed.execution, failed.cause.clone())).unwrap()
        })
        .start()
        .unwrap();
    let mut failed = [told.recv().await.unwrap(), told.recv().await.unwrap()];
    failed.sort();
    let [(_, Some(1), ran), (_, None, refused)] = &failed else { panic!("{failed:?}") };
    assert!(ran.contains("sent nothing") && refused.contains("no such region"), "{failed:?}");

    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let app = axum::Router::new()
        .route("/own", axum::routing::get(async || "open"))
        .nest("/ops", running.router());
    tokio::spawn(axum::serve(listener, app).into_future());
    for (path, token, status) in [
        ("/own", "", 200),
        ("/ops", "token", 200),
        ("/ops/api/batch/executions/1", "token", 200),
        ("/ops/api/batch/jobs", "", 401),
    ] {
        assert_eq!(
            batch::http::client()
                .build()
                .unwrap()
                .get(format!("{url}{path}"))
                .bearer_auth(token)
                .send()
                .await
                .unwrap()
                .status(),
            status,
            "{path}"
        );
    }
    running.shutdown().await;
}

async fn a_page_of_rejects_ends_early_where_records_are_large(db: &Db) {
    let line = format!("{}\n", "x".repeat(1 << 20));
    let (input, launcher) = (db.file("large.jsonl", line.repeat(6)), db.launcher().await);
    let report = launcher
        .launch(batch::Launch::new("large"), async |job| {
            job.run(skip_all(input)).await.map(drop).map_err(Into::into)
        })
        .await
        .unwrap();
    let (mut pages, mut sizes) =
        (launcher.rejects(&report.execution, &report.steps[0]).await.unwrap(), Vec::new());
    while let Some(page) = pages.next().await.unwrap() {
        sizes.push(page.len());
    }
    assert_eq!(sizes, [4, 2]);
}

on_every_database!(a_page_of_rejects_ends_early_where_records_are_large);

async fn lookups_share_as_many_connections_as_the_pool_has_and_say_when_none_comes_free(db: &Db) {
    let pooled = |timeout| {
        let mut options = PoolOptions::default();
        (options.size, options.timeout) = (3, timeout);
        SqlDatabase::new(&db.url, "BATCH_").unwrap().pool(options)
    };
    let ask_nine = async |database: &SqlDatabase| {
        let statement = sea_orm::Statement::from_string(
            sea_orm::DbBackend::Postgres,
            "SELECT pg_backend_pid(), pg_sleep(0.05)",
        );
        futures_util::future::try_join_all(
            (0..9).map(|_| database.lookup().query_all_raw(statement.clone())),
        )
        .await
    };
    let rows = ask_nine(&pooled(Duration::from_secs(30))).await.unwrap();
    let connections: std::collections::HashSet<i32> =
        rows.iter().map(|rows| rows[0].try_get_by_index(0).unwrap()).collect();
    assert_eq!(connections.len(), 3);
    let error = ask_nine(&pooled(Duration::from_millis(1))).await.unwrap_err();
    assert!(
        batch::fault::is::<Unavailable>(&error) && error.to_string().contains("raise pool-size"),
        "{error}"
    );
}

on_postgres!(lookups_share_as_many_connections_as_the_pool_has_and_say_when_none_comes_free);
