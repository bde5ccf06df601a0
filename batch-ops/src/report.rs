//! Says how an execution went, and what to type next.

use crate::{
    arguments::{Invocation, for_a_shell},
    connections::Connections,
    exit::Refused,
    terminal,
};
use batch_core::{
    Counts, Report, Status, StepRecord,
    store::{Execution, Parameter, Reason, Remedy, Replay, Spent, grouped},
};
use chrono::{DateTime, TimeDelta, Utc};
use serde::Serialize;
use serde_json::Value;
use std::collections::BTreeMap;

const REJECTS_SHOWN: usize = 10;
const PARTITIONS_SHOWN: usize = 20;

/// A live process is heard of several times a second.
const SILENCE: TimeDelta = TimeDelta::seconds(3);

#[derive(Serialize)]
pub struct ExecutionJson<'a> {
    pub job: &'a str,
    pub instance_id: i64,
    pub execution_id: i64,
    pub status: Status,
    pub exit_status: &'a str,
    pub parameters: BTreeMap<&'a str, &'a Value>,
    pub started: DateTime<Utc>,
    pub ended: Option<DateTime<Utc>>,
    pub heartbeat: DateTime<Utc>,
    pub process: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schedule: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resumed_by: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub overrides: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub steps: Option<Vec<StepJson<'a>>>,
}

#[derive(Serialize)]
pub struct StepJson<'a> {
    name: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    partition_of: Option<&'a str>,
    status: Status,
    #[serde(skip_serializing_if = "Option::is_none")]
    exit_status: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    failure: Option<&'a str>,
    #[serde(flatten)]
    counts: Counts,
    execution_id: i64,
    /// What earlier executions had committed.
    records_before: u64,
    started: DateTime<Utc>,
    ended: Option<DateTime<Utc>>,
    seconds: Spent,
    #[serde(skip_serializing_if = "Option::is_none")]
    share_read: Option<f64>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    rejects: &'a [Reason],
}

pub fn execution_json(execution: &Execution) -> ExecutionJson<'_> {
    ExecutionJson {
        job: &execution.instance.job,
        instance_id: execution.instance.id,
        execution_id: execution.id,
        status: execution.status,
        exit_status: &execution.exit_status,
        parameters: execution
            .parameters
            .iter()
            .map(|parameter| (&*parameter.name, &parameter.value))
            .collect(),
        started: execution.started,
        ended: execution.ended,
        heartbeat: execution.heartbeat,
        process: &execution.process,
        schedule: execution.trigger.as_ref().and_then(|trigger| trigger.schedule.as_deref()),
        resumed_by: None,
        failure: execution.failure.as_ref().map(ToString::to_string),
        overrides: execution.overrides.iter().map(ToString::to_string).collect(),
        steps: None,
    }
}

pub fn json(report: &Report) -> ExecutionJson<'_> {
    let steps = report.steps.iter().map(|step| StepJson {
        name: &step.name,
        partition_of: step.partition_of.as_deref(),
        status: step.status,
        exit_status: step.own_exit_status.as_deref(),
        failure: step.failure.as_ref().map(|failure| &*failure.cause),
        counts: step.checkpoint.counts,
        execution_id: step.execution,
        records_before: step.earlier.records(),
        started: step.started,
        ended: step.ended,
        seconds: step.spent,
        share_read: step.share_read.filter(|_| step.status.is_running()),
        rejects: &step.checkpoint.reasons,
    });
    ExecutionJson { steps: Some(steps.collect()), ..execution_json(&report.execution) }
}

pub fn duration(execution: &Execution) -> String {
    let taken =
        (execution.ended.unwrap_or(execution.heartbeat) - execution.started).max(TimeDelta::zero());
    match taken.num_seconds() {
        0..60 => format!("{:.2}s", taken.as_seconds_f64()),
        seconds @ 60..3600 => format!("{}m {:02}s", seconds / 60, seconds % 60),
        seconds => format!("{}h {:02}m", seconds / 3600, seconds / 60 % 60),
    }
}

/// As they would be typed: `--input /data/trades.csv --dry-run`.
pub fn parameters(execution: &Execution) -> String {
    if let Some(Replay { step, execution, .. }) = &execution.replay {
        return format!("(replays the rejects of {step} in execution {execution})");
    }
    let mut words = Vec::new();
    for Parameter { name, value, .. } in &execution.parameters {
        for value in value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice) {
            match value {
                Value::Null | Value::Bool(false) => {}
                Value::Bool(true) => words.push(format!("--{name}")),
                Value::String(text) => words.push(format!("--{name} {}", for_a_shell(text))),
                other => words.push(format!("--{name} {other}")),
            }
        }
    }
    words.join(" ")
}

/// Says that a running execution may be dead, once it has been silent for a while.
pub fn silence(execution: &Execution) -> Option<String> {
    let heard = execution.heartbeat.format("%F %T UTC");
    (execution.status.is_running() && Utc::now() - execution.heartbeat > SILENCE)
        .then(|| format!("Its {} was last heard of at {heard}.", execution.process))
}

