//! Jobs: their definitions, their steps, and how they are launched.

mod body;
mod chunk_step;
mod definition;
mod launcher;
mod parameter;
mod resources;
mod settings;
mod step_run;
mod tasklet;
mod thread;

pub use body::{Job, JobError, JobResult, Step, StepHead};
pub use chunk_step::ChunkStep;
pub use definition::{JobBody, JobDefinition, StepName};
pub use launcher::{Launch, LaunchError, Launcher, Progress, Report, Stopper};
pub use parameter::{Arguments, Arity, Codec, ParameterDefinition, ParameterType};
pub use resources::Resources;
pub use settings::Settings;
pub use tasklet::Tasklet;

pub(crate) use step_run::{Scope, StepRun};
pub(crate) use thread::spawn_thread;
