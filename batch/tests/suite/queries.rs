//! Queries and raw SQL as readers: pages, cursors and keys.

use crate::support::*;
use batch::__private::store::Database as _;
use batch::Query;
use std::{
    fmt::Debug,
    sync::{Arc, Mutex},
};

mod order {
    use batch::entity::prelude::*;

    #[derive(Clone, Debug, PartialEq, DeriveEntityModel)]
    #[sea_orm(table_name = "orders")]
    pub struct Model {
        #[sea_orm(primary_key, auto_increment = false)]
        pub id: i64,
        pub total: Decimal,
        pub day: Date,
    }

    #[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
    pub enum Relation {
        #[sea_orm(has_many = "super::line::Entity")]
        Lines,
    }

    impl ActiveModelBehavior for ActiveModel {}
}

mod line {
    use batch::entity::prelude::*;

    #[derive(Clone, Debug, PartialEq, DeriveEntityModel)]
    #[sea_orm(table_name = "order_lines")]
    pub struct Model {
        #[sea_orm(primary_key, auto_increment = false)]
        pub id: i64,
        pub order_id: i64,
    }

    #[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
    pub enum Relation {
        #[sea_orm(
            belongs_to = "super::order::Entity",
            from = "Column::OrderId",
            to = "super::order::Column::Id"
        )]
        Order,
    }

    impl Related<super::order::Entity> for Entity {
        fn to() -> RelationDef {
            Relation::Order.def()
        }
    }

    impl ActiveModelBehavior for ActiveModel {}
}

#[derive(Debug, FromQueryResult)]
struct Id {
    id: i64,
}

async fn with_orders(db: &Db) {
    let decimal = db.decimal();
    db.execute(&format!(
        "CREATE TABLE orders (id bigint PRIMARY KEY, total {decimal}, day date); \
         CREATE TABLE order_lines (id bigint PRIMARY KEY, order_id bigint);
         INSERT INTO orders VALUES (1, '1234567890123456.7801', '2026-03-02'), (2, '2', \
         '2026-03-01'), (3, '3', '2026-03-02'), (4, '4', '2026-03-01'), (5, '5', '2026-03-03');
         INSERT INTO order_lines VALUES (1, 3), (2, 1), (3, 3), (4, 1), (5, 2)"
    ))
    .await;
}

/// One instance that reads a query, a row a chunk, over several runs.
struct Reading {
    launcher: Launcher,
    written: Arc<Mutex<Vec<i64>>>,
}

impl Reading {
    fn of(db: &Db) -> Self {
        let launcher = Launcher::new(batch::store::MemoryRepository::default())
            .database(batch::SqlDatabase::new(&db.url, "BATCH_").unwrap());
        Self { launcher, written: Arc::default() }
    }

    /// Starts or resumes it, with a writer that breaks once `limit` rows are written.
    async fn up_to<Row: Debug + Send + 'static>(
        &self,
        limit: usize,
        rows: Query<Row>,
        id: fn(&Row) -> i64,
    ) -> Ran {
        let kept = self.written.clone();
        let keep = move |row: &Row| match kept.lock().unwrap() {
            kept if kept.len() == limit => Err(Planted::Broken(id(row))),
            mut kept => Ok(kept.push(id(row))),
        };
        run_with(self.launcher.clone(), lenient(read(rows.page_size(2)).write(keep)).chunk(1)).await
    }

    fn written(&self) -> Vec<i64> {
        self.written.lock().unwrap().clone()
    }
}

/// Reads with a failure at the fourth row and a restart. Returns the last run, and what was
/// written.
async fn twice<Row: Debug + Send + 'static>(
    db: &Db,
    reader: impl Fn() -> Query<Row>,
    id: fn(&Row) -> i64,
) -> (Ran, Vec<i64>) {
    let reading = Reading::of(db);
    reading.up_to(3, reader(), id).await.failed(&["record 4: broken item"]);
    (reading.up_to(99, reader(), id).await, reading.written())
}

/// Checks that a first run and its restart both fail with these words, and skip nothing.
async fn always_fails(db: &Db, query: &str, words: &[&str]) {
    let reading = Reading::of(db);
    for _ in 0..2 {
        let ran = reading.up_to(99, sql::<Id>(query), |row| row.id).await;
        assert_eq!(ran.failed(words).counts().skipped(), 0);
    }
}

