//! What skip and retry rules do to rows, rejects and counters.

use crate::support::{Planted::*, *};
use Phase::*;

#[skip_listener(process)]
async fn audit_processing(id: &i64, error: &Planted, tx: &Tx) -> Result<(), DbErr> {
    assert_eq!(*error, Bad(*id));
    add_row(tx, "audit", *id).await
}

#[skip_listener(write)]
async fn audit_writing(id: &i64, _: &DynError, reject: &Reject, tx: &Tx) -> Result<(), DbErr> {
    assert_eq!(reject.record, id.to_string().as_bytes());
    add_row(tx, "audit", *id).await
}

#[step(skip(Planted::Bad(..)), listener(audit_processing, audit_writing))]
fn audited(last: i64, #[resource] script: &Script) -> impl Pipeline {
    read(script.reader(1..=last)).process(script.processor()).write(script.writer())
}

#[step(
    chunk = 10,
    skip(Planted::Flaky(..), limit = unlimited),
    retry(Planted::Flaky(..)),
    listener(audit_writing)
)]
fn retried_then_skipped(#[resource] script: &Script) -> impl Pipeline {
    read(script.reader(0..=29)).write(script.writer())
}

#[step(skip(Planted::Bad(..)))]
fn with_side_rows(#[resource] script: &Script) -> impl Pipeline {
    let book = async |id: &i64, tx: &Tx| add_row(tx, "side", *id).await.map(|()| *id);
    read(script.reader(1..=5)).process(script.processor()).process(book).write(script.writer())
}

#[step(skip(Planted::Bad(..)))]
fn fanned_out(#[resource] script: &Script) -> impl Pipeline {
    let parts =
        |id: &i64| Ok::<_, Planted>((0..id - 1).map(|part| id * 10 + part).collect::<Vec<_>>());
    read(script.reader(1..=5))
        .flat_map(parts)
        .filter(|part| *part != 41)
        .process(script.processor())
        .write(script.writer())
}

#[step(skip(Planted::Bad(..)), retry(Planted::Flaky(..)), no_rollback(Planted::Broken(..)))]
fn to_table_and_service(#[resource] script: Script) -> impl Pipeline {
    read(script.reader(1..=5))
        .write(script.writer())
        .write(move |id: &i64| script.call("send", *id))
}

async fn one_bad_record_is_skipped_in_the_phase_where_it_fails(db: &Db) {
    for (stage, id, phase) in [("read", 2, Read), ("process", 4, Process), ("write", 4, Write)] {
        db.execute("DROP TABLE IF EXISTS items; CREATE TABLE items (id bigint)").await;
        let launcher = db.launcher().await.provide(Script::default().bad(stage, [id]));
        let body = async |job: &Job| Ok(job.run(load(5, 10).chunk(2)).await.map(drop)?);
        let ran = Ran(launcher.launch(Launch::new(stage), body).await.unwrap()).completed();
        assert_eq!(db.ids("items").await, (1..=5).filter(|other| *other != id).collect::<Vec<_>>());
        assert_eq!(db.skipped(&ran).await, [(id as u64, phase)]);
        assert_eq!((ran.counts().written, ran.counts().skipped(), ran.counts().commits), (4, 1, 3));
        assert_eq!(ran.0.execution.exit_status, "COMPLETED WITH SKIPS");
    }
}

async fn the_last_skip_within_the_limit_is_allowed(db: &Db) {
    db.create(&["items"]).await;
    let script = Script::default().bad("read", [2, 3]).bad("write", [4, 5]);
    db.run(&script, load(7, 4).chunk(3)).await.completed();
    assert_eq!(db.ids("items").await, [1, 6, 7]);
}

async fn the_first_skip_past_the_limit_fails_its_chunk(db: &Db) {
    db.create(&["items"]).await;
    let script = Script::default().bad("read", [2, 3]).bad("write", [4, 5]);
    let ran = db
        .run(&script, load(7, 3).chunk(3))
        .await
        .failed(&["more than 3 records", "record 5: bad item 5"]);
    assert_eq!(db.ids("items").await, [1]);
    assert_eq!(db.skipped(&ran).await, [(2, Read), (3, Read)]);
    assert_eq!(ran.remedy(), Remedy::RaiseLimit("15".to_owned()));
}

