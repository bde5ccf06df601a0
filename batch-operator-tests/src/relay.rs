//! A job whose instances all hand their records on through one work file.

use crate::{
    accidents::{Mortal, is_deployed, pass},
    steps::*,
};
use batch::prelude::*;

#[step(chunk = 2, listener(Mortal))]
fn stage(input: &Path, work: &Path) -> impl Pipeline {
    read(csv::<Payment>(input)).write(to_csv(work))
}

/// Stands for a program that sorts or decrypts a file in place.
#[tasklet]
fn add_payment(file: &Path) -> std::io::Result<()> {
    std::fs::write(file, std::fs::read_to_string(file)? + "99,99\n")
}

async fn run_notify(job: &Job) -> JobResult {
    match (is_deployed("no-notify"), is_deployed("notify-renamed")) {
        (true, _) => {}
        (_, true) => job.run(notify_renamed()).await?,
        _ => job.run(notify()).await?,
    }
    Ok(())
}

#[job(listener(remember_instance))]
async fn relay(job: &Job, input: PathBuf) -> JobResult {
    let work = Path::new("work.csv");
    job.run(stage(&input, work)).await?;
    if is_deployed("rewrite") {
        job.run(add_payment(work)).await?;
    }
    if !is_deployed("notify-last") {
        run_notify(job).await?;
    }
    run_load(job, work).await?;
    if is_deployed("notify-last") {
        run_notify(job).await?;
    }
    archive(job, &input).await?;
    Ok(job.run(finish().listener(Mortal)).await?)
}

/// `relay` with one more parameter.
#[job(listener(remember_instance))]
async fn relay_in_currency(
    job: &Job,
    input: PathBuf,
    #[param(default = "EUR")] currency: String,
) -> JobResult {
    assert_eq!(currency, "EUR");
    relay(job, input).await
}

#[step]
fn split(input: &Path) -> impl Pipeline {
    read(csv::<Payment>(input)).write(to_csv("parts/part.csv").roll_after(2))
}

#[step(chunk = 2)]
fn load_part(input: PathBuf) -> impl Pipeline {
    store(csv::<Payment>(input))
}

#[tasklet]
fn tidy(folder: &Path) -> Result<(), BoxError> {
    if is_deployed("drop-part") {
        std::fs::remove_file(folder.join("part-00002.csv"))?;
    }
    pass("tidy")
}

/// Hands its records on through several files.
#[job(listener(remember_instance))]
async fn relay_in_parts(job: &Job, input: PathBuf) -> JobResult {
    let parts = Path::new("parts/part-*.csv");
    job.run(split(&input)).await?;
    job.run(tidy("parts".as_ref())).await?;
    match is_deployed("partitions") {
        true => Ok(job.partition(files(parts), load_part).await.map(drop)?),
        false => run_load(job, parts).await,
    }
}

#[step(allow_start_if_complete)]
fn fetch(input: &Path, work: &Path) -> impl Pipeline {
    read(csv::<Payment>(input)).write(to_csv(work))
}

/// Writes its work file afresh in every execution.
#[job(listener(remember_instance))]
async fn relay_afresh(job: &Job, input: PathBuf) -> JobResult {
    job.run(fetch(&input, "work.csv".as_ref())).await?;
    run_load(job, "work.csv".as_ref()).await?;
    job.run(notify()).await?;
    archive(job, &input).await
}

/// Runs the shell script in `SCRIPT` before it loads its work file, and then reads its input again.
#[job(listener(remember_instance))]
async fn relay_by_script(job: &Job, input: PathBuf) -> JobResult {
    let mut shell = std::process::Command::new("/bin/sh");
    shell.arg("-c").arg(std::env::var("SCRIPT")?);
    job.run(stage(&input, "work.csv".as_ref())).await?;
    job.run(run_program(shell)).await?;
    run_load(job, "work.csv".as_ref()).await?;
    Ok(job.run(split(&input)).await.map(drop)?)
}

#[step]
fn collect(input: &Path) -> impl Pipeline {
    read(csv::<Payment>(input)).write(to_csv("all.csv").append())
}

#[job]
async fn append(job: &Job, input: PathBuf) -> JobResult {
    job.run(collect(&input)).await?;
    Ok(job.run(finish()).await?)
}
