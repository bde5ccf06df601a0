//! Tests that check a user's own reader or writer for the behaviour that the engine relies on.

use super::{TestKit, crash_at};
use batch_core::{
    __private::CrashInjector,
    BoxError, ChunkStep, Class, Context, Destination, Job, Launch, Limit, Pipeline, Position,
    Reader, Record, Resources, Resumes, SkipRule, Tasklet, Writer,
    fault::{IntoError, Rejected},
    iter, read,
};
use std::fmt::Debug;

/// The most records in a sample. Every position is tried, so the time grows with the square of the sample's size.
const LARGEST_SAMPLE: usize = 200;

impl TestKit {
    /// Reads a small sample, then resumes from each of its positions, both in a new reader and in a used reader.
    ///
    /// The check fails unless the same records follow each time. Returns the number of records in the sample, including
    /// bad records.
    pub async fn check_reader<R: Reader<Item: Debug>>(
        &self,
        make: impl Fn() -> R,
    ) -> Result<usize, BoxError> {
        let check = async |_: &Resources, context: &Context<'_>| {
            let mut used = make();
            let (records, positions) = read_on(&mut used, None, context).await?;
            let may_resume = !matches!(used.resumes(), Resumes::Never { .. });
            for (done, position) in positions.iter().enumerate().filter(|_| may_resume) {
                let wanted = records.get(done..).unwrap_or_default();
                let later =
                    resume(&mut make(), position, wanted, context).await.map_err(|found| {
                        format!("a new reader that is opened after record {done} {found}")
                    })?;
                if let Some((next, rest)) = later.get(1).zip(wanted.get(1..)) {
                    resume(&mut make(), next, rest, context).await.map_err(|found| format!("a reader that is resumed after record {done}, and again after the next, {found}"))?;
                }
                if used.resumes() == Resumes::Anywhere {
                    resume(&mut used, position, wanted, context).await.map_err(|found| {
                        format!("a used reader that is opened after record {done} {found}")
                    })?;
                }
            }
            Ok(records.len())
        };
        Ok(self.run_step(Tasklet::new("check-reader", check)).await?.0)
    }

    /// Writes the items in chunks of two, crashing at each commit in turn and then restarting.
    ///
    /// A later writer rejects the second item, so the writer under test has to roll that item back. The check fails
    /// unless `stored` then returns the other items as often as the writer's [`Destination`] promises.
    ///
    /// Each attempt has a fresh kit, and `make` is called again with that kit after the crash. The items must all be
    /// different.
    pub async fn check_writer<I, W, Kind: 'static>(
        items: &[I],
        make: impl AsyncFn(&Self) -> Result<W, BoxError>,
        stored: impl AsyncFn(&Self) -> Result<Vec<I>, BoxError>,
    ) -> Result<(), BoxError>
    where
        I: Clone + Debug + PartialEq + Send + 'static,
        W: Writer<I, Error: IntoError<Kind>>,
    {
        let [_, refused, _, ..] = items else { return Err("give it three items or more".into()) };
        for moment in 0.. {
            let (kit, injector) = (Self::new().await?, CrashInjector::at(moment));
            let run = async |injector: CrashInjector| {
                let step = refusing(refused.clone(), items.to_vec(), make(&kit).await?);
                let body = async |job: &Job| Ok(job.run(step).await.map(drop)?);
                let report = kit
                    .launcher
                    .clone()
                    .crash_injector(injector)
                    .launch(Launch::new("check"), body)
                    .await?;
                report
                    .execution
                    .failure
                    .map_or(Ok::<_, BoxError>(()), |failure| Err(failure.into()))
            };
            let first = run(injector.clone()).await;
            let when = crash_at(moment, &injector);
            let ended =
                if injector.has_fired() { run(CrashInjector::at(u64::MAX)).await } else { first };
            ended.map_err(|error| format!("the step fails {when}: {error}"))?;
            let found = stored(&kit).await?;
            for item in items {
                let times = found.iter().filter(|found| *found == item).count();
                let is_right = match W::DESTINATION {
                    Destination::External => times > 0 || item == refused,
                    _ => times == usize::from(item != refused),
                };
                if !is_right {
                    let skipped = if item == refused { ", which was skipped," } else { "" };
                    return Err(format!("{item:?}{skipped} is stored {times} times {when}").into());
                }
            }
            if !injector.has_fired() {
                break;
            }
        }
        Ok(())
    }
}

/// Opens the reader at a position that has been through JSON, as in a checkpoint, and checks that it reads `wanted`.
/// Returns the positions from there on.
async fn resume<R: Reader<Item: Debug>>(
    reader: &mut R,
    from: &Position,
    wanted: &[String],
    context: &Context<'_>,
) -> Result<Vec<Position>, BoxError> {
    let stored = serde_json::from_value(serde_json::to_value(from)?)?;
    let read = read_on(reader, Some(&stored), context).await;
    match read.map_err(|error| format!("fails: {error}"))? {
        (records, positions) if records == wanted => Ok(positions),
        (records, _) => Err(format!("reads {records:?}, and not {wanted:?}").into()),
    }
}

/// Reads to the end. Returns each record as text, and the positions at the start, after each record, and after the
/// reader has found the end.
async fn read_on<R: Reader<Item: Debug>>(
    reader: &mut R,
    from: Option<&Position>,
    context: &Context<'_>,
) -> Result<(Vec<String>, Vec<Position>), BoxError> {
    reader.open(from, context).await?;
    let (mut records, mut positions) = (Vec::new(), vec![reader.position()?]);
    while let Some(read) = reader.read(&mut Record::kept_in(&mut Vec::new())).await {
        records.push(read.map_or("an error".to_owned(), |item| format!("{item:?}")));
        positions.push(reader.position()?);
        if records.len() > LARGEST_SAMPLE {
            return Err(format!(
                "the sample has more than {LARGEST_SAMPLE} records, or the reader does not move past a bad one"
            )
            .into());
        }
    }
    positions.push(reader.position()?);
    Ok((records, positions))
}

fn refusing<
    I: Debug + PartialEq + Send + 'static,
    W: Writer<I, Error: IntoError<Kind>>,
    Kind: 'static,
>(
    refused: I,
    items: Vec<I>,
    writer: W,
) -> impl batch_core::Step {
    let refuse = move |item: &I| if *item == refused { Err(Rejected) } else { Ok(()) };
    let plan = read(iter(items).replayable()).write(writer).write(refuse).plan();
    let plan = plan.skip(SkipRule::new([Class::of::<Rejected>()]).limit(Limit::Unlimited));
    ChunkStep::new("write", |_: &_| Ok(plan)).chunk(2)
}
