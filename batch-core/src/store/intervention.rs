//! What an operator has done to an instance, as it is recorded.

use super::DataFile;
use crate::passwords::hide_passwords;
use serde::{Deserialize, Serialize};
use std::{fmt, path::PathBuf};

/// A departure from what the code says, with who made it and why.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Override {
    /// What was done.
    pub action: Action,
    /// Who did it.
    pub user: String,
    /// Why, if they said.
    pub reason: Option<String>,
}

/// What an [`Override`] does.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Action {
    /// Records a `STEP.OPTION=VALUE` that was given to the launcher's settings.
    Set(String),
    /// Gives another value to a path parameter, or to a parameter that does not identify the instance.
    Parameter {
        /// The parameter's flag.
        name: String,
        /// The new value, written as on the command line.
        text: String,
    },
    /// Skips one record, whatever the rules and limits say.
    SkipRecord {
        /// The step's name in the history.
        step: String,
        /// The record's line, or its number if the input has no lines.
        place: u64,
    },
    /// Leaves a step as it is, and goes on after it.
    Pass(String),
    /// Runs a step again from its first record.
    Redo(String),
    /// Resumes a step whose failure was its outcome, or that has used up its `start_limit`.
    Retry(String),
    /// Redoes every step that has run after one that is redone or retried.
    RedoLater,
    /// Keeps the results of the steps that have run after a step that is redone or retried.
    KeepLater,
    /// Takes this content as the instance's own, such as a file that was repaired by hand.
    AcceptFile(DataFile),
    /// Says that the file at this path is not the instance's, so that it is neither refused nor moved.
    LeaveFile(PathBuf),
    /// Lets a step go on after its last key, although its query, database or rows have changed.
    AcceptQuery(String),
    /// Lets a step load records that another step has committed.
    AcceptOverlap(String),
    /// Says that a step has another name now.
    Rename {
        /// The step's old name, as in the history or in the former code.
        from: String,
        /// The step's new name, in the same form.
        to: String,
    },
    /// Says that a step is new, and is not an earlier step under another name.
    NewStep(String),
    /// Records that the instance was given up.
    Abandon,
}

impl Action {
    /// The step that the action is about, by its name in the history.
    pub fn step(&self) -> Option<&str> {
        match self {
            Self::SkipRecord { step, .. }
            | Self::Pass(step)
            | Self::Redo(step)
            | Self::Retry(step)
            | Self::AcceptQuery(step)
            | Self::AcceptOverlap(step) => Some(step),
            _ => None,
        }
    }

    /// The step that the action runs again, although the step may already have an outcome.
    pub fn reopens(&self) -> Option<&str> {
        if let Self::Redo(step) | Self::Retry(step) = self { Some(step) } else { None }
    }
}

impl fmt::Display for Override {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.action {
            Action::Set(assignment) => write!(f, "--set {assignment}"),
            Action::Parameter { name, text } => {
                write!(f, "--param {name}={}", hide_passwords(text))
            }
            Action::SkipRecord { step, place } => write!(f, "--skip-record {step}={place}"),
            Action::Pass(step) => write!(f, "--pass {step}"),
            Action::Redo(step) => write!(f, "--redo {step}"),
            Action::Retry(step) => write!(f, "--retry {step}"),
            Action::RedoLater => f.write_str("--later redo"),
            Action::KeepLater => f.write_str("--later keep"),
            Action::AcceptFile(file) => write!(f, "--accept-file {}", file.path.display()),
            Action::LeaveFile(path) => write!(f, "--leave-file {}", path.display()),
            Action::AcceptQuery(step) => write!(f, "--accept-query {step}"),
            Action::AcceptOverlap(step) => write!(f, "--accept-overlap {step}"),
            Action::Rename { from, to } => write!(f, "--rename {from}={to}"),
            Action::NewStep(step) => write!(f, "--new-step {step}"),
            Action::Abandon => f.write_str("abandon"),
        }?;
        write!(f, ", by {}: {}", self.user, self.reason.as_deref().unwrap_or("no reason given"))
    }
}

/// Says that an execution replays another instance's rejects.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Replay {
    /// The last execution of the instance whose rejects are replayed.
    pub execution: i64,
    /// That instance's UUID.
    pub instance: String,
    /// The step's name in that instance's history.
    pub step: String,
    /// The name under which the step's rejects are stored.
    pub stored_as: String,
    /// The file with the repaired records.
    pub file: PathBuf,
}

impl Replay {
    /// The id of a reject in an exported file. An id from another instance or step does not match.
    pub fn reject_id(instance: &str, stored_as: &str, number: u64) -> String {
        let origin = super::Digest::of(format!("{instance} {stored_as}").as_bytes());
        format!("r{}-{number}", &origin[..8])
    }

    pub(crate) fn number_of(&self, reject_id: &str) -> Option<u64> {
        let number = reject_id.trim().rsplit_once('-')?.1.parse().ok()?;
        (Self::reject_id(&self.instance, &self.stored_as, number) == reject_id.trim())
            .then_some(number)
    }
}
