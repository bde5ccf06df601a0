//! Resuming: where it starts, and when it is refused.

use crate::support::*;
use batch::SqlDatabase;

#[step(chunk = 5, skip(ParseError, limit = 0))]
fn load_file(input: &Path) -> impl Pipeline {
    read(csv::<item::Model>(input)).write(insert::<item::Entity>())
}

const SEVENTH_IS_BAD: &str = "id\n1\n2\n3\n4\n5\n6\nx\n8\n9\n10\n";

async fn launch(db: &Db, name: &str, input: &Path) -> Ran {
    let mut launch = Launch::new("test");
    let (type_name, value) = ("String".to_owned(), name.into());
    launch.parameters.push(batch::store::Parameter {
        name: "name".to_owned(),
        type_name,
        value,
        identifying: true,
        rehearses: false,
    });
    Ran(db
        .launcher()
        .await
        .launch(launch, async |job| Ok(job.run(load_file(input)).await.map(drop)?))
        .await
        .unwrap())
}

async fn restart_resumes_after_the_last_committed_chunk(db: &Db) {
    db.create(&["items"]).await;
    db.run(&Script::default().broken("write", 7), load(10, 0).chunk(5))
        .await
        .failed(&["broken item 7"]);
    assert_eq!(db.ids("items").await, [1, 2, 3, 4, 5]);
    let script = Script::default();
    let ran = db.run(&script, load(10, 0).chunk(5)).await.completed();
    assert_eq!(
        (script.calls("read"), db.count("items").await, ran.counts().written),
        (vec![6, 7, 8, 9, 10], 10, 10)
    );
    let shares = db
        .column::<i64>("SELECT WRITE_COUNT FROM BATCH_STEP_EXECUTION ORDER BY STEP_EXECUTION_ID")
        .await;
    assert_eq!(shares, [5, 5]);
}

async fn skips_and_their_limit_span_the_instance(db: &Db) {
    db.create(&["items"]).await;
    let script = || Script::default().bad("process", 1..=19);
    db.run(&script().broken("write", 25), load(30, 19).chunk(5)).await.failed(&["broken"]);
    db.run(&script().bad("process", [26]), load(30, 19).chunk(5)).await.failed(&["more than 19"]);
    let ran = db.run(&script(), load(30, 19).chunk(5)).await.completed();
    assert_eq!((ran.counts().skipped(), db.rejects(&ran).await.len()), (19, 19));
}

async fn a_change_in_the_committed_part_is_refused_and_a_later_repair_is_not(db: &Db) {
    db.create(&["items"]).await;
    let run = async |content: &str| {
        db.run(&Script::default(), load_file(&db.file("in.csv", content))).await
    };
    run(SEVENTH_IS_BAD).await.failed(&["in.csv:8: column `id`"]);
    let repaired = SEVENTH_IS_BAD.replace('x', "7");
    run(&repaired.replace("\n2\n", "\n")).await.refused(&["in.csv has changed"]);
    run(&repaired.replace("\n2\n", "\n0\n")).await.refused(&["in.csv has changed"]);
    run("").await.refused(&["in.csv has changed"]);
    run(&repaired).await.completed();
    assert_eq!(db.ids("items").await, (1..=10).collect::<Vec<_>>());
}

async fn a_last_line_that_has_grown_is_refused(db: &Db) {
    #[step(chunk = 2)]
    fn until_the_end(input: &Path, #[resource] script: Script) -> impl Pipeline {
        read(FailsAtItsEnd(csv::<item::Model>(input), script)).write(insert::<item::Entity>())
    }

    struct FailsAtItsEnd<R>(R, Script);

    impl<R: batch::Reader<Error: Into<BoxError>>> batch::Reader for FailsAtItsEnd<R> {
        type Item = R::Item;
        type Error = BoxError;

        fn name(&self) -> String {
            self.0.name()
        }

        async fn open(
            &mut self,
            from: Option<&Position>,
            context: &Context<'_>,
        ) -> Result<(), BoxError> {
            self.0.open(from, context).await
        }

        async fn read(
            &mut self,
            record: &mut batch::Record<'_>,
        ) -> Option<Result<R::Item, BoxError>> {
            let next = self.0.read(record).await.map(|result| result.map_err(Into::into));
            next.or_else(|| self.1.call("end", 0).err().map(|error| Err(error.into())))
        }

        fn position(&mut self) -> Result<Position, BoxError> {
            self.0.position()
        }
    }

    db.create(&["items"]).await;
    db.run(&Script::default().broken("end", 0), until_the_end(&db.file("in.csv", "id\n1\n2")))
        .await
        .failed(&["broken item 0"]);
    db.run(&Script::default(), until_the_end(&db.file("in.csv", "id\n1\n23\n")))
        .await
        .refused(&["made longer"]);
    db.run(&Script::default(), until_the_end(&db.file("in.csv", "id\n1\n2\n3\n")))
        .await
        .completed();
    assert_eq!(db.ids("items").await, [1, 2, 3]);
}

