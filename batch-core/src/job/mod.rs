//! Jobs: their definitions, their steps, and how they are launched.

mod body;
mod chunk_step;
mod crash;
mod definition;
mod execution;
mod handle;
mod head;
mod held;
mod inspect;
mod launch;
mod launcher;
mod measure;
mod parameter;
mod partition;
mod repeat;
mod resources;
mod settings;
mod step_definition;
mod step_run;
mod tasklet;
mod thread;

pub use body::{Job, JobError, JobResult, Step};
pub use chunk_step::{ChunkStep, StepOutcome};
pub use crash::Fuse;
pub use definition::{JobBody, JobDefinition};
pub use handle::JobHandle;
pub use head::StepHead;
pub use inspect::RejectPages;
pub use launch::{Launch, LaunchError, Progress, Report};
pub use launcher::{Launcher, Stopper};
pub use parameter::{Arguments, Arity, Codec, ParameterDefinition, ParameterType};
pub use partition::{
    Dispatcher, PartitionId, Partitioned, PartitionedOutcome, Partitioner, Worked,
};
pub use repeat::{Repeat, Repeated};
pub use resources::Resources;
pub use settings::Settings;
pub use step_definition::{Defined, StepDefinition};
pub use tasklet::{RepeatingTasklet, Tasklet};

pub(crate) use chunk_step::Chunking;
pub(crate) use step_run::{Scope, StepRun};
pub(crate) use thread::spawn_thread;
