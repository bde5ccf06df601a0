//! Records that depend on each other through a key get the result that their order in the input gives.

use crate::support::*;
use batch::{ChunkStep, Class, Limit, SkipRule};

#[derive(Clone, Debug, Fields)]
struct Node {
    id: i64,
    parent: Option<i64>,
    code: Option<i64>,
    label: Option<i64>,
}

fn node(id: i64) -> Node {
    Node { id, parent: None, code: None, label: None }
}

const NODES: &str = "CREATE TABLE nodes (id bigint PRIMARY KEY, parent bigint, code bigint UNIQUE, \
                     label bigint UNIQUE, FOREIGN KEY (parent) REFERENCES nodes (id))";

fn table() -> batch::Execute<Node> {
    execute("INSERT INTO nodes VALUES (:id, :parent, :code, :label)")
}

/// Runs the pipeline on an empty table, and returns the ids that it has stored.
async fn stored(db: &Db, pipeline: impl Pipeline) -> Vec<i64> {
    db.execute("DROP TABLE IF EXISTS nodes").await;
    db.execute(NODES).await;
    let rule = SkipRule::new([Class::of::<BadItem>(), Class::of::<Planted>()]);
    let plan = pipeline.plan().skip(rule.limit(Limit::Unlimited));
    let body =
        async |job: &Job| Ok(job.run(ChunkStep::new("step", |_: &_| Ok(plan))).await.map(drop)?);
    Ran(db.launcher().await.launch(instance(fastrand::i64(..)), body).await.unwrap()).completed();
    db.ids("nodes").await
}

async fn of_two_rows_with_one_key_that_refer_to_a_later_row_the_first_is_stored(db: &Db) {
    let twin = |id| Node { parent: Some(3), code: Some(7), ..node(id) };
    assert_eq!(stored(db, read(iter([twin(1), twin(2), node(3)])).write(table())).await, [1, 3]);
}

async fn a_service_gets_no_record_that_the_table_rejects_once_the_service_has_skipped_another(
    db: &Db,
) {
    // Without 1, the table takes 2, which displaces 3. And 4 then has no parent.
    let nodes = [
        Node { code: Some(7), ..node(1) },
        Node { code: Some(7), label: Some(8), ..node(2) },
        Node { label: Some(8), ..node(3) },
        Node { parent: Some(1), ..node(4) },
        node(5),
    ];
    let script = Script::default().bad("send", [1]);
    let service = script.clone();
    let send = move |node: &Node| service.call("send", node.id);
    assert_eq!(stored(db, read(iter(nodes.clone())).write(table()).write(send)).await, [2, 5]);
    assert_eq!(script.calls("send"), [1, 2, 5]);

    let script = Script::default().bad("check", [1]);
    let service = script.clone();
    let send_all = move |nodes: &[Node]| {
        nodes.iter().try_for_each(|node| service.call("check", node.id))?;
        nodes.iter().try_for_each(|node| service.call("send", node.id))
    };
    assert_eq!(stored(db, read(iter(nodes)).write(table()).write(send_all)).await, [2, 5]);
    assert_eq!(script.calls("send"), [2, 5]);
}

on_every_database!(
    of_two_rows_with_one_key_that_refer_to_a_later_row_the_first_is_stored,
    a_service_gets_no_record_that_the_table_rejects_once_the_service_has_skipped_another
);
