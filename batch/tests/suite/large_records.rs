//! Chunks end early when their records are large. `bench/memory.py` measures the memory that this saves.

use crate::support::*;
use std::sync::{Arc, Mutex};

#[derive(Debug, FromQueryResult)]
struct Wide {
    id: i64,
    #[expect(dead_code, reason = "it is only there to be large")]
    text: String,
}

mod wide {
    use batch::entity::prelude::*;

    #[derive(Clone, Debug, DeriveEntityModel)]
    #[sea_orm(table_name = "wide")]
    pub struct Model {
        #[sea_orm(primary_key, auto_increment = false)]
        pub id: i64,
        pub text: String,
    }

    #[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
    pub enum Relation {}

    impl ActiveModelBehavior for ActiveModel {}
}

/// A writer that notes the ids in each chunk.
fn noting<T>(
    chunks: &Arc<Mutex<Vec<Vec<i64>>>>,
    id: fn(&T) -> i64,
) -> impl Fn(&[T]) -> Result<(), Planted> + use<T> {
    let chunks = chunks.clone();
    move |chunk| Ok(chunks.lock().unwrap().push(chunk.iter().map(id).collect()))
}

fn sizes(chunks: &Mutex<Vec<Vec<i64>>>, count: i64) -> Vec<usize> {
    let chunks = std::mem::take(&mut *chunks.lock().unwrap());
    assert_eq!(chunks.concat(), (1..=count).collect::<Vec<_>>());
    chunks.iter().map(Vec::len).collect()
}

async fn large_rows_make_small_chunks(db: &Db) {
    let lines: Vec<_> = (1..=30).map(|id| wide::Model { id, text: "x".repeat(500_000) }).collect();
    crate::exact_values::run(db, read(iter(lines)).write(insert::<wide::Entity>().create_table()))
        .await
        .0
        .completed();
    let chunks = Arc::default();
    let by_pages = read(table::<wide::Entity>()).write(noting(&chunks, |row: &wide::Model| row.id));
    crate::exact_values::run(db, by_pages).await.0.completed();
    assert_eq!(sizes(&chunks, 30), [13, 13, 4]);
    let streamed = read(sql::<Wide>("SELECT * FROM wide").key("id"))
        .write(noting(&chunks, |row: &Wide| row.id));
    crate::exact_values::run(db, streamed).await.0.completed();
    assert_eq!(sizes(&chunks, 30), [13, 13, 4]);
}

on!([sqlite, postgres, mariadb], large_rows_make_small_chunks);

#[tokio::test]
async fn only_large_records_end_a_large_chunk_early() {
    for (length, count, expected) in [(100_000, 100, &[64, 36][..]), (500, 20_000, &[20_000])] {
        let (db, chunks) = (Db::sqlite().await, Arc::default());
        let file = db.file(
            "in",
            (1..=count)
                .map(|id| format!("{id:<5}{}\n", " ".repeat(length - 5)))
                .collect::<String>(),
        );
        let pipeline = read(lines(file))
            .write(noting(&chunks, |line: &String| line.trim_end().parse().unwrap()));
        db.run(&Script::default(), lenient(pipeline).chunk(50_000)).await.completed();
        assert_eq!(sizes(&chunks, count), expected);
    }
}
