//! `insert` gives the result of a plain INSERT, and `table` reads every row once.

use crate::support::*;
use batch::chrono::{DateTime, Utc};

mod wide {
    use batch::entity::prelude::*;

    #[derive(Clone, Debug, PartialEq, DeriveEntityModel)]
    #[sea_orm(table_name = "wide")]
    pub struct Model {
        #[sea_orm(primary_key, auto_increment = false)]
        pub region: String,
        #[sea_orm(primary_key, auto_increment = false)]
        pub day: Date,
        pub amount: Option<Decimal>,
        pub flag: bool,
        pub ratio: f64,
        pub bytes: Option<Vec<u8>>,
        pub uuid: Uuid,
        pub at: DateTimeUtc,
        #[sea_orm(column_type = "JsonBinary")]
        pub json: Option<Json>,
    }

    #[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
    pub enum Relation {}

    impl ActiveModelBehavior for ActiveModel {}
}

mod price {
    use batch::entity::prelude::*;

    #[derive(Clone, Debug, PartialEq, DeriveEntityModel)]
    #[sea_orm(table_name = "prices")]
    pub struct Model {
        #[sea_orm(primary_key, auto_increment = false)]
        pub id: i32,
        pub amount: Decimal,
    }

    #[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
    pub enum Relation {}

    impl ActiveModelBehavior for ActiveModel {}
}

#[step(skip(BadItem))]
fn insert_ids(last: i64) -> impl Pipeline {
    read(iter(1..=last)).process(to_item).write(insert::<item::Entity>())
}

#[step(skip(BadItem))]
fn insert_prices(amounts: Vec<Decimal>) -> impl Pipeline {
    let prices = (0..).zip(amounts).map(|(id, amount)| price::Model { id, amount });
    read(iter(prices)).write(insert::<price::Entity>().create_table())
}

#[step(chunk = 1, skip(ParseError))]
fn copy_ids(page: u32, #[resource] script: &Script) -> impl Pipeline {
    let id = |item: &item::Model| Ok::<_, Planted>(item.id);
    let copy = async |id: &i64, tx: &Tx| add_row(tx, "copies", *id).await;
    read(table::<item::Entity>().page_size(page))
        .process(id)
        .process(script.processor())
        .write(copy)
}

async fn every_type_comes_back_as_it_went_in(db: &Db) {
    #[step(chunk = 3)]
    fn store(#[resource] rows: Vec<wide::Model>) -> impl Pipeline {
        read(iter(rows)).write(insert::<wide::Entity>().create_table())
    }

    #[step(chunk = 1)]
    fn compare(
        #[resource] rows: Vec<wide::Model>,
        keeps_scale: bool,
        #[resource] script: Script,
    ) -> impl Pipeline {
        read(table::<wide::Entity>().page_size(2)).write(move |row: &wide::Model| {
            let scale =
                |row: &wide::Model| row.amount.filter(|_| keeps_scale).map(|amount| amount.scale());
            let place = rows.iter().position(|stored| stored == row && scale(stored) == scale(row));
            script.call("found", place.unwrap() as i64)
        })
    }

    let amounts = [Some("1234567890123456.78"), Some("10.50"), None, Some("-0.0001")];
    let rows: Vec<_> = (0..4_u32)
        .map(|n| wide::Model {
            region: ["o'hare ?", "zürich $1"][n as usize / 2].to_owned(),
            day: NaiveDate::from_ymd_opt(1999 + n as i32, 12, 31).unwrap(),
            amount: amounts[n as usize].map(|amount| amount.parse().unwrap()),
            flag: n % 2 == 0,
            ratio: 0.1 + f64::from(n),
            bytes: (n > 0).then(|| vec![0, 255, n as u8]),
            uuid: batch::entity::prelude::Uuid::from_u128(n.into()),
            at: DateTime::<Utc>::from_timestamp_micros(1_700_000_000_123_456).unwrap(),
            json: (n > 0).then(|| serde_json::json!({"n": [n, "é"]})),
        })
        .collect();
    let script = Script::default().fail("found", [1], Planted::Broken, 1);
    let launcher = db.launcher().await.provide(rows).provide(script.clone());
    let body = async |job: &Job| {
        job.run(store()).await?;
        Ok(job.run(compare(!db.is_mariadb())).await.map(drop)?)
    };
    Ran(launcher.launch(Launch::new("test"), body).await.unwrap()).failed(&["broken"]);
    Ran(launcher.launch(Launch::new("test"), body).await.unwrap()).completed();
    assert_eq!(script.calls("found"), [0, 1, 1, 2, 3]);
}

