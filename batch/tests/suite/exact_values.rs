//! What users see when a value does not fit, and the options that they have then. `type_matrix` tries all the types.

use crate::support::*;
use batch::{
    Reader,
    chrono::NaiveTime,
    sea_orm::{JsonValue, prelude::Uuid},
};
use std::sync::{
    Arc, Mutex,
    atomic::{AtomicI64, Ordering::Relaxed},
};

macro_rules! entity {
    ($module:ident { $($field:ident: $type:ty),* }) => {
        mod $module {
            use batch::entity::prelude::*;

            #[derive(Clone, Debug, PartialEq, DeriveEntityModel)]
            #[sea_orm(table_name = "t")]
            pub struct Model {
                #[sea_orm(primary_key, auto_increment = false)]
                pub id: i64,
                $(pub $field: $type),*
            }

            #[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
            pub enum Relation {}

            impl ActiveModelBehavior for ActiveModel {}
        }
    };
}

entity!(amount { v: Decimal });
entity!(moment { v: Option<DateTime> });
entity!(document { v: Json });

/// Runs the pipeline as a new instance, and returns the causes of its rejects too.
pub async fn run(db: &Db, pipeline: impl Pipeline) -> (Ran, Vec<String>) {
    static INSTANCES: AtomicI64 = AtomicI64::new(0);
    let (launch, step) = (instance(INSTANCES.fetch_add(1, Relaxed)), lenient(pipeline).chunk(100));
    let ran = Ran(db
        .launcher()
        .await
        .launch(launch, async |job| Ok(job.run(step).await.map(drop)?))
        .await
        .unwrap());
    let causes = db.rejects(&ran).await.into_iter().map(|reject| reject.message).collect();
    (ran, causes)
}

pub async fn rows<R: Reader<Item: Clone, Error = batch::QueryError>>(
    db: &Db,
    query: R,
) -> (Ran, Vec<R::Item>, Vec<String>) {
    let rows = Arc::new(Mutex::new(Vec::new()));
    let sink = rows.clone();
    let keep =
        move |chunk: &[R::Item]| Ok::<_, Planted>(sink.lock().unwrap().extend_from_slice(chunk));
    let (ran, causes) = run(db, read(query).write(keep)).await;
    (ran, rows.lock().unwrap().clone(), causes)
}

fn amounts(texts: &[&str]) -> Vec<amount::Model> {
    (1..).zip(texts).map(|(id, text)| amount::Model { id, v: decimal(text) }).collect()
}

async fn a_number_that_would_be_rounded_is_a_reject_that_names_the_option(db: &Db) {
    for (column, value, rounded) in [
        ("integer", "19.99", "20"),
        ("numeric(10,2)", "0.004", "0"),
        ("float4", "1234567.89", "1234567.9"),
    ] {
        db.execute(&format!(
            "DROP TABLE IF EXISTS t; CREATE TABLE t (id bigint PRIMARY KEY, v {column})"
        ))
        .await;
        let (ran, causes) =
            run(db, read(iter(amounts(&["1", value, "2.00"]))).write(insert::<amount::Entity>()))
                .await;
        assert_eq!((ran.completed().counts().written, db.ids("t").await), (2, vec![1, 3]));
        let words = ["column `v`", &format!("would round {value} to {rounded};"), "`.round(..)`"];
        assert!(words.iter().all(|word| causes[0].contains(word)), "{causes:?}");
    }
}

async fn a_writer_rounds_in_the_mode_that_it_is_given(db: &Db) {
    db.execute("CREATE TABLE t (id bigint PRIMARY KEY, v numeric(4,1))").await;
    for (rounding, expected) in [
        (Rounding::HalfUp, ["0.3", "-0.3", "0.4", "0"]),
        (Rounding::HalfEven, ["0.2", "-0.2", "0.4", "0"]),
        (Rounding::Up, ["0.3", "-0.3", "0.4", "0.1"]),
        (Rounding::Down, ["0.2", "-0.2", "0.3", "0"]),
        (Rounding::Ceiling, ["0.3", "-0.2", "0.4", "0.1"]),
        (Rounding::Floor, ["0.2", "-0.3", "0.3", "0"]),
    ] {
        let items = || read(iter(amounts(&["0.25", "-0.25", "0.35", "0.001"])));
        run(db, items().write(upsert::<amount::Entity>().round(rounding))).await.0.completed();
        assert_eq!(rows(db, table::<amount::Entity>()).await.1, amounts(&expected), "{rounding:?}");
        db.execute("UPDATE t SET v = 9").await;
        run(db, items().write(execute("UPDATE t SET v = :v WHERE id = :id").round(rounding)))
            .await
            .0
            .completed();
        assert_eq!(rows(db, table::<amount::Entity>()).await.1, amounts(&expected), "{rounding:?}");
    }
}

