//! Stages that see more than one item, several writers, structs as steps, and where a chunk ends.

use crate::support::*;
use std::convert::Infallible;

#[step(chunk = 4, skip(Planted::Bad(..)), retry(Planted::Flaky(..)))]
fn in_bulk(#[resource] script: Script) -> impl Pipeline {
    let (reader, writer) = (script.reader(1..=6), script.writer());
    let look_up = move |ids: &[i64]| {
        script.call("bulk", ids.len() as i64)?;
        Ok::<_, Planted>(
            ids.iter().map(|&id| script.call("answer", id).map(|()| id * 10)).collect::<Vec<_>>(),
        )
    };
    read(reader).process_chunk(look_up).write(writer)
}

/// 1 and 2 are a group, then 3 to 5, 6 to 8, and so on.
#[step(chunk = 2, skip(Planted::Bad(..), limit = unlimited))]
fn in_groups(last: i64, #[resource] script: &Script) -> impl Pipeline {
    let members = |group: &Vec<i64>| Ok::<_, Infallible>(group.clone());
    read(script.reader(1..=last)).group(|id| id / 3).flat_map(members).write(script.writer())
}

#[derive(serde::Serialize, serde::Deserialize)]
struct OrderLine {
    kind: String,
    amount: i64,
}

#[step(chunk = 1, skip(ParseError))]
fn orders(input: &Path, #[resource] script: &Script) -> impl Pipeline {
    let total =
        |lines: &Vec<OrderLine>| Ok::<i64, Infallible>(lines.iter().map(|line| line.amount).sum());
    read(csv::<OrderLine>(input))
        .group_from(|line| line.kind == "order")
        .process(total)
        .write(script.writer())
}

#[step(chunk = 3, skip(Planted::Bad(..)), retry(Planted::Flaky(..)))]
fn totalled(output: &Path, #[resource] script: &Script) -> impl Pipeline {
    let footer = |outcome: &StepOutcome| Ok(format!("sum {}", outcome.tally::<i64>()?));
    read(script.reader(1..=7))
        .tally(0, |sum: &mut i64, id| *sum += id)
        .write(script.writer())
        .write(to_csv(output).title("ids").footer(footer).map(|id: &i64| item::Model { id: *id }))
}

#[step]
fn routed(is_on: bool, output: &Path) -> impl Pipeline {
    read(iter(1..=6_i64))
        .process(to_item)
        .write(insert::<item::Entity>().only(|item: &item::Model| item.id % 2 == 0))
        .write(to_json_lines(output).only(|item: &item::Model| item.id % 3 == 0).when(is_on))
}

#[step(chunk = all, skip(Planted::Bad(..)), retry(Planted::Flaky(..)))]
fn all_at_once(#[resource] script: &Script) -> impl Pipeline {
    read(script.reader(1..=2500)).write(script.writer())
}

#[step]
fn by_weight(#[resource] script: &Script) -> impl Pipeline {
    read(script.reader(1..=6))
        .end_chunk_when(|ids| ids.iter().sum::<i64>() >= 5)
        .write(script.writer())
}

/// Its third record comes only once the first two are written.
#[step(chunk(size = 100, timeout = "20ms"))]
fn trickle(#[resource] script: &Script) -> impl Pipeline {
    let (watched, writer) = (script.clone(), script.writer());
    let next = move |id: i64| {
        let script = watched.clone();
        async move {
            while id == 3 && !script.calls("write").contains(&2) {
                tokio::time::sleep(std::time::Duration::from_millis(1)).await;
            }
            (id <= 3).then_some((Ok::<_, Planted>(id), id + 1))
        }
    };
    read(try_stream(futures_util::stream::unfold(1, next))).write(writer)
}

/// Writes the running sum of 1 to 5.
#[derive(serde::Serialize)]
struct RunningSum {
    next: i64,
    sum: i64,
    #[serde(skip)]
    script: Script,
}

#[step(chunk = 2, retry(Planted::Flaky(..)))]
impl RunningSum {
    fn read(&mut self) -> Option<Result<i64, Infallible>> {
        self.next += 1;
        (self.next <= 5).then_some(Ok(self.next))
    }