async fn what_a_writer_inserted_before_it_failed_is_undone(db: &Db) {
    db.create(&["items"]).await;
    let script = Script::default().bad("write", [2, 3]);
    db.run(&script, load(4, 1).chunk(4)).await.failed(&["more than 1 record"]);
    assert_eq!(db.count("items").await, 0);
    db.run(&script, load(4, 2).chunk(4)).await.completed();
    assert_eq!(db.ids("items").await, [1, 4]);
}

async fn a_listener_hears_of_each_skip_once_with_its_own_error(db: &Db) {
    db.create(&["items", "audit"]).await;
    db.run(&Script::default().bad("process", [4]).bad("write", [6]), audited(6).chunk(3))
        .await
        .completed();
    assert_eq!((db.ids("items").await, db.ids("audit").await), (vec![1, 2, 3, 5], vec![4, 6]));
}

async fn a_retried_write_doubles_no_row(db: &Db) {
    db.create(&["items"]).await;
    let script = Script::default().fail("write", [2], Flaky, 1);
    let ran = db.run(&script, load(3, 0)).await.completed();
    assert_eq!(db.ids("items").await, [1, 2, 3]);
    assert_eq!((ran.counts().retries, ran.counts().rollbacks), (1, 1));
    assert_eq!((script.calls("read"), script.calls("process")), (vec![1, 2, 3], vec![1, 2, 3]));
}

async fn a_retried_read_goes_back_to_the_same_record(db: &Db) {
    db.create(&["items"]).await;
    let script = Script::default().fail("read", [4], Flaky, 2).fail("process", [5], Flaky, 1);
    let ran = db.run(&script, load(5, 0).chunk(2)).await.completed();
    assert_eq!(db.ids("items").await, [1, 2, 3, 4, 5]);
    assert_eq!((ran.counts().retries, script.calls("process")), (3, vec![1, 2, 3, 4, 5, 5]));
}

async fn spent_retries_without_a_skip_rule_fail_the_step(db: &Db) {
    db.create(&["items"]).await;
    for stage in ["read", "process", "write"] {
        let script = Script::default().fail(stage, [3], Flaky, ALWAYS);
        let ran = db
            .run(&script, load(5, 10).chunk(2))
            .await
            .failed(&["after 3 attempt", "flaky item 3"]);
        assert_eq!(script.calls(stage).iter().filter(|id| **id == 3).count(), 3);
        assert_eq!((db.ids("items").await, ran.counts().skipped()), (vec![1, 2], 0));
    }
}

async fn an_error_in_no_rule_is_not_narrowed_down(db: &Db) {
    db.create(&["items"]).await;
    let script = Script::default().broken("write", 3);
    db.run(&script, load(4, 10)).await.failed(&["record 1-4: broken item 3"]);
    assert_eq!((script.calls("slice"), db.count("items").await), (vec![1], 0));
}

async fn a_chunk_of_nothing_but_skips_moves_the_checkpoint(db: &Db) {
    db.create(&["items", "audit"]).await;
    let script = Script::default().fail("write", 0..=10, Flaky, ALWAYS);
    let ran = db.run(&script, retried_then_skipped()).await.completed();
    assert_eq!(db.ids("items").await, (11..=29).collect::<Vec<_>>());
    assert_eq!(db.ids("audit").await, (0..=10).collect::<Vec<_>>());
    assert_eq!(
        (ran.counts().write_skips, ran.counts().commits, db.rejects(&ran).await.len()),
        (11, 3, 11)
    );
}

async fn a_plain_processor_runs_once_and_a_skipped_item_leaves_no_side_row(db: &Db) {
    db.create(&["items", "side"]).await;
    let script = Script::default().bad("write", [3]);
    db.run(&script, with_side_rows()).await.completed();
    assert_eq!(script.calls("process"), [1, 2, 3, 4, 5]);
    assert_eq!((db.ids("side").await, db.ids("items").await), (vec![1, 2, 4, 5], vec![1, 2, 4, 5]));
}

async fn what_a_record_fans_out_to_is_written_whole_or_skipped_whole(db: &Db) {
    db.create(&["items"]).await;
    let ran = db
        .run(&Script::default().bad("process", [31]).bad("write", [52]), fanned_out())
        .await
        .completed();
    assert_eq!(db.ids("items").await, [20, 40, 42]);
    let Counts { read, written, filtered, process_skips, write_skips, .. } = ran.counts();
    assert_eq!((read, written, filtered, process_skips, write_skips), (5, 2, 1, 1, 1));
}

