//! Runs partitions on other machines: the manager's side, `worker` and `manifest`.

mod kubernetes;
#[cfg(feature = "temporal")]
mod temporal;

use crate::{
    commands::{PartitionsOn, WorkerCommand},
    exit::{CommandError, Exit},
    operate::Operator,
    signals::stop_on_signals,
};
use batch_core::{Launcher, store::Digest};

/// The program's version is a hash of its executable, since any change to the program may change what a step does.
fn version() -> Result<String, CommandError> {
    let program = std::env::current_exe().and_then(Digest::of_file);
    Ok(program.map_err(|error| {
        CommandError::failed(format!("cannot read this program's own file: {error}"))
    })?[..16]
        .to_owned())
}

fn without_temporal() -> CommandError {
    CommandError::usage(
        "this program was built without Temporal; turn on the feature `temporal` of batch",
    )
}

impl Operator<'_> {
    /// The launcher for a job, whose partitions run where `--partitions-on` says.
    pub async fn manager(&self) -> Result<Launcher, CommandError> {
        if self.invocation.engine == PartitionsOn::Local {
            return Ok(self.launcher.clone());
        }
        self.refuse_unless_shared()?;
        let (launcher, version) = (self.launcher.clone(), version()?);
        Ok(match self.invocation.engine {
            #[cfg(feature = "temporal")]
            PartitionsOn::Temporal => launcher.dispatch_to(
                temporal::Temporal::connect(&version, self.invocation).await?,
                version,
            ),
            PartitionsOn::Kubernetes => {
                launcher.dispatch_to(kubernetes::Pods::new(self.invocation), version)
            }
            _ => return Err(without_temporal()),
        })
    }

    pub async fn worker(&self, command: &WorkerCommand) -> Result<Exit, CommandError> {
        self.refuse_unless_shared()?;
        stop_on_signals(self.launcher.stopper())?;
        match command {
            WorkerCommand::One { execution, step, index } => {
                self.run_one(*execution, step.as_deref(), *index, &version()?).await
            }
            #[cfg(not(feature = "temporal"))]
            WorkerCommand::Queue { .. } => Err(without_temporal()),
            #[cfg(feature = "temporal")]
            WorkerCommand::Queue { parallel } => {
                let parallel = parallel
                    .unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from));
                temporal::Temporal::connect(&version()?, self.invocation)
                    .await?
                    .serve(self.launcher.clone(), parallel)
                    .await
            }
        }
    }

    fn refuse_unless_shared(&self) -> Result<(), CommandError> {
        let names = self.launcher.shared_database_names(None);
        names
            .map(drop)
            .map_err(|failure| CommandError { exit: Exit::Refused, message: failure.cause })
    }
}
