//! The real engine against a sequential model, on random cases, through crashes.
//!
//! Every case runs unbroken, and with a crash at one of its durable steps. Every twentieth is
//! crashed at each of them in turn, and every tenth is followed by three more as partitions.
//! `BATCH_MODEL_CASES` and `BATCH_MODEL_SEED` choose the cases.

mod case;
mod stages;
mod world;

use batch::{Counts, Launch, Launcher, Phase, Reject, Status, StepRecord, store::MemoryRepository};
use case::{Case, Failing, Stage};
use std::{collections::HashMap, sync::Arc};
use world::{Accident, Mortal, Rows, World};

/// What a run leaves behind.
#[derive(Clone, Debug, Default, PartialEq)]
struct Outcome {
    rows: Rows,
    rejects: Vec<(u64, Phase, String)>,
    /// `None` until it has its name.
    file: Option<Vec<u32>>,
    counts: Counts,
    is_complete: bool,
}

/// One record at a time, with no transactions: a chunk that cannot finish leaves nothing.
fn model(case: &Case) -> (Outcome, Vec<u32>) {
    let (mut done, mut written) = (Outcome::default(), Vec::new());
    let mut skips = HashMap::new();
    for chunk in case.records.chunks(if case.is_one_transaction { usize::MAX } else { case.chunk })
    {
        let (mut next, mut next_written) = (done.clone(), written.clone());
        for record in chunk {
            let is_duplicate = record.items().any(|item| next.rows.items.contains(&item));
            let failure = case.first_failure(record, is_duplicate);
            next.counts.read += u64::from(!matches!(failure, Some((Stage::Read, _))));
            let Some((stage, failing)) = failure else {
                *(if record.parts == 0 {
                    &mut next.counts.filtered
                } else {
                    &mut next.counts.written
                }) += 1;
                next.rows.side.extend(record.items().filter(|_| case.has(Stage::Book)));
                next.rows.items.extend(record.items().filter(|_| case.has(Stage::Table)));
                next_written.extend(record.items());
                continue;
            };
            let used = skips.entry(failing).and_modify(|used| *used += 1).or_insert(1);
            if case.limit(failing).is_none_or(|limit| *used > limit) {
                return (done, written);
            }
            *match stage.phase() {
                Phase::Read => &mut next.counts.read_skips,
                Phase::Process => &mut next.counts.process_skips,
                Phase::Write => &mut next.counts.write_skips,
            } += 1;
            next.rejects.push((record.number, stage.phase(), record.number.to_string()));
            next.rows.audit.extend(case.listens.then_some(record.number));
        }
        next.counts.commits += 1;
        (done, written) = (next, next_written);
    }
    (
        Outcome { file: case.has(Stage::File).then(|| written.clone()), is_complete: true, ..done },
        written,
    )
}

type Planned = (Arc<Case>, Option<(usize, Accident)>);

/// Runs one case as a step or several as partitions, and again for as long as a process dies.
async fn run(cases: &[Planned]) -> Vec<(Outcome, World)> {
    let worlds: Vec<_> =
        cases.iter().map(|(case, accident)| World::new(case.clone(), *accident)).collect();
    let repository = Mortal(MemoryRepository::default(), worlds.clone());
    // A server that crashes while a step is failing anyway may take finished chunks with it.
    let mut lost_power = cases.iter().any(|(case, accident)| {
        accident.is_some_and(|(_, accident)| accident.cuts_power) && !model(case).0.is_complete
    });
    let body = async |job: &batch::Job| match &worlds[..] {
        [only] => Ok(job.run(stages::step(only)).await.map(drop)?),
        _ => Ok(job
            .partition(0..worlds.len(), |index| stages::step(&worlds[index]))
            .parallel(2)
            .await
            .map(drop)?),
    };
    let report = loop {
        let launched =
            Launcher::new(repository.clone()).skip_waits().launch(Launch::new("model"), body).await;
        if worlds.iter().filter(|world| world.revive()).count() > 0
            || std::mem::take(&mut lost_power)
        {
            continue;
        }
        match launched {
            Ok(report) => break Some(report),
            Err(batch::LaunchError::AlreadyComplete(_)) => break None,
            Err(other) => panic!("{other}"),
        }
    };
    let outcomes: Vec<_> = (1..)
        .zip(&worlds)
        .map(|(number, world)| {
            let reported = report
                .as_ref()
                .map(|report| report.step(&format!("step:{number}")).unwrap_or(&report.steps[0]));
            (left_by(world, reported), world.clone())
        })
        .collect();
    let is_complete = report.is_none_or(|report| report.execution.status == Status::Completed);
    assert_eq!(is_complete, outcomes.iter().all(|(outcome, _)| outcome.is_complete));
    outcomes
}