pub async fn print(
    invocation: &Invocation,
    connections: &Connections,
    report: &Report,
) -> Result<(), Refused> {
    if invocation.json {
        return Ok(terminal::print_json(&json(report))?);
    }
    let Report { execution, steps } = report;
    let (job, id) = (&execution.instance.job, execution.id);
    terminal::print(&format!(
        "{job}, execution {id}: {} after {}\n",
        execution.exit_status,
        duration(execution)
    ))?;
    let rows = summarized(steps).into_iter().map(|(name, status, counts)| {
        let numbers = [
            counts.records(),
            counts.written,
            counts.filtered,
            counts.skipped(),
            counts.retries,
            counts.commits,
        ];
        [name, status].into_iter().chain(numbers.map(grouped)).collect()
    });
    if !steps.is_empty() {
        let header =
            ["step", "status", "records", "written", "filtered", "skipped", "retries", "commits"];
        terminal::print(&terminal::table(&header, rows, 2..8))?;
    }

    print_times(report)?;
    for failure in
        steps.iter().filter(|step| step.failure_is_outcome).filter_map(|step| step.failure.as_ref())
    {
        terminal::print(&format!("\nThe job went on after {failure}"))?;
    }
    let mut lines = Vec::new();
    for step in steps {
        if lines.len() == REJECTS_SHOWN {
            break;
        }
        let visit = |reject: batch_core::Reject| {
            let has_room = lines.len() < REJECTS_SHOWN;
            lines
                .extend(has_room.then(|| {
                    format!("  {}: {}: {}", reject.place(), reject.class, reject.message)
                }));
            Ok(has_room)
        };
        connections.each_reject(execution, step, visit).await?;
    }
    let skipped: u64 = steps.iter().map(|step| step.checkpoint.counts.skipped()).sum();
    if skipped > lines.len() as u64 {
        lines.push(format!("  and {} more", grouped(skipped - lines.len() as u64)));
    }
    if skipped > 0 {
        let command = invocation.suggest(&[
            "rejects",
            &execution.replay.as_ref().map_or(id, |replay| replay.execution).to_string(),
        ]);
        terminal::print(&format!(
            "\nSkipped:\n{}\nTo see the records: {command}",
            lines.join("\n")
        ))?;
    }
    Ok(())
}

/// Where the steps of this execution have spent their time, unless that is next to none.
fn print_times(Report { execution, steps }: &Report) -> std::io::Result<()> {
    let mut by_step: Vec<(&str, Spent)> = Vec::new();
    for step in steps.iter().filter(|step| step.execution == execution.id) {
        let name = step.partition_of.as_deref().unwrap_or(&step.name);
        match by_step.iter_mut().rfind(|(own, _)| step.partition_of.is_some() && *own == name) {
            Some((_, sum)) => *sum += step.spent,
            None => by_step.push((name, step.spent)),
        }
    }
    let row = |(name, Spent { read, process, write, commit }): (&str, Spent)| {
        let seconds = [read, process, write, commit];
        (seconds.iter().sum::<f64>() >= 0.005).then(|| {
            std::iter::once(name.to_owned())
                .chain(seconds.map(|time| format!("{time:.2}")))
                .collect()
        })
    };
    match by_step.into_iter().filter_map(row).collect::<Vec<_>>() {
        rows if rows.is_empty() => Ok(()),
        rows => terminal::print(&format!(
            "\n{}",
            terminal::table(&["seconds in", "read", "process", "write", "commit"], rows, 1..5)
        )),
    }
}

/// Each step's name, status and counts. Partitions are summed, and only the first that fall short are listed.
fn summarized(steps: &[StepRecord]) -> Vec<(String, String, Counts)> {
    let own = |step: &StepRecord| {
        (
            step.name.clone(),
            step.own_exit_status.clone().unwrap_or_else(|| step.status.to_string()),
            *step.counts(),
        )
    };
    let mut parts: BTreeMap<_, Vec<_>> = BTreeMap::new();
    steps.iter().for_each(|step| parts.entry(step.partition_of.as_ref()).or_default().push(step));
    let rows = parts.get(&None).into_iter().flatten().flat_map(|step| {
        let Some(parts) = parts.get(&Some(&step.name)) else { return vec![own(step)] };
        let (complete, short): (Vec<_>, Vec<&StepRecord>) =
            parts.iter().partition(|part| part.status == Status::Completed);
        let status = format!(
            "{} of {} COMPLETED",
            complete.len(),
            step.checkpoint.value.as_array().map_or(0, Vec::len)
        );
        let sum = (step.name.clone(), status, parts.iter().map(|part| *part.counts()).sum());
        std::iter::once(sum).chain(short.into_iter().take(PARTITIONS_SHOWN).map(own)).collect()
    });
    rows.collect()
}

/// `load` for `europe/load:2026`.
pub fn name_in_code(step: &str) -> &str {
    let without_key = step.split(':').next().unwrap_or(step);
    without_key.rsplit('/').next().unwrap_or(without_key)
}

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
