//! Connections that drop, servers that crash, and users without rights.

use crate::support::*;
use std::sync::{
    Arc,
    atomic::{AtomicI32, Ordering::SeqCst},
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};

#[step(chunk = 10)]
fn load_numbers(#[resource] script: &Script) -> impl Pipeline {
    read(script.reader(1..=100))
        .process(script.processor())
        .process(to_item)
        .write(insert::<item::Entity>())
}

/// How a small chunk's ids start on the wire: one dimension, NULL allowed, `bigint`.
const ARRAY_OF_IDS: &str = "\0\0\0\x01\0\0\0\x01\0\0\0\x14";

/// A URL through which the connection that has written three chunks is cut at its next `word`.
async fn cutting(db: &Db, word: &'static str, after_forwarding: bool) -> String {
    let (server, database) = db.url.rsplit_once('@').unwrap().1.split_once('/').unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!(
        "postgres://postgres@{}/{database}?sslmode=disable",
        listener.local_addr().unwrap()
    );
    let (server, copies) = (server.to_owned(), Arc::new(AtomicI32::new(0)));
    tokio::spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            let (mut upstream, copies) =
                (TcpStream::connect(&server).await.unwrap(), copies.clone());
            [&client, &upstream].iter().for_each(|stream| stream.set_nodelay(true).unwrap());
            tokio::spawn(async move {
                let (mut request, mut reply, mut is_due) = ([0; 65536], [0; 65536], false);
                loop {
                    tokio::select! {
                        read = client.read(&mut request) => {
                            let Ok(length @ 1..) = read else { break };
                            let text = String::from_utf8_lossy(&request[..length]);
                            let writes = text.contains(ARRAY_OF_IDS) || text.contains("FROM STDIN");
                            is_due |= writes && copies.fetch_add(1, SeqCst) == 2;
                            let cuts = is_due && text.contains(word);
                            let forwards = after_forwarding || !cuts;
                            if forwards && upstream.write_all(&request[..length]).await.is_err() {
                                break;
                            }
                            if cuts {
                                // The server's side stays open, as when a network drops packets.
                                drop(client);
                                while let Ok(1..) = upstream.read(&mut reply).await {}
                                break;
                            }
                        }
                        read = upstream.read(&mut reply) => {
                            let Ok(length @ 1..) = read else { break };
                            client.write_all(&reply[..length]).await.ok();
                        }
                    }
                }
            });
        }
    });
    url
}

async fn load_through(url: &str, script: &Script) -> Ran {
    let launcher = Launcher::new(SqlRepository::open(url, "BATCH_").await.unwrap());
    run_with(launcher.provide(script.clone()), load_numbers()).await
}

fn all_ids() -> Vec<i64> {
    (1..=100).collect()
}

async fn own_database(kind: &'static str) -> (OwnServer, Db) {
    let server = OwnServer::start(kind, &[]);
    let db = Db::at(server.address.clone()).await;
    if db.is_postgres() {
        // What is committed lazily then stays in memory for long enough to be lost.
        db.execute("ALTER SYSTEM SET wal_writer_delay = '10s'").await;
        db.execute("SELECT pg_reload_conf()").await;
    }
    (server, db)
}

#[step(chunk = 10)]
fn load_across_a_crash(
    kind: String,
    cluster: PathBuf,
    #[resource] script: &Script,
) -> impl Pipeline {
    crashing(kind, cluster, script)
}

#[listener(after_chunk)]
fn make_each_commit_durable() {}

#[step(chunk = 10, listener(make_each_commit_durable))]
fn load_durably_across_a_crash(cluster: PathBuf, #[resource] script: &Script) -> impl Pipeline {
    crashing("postgres".to_owned(), cluster, script)
}

fn crashing(kind: String, cluster: PathBuf, script: &Script) -> impl Pipeline + use<> {
    let mut cluster = Some(cluster);
    let crash = async move |items: &[item::Model], _: &Tx| {
        if let Some(cluster) = cluster.take_if(|_| items[0].id == 61) {
            let kind = kind.clone();
            OwnServer::control(&kind, "stop", &cluster, &[]);
            std::thread::spawn(move || OwnServer::control(&kind, "start", &cluster, &[]));
        }
        Ok::<_, DbErr>(())
    };
    read(script.reader(1..=100)).process(to_item).write(insert::<item::Entity>()).write(crash)
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "needs a server: see scripts/servers"]
async fn a_server_crash_loses_and_doubles_no_row() {
    for kind in ["postgres", "mariadb"] {
        crash_in_mid_run(kind).await;
    }
}