async fn keys_that_are_cut_to_one_value_are_one_row(db: &Db) {
    let column = if db.is_postgres() { "timestamp(0)" } else { "datetime" };
    db.execute(&format!("CREATE TABLE t (id bigint, v {column} PRIMARY KEY)")).await;
    let at = |id, time: &str| moment::Model {
        id,
        v: Some(format!("2026-12-31T23:59:{time}").parse().unwrap()),
    };
    run(
        db,
        read(iter([at(1, "59.6"), at(2, "59.9")]))
            .write(upsert::<moment::Entity>().key([moment::Column::V])),
    )
    .await
    .0
    .completed();
    assert_eq!(rows(db, table::<moment::Entity>()).await.1, [at(2, "59")]);
}

async fn a_json_number_keeps_every_digit_from_table_to_table(db: &Db) {
    let column = if db.is_postgres() { "jsonb" } else { "json" };
    db.execute(&format!("CREATE TABLE t (id bigint PRIMARY KEY, v {column}); INSERT INTO t VALUES (1, '{{\"a\": 12345678901234567890.12}}')")).await;
    let copy = insert::<document::Entity>()
        .map(|row: &document::Model| document::Model { id: 2, ..row.clone() });
    run(db, read(table::<document::Entity>()).write(copy)).await.0.completed();
    let text = if db.is_postgres() { "v::text" } else { "v" };
    let stored = db.column::<String>(&format!("SELECT {text} FROM t WHERE id = 2")).await;
    assert_eq!(stored[0].replace(' ', ""), r#"{"a":12345678901234567890.12}"#);
}

async fn a_uuid_is_stored_and_found_as_text_in_a_text_column(db: &Db) {
    #[derive(Clone, Debug, Fields)]
    struct Tagged {
        id: i64,
        tag: Uuid,
    }
    db.execute("CREATE TABLE t (id bigint, v varchar(36))").await;
    let tag = Uuid::from_u128(0x123e4567_e89b_12d3_a456_426655440000);
    run(db, read(iter([Tagged { id: 1, tag }])).write(execute("INSERT INTO t VALUES (:id, :tag)")))
        .await
        .0
        .completed();
    run(
        db,
        read(iter([Tagged { id: 2, tag }])).write(execute("UPDATE t SET id = :id WHERE v = :tag")),
    )
    .await
    .0
    .completed();
    assert_eq!(
        (db.ids("t").await, db.column("SELECT v FROM t").await),
        (vec![2], vec![tag.to_string()])
    );
}

async fn ignore_passes_over_a_duplicate_and_changes_no_value(db: &Db) {
    #[derive(Clone, Debug, Fields)]
    struct City {
        id: i64,
        name: String,
    }
    db.execute("CREATE TABLE t (id bigint PRIMARY KEY, v varchar(9) CHARACTER SET latin1)").await;
    let cities = [(1, "Köln"), (1, "Bonn"), (2, "Łódź")]
        .map(|(id, name)| City { id, name: name.to_owned() });
    let (ran, causes) =
        run(db, read(iter(cities)).write(execute("INSERT IGNORE INTO t VALUES (:id, :name)")))
            .await;
    assert_eq!(
        (ran.completed().counts().filtered, db.column("SELECT v FROM t").await),
        (1, vec!["Köln".to_owned()])
    );
    assert!(causes[0].contains("`v`"), "{causes:?}");
}

async fn a_date_or_time_that_no_field_can_hold_is_a_reject(db: &Db) {
    #[derive(Clone, Debug, PartialEq, FromQueryResult)]
    struct Shift {
        id: u64,
        v: NaiveTime,
    }
    db.execute("CREATE TABLE t (id bigint unsigned PRIMARY KEY, v time); INSERT INTO t VALUES (1, '08:00'), (2, '-01:30')").await;
    let (_, shifts, causes) = rows(db, sql::<Shift>("SELECT * FROM t").key("id")).await;
    assert_eq!(shifts, [Shift { id: 1, v: "08:00".parse().unwrap() }]);
    assert!(causes[0].contains("column `v`: -1:30:00 is not a time of day"), "{causes:?}");

    db.execute("CREATE OR REPLACE TABLE t (id bigint PRIMARY KEY, v datetime); INSERT INTO t VALUES (1, NULL), (2, '0000-00-00')").await;
    let (_, models, causes) = rows(db, table::<moment::Entity>()).await;
    assert_eq!(models, [moment::Model { id: 1, v: None }]);
    assert!(causes[0].contains("column `v`: 0000-00-00 is not a date"), "{causes:?}");
    assert_eq!(rows(db, sql::<JsonValue>("SELECT * FROM t")).await.2, causes);
    let (_, models, _) = rows(
        db,
        sql::<JsonValue>("SELECT id, NULLIF(v, 0) AS v FROM t").models::<moment::Entity>(),
    )
    .await;
    assert_eq!(models.len(), 2);
}

async fn a_number_is_a_timestamp_only_if_it_can_be_nothing_but_seconds(db: &Db) {
    db.execute(
        "CREATE TABLE t (id integer PRIMARY KEY, v datetime); INSERT INTO t VALUES (1, 1772445600000), (2, 20260302), \
         (3, '2026-03-02T10:00:00+02:00'), (4, 1772445600), (5, '2026-03-02T10:00:00+00:00')",
    )
    .await;
    let (_, models, causes) = rows(db, table::<moment::Entity>()).await;
    let v = Some("2026-03-02T10:00:00".parse().unwrap());
    assert_eq!(models, [moment::Model { id: 4, v }, moment::Model { id: 5, v }]);
    let expected = ["1772445600000 is a number", "20260302 is a number", "would lose its offset"];
    assert!(causes.iter().zip(expected).all(|(cause, words)| cause.contains(words)), "{causes:?}");
}

async fn a_float_is_read_into_a_models_decimal_with_all_its_digits(db: &Db) {
    db.execute("CREATE TABLE t (id integer PRIMARY KEY, v numeric); INSERT INTO t VALUES (1, 0.1 + 0.2), (2, 1e-7), (3, 12), (4, 1e-40)").await;
    let (_, models, causes) = rows(db, table::<amount::Entity>()).await;
    assert_eq!((models, causes.len()), (amounts(&["0.30000000000000004", "0.0000001", "12"]), 1));
}

async fn a_query_that_lacks_an_optional_column_or_has_one_twice_fails(db: &Db) {
    #[derive(Clone, Debug, PartialEq, FromQueryResult)]
    struct Noted {
        id: i64,
        note: Option<String>,
        #[sea_orm(from_alias = "other")]
        renamed: Option<i64>,
        #[sea_orm(skip)]
        skipped: Option<i64>,
    }
    db.execute("CREATE TABLE t (id bigint PRIMARY KEY, comment text, other bigint); INSERT INTO t VALUES (1, 'x', NULL)").await;
    let all = || sql::<Noted>("SELECT * FROM t");
    for query in [all(), all().key("id")] {
        let (ran, items, _) = rows(db, query).await;
        ran.failed(&["no column `note`, only id, comment, other", "`.absent(\"note\")`"]);
        assert_eq!(items, []);
    }
    assert_eq!(
        rows(db, all().absent("note")).await.1,
        [Noted { id: 1, note: None, renamed: None, skipped: None }]
    );
    rows(db, all().models::<moment::Entity>()).await.0.failed(&["no column `v`"]);
    assert_eq!(
        rows(db, all().models::<moment::Entity>().absent("v")).await.1,
        [moment::Model { id: 1, v: None }]
    );

    let doubled = || sql::<Noted>("SELECT id, other, comment AS note, 'y' AS note FROM t");
    rows(db, doubled()).await.0.failed(&["two columns named `note`"]);
    rows(db, doubled().key("id")).await.0.failed(&["note"]);
    let unused = sql::<Noted>("SELECT id, other, comment AS note, 1 AS n, 2 AS n FROM t");
    assert_eq!(rows(db, unused).await.1[0].note.as_deref(), Some("x"));
}

on!(
    [postgres, mariadb],
    a_number_that_would_be_rounded_is_a_reject_that_names_the_option,
    keys_that_are_cut_to_one_value_are_one_row,
    a_uuid_is_stored_and_found_as_text_in_a_text_column
);
on_every_database!(
    a_writer_rounds_in_the_mode_that_it_is_given,
    a_json_number_keeps_every_digit_from_table_to_table,
    a_query_that_lacks_an_optional_column_or_has_one_twice_fails
);
on!(
    [mariadb],
    ignore_passes_over_a_duplicate_and_changes_no_value,
    a_date_or_time_that_no_field_can_hold_is_a_reject
);
on!(
    [sqlite],
    a_number_is_a_timestamp_only_if_it_can_be_nothing_but_seconds,
    a_float_is_read_into_a_models_decimal_with_all_its_digits
);
