//! Partitions in other processes: through a real Temporal, and as the pods of a real Kubernetes
//! Job.

use crate::{program::*, server::OwnServer};
use std::{process::Command, time::Duration};

const SPLIT: &str = "run split-trades --input in.csv --slices 3";

#[tokio::test]
async fn remote_work_on_sqlite_is_refused_with_the_reason() {
    let db = Db::sqlite().await;
    for line in [&format!("{SPLIT} --partitions-on kubernetes"), "worker", "manifest 1 --image x"] {
        db.batch(line).exits(6, &["SQLite's locks do not work across machines"]);
    }
    db.trades("in.csv", (1..=30).chain([7]));
    db.batch(SPLIT).exits(0, &["3 of 3 COMPLETED", "UniqueViolation"]);
    db.execute("DELETE FROM trades WHERE id = 7").await;
    db.batch("rejects 1 --replay").exits(0, &[]);
    assert_eq!(db.count("trades").await, 30);
}

#[cfg(feature = "temporal")]
async fn temporal_carries_a_stop_a_failure_and_only_its_own_version(db: &Db) {
    let temporal = OwnServer::start("temporal", &[]);
    let with_temporal = |mut command: Command| {
        start(
            command
                .env("TEMPORAL_ADDRESS", &temporal.address)
                .env("BATCH_PARTITIONS_ON", "temporal"),
        )
    };
    db.trades("in.csv", 1..=30_000);
    db.execute(
        "CREATE TABLE trades (id bigint CHECK (id <> 29000), account text, symbol text, \
         quantity integer, price numeric, traded_on date, note text, value numeric)",
    )
    .await;

    let mut other_version = std::fs::read(env!("CARGO_BIN_EXE_batch-examples")).unwrap();
    other_version.push(0);
    db.file("other", other_version);
    let mut other = Command::new("sh");
    other
        .args(["-c", "cp other run && chmod +x run && exec ./run worker"])
        .current_dir(db.path(""))
        .env("DATABASE_URL", &db.url);
    let (_other, manager) = (
        with_temporal(other),
        with_temporal(db.command(&format!("{SPLIT} --set load-slice.chunk=1"))),
    );
    db.until(4, "BATCH_STEP_EXECUTION").await;
    tokio::time::sleep(Duration::from_secs(6)).await;
    assert_eq!(db.count("trades").await, 0);

    let worker = with_temporal(db.command("worker"));
    db.until(10, "trades").await;
    db.batch("stop 1").exits(0, &[]);
    manager.wait().exits(3, &["no worker is at work", "batch-examples worker"]);
    let at_stop = db.count("trades").await;
    tokio::time::sleep(Duration::from_secs(2)).await;
    assert!(at_stop < 20_000 && at_stop == db.count("trades").await);

    with_temporal(db.command(&format!("{SPLIT} --set load-slice.skip-limit=0")))
        .wait()
        .exits(1, &["load-slice:3 failed", "2 of 3 COMPLETED"]);
    assert_eq!(
        db.column::<i64>("SELECT sum(ROLLBACK_COUNT)::bigint FROM BATCH_STEP_EXECUTION").await,
        [1]
    );
    with_temporal(db.command(SPLIT)).wait().exits(0, &["in.csv:29001"]);
    assert_eq!(
        (db.count("trades").await, db.count("(SELECT DISTINCT id FROM trades) once").await),
        (29_999, 29_999)
    );
    worker.signal("TERM");
    worker.wait().exits(0, &[]);
}

#[cfg(feature = "temporal")]
on!([postgres], temporal_carries_a_stop_a_failure_and_only_its_own_version);

async fn the_pods_of_the_manifest_run_the_partitions_and_one_that_dies_is_replaced(db: &Db) {
    let cluster = OwnServer::start("kubernetes", &[]);
    let kubectl = |words: &[&str]| {
        let mut kubectl = Command::new("kubectl");
        start(
            kubectl
                .args(words)
                .env("KUBECONFIG", &cluster.address)
                .env("KUBECACHEDIR", db.path("cache")),
        )
        .wait()
        .exits(0, &[])
    };
    db.trades("in.csv", 1..=3000);
    let manager = db.start(&format!("{SPLIT} --partitions-on kubernetes --set load-slice.chunk=2"));
    db.until(2, "BATCH_STEP_EXECUTION").await;
    let manifest = db
        .batch("manifest 1 --image registry.example/jobs:1 --secret nightly --parallel 2")
        .exits(0, &["secretRef", "nightly"])
        .stdout;
    assert!(!manifest.contains("postgres"), "{manifest}");
    kubectl(&["apply", "--validate=strict", "-f", db.file("job.json", manifest).to_str().unwrap()]);

    // The test stands in for the nodes.
    let mut is_first = true;
    while kubectl(&["get", "jobs", "-o", "json"]).json()["items"][0]["status"]["succeeded"] != 3 {
        for pod in kubectl(&["get", "pods", "-o", "json", "--field-selector=status.phase=Pending"])
            .json()["items"]
            .as_array()
            .unwrap()
        {
            let (container, about) = (&pod["spec"]["containers"][0], &pod["metadata"]);
            let arguments: Vec<_> = container["args"]
                .as_array()
                .unwrap()
                .iter()
                .map(|word| word.as_str().unwrap())
                .collect();
            let index =
                about["annotations"]["batch.kubernetes.io/job-completion-index"].as_str().unwrap();
            let process = start(
                db.command(&arguments.join(" "))
                    .env(container["env"][0]["name"].as_str().unwrap(), index),
            );
            let phase = if std::mem::take(&mut is_first) {
                db.until(10, "trades").await;
                drop(process);
                "Failed"
            } else {
                process.wait().exits(0, &[]);
                "Succeeded"
            };
            let status = json!({"status": {"phase": phase}}).to_string();
            kubectl(&[
                "patch",
                "pod",
                about["name"].as_str().unwrap(),
                "--subresource=status",
                "--type=merge",
                "-p",
                &status,
            ]);
        }
        tokio::time::sleep(Duration::from_millis(300)).await;
    }
    manager.wait().exits(0, &["3 of 3 COMPLETED", "3,000"]);
    assert_eq!((db.count("trades").await, db.count("BATCH_REJECT").await), (3000, 0));
}

on!([postgres], the_pods_of_the_manifest_run_the_partitions_and_one_that_dies_is_replaced);