async fn an_item_that_a_service_refuses_is_in_no_table(db: &Db) {
    db.create(&["items"]).await;
    let script = Script::default()
        .bad("write", [1])
        .bad("send", [3])
        .fail("send", [4], Flaky, 1)
        .broken("send", 5);
    let ran = db.run(&script, to_table_and_service()).await.completed();
    assert_eq!((db.ids("items").await, script.calls("send")), (vec![2, 4, 5], vec![2, 3, 4, 4, 5]));
    assert_eq!(db.skipped(&ran).await, [(1, Write), (3, Write)]);
}

async fn a_failure_at_the_limit_names_every_error(db: &Db) {
    db.create(&["items"]).await;
    let script = Script::default().bad("read", [1]).bad("process", [2]).bad("write", [3]);
    db.run(&script, load(3, 2)).await.failed(&["bad item 1", "bad item 2", "bad item 3"]);
}

async fn a_record_that_does_not_parse_is_never_retried_away(db: &Db) {
    #[step(skip(ParseError), retry(BadItem))]
    fn wide(input: &Path) -> impl Pipeline {
        read(csv::<item::Model>(input)).write(insert::<item::Entity>().create_table())
    }
    let ran =
        db.run(&Script::default(), wide(&db.file("in.csv", "id\n1\ntwo\n3\n"))).await.completed();
    assert_eq!((db.ids("items").await, ran.counts().retries), (vec![1, 3], 0));
    let reject = &db.rejects(&ran).await[0];
    assert_eq!(
        (reject.line, &*reject.class, &*reject.record),
        (Some(3), "ParseError", &b"two"[..])
    );
}

async fn a_failing_listener_policy_or_stage_fails_at_once_and_names_the_record(db: &Db) {
    struct Fussy(Script);

    #[skip_listener]
    impl Fussy {
        #[skip_listener(process)]
        fn hear(&mut self, id: &i64, _: &Planted) -> Result<(), Planted> {
            self.0.call("listener", *id)
        }
    }

    #[step(
        chunk = 2,
        skip_policy = move |_: &DynError, _: &Counts| judge.call("policy", 3).map(|()| true).unwrap(),
        listener(Fussy(script.clone()))
    )]
    fn fragile(#[resource] script: &Script, #[resource] judge: Script) -> impl Pipeline {
        let panicking = script.clone();
        let check = move |id: &i64| Ok::<_, Planted>(panicking.call("panic", *id).unwrap());
        read(script.reader(1..=4)).check(check).process(script.processor()).write(script.writer())
    }

    db.create(&["items"]).await;
    for (stage, words) in [
        ("panic", "panicked"),
        ("policy", "a policy failed"),
        ("listener", "a skip listener failed"),
    ] {
        let script = Script::default().bad("process", [3]).broken(stage, 3);
        db.run(&script, fragile()).await.failed(&["record 3: ", words]);
        assert_eq!(script.calls(stage).iter().filter(|id| **id == 3).count(), 1);
        assert_eq!(db.ids("items").await, [1, 2]);
    }
    db.run(&Script::default().bad("process", [3]), fragile()).await.completed();
    assert_eq!(db.ids("items").await, [1, 2, 4]);
}

