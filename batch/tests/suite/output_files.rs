//! Files are written exactly once, and get their name only when they are whole.

use crate::support::*;
use batch::{FileWriter, Format, Place, WriteError};

struct WithFooter(Script);

impl Format<i64> for WithFooter {
    fn encode(&mut self, ids: &[i64], _: Place, out: &mut Vec<u8>) -> Result<(), WriteError> {
        for id in ids {
            out.extend(format!("{id},").bytes());
            self.0.call("encode", *id).map_err(|error| WriteError(error.into()))?;
        }
        Ok(())
    }

    fn end(&mut self, _: Place, out: &mut Vec<u8>) -> Result<(), WriteError> {
        out.extend(b"end");
        self.0.call("footer", 0).map_err(|error| WriteError(error.into()))
    }
}

/// Fails right after the writer before it has flushed, synced or been renamed.
struct Saboteur(Script);

impl batch::Writer<i64> for Saboteur {
    type Error = Planted;
    const DESTINATION: batch::Destination = batch::Destination::File;

    async fn write(&mut self, ids: &[i64], _: &Context<'_>) -> Result<(), Planted> {
        self.0.call("last", ids[0])
    }

    async fn open(&mut self, _: Option<&Position>, _: &Context<'_>) -> Result<(), BoxError> {
        Ok(())
    }

    fn mark(&self) -> u64 {
        0
    }

    fn rewind(&mut self, _: u64) -> Result<(), BoxError> {
        Ok(())
    }

    fn flush(&mut self) -> Result<Position, BoxError> {
        self.0.call("flush", self.0.calls("last").last().copied().unwrap_or(0))?;
        Ok(Position::default())
    }

    fn sync(&mut self) -> Result<(), BoxError> {
        Ok(self.0.call("sync", 0)?)
    }

    fn publish(&mut self) -> Result<(), BoxError> {
        Ok(self.0.call("renamed", 0)?)
    }
}

#[step(chunk = 2, skip(Planted::Bad(..)))]
fn export(output: &Path, #[resource] script: &Script) -> impl Pipeline {
    let step =
        read(script.reader(1..=5)).write(FileWriter::new(output, WithFooter(script.clone())));
    step.write(Saboteur(script.clone())).write(|_: &[i64]| Ok::<_, Planted>(()))
}

#[tasklet]
fn afterwards(#[resource] script: &Script) -> Result<(), Planted> {
    script.call("afterwards", 0)
}

async fn run(db: &Db, script: &Script) -> Ran {
    let body = async |job: &Job| {
        job.run(export(&db.path("out"))).await?;
        Ok(job.run(afterwards()).await?)
    };
    launch(db, script, body).await
}

async fn a_failure_at_any_station_ends_in_the_same_bytes(db: &Db) {
    for (stage, id, is_read_again) in [
        ("read", 1, true),
        ("encode", 4, true),
        ("flush", 3, true),
        ("sync", 0, true),
        ("footer", 0, false),
        ("renamed", 0, false),
    ] {
        let db = &db.another().await;
        let script = Script::default().broken(stage, id);
        run(db, &script).await.failed(&["broken item"]);
        assert_eq!(
            (script.calls("afterwards").len(), db.path("out").exists()),
            (0, stage == "renamed"),
            "{stage}"
        );
        let script = Script::default();
        assert_eq!(run(db, &script).await.completed().counts().written, 5);
        assert_eq!(
            (db.read("out"), !script.calls("read").is_empty()),
            ("1,2,3,4,5,end".to_owned(), is_read_again),
            "{stage}"
        );
        assert!(!db.path("out.part").exists());
    }
}

async fn an_output_that_was_collected_after_a_crash_is_not_missed_or_written_again(db: &Db) {
    for moment in 0.. {
        let (db, injector) = (&db.another().await, batch::__private::CrashInjector::at(moment));
        let launcher = db.launcher().await.provide(Script::default());
        let body = async |job: &Job| Ok(job.run(export(&db.path("out"))).await.map(drop)?);
        launcher
            .clone()
            .crash_injector(injector.clone())
            .launch(Launch::new("test"), body)
            .await
            .ok();
        if !injector.has_fired() {
            break;
        }
        let is_collected = std::fs::rename(db.path("out"), db.path("collected")).is_ok();
        Ran(launcher.launch(Launch::new("test"), body).await.unwrap()).completed();
        assert_eq!(db.path("out").exists(), !is_collected, "moment {moment}");
        assert_eq!(db.read(if is_collected { "collected" } else { "out" }), "1,2,3,4,5,end");
    }
}

