//! Branches, loops, parallel steps, jobs inside jobs, and how a job ends.

use crate::support::*;
use std::sync::{Arc, Barrier};

#[tasklet(allow_start_if_complete)]
fn warm_up(#[resource] script: &Script) -> Result<(), Planted> {
    script.call("warm up", 0)
}

#[step(chunk = 2, allow_start_if_complete)]
fn reload(#[resource] script: &Script) -> impl Pipeline {
    read(script.reader(1..=3)).write(script.writer())
}

#[tasklet(start_limit = 2)]
fn dial(#[resource] script: &Script) -> Result<(), Planted> {
    script.call("dial", 0)
}

/// Goes on only once the other party has come as far.
#[step]
fn meet(id: i64, #[resource] barrier: Arc<Barrier>) -> impl Pipeline {
    read(iter([id]))
        .check(move |_: &i64| Ok::<_, Planted>(_ = barrier.wait()))
        .process(to_item)
        .write(insert::<item::Entity>())
}

#[job]
async fn inner(job: &Job, value: i64) -> JobResult {
    Ok(job.run(note(value)).await?)
}

#[job(repeatable)]
async fn hourly(job: &Job) -> JobResult {
    Ok(job.run(note(1)).await?)
}

#[job]
async fn rehearsed(job: &Job, #[param(rehearsal)] dry_run: bool) -> JobResult {
    Ok(job.run(note(dry_run.into())).await?)
}

fn names(ran: &Ran) -> Vec<&str> {
    ran.0.steps.iter().map(|step| &*step.name).collect()
}

async fn a_restart_takes_the_branch_that_a_failed_attempt_took(db: &Db) {
    let script = Script::default().fail("note", [1, 3], Planted::Broken, 1);
    let body = async |job: &Job| {
        let next = if job.attempt(note(1).key("try")).await?.is_ok() { 2 } else { 3 };
        Ok(job.run(note(next)).await?)
    };
    assert_eq!(launch(db, &script, body).await.failed(&["broken item 3"]).0.failures().count(), 2);
    let ran = launch(db, &script, body).await.completed();
    assert_eq!(
        (script.calls("note"), ran.0.step("note:try").unwrap().status),
        (vec![1, 3, 3], Status::Failed)
    );
}

async fn a_loop_over_a_kept_value_resumes_at_its_failed_turn(db: &Db) {
    let script = Script::default().fail("note", [2], Planted::Broken, 1);
    let body = async |job: &Job| {
        let list = async || Ok(script.call("list", 0).map(|()| vec![1, 2, 3])?);
        for value in job.once("list", list).await? {
            job.run(note(value).key(value)).await?;
        }
        Ok(())
    };
    launch(db, &script, body).await.failed(&["note:2 failed"]);
    launch(db, &script, body).await.completed();
    assert_eq!((script.calls("list"), script.calls("note")), (vec![0], vec![1, 2, 2, 3]));
}

async fn two_steps_run_at_the_same_time(db: &Db) {
    db.create(&["items"]).await;
    let body = async |job: &Job| {
        Ok(_ = tokio::try_join!(job.run(meet(1).key(1)), job.run(meet(2).key(2)))?)
    };
    Ran(db
        .launcher()
        .await
        .provide(Barrier::new(2))
        .launch(Launch::new("test"), body)
        .await
        .unwrap())
    .completed();
    assert_eq!(db.ids("items").await, [1, 2]);
}

async fn a_parallel_step_is_stopped_by_its_siblings_failure_and_resumed(db: &Db) {
    db.create(&["items"]).await;
    let script = Script::default().fail("note", [1], Planted::Broken, 1);
    let body = async |job: &Job| {
        Ok(_ = tokio::try_join!(job.run(load(60, 0).chunk(1)), job.run(note(1)))?)
    };
    let ran = launch(db, &script, body).await.failed(&["note failed"]);
    assert!(ran.0.steps.iter().all(|step| !step.status.is_running()));
    launch(db, &script, body).await.completed();
    assert_eq!(db.ids("items").await, Vec::from_iter(1..=60));
}

