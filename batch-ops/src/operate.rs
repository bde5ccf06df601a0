//! The commands that change something: `run`, `restart`, `stop` and `abandon`.

use crate::{
    advice,
    arguments::{Invocation, user},
    connections::Connections,
    exit::{CommandError, Exit},
    json,
    progress::Bars,
    report,
    signals::stop_on_signals,
    terminal,
};
use batch_core::{
    __private::name_in_code,
    Launch, LaunchError, Launcher, Report,
    store::{Action, Execution},
};
use std::sync::Arc;

pub struct Operator<'a> {
    pub invocation: &'a Invocation,
    pub connections: &'a Connections,
    pub launcher: Launcher,
}

impl Operator<'_> {
    pub async fn run(self, launch: Launch) -> Result<Exit, CommandError> {
        let launch = Launch { overrides: self.invocation.overrides(Vec::new()), ..launch };
        self.supervise(async |launcher| launcher.run(launch).await).await
    }

    pub async fn restart(self, id: i64, actions: Vec<Action>) -> Result<Exit, CommandError> {
        let execution = self.connections.execution(id).await?;
        // Typing the same command again must not start the step over a second time.
        let last = self.connections.repository().last_execution(&execution.instance).await?;
        if let Some(last) = last.filter(|last| last.id != id)
            && actions.iter().any(|action| matches!(action, Action::Redo(_)))
        {
            return Err(CommandError::usage(format!(
                "execution {} has run since, and --redo would start over again. To go on from where that one is:\n  {}",
                last.id,
                self.invocation.suggest_restart(last.id, None)
            )));
        }
        self.supervise(async |launcher| {
            launcher.restart(&execution.instance, self.invocation.overrides(actions)).await
        })
        .await
    }

    pub async fn stop(self, id: i64) -> Result<Exit, CommandError> {
        let was_running = self.launcher.request_stop(id).await?;
        let execution = self.connections.execution(id).await?;
        self.confirm(
            &execution,
            &match (was_running, report::silence(&execution)) {
                (true, None) => format!("Execution {id} will stop after its current chunk."),
                (true, Some(silence)) => {
                    format!("Execution {id} is asked to stop, but may have died. {silence}")
                }
                (false, _) => {
                    format!("Execution {id} has already ended: {}.", execution.exit_status)
                }
            },
        )
    }

    pub async fn abandon(self, id: i64) -> Result<Exit, CommandError> {
        let execution = self.connections.execution(id).await?;
        let abandoned = self
            .launcher
            .abandon(&execution.instance, &user(), self.invocation.reason.clone())
            .await?
            .unwrap_or(execution);
        let text = format!(
            "Execution {} is abandoned, and what it committed stays. `run --again` starts from the first record.",
            abandoned.id
        );
        self.confirm(&abandoned, &text)
    }

    fn confirm(&self, execution: &Execution, text: &str) -> Result<Exit, CommandError> {
        match self.invocation.json {
            true => terminal::print_json(&json::execution_json(execution))?,
            false => terminal::print(text)?,
        }
        Ok(Exit::Completed)
    }

    pub fn print_databases(&self) {
        let repository = self.connections.repository_url();
        terminal::remark(&match &self.connections.separate_database {
            Some(database) => format!("repository: {repository}, database: {}", database.url()),
            None => format!("repository: {repository}"),
        });
    }

    /// Runs a job with a progress bar and a clean stop on signals, then prints the report.
    pub async fn supervise(
        &self,
        launch: impl AsyncFnOnce(&Launcher) -> Result<Report, LaunchError>,
    ) -> Result<Exit, CommandError> {
        let launcher = self.manager().await?;
        stop_on_signals(launcher.stopper())?;
        self.print_databases();
        #[cfg(feature = "serve")]
        self.invocation.push_gateway.iter().for_each(|_| _ = crate::prometheus::recorder());
        let bars = Arc::new(Bars::default());
        let watched = bars.clone();
        let launched = launch(&launcher.watch(move |running| watched.show(running))).await;
        bars.show(&[]);
        let report = match launched {
            Ok(report) => report,
            Err(error) => return Err(self.explain(error).await),
        };
        #[cfg(feature = "serve")]
        if let Some(gateway) = &self.invocation.push_gateway {
            crate::prometheus::push(gateway, &report.execution.instance.job).await;
        }
        // A failure to print the report must not change the job's exit code.
        if let Err(error) = report::print(self.invocation, self.connections, &report).await {
            terminal::remark(&error.message);
        }
        for step in self
            .invocation
            .steps_set()
            .filter(|set| report.steps.iter().all(|step| name_in_code(&step.name) != *set))
        {
            terminal::remark(&format!(
                "warning: --set had no effect, since the step {step} did not run"
            ));
        }
        self.warn_of_unskipped(&report).await.ok();
        if let Some(next) = advice::next_step(self.invocation, self.connections, &report).await {
            terminal::remark(&next);
        }
        Ok(Exit::after(&report.execution))
    }

    async fn warn_of_unskipped(&self, report: &Report) -> Result<(), CommandError> {
        for change in &report.execution.overrides {
            let Action::SkipRecord { step, place } = &change.action else { continue };
            let Some(record) = report.step(step).filter(|record| record.status.is_final()) else {
                continue;
            };
            let mut is_skipped = false;
            let look = |reject: batch_core::Reject| {
                is_skipped |= reject.line == Some(*place)
                    || (reject.number == *place && reject.class == "SkippedByOperator");
                Ok(!is_skipped)
            };
            self.connections.each_reject(&report.execution, record, look).await?;
            if !is_skipped {
                terminal::remark(&format!(
                    "warning: --skip-record {step}={place} had no effect; that record was committed before, or none starts there"
                ));
            }
        }
        Ok(())
    }

    async fn explain(&self, error: LaunchError) -> CommandError {
        let report = match &error {
            LaunchError::AlreadyComplete(execution)
            | LaunchError::Abandoned(execution)
            | LaunchError::NotRestartable(execution)
            | LaunchError::OtherInput { last: execution, .. }
            | LaunchError::SameParameters { last: execution, .. }
            | LaunchError::RunningElsewhere(Some(execution)) => {
                self.launcher.report((**execution).clone()).await.ok()
            }
            _ => None,
        };
        if let Some(report) = report.as_ref().filter(|_| self.invocation.json) {
            terminal::print_json(&json::report_json(report)).ok();
        }
        let advice =
            advice::after_launch_error(self.invocation, self.connections, &error, report.as_ref())
                .await;
        let CommandError { exit, message } = error.into();
        CommandError {
            exit,
            message: advice
                .into_iter()
                .fold(message, |message, advice| format!("{message}\n{advice}")),
        }
    }
}
