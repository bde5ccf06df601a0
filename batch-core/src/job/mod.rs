//! Jobs: their definitions, their steps, and how they are launched.

mod arguments;
mod body;
mod chunk_step;
mod crash;
mod data;
mod definition;
mod execution;
mod handle;
mod head;
mod identity;
mod inspect;
mod instance_lock;
mod launch;
mod launch_error;
mod launcher;
mod lock_guard;
mod measure;
mod overrides;
mod parameter;
mod partition;
mod remote;
mod repeat;
mod resources;
mod settings;
mod shared;
mod step_definition;
mod step_run;
mod tasklet;

mod watch;

pub use body::{Job, JobError, JobResult, Step};
pub use chunk_step::ChunkStep;
pub use definition::JobDefinition;
pub use handle::JobHandle;
pub use head::StepHead;
pub use inspect::RejectPages;
pub use launch_error::LaunchError;
pub use launcher::{Launcher, Stopper};
pub use parameter::ParameterType;
pub use partition::{Partitioned, PartitionedOutcome, Partitioner, Worked};
pub use remote::{Dispatcher, PartitionId};
pub use repeat::{Repeat, Repeated};
pub use resources::Resources;
pub use settings::Settings;
pub use tasklet::{RepeatingTasklet, Tasklet};

// For the attributes and our other crates.
pub use crash::CrashInjector;
pub use definition::JobBody;
pub use identity::PrunedInstance;
pub use overrides::later_steps;
pub use parameter::{Arguments, Arity, Codec, ParameterDefinition};
pub use step_definition::{Defined, StepDefinition};

use crate::{
    engine::{Chunking, spawn_thread},
    store::{InstanceData, Launch, Progress, Report, StepOutcome},
};
use shared::Shared;
use step_run::StepRun;
