//! The command to type next.

use crate::{
    arguments::Invocation,
    report::{name_in_code, silence},
    terminal,
};
use batch_core::{
    Report, Status,
    store::{Remedy, grouped},
};

/// The failure, if any, and the way on.
pub fn next_step(invocation: &Invocation, report: &Report) -> Option<String> {
    let Report { execution, steps } = report;
    let unfinished =
        steps.iter().filter(|step| !step.status.is_final() && !step.failure_is_outcome);
    let committed = match unfinished.map(|step| step.checkpoint.counts.records()).sum() {
        0 => String::new(),
        1 => "1 record is committed. ".to_owned(),
        records => format!("{} records are committed. ", grouped(records)),
    };
    let resume = |setting: Option<&str>| match &execution.replay {
        Some(replay) if replay.file.ends_with(crate::rejects::AS_STORED) => {
            let of = replay.execution.to_string();
            let mut words = vec!["rejects", &of, "--step", &replay.step, "--replay"];
            words.extend(setting.into_iter().flat_map(|setting| ["--set", setting]));
            invocation.suggest(&words)
        }
        _ => invocation.suggest_restart(execution.id, setting),
    };
    let (id, restart) = (execution.id.to_string(), resume(None));
    let failure = match (execution.status, &execution.failure) {
        (Status::Failed, Some(failure)) => failure,
        (Status::Stopped, _) => {
            return Some(format!("\n{committed}Resume with the same command, or:\n  {restart}"));
        }
        _ => {
            let advice = |silence| {
                format!("\n{committed}{silence} If that has died, resume with:\n  {restart}")
            };
            return silence(execution).map(advice);
        }
    };
    let step = name_in_code(failure.step.as_deref().unwrap_or_default());
    let with = |setting: &str| resume(Some(&format!("{step}.{setting}")));
    let advice = match &failure.remedy {
        Remedy::Repair => format!("Remove the cause and run the same command, or:\n  {restart}"),
        Remedy::FindRecord => format!(
            "Remove the cause and run the same command. To learn which record it is:\n  {}",
            with("chunk=1")
        ),
        Remedy::RaiseLimit(limit) => {
            format!(
                "Repair the input and run the same command, or raise the limit:\n  {}",
                with(&format!("skip-limit={limit}"))
            )
        }
        Remedy::Set(settings) => {
            let commands: Vec<_> = settings.iter().map(|setting| with(setting)).collect();
            format!(
                "Resume with the option set to what is true of the file:\n  {}",
                commands.join("\n  ")
            )
        }
        Remedy::Refused => format!(
            "Put back what has changed and run the same command. Or undo what is committed, give the instance up, \
             and add --again to `run`:\n  {}",
            invocation.suggest(&["abandon", &id])
        ),
        Remedy::StartOver => format!(
            "Its input cannot be resumed. Undo what is committed, give the instance up, and add --again to `run`:\n  {}",
            invocation.suggest(&["abandon", &id])
        ),
        Remedy::OtherDatabase => {
            "Run the same command with the --database-url that it had before.".to_owned()
        }
        Remedy::Wait => "Wait for that process, or end it, and run the same command.".to_owned(),
        Remedy::FinishOther(other) => format!(
            "Finish that one. Or undo what it committed, give it up, and run this again:\n  {}\n  {}",
            invocation.suggest(&["restart", &other.to_string()]),
            invocation.suggest(&["abandon", &other.to_string()])
        ),
    };
    Some(format!("\n{}", terminal::error_text(&format!("{failure}\n{committed}{advice}"))))
}
