//! What only MySQL and MariaDB can get wrong.

use crate::support::*;
use batch::sea_orm::TransactionTrait;

mod note {
    use batch::entity::prelude::*;

    #[derive(Clone, Debug, PartialEq, DeriveEntityModel)]
    #[sea_orm(table_name = "notes")]
    pub struct Model {
        #[sea_orm(primary_key, auto_increment = false)]
        pub id: i64,
        pub text: String,
    }

    #[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
    pub enum Relation {}

    impl ActiveModelBehavior for ActiveModel {}
}

fn store_notes(lengths: Vec<usize>) -> impl Step {
    let note = |&(id, length): &(i64, usize)| {
        Ok::<_, Planted>(note::Model { id, text: "x".repeat(length) })
    };
    lenient(read(iter((1..).zip(lengths))).process(note).write(insert::<note::Entity>())).chunk(100)
}

fn run_each(statements: &'static [&'static str]) -> impl Step {
    lenient(
        read(iter(statements))
            .write(async |sql: &&&str, tx: &Tx| tx.execute_unprepared(sql).await.map(drop)),
    )
    .chunk(100)
}

async fn an_upsert_takes_a_key_of_the_servers_own_uuid_type(db: &Db) {
    db.execute("CREATE TABLE notes (id bigint, text uuid PRIMARY KEY)").await;
    let notes = [1, 2]
        .map(|id| note::Model { id, text: "123e4567-e89b-12d3-a456-426655440000".to_owned() });
    let by_text = upsert::<note::Entity>().key([note::Column::Text]);
    db.run(&Script::default(), lenient(read(iter(notes)).write(by_text))).await.completed();
    assert_eq!(db.ids("notes").await, [2]);
}

async fn a_table_that_cannot_roll_back_is_refused(db: &Db) {
    db.execute("CREATE TABLE notes (id bigint, text text) ENGINE = MyISAM").await;
    db.run(&Script::default(), store_notes(vec![1]))
        .await
        .failed(&["`notes` cannot roll back", "InnoDB"]);
    let raw =
        read(iter([item::Model { id: 1 }])).write(execute("insert into notes(id) values (:id)"));
    db.run(&Script::default(), lenient(raw)).await.failed(&["`notes` cannot roll back"]);
    assert_eq!(db.count("notes").await, 0);
}

async fn a_key_of_zero_is_not_replaced_by_a_generated_one(db: &Db) {
    db.execute("CREATE TABLE items (id bigint AUTO_INCREMENT PRIMARY KEY)").await;
    db.run(
        &Script::default(),
        lenient(read(iter(0..2)).process(to_item).write(insert::<item::Entity>())),
    )
    .await
    .completed();
    assert_eq!(db.ids("items").await, [0, 1]);
}

async fn statements_are_split_by_their_bytes_and_a_row_too_large_is_a_reject(db: &Db) {
    db.execute("CREATE TABLE notes (id bigint, text longtext)").await;
    let lengths = [vec![1 << 20; 20], vec![17 << 20]].concat();
    let ran = db.run(&Script::default(), store_notes(lengths)).await.completed();
    assert_eq!((db.count("notes").await, ran.counts().retries), (20, 0));
    assert!(db.rejects(&ran).await[0].message.contains("max_allowed_packet"));
}

async fn a_statement_that_commits_comes_first_or_not_at_all(db: &Db) {
    db.create(&["items"]).await;
    let late = &["INSERT INTO items VALUES (1)", "/* ; */ truncate items"];
    db.run(&Script::default(), run_each(late))
        .await
        .failed(&["TRUNCATE would commit what has been written"]);
    let first = &[
        "CREATE TABLE side (id bigint); INSERT INTO items VALUES (2)",
        "INSERT INTO nowhere VALUES (1)",
    ];
    db.run(&Script::default(), run_each(first)).await.failed(&["nowhere"]);
    assert_eq!(db.count("items").await, 0);
    db.execute("CREATE PROCEDURE careless() COMMIT").await;
    db.run(&Script::default(), run_each(&["CALL careless()"]))
        .await
        .failed(&["has ended the transaction"]);
}

async fn after_a_deadlock_nothing_commits_by_itself(db: &Db) {
    #[step(retry(Deadlock))]
    fn locking(swallows: bool) -> impl Pipeline {
        read(iter(1..=2)).write(async move |id: &i64, tx: &Tx| {
            let locked = tx
                .execute_unprepared(&format!("UPDATE locks SET hits = hits + 1 WHERE id = {id}"))
                .await;
            if swallows { Ok(()) } else { locked.map(drop) }?;
            add_row(tx, "items", *id).await
        })
    }
    db.execute(
        "CREATE TABLE items (id bigint); CREATE TABLE heavy (id bigint); \
         CREATE TABLE locks (id bigint PRIMARY KEY, hits bigint); \
         INSERT INTO locks VALUES (1, 0), (2, 0)",
    )
    .await;
    for swallows in [true, false] {
        // The server ends the transaction that has written less.
        let rival = db.connection.begin().await.unwrap();
        rival
            .execute_unprepared(
                "INSERT INTO heavy SELECT seq FROM seq_1_to_99; \
             SELECT 1 FROM locks WHERE id = 2 FOR UPDATE",
            )
            .await
            .unwrap();
        let close_the_circle = async {
            while db
                .count(
                    "information_schema.PROCESSLIST WHERE DB = database() \
                 AND INFO LIKE 'UPDATE locks%id = 2'",
                )
                .await
                == 0
            {}
            rival.execute_unprepared("SELECT 1 FROM locks WHERE id = 1 FOR UPDATE").await.unwrap();
            rival.commit().await.unwrap();
        };
        let script = Script::default();
        let (ran, ()) = tokio::join!(db.run(&script, locking(swallows)), close_the_circle);
        let expected =
            if swallows { (Status::Failed, 0, vec![]) } else { (Status::Completed, 1, vec![1, 2]) };
        assert_eq!((ran.0.execution.status, ran.counts().retries, db.ids("items").await), expected);
    }
}

async fn a_migration_that_a_crash_has_cut_short_is_finished(db: &Db) {
    drop(db.launcher().await);
    db.execute(
        "DROP TABLE BATCH_STEP_EXECUTION_CONTEXT; DELETE FROM BATCH_SCHEMA WHERE PART = 'history'",
    )
    .await;
    db.run(&Script::default(), run_each(&["SELECT 1"])).await.completed();
}

on!(
    [mariadb],
    an_upsert_takes_a_key_of_the_servers_own_uuid_type,
    a_table_that_cannot_roll_back_is_refused,
    a_key_of_zero_is_not_replaced_by_a_generated_one,
    statements_are_split_by_their_bytes_and_a_row_too_large_is_a_reject,
    a_statement_that_commits_comes_first_or_not_at_all,
    after_a_deadlock_nothing_commits_by_itself,
    a_migration_that_a_crash_has_cut_short_is_finished
);

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "needs a server: see scripts/servers"]
async fn a_server_that_is_not_strict_cuts_no_value() {
    let server = OwnServer::start("mariadb", &[]);
    let db = Db::at(server.address.clone()).await;
    db.execute("SET GLOBAL sql_mode = ''; CREATE TABLE notes (id bigint, text varchar(3))").await;
    let ran = db.run(&Script::default(), store_notes(vec![3, 4])).await.completed();
    assert_eq!(
        (db.ids("notes").await, &*db.rejects(&ran).await[0].class),
        (vec![1], "InvalidValue")
    );
}
