//! A manager and its workers, with an engine that only calls them.

use crate::support::*;
use batch::__private::{Dispatcher, PartitionId, Worked};
use std::sync::Arc;
use tokio::sync::{Notify, mpsc};

struct Direct(Launcher);

#[async_trait::async_trait]
impl Dispatcher for Direct {
    async fn dispatch(&self, partition: &PartitionId) -> Result<(), BoxError> {
        // An engine may deliver twice.
        self.0.work(partition, "1").await?;
        self.0.work(partition, "1").await.map(drop)
    }

    fn advice(&self, _: i64, _: &str) -> String {
        String::new()
    }
}

struct ToTheTest(mpsc::UnboundedSender<PartitionId>);

#[async_trait::async_trait]
impl Dispatcher for ToTheTest {
    async fn dispatch(&self, partition: &PartitionId) -> Result<(), BoxError> {
        self.0.send(partition.clone())?;
        std::future::pending().await
    }

    fn advice(&self, _: i64, _: &str) -> String {
        String::new()
    }
}

async fn a_worker_builds_the_step_from_its_arguments_and_runs_a_failure_once(db: &Db) {
    db.create(&["items"]).await;
    let script = Script::default().fail("process", [5], Planted::Flaky, 3).bad("process", [2]);
    let worker = Direct(db.launcher().await.provide(script.clone()));
    let manager =
        db.launcher().await.settings(settings(&["load.chunk=2"])).dispatch_to(worker, "1");
    let body = async |job: &Job| {
        Ok(assert_eq!(job.partition([3, 6], |last| load(last, 1)).await?.written, 7))
    };
    let ran = Ran(manager.launch(Launch::new("test"), body).await.unwrap())
        .failed(&["load:2 failed", "gave up after 3"]);
    assert_eq!(
        (
            ran.0.step("load:2").unwrap().counts().written,
            script.calls("process").iter().filter(|id| **id == 5).count()
        ),
        (3, 3)
    );
    Ran(manager.launch(Launch::new("test"), body).await.unwrap()).completed();
    assert_eq!(db.ids("items").await, [1, 1, 3, 3, 4, 5, 6]);
}

async fn a_worker_that_was_replaced_does_not_take_its_partition_back(db: &Db) {
    /// Holds a worker up at its third record, once it has said so.
    struct Gate(Option<Arc<(Notify, Notify)>>);
    #[step(chunk = 1, retry(Transient))]
    fn gated(names: &[&str], #[resource] gate: Arc<Gate>) -> impl Pipeline {
        let pass = async move |id: &i64| {
            if let Some((reached, open)) = gate.0.as_deref().filter(|_| *id == 3) {
                reached.notify_one();
                open.notified().await;
            }
            to_item(id)
        };
        read(iter(1..=names.len() as i64).replayable())
            .process(pass)
            .write(insert::<item::Entity>())
    }
    db.create(&["items"]).await;
    let ((tell, mut told), gate) = (mpsc::unbounded_channel(), Arc::<(Notify, Notify)>::default());
    let manager = db.launcher().await.dispatch_to(ToTheTest(tell), "1");
    let (first, second) = (
        db.launcher().await.provide(Gate(Some(gate.clone()))),
        db.launcher().await.provide(Gate(None)),
    );
    let workers = async {
        let id = &told.recv().await.unwrap();
        assert!(second.work(id, "2").await.unwrap_err().to_string().contains("runs version 1"));
        tokio::join!(first.work(id, "1"), async {
            gate.0.notified().await;
            second.work(id, "1").await.inspect(|_| gate.1.notify_one())
        })
    };
    let managing = manager.launch(Launch::new("test"), async |job| {
        Ok(job.partition([()], |()| gated(&["x"; 5])).await.map(drop)?)
    });
    let (report, (replaced, replacing)) = tokio::join!(managing, workers);
    assert_eq!((replaced.unwrap(), replacing.unwrap()), (Worked::Released, Worked::Completed));
    assert_eq!(
        (Ran(report.unwrap()).completed().0.steps[1].counts().written, db.ids("items").await),
        (5, vec![1, 2, 3, 4, 5])
    );
}

async fn dropping_the_partitions_stops_their_workers(db: &Db) {
    #[step(chunk = 1)]
    fn endless() -> impl Pipeline {
        read(iter(1..)).process(to_item).write(insert::<item::Entity>())
    }
    db.create(&["items"]).await;
    let ((tell, mut told), worker) = (mpsc::unbounded_channel(), db.launcher().await);
    let manager = db.launcher().await.dispatch_to(ToTheTest(tell), "1");
    let body = async |job: &Job| {
        let working =
            tokio::spawn(
                async move { worker.work(&told.recv().await.unwrap(), "1").await.unwrap() },
            );
        let first_row = async { while db.count("items").await == 0 {} };
        tokio::select! {
            _ = job.partition([()], |()| endless()) => unreachable!(),
            () = first_row => Ok(assert_eq!(working.await?, Worked::Released)),
        }
    };
    assert_eq!(
        manager.launch(Launch::new("test"), body).await.unwrap().execution.status,
        Status::Stopped
    );
}

async fn an_argument_that_cannot_be_read_back_is_named(db: &Db) {
    #[derive(serde::Serialize)]
    struct OneWay;
    #[step]
    fn unfit(_shape: OneWay) -> impl Pipeline {
        read(iter([1])).process(to_item).write(insert::<item::Entity>())
    }
    let manager = db.launcher().await.dispatch_to(Direct(db.launcher().await), "1");
    let body = async |job: &Job| Ok(job.partition([()], |()| unfit(OneWay)).await.map(drop)?);
    Ran(manager.launch(Launch::new("test"), body).await.unwrap())
        .failed(&["`_shape`", "derive `Deserialize`"]);
}

on!(
    [postgres, pgbouncer, mariadb],
    a_worker_builds_the_step_from_its_arguments_and_runs_a_failure_once,
    a_worker_that_was_replaced_does_not_take_its_partition_back,
    dropping_the_partitions_stops_their_workers,
    an_argument_that_cannot_be_read_back_is_named
);
