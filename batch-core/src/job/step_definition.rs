//! What the program knows of each `#[step]` before it is called.

use super::Resources;
use crate::{fault::BoxError, pipeline::Plan};
use serde_json::Value;
use std::collections::BTreeSet;

/// A chunk step in the program. `#[step]` submits one to `inventory`.
#[derive(Debug)]
pub struct StepDefinition {
    /// The step's name.
    pub name: &'static str,
    /// Where the step is in the code, which distinguishes it from other steps with the same name.
    pub place: &'static str,
    /// Builds its pipeline from its recorded arguments, for a remote worker.
    pub build: fn(&Value, &Resources) -> Result<Plan, BoxError>,
}

inventory::collect!(StepDefinition);

impl StepDefinition {
    /// Every step's name, in order.
    pub fn names() -> BTreeSet<&'static str> {
        inventory::iter::<Self>().map(|step| step.name).collect()
    }

    pub(super) fn at(place: &str) -> Result<&'static Self, BoxError> {
        let found = inventory::iter::<Self>().find(|step| step.place == place);
        Ok(found.ok_or("only a function with `#[step]` can run on a remote worker")?)
    }
}

/// Represents a step's definition as a type, so that a partitioned step knows the definition before it has any key.
pub trait Defined {
    /// As in [`StepDefinition`].
    const NAME: &'static str;
    /// As in [`StepDefinition`].
    const PLACE: &'static str;
    /// The step's names in earlier versions of the program.
    const FORMER_NAMES: &'static [&'static str] = &[];
}

/// A step that is built by hand.
impl Defined for () {
    const NAME: &'static str = "step";
    const PLACE: &'static str = "";
}
