//! The `serve` command, which runs the service until a signal stops it.

use super::{Hook, Service};
use crate::{
    exit::{CommandError, Exit},
    operate::Operator,
    signals::on_signals,
    terminal,
};
use std::time::Duration;
use tokio::{net::TcpListener, sync::oneshot};

/// How long the requests in progress get to finish, once the jobs have stopped.
const LAST_ANSWERS: Duration = Duration::from_secs(2);

impl Operator<'_> {
    pub(crate) async fn serve(
        &self,
        listen: &str,
        most_running: Option<usize>,
        on_failure: Option<Hook>,
    ) -> Result<Exit, CommandError> {
        if self.connections.sql_repository.is_none() {
            return Err(CommandError::usage(
                "serve needs a repository that lasts, or it would fire a tick again after a restart",
            ));
        }
        let given = |variable| {
            std::env::var_os(variable).map(|token| token.to_string_lossy().trim().to_owned())
        };
        let (token, generated) = (given("BATCH_TOKEN"), uuid::Uuid::new_v4().simple().to_string());
        let mut service = Service {
            on_failure,
            ..Service::new(self.manager().await?, token.as_ref().unwrap_or(&generated))
        };
        if let Some(token) = given("BATCH_READ_TOKEN") {
            service = service.read_token(token);
        }
        service.schedules = self.invocation.schedules.clone();
        if let Some(jobs) = most_running {
            service = service.most_running(jobs);
        }

        let cannot_listen = |error| {
            CommandError::failed(format!(
                "cannot listen on {listen}: {error}; choose another address with --listen"
            ))
        };
        let listener = TcpListener::bind(listen).await.map_err(cannot_listen)?;
        let (signal, signalled) = oneshot::channel();
        on_signals(move || _ = signal.send(()))?;
        let running = service.start().map_err(|error| CommandError::usage(error.to_string()))?;
        self.print_databases();
        terminal::remark(&format!("dashboard: http://{}/", listener.local_addr()?));
        if token.is_none() {
            // Print the token on standard output, since standard error is the log.
            terminal::print(&format!(
                "token: {generated}  (for this run only; set BATCH_TOKEN to keep one)"
            ))?;
        }

        let (close, closed) = oneshot::channel();
        let server = axum::serve(listener, running.router())
            .with_graceful_shutdown(async { closed.await.unwrap_or(()) });
        let server = tokio::spawn(server.into_future());
        signalled.await.ok();
        running.shutdown().await;
        close.send(()).ok();
        tokio::time::timeout(LAST_ANSWERS, server).await.ok();
        Ok(Exit::Completed)
    }
}