fn discarding<Row: Debug + Send + 'static>(rows: Query<Row>) -> impl Step {
    lenient(read(rows).write(|_: &Row| Ok::<_, Planted>(())))
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_key_that_is_not_utf8_does_not_end_the_read() {
    let db = &Db::sqlite().await;
    db.execute(
        "CREATE TABLE names (id bigint, name text); \
         INSERT INTO names VALUES (1, 'a'), (2, CAST(x'62e9' AS text)), (3, 'c'), (4, 'd')",
    )
    .await;
    let rows = sql::<Id>("SELECT * FROM names").key("name").page_size(2);
    db.run(&Script::default(), discarding(rows)).await.failed(&["not UTF-8"]);
}

async fn a_row_as_json_drops_no_column(db: &Db) {
    let rows = sql::<serde_json::Value>("SELECT 1 AS id, interval '1 day' AS wait");
    let ran = db.run(&Script::default(), discarding(rows)).await;
    assert_eq!(ran.failed(&["`wait` has no form in JSON"]).counts().written, 0);
}

on_postgres!(a_row_as_json_drops_no_column);

async fn several_keys_in_either_direction_resume_exactly_in_pages_and_from_a_cursor(db: &Db) {
    with_orders(db).await;
    type Keys = fn(Query<order::Model>) -> Query<order::Model>;
    let orders: [(Keys, _); 4] = [
        (|rows| rows.key(order::Column::Day), [2, 4, 1, 3, 5]),
        (|rows| rows.key_descending("day"), [5, 1, 3, 2, 4]),
        (|rows| rows.key("day").key_descending("id"), [4, 2, 3, 1, 5]),
        (|rows| rows.key_descending("day").key_descending("id"), [5, 3, 1, 4, 2]),
    ];
    for (keys, expected) in orders {
        assert_eq!(
            twice(db, || keys(table::<order::Entity>()), |order| order.id).await.1,
            expected
        );
        assert_eq!(
            twice(db, || keys(table::<order::Entity>()).cursor(), |order| order.id).await.1,
            expected
        );
    }
}

async fn a_join_of_tables_that_both_have_an_id_is_paged_whole(db: &Db) {
    with_orders(db).await;
    let joined =
        || query(line::Entity::find().find_also_related(order::Entity)).key("B_id").key("A_id");
    let exact_id = |(line, order): &(line::Model, Option<order::Model>)| {
        assert!(
            line.order_id != 1 || order.as_ref().unwrap().total == decimal("1234567890123456.7801")
        );
        line.id
    };
    assert_eq!(twice(db, joined, exact_id).await.1, [2, 4, 5, 1, 3]);
    let filtered = || {
        query(line::Entity::find().inner_join(order::Entity).filter(order::Column::Id.ne(2)))
            .key("id")
    };
    assert_eq!(twice(db, filtered, |line| line.id).await.1, [1, 2, 3, 4]);
}

async fn a_related_row_that_does_not_decode_is_a_skip_and_not_a_missing_one(db: &Db) {
    with_orders(db).await;
    db.execute("UPDATE orders SET day = NULL WHERE id = 2; DELETE FROM orders WHERE id = 3").await;
    let joined = read(query(line::Entity::find().find_also_related(order::Entity)).key("A_id"))
        .filter(|(_, order)| order.is_some());
    let counts = db
        .run(
            &Script::default(),
            lenient(joined.write(|_: &(line::Model, Option<order::Model>)| Ok::<_, Planted>(()))),
        )
        .await
        .completed()
        .counts();
    assert_eq!((counts.written, counts.filtered, counts.read_skips), (2, 2, 1));
}