    async fn write(&mut self, ids: &[i64], tx: &Tx) -> Result<(), StageError> {
        for &id in ids {
            self.sum += id;
            add_row(tx, "items", self.sum).await?;
            self.script.call("write", id)?;
        }
        Ok(())
    }
}

impl Resume for RunningSum {
    type State = (i64, i64);

    fn save(&self) -> (i64, i64) {
        (self.next, self.sum)
    }

    fn restore(&mut self, state: (i64, i64)) {
        (self.next, self.sum) = state;
    }
}

async fn a_tally_counts_what_is_written_once_through_skips_retries_and_a_restart(db: &Db) {
    db.create(&["items"]).await;
    let script = Script::default().bad("write", [2]).fail("write", [3], Planted::Flaky, 1).fail(
        "write",
        [5],
        Planted::Broken,
        1,
    );
    let body = async |job: &Job| {
        Ok(assert_eq!(job.run(totalled(&db.path("new/out"))).await?.tally::<i64>()?, 26))
    };
    launch(db, &script, body).await.failed(&["broken item 5"]);
    launch(db, &script, body).await.completed();
    assert_eq!(db.read("new/out"), "ids\nid\n1\n3\n4\n5\n6\n7\nsum 26\n");
}

async fn one_transaction_leaves_all_or_nothing(db: &Db) {
    db.create(&["items"]).await;
    let script = Script::default().bad("write", [7]).fail("write", [1500], Planted::Flaky, 1).fail(
        "write",
        [2400],
        Planted::Broken,
        1,
    );
    let failed = db.run(&script, all_at_once()).await.failed(&["broken item 2400"]);
    assert_eq!(
        (db.count("items").await, failed.counts().written, db.skipped(&failed).await),
        (0, 0, vec![])
    );
    let ran = db.run(&script, all_at_once()).await.completed();
    assert_eq!(db.ids("items").await, Vec::from_iter((1..=2500).filter(|id| *id != 7)));
    assert_eq!((ran.counts().commits, db.skipped(&ran).await), (1, vec![(7, Phase::Write)]));
    assert!(script.calls("slice").contains(&2001), "it is written a chunk at a time");
}

async fn a_structs_state_follows_rollbacks_and_restarts(db: &Db) {
    db.create(&["items"]).await;
    let script = Script::default().fail("write", [2], Planted::Flaky, 1).fail(
        "write",
        [4],
        Planted::Broken,
        1,
    );
    let step = || RunningSum { next: 0, sum: 0, script: script.clone() };
    db.run(&script, step()).await.failed(&["running-sum failed", "broken item 4"]);
    db.run(&script, step()).await.completed();
    assert_eq!(db.ids("items").await, [1, 3, 6, 10, 15]);
}

async fn a_group_is_written_whole_or_skipped_whole_also_across_a_restart(db: &Db) {
    db.create(&["items"]).await;
    let script = Script::default().bad("write", [4]).fail("write", [10], Planted::Broken, 1);
    db.run(&script, in_groups(11)).await.failed(&["broken item 10"]);
    let ran = db.run(&script, in_groups(11)).await.completed();
    assert_eq!(db.ids("items").await, [1, 2, 6, 7, 8, 9, 10, 11]);
    assert_eq!(
        (ran.counts().written, db.skipped(&ran).await),
        (8, [3, 4, 5].map(|number| (number, Phase::Write)).into())
    );
}