async fn a_rename_that_fails_is_done_by_the_restart(db: &Db) {
    #[step]
    fn blocked(output: PathBuf, #[resource] script: &Script) -> impl Pipeline {
        let folder = output.clone();
        read(script.reader(1..=1))
            .check(move |_: &i64| std::fs::create_dir(&folder))
            .write(to_json_lines(output))
    }
    db.run(&Script::default(), blocked(db.path("out")))
        .await
        .failed(&["cannot give the output the name"]);
    std::fs::remove_dir(db.path("out")).unwrap();
    db.run(&Script::default(), blocked(db.path("out"))).await.completed();
    assert_eq!(db.read("out"), "1\n");
}

async fn bytes_beyond_the_checkpoint_are_cut_off(db: &Db) {
    run(db, &Script::default().broken("read", 3)).await.failed(&["broken item 3"]);
    db.file("out.part", db.read("out.part") + "3,4,and half of");
    run(db, &Script::default()).await.completed();
    assert_eq!(db.read("out"), "1,2,3,4,5,end");
}

async fn a_part_that_is_short_changed_or_missing_is_refused(db: &Db) {
    db.file("out", "yesterday's");
    run(db, &Script::default().broken("read", 3)).await.failed(&["broken item 3"]);
    for content in ["1,", "7,2,"] {
        db.file("out.part", content);
        run(db, &Script::default()).await.refused(&["out.part"]);
    }
    std::fs::remove_file(db.path("out.part")).unwrap();
    run(db, &Script::default()).await.refused(&["out.part is missing"]);
    assert_eq!(db.read("out"), "yesterday's");
}

async fn a_part_that_another_process_holds_is_not_taken_over(db: &Db) {
    let held = batch::__private::storage::open_locked(&db.file("out.part", "theirs")).unwrap();
    run(db, &Script::default()).await.refused(&["another process is writing"]);
    assert_eq!(db.read("out.part"), "theirs");
    drop(held);
    run(db, &Script::default()).await.completed();
}

async fn a_skipped_item_leaves_no_bytes(db: &Db) {
    run(db, &Script::default().bad("encode", [1, 4])).await.completed();
    assert_eq!(db.read("out"), "2,3,5,end");
}

