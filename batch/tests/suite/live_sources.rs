//! Files and tables that change while a step reads them, or between its runs.

use crate::support::*;
use std::{
    fs,
    io::Write,
    sync::{Arc, Mutex},
};

#[derive(Clone, Debug, PartialEq, serde::Deserialize, FromQueryResult, Fields)]
struct Payment {
    id: i64,
    amount: i64,
}

const STORE: &str = "INSERT INTO stored VALUES (:id, :amount)";

fn payments(ids: std::ops::RangeInclusive<i64>, amount: i64) -> String {
    ids.fold("id,amount\n".to_owned(), |text, id| text + &format!("{id},{amount}\n"))
}

/// Loads a file, and does something to it at the first record.
async fn load_file(db: &Db, meanwhile: impl Fn() + Send + Sync + 'static) -> Ran {
    db.execute("CREATE TABLE IF NOT EXISTS stored (id bigint, amount bigint)").await;
    let watch = move |payment: &Payment| {
        Ok::<_, Planted>(if payment.id == 1 {
            meanwhile()
        })
    };
    let pipeline = read(csv::<Payment>(db.path("in.csv"))).check(watch).write(execute(STORE));
    db.run(&Script::default(), lenient(pipeline).chunk(1000)).await
}

/// More than a reader has read ahead when its first record is processed.
const MANY: i64 = 200_000;

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_file_that_is_overwritten_while_it_is_read_fails_before_any_of_the_new_one_is_committed()
{
    let db = &Db::sqlite().await;
    for amount in [2222, 22, 22_222] {
        let db = &db.another().await;
        let path = db.file("in.csv", payments(1..=MANY, 1111));
        load_file(db, move || fs::write(&path, payments(1..=MANY, amount)).unwrap())
            .await
            .failed(&["in.csv", "changed"]);
        assert_eq!(db.count("stored WHERE amount <> 1111").await, 0);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn an_upload_that_stalls_inside_a_field_stores_no_part_of_a_value() {
    let db = &Db::sqlite().await;
    let whole = payments(1..=3000, 123_456);
    let stalls_at = whole.find("\n2000,12").unwrap() + "\n2000,12".len();
    let (path, rest) =
        (db.file("in.csv", &whole[..stalls_at]), Mutex::new(whole[stalls_at..].to_owned()));
    let finish = move || {
        fs::File::options()
            .append(true)
            .open(&path)
            .unwrap()
            .write_all(std::mem::take(&mut *rest.lock().unwrap()).as_bytes())
            .unwrap()
    };
    if load_file(db, finish).await.0.execution.status != Status::Completed {
        load_file(db, || {}).await.completed();
    }
    assert_eq!(
        (db.count("stored").await, db.count("stored WHERE amount = 123456").await),
        (3000, 3000)
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_file_that_is_replaced_by_a_rename_is_read_to_its_end_as_it_was_or_fails() {
    let db = &Db::sqlite().await;
    let (path, next) =
        (db.file("in.csv", payments(1..=MANY, 1)), db.file("next.csv", payments(1..=MANY, 2)));
    let ran = load_file(db, move || fs::rename(&next, &path).unwrap()).await;
    assert_eq!(db.count("stored WHERE amount <> 1").await, 0);
    assert_eq!(ran.0.execution.status == Status::Completed, db.count("stored").await == MANY);
}

async fn with_orders(db: &Db, count: i64) {
    let rows: Vec<_> = (1..=count).map(|id| format!("({id}, {id}, 'NEW')")).collect();
    db.execute(&format!(
        "CREATE TABLE orders (id bigint PRIMARY KEY, amount bigint, status varchar(9)); \
         CREATE TABLE stored (id bigint, amount bigint);
         INSERT INTO orders VALUES {}",
        rows.join(", ")
    ))
    .await;
}

/// Copies the rows, and runs `change` for each in the same transaction.
async fn copy(db: &Db, rows: batch::Query<Payment>, change: &str, broken: i64) -> Ran {
    let script = Script::default().broken("process", broken);
    let check = move |payment: &Payment| script.call("process", payment.id);
    let pipeline =
        read(rows.page_size(10)).check(check).write(execute(STORE)).write(execute(change));
    db.run(&Script::default(), lenient(pipeline).chunk(10)).await
}

const MARK_DONE: &str = "UPDATE orders SET status = 'DONE' WHERE id = :id";
const NUMBERED: &str =
    "SELECT row_number() OVER (ORDER BY id) AS n, id, amount FROM orders WHERE status = 'NEW'";

async fn rows_that_leave_a_numbered_query_are_each_read_once(db: &Db) {
    with_orders(db, 300).await;
    copy(db, sql(NUMBERED).key("n"), MARK_DONE, 0).await.completed();
    assert_eq!(db.ids("stored").await, Vec::from_iter(1..=300));
}

async fn a_numbered_query_whose_rows_have_left_is_not_resumed_by_their_numbers(db: &Db) {
    with_orders(db, 300).await;
    copy(db, sql(NUMBERED).key("n"), MARK_DONE, 105).await.failed(&["broken item 105"]);
    copy(db, sql(NUMBERED).key("n"), MARK_DONE, 0).await.refused(&["numbers its rows"]);
    assert_eq!(db.ids("stored").await, Vec::from_iter(1..=100));
}

async fn rows_whose_key_changes_during_the_run_are_each_read_once(db: &Db) {
    with_orders(db, 300).await;
    // Rows that are read move ahead of the reader, and rows still to be read move past its end.
    let shuffle = "UPDATE orders SET amount = CASE WHEN id = :id THEN amount + 100 ELSE 1000 END \
         WHERE id = :id OR id = 301 - :id";
    copy(db, sql("SELECT id, amount FROM orders").key("amount").key("id"), shuffle, 0)
        .await
        .completed();
    assert_eq!(db.ids("stored").await, Vec::from_iter(1..=300));
}

async fn a_job_that_flags_the_rows_that_it_reads_resumes(db: &Db) {
    with_orders(db, 50).await;
    let rows = || sql("SELECT id, amount FROM orders WHERE status = 'NEW'").key("id");
    for broken in [15, 50] {
        copy(db, rows(), MARK_DONE, broken).await.failed(&["broken item"]);
    }
    copy(db, rows(), MARK_DONE, 0).await.completed();
    assert_eq!(db.ids("stored").await, Vec::from_iter(1..=50));
}

async fn a_job_that_deletes_the_rows_that_it_reads_resumes(db: &Db) {
    with_orders(db, 50).await;
    let (rows, delete) =
        (|| sql("SELECT id, amount FROM orders").key("id"), "DELETE FROM orders WHERE id = :id");
    copy(db, rows(), delete, 45).await.failed(&["broken item"]);
    copy(db, rows(), delete, 0).await.completed();
    assert_eq!(db.ids("stored").await, Vec::from_iter(1..=50));
}

async fn a_cursor_reads_a_table_as_it_was_when_the_step_began(db: &Db) {
    let rows: Vec<_> = (1..=300).map(|id| format!("({id})")).collect();
    db.execute(&format!(
        "CREATE TABLE items (id bigint PRIMARY KEY); INSERT INTO items VALUES {}",
        rows.join(", ")
    ))
    .await;
    let pipeline = read(table::<item::Entity>().cursor().page_size(10))
        .write(execute("DELETE FROM items WHERE id = 301 - :id"));
    db.run(&Script::default(), lenient(pipeline).chunk(10)).await.completed();
    assert_eq!(db.count("items").await, 0);
}

async fn a_query_that_binds_the_current_time_resumes(db: &Db) {
    with_orders(db, 50).await;
    let rows = || {
        sql("SELECT id, amount FROM orders WHERE amount < :now")
            .bind("now", Utc::now().timestamp_micros())
            .key("id")
    };
    copy(db, rows(), MARK_DONE, 25).await.failed(&["broken item"]);
    copy(db, rows(), MARK_DONE, 0).await.completed();
    assert_eq!(db.ids("stored").await, Vec::from_iter(1..=50));
}

on_every_database!(
    rows_that_leave_a_numbered_query_are_each_read_once,
    a_numbered_query_whose_rows_have_left_is_not_resumed_by_their_numbers,
    rows_whose_key_changes_during_the_run_are_each_read_once,
    a_job_that_flags_the_rows_that_it_reads_resumes,
    a_job_that_deletes_the_rows_that_it_reads_resumes,
    a_cursor_reads_a_table_as_it_was_when_the_step_began,
    a_query_that_binds_the_current_time_resumes
);

async fn a_query_resumes_in_its_own_database_under_any_address_and_in_no_other(db: &Db) {
    let (source, other, read_so_far) =
        (db.another().await, db.another().await, Arc::<Mutex<Vec<_>>>::default());
    for own in [&source, &other] {
        with_orders(own, 6).await;
        drop(own.launcher().await);
    }
    let run = async |url: &str, broken| {
        let (script, kept) = (Script::default().broken("process", broken), read_so_far.clone());
        let rows =
            read(sql::<Payment>("SELECT id, amount FROM orders").key("id").database("source"));
        let pipeline = rows
            .check(move |row: &Payment| script.call("process", row.id))
            .write(move |row: &Payment| Ok::<_, Planted>(kept.lock().unwrap().push(row.id)));
        run_with(
            db.launcher()
                .await
                .named_database("source", batch::SqlDatabase::new(url, "BATCH_").unwrap()),
            lenient(pipeline),
        )
        .await
    };
    run(&source.url, 3).await.failed(&["broken item 3"]);
    run(&other.url, 0).await.refused(&["database"]);
    run(&source.url.replace("127.0.0.1", "localhost").replace("/test.db", "/./test.db"), 0)
        .await
        .completed();
    assert_eq!(*read_so_far.lock().unwrap(), [1, 2, 3, 4, 5, 6]);
}

on!(
    [sqlite, postgres, mariadb],
    a_query_resumes_in_its_own_database_under_any_address_and_in_no_other
);

async fn a_query_that_a_standby_cancels_goes_on_after_its_last_row(db: &Db) {
    with_orders(db, 5000).await;
    db.execute(
        "CREATE FUNCTION cancel_first(id bigint) RETURNS bigint STABLE LANGUAGE plpgsql AS $$ BEGIN
         IF id = 4000 AND current_query() NOT LIKE '%$1%' THEN RAISE serialization_failure; \
         END IF; RETURN id;
         END $$",
    )
    .await;
    let rows = sql::<Payment>("SELECT id, cancel_first(id) AS amount FROM orders").key("id");
    db.run(&Script::default(), lenient(read(rows).write(execute(STORE))).chunk(100))
        .await
        .completed();
    assert_eq!(db.ids("stored").await, Vec::from_iter(1..=5000));
}

on!([postgres], a_query_that_a_standby_cancels_goes_on_after_its_last_row);