async fn random_decimals_are_stored_exactly(db: &Db) {
    let mut random = fastrand::Rng::with_seed(3);
    let mut any = || {
        Decimal::from_i128_with_scale(
            random.i128(-(1 << 95)..1 << 95) >> random.u32(..96),
            random.u32(..=28),
        )
    };
    let amounts: Vec<_> =
        (0..2000).map(|_| any()).chain([Decimal::MAX, Decimal::MIN, Decimal::ZERO]).collect();
    db.run(&Script::default(), insert_prices(amounts.clone())).await.completed();
    let stored = db.column::<String>("SELECT concat(amount, '') FROM prices ORDER BY id").await;
    // MySQL pads to the column's scale.
    let padded = |amount: &Decimal| {
        format!(
            "{amount}{}{}",
            if amount.scale() == 0 { "." } else { "" },
            "0".repeat(28 - amount.scale() as usize)
        )
    };
    assert_eq!(
        stored,
        Vec::from_iter(amounts.iter().map(|amount| if db.is_mariadb() {
            padded(amount)
        } else {
            amount.to_string()
        }))
    );
}

async fn a_missing_table_or_column_is_named(db: &Db) {
    db.run(&Script::default(), insert_ids(1))
        .await
        .failed(&["no table `items`", ".create_table()"]);
    db.run(&Script::default(), copy_ids(1)).await.failed(&["no table `items`"]);
    db.execute("CREATE TABLE items (code bigint)").await;
    db.run(&Script::default(), insert_ids(1)).await.failed(&["no column `id`, only code"]);
}

async fn a_chunk_may_have_more_values_than_a_statement_can_bind(db: &Db) {
    // A column of another type rules COPY out.
    db.execute("CREATE TABLE items (id integer)").await;
    db.run(&Script::default(), insert_ids(70_000).chunk(70_000)).await.completed();
    assert_eq!(db.count("(SELECT DISTINCT id FROM items) AS once").await, 70_000);
}

async fn a_restart_reads_the_row_that_failed_and_none_that_came_later(db: &Db) {
    db.execute(
        "CREATE TABLE copies (id bigint); CREATE TABLE items (id bigint PRIMARY KEY); \
         INSERT INTO items VALUES (10), (9)",
    )
    .await;
    db.run(&Script::default().broken("process", 10), copy_ids(20))
        .await
        .failed(&["items, record 2"]);
    db.execute("INSERT INTO items VALUES (11)").await;
    db.run(&Script::default(), copy_ids(20)).await.completed();
    assert_eq!(db.ids("copies").await, [9, 10]);
}

async fn a_key_that_is_not_unique_or_is_null_loses_no_row(db: &Db) {
    db.execute(
        "CREATE TABLE copies (id bigint); CREATE TABLE items (id bigint, place bigint);
         INSERT INTO items VALUES (10, 1), (20, 2), (20, 3), (NULL, 4), (50, 5)",
    )
    .await;
    db.run(&Script::default(), copy_ids(2)).await.failed(&["NULL in its key"]);
    db.execute("UPDATE items SET id = 40 WHERE place = 4").await;
    // A restart that went on after the first twin's key would pass over the second.
    for _ in 0..2 {
        db.run(&Script::default(), copy_ids(2)).await.failed(&["must be unique"]);
    }
    db.execute("UPDATE items SET id = 30 WHERE place = 3").await;
    db.run(&Script::default(), copy_ids(2)).await.completed();
    assert_eq!(db.ids("copies").await, [10, 20, 30, 40, 50]);
}

async fn a_step_does_not_read_its_own_inserts(db: &Db) {
    #[step(chunk = 2)]
    fn double() -> impl Pipeline {
        let rows = table::<item::Entity>().filter(item::Column::Id.gt(1)).page_size(2);
        read(rows)
            .process(|item: &item::Model| to_item(&(item.id + 100)))
            .write(insert::<item::Entity>())
    }
    db.execute(
        "CREATE TABLE items (id bigint PRIMARY KEY); \
         INSERT INTO items VALUES (1), (2), (3), (4), (5), (6), (7), (8), (9), (10)",
    )
    .await;
    assert_eq!(db.run(&Script::default(), double()).await.completed().counts().written, 9);
}

