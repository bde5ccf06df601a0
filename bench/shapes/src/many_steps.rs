//! One step in a loop. `bench/overhead.py` times a step's own cost with it.

use batch::prelude::*;
use std::convert::Infallible;

#[step]
fn tiny(number: u32) -> impl Pipeline {
    read(iter([number])).write(|_: &u32| Ok::<_, Infallible>(()))
}

/// Run many steps of one record each.
#[job(repeatable)]
async fn many_steps(
    job: &Job,
    /// How many.
    count: u32,
) -> JobResult {
    for number in 0..count {
        job.run(tiny(number).key(number)).await?;
    }
    Ok(())
}
