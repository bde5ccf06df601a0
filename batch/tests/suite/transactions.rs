//! Constraints, conflicts and broken transactions, as real databases report them.

use crate::support::*;
use batch::sea_orm::{DatabaseConnection, TransactionTrait};

#[skip_listener(write)]
async fn audit(item: &item::Model, _: &DbErr, tx: &Tx) -> Result<(), DbErr> {
    add_row(tx, "audit", item.id).await
}

#[step(skip(BadItem, limit = unlimited), retry(Transient), listener(audit))]
fn load_ids(ids: &[i64]) -> impl Pipeline {
    read(iter(ids.to_vec()).replayable()).process(to_item).write(insert::<item::Entity>())
}

#[step(skip(BadItem, limit = unlimited))]
fn load_quietly(ids: &[i64]) -> impl Pipeline {
    read(iter(ids.to_vec())).process(to_item).write(insert::<item::Entity>())
}

#[step]
fn load_strictly(ids: &[i64]) -> impl Pipeline {
    read(iter(ids.to_vec())).process(to_item).write(insert::<item::Entity>())
}

#[step(skip(BadItem, limit = unlimited))]
fn run_each(statements: &[&str]) -> impl Pipeline {
    let statements: Vec<_> = statements.iter().map(ToString::to_string).collect();
    read(iter(statements))
        .write(async |sql: &String, tx: &Tx| tx.execute_unprepared(sql).await.map(drop))
}

async fn with_deferred_key(db: &Db) {
    db.execute(
        "CREATE TABLE allowed (id bigint PRIMARY KEY); \
         INSERT INTO allowed VALUES (1), (2), (3), (4), (6);
         CREATE TABLE items (id bigint REFERENCES allowed DEFERRABLE INITIALLY DEFERRED); \
         CREATE TABLE audit (id bigint)",
    )
    .await;
}

mod node {
    use batch::entity::prelude::*;

    #[derive(Clone, Debug, PartialEq, DeriveEntityModel)]
    #[sea_orm(table_name = "nodes")]
    pub struct Model {
        #[sea_orm(primary_key, auto_increment = false)]
        pub id: i64,
        pub parent: Option<i64>,
    }

    #[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
    pub enum Relation {}

    impl ActiveModelBehavior for ActiveModel {}
}

async fn a_listener_can_store_a_row_after_a_constraint_error(db: &Db) {
    db.execute("CREATE TABLE items (id bigint CHECK (id <> 2)); CREATE TABLE audit (id bigint)")
        .await;
    db.run(&Script::default(), load_ids(&[1, 2, 3])).await.completed();
    assert_eq!((db.ids("items").await, db.ids("audit").await), (vec![1, 3], vec![2]));
}

async fn a_steps_key_stays_text_in_its_commit(db: &Db) {
    db.create(&["items"]).await;
    db.run(&Script::default(), load_strictly(&[1, 2]).key("it's \\'; $1 \"é\u{1a}"))
        .await
        .completed();
    assert_eq!(db.ids("items").await, [1, 2]);
}

async fn of_two_duplicates_the_later_is_skipped(db: &Db) {
    db.execute("CREATE TABLE items (id bigint PRIMARY KEY)").await;
    let ran = db.run(&Script::default(), load_quietly(&[1, 2, 1, 1, 3, 2, 4])).await.completed();
    assert_eq!(db.ids("items").await, [1, 2, 3, 4]);
    assert_eq!(db.skipped(&ran).await, [3, 4, 6].map(|number| (number, Phase::Write)));
}

async fn an_orphan_does_not_overwrite_a_later_item_once_its_parent_has_come(db: &Db) {
    let nodes = [(5, Some(9)), (5, None), (9, None)].map(|(id, parent)| node::Model { id, parent });
    db.execute("CREATE TABLE nodes (id bigint PRIMARY KEY, parent bigint REFERENCES nodes (id))")
        .await;
    db.run(&Script::default(), lenient(read(iter(nodes)).write(upsert::<node::Entity>())).chunk(3))
        .await
        .completed();
    assert_eq!(db.count("nodes WHERE parent IS NULL").await, 2);
}