async fn the_same_file_under_another_name_is_not_loaded_twice(db: &Db) {
    db.create(&["items"]).await;
    let first =
        launch(db, "a", &db.file("a.csv", SEVENTH_IS_BAD)).await.failed(&["a.csv:8: column `id`"]);
    let copy = db.file("b.csv", SEVENTH_IS_BAD.replace('x', "7"));
    let refused = launch(db, "b", &copy).await.refused(&["b.csv starts with the 5 records"]);
    assert_eq!(
        refused.remedy(),
        Remedy::Overlap {
            execution: first.0.execution.id,
            is_unfinished: true,
            is_identical: true
        }
    );
    launch(db, "c", &db.file("c.csv", "id\n11\n")).await.completed();
    db.launcher().await.abandon(&first.0.execution.instance, "ann", None).await.unwrap();
    db.execute("DELETE FROM items WHERE id < 11").await;
    launch(db, "b", &copy).await.completed();
    assert_eq!(db.ids("items").await, (1..=11).collect::<Vec<_>>());
}

async fn other_arguments_are_refused_once_work_is_committed(db: &Db) {
    db.create(&["items"]).await;
    db.run(&Script::default().broken("read", 1), load(9, 0).chunk(2)).await.failed(&["broken"]);
    db.run(&Script::default().broken("read", 3), load(4, 0).chunk(2)).await.failed(&["broken"]);
    for _ in 0..2 {
        db.run(&Script::default(), load(5, 0).chunk(2))
            .await
            .refused(&[r#"with {"last":4"#, r#"given {"last":5"#]);
    }
    db.run(&Script::default(), load(4, 0).chunk(3)).await.completed();
    assert_eq!(db.ids("items").await, [1, 2, 3, 4]);
}

async fn an_iterator_resumes_only_if_it_is_declared_replayable(db: &Db) {
    #[step(chunk = 2)]
    fn from_iterator(#[resource] script: &Script) -> impl Pipeline {
        let numbers = iter(1..=5);
        read(if script.call("replayable", 0).is_ok() { numbers.replayable() } else { numbers })
            .write(script.writer())
    }
    db.create(&["items"]).await;
    db.run(&Script::default().broken("write", 3), from_iterator()).await.failed(&["broken item 3"]);
    db.run(&Script::default().broken("replayable", 0), from_iterator())
        .await
        .refused(&[".replayable()"]);
    db.run(&Script::default(), from_iterator()).await.completed();
    assert_eq!(db.ids("items").await, [1, 2, 3, 4, 5]);
}

async fn a_repository_that_lags_behind_the_data_doubles_no_row(db: &Db) {
    db.create(&["items"]).await;
    let history = Db::sqlite().await;
    let run = async |script: Script| {
        let data = SqlDatabase::open(&db.url, "BATCH_").await.unwrap();
        run_with(history.launcher().await.database(data).provide(script), load(10, 0).chunk(2))
            .await
    };
    run(Script::default().broken("write", 7)).await.failed(&["broken item 7"]);
    // As a kill between the two commits leaves it.
    history
        .execute(
            "DELETE FROM BATCH_STEP_EXECUTION_CONTEXT; DELETE FROM BATCH_STEP_EXECUTION; \
         UPDATE BATCH_JOB_EXECUTION SET STATUS = 'STARTED'",
        )
        .await;
    assert_eq!(run(Script::default()).await.completed().counts().written, 10);
    assert_eq!(db.ids("items").await, (1..=10).collect::<Vec<_>>());
}

async fn a_new_repository_does_not_find_an_old_ones_checkpoint(db: &Db) {
    db.create(&["items"]).await;
    for script in [Script::default().broken("write", 3), Script::default()] {
        let (history, data) =
            (Db::sqlite().await, SqlDatabase::open(&db.url, "BATCH_").await.unwrap());
        let ran = run_with(
            history.launcher().await.database(data).provide(script.clone()),
            load(4, 0).chunk(2),
        )
        .await;
        assert_eq!((ran.0.execution.instance.id, script.calls("read")[0]), (1, 1));
    }
}

async fn resuming_into_another_database_is_refused(db: &Db) {
    let (history, other) = (Db::sqlite().await, Db::sqlite().await);
    let run = async |data: &Db, script: Script| {
        data.execute("CREATE TABLE IF NOT EXISTS items (id bigint)").await;
        let data = SqlDatabase::open(&data.url, "BATCH_").await.unwrap();
        run_with(history.launcher().await.database(data).provide(script), load(4, 0).chunk(2)).await
    };
    run(db, Script::default().broken("write", 3)).await.failed(&["broken item 3"]);
    run(&other, Script::default()).await.refused(&["not in this database"]);
    run(&other, Script::default()).await.refused(&["not in this database"]);
    run(db, Script::default()).await.completed();
    assert_eq!((db.count("items").await, other.count("items").await), (4, 0));
}

async fn tables_of_spring_batch_or_of_a_newer_version_are_left_alone(db: &Db) {
    db.execute("CREATE TABLE BATCH_JOB_INSTANCE (JOB_INSTANCE_ID bigint)").await;
    let message = SqlRepository::open(&db.url, "BATCH_").await.err().unwrap().to_string();
    assert!(message.contains("Spring Batch") && message.contains("--table-prefix"), "{message}");
    assert!(db.connection.execute_unprepared("SELECT 1 FROM BATCH_JOB_EXECUTION").await.is_err());
    SqlRepository::open(&db.url, "OURS_").await.unwrap();
    db.execute("UPDATE OURS_SCHEMA SET VERSION = 99").await;
    let message = SqlRepository::open(&db.url, "OURS_").await.err().unwrap().to_string();
    assert!(message.contains("version 99"), "{message}");
    assert_eq!(db.count("OURS_SCHEMA WHERE VERSION <> 99").await, 0);
}

async fn a_launch_among_a_hundred_thousand_old_executions_reads_none_of_them(db: &Db) {
    db.create(&["items"]).await;
    let launcher = db.launcher().await;
    // Their contexts do not parse, so touching one fails the launch.
    db.execute(
        "INSERT INTO BATCH_JOB_INSTANCE (JOB_NAME, JOB_KEY, INSTANCE_UUID, IDENTITY_KEY, \
         GENERATION, ENDING)
         WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n \
         WHERE i < 1000), keyed (i) AS (SELECT a.i * 100 + b.i FROM n a, n b WHERE b.i <= 100)
         SELECT 'test', i, i, i, 0, 'COMPLETED' FROM keyed;
         INSERT INTO BATCH_JOB_EXECUTION (JOB_INSTANCE_ID, CREATE_TIME, START_TIME, LAST_UPDATED, \
         STATUS, EXIT_CODE, PROCESS)
         SELECT JOB_INSTANCE_ID, CURRENT_TIMESTAMP, CURRENT_TIMESTAMP, CURRENT_TIMESTAMP, \
         'COMPLETED', 'COMPLETED', '' FROM BATCH_JOB_INSTANCE;
         INSERT INTO BATCH_JOB_EXECUTION_CONTEXT SELECT JOB_EXECUTION_ID, '', '' \
         FROM BATCH_JOB_EXECUTION",
    )
    .await;
    assert_eq!(
        run_with(launcher.provide(Script::default()), load(2, 0))
            .await
            .completed()
            .counts()
            .written,
        2
    );
    assert_eq!(db.count("BATCH_JOB_EXECUTION").await, 100_001);
}

on_every_database!(
    restart_resumes_after_the_last_committed_chunk,
    skips_and_their_limit_span_the_instance,
    a_change_in_the_committed_part_is_refused_and_a_later_repair_is_not,
    a_last_line_that_has_grown_is_refused,
    the_same_file_under_another_name_is_not_loaded_twice,
    other_arguments_are_refused_once_work_is_committed,
    an_iterator_resumes_only_if_it_is_declared_replayable,
    a_repository_that_lags_behind_the_data_doubles_no_row,
    a_new_repository_does_not_find_an_old_ones_checkpoint,
    resuming_into_another_database_is_refused,
    tables_of_spring_batch_or_of_a_newer_version_are_left_alone,
    a_launch_among_a_hundred_thousand_old_executions_reads_none_of_them
);
