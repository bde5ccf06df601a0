//! Suggests the commands to type after a run has failed, stopped or been refused.

mod launch;
mod refusal;

pub use launch::after_launch_error;

use crate::{arguments::Invocation, connections::Connections, report::silence, terminal};
use batch_core::{
    __private::{grouped, lacks_password, later_steps, name_in_code, password_variable},
    Failure, JobDefinition, Report, Status,
    store::Remedy,
};
use std::collections::BTreeSet;

/// Formats one piece of advice: a sentence, followed by the commands that carry it out, in order.
fn suggestion(sentence: &str, commands: &[String]) -> String {
    commands.iter().fold(sentence.to_owned(), |text, command| format!("{text}\n  {command}"))
}

/// Builds the suggested commands for an execution's instance.
struct Advisor<'a> {
    invocation: &'a Invocation,
    report: &'a Report,
}

/// Describes the execution's failure, if any, and how to continue. `None` if there is nothing to advise.
pub async fn next_step(
    invocation: &Invocation,
    connections: &Connections,
    report: &Report,
) -> Option<String> {
    let (advisor, Report { execution, steps, .. }) = (Advisor { invocation, report }, report);
    let unfinished = steps.iter().filter(|step| !step.has_outcome());
    let committed = match unfinished.map(|step| step.checkpoint.counts.records()).sum() {
        0 => String::new(),
        1 => "1 record is committed. ".to_owned(),
        records => format!("{} records are committed. ", grouped(records)),
    };
    let (resume, passwords) = (advisor.resume(None), advisor.passwords());
    let failure = match (execution.status, &execution.failure) {
        (Status::Failed, Some(failure)) => failure,
        (Status::Stopped, _) => {
            let advice = advisor
                .unless_resumable()
                .unwrap_or_else(|| suggestion("Resume with the same command, or:", &[resume]));
            return Some(format!("\n{committed}{advice}{passwords}"));
        }
        _ => {
            let silence = silence(execution)?;
            let advice = advisor
                .unless_resumable()
                .unwrap_or_else(|| suggestion("If that has died, resume with:", &[resume]));
            return Some(format!("\n{committed}{silence} {advice}{passwords}"));
        }
    };
    let advice = match advisor.unless_resumable() {
        Some(advice) => advice,
        None if failure.is_refusal() => advisor.after_refusal(failure, connections).await,
        None => advisor.after_failure(failure),
    };
    Some(format!(
        "\n{}",
        terminal::error_text(&format!("{failure}\n{committed}{advice}{passwords}"))
    ))
}

