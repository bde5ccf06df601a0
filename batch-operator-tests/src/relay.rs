//! A job whose instances all hand their records on through one work file.

use crate::{
    accidents::{Mortal, is_deployed},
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
