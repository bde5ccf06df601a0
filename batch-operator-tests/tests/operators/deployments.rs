//! Programs that change under an unfinished instance.

use crate::operator::*;

const PAY: &str = "run pay --input in.csv";

/// Kills the load once four of six records are committed.
async fn kill_load(db: &Db, deployed: &str) {
    db.with_tables().await.payments("in.csv", 1..=6);
    let moment = if deployed.contains("prepare") { "DEPLOYED=prepare" } else { "" };
    db.enter(&format!("{moment} DIE=moment-2 {PAY}")).exits(137, &[]);
    assert_eq!(db.paid().await, ids(1..=4));
}

async fn a_renamed_step_is_refused_before_it_writes_and_the_printed_rename_resumes_it(db: &Db) {
    kill_load(db, "").await;
    let refused = db
        .enter(&format!("DEPLOYED=load-renamed {PAY}"))
        .exits(6, &["load-renamed was refused", "load, which has committed 4 record(s)"]);
    assert_eq!(db.paid().await, ids(1..=4));
    let rename = refused.command("--rename load=load-renamed");
    db.enter(&format!("DEPLOYED=load-renamed FAIL=notify {rename}"))
        .exits(1, &["notify is broken"]);
    let report = db.enter(&format!("DEPLOYED=load-renamed {PAY} --json")).exits(0, &[]).json();
    let load = &report["steps"][0];
    assert_eq!(
        (load["name"].as_str(), load["status"].as_str(), load["written"].as_i64()),
        (Some("load-renamed"), Some("COMPLETED"), Some(6))
    );
    assert_eq!((db.paid().await, report["steps"].as_array().unwrap().len()), (ids(1..=6), 4));
}

async fn an_instance_keeps_its_identity_when_the_job_gains_parameters_with_defaults(db: &Db) {
    db.with_tables().await;
    for (name, first, accident, code, end) in [
        ("done", 1, "", 0, "COMPLETED"),
        ("run", 11, "FAIL=id-13", 1, "id-13 is broken"),
        ("restart", 21, "FAIL=notify", 1, "notify is broken"),
    ] {
        db.payments(&format!("{name}.csv"), first..first + 4);
        db.enter(&format!("DEPLOYED=no-archive {accident} run pay --input {name}.csv"))
            .exits(code, &[end]);
    }
    db.upgrade("pay", "pay-in-currency").await;
    db.enter("run pay-in-currency --input done.csv").exits(4, &[]);
    db.enter("run pay-in-currency --input done.csv --currency EUR").exits(4, &[]);
    db.enter("run pay-in-currency --input run.csv").exits(0, &[]);
    db.enter("restart 3").exits(0, &[]);
    db.enter("prune --older-than 0s").exits(0, &["pruned: 3"]);
    for name in ["done", "run", "restart"] {
        db.enter(&format!("run pay-in-currency --input {name}.csv")).exits(4, &[]);
    }
    assert_eq!(db.paid().await, [ids(1..=4), ids(11..=14), ids(21..=24)].concat());

    db.enter("run pay-in-currency --input done.csv --currency USD").exits(0, &[]);
    db.enter("run pay-in-currency --input done.csv --again").exits(0, &[]);
    db.enter("run pay-in-currency --input done.csv").exits(4, &[]);
    assert_eq!(db.count("payments WHERE id = 1").await, 3);
}

async fn a_password_in_a_parameter_is_stored_nowhere_and_is_given_again_to_resume(db: &Db) {
    db.with_tables().await;
    let url = |password: &str| format!("https://ann:{password}@example.com/v1");
    let failed = db
        .enter(&format!("FAIL=call run pay-api --api {}", url("s3cret")))
        .exits(1, &["ann:***@", "BATCH_PARAM_API"]);
    let restart = failed.command("restart 1");
    db.enter(&restart).exits(2, &["BATCH_PARAM_API", "--param api="]);
    db.enter(&format!("FAIL=call BATCH_PARAM_API={} {restart}", url("s3cret")))
        .exits(1, &["call is broken"]);
    db.enter(&format!("FAIL=call {restart} --param api={}", url("s3cret")))
        .exits(1, &["call is broken"]);
    db.enter(&format!("run pay-api --api {}", url("s3cret-2"))).exits(0, &["execution 4"]);
    assert_eq!((db.count("notes").await, db.count("BATCH_JOB_INSTANCE").await), (1, 1));

    let shown = ["history", "history --json", "show 1", "show 3", "show 4 --json"]
        .map(|line| db.enter(line).exits(0, &["***"]));
    assert!(!format!("{failed:?}{shown:?}").contains("s3cret"));
    for place in [
        "BATCH_JOB_EXECUTION_PARAMS WHERE PARAMETER_VALUE",
        "BATCH_JOB_EXECUTION WHERE EXIT_MESSAGE",
        "BATCH_JOB_EXECUTION_CONTEXT WHERE SERIALIZED_CONTEXT",
        "BATCH_STEP_EXECUTION_CONTEXT WHERE SERIALIZED_CONTEXT",
        "BATCH_CHECKPOINT WHERE STATE",
    ] {
        assert_eq!(db.count(&format!("{place} LIKE '%s3cret%'")).await, 0, "{place}");
    }
}

