//! An operator's overrides and replays, where they do not go right the first time.

use crate::support::*;
use batch::{
    __private::{CrashInjector, store::Replay},
    store::{Action, Override},
};

#[tasklet(allow_start_if_complete)]
fn connect(#[resource] script: &Script) -> Result<(), Planted> {
    script.call("connect", 0)
}

#[step(chunk = 1)]
fn load_file(input: &Path, #[resource] script: Script) -> impl Pipeline {
    read(csv::<item::Model>(input))
        .check(move |item: &item::Model| script.call("check", item.id))
        .write(insert::<item::Entity>().create_table())
}

#[job]
async fn overridden(job: &Job, input: PathBuf, keyed: bool) -> JobResult {
    job.run(connect()).await?;
    let step = load_file(&input);
    job.run(if keyed { step.key(input.display()) } else { step }).await?;
    Ok(())
}

#[derive(serde::Deserialize)]
struct Line {
    customer: String,
    amount: i64,
}

#[step(chunk = 1, skip(ParseError))]
fn invoice(input: &Path) -> impl Pipeline {
    let total = |lines: &Vec<Line>| to_item(&lines.iter().map(|line| line.amount).sum());
    read(csv::<Line>(input))
        .group(|line| line.customer.clone())
        .process(total)
        .write(insert::<item::Entity>())
}

#[job]
async fn invoices(job: &Job, input: PathBuf) -> JobResult {
    Ok(_ = job.run(invoice(&input)).await?)
}

/// Commits 1 and 2, and fails at 3.
async fn fail_once(db: &Db, keyed: &str) -> (Launcher, Script, Ran) {
    let script = Script::default().fail("check", [3], Planted::Broken, 1);
    let launcher = db.launcher().await.provide(script.clone());
    let input = db.file("in.csv", "id\n1\n2\n3\n").display().to_string();
    let ran = run_job(&launcher, "overridden", &[("input", &input), ("keyed", keyed)]).await;
    (launcher, script, ran.unwrap().failed(&["broken item 3"]))
}

async fn restart(launcher: &Launcher, ran: &Ran, action: Option<Action>) -> Ran {
    let change = action.map(|action| Override { action, user: "ann".to_owned(), reason: None });
    Ran(launcher.restart(&ran.0.execution.instance, Vec::from_iter(change)).await.unwrap())
}

fn other_input(db: &Db) -> Option<Action> {
    Some(Action::Parameter {
        name: "input".to_owned(),
        text: db.path("fixed.csv").display().to_string(),
    })
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_replay_takes_groups_whole_and_keeps_them_apart() {
    let db = &Db::sqlite().await;
    db.create(&["items"]).await;
    let input = db.file("in.csv", "customer,amount\na,1\na,x\na,4\nb,10\na,100\na,x\n");
    let launcher = db.launcher().await;
    let first = run_job(&launcher, "invoices", &[("input", &input.display().to_string())])
        .await
        .unwrap()
        .completed();
    let replay = async |numbers: &[u64]| {
        let line = |&number: &u64| {
            let reject_id = Replay::reject_id(&first.0.execution.instance.uuid, "invoice", number);
            format!("{reject_id},a,{}\n", [1, 2, 4, 10, 100, 200][number as usize - 1])
        };
        let file = db.file(
            "bad.csv",
            "batch_reject,customer,amount\n".to_owned()
                + &numbers.iter().map(line).collect::<String>(),
        );
        Ran(launcher.replay(&first.0, "invoice", &file, Vec::new()).await.unwrap())
    };
    for numbers in [&[1, 3, 5, 6][..], &[2, 1, 3, 5, 6], &[1, 2, 3, 5], &[1, 2, 2, 3, 5, 6]] {
        replay(numbers).await.failed(&["each open reject once"]);
    }
    replay(&[1, 2, 3, 5, 6]).await.completed();
    assert_eq!(db.ids("items").await, [7, 10, 300]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_changed_parameter_holds_for_later_restarts() {
    let db = &Db::sqlite().await;
    let (launcher, _, ran) = fail_once(db, "false").await;
    restart(&launcher, &ran, other_input(db)).await.failed(&["cannot open", "fixed.csv"]);
    db.file("fixed.csv", "id\n1\n2\n4\n");
    restart(&launcher, &ran, None).await.completed();
    assert_eq!(db.ids("items").await, [1, 2, 4]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_changed_parameter_does_not_start_a_step_afresh_under_another_key() {
    let db = &Db::sqlite().await;
    let (launcher, _, ran) = fail_once(db, "true").await;
    db.file("fixed.csv", "id\n1\n2\n4\n");
    for action in [other_input(db), None] {
        restart(&launcher, &ran, action).await.refused(&["another key", "in.csv"]);
    }
    assert_eq!(db.ids("items").await, [1, 2]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_redo_holds_until_it_has_begun_and_no_longer() {
    let db = &Db::sqlite().await;
    let (launcher, script, ran) = fail_once(db, "false").await;
    db.execute("DELETE FROM items").await;
    script.fail("connect", [0], Planted::Broken, 1).fail("check", [2], Planted::Broken, 1);
    restart(&launcher, &ran, Some(Action::Redo("load-file".to_owned())))
        .await
        .failed(&["connect failed"]);
    restart(&launcher, &ran, None).await.failed(&["broken item 2"]);
    restart(&launcher, &ran, None).await.completed();
    assert_eq!(db.ids("items").await, [1, 2, 3]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_step_that_is_passed_after_a_crash_has_the_counts_of_its_checkpoint() {
    let db = &Db::sqlite().await;
    let (launcher, _, ran) = fail_once(db, "false").await;
    // Just after the second commit: `connect`'s, then that of record 3.
    launcher
        .clone()
        .crash_injector(CrashInjector::at(3))
        .restart(&ran.0.execution.instance, Vec::new())
        .await
        .unwrap_err();
    let passed =
        restart(&launcher, &ran, Some(Action::Pass("load-file".to_owned()))).await.completed();
    assert_eq!(
        (passed.0.step("load-file").unwrap().counts().written, db.count("items").await),
        (3, 3)
    );
}
