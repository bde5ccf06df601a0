//! `upsert`, `update`, `delete`, raw SQL and generated keys, each with the plain statements'
//! result.

use crate::support::*;
use batch::Writer;
use std::fmt::Debug;

mod stock {
    use batch::entity::prelude::*;

    #[derive(Clone, Debug, PartialEq, DeriveEntityModel)]
    #[sea_orm(table_name = "stock")]
    pub struct Model {
        #[sea_orm(primary_key, auto_increment = false)]
        pub shop: String,
        #[sea_orm(primary_key, auto_increment = false)]
        pub id: i64,
        #[sea_orm(default_value = 7)]
        pub count: i32,
        pub note: Option<String>,
    }

    #[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
    pub enum Relation {}

    impl ActiveModelBehavior for ActiveModel {}
}

mod receipt {
    use batch::entity::prelude::*;

    #[derive(Clone, Debug, PartialEq, DeriveEntityModel)]
    #[sea_orm(table_name = "receipts")]
    pub struct Model {
        #[sea_orm(primary_key)]
        pub id: i64,
        #[sea_orm(unique)]
        pub code: String,
        pub amount: Decimal,
    }

    #[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
    pub enum Relation {}

    impl ActiveModelBehavior for ActiveModel {}
}

fn stocked(id: i64, count: i32) -> stock::Model {
    stock::Model { shop: "o'hare".to_owned(), id, count, note: None }
}

/// Runs a step of its own that skips `StaleWrite` too, and returns the numbers of the records
/// skipped.
async fn write<I: Debug + Send + 'static>(
    db: &Db,
    items: impl IntoIterator<Item = I, IntoIter: Send + 'static>,
    writer: impl Writer<I, Error = DbErr>,
) -> Vec<u64> {
    let rule =
        batch::SkipRule::new([batch::Class::of::<StaleWrite>(), batch::Class::of::<BadItem>()])
            .limit(batch::Limit::Unlimited);
    let plan = read(iter(items.into_iter().collect::<Vec<_>>())).write(writer).plan().skip(rule);
    let body = async |job: &Job| {
        Ok(job.run(batch::ChunkStep::new("step", |_: &_| Ok(plan))).await.map(drop)?)
    };
    let ran = Ran(db.launcher().await.launch(instance(fastrand::i64(..)), body).await.unwrap())
        .completed();
    db.skipped(&ran).await.into_iter().map(|(number, _)| number).collect()
}

async fn counts(db: &Db) -> Vec<i32> {
    db.column("SELECT count FROM stock ORDER BY id").await
}

async fn a_column_that_is_not_set_gets_its_default_or_stays(db: &Db) {
    let only = |id, count| stock::ActiveModel { count, note: NotSet, ..stocked(id, 0).into() };
    write(
        db,
        [only(1, Set(1)), only(2, NotSet), only(3, Set(3))],
        insert::<stock::Entity>().create_table(),
    )
    .await;
    assert_eq!(counts(db).await, [1, 7, 3]);
    write(db, [only(1, NotSet), only(2, Set(2))], update::<stock::Entity>()).await;
    write(db, [only(3, NotSet), only(4, NotSet)], upsert::<stock::Entity>()).await;
    assert_eq!(counts(db).await, [1, 2, 3, 7]);
}

async fn random_changes_give_what_one_statement_for_each_would(db: &Db) {
    write(db, [stocked(0, 0)], insert::<stock::Entity>().create_table()).await;
    let (mut random, mut model) =
        (fastrand::Rng::with_seed(5), std::collections::BTreeMap::from([(0, 0)]));
    for turn in 0..9 {
        let items: Vec<_> = (0..random.usize(1..if turn % 3 == 0 { 700 } else { 90 }))
            .map(|_| stocked(random.i64(0..900), random.i32(..)))
            .collect();
        let is_stale = |item: &stock::Model| match turn % 3 {
            0 => {
                model.insert(item.id, item.count);
                false
            }
            1 => model.get_mut(&item.id).map(|count| *count = item.count).is_none(),
            _ => model.remove(&item.id).is_none(),
        };
        let stale: Vec<_> = (1..)
            .zip(items.iter().map(is_stale))
            .filter(|(_, is_stale)| *is_stale)
            .map(|(number, _)| number)
            .collect();
        let writer = [upsert::<stock::Entity>, update, delete][turn % 3]();
        assert_eq!(write(db, items, writer).await, stale, "{turn}");
        assert_eq!(counts(db).await, Vec::from_iter(model.values().copied()), "{turn}");
    }
}