on_every_database!(
    a_renamed_step_is_refused_before_it_writes_and_the_printed_rename_resumes_it,
    an_instance_keeps_its_identity_when_the_job_gains_parameters_with_defaults,
    a_password_in_a_parameter_is_stored_nowhere_and_is_given_again_to_resume
);

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_rename_that_the_code_declares_needs_no_operator() {
    let db = &Db::sqlite().await;
    kill_load(db, "").await;
    db.enter(&format!("DEPLOYED=load-declared {PAY}")).exits(0, &["load-declared"]);
    assert_eq!(db.paid().await, ids(1..=6));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_completed_step_under_another_name_does_not_run_again_and_keeps_its_rejects() {
    let db = &Db::sqlite().await;
    db.with_tables().await.payments("in.csv", [1, -2, 3]);
    db.enter(&format!("FAIL=notify {PAY}")).exits(1, &["notify is broken"]);
    let refused =
        db.enter(&format!("DEPLOYED=load-renamed {PAY}")).exits(6, &["load, which has completed"]);
    db.enter(&format!("DEPLOYED=load-renamed {}", refused.command("--rename"))).exits(0, &[]);
    db.enter("DEPLOYED=load-renamed ALLOW=refunds rejects 3 --replay").exits(0, &[]);
    assert_eq!(db.paid().await, ids(1..=3));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn renamed_partitions_go_on_with_their_work() {
    let db = &Db::sqlite().await;
    db.with_tables().await.payments("a.csv", 1..=3);
    db.payments("b.csv", 4..=8);
    db.enter("FAIL=id-7 run pay-files --pattern '*.csv'").exits(1, &["id-7 is broken"]);
    let refused = db
        .enter("DEPLOYED=load-renamed restart 1")
        .exits(6, &["load-file-renamed:partitions was refused"]);
    db.enter(&format!("DEPLOYED=load-renamed {}", refused.command("--rename")))
        .exits(0, &["2 of 2 COMPLETED"]);
    assert_eq!(db.paid().await, ids(1..=8));
    db.enter("run pay-files --pattern '*.csv'").exits(4, &[]);
    db.payments("c.csv", [9]);
    db.enter("run pay-files --pattern '*.csv'").exits(6, &["c.csv"]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn no_job_completes_over_a_removed_steps_unfinished_work_until_it_is_passed() {
    let db = &Db::sqlite().await;
    kill_load(db, "").await;
    let refused =
        db.enter(&format!("DEPLOYED=no-load {PAY}")).exits(6, &["load, which has committed 4"]);
    assert_eq!(db.count("notes").await, 0);
    let new = db
        .enter(&format!("DEPLOYED=no-load,no-archive {}", refused.command("--new-step notify")))
        .exits(6, &["finish was refused"]);
    let left = db
        .enter(&format!("DEPLOYED=no-load,no-archive {}", new.command("--new-step finish")))
        .exits(6, &["no longer runs this step"]);
    db.enter(&format!("DEPLOYED=no-load,no-archive {}", left.command("--pass load")))
        .exits(0, &["COMPLETED WITH STEPS PASSED"]);
    assert_eq!((db.paid().await, db.count("notes").await), (ids(1..=4), 1));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn removing_a_completed_step_is_safe() {
    let db = &Db::sqlite().await;
    kill_load(db, "prepare").await;
    db.enter(PAY).exits(0, &[]);
    assert_eq!(db.paid().await, ids(1..=6));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_step_that_is_added_before_begun_work_waits_for_the_operators_word() {
    let db = &Db::sqlite().await;
    kill_load(db, "").await;
    let refused = db.enter(&format!("DEPLOYED=prepare {PAY}")).exits(6, &["run-sql was refused"]);
    db.enter(&format!("DEPLOYED=prepare {}", refused.command("--new-step"))).exits(0, &[]);
    assert_eq!(db.paid().await, ids(1..=6));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn steps_that_have_run_may_change_places() {
    let db = &Db::sqlite().await;
    db.with_tables().await.payments("a.csv", 1..=4);
    db.enter("FAIL=id-3 run relay --input a.csv").exits(1, &["id-3 is broken"]);
    db.enter("DEPLOYED=notify-last restart 1").exits(0, &[]);
    assert_eq!((db.paid().await, db.count("notes").await), (ids(1..=4), 1));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_branch_that_overtakes_another_on_a_restart_is_no_change() {
    let db = &Db::sqlite().await;
    db.with_tables().await.payments("in.csv", 1..=4);
    db.enter("FAIL=notify,id-3 run branches --input in.csv").exits(1, &["is broken"]);
    db.enter("restart 1").exits(0, &[]);
    assert_eq!(db.paid().await, ids(1..=4));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn an_instance_keeps_its_identity_when_parameters_with_defaults_are_removed_again() {
    let db = &Db::sqlite().await;
    db.with_tables().await.payments("done.csv", 1..=4);
    db.payments("half.csv", 5..=8);
    db.enter("run pay-in-currency --input done.csv").exits(0, &[]);
    db.enter("FAIL=id-7 run pay-in-currency --input half.csv").exits(1, &["id-7 is broken"]);
    db.upgrade("pay-in-currency", "pay").await;
    db.enter("run pay --input done.csv").exits(4, &[]);
    db.enter("run pay --input half.csv").exits(0, &[]);
    assert_eq!(db.paid().await, ids(1..=8));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_switch_that_was_turned_off_is_not_taken_for_its_default() {
    let db = &Db::sqlite().await;
    db.with_tables().await.payments("in.csv", [1]);
    db.enter("run pay-in-currency --input in.csv --announce=false").exits(0, &[]);
    db.enter("run pay-in-currency --input in.csv").exits(0, &[]);
    assert_eq!(db.count("notes").await, 1);
}