async fn each_error_has_its_class(db: &Db) {
    db.execute("CREATE TABLE parents (id integer PRIMARY KEY)").await;
    let table = "CREATE TABLE items (id integer PRIMARY KEY, \
                 size integer NOT NULL CHECK (size > 0), parent integer REFERENCES parents (id))";
    db.execute(&match db.is_postgres() {
        true => format!(
            "{table}; CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ \
             BEGIN RAISE 'no'; END $$;
             CREATE TRIGGER picky AFTER INSERT ON items FOR EACH ROW WHEN (NEW.id = 13) \
             EXECUTE FUNCTION refuse()"
        ),
        false if db.is_mariadb() => format!(
            "{table}; CREATE TRIGGER picky AFTER INSERT ON items \
             FOR EACH ROW IF NEW.id = 13 THEN SIGNAL SQLSTATE '45000'; END IF"
        ),
        false => format!(
            "{table} STRICT; \
             CREATE TRIGGER picky AFTER INSERT ON items WHEN NEW.id = 13 BEGIN \
             SELECT RAISE(ABORT, 'no'); END"
        ),
    })
    .await;
    let rows = [
        "1, 1, NULL",
        "1, 1, NULL",
        "2, 1, 7",
        "3, NULL, NULL",
        "4, 0, NULL",
        "5, 'big', NULL",
        "13, 1, NULL",
    ];
    let statements = rows.map(|row| format!("INSERT INTO items VALUES ({row})"));
    let ran = db
        .run(&Script::default(), run_each(&statements.each_ref().map(String::as_str)))
        .await
        .completed();
    let classes: Vec<_> = db.rejects(&ran).await.into_iter().map(|reject| reject.class).collect();
    assert_eq!(
        classes,
        [
            "UniqueViolation",
            "ForeignKeyViolation",
            "NotNullViolation",
            "CheckViolation",
            "InvalidValue",
            "Rejected"
        ]
    );
}

async fn a_missing_table_is_not_skipped_under_the_widest_rule(db: &Db) {
    #[step(skip(DbErr))]
    fn nowhere() -> impl Pipeline {
        read(iter([1])).write(async |id: &i64, tx: &Tx| add_row(tx, "nowhere", *id).await)
    }
    assert_eq!(
        db.run(&Script::default(), nowhere()).await.failed(&["nowhere"]).counts().skipped(),
        0
    );
}

async fn an_update_that_finds_no_row_is_a_stale_write(db: &Db) {
    #[step(skip(StaleWrite))]
    fn update() -> impl Pipeline {
        read(iter([1, 2])).write(async |id: &i64, tx: &Tx| {
            node::ActiveModel { id: Set(*id), parent: Set(Some(9)) }.update(tx).await.map(drop)
        })
    }
    db.execute(
        "CREATE TABLE nodes (id bigint PRIMARY KEY, parent bigint); \
         INSERT INTO nodes VALUES (2, NULL)",
    )
    .await;
    let ran = db.run(&Script::default(), update()).await.completed();
    assert_eq!(
        (db.skipped(&ran).await, db.count("nodes WHERE parent = 9").await),
        (vec![(1, Phase::Write)], 1)
    );
}

async fn a_stage_cannot_commit_without_the_checkpoint(db: &Db) {
    db.create(&["items"]).await;
    db.run(&Script::default(), run_each(&["INSERT INTO items VALUES (1)", "  commit;"]))
        .await
        .failed(&["cannot run COMMIT"]);
    assert_eq!(db.count("items").await, 0);
}

async fn a_lookup_reads_committed_rows_once_and_cannot_write(db: &Db) {
    #[step(chunk = 2, skip(Planted))]
    fn running_count(#[resource] script: &Script) -> impl Pipeline {
        let log = script.clone();
        let look = async move |id: &i64, lookup: &Lookup| -> Result<(), StageError> {
            assert!(lookup.execute_unprepared("INSERT INTO items VALUES (0)").await.is_err());
            let seen = item::Entity::find().count(lookup).await?;
            Ok(log.call("seen", id * 10 + seen as i64)?)
        };
        read(script.reader(1..=4)).check(look).write(script.writer())
    }
    db.create(&["items"]).await;
    let script = Script::default().bad("write", [2]);
    db.run(&script, running_count()).await.completed();
    assert_eq!(script.calls("seen"), [10, 20, 31, 41]);
}

