//! Types commands, and reads what they say to type next.

pub use crate::program::{Db, Ended};
use std::process::Command;

impl Ended {
    /// The commands that it has printed, in order, each without the program's name.
    pub fn commands(&self) -> Vec<String> {
        let said = self.stdout.lines().chain(self.stderr.lines());
        said.filter_map(|line| line.trim_start().strip_prefix("operated "))
            .map(str::to_owned)
            .collect()
    }

    /// The first printed command that has these words.
    #[track_caller]
    pub fn command(&self, words: &str) -> String {
        let found = self.commands().into_iter().find(|command| command.contains(words));
        found.unwrap_or_else(|| panic!("no command has {words:?} in:\n{}", self.stderr))
    }
}

impl Db {
    /// The line is read as a shell would, so it may start with variables such as `FAIL=notify`.
    pub fn shell(&self, line: &str) -> Command {
        let words = shlex::split(line).unwrap();
        let variables = words.iter().map_while(|word| word.split_once('=')).count();
        let mut command = Command::new(crate::PROGRAM);
        command.current_dir(self.path("")).env_clear().env("DATABASE_URL", &self.url);
        command
            .envs(words[..variables].iter().filter_map(|word| word.split_once('=')))
            .args(&words[variables..]);
        command
    }

    pub fn enter(&self, line: &str) -> Ended {
        Ended::of(self.shell(line).output().unwrap())
    }

    pub async fn with_tables(&self) -> &Self {
        self.execute(
            "CREATE TABLE payments (instance bigint, id bigint, amount bigint); \
             CREATE TABLE notes (instance bigint)",
        )
        .await;
        self
    }

    /// Writes a file with a payment for each number. A negative one is a refund, which the load
    /// rejects.
    pub fn payments(&self, name: &str, numbers: impl IntoIterator<Item = i64>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        let rows: String =
            numbers.into_iter().map(|number| format!("{},{number}\n", number.abs())).collect();
        self.file(name, format!("id,amount\n{rows}"));
    }

    pub async fn paid(&self) -> Vec<i64> {
        self.column("SELECT id FROM payments ORDER BY id").await
    }

    /// Makes the history of one job that of another, which stands for its next version.
    pub async fn upgrade(&self, job: &str, next: &str) {
        for (table, column) in
            [("INSTANCE", "JOB_NAME"), ("IDENTITY", "JOB_NAME"), ("EXECUTION", "OF_JOB")]
        {
            self.execute(&format!(
                "UPDATE BATCH_JOB_{table} SET {column} = '{next}' WHERE {column} = '{job}'"
            ))
            .await;
        }
    }
}

pub fn ids(range: std::ops::RangeInclusive<i64>) -> Vec<i64> {
    range.collect()
}
