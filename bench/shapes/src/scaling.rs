//! A job for each way to do more at once. `bench/scale.py` times them.

use batch::prelude::*;
use std::{convert::Infallible, time::Duration};

#[derive(serde::Serialize)]
struct Answer {
    number: u64,
    value: u64,
}

/// Stands for a pricing model: some tens of microseconds of arithmetic.
fn simulate(&number: &u64) -> Result<Answer, Infallible> {
    let mut random = fastrand::Rng::with_seed(number);
    Ok(Answer { number, value: (0..20_000).map(|_| random.u64(..1000)).sum() })
}

#[step(workers = 2)]
fn simulate_numbers(count: u64, output: &Path) -> impl Pipeline {
    read(iter(0..count).replayable()).process(simulate).write(to_csv(output))
}

/// Run a processor that keeps a core busy, on two threads.
#[job(repeatable)]
async fn heavy_work(job: &Job, count: u64, output: PathBuf) -> JobResult {
    job.run(simulate_numbers(count, &output)).await?;
    Ok(())
}

/// Stands for a call to a service.
async fn ask(&number: &u64) -> Result<Answer, Infallible> {
    tokio::time::sleep(Duration::from_millis(20)).await;
    Ok(Answer { number, value: number * 2 })
}

#[step(concurrency = 200)]
fn ask_numbers(count: u64, output: &Path) -> impl Pipeline {
    read(iter(0..count).replayable()).process(ask).write(to_csv(output))
}

/// Make calls of 20 ms, 200 at once.
#[job(repeatable)]
async fn slow_calls(job: &Job, count: u64, output: PathBuf) -> JobResult {
    job.run(ask_numbers(count, &output)).await?;
    Ok(())
}

#[step]
fn idle(number: u32, seconds: u64) -> impl Pipeline {
    let wait = move |_: &u32| {
        std::thread::sleep(Duration::from_secs(seconds));
        Ok::<_, Infallible>(())
    };
    read(iter([number])).write(wait)
}

/// Run many partitions of one record each.
#[job(repeatable)]
async fn many_partitions(
    job: &Job,
    /// How many.
    count: u32,
    /// How long each takes.
    #[param(default = 0)]
    seconds: u64,
) -> JobResult {
    job.partition(0..count, |number| idle(number, seconds)).await?;
    Ok(())
}
