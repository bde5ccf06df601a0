//! `job.partition`, and the ready-made partitioners.

use crate::support::*;
use batch::{Partitioner, store::MemoryRepository};

#[step(chunk = 5)]
fn copy_range(range: KeyRange, #[resource] script: &Script) -> impl Pipeline {
    read(table::<item::Entity>().range(&range))
        .process(|item: &item::Model| Ok::<_, Planted>(item.id))
        .process(script.processor())
        .write(async |id: &i64, tx: &Tx| add_row(tx, "copies", *id).await)
}

#[derive(Debug, serde::Deserialize)]
struct Noted {
    id: i64,
    #[allow(dead_code, reason = "it makes the column required")]
    note: String,
}

#[step(chunk = 3, skip(ParseError, limit = limit))]
fn load_slice(input: &Path, slice: Slice, limit: u64) -> impl Pipeline {
    read(csv::<Noted>(input).slice(&slice))
        .process(|row: &Noted| to_item(&row.id))
        .write(insert::<item::Entity>())
}

async fn load_slices(db: &Db, number: i64, input: &Path, grid: usize, limit: u64) -> Ran {
    let body = async |job: &Job| {
        Ok(job
            .partition(csv::<Noted>(input).slices(grid), |slice| load_slice(input, slice, limit))
            .await
            .map(drop)?)
    };
    Ran(db.launcher().await.launch(instance(number), body).await.unwrap())
}

async fn reject_lines(db: &Db) -> Vec<i64> {
    db.column("SELECT LINE_NUMBER FROM BATCH_REJECT ORDER BY 1").await
}

fn values(ids: impl Iterator<Item = i64>) -> String {
    ids.map(|id| format!("({id})")).collect::<Vec<_>>().join(",")
}

async fn only_the_failed_range_runs_again_and_from_its_checkpoint(db: &Db) {
    db.execute(&format!(
        "CREATE TABLE copies (id bigint); CREATE TABLE items (id bigint PRIMARY KEY); \
         INSERT INTO items VALUES {}",
        values(1..=100)
    ))
    .await;
    let body = async |job: &Job| {
        let outcome = job
            .partition(table::<item::Entity>().ranges(item::Column::Id, 4), copy_range)
            .parallel(2)
            .await?;
        Ok(assert_eq!(
            (outcome.written, outcome.parts.len(), outcome.parts[2].commits),
            (100, 4, 5)
        ))
    };
    launch(db, &Script::default().broken("process", 63), body)
        .await
        .failed(&["copy-range:3 failed", "broken item 63"]);
    assert_eq!(db.count("copies").await, 85);
    db.execute(&format!("INSERT INTO items VALUES {}", values(101..=200))).await;
    let script = Script::default();
    launch(db, &script, body).await.completed();
    assert_eq!(
        (script.calls("process"), db.ids("copies").await),
        (Vec::from_iter(61..=75), Vec::from_iter(1..=100))
    );
}

async fn ranges_cover_empty_sparse_skewed_and_null_keys_once_at_any_grid(db: &Db) {
    #[derive(Debug, FromQueryResult)]
    struct Id {
        id: i64,
    }
    #[step]
    fn scan(range: KeyRange, #[resource] script: Script) -> impl Pipeline {
        read(
            sql::<Id>("SELECT * FROM mixed WHERE id > :low")
                .bind("low", 0_i64)
                .key("id")
                .range(&range),
        )
        .write(move |row: &Id| script.call("seen", row.id))
    }
    db.execute("CREATE TABLE mixed (id bigint, sparse bigint, skewed varchar(9), day date)").await;
    let launcher = db.launcher().await;
    for (number, (rows, column, grid, parts)) in (1..).zip([
        (0, "id", 3, 0),
        (12, "sparse", 4, 4),
        (12, "sparse", 50, 12),
        (12, "skewed", 4, 3),
        (12, "day", 1, 1),
        (12, "day", 5, 5),
    ]) {
        db.execute("DELETE FROM mixed").await;
        for id in 1..=rows {
            let skewed = match id {
                1 => "NULL",
                12 => "'z''s'",
                _ => "'a'",
            };
            db.execute(&format!(
                "INSERT INTO mixed VALUES ({id}, {}, {skewed}, '2026-03-{id:02}')",
                (-30_i64).pow(id as u32)
            ))
            .await;
        }
        let script = Script::default();
        let body = async |job: &Job| {
            Ok(assert_eq!(
                job.partition(sql::<Id>("SELECT * FROM mixed").ranges(column, grid), scan)
                    .await?
                    .parts
                    .len(),
                parts
            ))
        };
        Ran(launcher.clone().provide(script.clone()).launch(instance(number), body).await.unwrap())
            .completed();
        let mut seen = script.calls("seen");
        seen.sort_unstable();
        assert_eq!(seen, Vec::from_iter(1..=rows), "{column} {grid}");
    }
}