on_every_database!(
    a_tally_counts_what_is_written_once_through_skips_retries_and_a_restart,
    one_transaction_leaves_all_or_nothing,
    a_structs_state_follows_rollbacks_and_restarts,
    a_group_is_written_whole_or_skipped_whole_also_across_a_restart
);

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn one_call_serves_a_chunk_and_its_items_fail_one_by_one() {
    let db = &Db::sqlite().await;
    db.create(&["items"]).await;
    let script = Script::default().bad("answer", [2]).fail("answer", [3], Planted::Flaky, 1);
    let ran = db.run(&script, in_bulk()).await.completed();
    assert_eq!(
        (db.ids("items").await, script.calls("bulk")),
        (vec![10, 30, 40, 50, 60], vec![4, 1, 2])
    );
    assert_eq!(db.skipped(&ran).await, [(2, Phase::Process)]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn the_failure_of_a_whole_call_is_no_items_skip() {
    let db = &Db::sqlite().await;
    db.create(&["items"]).await;
    let ran = db.run(&Script::default().bad("bulk", [4]), in_bulk()).await.failed(&["bad item 4"]);
    assert_eq!(ran.counts().skipped(), 0);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_record_without_a_key_takes_the_groups_on_both_sides_with_it() {
    let db = &Db::sqlite().await;
    db.create(&["items"]).await;
    let ran = db.run(&Script::default().bad("read", [5]), in_groups(10)).await.completed();
    assert_eq!((db.ids("items").await, ran.counts().skipped()), (vec![1, 2, 9, 10], 6));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn an_order_with_a_bad_line_is_skipped_whole() {
    let db = &Db::sqlite().await;
    db.create(&["items"]).await;
    let input = db.file(
        "in.csv",
        "kind,amount\norder,1\nline,2\norder,10\nline,x\nline,20\norder,100\nline,200\n",
    );
    let ran = db.run(&Script::default(), orders(&input)).await.completed();
    let lines: Vec<_> = db.rejects(&ran).await.iter().filter_map(|reject| reject.line).collect();
    assert_eq!((db.ids("items").await, lines), (vec![3, 300], vec![4, 5, 6]));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn each_writer_takes_its_own_items_and_the_rest_count_as_filtered() {
    let db = &Db::sqlite().await;
    db.create(&["items"]).await;
    let body = async |job: &Job| {
        let counts = job.run(routed(false, &db.path("off")).key("off")).await?;
        assert_eq!((counts.written, counts.filtered), (4, 2));
        Ok(_ = job.run(routed(true, &db.path("on"))).await?)
    };
    launch(db, &Script::default(), body).await.completed();
    assert_eq!((db.ids("items").await, db.path("off").exists()), (vec![2, 2, 4, 4, 6, 6], false));
    assert_eq!(db.read("on"), "{\"id\":3}\n{\"id\":6}\n");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_reader_that_cannot_go_back_is_not_read_on_after_a_rollback_of_all() {
    let db = &Db::sqlite().await;
    #[step(chunk = all, retry(Planted::Flaky(..)))]
    fn once_only(#[resource] script: &Script) -> impl Pipeline {
        read(iter(1..=3)).write(script.writer())
    }
    db.create(&["items"]).await;
    db.run(&Script::default().fail("write", [2], Planted::Flaky, 1), once_only())
        .await
        .failed(&["cannot go back"]);
    assert_eq!(db.count("items").await, 0);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_redacting_step_stores_nothing_of_a_record() {
    let db = &Db::sqlite().await;
    #[step(chunk = 1, redact, skip(ParseError, limit = 1))]
    fn secret(input: &Path) -> impl Pipeline {
        read(csv::<OrderLine>(input)).write(|_: &OrderLine| Ok::<_, Infallible>(()))
    }
    let ran = db
        .run(
            &Script::default(),
            secret(&db.file("in.csv", "kind,amount\na,hunter2\nb,hunter2\nc,1\n")),
        )
        .await
        .failed(&["in.csv:3"]);
    let rejects = db.rejects(&ran).await;
    assert_eq!(
        (rejects[0].line, &*rejects[0].class, rejects[0].record.len()),
        (Some(2), "ParseError", 0)
    );
    assert!(!format!("{ran:?} {rejects:?}").contains("hunter2"));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_chunk_ends_when_the_user_says() {
    let db = &Db::sqlite().await;
    db.create(&["items"]).await;
    let script = Script::default();
    db.run(&script, by_weight()).await.completed();
    assert_eq!(script.calls("slice"), [1, 4, 6]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_chunk_ends_when_its_time_is_up() {
    let db = &Db::sqlite().await;
    db.create(&["items"]).await;
    db.run(&Script::default(), trickle()).await.completed();
    assert_eq!(db.ids("items").await, [1, 2, 3]);
}
