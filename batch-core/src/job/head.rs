use serde::Serialize;
use serde_json::{Map, Value};

/// What is known of a step before its body runs: its name, arguments and restart rules.
#[must_use]
pub struct StepHead {
    pub(super) name: String,
    pub(super) key: Option<String>,
    pub(super) arguments: Result<Map<String, Value>, String>,
    pub(super) start_limit: Option<u32>,
    pub(super) starts_if_complete: bool,
    pub(super) database: Option<String>,
    pub(super) partition_of: Option<String>,
}

impl StepHead {
    /// A step without arguments.
    pub fn new(name: impl Into<String>) -> Self {
        let (key, start_limit, starts_if_complete, database) = Default::default();
        Self {
            name: name.into(),
            key,
            arguments: Ok(Map::new()),
            start_limit,
            starts_if_complete,
            database,
            partition_of: None,
        }
    }

    /// Records an argument. A step that has committed work is not resumed with another value.
    pub fn argument(mut self, name: &str, value: &(impl Serialize + ?Sized)) -> Self {
        self.arguments = self.arguments.and_then(|mut arguments| {
            let value = serde_json::to_value(value);
            let value =
                value.map_err(|why| format!("its argument `{name}` cannot be recorded: {why}"))?;
            arguments.insert(name.to_owned(), value);
            Ok(arguments)
        });
        self
    }

    /// Refuses to start the step more often than this in one instance.
    pub fn start_limit(self, starts: u32) -> Self {
        Self { start_limit: Some(starts), ..self }
    }

    /// Runs the step from its beginning on a restart, even if it has completed.
    pub fn allow_start_if_complete(self) -> Self {
        Self { starts_if_complete: true, ..self }
    }

    /// Has the step write to the database of this name, in place of the job's.
    pub fn database(self, name: impl Into<String>) -> Self {
        Self { database: Some(name.into()), ..self }
    }
}

impl From<&str> for StepHead {
    fn from(name: &str) -> Self {
        Self::new(name)
    }
}