async fn another_key_can_find_the_row_and_only_chosen_columns_change(db: &Db) {
    let paid = |code: &str, amount| receipt::ActiveModel {
        id: NotSet,
        code: Set(code.to_owned()),
        amount: Set(Decimal::from(amount)),
    };
    let by_code = || upsert::<receipt::Entity>().key([receipt::Column::Code]).create_table();
    write(db, [paid("a", 1), paid("b", 2), paid("a", 3)], by_code()).await;
    write(db, [paid("b", 9), paid("c", 4)], by_code().changing([])).await;
    assert_eq!(
        write(
            db,
            [paid("c", 4), paid("z", 5)],
            update::<receipt::Entity>().key([receipt::Column::Code]).allow_missing()
        )
        .await,
        [0; 0]
    );
    assert_eq!(
        db.column::<String>(
            "SELECT code FROM receipts WHERE amount + 0 IN (2, 3, 4) ORDER BY code"
        )
        .await,
        ["a", "b", "c"]
    );
}

async fn an_upsert_neither_takes_the_row_of_another_key_nor_doubles_one(db: &Db) {
    let paid = |id, code: &str, amount| receipt::Model {
        id,
        code: code.to_owned(),
        amount: Decimal::from(amount),
    };
    let items = [paid(3, "x", 100), paid(7, "x", 5), paid(8, "y", 6)];
    assert_eq!(write(db, items, upsert::<receipt::Entity>().create_table()).await, [2]);
    assert_eq!(
        db.column::<i64>("SELECT id FROM receipts WHERE amount + 0 IN (6, 100) ORDER BY id").await,
        [3, 8]
    );

    write(db, [stocked(1, 1)], insert::<stock::Entity>().create_table()).await;
    let by_count = upsert::<stock::Entity>().key([stock::Column::Count]);
    db.run(&Script::default(), lenient(read(iter([stocked(2, 1)])).write(by_count)))
        .await
        .failed(&["needs a unique index on (count)"]);
    assert_eq!(counts(db).await, [1]);
}