async fn a_decimal_with_more_digits_than_fit_is_a_skip_and_is_not_rounded(db: &Db) {
    let wide = if db.decimal() == "text" { "text" } else { "decimal(60, 30)" };
    let totals = [
        "1.5",
        "123456789012.123456789012345678",
        "-0.000000000000000000000000000001",
        "-79228162514264337593543950335",
        "0.0000000000000000000000000001",
        "0",
    ];
    db.execute(&format!("CREATE TABLE orders (id bigint PRIMARY KEY, total {wide}, day date)"))
        .await;
    for (id, total) in totals.iter().enumerate() {
        db.execute(&format!("INSERT INTO orders VALUES ({id}, '{total}', '2026-03-02')")).await;
    }
    let is_exact = move |order: &order::Model| {
        Ok::<_, Planted>(assert_eq!(order.total, decimal(totals[order.id as usize])))
    };
    let ran = db
        .run(&Script::default(), lenient(read(table::<order::Entity>()).write(is_exact)))
        .await
        .completed();
    assert_eq!(db.skipped(&ran).await, [(2, Phase::Read), (3, Phase::Read)]);

    #[derive(Debug, FromQueryResult)]
    struct Total {
        #[expect(dead_code)]
        total: Decimal,
    }
    if db.decimal() != "text" {
        let step = lenient(
            read(sql::<Total>("SELECT * FROM orders").key("id"))
                .write(|_: &Total| Ok::<_, Planted>(())),
        );
        let body = async |job: &Job| Ok(job.run(step).await.map(drop)?);
        let ran = Ran(db.launcher().await.launch(instance(2), body).await.unwrap());
        ran.failed(&["123456789012.123456789012345678 has more digits", "round it in the query"]);
    }
}

async fn a_column_that_a_model_has_and_its_query_lacks_is_not_taken_for_null(db: &Db) {
    with_orders(db).await;
    let partly = sql::<Id>("SELECT id FROM order_lines").key("id").models::<line::Entity>();
    db.run(&Script::default(), discarding(partly)).await.failed(&["no column `order_id`, only id"]);
}

async fn keys_that_share_a_long_start_are_all_read_or_refused(db: &Db) {
    for length in [400, 5000] {
        db.execute("DROP TABLE IF EXISTS pages; CREATE TABLE pages (id bigint, address text)")
            .await;
        for id in [3, 1, 5, 2, 4] {
            db.execute(&format!("INSERT INTO pages VALUES ({id}, '{}{id}')", "a".repeat(length)))
                .await;
        }
        let rows = || sql::<Id>("SELECT * FROM pages").key("address");
        if db.is_mariadb() && length > 1000 {
            db.run(&Script::default(), discarding(rows()))
                .await
                .failed(&["longer than the 1,000 bytes"]);
        } else {
            assert_eq!(twice(db, rows, |row| row.id).await.1, [1, 2, 3, 4, 5]);
        }
    }
}

async fn raw_sql_takes_bound_values_and_gives_any_type_of_row(db: &Db) {
    with_orders(db).await;
    let text = "SELECT * FROM orders WHERE day >= :day AND id <> :not AND ':not' <> :text -- :day";
    let rows = || {
        sql::<Id>(text)
            .bind("day", day("2026-03-01"))
            .bind("not", 2_i64)
            .bind("text", "'; --")
            .key("id")
    };
    assert_eq!(twice(db, rows, |row| row.id).await.1, [1, 3, 4, 5]);
    assert_eq!(
        twice(db, || rows().map_rows(|row| row.try_get_by_index::<i64>(0)), |id| *id).await.1,
        [1, 3, 4, 5]
    );
    assert_eq!(
        twice(
            db,
            || rows().models::<order::Entity>(),
            |order| order.total.trunc().mantissa() as i64 % 10
        )
        .await
        .1,
        [6, 3, 4, 5]
    );
    always_fails(db, text, &["`:day`; give it a value"]).await;
}

async fn without_a_key_only_a_replayable_query_resumes(db: &Db) {
    with_orders(db).await;
    let rows = || query(order::Entity::find().order_by_desc(order::Column::Id));
    twice(db, rows, |order| order.id).await.0.refused(&["`.key(..)`", "`.replayable()`"]);
    assert_eq!(twice(db, || rows().replayable(), |order| order.id).await.1, [5, 4, 3, 2, 1]);
}

