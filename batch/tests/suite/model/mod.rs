//! The real engine against a sequential model, on random cases, through crashes.
//!
//! Every case runs unbroken, and with a crash at one of its durable steps. Every twentieth is
//! crashed at each of them in turn. `BATCH_MODEL_CASES` and `BATCH_MODEL_SEED` choose the cases.

mod case;
mod stages;
mod world;

use batch::{Counts, Launch, Launcher, Phase, Status, store::MemoryRepository};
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

/// Runs the job, and again for as long as its process dies.
async fn run(
    case: &Arc<Case>,
    mut accident: Option<(usize, Accident)>,
    will_complete: bool,
) -> (Outcome, World) {
    let (world, history) = (World::new(case.clone(), accident), MemoryRepository::default());
    loop {
        let launcher = Launcher::new(Mortal(history.clone(), world.clone())).skip_waits();
        let body =
            async |job: &batch::Job| Ok(job.run(stages::step(case, &world)).await.map(drop)?);
        let launched = launcher.launch(Launch::new("model"), body).await;
        // A server that crashes while a step is failing anyway may take finished chunks with it.
        let lost_power =
            !will_complete && accident.take().is_some_and(|(_, accident)| accident.cuts_power);
        if world.revive() || lost_power {
            continue;
        }
        let (status, counts) = match launched {
            Ok(report) => (report.execution.status, report.steps[0].checkpoint.counts),
            Err(batch::LaunchError::AlreadyComplete(_)) => {
                (Status::Completed, world.lock().stored().checkpoint.counts)
            }
            Err(other) => panic!("{other}"),
        };
        // What was reported must outlast a power cut.
        let mut state = world.lock();
        state.cut_power();
        let stored = state.stored();
        assert_eq!(
            Counts { retries: 0, rollbacks: 0, ..stored.checkpoint.counts },
            Counts { retries: 0, rollbacks: 0, ..counts }
        );
        let outcome = Outcome {
            rows: stored.rows.clone(),
            rejects: stored
                .rejects
                .iter()
                .map(|reject| {
                    (reject.number, reject.phase, String::from_utf8_lossy(&reject.record).into())
                })
                .collect(),
            file: state.published.clone(),
            counts: Counts { retries: 0, rollbacks: 0, ..counts },
            is_complete: status == Status::Completed,
        };
        drop(state);
        return (outcome, world);
    }
}

async fn check(seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    let case = Arc::new(Case::random(&mut random));
    let (expected, written) = model(&case);
    let check_run = async |accident| {
        let (outcome, world) = run(&case, accident, expected.is_complete).await;
        assert_eq!(outcome, expected, "seed {seed}, {accident:?}, {case:?}");
        let sent = world.lock().sent.clone();
        assert!(
            !case.has(Stage::Service) || written.iter().all(|item| sent.contains(item)),
            "seed {seed}: an item was not sent"
        );
        world
    };

    let unbroken = check_run(None).await;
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
        check_run(Some((at, Accident::random(&mut random)))).await;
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
