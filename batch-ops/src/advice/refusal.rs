//! Advice on how to continue after a step was refused. The safest option is listed first.

use super::{Advisor, suggestion};
use crate::connections::Connections;
use batch_core::{
    __private::name_in_code,
    Failure, StepRecord,
    storage::shown,
    store::{FileRole, Milestone, Remedy},
};
use std::path::Path;

impl Advisor<'_> {
    pub(super) async fn after_refusal(
        &self,
        failure: &Failure,
        connections: &Connections,
    ) -> String {
        let step = failure.step.as_deref().unwrap_or_default();
        let ways = match &failure.remedy {
            Remedy::ChangedInput(path) => self.changed_input(step, path),
            Remedy::ChangedOutput { path, by } => vec![
                self.redo("To write the file again,", by, "the file was replaced"),
                suggestion("If you have repaired the file yourself, go on with it as it is:", &[self.restart(&["--accept-file", &shown(path)], "the file is repaired")]),
            ],
            Remedy::ChangedListing { pattern, by } => vec![
                self.redo("For both steps to have the same files,", by, "the files have changed"),
                suggestion("If the files are as they should be, go on with them:", &[self.restart(&["--accept-file", &shown(pattern)], "the files are right")]),
            ],
            Remedy::ChangedQuery => vec![
                self.redo("To read it from its start,", step, "the source has changed"),
                suggestion("If the rows that are committed are still right, go on after the last of them:", &[self.restart(&["--accept-query", step], "the committed rows are right")]),
            ],
            Remedy::Overlap { execution, is_unfinished, is_identical } => self.overlap(step, *execution, (*is_unfinished, *is_identical), connections).await,
            Remedy::UnknownStep(former) => self.unknown_step(step, former),
            Remedy::StepLeftBehind => vec![suggestion(
                "Finish the instance with a program that has the step. Or leave the step as it is, without the rest of its work:",
                &[self.restart(&["--pass", self.group_of(step)], "the step is removed")],
            )],
            Remedy::OtherDatabase => vec![
                "Run the same command with the --database-url, or the named database, that it had before.".to_owned(),
                self.start_over("If that work is gone, as after restoring a backup, give the instance up and start another:"),
            ],
            Remedy::Wait => vec!["Wait for that process, or end it, and run the same command.".to_owned()],
            Remedy::FinishOther(other) => self.finish_other(*other, &[]),
            Remedy::StartLimit => vec![suggestion("Remove the cause, and allow it one more start:", &[self.restart(&["--retry", step], "the cause is removed")])],
            _ if self.can_redo(step) => vec![
                "Put back what has changed and run the same command.".to_owned(),
                self.redo("Or, to start the step over,", step, "the step starts over"),
self.start_over("Or undo all that is committed, give the instance up, and start another:"),
            ],
            _ => vec![self.start_over("Put back what has changed and run the same command. Or undo what is committed, give the instance up, and start another:")],
        };
        ways.join("\n")
    }

    fn can_redo(&self, step: &str) -> bool {
        self.report.step(step).is_some() && self.report.execution.replay.is_none()
    }

    /// For a partition, the name of the step that produced its key. For any other step, the step's own name.
    fn group_of<'s>(&'s self, step: &'s str) -> &'s str {
        self.report.step(step).and_then(|own| own.partition_of.as_deref()).unwrap_or(step)
    }

    fn redo(&self, purpose: &str, step: &str, reason: &str) -> String {
        let sentence = format!("{purpose} {}", self.undo_first(step));
        suggestion(&sentence, &[self.run_again("--redo", step, &[], reason)])
    }

    fn changed_input(&self, step: &str, path: &Path) -> Vec<String> {
        let (file, steps) = (shown(path), &self.report.steps);
        let readers: Vec<_> = steps
            .iter()
            .filter(|step| {
                step.checkpoint
                    .files
                    .iter()
                    .any(|own| own.path == path && own.role == FileRole::Read)
            })
            .collect();
        let has_more_to_read = |step: &StepRecord| {
            !step.has_outcome() && step.checkpoint.milestone == Milestone::Reading
        };
        let is_refused_reader = self.report.step(step).is_some_and(has_more_to_read)
            && name_in_code(step) != "move-file";
        let is_still_read = is_refused_reader || readers.iter().any(|step| has_more_to_read(step));
        let mut ways = Vec::new();
        if !is_still_read {
            let commands = [
                self.restart(&["--leave-file", &file], "a new file has come"),
                self.new_instance(),
            ];
            ways.push(suggestion(
                "If the file is a new delivery, finish this instance without it, and then load it:",
                &commands,
            ));
        }
        ways.push(self.redo(
            "If the file replaces the one that was read,",
            readers.first().map_or(step, |first| &first.name),
            "the file is corrected",
        ));
        if is_still_read {
            let accept = self.restart(&["--accept-file", &file], "the file is repaired");
            ways.push(suggestion("If you have only repaired it, and the completed steps need not see that, go on with it as it is:", &[accept]));
        } else if let Some(tasklet) = steps.iter().find(|step| {
            step.checkpoint
                .files
                .iter()
                .any(|own| own.path == path && own.role == FileRole::Changed)
        }) {
            let accept = self.restart(&["--accept-file", &file], "a step has rewritten the file");
            ways.push(suggestion(
                &format!(
                    "If it is {} that has rewritten the file, go on with it as it is:",
                    tasklet.name
                ),
                &[accept],
            ));
        }
        ways
    }

    fn finish_other(&self, other: i64, parameters: &[String]) -> Vec<String> {
        let id = other.to_string();
        let finish = match parameters {
            [] => self.invocation.suggest(&["restart", &id]),
            _ => {
                let flags: Vec<_> = parameters.iter().flat_map(|pair| ["--param", pair]).collect();
                self.invocation.suggest_override(other, &flags, "the file is repaired")
            }
        };
        vec![
            suggestion("Finish that instance, or wait for it if it is running:", &[finish]),
            suggestion(
                "Or undo what it committed, give it up, and resume this one:",
                &[self.invocation.suggest(&["abandon", &id]), self.resume(None)],
            ),
        ]
    }

    async fn overlap(
        &self,
        step: &str,
        other: i64,
        (is_unfinished, is_identical): (bool, bool),
        connections: &Connections,
    ) -> Vec<String> {
        let own = &self.report.execution;
        let mut ways = match connections
            .repository()
            .execution(other)
            .await
            .ok()
            .flatten()
            .filter(|_| is_unfinished)
        {
            Some(theirs) => {
                // If the two instances differ only in paths, this input is the other instance's input under a new name.
                let differing: Vec<_> = own
                    .parameters
                    .iter()
                    .filter(|parameter| {
                        parameter.identifying && !theirs.parameters.contains(parameter)
                    })
                    .collect();
                let is_copy = is_identical
                    && !theirs.status.is_running()
                    && differing.iter().all(|parameter| {
                        parameter.type_name == "PathBuf" && parameter.value.is_string()
                    });
                let pairs = differing
                    .iter()
                    .filter(|_| is_copy)
                    .map(|parameter| format!("{}={}", parameter.name, parameter.text()));
                self.finish_other(other, &pairs.collect::<Vec<_>>())
            }
            None if other == own.id => Vec::new(),
            None => {
                vec![suggestion(
                    "Take those records out of the input, and resume:",
                    &[self.resume(None)],
                )]
            }
        };
        let accept = self.restart(&["--accept-overlap", step], "the records are to be loaded");
        ways.push(suggestion(
            "If you have undone those records, or they are meant to be loaded again:",
            &[accept],
        ));
        ways
    }

    fn unknown_step(&self, step: &str, former: &str) -> Vec<String> {
        // Prefer the names in the code, since one such name covers all of a step's keys and partitions.
        let (old, new) = (name_in_code(former), name_in_code(step));
        let pair = if former.replacen(old, new, 1) == step {
            format!("{old}={new}")
        } else {
            format!("{former}={step}")
        };
        let mut ways = vec![
            suggestion(
                &format!("If {step} is {former} under another name, go on with its work:"),
                &[self.restart(&["--rename", &pair], "the step is renamed")],
            ),
            suggestion(
                &format!("If {step} is a new step, and may run although {former} has begun:"),
                &[self.restart(&["--new-step", step], "the step is new")],
            ),
        ];
        if self.report.step(former).is_some() {
            let pass = self.restart(&["--pass", former], "the step is removed");
            ways.push(suggestion(
                &format!("If {former} is removed, and what it has committed is to stay as it is:"),
                &[pass],
            ));
        }
        ways
    }
}