async fn a_job_stops_at_each_gate_once_and_ends_with_its_own_exit_status(db: &Db) {
    let script = Script::default();
    let body = async |job: &Job| {
        job.run(note(1).key(1)).await?;
        job.stop("AWAITING APPROVAL").await?;
        job.run(note(2).key(2)).await?;
        job.stop("AWAITING PAYMENT").await?;
        Ok(job.set_exit_status("PAID"))
    };
    for expected in [
        (Status::Stopped, "AWAITING APPROVAL"),
        (Status::Stopped, "AWAITING PAYMENT"),
        (Status::Completed, "PAID"),
    ] {
        let execution = launch(db, &script, body).await.0.execution;
        assert_eq!((execution.status, &*execution.exit_status), expected);
    }
    assert_eq!(script.calls("note"), [1, 2]);
}

async fn a_step_may_start_again_when_complete_or_only_so_often(db: &Db) {
    db.create(&["items"]).await;
    let script = Script::default().broken("dial", 0);
    let body = async |job: &Job| {
        job.run(warm_up()).await?;
        assert_eq!(job.run(reload()).await?.written, 3);
        Ok(job.run(dial()).await?)
    };
    launch(db, &script, body).await.failed(&["broken"]);
    launch(db, &script, body).await.failed(&["broken"]);
    launch(db, &script, body).await.refused(&["2 time(s)", "start_limit"]);
    assert_eq!(
        (script.calls("warm up").len(), script.calls("dial").len(), db.count("items").await),
        (3, 2, 9)
    );
}

on_every_database!(
    a_restart_takes_the_branch_that_a_failed_attempt_took,
    a_loop_over_a_kept_value_resumes_at_its_failed_turn,
    two_steps_run_at_the_same_time,
    a_parallel_step_is_stopped_by_its_siblings_failure_and_resumed,
    a_job_stops_at_each_gate_once_and_ends_with_its_own_exit_status,
    a_step_may_start_again_when_complete_or_only_so_often
);

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_job_fails_with_its_own_exit_status() {
    let db = &Db::sqlite().await;
    let ran =
        launch(db, &Script::default(), async |job| Err(job.fail("UNBALANCED", "off by 3"))).await;
    assert_eq!(ran.failed(&["off by 3"]).0.execution.exit_status, "UNBALANCED");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_gate_in_a_loop_stops_each_turn_whatever_a_listener_calls_the_exit_status() {
    let db = &Db::sqlite().await;
    #[listener(after_job)]
    fn rename() -> Option<ExitStatus> {
        Some("SEEN".into())
    }
    let body = async |job: &Job| {
        job.listen(rename {}).await?;
        for _ in 0..2 {
            job.stop("WAITING").await?;
        }
        Ok(())
    };
    for expected in ["WAITING", "WAITING", "SEEN"] {
        assert_eq!(launch(db, &Script::default(), body).await.0.execution.exit_status, expected);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn one_job_runs_inside_another_twice() {
    let db = &Db::sqlite().await;
    let body = async |job: &Job| {
        inner(&job.within("north"), 1).await?;
        inner(&job.within("south"), 2).await
    };
    assert_eq!(
        names(&launch(db, &Script::default(), body).await.completed()),
        ["north/note", "south/note"]
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_repeatable_job_starts_anew_once_it_is_complete_and_not_before() {
    let db = &Db::sqlite().await;
    let launcher =
        db.launcher().await.provide(Script::default().fail("note", [1], Planted::Broken, 1));
    let mut generations = Vec::new();
    for _ in 0..3 {
        generations
            .push(run_job(&launcher, "hourly", &[]).await.unwrap().0.execution.instance.generation);
    }
    assert_eq!(generations, [0, 0, 1]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_rehearsal_runs_any_number_of_times_and_does_not_use_up_the_real_run() {
    let db = &Db::sqlite().await;
    let script = Script::default();
    let launcher = db.launcher().await.provide(script.clone());
    for dry_run in ["true", "true", "false", "true"] {
        run_job(&launcher, "rehearsed", &[("dry-run", dry_run)]).await.unwrap().completed();
    }
    assert!(matches!(
        run_job(&launcher, "rehearsed", &[]).await,
        Err(LaunchError::AlreadyComplete(_))
    ));
    assert_eq!(script.calls("note"), [1, 1, 0, 1]);
}