fn left_by(world: &World, reported: Option<&StepRecord>) -> Outcome {
    let mut state = world.lock();
    let (status, counts) = reported
        .map_or((Status::Completed, state.stored().checkpoint.counts), |step| {
            (step.status, *step.counts())
        });
    // What was reported must outlast a power cut.
    state.cut_power();
    let (stored, counts) = (state.stored(), Counts { retries: 0, rollbacks: 0, ..counts });
    assert_eq!(Counts { retries: 0, rollbacks: 0, ..stored.checkpoint.counts }, counts);
    let reject = |reject: &Reject| {
        (reject.number, reject.phase, String::from_utf8_lossy(&reject.record).into())
    };
    Outcome {
        rows: stored.rows.clone(),
        rejects: stored.rejects.iter().map(reject).collect(),
        file: state.published.clone(),
        counts,
        is_complete: status == Status::Completed,
    }
}

/// Returns the first case's world.
async fn check_run(seed: u64, cases: &[Planned]) -> World {
    let mut outcomes = run(cases).await;
    for ((case, _), (outcome, world)) in cases.iter().zip(&outcomes) {
        let ((expected, written), sent) = (model(case), world.lock().sent.clone());
        assert_eq!(*outcome, expected, "seed {seed}, {cases:?}");
        assert!(
            !case.has(Stage::Service) || written.iter().all(|item| sent.contains(item)),
            "seed {seed}: an item was not sent"
        );
    }
    outcomes.swap_remove(0).1
}

async fn check(seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    let case = Arc::new(Case::random(&mut random));
    let (expected, unbroken) = (model(&case).0, check_run(seed, &[(case.clone(), None)]).await);
    let durable_steps = {
        let state = unbroken.lock();
        let has = |failing| {
            case.records.iter().any(|record| record.failing.is_some_and(|(_, own)| own == failing))
        };
        // A retry takes a single transaction back to its first record, and drops what was read ahead.
        if expected.is_complete && !has(Failing::Stubborn) && !case.is_one_transaction {
            assert_eq!(
                state.stored().checkpoint.counts.retries,
                state.hiccups,
                "seed {seed}: retries"
            );
            assert!(state.has_processed_each_once(), "seed {seed}: a plain processor ran twice");
        }
        state.durable_steps
    };
    let one = random.usize(..durable_steps);
    let steps = if seed.is_multiple_of(20) { 0..durable_steps } else { one..one + 1 };
    for at in steps {
        check_run(seed, &[(case.clone(), Some((at, Accident::random(&mut random))))]).await;
    }
    if seed % 10 == 1 {
        let mut partition = || {
            (
                Arc::new(Case::random(&mut random)),
                Some((random.usize(..30), Accident::random(&mut random))),
            )
        };
        check_run(seed, &[partition(), partition(), partition()]).await;
    }
}

#[test]
fn the_engine_does_what_the_sequential_model_does() {
    let setting =
        |name, default| std::env::var(name).map_or(default, |value| value.parse::<u64>().unwrap());
    let (first, cases) = (setting("BATCH_MODEL_SEED", 0), setting("BATCH_MODEL_CASES", 10_000));
    let threads = std::thread::available_parallelism().unwrap().get();
    std::thread::scope(|scope| {
        for offset in 0..threads as u64 {
            scope.spawn(move || {
                let runtime =
                    tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
                // In runs of twenty, so that each thread gets its share of the long cases.
                let own =
                    (first..first + cases).filter(|seed| seed / 20 % threads as u64 == offset);
                own.for_each(|seed| runtime.block_on(check(seed)));
            });
        }
    });
}