on_every_database!(
    a_failure_at_any_station_ends_in_the_same_bytes,
    an_output_that_was_collected_after_a_crash_is_not_missed_or_written_again,
    a_rename_that_fails_is_done_by_the_restart,
    bytes_beyond_the_checkpoint_are_cut_off,
    a_part_that_is_short_changed_or_missing_is_refused,
    a_part_that_another_process_holds_is_not_taken_over,
    a_skipped_item_leaves_no_bytes
);

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn chunks_that_wait_for_one_commit_are_saved_when_a_later_one_fails() {
    let db = &Db::sqlite().await;
    #[step(chunk = 2, skip(Planted::Bad(..)))]
    fn lines(output: &Path, #[resource] script: &Script) -> impl Pipeline {
        read(script.reader(1..=6)).process(script.processor()).write(to_json_lines(output))
    }
    let ran = db
        .run(&Script::default().bad("process", [2]).broken("process", 6), lines(&db.path("out")))
        .await
        .failed(&["broken item 6"]);
    assert_eq!(db.skipped(&ran).await, [(2, Phase::Process)]);
    let script = Script::default();
    db.run(&script, lines(&db.path("out"))).await.completed();
    assert_eq!((script.calls("read"), db.read("out")), (vec![5, 6], "1\n3\n4\n5\n6\n".to_owned()));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_named_header_is_written_even_without_items() {
    let db = &Db::sqlite().await;
    #[step]
    fn nothing(output: &Path) -> impl Pipeline {
        read(iter(Vec::<(i32, i32)>::new())).write(to_csv(output).separator(';').header(["a", "b"]))
    }
    db.run(&Script::default(), nothing(&db.path("out"))).await.completed();
    assert_eq!(db.read("out"), "a;b\n");
}

async fn a_commit_that_fails_takes_its_lines_out_of_the_file(db: &Db) {
    #[step(skip(ForeignKeyViolation))]
    fn both(output: &Path) -> impl Pipeline {
        read(iter(1..=3)).process(to_item).write(to_csv(output)).write(insert::<item::Entity>())
    }
    db.execute(
        "CREATE TABLE allowed (id bigint PRIMARY KEY); INSERT INTO allowed VALUES (2), (3);
         CREATE TABLE items (id bigint REFERENCES allowed DEFERRABLE INITIALLY DEFERRED)",
    )
    .await;
    db.run(&Script::default(), both(&db.path("out"))).await.completed();
    assert_eq!((db.ids("items").await, db.read("out")), (vec![2, 3], "id\n2\n3\n".to_owned()));
}

// MySQL defers no constraint.
on!([sqlite, postgres, pgbouncer], a_commit_that_fails_takes_its_lines_out_of_the_file);

#[cfg(unix)]
#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn what_replaces_a_private_file_is_private_too() {
    let db = &Db::sqlite().await;
    use std::os::unix::fs::PermissionsExt;
    #[derive(Debug, serde::Serialize, serde::Deserialize)]
    struct Row {
        id: i64,
    }
    for name in ["out-00001.jsonl", "out.parquet"] {
        std::fs::set_permissions(db.file(name, ""), std::fs::Permissions::from_mode(0o400))
            .unwrap();
    }
    let script = Script::default().broken("process", 4);
    let rows = read(iter(1..=4))
        .process(script.processor())
        .process(|&id: &i64| Ok::<_, Planted>(Row { id }));
    let both = rows
        .write(to_json_lines(db.path("out.jsonl")).roll_after(1))
        .write(to_parquet(db.path("out.parquet")));
    db.run(&script, lenient(both)).await.failed(&["broken"]);
    let files = std::fs::read_dir(db.path(""))
        .unwrap()
        .map(Result::unwrap)
        .filter(|file| file.file_name().to_string_lossy().starts_with("out"));
    let modes: Vec<_> = files
        .map(|file| (file.file_name(), file.metadata().unwrap().permissions().mode() & 0o077))
        .collect();
    assert!(modes.len() >= 5 && modes.iter().all(|(_, mode)| *mode == 0), "{modes:?}");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_writer_that_is_switched_on_or_off_half_way_is_refused() {
    let db = &Db::sqlite().await;
    for (was_on, cause) in
        [(true, "is now switched off"), (false, "out.txt would lack the records")]
    {
        let db = &db.another().await;
        let run = async |is_on, script: Script| {
            let pipeline = read(iter(1..=4).replayable()).process(script.processor());
            db.run(&script, lenient(pipeline.write(to_lines(db.path("out.txt")).when(is_on)))).await
        };
        run(was_on, Script::default().broken("process", 3)).await.failed(&["broken item 3"]);
        run(!was_on, Script::default()).await.refused(&[cause]);
    }
}

/// The text of a gzip file, which must be one member and nothing else.
fn only_member(path: PathBuf) -> String {
    let bytes = std::fs::read(path).unwrap();
    let mut member = flate2::bufread::GzDecoder::new(&bytes[..]);
    let text = std::io::read_to_string(&mut member).unwrap();
    assert_eq!(member.into_inner().len(), 0);
    text
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_gzip_file_is_one_member_through_a_restart_a_roll_and_an_append() {
    let db = Db::sqlite().await;
    let step = |bad: i64| {
        let check = move |id: &i64| {
            if *id == bad { Err(std::io::Error::other("unplugged")) } else { Ok(*id) }
        };
        let (rolled, appended) =
            (to_lines(db.path("rolled.gz")).roll_after(5), to_lines(db.path("all.gz")).append());
        lenient(read(iter(1..=9).replayable()).process(check).write(rolled).write(appended))
    };
    write_all(vec![0], to_lines(db.path("all.gz"))).await.all();
    db.run(&Script::default(), step(8)).await.failed(&["unplugged"]);
    db.run(&Script::default(), step(0)).await.completed();
    let texts = ["rolled-00001.gz", "rolled-00002.gz", "all.gz"]
        .map(|name| only_member(db.path(name)).replace('\n', ""));
    assert_eq!(texts, ["12345", "6789", "0123456789"]);
}

#[tokio::test]
async fn zeros_after_a_gzip_member_are_padding_and_other_bytes_are_damage() {
    let member = written("out.gz", ["a"], to_lines).await.all().remove(0);
    let padded = [&member[..], &[0; 3], &member, &[0; 70_000]].concat();
    assert_eq!(parse("in.gz", &padded, &[], lines).await.all(), ["a", "a"]);
    parse("in.gz", [&padded[..], b"not gzip at all"].concat(), &[], lines)
        .await
        .ran
        .failed(&["cannot read", "in.gz"]);
}
