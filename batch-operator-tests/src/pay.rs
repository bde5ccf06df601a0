//! Jobs that load one input.

use crate::{
    accidents::{is_deployed, pass},
    steps::*,
};
use batch::prelude::*;

/// Loads a file, tells someone, and archives the file.
#[job(listener(remember_instance))]
async fn pay(job: &Job, input: PathBuf) -> JobResult {
    if is_deployed("prepare") {
        job.run(run_sql("DELETE FROM notes", [])).await?;
    }
    if !is_deployed("no-load") {
        run_load(job, &input).await?;
    }
    job.run(notify()).await?;
    if !is_deployed("no-archive") {
        archive(job, &input).await?;
    }
    Ok(job.run(finish()).await?)
}

mod next_version {
    use super::*;

    /// It is `load` with one more argument.
    #[step(chunk = 2, skip(Rejected, limit = 1))]
    fn load(input: &Path, currency: &str) -> impl Pipeline {
        assert_eq!(currency.len(), 3);
        store(csv::<Payment>(input))
    }

    /// `pay` with two more parameters.
    #[job(listener(remember_instance))]
    async fn pay_in_currency(
        job: &Job,
        input: PathBuf,
        #[param(default = "EUR")] currency: String,
        #[param(default = true)] announce: bool,
    ) -> JobResult {
        job.run(load(&input, &currency)).await?;
        if announce {
            job.run(notify()).await?;
        }
        Ok(())
    }
}

#[job(repeatable, listener(remember_instance))]
async fn pay_daily(job: &Job, input: PathBuf) -> JobResult {
    run_load(job, &input).await
}

#[job(restartable = false, listener(remember_instance))]
async fn pay_once(job: &Job, input: PathBuf) -> JobResult {
    run_load(job, &input).await
}

#[step(chunk = 2, skip(Rejected, limit = 1))]
fn load_slice(input: PathBuf, slice: Slice) -> impl Pipeline {
    store(csv::<Payment>(input).slice(&slice))
}

#[job(listener(remember_instance))]
async fn pay_in_slices(job: &Job, input: PathBuf) -> JobResult {
    job.partition(csv::<Payment>(&input).slices(2), |slice| load_slice(input.clone(), slice))
        .await?;
    job.run(notify()).await?;
    archive(job, &input).await
}

#[step(chunk = 2)]
fn load_file(input: PathBuf) -> impl Pipeline {
    store(csv::<Payment>(input))
}

#[step(chunk = 2)]
fn load_file_renamed(input: PathBuf) -> impl Pipeline {
    store(csv::<Payment>(input))
}

#[job(listener(remember_instance))]
async fn pay_files(job: &Job, pattern: PathBuf) -> JobResult {
    match is_deployed("load-renamed") {
        true => job.partition(files(pattern), load_file_renamed).await?,
        false => job.partition(files(pattern), load_file).await?,
    };
    Ok(())
}

fn source() -> batch::Query<Payment> {
    let table = if is_deployed("other-table") { "others" } else { "sources" };
    sql::<Payment>(format!("SELECT id, amount FROM {table}")).key("id")
}

#[step(chunk = 2)]
fn copy() -> impl Pipeline {
    store(source())
}

#[job(listener(remember_instance))]
async fn pay_from_table(job: &Job) -> JobResult {
    Ok(job.run(copy()).await.map(drop)?)
}

#[step(chunk = 2)]
fn copy_range(range: KeyRange) -> impl Pipeline {
    store(source().range(&range))
}

#[job(listener(remember_instance))]
async fn pay_from_ranges(job: &Job) -> JobResult {
    Ok(job.partition(source().ranges("id", 2), copy_range).await.map(drop)?)
}

/// Fails with the URL in its message, unless that has the right password.
#[tasklet]
fn call(url: &str) -> Result<(), BoxError> {
    match url.contains(":s3cret") {
        true => pass("call").map_err(|error| format!("{url}: {error}").into()),
        false => Err("the password is wrong".into()),
    }
}

#[job(listener(remember_instance))]
async fn pay_api(job: &Job, api: String) -> JobResult {
    job.run(notify()).await?;
    Ok(job.run(call(&format!("{api}/payments"))).await?)
}
