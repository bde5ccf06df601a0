//! A database whose own time zone is not UTC.

use crate::{
    exact_values::{rows, run},
    support::*,
};
use batch::{chrono::TimeDelta, sea_orm::Statement};

mod event {
    use batch::entity::prelude::*;

    #[derive(Clone, Debug, PartialEq, DeriveEntityModel)]
    #[sea_orm(table_name = "events")]
    pub struct Model {
        #[sea_orm(primary_key, auto_increment = false)]
        pub id: i64,
        pub at: DateTimeUtc,
    }

    #[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
    pub enum Relation {}

    impl ActiveModelBehavior for ActiveModel {}
}

#[derive(Clone, Debug, FromQueryResult)]
struct Clock {
    at: DateTime<Utc>,
    local: NaiveDateTime,
}

/// Two instants that are both 02:30 in Berlin, since the clocks go back between them.
fn events() -> [event::Model; 2] {
    [(1, "00"), (2, "01")].map(|(id, hour)| event::Model {
        id,
        at: format!("2026-10-25T{hour}:30:00.25Z").parse().unwrap(),
    })
}

/// The database's zone is `hours` ahead of UTC, and `db.connection` is in UTC.
async fn sql_sees_the_zone_and_no_instant_shifts(db: &Db, hours: &[i64]) {
    let (instant, local) = if db.is_postgres() {
        ("timestamptz", "timestamp")
    } else {
        ("timestamp(6)", "datetime(6)")
    };
    db.execute(&format!("CREATE TABLE events (id bigint PRIMARY KEY, at {instant}, plain {local}, made {local} DEFAULT localtimestamp)")).await;
    let is_local = |time: NaiveDateTime| {
        hours.iter().any(|&hours| {
            (time - Utc::now().naive_utc() - TimeDelta::hours(hours)).abs().num_minutes() < 10
        })
    };
    let raw = || execute("INSERT INTO events (id, at, plain) VALUES (:id + 2, :at, :at)");
    let (ran, _) =
        run(db, read(iter(events())).write(insert::<event::Entity>()).write(raw())).await;
    assert!((ran.completed().0.execution.started - Utc::now()).abs().num_minutes() < 10);
    let instants = events().map(|event| event.at);
    assert_eq!(
        db.column::<DateTime<Utc>>("SELECT at FROM events ORDER BY id").await,
        [instants, instants].concat()
    );
    assert_eq!(
        db.column::<NaiveDateTime>("SELECT plain FROM events WHERE id > 2 ORDER BY id").await,
        instants.map(|at| at.naive_utc())
    );
    assert!(db.column("SELECT made FROM events").await.into_iter().all(is_local));

    let first_two = || table::<event::Entity>().filter(event::Column::Id.lt(3));
    assert_eq!(rows(db, first_two()).await.1, events());
    assert_eq!(rows(db, first_two().key("at").page_size(1)).await.1, events());
    assert_eq!(
        rows(db, first_two().filter(event::Column::At.gt(instants[0]))).await.1,
        events()[1..]
    );
    let clocks = || sql::<Clock>("SELECT id, at, localtimestamp AS local FROM events WHERE id = 2");
    for query in [clocks(), clocks().key("id")] {
        let (ran, clocks, _) = rows(db, query).await;
        ran.completed();
        assert!(clocks[0].at == instants[1] && is_local(clocks[0].local), "{clocks:?}");
    }

    let through_tx = async |event: &event::Model, tx: &Tx| {
        let stored = event::Entity::find_by_id(event.id).one(tx).await?;
        assert_eq!(stored.as_ref(), Some(event));
        event::Model { id: event.id + 4, ..*event }.into_active_model().insert(tx).await?;
        tx.execute_raw(Statement::from_string(
            tx.get_database_backend(),
            "UPDATE events SET made = localtimestamp WHERE id = 1",
        ))
        .await
        .map(drop)
    };
    run(db, read(iter(events())).write(through_tx)).await.0.completed();
    assert_eq!(
        db.column::<DateTime<Utc>>("SELECT at FROM events WHERE id > 4 ORDER BY id").await,
        instants
    );
    assert!(db.column("SELECT made FROM events").await.into_iter().all(is_local));
}

