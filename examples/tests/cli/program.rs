//! Runs the examples' binary in a test's folder, on its database.

pub use crate::database::Db;
pub use serde_json::{Value, json};
use std::{
    io::{BufRead, BufReader},
    path::PathBuf,
    process::{Child, Command, Output, Stdio},
    time::{Duration, Instant},
};

pub const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/data/trades.csv");
pub const HEADER: &str = "id,account,symbol,quantity,price,traded_on,note\n";

#[derive(Debug)]
pub struct Ended {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ended {
    pub fn of(output: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            code: output.status.code(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }

    /// Checks the exit code, and that the output has all of `words`.
    #[track_caller]
    pub fn exits(self, code: i32, words: &[&str]) -> Self {
        // Every other code stands for a single cause.
        let has_many_causes = matches!(code, 1 | 2 | 6);
        assert!(!(has_many_causes && words.is_empty()), "name the cause, or any would pass");
        let said = format!("{}{}", self.stdout, self.stderr);
        assert!(
            self.code == Some(code) && words.iter().all(|word| said.contains(word)),
            "expected {code} and {words:?}, got {:?}:\n{said}",
            self.code
        );
        self
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }

    pub fn json_lines(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

/// Killed when dropped, so that a failed test leaves no process behind.
pub struct Running(Option<Child>);

impl Running {
    pub fn of(command: &mut Command) -> Self {
        Self(Some(command.stdin(Stdio::null()).spawn().unwrap()))
    }

    pub fn first_line(&mut self) -> String {
        BufReader::new(self.0.as_mut().unwrap().stdout.as_mut().unwrap())
            .lines()
            .next()
            .unwrap()
            .unwrap()
    }

    pub fn id(&self) -> u32 {
        self.0.as_ref().unwrap().id()
    }

    pub fn signal(&self, name: &str) {
        let kill = format!("kill -s {name} {}", self.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    pub fn wait(mut self) -> Ended {
        Ended::of(self.0.take().unwrap().wait_with_output().unwrap())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(mut child) = self.0.take() {
            child.kill().and_then(|()| child.wait()).ok();
        }
    }
}

impl Db {
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(crate::PROGRAM);
        command
            .args(line.split(' '))
            .current_dir(self.path(""))
            .env_clear()
            .env("DATABASE_URL", &self.url);
        command
    }

    pub fn start(&self, line: &str) -> Running {
        start(&mut self.command(line))
    }

    pub fn batch(&self, line: &str) -> Ended {
        self.start(line).wait()
    }

    pub fn trades(&self, name: &str, ids: impl Iterator<Item = u32>) -> PathBuf {
        let rows = ids.map(|id| format!("{id},ACC1,AAPL,2,1.2500,2026-03-02,\n"));
        self.file(name, HEADER.to_owned() + &rows.collect::<String>())
    }

    /// Waits until a table exists and has this many matching rows.
    pub async fn until(&self, rows: i64, table_and_condition: &str) {
        use batch::sea_orm::ConnectionTrait;
        let deadline = Instant::now() + Duration::from_secs(60);
        let probe = format!("SELECT 1 FROM {table_and_condition} LIMIT 1");
        while self.connection.execute_unprepared(&probe).await.is_err()
            || self.count(table_and_condition).await < rows
        {
            assert!(Instant::now() < deadline, "{table_and_condition} never had {rows} rows");
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    }
}

pub fn start(command: &mut Command) -> Running {
    Running::of(command.stdout(Stdio::piped()).stderr(Stdio::piped()))
}