async fn a_wrapped_error_is_skipped(db: &Db) {
    #[derive(Debug, thiserror::Error)]
    #[error("outer")]
    struct Outer(#[source] Planted);

    #[derive(Debug, thiserror::Error, Fault)]
    enum Derived {
        #[error(transparent)]
        Inner(Box<StageError>),
    }

    fn on(bad: i64, id: &i64) -> Result<i64, Planted> {
        if *id == bad { Err(Bad(bad)) } else { Ok(*id) }
    }

    #[step(skip(Planted))]
    fn wrapped(#[resource] script: &Script) -> impl Pipeline {
        read(script.reader(1..=6))
            .process(|id: &i64| on(1, id).map_err(|error| Derived::Inner(Box::new(error.into()))))
            .process(|id: &i64| -> anyhow::Result<i64> { Ok(on(2, id)?) })
            .process(|id: &i64| anyhow::Context::context(on(3, id), "while pricing"))
            .process(|id: &i64| -> Result<i64, BoxError> { Ok(on(4, id).map_err(Outer)?) })
            .process(|id: &i64| -> Result<i64, Box<dyn std::error::Error>> {
                Ok(on(5, id).map_err(Outer)?)
            })
            .write(script.writer())
    }

    db.create(&["items"]).await;
    let ran = db.run(&Script::default(), wrapped().chunk(1)).await.completed();
    assert_eq!(db.ids("items").await, [6]);
    let messages: Vec<_> =
        db.rejects(&ran).await.into_iter().map(|reject| reject.message).collect();
    assert_eq!(
        messages,
        [
            "bad item 1",
            "bad item 2",
            "while pricing: bad item 3",
            "outer: bad item 4",
            "outer: bad item 5"
        ]
    );
}

async fn a_reject_keeps_its_bytes_whatever_they_are(db: &Db) {
    let record: Vec<u8> = (0..=255).cycle().take(200_000).collect();
    #[step(skip(ParseError))]
    fn raw(record: Vec<u8>) -> impl Pipeline {
        read(try_iter([Err::<i64, _>(ParseError::new("a \0 in the message", Some(7), record))]))
            .write(|_: &i64| Ok::<_, Planted>(()))
    }
    let ran = db.run(&Script::default(), raw(record.clone())).await.completed();
    let reject = db.rejects(&ran).await.remove(0);
    assert_eq!((reject.record, reject.line), (record, Some(7)));
}

on_every_database!(
    one_bad_record_is_skipped_in_the_phase_where_it_fails,
    the_last_skip_within_the_limit_is_allowed,
    the_first_skip_past_the_limit_fails_its_chunk,
    what_a_writer_inserted_before_it_failed_is_undone,
    a_listener_hears_of_each_skip_once_with_its_own_error,
    a_retried_write_doubles_no_row,
    a_retried_read_goes_back_to_the_same_record,
    spent_retries_without_a_skip_rule_fail_the_step,
    an_error_in_no_rule_is_not_narrowed_down,
    a_chunk_of_nothing_but_skips_moves_the_checkpoint,
    a_plain_processor_runs_once_and_a_skipped_item_leaves_no_side_row,
    what_a_record_fans_out_to_is_written_whole_or_skipped_whole,
    an_item_that_a_service_refuses_is_in_no_table,
    a_failure_at_the_limit_names_every_error,
    a_record_that_does_not_parse_is_never_retried_away,
    a_failing_listener_policy_or_stage_fails_at_once_and_names_the_record,
    a_wrapped_error_is_skipped,
    a_reject_keeps_its_bytes_whatever_they_are
);

mod bank {
    #[derive(Debug, thiserror::Error)]
    #[error("the bank has declined")]
    pub struct Declined;
}

mod card {
    #[derive(Debug, thiserror::Error)]
    #[error("the card has declined")]
    pub struct Declined;
}

#[step(chunk = 2, skip(bank::Declined, limit = 1), skip(card::Declined, limit = 2))]
fn declined(last: i64) -> impl Pipeline {
    read(iter(1..=last))
        .process(|id: &i64| if *id == 3 { Err(bank::Declined) } else { Ok(*id) })
        .process(|id: &i64| if *id == 4 { Ok(*id) } else { Err(card::Declined) })
        .write(|_: &[i64]| Ok::<_, std::convert::Infallible>(()))
}

#[tokio::test]
async fn errors_of_one_name_from_two_modules_count_against_their_own_limits() {
    let (db, script) = (Db::sqlite().await, Script::default());
    assert_eq!(db.run(&script, declined(4)).await.completed().counts().skipped(), 3);
    db.another().await.run(&script, declined(5)).await.failed(&["more than 2 records"]);
}

/// Reads two records, fails on the third, and then cannot be opened again.
#[derive(Default)]
struct Unplugged(i64);

impl batch::Reader for Unplugged {
    type Item = i64;
    type Error = Planted;

    fn name(&self) -> String {
        "feed".to_owned()
    }

    async fn open(&mut self, _: Option<&Position>, _: &Context<'_>) -> Result<(), BoxError> {
        if self.0 > 0 { Err(Planted::Broken(0).into()) } else { Ok(()) }
    }

    async fn read(&mut self, _: &mut batch::Record<'_>) -> Option<Result<i64, Planted>> {
        self.0 += 1;
        Some(if self.0 < 3 { Ok(self.0) } else { Err(Planted::Flaky(self.0)) })
    }

    fn position(&mut self) -> Result<Position, BoxError> {
        Position::of(&self.0)
    }
}

#[step(retry(Planted::Flaky(..)))]
fn unplugged(#[resource] script: &Script) -> impl Pipeline {
    read(Unplugged::default()).write(script.writer())
}

#[tokio::test]
async fn a_reader_that_cannot_be_opened_again_blames_no_record() {
    let ran = Db::sqlite().await.run(&Script::default(), unplugged()).await;
    ran.failed(&["unplugged failed: feed: broken item 0"]);
}
