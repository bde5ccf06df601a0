//! Jobs: flow, tasklets, parameters and stops.

use crate::support::*;

#[tasklet]
async fn reserve(id: i64, tx: &Tx, #[resource] script: &Script) -> Result<String, StageError> {
    add_row(tx, "side", id).await?;
    script.call("reserve", id)?;
    Ok(format!("ticket {id}"))
}

fn is_even(size: &i64) -> Result<(), &'static str> {
    if size % 2 == 0 { Ok(()) } else { Err("it must be even") }
}

#[job]
async fn with_parameters(
    job: &Job,
    a: Option<i64>,
    b: Option<i64>,
    #[param(default = 2, identity = false, validate = is_even)] size: i64,
    more: Vec<i64>,
    negate: bool,
) -> JobResult {
    let sum = a.unwrap_or(0) * 1000 + b.unwrap_or(0) * 100 + size * 10 + more.iter().sum::<i64>();
    Ok(job.run(note(if negate { -sum } else { sum })).await?)
}

#[job(name = "one-shot", restartable = false)]
async fn only_once(job: &Job) -> JobResult {
    Ok(job.run(note(0)).await?)
}

async fn a_completed_step_returns_its_stored_outcome_without_running(db: &Db) {
    db.create(&["items", "side"]).await;
    let script = Script::default().bad("read", [2]).fail("reserve", [7], Planted::Broken, 1).fail(
        "note",
        [1],
        Planted::Broken,
        1,
    );
    let body = async |job: &Job| {
        let loaded = job.run(load(3, 1)).await?;
        assert_eq!(job.run(reserve(7)).await?, "ticket 7");
        Ok(job.run(note(loaded.skipped() as i64)).await?)
    };
    launch(db, &script, body).await.failed(&["reserve failed: broken item 7"]);
    assert_eq!(db.count("side").await, 0);
    launch(db, &script, body).await.failed(&["note failed"]);
    assert_eq!(
        launch(db, &script, body).await.completed().0.execution.exit_status,
        "COMPLETED WITH SKIPS"
    );
    assert_eq!(
        (script.calls("read"), script.calls("reserve"), db.ids("side").await),
        (vec![1, 2, 3], vec![7, 7], vec![7])
    );
}

async fn a_failed_step_fails_the_job_whatever_the_body_returns(db: &Db) {
    let body = async |job: &Job| Ok(job.run(note(1)).await.unwrap_or(()));
    launch(db, &Script::default().broken("note", 1), body).await.failed(&["note failed"]);
}

async fn a_step_runs_twice_only_under_two_keys(db: &Db) {
    let script = Script::default();
    let body = async |job: &Job| {
        job.run(note(1).key("a")).await?;
        job.run(note(2).key("b")).await?;
        Ok(job.run(note(2).key("b")).await?)
    };
    launch(db, &script, body).await.failed(&["note:b failed", ".key(..)"]);
    assert_eq!(script.calls("note"), [1, 2]);
}

async fn a_missing_resource_says_how_to_provide_it(db: &Db) {
    run_with(db.launcher().await, note(1)).await.failed(&["no `Script` was provided", ".provide("]);
}

async fn a_stop_ends_the_job_between_chunks_and_cannot_be_caught(db: &Db) {
    #[step(chunk = 2)]
    fn stopping(#[resource] script: &Script, #[resource] stopper: batch::Stopper) -> impl Pipeline {
        let stop = async move |id: &i64| {
            Ok::<_, Planted>(if *id == 3 {
                stopper.stop()
            })
        };
        read(script.reader(1..=8)).check(stop).write(script.writer())
    }
    db.create(&["items"]).await;
    let script = Script::default();
    let body = async |job: &Job| {
        job.run(stopping()).await.ok();
        Ok(script.call("after", 0)?)
    };
    for (status, rows, afters) in [(Status::Stopped, 4, 0), (Status::Completed, 8, 1)] {
        let launcher = db.launcher().await.provide(script.clone());
        let report = launcher
            .clone()
            .provide(launcher.stopper())
            .launch(Launch::new("test"), body)
            .await
            .unwrap();
        assert_eq!(
            (report.execution.status, db.count("items").await, script.calls("after").len()),
            (status, rows, afters)
        );
    }
}

