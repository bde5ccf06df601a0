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

pub use body::{Job, JobError, JobResult, Step, StepHead};
pub use chunk_step::ChunkStep;
pub use definition::{JobBody, JobDefinition, StepName};
pub use launcher::{Launch, LaunchError, Launcher, Progress, Report, Stopper};
pub use parameter::{Arguments, Arity, Codec, ParameterDefinition, ParameterType};
pub use resources::Resources;
pub use settings::Settings;
pub use tasklet::Tasklet;

pub(crate) use step_run::{Scope, StepRun};

use crate::Failure;
use tokio::{runtime::Handle, sync::oneshot};

/// Runs `work` on a new thread, so that its future need not be `Send` and may block.
pub(crate) fn spawn_thread<T: Send + 'static>(
    name: String,
    work: impl AsyncFnOnce() -> T + Send + 'static,
) -> Result<oneshot::Receiver<T>, Failure> {
    let (done, result) = oneshot::channel();
    let runtime = Handle::current();
    let thread = std::thread::Builder::new().name(name.replace('\0', ""));
    let spawned = thread.spawn(move || runtime.block_on(async { done.send(work().await).ok() }));
    spawned.map_err(|error| Failure::of(&error).at("cannot start a thread"))?;
    Ok(result)
}
