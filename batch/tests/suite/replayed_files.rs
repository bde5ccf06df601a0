//! Each format's rejects can be exported, repaired and replayed.

use crate::support::*;
use batch::{__private::store::Replay, parquet, to_parquet, xml};
use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize, FixedWidth)]
struct Text {
    #[fixed(width = 3)]
    id: String,
}

#[derive(Debug, Deserialize, FixedWidth)]
struct Row {
    #[fixed(width = 3)]
    id: i64,
}

#[derive(Debug, Deserialize)]
enum Line {
    First,
    Next(i64),
}

fn load<R: batch::Reader<Error = batch::ReadError>>(
    reader: R,
    id: fn(&R::Item) -> i64,
) -> impl Step {
    lenient(
        read(reader)
            .process(move |row: &R::Item| to_item(&id(row)))
            .write(insert::<item::Entity>()),
    )
}

#[job]
async fn load_any_format(job: &Job, input: PathBuf) -> JobResult {
    let id = |row: &Row| row.id;
    let sum = |lines: &Vec<Line>| {
        lines.iter().map(|line| if let Line::Next(id) = line { *id } else { 0 }).sum()
    };
    match input.extension().and_then(|extension| extension.to_str()) {
        Some("json") => _ = job.run(load(json(&input), id)).await?,
        Some("jsonl") => _ = job.run(load(json_lines(&input), id)).await?,
        Some("xml") => _ = job.run(load(xml(&input, "row"), id)).await?,
        Some("dat") => _ = job.run(load(fixed_width(&input), id)).await?,
        Some("parquet") => _ = job.run(load(parquet(&input), id)).await?,
        _ => _ = job.run(load(csv(&input).records_from("First"), sum)).await?,
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn repaired_rejects_of_every_format_are_written_once() {
    let db = &Db::sqlite().await;
    db.create(&["items"]).await;
    let texts = || ["1", "x2", "x3", "4"].map(|id| Text { id: id.to_owned() }).into();
    write_all(texts(), to_json(db.path("in.json"))).await.all();
    write_all(texts(), to_json_lines(db.path("in.jsonl"))).await.all();
    write_all(texts(), batch::to_xml(db.path("in.xml"), "rows", "row")).await.all();
    write_all(texts(), to_fixed_width(db.path("in.dat"))).await.all();
    write_all(texts(), to_parquet(db.path("in.parquet"))).await.all();
    db.file("in.csv", "First\nNext;1\nFirst\nNext;x2\nFirst\nNext;x3\nFirst\nNext;4\n");
    for extension in ["json", "jsonl", "xml", "dat", "parquet", "csv"] {
        let (launcher, input) = (db.launcher().await, db.path(&format!("in.{extension}")));
        let ran = run_job(&launcher, "load-any-format", &[("input", input.to_str().unwrap())])
            .await
            .unwrap()
            .completed();
        let format = ran.0.steps[0].checkpoint.export.clone().unwrap();
        let entry = |reject: &Reject| {
            batch::__private::export_entry(
                &format,
                &Replay::reject_id(&ran.0.execution.instance.uuid, "step", reject.number),
                &reject.record,
            )
        };
        let entries: Vec<_> = db.rejects(&ran).await.iter().flat_map(entry).collect();
        let repaired = db.file(
            "repaired",
            batch::__private::export_heading(&format)
                + &String::from_utf8(entries).unwrap().replace("x2", "02").replace("x3", "03"),
        );
        for _ in 0..2 {
            Ran(launcher.replay(&ran.0, "step", &repaired, Vec::new()).await.unwrap()).completed();
            assert_eq!(db.ids("items").await, [1, 2, 3, 4], "{extension}");
        }
        db.execute("DELETE FROM items").await;
    }
}