on_every_database!(
    only_the_failed_range_runs_again_and_from_its_checkpoint,
    ranges_cover_empty_sparse_skewed_and_null_keys_once_at_any_grid
);

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn keys_that_could_not_be_found_are_looked_for_again() {
    let db = &Db::sqlite().await;
    struct Flaky(Script);
    impl Partitioner for Flaky {
        type Key = i64;

        async fn keys(self, _: &Context<'_>) -> Result<Vec<i64>, BoxError> {
            Ok(self.0.call("keys", 0).map(|()| vec![1, 2, 3])?)
        }
    }
    db.create(&["items"]).await;
    let script = Script::default().fail("keys", [0], Planted::Broken, 1);
    let body = async |job: &Job| {
        Ok(assert_eq!(job.partition(Flaky(script.clone()), |last| load(last, 0)).await?.written, 6))
    };
    launch(db, &script, body).await.failed(&["load:partitions failed"]);
    launch(db, &script, body).await.completed();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn each_partition_has_its_own_limit_and_a_failure_can_be_an_outcome() {
    let db = &Db::sqlite().await;
    db.create(&["items"]).await;
    let body = async |job: &Job| {
        assert_eq!(
            job.partition([2, 3], |last| load(last, 1).key(format!("to-{last}"))).await?.skipped(),
            2
        );
        let again = job.attempt(job.partition([4, 1], |last| load(last, 1)).key("again")).await?;
        Ok(assert_eq!(again.unwrap_err().step.unwrap(), "load:again/1"))
    };
    let ran = launch(db, &Script::default().bad("process", [2, 4]), body).await.completed();
    assert_eq!(
        (ran.0.step("load:to-3").unwrap().counts().written, db.ids("items").await),
        (2, vec![1, 1, 1, 3])
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn files_are_frozen_and_two_partitions_cannot_share_an_output() {
    let db = &Db::sqlite().await;
    #[step]
    fn copy(input: PathBuf, output: PathBuf) -> impl Pipeline {
        read(lines(input)).write(to_lines(output))
    }
    ["a", "b"].iter().for_each(|name| _ = db.file(&format!("{name}.in"), name));
    let launcher = db.launcher().await;
    let run = async |is_shared: bool| {
        let make = |input: PathBuf| {
            copy(
                input.clone(),
                if is_shared { db.path("a.out") } else { input.with_extension("out") },
            )
        };
        Ran(launcher
            .launch(Launch::new("test"), async |job| {
                Ok(job.partition(files(db.path("*.in")), make).parallel(1).await.map(drop)?)
            })
            .await
            .unwrap())
    };
    for _ in 0..2 {
        run(true).await.failed(&["copy:2 failed: copy:1 writes", "a.out too"]);
    }
    let by_name = async |job: &Job| {
        Ok(job
            .partition(files(db.path("b.in")), |input| copy(input, db.path("other")))
            .await
            .map(drop)?)
    };
    Ran(launcher.launch(instance(2), by_name).await.unwrap()).refused(&["loaded twice"]);
    db.file("c.in", "c");
    run(false).await.completed();
    assert_eq!(
        (db.read("a.out"), db.read("b.out"), db.path("c.out").exists()),
        ("a\n".to_owned(), "b\n".to_owned(), false)
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn slices_of_any_file_have_each_record_once_and_true_lines() {
    let db = &Db::sqlite().await;
    for seed in 0..12 {
        let (mut random, own) = (fastrand::Rng::with_seed(seed), db.another().await);
        let end = *random.choice(&["\n", "\r\n"]).unwrap();
        let (mut text, mut good, mut bad) = (
            format!("{}Report{end}id;note{end}", if seed % 3 == 0 { "\u{feff}" } else { "" }),
            Vec::new(),
            Vec::new(),
        );
        for id in 1..=random.i64(0..60) {
            let is_bad = id > 1 && random.u8(..8) == 0;
            if is_bad {
                bad.push(text.matches('\n').count() as i64 + 1)
            } else {
                good.push(id)
            }
            let note =
                *random.choice(&["plain", "\"one\n77,two\n\nthree\"", "\"\"\"\n\"\"\""]).unwrap();
            text += &format!(
                "{}{id};{note}{}",
                if is_bad { "x" } else { "" },
                end.repeat(random.usize(1..3))
            );
        }
        own.create(&["items"]).await;
        let grid = *random.choice(&[1, 2, 5, 100]).unwrap();
        let ran =
            load_slices(&own, 1, &own.file("in.csv", text.trim_end()), grid, 99).await.completed();
        assert!((grid.min(good.len()) / 2..=grid).contains(&(ran.0.steps.len() - 1)), "{seed}");
        assert_eq!((own.ids("items").await, reject_lines(&own).await), (good, bad), "{seed}");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_repair_that_shifts_later_slices_works_and_one_that_shifts_lines_is_refused() {
    let db = &Db::sqlite().await;
    let text = |repair: &str| {
        (1..=40).fold("id,note\n".to_owned(), |text, id| {
            text + &if id % 16 == 0 {
                repair.replace('#', &id.to_string())
            } else {
                format!("{id},\n")
            }
        })
    };
    db.create(&["items"]).await;
    let input = db.file("in.csv", text("?,\n"));
    load_slices(db, 1, &input, 4, 0).await.failed(&["in.csv:"]);
    load_slices(db, 2, &db.file("twin.csv", text("")), 7, 9).await.refused(&["loaded twice"]);
    db.file("in.csv", text(""));
    load_slices(db, 1, &input, 4, 0).await.refused(&["leave a line empty"]);
    db.file("in.csv", text("#,now much longer\n"));
    load_slices(db, 1, &input, 4, 0).await.completed();
    assert_eq!(db.ids("items").await, Vec::from_iter(1..=40));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn slices_that_were_cut_in_another_encoding_lose_no_record() {
    let db = &Db::sqlite().await;
    let rows = (1..=40)
        .flat_map(|id: u8| [format!("{id},").into_bytes(), vec![0xe9; 30], vec![b'\n']].concat());
    let input = &db.file("in.csv", b"id,note\n".iter().copied().chain(rows).collect::<Vec<_>>());
    db.create(&["items"]).await;
    let run = async |assignments: &[&str]| {
        let body = async |job: &Job| {
            Ok(job
                .partition(csv::<Noted>(input).slices(4), |slice| load_slice(input, slice, 0))
                .await
                .map(drop)?)
        };
        Ran(db
            .launcher()
            .await
            .settings(settings(assignments))
            .launch(Launch::new("test"), body)
            .await
            .unwrap())
    };
    run(&[]).await.failed(&["not UTF-8"]);
    run(&["load-slice.quote='"]).await.refused(&["another quote"]);
    run(&["load-slice.encoding=windows-1252"]).await.completed();
    assert_eq!(db.ids("items").await, Vec::from_iter(1..=40));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn partitions_that_have_begun_get_neither_other_keys_nor_other_names() {
    let db = &Db::sqlite().await;
    db.create(&["items"]).await;
    let launcher = db.launcher().await.provide(Script::default().broken("process", 2));
    let run = async |launch, label: &str| {
        launcher
            .launch(launch, async |job| {
                Ok(job
                    .partition([1, 2], |last| load(last, 0).key(format!("{label}{last}")))
                    .await
                    .map(drop)?)
            })
            .await
    };
    Ran(run(Launch::new("test"), "a").await.unwrap()).failed(&["broken"]);
    Ran(run(Launch::new("test"), "b").await.unwrap()).refused(&["its work would be repeated"]);
    let redo = batch::store::Override {
        action: batch::store::Action::Redo("load:partitions".to_owned()),
        user: String::new(),
        reason: None,
    };
    assert!(
        run(Launch { overrides: vec![redo], ..Launch::new("test") }, "a")
            .await
            .unwrap_err()
            .to_string()
            .contains("have begun")
    );
    assert_eq!(db.ids("items").await, [1]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_stop_ends_every_partition_and_starts_no_other() {
    let db = &Db::sqlite().await;
    #[step(chunk = 1)]
    fn stopping(first: i64, #[resource] stopper: batch::Stopper) -> impl Pipeline {
        let stop = async move |id: &i64| {
            // The first partition must not end before the stop, or a third could start in time.
            while *id == 3 && !stopper.is_stopped() {
                tokio::time::sleep(std::time::Duration::from_millis(1)).await;
            }
            to_item(id).inspect(|_| {
                if *id == 13 {
                    stopper.stop()
                }
            })
        };
        read(iter(first..first + 10).replayable()).process(stop).write(insert::<item::Entity>())
    }
    db.create(&["items"]).await;
    let body = async |job: &Job| {
        Ok(job.partition((0..9).map(|tens| tens * 10), stopping).parallel(2).await.map(drop)?)
    };
    let launcher = db.launcher().await;
    let report = launcher
        .clone()
        .provide(launcher.stopper())
        .launch(Launch::new("test"), body)
        .await
        .unwrap();
    assert!(
        report.execution.status == Status::Stopped
            && report.steps.iter().all(|step| !step.status.is_running())
    );
    assert_eq!(report.steps.iter().filter(|step| step.partition_of.is_some()).count(), 2);
    let unconnected = Launcher::new(MemoryRepository::default()).stopper();
    unconnected.stop();
    Ran(db.launcher().await.provide(unconnected).launch(Launch::new("test"), body).await.unwrap())
        .completed();
    assert_eq!(db.ids("items").await, Vec::from_iter(0..90));
}

async fn partitions_that_outnumber_the_connections_wait(db: &Db) {
    let role = format!("few_{}", db.url.rsplit('/').next().unwrap());
    db.execute(&format!(
        "CREATE ROLE {role} LOGIN CONNECTION LIMIT 7; GRANT ALL ON SCHEMA public TO {role};
         CREATE TABLE copies (id bigint); \
         CREATE TABLE items AS SELECT generate_series(1, 60)::bigint id; \
         GRANT ALL ON copies, items TO {role}"
    ))
    .await;
    let repository =
        SqlRepository::open(&db.url.replace("postgres@", &format!("{role}@")), "BATCH_")
            .await
            .unwrap();
    let body = async |job: &Job| {
        Ok(job
            .partition(table::<item::Entity>().ranges("id", 30), copy_range)
            .parallel(30)
            .await
            .map(drop)?)
    };
    Ran(Launcher::new(repository)
        .provide(Script::default())
        .launch(Launch::new("test"), body)
        .await
        .unwrap())
    .completed();
    assert_eq!(db.ids("copies").await, Vec::from_iter(1..=60));
}

on_postgres!(partitions_that_outnumber_the_connections_wait);
