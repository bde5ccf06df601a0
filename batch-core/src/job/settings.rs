use crate::Limit;
use std::{collections::BTreeMap, num::NonZeroUsize};

/// Options that an operator sets on steps, over those in the code.
#[derive(Clone, Debug, Default)]
pub struct Settings(BTreeMap<String, StepSettings>);

#[derive(Clone, Debug, Default)]
pub(crate) struct StepSettings {
    pub chunk: Option<NonZeroUsize>,
    pub skip_limit: Option<Limit>,
    /// Read by the step's reader and writers.
    pub of_stages: BTreeMap<String, String>,
}

impl Settings {
    /// The options that belong to readers and writers, with their values if those are few.
    const OF_STAGES: [(&str, &[&str]); 14] = [
        ("comments", &[]),
        ("date-format", &[]),
        ("date-order", &["dmy", "mdy"]),
        ("decimal-mark", &["point", "comma"]),
        ("deepest-nesting", &[]),
        ("element", &[]),
        ("encoding", &[]),
        ("escape", &[]),
        ("largest-record", &[]),
        ("lenient-sum", &["yes"]),
        ("multiline", &["yes"]),
        ("quote", &[]),
        ("separator", &[]),
        ("skip-lines", &[]),
    ];

    /// Takes `STEP.OPTION=VALUE`, and returns the step's name.
    pub fn set<'a>(&mut self, assignment: &'a str) -> Result<&'a str, String> {
        let parts = assignment
            .split_once('=')
            .and_then(|(key, value)| Some((key.rsplit_once('.')?, value)));
        let ((step, option), value) = parts.ok_or("write it as STEP.OPTION=VALUE")?;
        let settings = self.0.entry(step.to_owned()).or_default();
        match option {
            "chunk" => settings.chunk = Some(value.parse().map_err(|_| "write a number above 0")?),
            "skip-limit" => settings.skip_limit = Some(value.parse()?),
            _ => {
                let others = Self::OF_STAGES.map(|(name, _)| name).join(", ");
                let unknown =
                    format!("a step has no option `{option}`; it has chunk, skip-limit, {others}");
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
        Ok(step)
    }

    pub(crate) fn of(&self, step: &str) -> StepSettings {
        self.0.get(step).cloned().unwrap_or_default()
    }
}