async fn crash_in_mid_run(kind: &'static str) {
    let (server, db) = own_database(kind).await;
    db.create(&["items"]).await;
    let script = Script::default();
    let launcher = Launcher::new(SqlRepository::open(&db.url, "BATCH_").await.unwrap())
        .provide(script.clone());
    let ran =
        run_with(launcher, load_across_a_crash(kind.to_owned(), server.folder())).await.completed();
    assert_eq!((db.ids("items").await, ran.counts().written), (all_ids(), 100));
    assert!(
        db.is_mariadb() || script.calls("read").len() > 100,
        "the crash was meant to lose commits"
    );

    // What a step has reported is on the disk.
    server.crash_and_restart();
    assert_eq!(db.ids("items").await, all_ids());
    assert_eq!(db.column::<String>("SELECT STATUS FROM BATCH_JOB_EXECUTION").await, ["COMPLETED"]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "needs a server: see scripts/servers"]
async fn an_unlogged_table_that_a_crash_has_emptied_is_not_resumed() {
    let (server, db) = own_database("postgres").await;
    db.execute("CREATE UNLOGGED TABLE items (id bigint)").await;
    db.run(&Script::default().broken("process", 55), load_numbers())
        .await
        .failed(&["broken item 55"]);
    server.crash_and_restart();
    db.run(&Script::default(), load_numbers())
        .await
        .refused(&["50 records were committed", "now empty"]);

    let db = Db::at(db.url.clone()).await;
    db.execute(
        "DROP SCHEMA public CASCADE; CREATE SCHEMA public; CREATE UNLOGGED TABLE items (id bigint)",
    )
    .await;
    let step = load_durably_across_a_crash(server.folder());
    db.run(&Script::default(), step).await.refused(&["60 records were committed", "now empty"]);
}

async fn a_connection_that_drops_in_a_write_or_before_commit_is_survived(db: &Db) {
    for word in [ARRAY_OF_IDS, "\"sequence\":3", "COMMIT"] {
        db.execute(
            "DROP SCHEMA public CASCADE; CREATE SCHEMA public; \
             CREATE TABLE items (id bigint UNIQUE)",
        )
        .await;
        let script = Script::default();
        let counts =
            load_through(&cutting(db, word, false).await, &script).await.completed().counts();
        assert_eq!(
            (db.ids("items").await, script.calls("process")),
            (all_ids(), all_ids()),
            "{word}"
        );
        assert_eq!((counts.written, counts.retries, counts.rollbacks), (100, 1, 1), "{word}");
    }
}

async fn a_step_of_one_transaction_starts_over_on_a_new_connection(db: &Db) {
    db.create(&["items"]).await;
    let launcher = Launcher::new(
        SqlRepository::open(&cutting(db, ARRAY_OF_IDS, false).await, "BATCH_").await.unwrap(),
    );
    run_with(launcher.provide(Script::default()), load_numbers().chunk_all()).await.completed();
    assert_eq!(db.ids("items").await, all_ids());
}

async fn a_commit_whose_answer_is_lost_is_not_repeated(db: &Db) {
    db.create(&["items"]).await;
    let counts = load_through(&cutting(db, "COMMIT", true).await, &Script::default())
        .await
        .completed()
        .counts();
    assert_eq!(db.ids("items").await, all_ids());
    assert_eq!((counts.written, counts.commits, counts.retries, counts.rollbacks), (100, 10, 1, 0));
}

async fn an_attempt_whose_commit_is_in_doubt_is_not_taken_for_a_failure(db: &Db) {
    db.create(&["items"]).await;
    // The text arms the cut.
    let step = || run_sql("INSERT INTO items VALUES (1) -- FROM STDIN", []);
    let body = async |job: &Job| {
        for turn in 0..3 {
            assert!(job.attempt(step().key(turn)).await?.is_ok());
        }
        Ok(())
    };
    let repository = SqlRepository::open(&db.url, "BATCH_").await.unwrap();
    let data = batch::SqlDatabase::new(&cutting(db, "COMMIT", true).await, "BATCH_").unwrap();
    let launcher = Launcher::new(repository).database(data);
    Ran(launcher.launch(Launch::new("test"), body).await.unwrap()).failed(&["run-sql:2 failed"]);
    Ran(launcher.launch(Launch::new("test"), body).await.unwrap()).completed();
    assert_eq!(db.count("items").await, 3);
}

async fn a_commit_that_is_still_in_flight_is_not_doubled(db: &Db) {
    db.execute(
        "CREATE TABLE items (id bigint);
         CREATE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql AS $$ \
         BEGIN PERFORM pg_sleep(1); RETURN NULL; END $$;
         CREATE CONSTRAINT TRIGGER slow AFTER INSERT ON items INITIALLY DEFERRED \
         FOR EACH ROW WHEN (NEW.id = 25) EXECUTE FUNCTION dawdle()",
    )
    .await;
    let counts = load_through(&cutting(db, "COMMIT", true).await, &Script::default())
        .await
        .completed()
        .counts();
    assert_eq!((db.ids("items").await, counts.retries), (all_ids(), 1));
}

async fn every_connection_ended_by_the_server_is_opened_again(db: &Db) {
    #[step(chunk = 10)]
    fn copy(url: String) -> impl Pipeline {
        let end_all = async move |item: &item::Model| {
            if item.id == 35 {
                let sql = "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity \
                     WHERE datname = current_database() AND pid <> pg_backend_pid()";
                Db::at(url.clone()).await.execute(sql).await;
            }
            Ok::<_, DbErr>(())
        };
        read(table::<item::Entity>().page_size(5))
            .check(end_all)
            .write(async |item: &item::Model, tx: &Tx| add_row(tx, "copies", item.id).await)
    }
    db.execute(
        "CREATE TABLE copies (id bigint); \
         CREATE TABLE items AS SELECT generate_series(1::bigint, 100) AS id",
    )
    .await;
    db.run(&Script::default(), copy(db.url.clone())).await.completed();
    assert_eq!(db.ids("copies").await, all_ids());
}

async fn no_retry_turns_the_reconnection_off(db: &Db) {
    #[step(chunk = 10, retry(Transient), no_retry(ConnectionLost))]
    fn brittle(#[resource] script: &Script) -> impl Pipeline {
        read(script.reader(1..=100)).process(to_item).write(insert::<item::Entity>())
    }
    db.create(&["items"]).await;
    let url = cutting(db, "COMMIT", true).await;
    run_with(
        Launcher::new(SqlRepository::open(&url, "BATCH_").await.unwrap())
            .provide(Script::default()),
        brittle(),
    )
    .await
    .failed(&["record 21-30: error communicating with database"]);
    assert_eq!(db.run(&Script::default(), brittle()).await.completed().counts().written, 100);
    assert_eq!(db.ids("items").await, all_ids());
}

on_postgres!(
    a_connection_that_drops_in_a_write_or_before_commit_is_survived,
    a_step_of_one_transaction_starts_over_on_a_new_connection,
    a_commit_whose_answer_is_lost_is_not_repeated,
    an_attempt_whose_commit_is_in_doubt_is_not_taken_for_a_failure,
    a_commit_that_is_still_in_flight_is_not_doubled,
    every_connection_ended_by_the_server_is_opened_again,
    no_retry_turns_the_reconnection_off
);

async fn a_user_who_may_not_create_tables_is_given_the_ddl_and_can_then_work(db: &Db) {
    let (user, rights) = (format!("clerk_{}", std::process::id()), "SELECT, INSERT, UPDATE");
    let (account, all) = if db.is_postgres() {
        (user.clone(), "ALL TABLES IN SCHEMA public")
    } else {
        (format!("{user}@localhost"), "*")
    };
    db.execute(&format!(
        "CREATE USER {account}; CREATE TABLE items (id bigint); \
         GRANT {rights} ON {all} TO {account}"
    ))
    .await;
    if db.is_postgres() {
        db.execute("REVOKE CREATE ON SCHEMA public FROM PUBLIC").await;
    }
    let url =
        db.url.replace("postgres@", &format!("{user}@")).replace("root@", &format!("{user}@"));
    let message = SqlRepository::open(&url, "BATCH_").await.err().unwrap().to_string();
    db.execute(message.split_once("run this:").unwrap().1).await;
    db.execute(&format!("GRANT {rights} ON {all} TO {account}")).await;
    load_through(&url, &Script::default()).await.completed();
    assert_eq!(db.ids("items").await, all_ids());
}

on!([postgres, mariadb], a_user_who_may_not_create_tables_is_given_the_ddl_and_can_then_work);

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "needs a server: see scripts/servers"]
async fn tls_verifies_the_servers_certificate() {
    for (kind, verified, authority) in [
        ("postgres", "sslmode=verify-full", "sslrootcert"),
        ("mariadb", "ssl-mode=verify_identity", "ssl-ca"),
    ] {
        let server = OwnServer::start(kind, &["tls"]);
        let (db, url) =
            (Db::at(server.address.clone()).await, format!("{}?{verified}", server.address));
        db.create(&["items"]).await;
        let refusal = SqlRepository::open(&url, "BATCH_").await.err().unwrap().to_string();
        assert!(refusal.contains("certificate"), "{refusal}");
        load_through(
            &format!("{url}&{authority}={}/ca.pem", server.folder().display()),
            &Script::default(),
        )
        .await
        .completed();
    }
}
