//! Jobs that exist only to be timed. This file has the job of `bench/shapes.py`, which loads a CSV
//! file into the table `loaded` through one pipeline or another.

mod many_steps;
mod scaling;
mod tables;

use batch::prelude::*;
use std::{convert::Infallible, hint::black_box};
use tables::{narrow, wide};

type Row = narrow::Model;

fn copy(row: &Row) -> Result<Row, Infallible> {
    Ok(row.clone())
}

async fn copy_later(row: &Row) -> Result<Row, Infallible> {
    copy(row)
}

async fn look_up(row: &Row, tx: &Tx) -> Result<Row, DbErr> {
    Ok(narrow::Entity::find_by_id(row.id).one(tx).await?.unwrap_or_else(|| row.clone()))
}

struct Attentive;

#[listener]
impl Attentive {
    fn after_read(&self, row: &Row) {
        black_box(row);
    }

    fn after_process(&self, row: &Row) {
        black_box(row);
    }

    fn after_write(&self, rows: &[Row]) {
        black_box(rows);
    }
}

#[step(skip(ParseError, limit = 10))]
fn plain(input: &Path) -> impl Pipeline {
    read(csv::<Row>(input)).write(insert::<narrow::Entity>())
}

#[step]
fn many_columns(input: &Path) -> impl Pipeline {
    read(csv::<wide::Model>(input)).write(insert::<wide::Entity>())
}

#[step]
fn awaiting(input: &Path) -> impl Pipeline {
    read(csv::<Row>(input)).process(copy_later).write(insert::<narrow::Entity>())
}

#[step]
fn querying(input: &Path) -> impl Pipeline {
    read(csv::<Row>(input)).process(look_up).write(insert::<narrow::Entity>())
}

#[step]
fn chained(input: &Path) -> impl Pipeline {
    let rows = read(csv::<Row>(input)).process(copy).process(copy).process(copy);
    rows.process(copy).process(copy).write(insert::<narrow::Entity>())
}

#[step(listener(Attentive))]
fn listening(input: &Path) -> impl Pipeline {
    read(csv::<Row>(input)).process(copy).write(insert::<narrow::Entity>())
}

#[step]
fn three_writers(input: &Path) -> impl Pipeline {
    read(csv::<Row>(input))
        .write(insert::<narrow::Entity>())
        .write(to_csv(input.with_extension("out.csv")))
        .write(to_json_lines(input.with_extension("out.jsonl")))
}

/// Load a file with the step of this name.
#[job]
async fn load(job: &Job, step: String, input: PathBuf) -> JobResult {
    match &*step {
        "plain" => job.run(plain(&input)).await?,
        "many-columns" => job.run(many_columns(&input)).await?,
        "awaiting" => job.run(awaiting(&input)).await?,
        "querying" => job.run(querying(&input)).await?,
        "chained" => job.run(chained(&input)).await?,
        "listening" => job.run(listening(&input)).await?,
        "three-writers" => job.run(three_writers(&input)).await?,
        _ => return Err(job.fail("USAGE", format!("there is no step {step}"))),
    };
    Ok(())
}

fn main() -> ExitCode {
    batch::main()
}
