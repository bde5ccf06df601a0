//! The kit that users test with.

use crate::support::*;
use batch::TestKit;
use std::io::Write;

/// Wrong on purpose: it appends outside the transaction.
#[step(chunk = 2)]
fn append(output: PathBuf) -> impl Pipeline {
    read(iter(1..=3).replayable()).write(move |id: &i32| {
        writeln!(std::fs::File::options().create(true).append(true).open(&output)?, "{id}")
    })
}

#[job]
async fn careless(job: &Job, output: PathBuf) -> JobResult {
    Ok(_ = job.run(append(output)).await?)
}

#[step(retry(Planted::Flaky(..), backoff(initial = "1h", max = "1h")))]
fn patient(#[resource] script: &Script) -> impl Pipeline {
    read(script.reader(1..=1)).write(script.writer())
}

#[tokio::test]
async fn the_crash_helper_finds_an_effect_that_a_restart_doubles() -> Result<(), BoxError> {
    let prepare = async |kit: &mut TestKit| Ok(vec![("output", kit.path("out"))]);
    let found = TestKit::crash_at_every_commit("careless", prepare).await.unwrap_err().to_string();
    assert!(
        found.starts_with("the file out differs after a crash just before commit 1"),
        "{found}"
    );

    let ignoring = async |kit: &mut TestKit| {
        kit.ignore("out");
        prepare(kit).await
    };
    assert!(TestKit::crash_at_every_commit("careless", ignoring).await? >= 4);
    Ok(())
}

#[tokio::test]
async fn a_step_runs_alone_without_waits_and_shows_its_rejects() -> Result<(), BoxError> {
    let mut kit = TestKit::new().await?;
    kit.provide(Script::default().fail("write", [1], Planted::Flaky, 1).bad("process", [3]));
    kit.execute("CREATE TABLE items (id bigint)").await?;
    assert_eq!(kit.run_step(patient()).await?.0.retries, 1);
    let (outcome, report) = kit.run_step(load(3, 1)).await?;
    assert_eq!((outcome.written, &*kit.rejects(&report).await?[0].message), (2, "bad item 3"));
    kit.with_tx(async |tx| add_row(tx, "items", 9).await).await?;
    assert_eq!(kit.rows("SELECT id, id * 2 FROM items").await?, ["1|2", "1|2", "2|4", "9|18"]);
    Ok(())
}

#[tokio::test]
async fn a_job_runs_again_once_the_history_is_cleared() -> Result<(), BoxError> {
    let kit = TestKit::new().await?;
    let flags = [("output", &*kit.path("out"))];
    kit.run_job("careless", &flags).await?;
    assert!(kit.run_job("careless", &flags).await.is_err());
    kit.clear_history();
    assert_eq!(kit.run_job("careless", &flags).await?.steps[0].counts().written, 3);
    Ok(())
}