async fn a_row_that_cannot_be_decoded_is_one_skip(db: &Db) {
    #[step(skip(ParseError))]
    fn scan() -> impl Pipeline {
        read(table::<price::Entity>()).write(|_: &price::Model| Ok::<_, Planted>(()))
    }
    db.execute(&format!("CREATE TABLE prices (id integer PRIMARY KEY, amount {})", db.decimal()))
        .await;
    let bad = if db.is_mariadb() { "NULL" } else { "'NaN'" };
    db.execute(&format!("INSERT INTO prices VALUES (1, '1.5'), (2, {bad}), (3, '2')")).await;
    let ran = db.run(&Script::default(), scan()).await.completed();
    assert_eq!((ran.counts().written, db.skipped(&ran).await), (2, vec![(2, Phase::Read)]));
}

on_every_database!(
    every_type_comes_back_as_it_went_in,
    random_decimals_are_stored_exactly,
    a_missing_table_or_column_is_named,
    a_chunk_may_have_more_values_than_a_statement_can_bind,
    a_restart_reads_the_row_that_failed_and_none_that_came_later,
    a_key_that_is_not_unique_or_is_null_loses_no_row,
    a_step_does_not_read_its_own_inserts,
    a_row_that_cannot_be_decoded_is_one_skip
);

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_decimal_that_a_float_column_would_round_is_refused() {
    let db = &Db::sqlite().await;
    db.execute("CREATE TABLE prices (id integer, amount numeric(18, 2))").await;
    let amounts = ["10.50", "1234567890123456.78"].map(|amount| amount.parse().unwrap());
    let ran = db.run(&Script::default(), insert_prices(amounts.to_vec())).await.completed();
    assert!(db.rejects(&ran).await[0].message.contains("would round 1234567890123456.78"));
    // A connection that was open before still reports the old mode.
    let fresh = Db::at(db.url.clone()).await;
    assert_eq!(
        (db.count("prices").await, fresh.column::<String>("PRAGMA journal_mode").await),
        (1, vec!["wal".to_owned()])
    );
}

async fn a_page_that_times_out_is_no_records_skip(db: &Db) {
    #[step(skip(Timeout))]
    fn slow() -> impl Pipeline {
        read(table::<item::Entity>()).write(|_: &item::Model| Ok::<_, Planted>(()))
    }
    db.execute(
        "CREATE TABLE source (id bigint PRIMARY KEY); INSERT INTO source VALUES (1), (2), (3);
         CREATE FUNCTION in_time(id bigint) RETURNS bool LANGUAGE plpgsql
         AS 'BEGIN IF id = 2 THEN RAISE query_canceled; END IF; RETURN true; END';
         CREATE VIEW items AS SELECT id FROM source WHERE in_time(id)",
    )
    .await;
    assert_eq!(
        db.run(&Script::default(), slow()).await.failed(&["query_canceled"]).counts().skipped(),
        0
    );
}

async fn a_column_of_another_type_gets_the_value_and_not_its_bits(db: &Db) {
    db.execute("CREATE TABLE items (id double precision)").await;
    db.run(&Script::default(), insert_ids(2)).await.completed();
    assert_eq!(db.column::<f64>("SELECT id FROM items ORDER BY id").await, [1.0, 2.0]);
}

async fn rules_and_views_apply_as_they_do_to_insert(db: &Db) {
    for definition in [
        "CREATE TABLE items (id bigint); \
         CREATE RULE divert AS ON INSERT TO items DO INSTEAD INSERT INTO real VALUES (NEW.id)",
        "CREATE VIEW items AS SELECT id FROM real",
    ] {
        db.execute(&format!(
            "DROP SCHEMA public CASCADE; CREATE SCHEMA public; CREATE TABLE real (id bigint); \
             {definition}"
        ))
        .await;
        db.run(&Script::default(), insert_ids(2)).await.completed();
        assert_eq!(db.ids("real").await, [1, 2]);
    }
}

async fn a_generated_column_is_not_overridden(db: &Db) {
    db.execute("CREATE TABLE items (id bigint GENERATED ALWAYS AS IDENTITY)").await;
    db.run(&Script::default(), insert_ids(1)).await.failed(&["GENERATED ALWAYS"]);
    assert_eq!(db.count("items").await, 0);
}

