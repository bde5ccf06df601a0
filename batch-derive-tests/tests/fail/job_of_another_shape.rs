use batch::prelude::*;
use batch_derive_tests::*;

#[job]
fn blocking(_: &Job) -> JobResult {
    Ok(())
}

#[job]
async fn borrowing(_: &Job, _input: &Path) -> JobResult {
    Ok(())
}

#[job]
async fn unparsable(_: &Job, _row: Row) -> JobResult {
    Ok(())
}

fn main() {}
