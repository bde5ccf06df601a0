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

/// Wrong on purpose: its position lags one behind.
struct Lagging(u32);

impl batch::Reader for Lagging {
    type Item = u32;
    type Error = BoxError;

    fn name(&self) -> String {
        "lagging".to_owned()
    }

    async fn open(&mut self, from: Option<&Position>, _: &Context<'_>) -> Result<(), BoxError> {
        Ok(self.0 = from.map_or(Ok(0), Position::parse)?)
    }

    async fn read(&mut self, _: &mut batch::Record<'_>) -> Option<Result<u32, BoxError>> {
        self.0 += 1;
        (self.0 <= 3).then_some(Ok(self.0))
    }

    fn position(&mut self) -> Result<Position, BoxError> {
        Position::of(&self.0.saturating_sub(1))
    }
}

#[tokio::test]
async fn our_readers_conform_and_one_that_repeats_a_record_does_not() -> Result<(), BoxError> {
    let kit = TestKit::new().await?;
    let input = kit.file("in.csv", "id\n1\nx\n3\n")?;
    assert_eq!(kit.check_reader(|| csv::<item::Model>(&input)).await?, 3);
    kit.execute("CREATE TABLE items (id bigint); INSERT INTO items VALUES (1), (2), (3)").await?;
    assert_eq!(kit.check_reader(|| table::<item::Entity>().page_size(2)).await?, 3);
    let found = kit.check_reader(|| Lagging(0)).await.unwrap_err().to_string();
    assert!(found.contains(r#"reads ["1", "2", "3"], and not ["2", "3"]"#), "{found}");
    Ok(())
}

/// Wrong on purpose: it claims to be a file, and takes nothing back.
struct Appending(String);

impl batch::Writer<i64> for Appending {
    type Error = std::io::Error;
    const DESTINATION: batch::Destination = batch::Destination::File;

    async fn write(&mut self, ids: &[i64], _: &Context<'_>) -> std::io::Result<()> {
        let mut file = std::fs::File::options().create(true).append(true).open(&self.0)?;
        ids.iter().try_for_each(|id| writeln!(file, "{id}"))
    }

    async fn open(&mut self, _: Option<&Position>, _: &Context<'_>) -> Result<(), BoxError> {
        Ok(())
    }

    fn mark(&self) -> u64 {
        0
    }

    fn rewind(&mut self, _: u64) -> Result<(), BoxError> {
        Ok(())
    }

    fn flush(&mut self) -> Result<Position, BoxError> {
        Ok(Position::default())
    }
}

#[tokio::test]
async fn our_writers_conform_and_one_that_takes_nothing_back_does_not() -> Result<(), BoxError> {
    let ids = [1_i64, 2, 3, 4, 5];
    let in_file = async |kit: &TestKit| {
        Ok(std::fs::read_to_string(kit.path("out"))?
            .lines()
            .map(str::parse)
            .collect::<Result<_, _>>()?)
    };
    TestKit::check_writer(&ids, async |kit| Ok(to_json_lines(kit.path("out"))), in_file).await?;

    let in_table = async |kit: &TestKit| {
        kit.rows("SELECT id FROM items")
            .await?
            .iter()
            .map(|id| Ok(item::Model { id: id.parse()? }))
            .collect()
    };
    TestKit::check_writer(
        &ids.map(|id| item::Model { id }),
        async |_| Ok(insert::<item::Entity>().create_table()),
        in_table,
    )
    .await?;

    let found = TestKit::check_writer(&ids, async |kit| Ok(Appending(kit.path("out"))), in_file)
        .await
        .unwrap_err();
    assert!(found.to_string().starts_with("1 is stored"), "{found}");
    Ok(())
}
