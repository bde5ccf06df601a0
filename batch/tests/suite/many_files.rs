//! Patterns, compression, and outputs that roll over, append or are left out.

use crate::support::*;
use batch::{FileWriter, Format};
use std::{fs, sync::Arc};

/// Writes the ids, and fails once at `broken`.
async fn write<F: Format<item::Model>>(
    db: &Db,
    last: i64,
    broken: i64,
    chunk: usize,
    file: FileWriter<F>,
) -> Ran {
    let script = Script::default().broken("read", broken);
    db.run(
        &script,
        lenient(read(script.reader(1..=last)).process(to_item).write(file)).chunk(chunk),
    )
    .await
}

async fn load(db: &Db, pattern: &str) -> Ran {
    let items = read(csv::<item::Model>(db.path(pattern)));
    db.run(&Script::default(), lenient(items.write(insert::<item::Entity>()))).await
}

async fn the_files_of_a_pattern_are_those_of_the_first_run(db: &Db) {
    db.create(&["items"]).await;
    fs::create_dir(db.path("in [1]")).unwrap();
    for (name, content) in [
        ("a", "id\n1\nx\n"),
        ("b", "id\n"),
        ("c", "ID;note\n2;\n3;\ny;\n"),
        ("d", ""),
        (".hidden", "id\n9\n"),
    ] {
        db.file(&format!("in [1]/{name}.csv"), content);
    }
    load(db, "in [1]/*.csv").await.failed(&["d.csv", "it is empty"]);
    db.file("in [1]/d.csv", "id\n4\n");
    db.file("in [1]/e.csv", "id\n5\n");
    db.file("in [1]/a.csv", "id\n1\nz\n");
    load(db, "in [1]/*.csv").await.refused(&["a.csv is already committed, and has changed"]);
    db.file("in [1]/a.csv", "id\n1\nx\n");
    let ran = load(db, "in [1]/*.csv").await.completed();
    assert_eq!(db.ids("items").await, [1, 2, 3, 4]);
    let places: Vec<_> = db
        .rejects(&ran)
        .await
        .iter()
        .map(|reject| reject.place().rsplit('/').next().unwrap().to_owned())
        .collect();
    assert_eq!(places, ["a.csv:3", "c.csv:4"]);
    assert_eq!(
        ran.0.steps[0].checkpoint.export, None,
        "one table cannot hold records of both headers"
    );
}

