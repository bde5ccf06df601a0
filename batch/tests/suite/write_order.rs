//! What is written depends neither on the chunk size nor on where a run was interrupted.

use crate::support::*;
use batch::{Class, Limit, SkipRule};

mod account {
    use batch::entity::prelude::*;

    #[derive(Clone, Debug, PartialEq, DeriveEntityModel)]
    #[sea_orm(table_name = "accounts")]
    pub struct Model {
        #[sea_orm(primary_key, auto_increment = false)]
        pub id: i64,
        pub code: Option<i64>,
        pub amount: i64,
    }

    #[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
    pub enum Relation {}

    impl ActiveModelBehavior for ActiveModel {}
}

use account::{Column, Entity as Accounts};

const ACCOUNTS: &str = "CREATE TABLE accounts (id bigint PRIMARY KEY, code bigint, amount bigint)";

fn account(id: i64, amount: i64) -> account::Model {
    account::Model { id, code: Some(id), amount }
}

fn tens() -> impl batch::Reader<Item = account::Model, Error = std::convert::Infallible> {
    iter([1, 2, 3, 4].map(|id| account(id, 10)))
}

/// Runs an instance of its own that skips `StaleWrite` too.
async fn run(db: &Db, chunk: usize, pipeline: impl Pipeline) -> Ran {
    let rule =
        SkipRule::new([Class::of::<StaleWrite>(), Class::of::<BadItem>()]).limit(Limit::Unlimited);
    let step = batch::ChunkStep::new("step", |_: &_| Ok(pipeline.plan().skip(rule))).chunk(chunk);
    let body = async |job: &Job| Ok(job.run(step).await.map(drop)?);
    Ran(db.launcher().await.launch(instance(fastrand::i64(..)), body).await.unwrap())
}

async fn amounts(db: &Db) -> Vec<i64> {
    db.column("SELECT amount FROM accounts ORDER BY id").await
}

#[step(chunk = 3, skip(Planted::Bad(..)), retry(Planted::Flaky(..)))]
fn balances(#[resource] script: &Script) -> impl Pipeline {
    let add = |balance: &mut i64, amount: &i64| {
        *balance += amount;
        Ok::<_, Planted>(*balance)
    };
    read(script.reader(1..=7)).scan(0, add).write(script.writer())
}

async fn writers_on_one_table_apply_the_items_in_input_order_at_any_chunk_size(db: &Db) {
    db.execute(ACCOUNTS).await;
    let mut random = fastrand::Rng::with_seed(13);
    // A negative amount stands for a deletion.
    let mut changes = vec![account(1, 1), account(1, -1), account(1, 2)];
    changes.extend((0..60).map(|_| account(random.i64(2..9), random.i64(-2..5))));
    let (mut expected, mut stale) = (std::collections::BTreeMap::new(), 0);
    for change in &changes {
        match change.amount < 0 {
            true => stale += u64::from(expected.remove(&change.id).is_none()),
            false => _ = expected.insert(change.id, change.amount),
        }
    }
    for chunk in [1, 3, 7, 1000] {
        db.execute("DELETE FROM accounts").await;
        let pipeline = read(iter(changes.clone()))
            .write(upsert::<Accounts>().only(|change: &account::Model| change.amount >= 0))
            .write(delete::<Accounts>().only(|change: &account::Model| change.amount < 0));
        let skipped = run(db, chunk, pipeline).await.completed().counts().skipped();
        assert_eq!(
            (amounts(db).await, skipped),
            (expected.values().copied().collect(), stale),
            "chunk {chunk}"
        );
    }
}

async fn a_scans_state_follows_skips_retries_and_a_restart(db: &Db) {
    db.create(&["items"]).await;
    // The balances are 1, then 3 which is refused, then 4, 8, 13, 19 and 26.
    let script = Script::default().bad("write", [3]).fail("write", [8], Planted::Flaky, 1).fail(
        "write",
        [19],
        Planted::Broken,
        1,
    );
    db.run(&script, balances()).await.failed(&["broken item 19"]);
    db.run(&script, balances()).await.completed();
    assert_eq!(db.ids("items").await, [1, 4, 8, 13, 19, 26]);
}

async fn an_item_that_updates_two_rows_does_not_hide_one_that_updates_none(db: &Db) {
    db.execute(&format!("{ACCOUNTS}; INSERT INTO accounts VALUES (1, 1, 0), (2, 1, 0)")).await;
    let by_code = update::<Accounts>().key([Column::Code]).changing([Column::Amount]);
    run(db, 10, read(iter([account(9, 5), account(1, 5)])).write(by_code))
        .await
        .failed(&["record 2", "matches several rows"]);
    assert_eq!(amounts(db).await, [0, 0]);
}

async fn an_upsert_whose_key_is_null_is_refused(db: &Db) {
    db.execute(&ACCOUNTS.replace("code bigint", "code bigint UNIQUE")).await;
    let items = [account(1, 1), account::Model { code: None, ..account(2, 2) }];
    let ran = run(db, 10, read(iter(items)).write(upsert::<Accounts>().key([Column::Code])))
        .await
        .completed();
    assert_eq!(amounts(db).await, [1]);
    assert!(db.rejects(&ran).await[0].message.contains("NULL"));
}

