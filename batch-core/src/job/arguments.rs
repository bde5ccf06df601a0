//! Decides whether a step's committed work is still valid with the step's current arguments.

use crate::{fault::Refusal, passwords::without_passwords, store::StepRecord};
use serde_json::{Map, Value};

/// Whether no argument has changed its value. A new version of the step may add, remove or rename arguments.
pub fn are_compatible(before: &Value, now: &Value) -> bool {
    let before = without_passwords(before);
    let (Some(before), Some(now)) = (before.as_object(), now.as_object()) else { return false };
    let only_in = |own: &Map<_, _>, other: &Map<_, _>| -> Vec<Value> {
        own.iter()
            .filter(|(name, _)| !other.contains_key(*name))
            .map(|(_, value)| value.clone())
            .collect()
    };
    let (removed, added) = (only_in(before, now), only_in(now, before));
    before.iter().all(|(name, value)| now.get(name).is_none_or(|now| now == value))
        && (added.is_empty() || removed.iter().all(|value| added.contains(value)))
}

pub fn other_arguments(earlier: Option<&StepRecord>, now: &Value) -> Refusal {
    let then =
        earlier.map_or_else(|| "other arguments".to_owned(), |step| step.arguments.to_string());
    Refusal(format!("it has committed work with {then}, and is now given {now}"))
}