on_every_database!(the_files_of_a_pattern_are_those_of_the_first_run);

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_pattern_without_files_or_that_covers_the_output_fails() {
    let db = &Db::sqlite().await;
    load(db, "*.csv").await.failed(&["no file matches"]);
    db.file("in.csv", "id\n1\n");
    let step =
        lenient(read(csv::<item::Model>(db.path("*.csv"))).write(to_csv(db.path("out.csv"))));
    db.run(&Script::default(), step).await.failed(&["it is the step's input"]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn links_neither_double_an_input_nor_hide_it() {
    let db = &Db::sqlite().await;
    db.create(&["items"]).await;
    fs::create_dir_all(db.path("in/day")).unwrap();
    db.file("in/day/out-00002.csv", "id\n1\n2\n");
    std::os::unix::fs::symlink("day", db.path("in/latest")).unwrap();
    std::os::unix::fs::symlink("target", db.path("link")).unwrap();
    let copy = |key, output: FileWriter<_>| {
        lenient(read(csv::<item::Model>(db.path("in/latest/*2.csv"))).write(output)).key(key)
    };
    db.run(&Script::default(), copy(1, to_csv(db.path("in/day/out-00002.csv"))))
        .await
        .failed(&["the step's input"]);
    db.run(&Script::default(), copy(2, to_csv(db.path("in/day/out.csv")).roll_after(1)))
        .await
        .failed(&["the step's input"]);
    let both = read(csv::<item::Model>(db.path("in/**/*.csv"))).write(to_csv(db.path("link")));
    db.run(&Script::default(), lenient(both)).await.completed();
    assert_eq!(db.read("target"), "id\n1\n2\n");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn files_that_an_unfinished_instance_has_loaded_are_not_loaded_again() {
    let db = &Db::sqlite().await;
    db.create(&["items"]).await;
    db.file("a.csv", "id\n1\n");
    db.file("b.csv", "id\n2\n3\n\"\n\n4\n");
    load(db, "*.csv").await.failed(&["b.csv:4, record 4"]);
    let step = lenient(read(csv::<item::Model>(db.path("a.csv"))).write(insert::<item::Entity>()));
    let other = db
        .launcher()
        .await
        .launch(instance(2), async |job| Ok(job.run(step).await.map(drop)?))
        .await;
    Ran(other.unwrap()).refused(&["would be loaded twice"]);
    assert_eq!(db.count("items WHERE id = 1").await, 1);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn an_output_rolls_over_exactly_through_a_restart() {
    let db = &Db::sqlite().await;
    let file = || {
        to_csv(db.path("out/ids.csv"))
            .roll_after(100)
            .footer(|file| Ok(format!("T{}", file.written)))
    };
    write(db, 400, 325, 50, file()).await.failed(&["broken item 325"]);
    assert!(names_in(&db.path("out")).iter().all(|name| name.ends_with(".part")));
    db.file("out/ids-00005.csv", "of a longer run");
    write(db, 400, 0, 70, file()).await.completed();
    assert_eq!(names_in(&db.path("out")), [1, 2, 3, 4].map(|nth| format!("ids-0000{nth}.csv")));
    for nth in 0..4 {
        let ids: String = (1..=100).map(|id| format!("{}\n", nth * 100 + id)).collect();
        assert_eq!(db.read(&format!("out/ids-0000{}.csv", nth + 1)), format!("id\n{ids}T100\n"));
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn no_file_is_larger_than_its_limit_or_smaller_than_it_need_be() {
    let db = &Db::sqlite().await;
    write(db, 8, 0, 5, to_json(db.path("out/ids.json")).roll_at_size(33)).await.completed();
    let sizes: Vec<_> = names_in(&db.path("out"))
        .iter()
        .map(|name| db.read(&format!("out/{name}")).len())
        .collect();
    assert_eq!(sizes, [33, 33, 23]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_commit_that_fails_takes_back_the_files_that_it_began() {
    let db = &Db::sqlite().await;
    db.execute(
        "CREATE TABLE allowed (id bigint PRIMARY KEY); \
         INSERT INTO allowed VALUES (1), (2), (3), (6);
         CREATE TABLE items (id bigint REFERENCES allowed DEFERRABLE INITIALLY DEFERRED)",
    )
    .await;
    let both = read(iter(1..=6))
        .process(to_item)
        .write(to_csv(db.path("out/ids")).roll_after(2))
        .write(insert::<item::Entity>());
    db.run(&Script::default(), lenient(both).chunk(3)).await.completed();
    let files: Vec<_> =
        names_in(&db.path("out")).iter().map(|name| db.read(&format!("out/{name}"))).collect();
    assert_eq!(files, ["id\n1\n2\n", "id\n3\n6\n"]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn appending_changes_the_file_only_when_the_step_completes() {
    let db = &Db::sqlite().await;
    let file = || to_csv(db.path("out")).title("T").append();
    db.file("out", "T\nid\n9");
    write(db, 5, 4, 2, file()).await.failed(&["broken item 4"]);
    db.file("out", db.read("out") + "\n8");
    write(db, 5, 0, 2, file()).await.refused(&["has changed since the step began to append"]);
    assert_eq!(db.read("out"), "T\nid\n9\n8");
    db.file("out", "T\nid\n9");
    write(db, 5, 0, 2, file()).await.completed();
    assert_eq!(db.read("out"), "T\nid\n9\n1\n2\n3\n4\n5\n");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn nothing_is_appended_under_other_columns() {
    let db = &Db::sqlite().await;
    db.file("out", "code\n9\n");
    write(db, 5, 0, 2, to_csv(db.path("out")).append())
        .await
        .failed(&["does not have the header id"]);
    assert_eq!(db.read("out"), "code\n9\n");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn an_empty_output_can_be_left_out_together_with_an_older_one() {
    let db = &Db::sqlite().await;
    fs::create_dir(db.path("out")).unwrap();
    db.file("out/ids.json", "yesterday's");
    write(db, 0, 0, 2, to_json(db.path("out/ids.json")).omit_if_empty()).await.completed();
    assert_eq!(names_in(&db.path("out")), [""; 0]);
}

#[tokio::test]
async fn a_compressed_file_can_be_appended_to() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["out.gz", "out.zst"] {
        for items in [vec![], vec!["a"], vec!["b", "c", "d"]] {
            write_all(items, to_lines(folder.path().join(name)).append()).await.all();
        }
        assert_eq!(
            read_all(lines(folder.path().join(name)), &[]).await.all(),
            ["a", "b", "c", "d"]
        );
    }
}

#[tokio::test]
async fn an_archive_that_is_cut_short_fails_the_step_and_skips_nothing() {
    for name in ["in.GZ", "in.zst"] {
        let ids: Vec<_> = (0..30).map(|id| (id, "text")).collect();
        let folder = tempfile::tempdir().unwrap();
        let (path, rows) = (folder.path().join(name), Arc::default());
        let step = lenient(read(iter(ids)).write(to_json_lines(&path))).chunk(100);
        run_with(Launcher::new(batch::store::MemoryRepository::default()), step).await.completed();
        let whole = fs::read(&path).unwrap();
        for length in [0, 1, whole.len() / 2, whole.len() - 1] {
            fs::write(&path, &whole[..length]).unwrap();
            let step = lenient(collect(json_lines::<(u32, String)>(&path), &rows));
            let ran =
                run_with(Launcher::new(batch::store::MemoryRepository::default()), step).await;
            assert_eq!(ran.failed(&[name, "cut short"]).counts().skipped(), 0, "{length}");
        }
    }
}
