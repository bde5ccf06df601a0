//! A step's name, arguments and restart rules.

use serde::Serialize;
use serde_json::{Map, Value};

/// What is known of a step before its body runs: its name, arguments and restart rules.
#[derive(Default)]
#[must_use]
pub struct StepHead {
    pub(super) name: String,
    pub(super) key: Option<String>,
    pub(super) arguments: Map<String, Value>,
    /// Set if an argument could not be recorded: the message that says why.
    pub(super) unrecorded: Option<String>,
    pub(super) start_limit: Option<u32>,
    pub(super) starts_if_complete: bool,
    pub(super) database: Option<String>,
    pub(super) partition_of: Option<String>,
    pub(super) former_names: Vec<String>,
    pub(super) code: Option<String>,
    pub(super) is_tasklet: bool,
    pub(super) command_line: Option<String>,
    /// Set on a partition that reads only a part of a file, when its partitioner has already checked that file for
    /// changes.
    pub(super) is_input_checked: bool,
}

impl StepHead {
    /// A step without arguments.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    /// Records an argument. A step that has committed work is not resumed with another value.
    pub fn argument(mut self, name: &str, value: &(impl Serialize + ?Sized)) -> Self {
        match serde_json::to_value(value) {
            Ok(value) => _ = self.arguments.insert(name.to_owned(), value),
            Err(why) => {
                self.unrecorded = Some(format!("its argument `{name}` cannot be recorded: {why}"))
            }
        }
        self
    }

    /// Says that the step had this name in an earlier version of the program, so that it resumes the work done under
    /// that name.
    pub fn renamed_from(mut self, name: impl Into<String>) -> Self {
        self.former_names.push(name.into());
        self
    }

    /// Sets the hash of the body of the step's function.
    #[doc(hidden)]
    pub fn code(self, hash: &str) -> Self {
        Self { code: Some(hash.to_owned()), ..self }
    }

    /// Says that a tasklet runs this command, which is not stored.
    /// The command may rewrite the instance's outputs, and the inputs that it mentions.
    #[doc(hidden)]
    pub fn runs_command(self, command_line: String) -> Self {
        Self { command_line: Some(command_line), ..self }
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
