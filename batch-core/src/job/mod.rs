//! Jobs: their definitions, their steps, and how they are launched.

mod body;
mod chunk_step;
mod crash;
mod data;
mod definition;
mod execution;
mod handle;
mod head;
mod held;
mod identity;
mod inspect;
mod launch;
mod launcher;
mod measure;
mod overrides;
mod parameter;
mod partition;
mod repeat;
mod resources;
mod settings;
mod step_definition;
mod step_run;
mod tasklet;
mod thread;
mod watch;

pub use body::{Job, JobError, JobResult, Step};
pub use chunk_step::{ChunkStep, StepOutcome};
pub use definition::JobDefinition;
pub use handle::JobHandle;
pub use head::StepHead;
pub use inspect::RejectPages;
pub use launch::{Launch, LaunchError, Progress, Report};
pub use launcher::{Launcher, Stopper};
pub use parameter::ParameterType;
pub use partition::{
    Dispatcher, PartitionId, Partitioned, PartitionedOutcome, Partitioner, Worked,
};
pub use repeat::{Repeat, Repeated};
pub use resources::Resources;
pub use settings::Settings;
pub use tasklet::{RepeatingTasklet, Tasklet};

// For the attributes and our other crates.
#[doc(hidden)]
pub use {
    crash::Fuse, definition::JobBody, identity::Remembered, overrides::later_steps,
    parameter::Arguments, parameter::Arity, parameter::Codec, parameter::ParameterDefinition,
    step_definition::Defined, step_definition::StepDefinition,
};

pub(crate) use chunk_step::Chunking;
pub(crate) use step_run::{Scope, StepRun};
pub(crate) use thread::spawn_thread;
pub(crate) use {data::InstanceData, execution::Shared};