on_every_database!(
    writers_on_one_table_apply_the_items_in_input_order_at_any_chunk_size,
    a_scans_state_follows_skips_retries_and_a_restart,
    an_item_that_updates_two_rows_does_not_hide_one_that_updates_none,
    an_upsert_whose_key_is_null_is_refused
);

async fn an_after_trigger_sees_each_row_as_it_comes_unless_the_writer_is_in_bulk(db: &Db) {
    db.execute(&format!(
        "{ACCOUNTS}; CREATE TABLE totals (id bigint);
             CREATE FUNCTION keep() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO totals SELECT sum(amount) FROM accounts; RETURN NULL; END';
             CREATE TRIGGER keep AFTER INSERT ON accounts FOR EACH ROW EXECUTE FUNCTION keep()"
    )).await;
    let totals = async |ran: Ran| {
        let totals = (ran.completed(), db.ids("totals").await).1;
        db.execute("TRUNCATE accounts, totals").await;
        totals
    };
    let raw = || execute("INSERT INTO accounts VALUES (:id, :code, :amount)");
    assert_eq!(
        totals(run(db, 10, read(tens()).write(insert::<Accounts>())).await).await,
        [10, 20, 30, 40]
    );
    assert_eq!(
        totals(run(db, 10, read(tens()).write(upsert::<Accounts>())).await).await,
        [10, 20, 30, 40]
    );
    assert_eq!(totals(run(db, 10, read(tens()).write(raw())).await).await, [10, 20, 30, 40]);
    assert_eq!(
        totals(run(db, 10, read(tens()).write(insert::<Accounts>().in_bulk())).await).await,
        [40; 4]
    );
    assert_eq!(totals(run(db, 10, read(tens()).write(raw().in_bulk())).await).await, [40; 4]);
}

async fn a_function_in_the_values_sees_the_rows_of_earlier_items(db: &Db) {
    db.execute(&format!("{ACCOUNTS}; CREATE FUNCTION total() RETURNS bigint STABLE LANGUAGE sql AS 'SELECT coalesce(max(amount), 0) FROM accounts'")).await;
    run(
        db,
        10,
        read(tens()).write(execute("INSERT INTO accounts VALUES (:id, :code, total() + :amount)")),
    )
    .await
    .completed();
    assert_eq!(amounts(db).await, [10, 20, 30, 40]);
}

async fn foreign_keys_and_built_in_functions_leave_the_rows_in_one_statement(db: &Db) {
    db.execute(&format!(
        "{ACCOUNTS}; ALTER TABLE accounts ADD FOREIGN KEY (code) REFERENCES accounts"
    ))
    .await;
    run(
        db,
        10,
        read(tens()).write(execute("INSERT INTO accounts VALUES (:id, :code, abs(:amount))")),
    )
    .await
    .completed();
    assert_eq!(db.count("(SELECT DISTINCT cmin::text FROM accounts) commands").await, 1);
}

on_postgres!(
    an_after_trigger_sees_each_row_as_it_comes_unless_the_writer_is_in_bulk,
    a_function_in_the_values_sees_the_rows_of_earlier_items,
    foreign_keys_and_built_in_functions_leave_the_rows_in_one_statement
);

async fn rows_that_the_table_drops_count_as_filtered(db: &Db) {
    db.execute(&match db.is_postgres() {
        true => format!(
            "{ACCOUNTS}; CREATE FUNCTION odd() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN CASE WHEN NEW.id % 2 = 1 THEN NEW END; END';
                 CREATE TRIGGER odd BEFORE INSERT ON accounts FOR EACH ROW EXECUTE FUNCTION odd()"
        ),
        false => format!("{}; INSERT INTO accounts VALUES (2, 2, 0), (4, 4, 0)", ACCOUNTS.replace("KEY", "KEY ON CONFLICT IGNORE")),
    }).await;
    let raw = execute("INSERT INTO accounts VALUES (:id, :code, :amount)");
    let first = run(db, 10, read(tens()).write(insert::<Accounts>())).await.completed().counts();
    db.execute("DELETE FROM accounts WHERE amount = 10").await;
    let second = run(db, 10, read(tens()).write(raw)).await.completed().counts();
    assert_eq!([first, second].map(|counts| (counts.written, counts.filtered)), [(2, 2); 2]);
    assert_eq!(db.count("accounts WHERE amount = 10").await, 2);
}

on!([sqlite, postgres], rows_that_the_table_drops_count_as_filtered);

async fn a_view_of_a_table_that_cannot_roll_back_is_refused(db: &Db) {
    db.execute(&format!(
        "{} ENGINE = MyISAM; CREATE VIEW accounts AS SELECT * FROM plain",
        ACCOUNTS.replace("accounts", "plain")
    ))
    .await;
    run(db, 10, read(tens()).write(insert::<Accounts>())).await.failed(&["MyISAM"]);
    run(db, 10, read(tens()).write(execute("INSERT INTO accounts VALUES (:id, :code, :amount)")))
        .await
        .failed(&["MyISAM"]);
    assert_eq!(db.count("plain").await, 0);
}

on!([mariadb], a_view_of_a_table_that_cannot_roll_back_is_refused);
