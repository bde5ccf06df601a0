//! What an execution is started with.

use super::{Override, Parameter, Replay, Trigger};

/// A request to start an instance, or to resume it.
#[derive(Clone, Debug)]
pub struct Launch {
    /// The job's name.
    pub job: String,
    /// The job's arguments.
    pub parameters: Vec<Parameter>,
    /// Whether to start a new instance if the last instance is completed or abandoned.
    pub again: bool,
    /// Whether an unfinished instance may run again.
    pub restartable: bool,
    /// Whether no other instance of the job may run meanwhile.
    pub exclusive: bool,
    /// What an operator changes for this execution.
    pub overrides: Vec<Override>,
    /// Set to replay rejects. [`Launcher::replay`](crate::Launcher::replay) does that.
    #[doc(hidden)]
    pub replay: Option<Replay>,
    /// Why a service makes this launch. [`Launcher::triggered_by`](crate::Launcher::triggered_by) sets it.
    #[doc(hidden)]
    pub trigger: Option<Trigger>,
    /// The parameters that have their default values. [`JobDefinition::bind`](crate::JobDefinition::bind) sets it.
    #[doc(hidden)]
    pub defaulted: Vec<String>,
    /// An additional identity by which later launches find the instance, and the instance's generation under that
    /// identity.
    #[doc(hidden)]
    pub further_identity: Option<(String, i64)>,
}

impl Launch {
    /// A launch of a restartable job without parameters.
    pub fn new(job: impl Into<String>) -> Self {
        let (parameters, again, exclusive, overrides, replay, trigger) = Default::default();
        Self {
            job: job.into(),
            parameters,
            again,
            restartable: true,
            exclusive,
            overrides,
            replay,
            trigger,
            defaulted: Vec::new(),
            further_identity: None,
        }
    }
}
