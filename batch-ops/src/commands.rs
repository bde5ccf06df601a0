//! The parsed options of the commands that have many: `rejects`, `worker` and `manifest`.

use crate::{exit::CommandError, spelling::nearest};
use batch_core::{__private::name_in_code, Reject, Report, StepRecord};
use serde::Deserialize;
use std::{path::PathBuf, str::FromStr};

pub struct RejectsCommand {
    pub id: i64,
    pub filter: RejectFilter,
    /// Whether resolved rejects are included.
    pub all: bool,
    pub export: Option<PathBuf>,
    /// The repaired file to replay. `Some(None)` replays the rejects as they are stored.
    pub replay: Option<Option<PathBuf>>,
}

#[derive(Deserialize)]
#[cfg_attr(feature = "serve", derive(schemars::JsonSchema))]
pub struct RejectFilter {
    pub step: Option<String>,
    #[cfg_attr(feature = "serve", schemars(schema_with = "crate::schemas::phase"))]
    pub phase: Option<String>,
    pub class: Option<String>,
    /// Returns only the rejects whose record or message contains this text, ignoring case.
    pub search: Option<String>,
}

impl RejectFilter {
    #[cfg(feature = "serve")]
    pub fn check(&self) -> Result<(), String> {
        let is_known =
            self.phase.as_deref().is_none_or(|phase| ["read", "process", "write"].contains(&phase));
        is_known.then_some(()).ok_or_else(|| "`phase` is read, process or write".to_owned())
    }

    pub fn takes(&self, reject: &Reject) -> bool {
        let has = |wanted: &String| {
            [&*reject.message, &String::from_utf8_lossy(&reject.record)]
                .iter()
                .any(|text| text.to_lowercase().contains(&wanted.to_lowercase()))
        };
        self.phase.as_ref().is_none_or(|phase| *phase == reject.phase.to_string())
            && self.class.as_ref().is_none_or(|class| class.eq_ignore_ascii_case(&reject.class))
            && self.search.as_ref().is_none_or(has)
    }

    pub fn steps<'r>(&self, report: &'r Report) -> Result<Vec<&'r StepRecord>, CommandError> {
        let Some(name) = &self.step else { return Ok(report.steps.iter().collect()) };
        let unknown = || {
            CommandError::usage(format!(
                "no step `{name}` has run{}",
                nearest(name, report.steps.iter().map(|step| &*step.name))
            ))
        };
        let in_code = report.steps.iter().filter(|step| name_in_code(&step.name) == name);
        let found: Vec<_> = report.step(name).map_or_else(|| in_code.collect(), |step| vec![step]);
        if found.is_empty() { Err(unknown()) } else { Ok(found) }
    }

    pub fn one_step<'r>(&self, report: &'r Report) -> Result<&'r StepRecord, CommandError> {
        let with_skips: Vec<_> =
            self.steps(report)?.into_iter().filter(|step| step.counts().skipped() > 0).collect();
        match with_skips[..] {
            [step] => Ok(step),
            [] => Err(CommandError::usage("nothing was skipped")),
            _ => {
                let names: Vec<_> = with_skips.iter().map(|step| &*step.name).collect();
                Err(CommandError::usage(format!(
                    "several steps have rejects; choose with --step among {}",
                    names.join(", ")
                )))
            }
        }
    }
}

/// Where partitions run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PartitionsOn {
    Local,
    Temporal,
    Kubernetes,
}

impl FromStr for PartitionsOn {
    type Err = CommandError;

    fn from_str(name: &str) -> Result<Self, CommandError> {
        match &*name.to_lowercase() {
            "local" => Ok(Self::Local),
            "temporal" => Ok(Self::Temporal),
            "kubernetes" => Ok(Self::Kubernetes),
            _ => Err(CommandError::usage("--partitions-on takes local, temporal or kubernetes")),
        }
    }
}

pub enum WorkerCommand {
    /// Takes partitions from Temporal's queue, `parallel` at a time.
    #[cfg_attr(not(feature = "temporal"), expect(dead_code))]
    Queue { parallel: Option<usize> },
    /// Runs one partition of an execution's instance, as a Kubernetes pod does.
    One { execution: i64, step: Option<String>, index: usize },
}

pub struct Manifest {
    pub execution: i64,
    pub step: Option<String>,
    pub image: String,
    pub secret: String,
    pub parallel: usize,
}