async fn raw_sql_binds_fields_by_name(db: &Db) {
    #[derive(Debug, Fields)]
    struct Sale {
        id: i64,
        sold: i32,
        r#type: Option<String>,
    }
    write(db, [stocked(1, 10)], insert::<stock::Entity>().create_table()).await;
    let more = execute(
        "INSERT INTO stock (shop, id, count, note) VALUES (:shop, :id, :count + 1, ':id');",
    );
    assert_eq!(write(db, [stocked(2, 19), stocked(1, 0), stocked(3, 29)], more).await, [2]);
    let sales =
        [(1, 4), (9, 1), (1, 4), (1, 4), (2, 5)].map(|(id, sold)| Sale { id, sold, r#type: None });
    let sell = execute(
        "UPDATE stock SET count = count - :sold, note = :type WHERE id = :id AND count >= :sold",
    );
    assert_eq!(write(db, sales, sell).await, [2, 4]);
    assert_eq!(
        (counts(db).await, db.count("stock WHERE note = ':id'").await),
        (vec![2, 15, 30], 1)
    );
    let gone = execute(
        "WITH chosen AS (SELECT :id AS id) DELETE FROM stock WHERE id IN (SELECT id FROM chosen)",
    );
    if !db.is_mariadb() {
        assert_eq!(write(db, [stocked(9, 0), stocked(3, 0)], gone).await, [1]);
    }
    let mistyped =
        lenient(read(iter([stocked(1, 1)])).write(execute("DELETE FROM stock WHERE id = :ib")));
    db.run(&Script::default(), mistyped).await.failed(&["`:ib`", "only shop, id, count, note"]);
}

async fn generated_keys_flow_on_and_a_later_skip_takes_its_row_back(db: &Db) {
    db.execute("CREATE TABLE items (id bigint)").await;
    let paid = |code: &str| receipt::ActiveModel {
        id: NotSet,
        code: Set(code.to_owned()),
        amount: Set(decimal("1234567890123456.78")),
    };
    let refer = |(new, stored): &(receipt::ActiveModel, receipt::Model)| {
        assert_eq!((new.code.as_ref(), new.amount.as_ref()), (&stored.code, &stored.amount));
        if stored.code == "c" { Err(InvalidValue) } else { Ok(item::Model { id: stored.id }) }
    };
    let receipts = read(iter(["a", "b", "a", "c", "d"].map(paid)))
        .write_returning(insert::<receipt::Entity>().create_table());
    let ran = db
        .run(
            &Script::default(),
            lenient(receipts.process(refer).write(insert::<item::Entity>())).chunk(5),
        )
        .await
        .completed();
    assert_eq!(db.skipped(&ran).await, [(3, Phase::Write), (4, Phase::Process)]);
    assert_eq!(db.column::<String>("SELECT code FROM receipts ORDER BY id").await, ["a", "b", "d"]);
    assert_eq!(db.ids("items").await, db.ids("receipts").await);
}

on_every_database!(
    a_column_that_is_not_set_gets_its_default_or_stays,
    random_changes_give_what_one_statement_for_each_would,
    another_key_can_find_the_row_and_only_chosen_columns_change,
    an_upsert_neither_takes_the_row_of_another_key_nor_doubles_one,
    raw_sql_binds_fields_by_name,
    generated_keys_flow_on_and_a_later_skip_takes_its_row_back
);

mod kinds {
    use batch::entity::prelude::*;

    #[derive(Clone, Copy, Debug, PartialEq, EnumIter, DeriveActiveEnum)]
    #[sea_orm(rs_type = "String", db_type = "Enum", enum_name = "side")]
    pub enum Side {
        #[sea_orm(string_value = "buy")]
        Buy,
        #[sea_orm(string_value = "sell")]
        Sell,
    }

    #[derive(Clone, Debug, PartialEq, DeriveEntityModel)]
    #[sea_orm(table_name = "kinds")]
    pub struct Model {
        #[sea_orm(primary_key, auto_increment = false)]
        pub id: Uuid,
        pub side: Option<Side>,
        pub small: Option<i16>,
        pub single: Option<f32>,
        pub time: Option<Time>,
        pub local: Option<DateTime>,
        pub zoned: Option<DateTimeWithTimeZone>,
        pub json: Option<Json>,
        pub text: Option<String>,
    }

    #[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
    pub enum Relation {}

    impl ActiveModelBehavior for ActiveModel {}
}

mod lists {
    use batch::entity::prelude::*;

    #[derive(Clone, Debug, PartialEq, DeriveEntityModel)]
    #[sea_orm(table_name = "lists")]
    pub struct Model {
        #[sea_orm(primary_key, auto_increment = false)]
        pub id: i32,
        pub tags: Option<Vec<String>>,
        pub amounts: Vec<Decimal>,
    }

    #[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
    pub enum Relation {}

    impl ActiveModelBehavior for ActiveModel {}
}

async fn stored<E: EntityTrait<Model: Send + 'static>>(db: &Db) -> Vec<E::Model> {
    let rows = std::sync::Arc::new(std::sync::Mutex::new(Vec::new()));
    let kept = rows.clone();
    let keep = move |row: &E::Model| Ok::<_, Planted>(kept.lock().unwrap().push(row.clone()));
    let body = async |job: &Job| {
        Ok(job.run(lenient(read(table::<E>().page_size(1)).write(keep))).await.map(drop)?)
    };
    Ran(db.launcher().await.launch(instance(fastrand::i64(..)), body).await.unwrap()).completed();
    rows.lock().unwrap().clone()
}

async fn enums_times_and_nulls_round_trip_through_every_writer(db: &Db) {
    let zoned: DateTime<batch::chrono::FixedOffset> =
        "2126-03-02T23:30:00.000001-05:00".parse().unwrap();
    let id = batch::entity::prelude::Uuid::from_u128;
    let full = |id| kinds::Model {
        id,
        side: Some(kinds::Side::Sell),
        small: Some(-7),
        single: Some(0.1),
        time: Some(zoned.time()),
        local: Some(zoned.naive_local()),
        zoned: Some(zoned),
        json: Some(serde_json::json!({"a": [null, "é"]})),
        text: Some("😀\\'".repeat(30_000)),
    };
    let empty = |id| kinds::Model {
        id,
        side: None,
        small: None,
        single: None,
        time: None,
        local: None,
        zoned: None,
        json: None,
        text: None,
    };
    for (turn, writer) in [insert::<kinds::Entity>, update, upsert].into_iter().enumerate() {
        let rows = if turn == 1 {
            vec![empty(id(1)), full(id(2))]
        } else {
            vec![full(id(1)), empty(id(2))]
        };
        assert_eq!(write(db, rows.clone(), writer().create_table()).await, [0; 0]);
        assert!(stored::<kinds::Entity>(db).await == rows, "{turn}");
    }
}

on_every_database!(enums_times_and_nulls_round_trip_through_every_writer);

async fn arrays_round_trip(db: &Db) {
    let rows = [(1, None), (2, Some(vec!["a,\"b".to_owned()]))].map(|(id, tags)| lists::Model {
        id,
        tags,
        amounts: vec![decimal("10.50")],
    });
    for writer in [insert::<lists::Entity>, update] {
        write(db, rows.clone(), writer().create_table()).await;
        assert_eq!(stored::<lists::Entity>(db).await, rows);
    }
}

on_postgres!(arrays_round_trip);

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn raw_sql_rounds_no_decimal_to_a_float() {
    let db = &Db::sqlite().await;
    db.execute("CREATE TABLE receipts (id bigint, amount numeric)").await;
    let paid = ["1.5", "12345678901.0123456789"].map(|amount| receipt::Model {
        id: 1,
        code: String::new(),
        amount: amount.parse().unwrap(),
    });
    assert_eq!(write(db, paid, execute("INSERT INTO receipts VALUES (:id, :amount)")).await, [2]);
}

async fn a_sequence_that_has_run_out_is_no_items_fault(db: &Db) {
    db.execute(
        "CREATE TABLE items (number smallint GENERATED BY DEFAULT \
         AS IDENTITY (START 32767), id bigint)",
    )
    .await;
    let step = lenient(read(iter(1..=2)).process(to_item).write(insert::<item::Entity>()));
    let ran = db.run(&Script::default(), step).await.failed(&["maximum value"]);
    assert_eq!(ran.counts().skipped(), 0);
}

on_postgres!(a_sequence_that_has_run_out_is_no_items_fault);
