//! The command line's entry points, `main` and `App`.

use crate::{
    arguments::{self, Command, Invocation},
    connections::Connections,
    exit::{CommandError, Exit},
    inspect, maintain, operate, terminal,
};
use batch_core::{JobDefinition, Resources};
use std::process::ExitCode;

/// Runs the command line over every `#[job]` in the program.
pub fn main() -> ExitCode {
    App::new().main()
}

/// The command line, for a program that has resources to give to its steps.
#[derive(Default)]
#[must_use]
pub struct App {
    resources: Resources,
    databases: Vec<(String, String)>,
    #[cfg(feature = "serve")]
    on_failure: Option<crate::serve::Hook>,
}

impl App {
    /// An app without resources.
    pub fn new() -> Self {
        Self::default()
    }

    /// Makes a value available to `#[resource]` arguments of its type. It is never stored.
    pub fn provide<T: Send + Sync + 'static>(mut self, resource: T) -> Self {
        self.resources.provide(resource);
        self
    }

    /// Adds a database that `#[step(database = ..)]` and `table(..).database(..)` can name.
    pub fn database(mut self, name: impl Into<String>, url: impl Into<String>) -> Self {
        self.databases.push((name.into(), url.into()));
        self
    }

    /// Under `serve`, calls `hook` when a scheduled run cannot start and when any run fails. The hook may block.
    #[cfg(feature = "serve")]
    pub fn on_failure(
        self,
        hook: impl Fn(&crate::serve::FailedLaunch) + Send + Sync + 'static,
    ) -> Self {
        Self { on_failure: Some(Box::new(hook)), ..self }
    }

    /// Reads the program's arguments, does what they say, and returns the exit code.
    ///
    /// It starts its own tokio runtime, so call it from a `main` that is not async.
    pub fn main(self) -> ExitCode {
        let exit = self.run().unwrap_or_else(|refused| {
            if !refused.message.is_empty() {
                terminal::error(&refused.message);
            }
            refused.exit
        });
        ExitCode::from(exit as u8)
    }

    fn run(self) -> Result<Exit, CommandError> {
        let jobs = JobDefinition::all()?;
        let invocation = arguments::parse(&jobs, self.databases.clone())?;
        match invocation.command {
            Command::Jobs => return inspect::jobs(&jobs, invocation.json),
            Command::Schema => return maintain::schema(&invocation.places),
            _ => {}
        }
        if tokio::runtime::Handle::try_current().is_ok() {
            return Err(CommandError::failed(
                "batch starts its own runtime; remove `#[tokio::main]` and `async` from `main`",
            ));
        }
        if !cfg!(feature = "serve")
            && (invocation.push_gateway.is_some()
                || matches!(invocation.command, Command::Serve { .. }))
        {
            return Err(CommandError::usage(
                "this program was built without the scheduler, API and metrics; turn on the feature `serve` of batch",
            ));
        }
        terminal::start_log(invocation.logging);
        let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build()?;
        let result = runtime.block_on(async {
            let connections = Connections::open(&invocation.places).await?;
            let result = self.dispatch(&invocation, &connections).await;
            connections.close().await;
            result
        });
        runtime.shutdown_background();
        result
    }

    async fn dispatch(
        self,
        invocation: &Invocation,
        connections: &Connections,
    ) -> Result<Exit, CommandError> {
        let launcher = connections
            .launcher
            .clone()
            .resources(self.resources)
            .settings(invocation.settings.clone());
        let operator = operate::Operator { invocation, connections, launcher };
        match &invocation.command {
            Command::Jobs | Command::Schema => Ok(Exit::Completed),
            Command::Migrate => maintain::migrate(connections).await,
            Command::Prune { age, job } => {
                maintain::prune(invocation, connections, *age, job.as_deref()).await
            }
            Command::Run(launch) => operator.run(launch.clone()).await,
            Command::Restart(id, actions) => operator.restart(*id, actions.clone()).await,
            Command::Stop(id) => operator.stop(*id).await,
            Command::Abandon(id) => operator.abandon(*id).await,
            Command::History { job, limit } => {
                inspect::history(invocation, connections, job.as_deref(), *limit).await
            }
            Command::Show(id) => inspect::show(invocation, connections, *id).await,
            #[cfg(feature = "serve")]
            Command::Serve { listen, most_running } => {
                operator.serve(listen, *most_running, self.on_failure).await
            }
            #[cfg(not(feature = "serve"))]
            Command::Serve { .. } => Ok(Exit::Usage),
            Command::Worker(command) => operator.worker(command).await,
            Command::Manifest(wanted) => operator.manifest(wanted).await,
            Command::Rejects(command) => operator.rejects(command).await,
        }
    }
}
