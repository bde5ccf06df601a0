use batch::prelude::*;

#[listener(after_everything)]
fn unknown_moment() {}

#[listener(after_job)]
fn takes_a_transaction(_: &Tx) {}

#[tasklet(repeat(times = 3))]
fn never_says_when_it_ends() -> Result<(), BoxError> {
    Ok(())
}

struct OnlyReads;

#[step]
impl OnlyReads {
    fn read(&mut self) -> Option<Result<u8, BoxError>> {
        None
    }
}

#[step(chunk(size = 10, timeout = "soon"))]
fn bad_timeout() -> impl Pipeline {
    read(iter([1])).write(to_json_lines("out"))
}

#[job]
async fn rehearses_a_number(_: &Job, #[param(rehearsal)] _times: u32) -> JobResult {
    Ok(())
}

fn main() {}

#[job(schedule = "0 0 25 * * ?")]
async fn too_late(_job: &Job) -> JobResult {
    Ok(())
}

#[job(schedule = "0 0 2 ? * 1")]
async fn which_day(_job: &Job) -> JobResult {
    Ok(())
}
