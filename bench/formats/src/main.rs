//! One side of `bench/formats.py`: `SIDE ROW FORMAT PATH [COUNT]` writes so many rows, or else reads them.
//!
//! It prints what was read as a checksum, and the seconds that the work took.

mod bare;
mod rows;

use batch::{ChunkStep, Launch, Launcher, ReadError, Reader, SqlRepository, prelude::*};
use rows::{Narrow, Row, Wide};
use std::{convert::Infallible, time::Instant};

fn line_of(row: &impl Row) -> String {
    row.to_line().unwrap_or_default()
}

/// With its checkpoints in a SQLite file, as a program has them by default.
async fn run(launcher: &Launcher, pipeline: impl Pipeline) -> Result<StepOutcome, BoxError> {
    let (step, mut outcome) = (ChunkStep::new("step", |_: &_| Ok(pipeline.plan())), None);
    let body = async |job: &Job| Ok(_ = outcome.insert(job.run(step).await?));
    let report = launcher.launch(Launch::new("formats"), body).await?;
    outcome.ok_or_else(|| format!("{:?}", report.execution.failure).into())
}

async fn sum<R: Reader<Error = ReadError>>(
    launcher: &Launcher,
    reader: R,
    checksum: fn(&R::Item) -> i64,
) -> Result<i64, BoxError> {
    let nowhere = (|_: &[R::Item]| Ok::<_, Infallible>(())).when(false);
    run(launcher, read(reader).tally(0, move |sum, item| *sum += checksum(item)).write(nowhere))
        .await?
        .tally()
}

async fn read_ours<R: Row>(launcher: &Launcher, format: &str, path: &str) -> Result<i64, BoxError> {
    match format {
        "fixed" => sum(launcher, fixed_width(path), R::checksum).await,
        "lines" => sum(launcher, lines(path), |line| line.len() as i64).await,
        "jsonl" => sum(launcher, json_lines(path), R::checksum).await,
        "json" => sum(launcher, json(path), R::checksum).await,
        "xml" => sum(launcher, xml(path, "row"), R::checksum).await,
        "parquet" => sum(launcher, parquet(path), R::checksum).await,
        _ => sum(launcher, csv(path), R::checksum).await,
    }
}

async fn write_ours<R: Row>(
    launcher: &Launcher,
    format: &str,
    path: &str,
    count: i64,
) -> Result<StepOutcome, BoxError> {
    let rows = read(Made::<R>(0, count, std::marker::PhantomData));
    match format {
        "fixed" => run(launcher, rows.write(to_fixed_width(path))).await,
        "lines" => {
            run(
                launcher,
                rows.process(|row: &R| Ok::<_, Infallible>(line_of(row))).write(to_lines(path)),
            )
            .await
        }
        "jsonl" => run(launcher, rows.write(to_json_lines(path))).await,
        "json" => run(launcher, rows.write(to_json(path))).await,
        "xml" => run(launcher, rows.write(to_xml(path, "rows", "row"))).await,
        "parquet" => run(launcher, rows.write(to_parquet(path))).await,
        _ => run(launcher, rows.write(to_csv(path))).await,
    }
}

/// Makes the rows from one number up to another. Like a file or a table, it can go back.
struct Made<R>(i64, i64, std::marker::PhantomData<R>);

impl<R: Row> Reader for Made<R> {
    type Item = R;
    type Error = Infallible;

    fn name(&self) -> String {
        "rows".to_owned()
    }

    async fn open(
        &mut self,
        from: Option<&batch::Position>,
        _: &batch::Context<'_>,
    ) -> Result<(), BoxError> {
        self.0 = from.map_or(Ok(0), batch::Position::parse)?;
        Ok(())
    }

    async fn read(&mut self, _: &mut batch::Record<'_>) -> Option<Result<R, Infallible>> {
        let row = (self.0 < self.1).then(|| R::make(self.0))?;
        self.0 += 1;
        Some(Ok(row))
    }

    fn position(&mut self) -> Result<batch::Position, BoxError> {
        batch::Position::of(&self.0)
    }
}

async fn time<R: Row>(
    side: &str,
    format: &str,
    path: &str,
    count: Option<i64>,
) -> Result<(), BoxError> {
    let launcher = match side {
        "bare" | "hash" => None,
        _ => Some(Launcher::new(
            SqlRepository::open(&format!("sqlite://{path}.db"), "BATCH_").await?,
        )),
    };
    let started = Instant::now();
    let checksum = match (&launcher, count) {
        _ if side == "hash" => {
            let mut digest = batch::__private::store::Digest::default();
            digest.update_from(std::fs::File::open(path)?).map(|()| digest.hash().len() as i64)?
        }
        (None, None) => bare::read::<R>(format, path)?,
        (None, Some(count)) => bare::write::<R>(format, path, count).map(|()| 0)?,
        (Some(launcher), None) => read_ours::<R>(launcher, format, path).await?,
        (Some(launcher), Some(count)) => {
            write_ours::<R>(launcher, format, path, count).await.map(|_| 0)?
        }
    };
    println!("{checksum} {}", started.elapsed().as_secs_f64());
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [side, row, format, path, count @ ..] = &arguments[..] else {
        return Err("usage: SIDE ROW FORMAT PATH [COUNT]".into());
    };
    let count = count.first().map(|count| count.parse()).transpose()?;
    if row == "wide" {
        time::<Wide>(side, format, path, count).await
    } else {
        time::<Narrow>(side, format, path, count).await
    }
}
