//! Prints an execution's report: its steps, counts, times and rejects.

use crate::{
    arguments::{Invocation, flags, for_a_shell},
    connections::Connections,
    exit::CommandError,
    json::report_json,
    terminal,
};
use batch_core::{
    __private::grouped,
    Counts, Phase, Reject, Report, Status, StepRecord,
    store::{Execution, Replay, Seconds},
};
use chrono::{TimeDelta, Utc};
use serde::Serialize;
use std::{
    borrow::Cow,
    collections::BTreeMap,
    io::{self, BufWriter, Write},
};

const REJECTS_SHOWN: usize = 10;
const PARTITIONS_SHOWN: usize = 20;

/// After this long without a heartbeat, a process may be dead. A live process sends several heartbeats a second.
const SILENCE: TimeDelta = TimeDelta::seconds(3);

pub fn duration(execution: &Execution) -> String {
    let taken =
        (execution.ended.unwrap_or(execution.heartbeat) - execution.started).max(TimeDelta::zero());
    match taken.num_seconds() {
        0..60 => format!("{:.2}s", taken.as_seconds_f64()),
        seconds @ 60..3600 => format!("{}m {:02}s", seconds / 60, seconds % 60),
        seconds => format!("{}h {:02}m", seconds / 3600, seconds / 60 % 60),
    }
}

/// The execution's parameters as they would be typed: `--input /data/trades.csv --dry-run`.
pub fn parameters(execution: &Execution) -> String {
    if let Some(Replay { step, execution, .. }) = &execution.replay {
        return format!("(replays the rejects of {step} in execution {execution})");
    }
    let words = flags(execution.parameters.iter(), &[]);
    words.iter().map(|word| for_a_shell(word)).collect::<Vec<_>>().join(" ")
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
) -> Result<(), CommandError> {
    if invocation.json {
        return Ok(terminal::print_json(&report_json(report))?);
    }
    let Report { execution, steps, .. } = report;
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
    if invocation.places.is_history_in_memory() {
        return print_all_rejects(connections, report).await;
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

/// Prints every reject. This is for a history in memory, where no later command can list the rejects.
async fn print_all_rejects(connections: &Connections, report: &Report) -> Result<(), CommandError> {
    let mut out = BufWriter::new(std::io::stdout());
    if report.steps.iter().any(|step| step.counts().skipped() > 0) {
        writeln!(out, "\nSkipped:")?;
    }
    for step in &report.steps {
        let visit = |reject| Ok(write_reject(&mut out, step, &reject, false).map(|()| true)?);
        connections.each_reject(&report.execution, step, visit).await?;
    }
    Ok(out.flush()?)
}

/// Prints where each step of this execution spent its time. Steps that took almost no time are left out.
fn print_times(Report { execution, steps, .. }: &Report) -> std::io::Result<()> {
    let mut by_step: Vec<(&str, Seconds)> = Vec::new();
    for step in steps.iter().filter(|step| step.execution == execution.id) {
        let name = step.partition_of.as_deref().unwrap_or(&step.name);
        match by_step.iter_mut().rfind(|(own, _)| step.partition_of.is_some() && *own == name) {
            Some((_, sum)) => *sum += step.spent,
            None => by_step.push((name, step.spent)),
        }
    }
    let row = |(name, Seconds { read, process, write, commit }): (&str, Seconds)| {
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

/// Each step's name, status and counts. A step's partitions are summed, and only the first few partitions that have not
/// completed are also listed.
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

#[derive(Serialize)]
#[cfg_attr(feature = "serve", derive(schemars::JsonSchema), schemars(rename = "Reject"))]
pub struct RejectJson<'a> {
    step: &'a str,
    #[cfg_attr(feature = "serve", schemars(schema_with = "crate::schemas::phase"))]
    phase: Phase,
    class: &'a str,
    message: &'a str,
    record: Cow<'a, str>,
    line: Option<u64>,
    number: u64,
    source: &'a str,
    resolved: bool,
}

impl<'a> RejectJson<'a> {
    pub fn of(step: &'a StepRecord, reject: &'a Reject) -> Self {
        let Reject { number, line, source, phase, class, message, record, is_resolved, .. } =
            reject;
        let record = String::from_utf8_lossy(record);
        Self {
            step: &step.name,
            phase: *phase,
            class,
            message,
            record,
            line: *line,
            number: *number,
            source,
            resolved: *is_resolved,
        }
    }
}

pub fn write_reject(
    out: &mut impl Write,
    step: &StepRecord,
    reject: &Reject,
    as_json: bool,
) -> io::Result<()> {
    let json = RejectJson::of(step, reject);
    if as_json {
        return writeln!(out, "{}", serde_json::to_string(&json)?);
    }
    let RejectJson { step, phase, class, message, record, resolved, .. } = json;
    let resolved = if resolved { ", resolved" } else { "" };
    let text =
        format!("{}: {class} in {step} ({phase}{resolved}): {message}\n{record}", reject.place());
    writeln!(out, "{}", terminal::printable(text.trim_end()).replace('\n', "\n    "))
}
