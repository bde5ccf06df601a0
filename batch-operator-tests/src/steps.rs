//! The steps that several jobs share.

use crate::accidents::{Mortal, has, pass};
use batch::prelude::*;
use std::sync::OnceLock;

/// The id of the instance that this process runs, which goes into each row.
static INSTANCE: OnceLock<i64> = OnceLock::new();

#[listener(before_job)]
pub fn remember_instance(execution: &Execution) -> Result<(), BoxError> {
    INSTANCE.get_or_init(|| execution.instance.id);
    pass("start")
}

/// A replay calls no job listener, so it is told whose rejects it replays.
fn instance() -> i64 {
    INSTANCE.get().copied().or_else(|| std::env::var("REPLAY_OF").ok()?.parse().ok()).unwrap_or(0)
}

#[derive(Debug, serde::Serialize, serde::Deserialize, FromQueryResult)]
pub struct Payment {
    pub id: i64,
    pub amount: i64,
}

#[derive(Fields)]
struct Row {
    instance: i64,
    id: i64,
    amount: i64,
}

/// Stores the payments of any reader. A negative amount is `Rejected`, unless refunds are allowed.
pub fn store<R>(reader: R) -> impl Pipeline + use<R>
where
    R: batch::Reader<Item = Payment, Error: std::error::Error + Send + Sync + 'static>,
{
    let check = |payment: &Payment| -> Result<Row, BoxError> {
        pass(&format!("id-{}", payment.id))?;
        if has("SLOW", "rows") {
            std::thread::sleep(std::time::Duration::from_millis(20));
        }
        match payment.amount < 0 && !has("ALLOW", "refunds") {
            true => Err(Rejected.into()),
            false => Ok(Row { instance: instance(), id: payment.id, amount: payment.amount }),
        }
    };
    read(reader)
        .process(check)
        .write(execute("INSERT INTO payments VALUES (:instance, :id, :amount)"))
}

#[step(chunk = 2, skip(Rejected, limit = 1), listener(Mortal))]
pub fn load(input: &Path) -> impl Pipeline {
    store(csv::<Payment>(input))
}

#[step(chunk = 2, skip(Rejected, limit = 1), listener(Mortal))]
pub fn load_renamed(input: &Path) -> impl Pipeline {
    store(csv::<Payment>(input))
}

#[step(
    chunk = 2,
    skip(Rejected, limit = 1),
    listener(Mortal),
    renamed_from = "load",
    renamed_from = "load_renamed"
)]
pub fn load_declared(input: &Path) -> impl Pipeline {
    store(csv::<Payment>(input))
}

/// Runs the load under the name that is deployed.
pub async fn run_load(job: &Job, input: &Path) -> JobResult {
    use crate::accidents::is_deployed;
    match (is_deployed("load-renamed"), is_deployed("load-declared")) {
        (true, _) => job.run(load_renamed(input)).await?,
        (_, true) => job.run(load_declared(input)).await?,
        _ => job.run(load(input)).await?,
    };
    Ok(())
}

async fn note(tx: &Tx) -> Result<(), BoxError> {
    pass("notify")?;
    Ok(tx
        .execute_unprepared(&format!("INSERT INTO notes VALUES ({})", instance()))
        .await
        .map(drop)?)
}

#[tasklet(listener(Mortal))]
pub async fn notify(tx: &Tx) -> Result<(), BoxError> {
    note(tx).await
}

#[tasklet(listener(Mortal))]
pub async fn notify_renamed(tx: &Tx) -> Result<(), BoxError> {
    note(tx).await
}

#[tasklet]
pub fn finish() -> Result<(), BoxError> {
    pass("finish")
}

/// Moves a file to `archive/INSTANCE.csv`.
pub async fn archive(job: &Job, file: &Path) -> JobResult {
    let to = PathBuf::from(format!("archive/{}.csv", instance()));
    Ok(job.run(move_file(file, &to).listener(Mortal)).await?)
}