async fn a_step_that_the_body_drops_is_stopped_and_the_job_is_not_complete(db: &Db) {
    db.create(&["items"]).await;
    let script = Script::default();
    let body = async |job: &Job| {
        let three_writes = async {
            while script.calls("write").len() < 3 {
                tokio::task::yield_now().await
            }
        };
        tokio::select! {
            _ = job.run(load(i64::MAX, 0).chunk(1)) => {}
            () = three_writes => {}
        }
        Ok(())
    };
    let ran = launch(db, &script, body).await;
    assert_eq!(
        (ran.0.execution.status, ran.counts().written as i64),
        (Status::Stopped, db.count("items").await)
    );
}

async fn parameters_identify_the_instance_and_none_carries_over(db: &Db) {
    let script = Script::default();
    let launcher = db.launcher().await.provide(script.clone());
    let run = async |flags: &[(&str, &str)]| run_job(&launcher, "with-parameters", flags).await;
    let odd = run(&[("a", "1"), ("size", "3")]).await;
    assert!(matches!(odd, Err(LaunchError::Usage(why)) if why.contains("must be even")));
    assert!(matches!(run(&[("a", "one")]).await, Err(LaunchError::Usage(_))));
    assert_eq!(db.count("BATCH_JOB_INSTANCE").await, 0);
    run(&[("a", "1")]).await.unwrap().completed();
    run(&[("b", "2"), ("more", "3"), ("more", "4"), ("negate", "true")]).await.unwrap().completed();
    assert!(matches!(
        run(&[("a", "01"), ("size", "4")]).await,
        Err(LaunchError::AlreadyComplete(_))
    ));
    assert_eq!(script.calls("note"), [1020, -227]);
    assert_eq!(
        db.count(
            "BATCH_JOB_EXECUTION_PARAMS WHERE PARAMETER_NAME = 'size' AND PARAMETER_VALUE = '2' \
         AND IDENTIFYING = 'N'"
        )
        .await,
        2
    );
}

async fn a_job_that_is_not_restartable_is_not_resumed(db: &Db) {
    let launcher = db.launcher().await.provide(Script::default().broken("note", 0));
    run_job(&launcher, "one-shot", &[]).await.unwrap().failed(&["broken item 0"]);
    assert!(matches!(
        run_job(&launcher, "one-shot", &[]).await,
        Err(LaunchError::NotRestartable(_))
    ));
}

async fn an_instance_has_one_owner_within_a_process_too(db: &Db) {
    let launcher = db.launcher().await;
    let body = async |_: &Job| {
        for rival in [launcher.clone(), db.launcher().await] {
            let second = rival.launch(Launch::new("test"), async |_| Ok(())).await;
            assert!(matches!(second, Err(LaunchError::RunningElsewhere(Some(_)))), "{second:?}");
        }
        Ok(())
    };
    Ran(launcher.launch(Launch::new("test"), body).await.unwrap()).completed();
}

on_every_database!(
    a_completed_step_returns_its_stored_outcome_without_running,
    a_failed_step_fails_the_job_whatever_the_body_returns,
    a_step_runs_twice_only_under_two_keys,
    a_missing_resource_says_how_to_provide_it,
    a_stop_ends_the_job_between_chunks_and_cannot_be_caught,
    a_step_that_the_body_drops_is_stopped_and_the_job_is_not_complete,
    parameters_identify_the_instance_and_none_carries_over,
    a_job_that_is_not_restartable_is_not_resumed,
    an_instance_has_one_owner_within_a_process_too
);