async fn an_owner_whose_fence_has_moved_commits_nothing(db: &Db) {
    #[step(chunk = 1, retry(Transient))]
    fn overtaken(#[resource] rival: DatabaseConnection) -> impl Pipeline {
        let overtake = async move |id: &i64| {
            let moved = format!("UPDATE BATCH_CHECKPOINT SET FENCE = FENCE + 1 WHERE {id} = 2");
            rival.execute_unprepared(&moved).await.map(drop)
        };
        read(iter(1..=3)).check(overtake).process(to_item).write(insert::<item::Entity>())
    }
    db.create(&["items"]).await;
    run_with(db.launcher().await.provide(db.connection.clone()), overtaken())
        .await
        .failed(&["taken over"]);
    assert_eq!(db.ids("items").await, [1]);
}

on_every_database!(
    a_listener_can_store_a_row_after_a_constraint_error,
    a_steps_key_stays_text_in_its_commit,
    of_two_duplicates_the_later_is_skipped,
    an_orphan_does_not_overwrite_a_later_item_once_its_parent_has_come,
    each_error_has_its_class,
    a_missing_table_is_not_skipped_under_the_widest_rule,
    an_update_that_finds_no_row_is_a_stale_write,
    a_stage_cannot_commit_without_the_checkpoint,
    a_lookup_reads_committed_rows_once_and_cannot_write,
    an_owner_whose_fence_has_moved_commits_nothing
);

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn an_error_that_ends_the_transaction_has_the_chunk_written_again() {
    let db = &Db::sqlite().await;
    db.execute(
        "CREATE TABLE items (id integer UNIQUE ON CONFLICT ROLLBACK); \
         CREATE TABLE audit (id bigint);
         CREATE TRIGGER picky BEFORE INSERT ON items WHEN NEW.id = 5 BEGIN \
         SELECT RAISE(ROLLBACK, 'no'); END",
    )
    .await;
    db.run(&Script::default(), load_ids(&[1, 2, 2, 3, 4, 5, 6, 1, 7])).await.completed();
    assert_eq!(
        (db.ids("items").await, db.ids("audit").await),
        (vec![1, 2, 3, 4, 6, 7], vec![1, 2, 5])
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn orphans_that_were_there_before_are_not_blamed_on_new_rows() {
    let db = &Db::sqlite().await;
    with_deferred_key(db).await;
    db.execute("PRAGMA foreign_keys = OFF; INSERT INTO items VALUES (99)").await;
    db.run(&Script::default(), load_ids(&[4, 5, 6])).await.completed();
    assert_eq!(db.ids("items").await, [4, 6, 99]);
}

async fn a_real_deadlock_costs_one_retry_in_a_new_transaction(db: &Db) {
    #[step(retry(Deadlock))]
    fn locking(#[resource] script: &Script) -> impl Pipeline {
        read(script.reader(1..=2)).write(async |id: &i64, tx: &Tx| {
            let sql = format!(
                "SET LOCAL deadlock_timeout = '400ms'; \
                 UPDATE locks SET hits = hits + 1 WHERE id = {id}"
            );
            tx.execute_unprepared(&sql).await.map(drop)
        })
    }
    db.execute(
        "CREATE TABLE locks (id bigint, hits bigint); INSERT INTO locks VALUES (1, 0), (2, 0)",
    )
    .await;
    let rival = db.connection.begin().await.unwrap();
    rival
        .execute_unprepared(
            "SET LOCAL deadlock_timeout = '1h'; SELECT FROM locks WHERE id = 2 FOR UPDATE",
        )
        .await
        .unwrap();
    let close_the_circle = async {
        while db
            .count(
                "pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'",
            )
            .await
            == 0
        {}
        rival.execute_unprepared("SELECT FROM locks WHERE id = 1 FOR UPDATE").await.unwrap();
        rival.commit().await.unwrap();
    };
    let script = Script::default();
    let (ran, ()) = tokio::join!(db.run(&script, locking()), close_the_circle);
    let counts = ran.completed().counts();
    assert_eq!((counts.retries, counts.rollbacks, script.calls("read")), (1, 1, vec![1, 2]));
    assert_eq!(db.column::<i64>("SELECT hits FROM locks").await, [1, 1]);
}

async fn a_real_serialization_failure_costs_one_retry(db: &Db) {
    #[step(retry(SerializationFailure))]
    fn counting(url: String, #[resource] script: &Script) -> impl Pipeline {
        let mut rival = Some(url);
        read(script.reader(1..=1)).write(async move |id: &i64, tx: &Tx| {
            tx.execute_unprepared(
                "SET TRANSACTION ISOLATION LEVEL SERIALIZABLE; SELECT count(*) FROM side",
            )
            .await?;
            add_row(tx, "items", *id).await?;
            if let Some(url) = rival.take() {
                let skew = "BEGIN ISOLATION LEVEL SERIALIZABLE; \
                     INSERT INTO side SELECT count(*) FROM items; COMMIT";
                Db::at(url).await.execute(skew).await;
            }
            Ok::<_, DbErr>(())
        })
    }
    db.create(&["items", "side"]).await;
    let script = Script::default();
    let counts = db.run(&script, counting(db.url.clone())).await.completed().counts();
    assert_eq!(
        (counts.retries, script.calls("read"), db.ids("items").await),
        (1, vec![1], vec![1])
    );
}

async fn a_conflict_at_commit_is_retried_and_cuts_the_file_back(db: &Db) {
    #[step(retry(SerializationFailure))]
    fn both(output: &Path) -> impl Pipeline {
        read(iter(1..=3)).process(to_item).write(insert::<item::Entity>()).write(to_csv(output))
    }
    db.execute(
        "CREATE TABLE items (id bigint); CREATE SEQUENCE commits;
         CREATE FUNCTION conflict() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
         IF nextval('commits') = 1 THEN RAISE serialization_failure; END IF; RETURN NULL; END $$;
         CREATE CONSTRAINT TRIGGER late AFTER INSERT ON items INITIALLY DEFERRED FOR EACH ROW \
         EXECUTE FUNCTION conflict()",
    )
    .await;
    assert_eq!(
        db.run(&Script::default(), both(&db.path("out.csv"))).await.completed().counts().retries,
        1
    );
    assert_eq!(
        (db.ids("items").await, db.read("out.csv")),
        (vec![1, 2, 3], "id\n1\n2\n3\n".to_owned())
    );
}

async fn lock_and_statement_timeouts_have_their_classes(db: &Db) {
    #[step(retry(LockTimeout, limit = 1), retry(Timeout, limit = 2))]
    fn impatient(setting: String) -> impl Pipeline {
        read(iter([setting])).write(async |setting: &String, tx: &Tx| {
            tx.execute_unprepared(&format!("SET LOCAL {setting} = '20ms'")).await?;
            add_row(tx, "items", 1).await
        })
    }
    db.create(&["items"]).await;
    let rival = db.connection.begin().await.unwrap();
    rival.execute_unprepared("LOCK items").await.unwrap();
    db.run(&Script::default(), impatient("lock_timeout".to_owned()))
        .await
        .failed(&["after 2 attempt"]);
    db.run(&Script::default(), impatient("statement_timeout".to_owned()))
        .await
        .failed(&["after 3 attempt"]);
}

async fn thousands_of_skips_in_one_transaction_leave_no_savepoints_behind(db: &Db) {
    db.execute("CREATE TABLE items (id bigint PRIMARY KEY)").await;
    let ids: Vec<i64> = std::iter::repeat_n(1, 14_000).chain([2]).collect();
    let ran = db.run(&Script::default(), load_quietly(&ids).chunk(20_000)).await.completed();
    assert_eq!((db.ids("items").await, ran.counts().write_skips), (vec![1, 2], 13_999));
}

on_postgres!(
    a_real_deadlock_costs_one_retry_in_a_new_transaction,
    a_real_serialization_failure_costs_one_retry,
    a_conflict_at_commit_is_retried_and_cuts_the_file_back,
    lock_and_statement_timeouts_have_their_classes,
    thousands_of_skips_in_one_transaction_leave_no_savepoints_behind
);

async fn a_listeners_row_falls_with_its_chunk_and_is_stored_once_after_the_restart(db: &Db) {
    // The commit fails at the last moment, after the listener has run.
    db.execute(
        "CREATE TABLE items (id bigint CHECK (id <> 2)); \
         CREATE TABLE allowed (id bigint PRIMARY KEY);
         CREATE TABLE audit (id bigint REFERENCES allowed DEFERRABLE INITIALLY DEFERRED)",
    )
    .await;
    let cause = if db.is_postgres() { "violates foreign key" } else { "FOREIGN KEY constraint" };
    db.run(&Script::default(), load_ids(&[1, 2, 3])).await.failed(&[cause]);
    assert_eq!((db.count("items").await, db.count("audit").await), (0, 0));
    db.execute("INSERT INTO allowed VALUES (2)").await;
    db.run(&Script::default(), load_ids(&[1, 2, 3])).await.completed();
    assert_eq!((db.ids("items").await, db.ids("audit").await), (vec![1, 3], vec![2]));
}

async fn a_deferred_constraint_is_narrowed_down_to_its_item(db: &Db) {
    with_deferred_key(db).await;
    let ran = db.run(&Script::default(), load_ids(&[1, 2, 3, 4, 5, 6]).chunk(3)).await.completed();
    assert_eq!((db.ids("items").await, db.ids("audit").await), (vec![1, 2, 3, 4, 6], vec![5]));
    assert_eq!(db.rejects(&ran).await[0].class, "ForeignKeyViolation");
}

async fn a_deferred_constraint_without_a_rule_fails_its_chunk_and_names_the_record(db: &Db) {
    with_deferred_key(db).await;
    let ran = db
        .run(&Script::default(), load_strictly(&[1, 2, 3, 4, 5, 6]).chunk(3))
        .await
        .failed(&["record 5"]);
    assert_eq!((db.ids("items").await, ran.counts().written), (vec![1, 2, 3], 3));
}

async fn a_service_gets_no_item_that_breaks_a_deferred_constraint(db: &Db) {
    #[step(skip(ForeignKeyViolation))]
    fn both(#[resource] script: Script) -> impl Pipeline {
        let send = move |item: &item::Model| script.call("send", item.id);
        read(iter(4..=6)).process(to_item).write(send).write(insert::<item::Entity>())
    }
    with_deferred_key(db).await;
    let script = Script::default();
    db.run(&script, both()).await.completed();
    assert_eq!((script.calls("send"), db.ids("items").await), (vec![4, 6], vec![4, 6]));
}

async fn rows_that_refer_to_later_ones_survive_the_narrowing(db: &Db) {
    #[step(skip(ConstraintViolation))]
    fn tree() -> impl Pipeline {
        let nodes = [(1, 2), (2, 3), (3, 5), (4, 99), (5, 5), (5, 5)]
            .map(|(id, parent)| node::Model { id, parent: Some(parent) });
        read(iter(nodes)).write(insert::<node::Entity>())
    }
    db.execute("CREATE TABLE nodes (id bigint PRIMARY KEY, parent bigint REFERENCES nodes)").await;
    let ran = db.run(&Script::default(), tree()).await.completed();
    assert_eq!(db.ids("nodes").await, [1, 2, 3, 5]);
    assert_eq!(db.skipped(&ran).await, [(4, Phase::Write), (6, Phase::Write)]);
}

async fn swallowing_an_error_that_ended_the_transaction_fails_the_step(db: &Db) {
    #[step(skip(BadItem))]
    fn careless() -> impl Pipeline {
        read(iter([1, 2, 2, 3])).write(async |id: &i64, tx: &Tx| {
            add_row(tx, "items", *id).await.ok();
            Ok::<_, DbErr>(())
        })
    }
    let conflict = if db.is_postgres() { "" } else { "ON CONFLICT ROLLBACK" };
    db.execute(&format!("CREATE TABLE items (id bigint UNIQUE {conflict})")).await;
    let ran = db
        .run(&Script::default(), careless())
        .await
        .failed(&["has ended the transaction", "items"]);
    assert_eq!((db.count("items").await, ran.counts().written), (0, 0));
}

// MySQL defers no constraint, and checks a foreign key row by row.
on!(
    [sqlite, postgres, pgbouncer],
    a_listeners_row_falls_with_its_chunk_and_is_stored_once_after_the_restart,
    a_deferred_constraint_is_narrowed_down_to_its_item,
    a_deferred_constraint_without_a_rule_fails_its_chunk_and_names_the_record,
    a_service_gets_no_item_that_breaks_a_deferred_constraint,
    rows_that_refer_to_later_ones_survive_the_narrowing,
    swallowing_an_error_that_ended_the_transaction_fails_the_step
);
