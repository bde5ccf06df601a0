//! `#[listener]`: the order of the hooks, and what they are given.

use crate::support::*;
use std::sync::{Arc, Mutex};

#[derive(Clone, Default)]
struct Diary(Arc<Mutex<Vec<String>>>);

impl Diary {
    fn add(&self, line: impl Into<String>) {
        self.0.lock().unwrap().push(line.into());
    }

    fn lines(&self, starts: &[&str]) -> Vec<String> {
        let lines = self.0.lock().unwrap();
        lines
            .iter()
            .filter(|line| starts.iter().any(|start| line.starts_with(start)))
            .cloned()
            .collect()
    }
}

#[listener]
impl Diary {
    fn before_step(&self, progress: &Progress) {
        self.add(format!("step {}", progress.step));
    }

    fn after_step(&self, step: &StepRecord) -> Option<ExitStatus> {
        self.add(format!("step {}", step.status));
        (step.counts().skipped() > 0).then(|| "NEEDS REVIEW".into())
    }

    fn before_chunk(&self) {
        self.add("chunk");
    }

    fn after_chunk(&self, progress: &Progress) {
        self.add(format!("chunk done, {} written", progress.counts.written));
    }

    fn chunk_error(&self, error: &DynError) {
        self.add(format!("chunk failed: {error}"));
    }

    fn before_read(&self) {
        self.add("read");
    }

    fn after_read(&self, id: &i64) {
        self.add(format!("read {id}"));
    }

    fn read_error(&self, error: &Planted) {
        self.add(format!("read failed: {error}"));
    }

    fn before_process(&self, id: &i64) {
        self.add(format!("process {id}"));
    }

    fn after_process(&self, id: &i64) {
        self.add(format!("processed {id}"));
    }

    fn process_error(&self, id: &i64, error: &Planted) {
        self.add(format!("process {id} failed: {error}"));
    }

    fn before_write(&self, ids: &[i64]) {
        self.add(format!("write {ids:?}"));
    }

    fn after_write(&self, ids: &[i64]) {
        self.add(format!("written {ids:?}"));
    }

    fn write_error(&self, error: &DynError) {
        self.add(format!("write failed: {error}"));
    }
}

#[step(chunk = 2, skip(Planted::Bad(..)), listener(diary))]
fn heard(#[resource] script: &Script, #[resource] diary: Diary) -> impl Pipeline {
    read(script.reader(1..=4)).process(script.processor()).write(script.writer())
}

struct Auditor(Diary);

#[listener]
impl Auditor {
    fn before_job(&self, execution: &Execution) {
        self.0.add(format!("job {}", execution.instance.job));
    }

    fn after_job(&self, report: &Report) -> Option<ExitStatus> {
        let failures: Vec<_> =
            report.failures().filter_map(|failure| failure.step.clone()).collect();
        self.0.add(format!(
            "job {}, {} written, {failures:?}",
            report.execution.status,
            report.steps[0].counts().written
        ));
        Some("AUDITED".into())
    }
}

#[listener(after_step)]
fn refuse_to_end() -> Result<(), Planted> {
    Err(Planted::Broken(9))
}

#[tasklet(listener(refuse_to_end))]
fn never_accepted() {}

async fn hear(db: &Db, script: Script, body: impl AsyncFnOnce(&Job) -> JobResult) -> (Ran, Diary) {
    db.create(&["items"]).await;
    let diary = Diary::default();
    let launcher = db.launcher().await.provide(script).provide(diary.clone());
    (Ran(launcher.launch(Launch::new("test"), body).await.unwrap()), diary)
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn each_hook_is_called_in_its_place_and_one_sets_the_exit_status() {
    let db = &Db::sqlite().await;
    let script = Script::default().bad("read", [2]).bad("process", [3]);
    let body =
        async |job: &Job| Ok(assert_eq!(job.run(heard()).await?.exit_status, "NEEDS REVIEW"));
    let (ran, diary) = hear(db, script, body).await;
    ran.completed();
    // Reading and processing run ahead of writing, so each has its own order.
    let ahead = [
        "read",
        "read 1",
        "read",
        "read failed: bad item 2",
        "process 1",
        "processed 1",
        "read",
        "read 3",
        "read",
        "read 4",
        "process 3",
        "process 3 failed: bad item 3",
        "process 4",
        "processed 4",
        "read",
    ];
    assert_eq!(diary.lines(&["read", "process"]), ahead);
    let chunks = [
        "chunk",
        "write [1]",
        "written [1]",
        "chunk done, 1 written",
        "chunk",
        "write [4]",
        "written [4]",
        "chunk done, 2 written",
    ];
    assert_eq!(diary.lines(&["chunk", "writ"]), chunks);
    assert_eq!(diary.lines(&["step"]), ["step heard", "step COMPLETED"]);
    assert_eq!(
        db.column::<String>("SELECT EXIT_CODE FROM BATCH_STEP_EXECUTION").await,
        ["NEEDS REVIEW"]
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_failure_reaches_the_hooks_of_the_write_the_chunk_the_step_and_the_job() {
    let db = &Db::sqlite().await;
    let body = async |job: &Job| {
        job.listen(Auditor(Diary::clone(&*job.resource()?))).await?;
        _ = job.attempt(heard()).await?;
        Ok(job.run(note(1)).await?)
    };
    let (ran, diary) = hear(db, Script::default().broken("write", 3).broken("note", 1), body).await;
    assert_eq!(ran.failed(&["note failed"]).0.execution.exit_status, "AUDITED");
    let lines = diary.lines(&["job", "step", "write failed", "chunk failed"]);
    assert!(lines[3].contains("broken item 3"), "{lines:?}");
    assert_eq!(lines[..3], ["job test", "step heard", "write failed: broken item 3"]);
    assert_eq!(lines[4..], ["step FAILED", r#"job FAILED, 2 written, ["heard", "note"]"#]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_hook_that_fails_fails_its_step() {
    let db = &Db::sqlite().await;
    db.run(&Script::default(), never_accepted())
        .await
        .failed(&["never-accepted failed", "broken item 9"]);
}

struct Objector;

#[listener]
impl Objector {
    fn after_job(&self) -> Result<(), Planted> {
        Err(Planted::Broken(8))
    }
}

#[step(listener(diary, refuse_to_end))]
fn observed(#[resource] diary: StepDiary) -> impl Pipeline {
    read(iter(1..=1)).write(|_: &[i32]| Ok::<_, Planted>(()))
}

#[derive(Clone)]
struct StepDiary(Diary);

#[listener]
impl StepDiary {
    fn after_step(&self) {
        self.0.add("step ended");
    }
}

#[tokio::test]
async fn a_hook_that_fails_at_the_end_does_not_silence_the_others() {
    let (db, diary) = (Db::sqlite().await, Diary::default());
    let launcher = db.launcher().await.provide(StepDiary(diary.clone()));
    let body = async |job: &Job| {
        job.listen(Auditor(diary.clone())).await?;
        job.listen(Objector).await?;
        Ok(job.run(observed()).await.map(drop)?)
    };
    Ran(launcher.launch(Launch::new("test"), body).await.unwrap()).failed(&["broken item 9"]);
    let ends = ["step ended", r#"job FAILED, 1 written, ["observed"]"#];
    assert_eq!(diary.lines(&["step ended", "job FAILED"]), ends);
}