async fn row_security_applies_and_defaults_are_kept(db: &Db) {
    let user = format!("tenant_{}", std::process::id());
    db.launcher().await.stopper();
    db.execute(&format!(
        "CREATE USER {user}; CREATE TABLE items (id bigint, source text DEFAULT 'import');
         ALTER TABLE items ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON items USING (true);
         GRANT ALL ON ALL TABLES IN SCHEMA public TO {user}"
    ))
    .await;
    let repository =
        SqlRepository::open(&db.url.replace("postgres@", &format!("{user}@")), "BATCH_")
            .await
            .unwrap();
    run_with(Launcher::new(repository), insert_ids(2)).await.completed();
    assert_eq!(db.count("items WHERE source = 'import'").await, 2);
}

async fn a_misleading_hint_skips_no_good_row(db: &Db) {
    // Buffered, COPY finds the later violation first; and the trigger's error names no line.
    db.execute(
        "CREATE TABLE items (id bigint PRIMARY KEY CHECK (id <> 9)); INSERT INTO items VALUES (2);
         CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ \
         BEGIN RAISE 'COPY items, line 1'; END $$;
         CREATE TRIGGER picky AFTER INSERT ON items FOR EACH ROW WHEN (NEW.id = 5) \
         EXECUTE FUNCTION refuse()",
    )
    .await;
    let ran = db.run(&Script::default(), insert_ids(10)).await.completed();
    assert_eq!(db.skipped(&ran).await, [2, 5, 9].map(|number| (number, Phase::Write)));
    assert_eq!(db.ids("items").await, [1, 2, 3, 4, 6, 7, 8, 10]);
}

on_postgres!(
    a_page_that_times_out_is_no_records_skip,
    a_column_of_another_type_gets_the_value_and_not_its_bits,
    rules_and_views_apply_as_they_do_to_insert,
    a_generated_column_is_not_overridden,
    row_security_applies_and_defaults_are_kept,
    a_misleading_hint_skips_no_good_row
);

async fn finish(item: &item::Model, tx: &Tx) -> Result<(), DbErr> {
    tx.execute_unprepared(&format!("UPDATE items SET state = 'DONE' WHERE id = {}", item.id))
        .await?;
    add_row(tx, "side", item.id).await
}

#[step(chunk = 3)]
fn finish_new(#[resource] script: Script) -> impl Pipeline {
    let new = table::<item::Entity>().filter(sea_orm::sea_query::Expr::cust("state = 'NEW'"));
    read(new.page_size(4))
        .check(move |item: &item::Model| script.call("check", item.id))
        .write(finish)
}

async fn rows_that_the_step_takes_out_of_its_own_filter_are_each_handled_once(db: &Db) {
    db.create(&["side"]).await;
    db.execute("CREATE TABLE items (id bigint PRIMARY KEY, state text DEFAULT 'NEW')").await;
    db.run(&Script::default(), insert_ids(20)).await.completed();
    let (script, launcher) =
        (Script::default().fail("check", [11], Planted::Broken, 1), db.launcher().await);
    for status in [Status::Failed, Status::Completed] {
        let launcher = launcher.clone().provide(script.clone());
        let report = launcher
            .launch(Launch::new("finish"), async |job| Ok(_ = job.run(finish_new()).await?));
        assert_eq!(report.await.unwrap().execution.status, status);
    }
    assert_eq!(db.ids("side").await, Vec::from_iter(1..=20));
}

on_every_database!(rows_that_the_step_takes_out_of_its_own_filter_are_each_handled_once);

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_query_that_cannot_read_exact_decimals_says_so_and_skips_nothing() {
    let db = &Db::sqlite().await;
    #[step(skip(BadItem))]
    fn look_up() -> impl Pipeline {
        read(iter([0]))
            .write(async |id: &i32, tx: &Tx| price::Entity::find_by_id(*id).one(tx).await.map(drop))
    }
    let body = async |job: &Job| {
        job.run(insert_prices(vec![Decimal::ONE])).await?;
        Ok(_ = job.run(look_up()).await?)
    };
    let ran = launch(db, &Script::default(), body)
        .await
        .failed(&["\"amount\"", "select it as a `String`"]);
    assert_eq!(ran.0.step("look-up").unwrap().counts().skipped(), 0);
}
