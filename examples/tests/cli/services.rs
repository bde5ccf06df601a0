//! The examples that reach beyond the database, killed on their way.

use crate::{http, program::*};
use std::{collections::BTreeMap, time::Duration};

async fn every_invoice_is_sent_and_flagged_however_often_the_job_is_killed(db: &Db) {
    let server = http::Server::start(|request, earlier| {
        http::status(match earlier {
            _ if request.body.starts_with(r#"{"id":33,"#) => 422,
            50 => 503,
            _ => 201,
        })
    });
    let send = format!("run send-invoices --api {} --samples 400", server.url);
    for requests in [10, 70, 150, 151] {
        let _killed_when_dropped = db.start(&send);
        while server.requests().len() < requests {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }
    db.batch(&send).exits(0, &[]);
    assert_eq!(db.column::<i64>("SELECT id FROM invoices WHERE NOT is_sent").await, [33]);
    let by_key: BTreeMap<_, _> = server
        .requests()
        .into_iter()
        .map(|request| (request.headers["idempotency-key"].clone(), request.body))
        .collect();
    assert_eq!((by_key.len(), &*by_key["invoice-2"]), (400, r#"{"id":2,"amount":"2.50"}"#));
    assert!(server.requests().len() <= 400 + 4 * 20 + 3);
}

on_every_database!(every_invoice_is_sent_and_flagged_however_often_the_job_is_killed);

#[cfg(feature = "kafka")]
async fn customers_reach_table_file_and_topic_once_through_kills(db: &Db) {
    let topic = crate::kafka::TestTopic::new(2, &[]).await;
    let rows: String =
        (0..6000).map(|n| format!("name {n},user{}@example.org,Oslo\n", n % 5000)).collect();
    db.file("in.csv", format!("name,email,city\n{rows}"));
    let line = format!(
        "run import-customers --input in.csv --topic {} --set load-customers.chunk=100",
        topic.name
    );
    let import = || start(db.command(&line).env("KAFKA_BROKERS", &topic.brokers));
    for rows in [1, 700, 1500] {
        let _killed_when_dropped = import();
        db.until(rows, "customers").await;
    }
    import().wait().exits(0, &[]);
    let sent: std::collections::HashSet<_> = topic.values().into_iter().collect();
    assert_eq!(
        (db.count("customers").await, db.read("reports/new-in-in.csv").lines().count()),
        (5000, 5002)
    );
    assert_eq!((topic.values().len(), sent.len()), (5000, 5000));
}

#[cfg(feature = "kafka")]
async fn trades_go_from_a_file_through_a_topic_into_a_table(db: &Db) {
    let topic = crate::kafka::TestTopic::new(3, &[]).await;
    db.trades("in.csv", 1..=5000);
    let run = |job: &str| {
        start(
            db.command(&format!("run {job} --topic {}", topic.name))
                .env("KAFKA_BROKERS", &topic.brokers),
        )
    };
    run("produce-trades --input in.csv").wait().exits(0, &[]);
    let killed_when_dropped = run("consume-trades --set store-trades.chunk=10");
    db.until(500, "trades").await;
    drop(killed_when_dropped);
    for _ in 0..2 {
        assert_eq!(
            run("consume-trades --json").wait().exits(0, &[]).json()["exit_status"],
            "COMPLETED"
        );
    }
    assert_eq!(db.count("trades").await, 5000);
}

#[cfg(feature = "kafka")]
on!(
    [postgres, mariadb],
    customers_reach_table_file_and_topic_once_through_kills,
    trades_go_from_a_file_through_a_topic_into_a_table
);