impl Advisor<'_> {
    /// The command that resumes the instance. `setting` is an extra `STEP.OPTION=VALUE` for `--set`.
    fn resume(&self, setting: Option<&str>) -> String {
        let execution = &self.report.execution;
        match &execution.replay {
            Some(replay) if replay.file.ends_with(AS_STORED) => {
                let of = replay.execution.to_string();
                let mut words = vec!["rejects", &of, "--step", &replay.step, "--replay"];
                words.extend(setting.into_iter().flat_map(|setting| ["--set", setting]));
                self.invocation.suggest(&words)
            }
            _ => self.invocation.suggest_restart(execution.id, setting),
        }
    }

    fn restart(&self, overrides: &[&str], reason: &str) -> String {
        self.invocation.suggest_override(self.report.execution.id, overrides, reason)
    }

    /// The command that runs `step` again, and redoes the steps that ran after it. `flag` is `--redo` or `--retry`.
    fn run_again(&self, flag: &str, step: &str, more: &[&str], reason: &str) -> String {
        let later = if later_steps(&self.report.steps, step).is_empty() {
            &[][..]
        } else {
            &["--later", "redo"]
        };
        self.restart(&[&[flag, step], later, more].concat(), reason)
    }

    /// Says what to undo before this step and the later steps are redone. The text ends with a colon, since a command
    /// follows it.
    fn undo_first(&self, step: &str) -> String {
        let (later, own) = (later_steps(&self.report.steps, step), self.report.step(step));
        let who = if later.is_empty() {
            format!("{step} has")
        } else {
            format!("{step} and the steps after it have")
        };
        if later.is_empty() && own.is_some_and(|own| own.checkpoint.only_replaces) {
            return format!("run {step} again:");
        }
        let targets: BTreeSet<_> =
            own.into_iter().chain(later).flat_map(|step| &step.checkpoint.targets).collect();
        let named: Vec<_> = targets.into_iter().map(|target| format!("`{target}`")).collect();
        match &named[..] {
            [] => format!("undo what {who} written, and:"),
            _ => format!("undo what {who} written, such as to {}, and:", named.join(" and ")),
        }
    }

    fn new_instance(&self) -> String {
        let execution = &self.report.execution;
        self.invocation.suggest_run_again(&execution.instance.job, &execution.parameters)
    }

    fn start_over(&self, sentence: &str) -> String {
        let abandon = self.invocation.suggest(&["abandon", &self.report.execution.id.to_string()]);
        match self.report.execution.replay {
            Some(_) => suggestion(sentence, &[abandon]),
            None => suggestion(sentence, &[abandon, self.new_instance()]),
        }
    }

    /// Advice for an instance that a plain restart cannot resume. `None` if a plain restart can resume it.
    fn unless_resumable(&self) -> Option<String> {
        let Report { execution, steps, .. } = self.report;
        if self.invocation.places.is_history_in_memory() {
            let setting = match execution.failure.as_ref().map(|failure| (failure, &failure.remedy))
            {
                Some((failure, Remedy::RaiseLimit(limit))) => {
                    Some(setting_for(failure, &format!("skip-limit={limit}")))
                }
                Some((failure, Remedy::Set(settings))) => {
                    settings.first().map(|setting| setting_for(failure, setting))
                }
                _ => None,
            };
            let command = self.new_instance()
                + &setting
                    .map(|setting| format!(" --set {}", crate::arguments::for_a_shell(&setting)))
                    .unwrap_or_default();
            return Some(suggestion(
                "A history in memory cannot be resumed, so undo what is committed and run it again:",
                &[command],
            ));
        }
        let job = JobDefinition::find(&execution.instance.job).ok();
        if job.is_some_and(|job| !job.restartable) && execution.replay.is_none() {
            return Some(self.start_over("The job is not restartable. Remove the cause, undo what is committed, give the instance up, and start another:"));
        }
        let is_other_refusal = execution
            .failure
            .as_ref()
            .is_some_and(|own| own.is_refusal() && own.remedy != Remedy::StartLimit);
        let spent = steps
            .iter()
            .find(|step| step.is_last_start && !step.has_outcome())
            .filter(|_| !is_other_refusal)?;
        let sentence = format!(
            "{} has used up its `start_limit`. Remove the cause, and allow it one more start:",
            spent.name
        );
        Some(suggestion(
            &sentence,
            &[self.restart(&["--retry", &spent.name], "the cause is removed")],
        ))
    }

    fn after_failure(&self, failure: &Failure) -> String {
        let with = |setting: &str| self.resume(Some(&setting_for(failure, setting)));
        // Look for a step whose failure is stored as its outcome, after which the job's body gave up. A plain restart
        // would give the body the same failure again.
        let is_bodys = |step: &&batch_core::StepRecord| {
            step.failure_is_outcome && failure.step.as_ref().is_none_or(|own| *own == step.name)
        };
        if let Some((step, own)) = self
            .report
            .steps
            .iter()
            .rfind(is_bodys)
            .and_then(|step| Some((&step.name, step.failure.as_ref()?)))
        {
            let raised = match &own.remedy {
                Remedy::RaiseLimit(limit) => Some(setting_for(own, &format!("skip-limit={limit}"))),
                _ => None,
            };
            let sentence = format!(
                "A restart gets the same failure of {step} again. Remove its cause, and resume that step:"
            );
            let mut ways = vec![suggestion(
                &sentence,
                &[self.run_again("--retry", step, &[], "the cause is removed")],
            )];
            ways.extend(raised.map(|limit| {
                suggestion(
                    "Or raise its limit:",
                    &[self.run_again("--retry", step, &["--set", &limit], "the limit is raised")],
                )
            }));
            if !later_steps(&self.report.steps, step).is_empty() {
                ways.push("That redoes the steps that ran after it, so first undo what they wrote, or say --later keep.".to_owned());
            }
            return ways.join("\n");
        }
        match &failure.remedy {
            Remedy::FindRecord => suggestion("Remove the cause and run the same command. To learn which record it is:", &[with("chunk=1")]),
            Remedy::RaiseLimit(limit) => {
                suggestion("Repair the input and run the same command, or raise the limit:", &[with(&format!("skip-limit={limit}"))])
            }
            Remedy::Set(settings) => {
                let commands: Vec<_> = settings.iter().map(|setting| with(setting)).collect();
                suggestion("Resume with the option set to what is true of the file:", &commands)
            }
            Remedy::StartOver => self.start_over("Its input cannot be resumed. Undo what is committed, give the instance up, and start another:"),
            _ => suggestion("Remove the cause and run the same command, or:", &[self.resume(None)]),
        }
    }

    fn passwords(&self) -> String {
        let hidden =
            self.report.execution.parameters.iter().filter(|own| lacks_password(&own.text()));
        hidden
            .map(|own| {
                format!(
                    "\nPasswords are not stored, so first set {} to the whole value of --{}.",
                    password_variable(&own.name),
                    own.name
                )
            })
            .collect()
    }
}

fn setting_for(failure: &Failure, setting: &str) -> String {
    format!("{}.{setting}", name_in_code(failure.step.as_deref().unwrap_or_default()))
}

/// The name of the temporary file that a replay of stored records reads. The file is deleted after the replay.
pub const AS_STORED: &str = "rejects (as stored)";