async fn a_zone_that_is_set_for_the_database_is_followed(db: &Db) {
    let name = db.url.rsplit('/').next().unwrap();
    db.execute(&format!("ALTER DATABASE {name} SET timezone = 'Asia/Tokyo'")).await;
    sql_sees_the_zone_and_no_instant_shifts(db, &[9]).await;
}

async fn an_instant_as_a_key_resumes_after_the_zone_has_changed(db: &Db) {
    db.execute("CREATE TABLE events (id bigint, at timestamptz); CREATE TABLE items (id bigint CONSTRAINT early CHECK (id < 3))").await;
    db.execute("INSERT INTO events SELECT n, timestamptz '2026-03-02 00:00Z' + n * interval '1 hour' FROM generate_series(1, 4) n").await;
    let step = || {
        let store =
            insert::<item::Entity>().map(|event: &event::Model| item::Model { id: event.id });
        let pipeline = read(table::<event::Entity>().key("at")).write(store);
        batch::ChunkStep::new("step", move |_: &_| Ok(pipeline.plan())).chunk(2)
    };
    db.run(&Script::default(), step()).await.failed(&["early"]);
    let name = db.url.rsplit('/').next().unwrap();
    db.execute(&format!(
        "ALTER DATABASE {name} SET timezone = 'Asia/Tokyo'; ALTER TABLE items DROP CONSTRAINT early"
    ))
    .await;
    db.run(&Script::default(), step()).await.completed();
    assert_eq!(db.ids("items").await, [1, 2, 3, 4]);
}

on!([postgres, pgbouncer], a_zone_that_is_set_for_the_database_is_followed);
on_postgres!(an_instant_as_a_key_resumes_after_the_zone_has_changed);

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "needs a server: see scripts/servers"]
async fn the_zone_in_postgresqls_configuration_is_followed() {
    let server = OwnServer::start("postgres", &[]);
    let db = Db::at(server.address.clone()).await;
    db.execute("ALTER SYSTEM SET timezone = 'America/Bogota'").await;
    db.execute("SELECT pg_reload_conf()").await;
    sql_sees_the_zone_and_no_instant_shifts(&db, &[-5]).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "needs a server: see scripts/servers"]
async fn mariadbs_zone_is_followed_even_in_its_repeated_hour() {
    let server = OwnServer::start("mariadb", &[]);
    let db = Db::at(server.address.clone()).await;
    // A zone that is two hours ahead, except for a few months from the 25th of October 2026.
    db.execute(
        "INSERT INTO mysql.time_zone VALUES (1, 'N'); INSERT INTO mysql.time_zone_name VALUES ('Berlin', 1); \
         INSERT INTO mysql.time_zone_transition_type VALUES (1, 0, 3600, 0, 'CET'), (1, 1, 7200, 1, 'CEST'); \
         INSERT INTO mysql.time_zone_transition VALUES (1, 1000, 1), (1, 1792890000, 0), (1, 1806195600, 1); \
         SET GLOBAL time_zone = 'Berlin'",
    )
    .await;
    sql_sees_the_zone_and_no_instant_shifts(&db, &[1, 2]).await;
    let computed = sql::<Clock>("SELECT at + INTERVAL 1 DAY AS at, made AS local FROM events");
    rows(&db, computed).await.0.failed(&["computes `at` in the server's time zone"]);
    let stored = sql::<Clock>("SELECT plain AS at, made AS local FROM events WHERE id = 3");
    assert_eq!(rows(&db, stored).await.1[0].at, events()[0].at);
    let unclear = sql::<Clock>("SELECT at, localtimestamp AS local FROM events WHERE at > :since")
        .bind("since", events()[0].at);
    rows(&db, unclear).await.0.failed(&["runs in UTC, where localtimestamp would not be"]);
}