async fn keys_that_only_the_database_takes_for_equal_lose_no_row(db: &Db) {
    let (kind, twin) = match (db.is_postgres(), db.is_mariadb()) {
        (true, _) => ("numeric", "'2.0'"),
        (_, true) => ("varchar(9)", "'2 '"),
        _ => ("text COLLATE RTRIM", "'2 '"),
    };
    db.execute(&format!(
        "CREATE TABLE codes (id bigint, code {kind}); \
         INSERT INTO codes VALUES (1, '1'), (2, '2'), (3, {twin}), (4, '3')"
    ))
    .await;
    let rows = || sql::<Id>("SELECT * FROM codes").key("code");
    twice(db, rows, |row| row.id).await.0.failed(&["must be unique"]);

    // A restart that went on after the first twin's key would pass over the second.
    let reading = Reading::of(db);
    reading.up_to(2, rows(), |row| row.id).await.failed(&["record 3: broken item"]);
    reading.up_to(99, rows(), |row| row.id).await.failed(&["must be unique"]);
    let (first, second) = if reading.written() == [1, 2] { (2, 3) } else { (3, 2) };
    db.execute(&format!("UPDATE codes SET code = '2.5' WHERE id = {second}")).await;
    reading.up_to(99, rows(), |row| row.id).await.completed();
    assert_eq!(reading.written(), [1, first, second, 4]);
}

async fn a_column_that_no_row_fits_is_one_failure(db: &Db) {
    with_orders(db).await;
    always_fails(db, "SELECT id AS other FROM orders", &["no column found for name: id"]).await;
}

on_every_database!(
    several_keys_in_either_direction_resume_exactly_in_pages_and_from_a_cursor,
    a_join_of_tables_that_both_have_an_id_is_paged_whole,
    a_related_row_that_does_not_decode_is_a_skip_and_not_a_missing_one,
    a_decimal_with_more_digits_than_fit_is_a_skip_and_is_not_rounded,
    a_column_that_a_model_has_and_its_query_lacks_is_not_taken_for_null,
    keys_that_share_a_long_start_are_all_read_or_refused,
    raw_sql_takes_bound_values_and_gives_any_type_of_row,
    without_a_key_only_a_replayable_query_resumes,
    keys_that_only_the_database_takes_for_equal_lose_no_row,
    a_column_that_no_row_fits_is_one_failure
);

async fn a_column_of_another_type_is_one_failure(db: &Db) {
    with_orders(db).await;
    always_fails(db, "SELECT day AS id FROM orders", &["mismatched types"]).await;
}

async fn a_functions_or_procedures_rows_are_read(db: &Db) {
    with_orders(db).await;
    let (definition, call) = match db.is_postgres() {
        true => (
            "CREATE FUNCTION above(low bigint) RETURNS SETOF orders LANGUAGE sql AS 'SELECT * \
             FROM orders WHERE id > low ORDER BY id'",
            "SELECT * FROM above(:low)",
        ),
        false => (
            "CREATE PROCEDURE above(low bigint) SELECT * FROM orders WHERE id > low ORDER BY id",
            "CALL above(:low)",
        ),
    };
    db.execute(definition).await;
    assert_eq!(
        twice(db, || sql::<Id>(call).bind("low", 1_i64).replayable(), |row| row.id).await.1,
        [2, 3, 4, 5]
    );
}

async fn source_destination_and_repository_can_be_three_databases(db: &Db) {
    with_orders(db).await;
    let (destination, repository) = (Db::sqlite().await, db.another().await);
    let at = |db: &Db| batch::SqlDatabase::new(&db.url, "BATCH_").unwrap();
    let launcher =
        repository.launcher().await.database(at(&destination)).named_database("source", at(db));
    let copy = read(table::<order::Entity>().database("source"))
        .write(insert::<order::Entity>().create_table());
    run_with(launcher, lenient(copy)).await.completed();
    assert_eq!(
        destination.column::<String>("SELECT total FROM orders WHERE id = 1").await,
        ["1234567890123456.7801"]
    );
    assert!(!at(db).has_checkpoints().await.unwrap());
}

on!(
    [postgres, pgbouncer, mariadb],
    a_column_of_another_type_is_one_failure,
    a_functions_or_procedures_rows_are_read,
    source_destination_and_repository_can_be_three_databases
);
