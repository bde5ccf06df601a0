//! The options that an operator sets with `--set`.

use crate::rules::Limit;
use std::{collections::BTreeMap, num::NonZeroUsize};

/// Options that an operator sets on steps. They override the options in the code.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    steps: BTreeMap<String, StepSettings>,
    assignments: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct StepSettings {
    pub chunk: Option<NonZeroUsize>,
    pub workers: Option<NonZeroUsize>,
    pub concurrency: Option<NonZeroUsize>,
    pub parallel: Option<NonZeroUsize>,
    pub skip_limit: Option<Limit>,
    /// Read by the step's reader and writers.
    pub of_stages: BTreeMap<String, String>,
}

impl Settings {
    /// The options of readers, writers and partitioners, each with its allowed values.
    /// An empty list means that there is no fixed choice.
    const OF_STAGES: [(&str, &[&str]); 21] = [
        ("absent", &[]),
        ("comments", &[]),
        ("currency", &[]),
        ("date-format", &[]),
        ("date-order", &["dmy", "mdy"]),
        ("decimal-mark", &["point", "comma"]),
        ("deepest-nesting", &[]),
        ("element", &[]),
        ("encoding", &[]),
        ("escape", &[]),
        ("grid", &[]),
        ("largest-record", &[]),
        ("lenient-sum", &["yes"]),
        ("multiline", &["yes"]),
        ("null", &[]),
        ("quote", &[]),
        ("separator", &[]),
        ("single-page", &["yes"]),
        ("skip-lines", &[]),
        ("time-zone", &[]),
        ("trim", &["yes"]),
    ];

    /// Every option's name.
    pub fn options() -> impl Iterator<Item = &'static str> {
        ["chunk", "skip-limit", "workers", "concurrency", "parallel"]
            .into_iter()
            .chain(Self::OF_STAGES.map(|(name, _)| name))
    }

    /// Takes `STEP.OPTION=VALUE`, and returns the step's name.
    pub fn set<'a>(&mut self, assignment: &'a str) -> Result<&'a str, String> {
        let parts = assignment
            .split_once('=')
            .and_then(|(key, value)| Some((key.rsplit_once('.')?, value)));
        let ((step, option), value) = parts.ok_or("write it as STEP.OPTION=VALUE")?;
        let settings = self.steps.entry(step.to_owned()).or_default();
        let number =
            || value.parse::<NonZeroUsize>().map(Some).map_err(|_| "write a number above 0");
        match option {
            "chunk" => settings.chunk = number()?,
            "workers" => settings.workers = number()?,
            "concurrency" => settings.concurrency = number()?,
            "parallel" => settings.parallel = number()?,
            "grid" if number().is_err() => _ = number()?,
            "skip-limit" => settings.skip_limit = Some(value.parse()?),
            _ => {
                let all = Self::options().collect::<Vec<_>>().join(", ");
                let unknown = format!("a step has no option `{option}`; it has {all}");
                let (_, choices) =
                    Self::OF_STAGES.iter().find(|(name, _)| *name == option).ok_or(unknown)?;
                let value =
                    if choices.is_empty() { value.to_owned() } else { value.to_lowercase() };
                if !choices.is_empty() && !choices.contains(&&*value) {
                    return Err(format!("write {}", choices.join(" or ")));
                }
                settings.of_stages.insert(option.to_owned(), value);
            }
        }
        self.assignments.push(assignment.to_owned());
        Ok(step)
    }

    pub(crate) fn assignments(&self) -> &[String] {
        &self.assignments
    }

    pub(crate) fn of(&self, step: &str) -> StepSettings {
        self.steps.get(step).cloned().unwrap_or_default()
    }
}

/// The most partitions that run at once in one process, since each has threads of its own.
pub(super) const MOST_AT_ONCE_HERE: usize = 256;
