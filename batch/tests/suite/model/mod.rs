//! The real engine against a sequential model, on random cases, through crashes.
//!
//! Every case runs unbroken, and with a crash at one of its durable steps. Every twentieth is
//! crashed at each of them in turn, and every tenth is followed by three more as partitions.
//! The rejects of a case are then replayed twice, each time with a crash.
//! `BATCH_MODEL_CASES` and `BATCH_MODEL_SEED` choose the cases.

mod case;
mod sequential;
mod stages;
mod world;

use batch::__private::store::Replay;
use batch::Execution;
use batch::Launch;
use batch::Launcher;
use batch::Reject;
use batch::Status;
use batch::StepRecord;
use batch::store::MemoryRepository;
use batch::store::Repository;
use case::{Case, Failing};
use sequential::{Outcome, model};
use std::sync::Arc;
use world::{Accident, Mortal, Start, World};

type Planned = (Arc<Case>, Option<(usize, Accident)>);

/// Runs one case as a step or several as partitions, and again for as long as a process dies.
async fn run(
    cases: &[Planned],
    history: &MemoryRepository,
    start: &Start,
) -> Vec<(Outcome, World)> {
    let worlds: Vec<_> = cases
        .iter()
        .map(|(case, accident)| World::new(case.clone(), *accident, start.clone()))
        .collect();
    let repository = Mortal(history.clone(), worlds.clone());
    let mut launch = Launch::new("model");
    launch.replay.clone_from(&start.replay);
    // A server that crashes while a step is failing anyway may take finished chunks with it.
    let mut lost_power = cases.iter().any(|(case, accident)| {
        accident.is_some_and(|(_, accident)| accident.cuts_power)
            && !model(case, &start.rows).0.is_complete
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
            Launcher::new(repository.clone()).skip_waits().launch(launch.clone(), body).await;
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
    let (stored, counts) = (state.stored(), counts.without_retries());
    assert_eq!(stored.checkpoint.counts.without_retries(), counts);
    let reject = |reject: &Reject| {
        (reject.number, reject.phase, String::from_utf8_lossy(&reject.record).into())
    };
    Outcome {
        rows: stored.rows.clone(),
        rejects: stored.rejects.iter().map(reject).collect(),
        resolved: stored.resolved.clone(),
        file: state.published.clone(),
        topic: state.topic.clone(),
        tally: stored.checkpoint.tally.as_ref().map_or(0, |tally| tally.parse().unwrap()),
        counts,
        is_complete: status == Status::Completed,
    }
}

/// Returns the first case's world.
async fn check_run(
    seed: u64,
    cases: &[Planned],
    history: &MemoryRepository,
    start: &Start,
) -> World {
    let mut outcomes = run(cases, history, start).await;
    for ((case, _), (outcome, world)) in cases.iter().zip(&outcomes) {
        let ((expected, due), sent) = (model(case, &start.rows), world.lock().sent.clone());
        assert_eq!(*outcome, expected, "seed {seed}, {cases:?}");
        assert!(due.iter().all(|item| sent.contains(item)), "seed {seed}: an item was not sent");
    }
    outcomes.swap_remove(0).1
}

async fn check(seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    let case = Arc::new(Case::random(&mut random));
    let (history, start) = (MemoryRepository::default(), &Start::default());
    let check_fresh =
        async |cases: &[Planned]| check_run(seed, cases, &MemoryRepository::default(), start).await;
    let unbroken = check_run(seed, &[(case.clone(), None)], &history, start).await;
    let expected = model(&case, &start.rows).0;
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
        check_fresh(&[(case.clone(), Some((at, Accident::random(&mut random))))]).await;
    }
    if seed % 10 == 1 {
        let mut partition = || {
            (
                Arc::new(Case::random(&mut random)),
                Some((random.usize(..30), Accident::random(&mut random))),
            )
        };
        check_fresh(&[partition(), partition(), partition()]).await;
    }
    if expected.is_complete {
        check_replays(seed, &unbroken, &history, &mut random).await;
    }
}

/// The second replay has the rejects that the first has resolved too, and must leave those out.
async fn check_replays(
    seed: u64,
    original: &World,
    history: &MemoryRepository,
    random: &mut fastrand::Rng,
) {
    let Execution { id, instance, .. } = history.execution(1).await.unwrap().unwrap();
    let stored = original.lock().stored().clone();
    let (step, file) = ("step".to_owned(), "rejects".into());
    let replay = Replay {
        execution: id,
        instance: instance.uuid,
        step: step.clone(),
        stored_as: step,
        file,
    };
    let mut start = Start { rows: stored.rows, rejects: stored.rejects, replay: Some(replay) };
    for _ in 0..2 {
        let Some(case) = original.case.replay(&start.rejects, random) else { return };
        start.rows.audit.clear();
        let accident = (random.usize(..16), Accident::random(random));
        let world = check_run(seed, &[(Arc::new(case), Some(accident))], history, &start).await;
        let left = world.lock().stored().clone();
        start.rows = left.rows;
        start
            .rejects
            .iter_mut()
            .for_each(|reject| reject.is_resolved |= left.resolved.contains(&reject.number));
        // A launch would resume the replay that has failed, or find the one that has completed.
        let last = history.executions(None, 0, 1).await.unwrap().remove(0).instance;
        Launcher::new(history.clone()).abandon(&last, "the model", None).await.ok();
        history.instance(&last.job, &last.identity, last.generation + 1).await.unwrap();
    }
}

#[test]
fn the_engine_does_what_the_sequential_model_does() {
    let setting =
        |name, default| std::env::var(name).map_or(default, |value| value.parse::<u64>().unwrap());
    let (first, cases) = (setting("BATCH_MODEL_SEED", 0), setting("BATCH_MODEL_CASES", 4_000));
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
