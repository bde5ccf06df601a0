//! `rejects`: lists, exports or replays what an instance has skipped.

use crate::{
    advice::AS_STORED,
    commands::RejectsCommand,
    exit::{CommandError, Exit},
    operate::Operator,
    report::write_reject,
    terminal,
};
use batch_core::{__private::grouped, Reject, Report, StepRecord, store::Replay};
use batch_io::__private::{export_entry, export_heading};
use std::{
    fs::File,
    io::{self, BufWriter, Write},
    path::Path,
};

impl Operator<'_> {
    pub async fn rejects(&self, command: &RejectsCommand) -> Result<Exit, CommandError> {
        let mut execution = self.connections.execution(command.id).await?;
        // A record that fails again in a replay is still a reject of the original instance, so use that instance.
        if let Some(replay) = execution
            .replay
            .as_ref()
            .filter(|_| command.export.is_some() || command.replay.is_some())
        {
            execution = self.connections.execution(replay.execution).await?;
        }
        let execution = self
            .connections
            .repository()
            .last_execution(&execution.instance)
            .await?
            .unwrap_or(execution);
        let report = self.connections.launcher.report(execution).await?;
        match (&command.export, &command.replay) {
            (Some(file), _) => self.export(command, &report, file).await,
            (None, Some(file)) => self.replay(command, &report, file.as_deref()).await,
            (None, None) => self.list(command, &report).await,
        }
    }

    async fn list(&self, command: &RejectsCommand, report: &Report) -> Result<Exit, CommandError> {
        let (mut out, mut listed, mut resolved) = (BufWriter::new(io::stdout()), 0, 0);
        for step in command.filter.steps(report)? {
            let visit = |reject: Reject| {
                if command.filter.takes(&reject) && reject.is_resolved && !command.all {
                    resolved += 1;
                } else if command.filter.takes(&reject) {
                    write_reject(&mut out, step, &reject, self.invocation.json)?;
                    listed += 1;
                }
                Ok(true)
            };
            self.connections.each_reject(&report.execution, step, visit).await?;
        }
        out.flush()?;
        match (listed, resolved) {
            (0, 0) => terminal::remark("There are no such rejects."),
            (_, 0) => {}
            _ => terminal::remark(&format!(
                "Resolved by a replay, and listed with --all: {}.",
                grouped(resolved)
            )),
        }
        Ok(Exit::Completed)
    }

    async fn export(
        &self,
        command: &RejectsCommand,
        report: &Report,
        path: &Path,
    ) -> Result<Exit, CommandError> {
        let step = command.filter.one_step(report)?;
        let file = File::create_new(path).map_err(|error| {
            CommandError::failed(format!(
                "cannot create {}: {error}; choose another name",
                path.display()
            ))
        })?;
        let written = self
            .write_records(report, step, file, |reject| {
                command.filter.takes(reject) && (command.all || !reject.is_resolved)
            })
            .await;
        let written = written.inspect_err(|_| _ = std::fs::remove_file(path))?;
        let (id, path) = (command.id.to_string(), path.display().to_string());
        let replay =
            self.invocation.suggest(&["rejects", &id, "--step", &step.name, "--replay", &path]);
        terminal::remark(&format!(
            "Exported: {}. Repair them, keep each `batch_reject`, and run:\n  {replay}",
            grouped(written)
        ));
        Ok(Exit::Completed)
    }

    /// Writes the wanted rejects in the input's own format, each preceded by its reject id. Returns how many were
    /// written.
    async fn write_records(
        &self,
        report: &Report,
        step: &StepRecord,
        file: impl Write,
        is_wanted: impl Fn(&Reject) -> bool,
    ) -> Result<u64, CommandError> {
        let unsupported = || {
            CommandError::usage(format!(
                "{} does not read a file that its rejects could be written as; list them with --json",
                step.name
            ))
        };
        let format = step.checkpoint.export.as_ref().ok_or_else(unsupported)?;
        let (mut out, mut written) = (BufWriter::new(file), 0);
        out.write_all(export_heading(format).as_bytes())?;
        let (instance, stored_as) = (&report.execution.instance.uuid, step.stored_as());
        let visit = |reject: Reject| {
            if is_wanted(&reject) {
                let reject_id = Replay::reject_id(instance, &stored_as, reject.number);
                out.write_all(&export_entry(format, &reject_id, &reject.record))?;
                written += 1;
            }
            Ok(true)
        };
        self.connections.each_reject(&report.execution, step, visit).await?;
        out.flush()?;
        Ok(written)
    }

    async fn replay(
        &self,
        command: &RejectsCommand,
        report: &Report,
        repaired: Option<&Path>,
    ) -> Result<Exit, CommandError> {
        let (step, folder) = (command.filter.one_step(report)?, tempfile::tempdir()?);
        let stored = folder.path().join(AS_STORED);
        if repaired.is_some()
            && [&command.filter.phase, &command.filter.class, &command.filter.search]
                .iter()
                .any(|given| given.is_some())
        {
            return Err(CommandError::usage("a file is replayed whole; filter when you export"));
        }
        if repaired.is_none() {
            if step.checkpoint.is_redacted {
                return Err(CommandError::usage(format!(
                    "{} redacts its rejects; export them, fill the records in, and replay that file",
                    step.name
                )));
            }
            // Include resolved rejects, so that the file is identical if this replay has to be resumed.
            self.write_records(report, step, File::create(&stored)?, |reject| {
                command.filter.takes(reject)
            })
            .await?;
        }
        let (file, overrides) =
            (repaired.unwrap_or(&stored), self.invocation.overrides(Vec::new()));
        self.supervise(async |launcher| launcher.replay(report, &step.name, file, overrides).await)
            .await
    }
}
