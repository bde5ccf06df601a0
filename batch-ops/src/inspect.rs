//! The read-only commands: `jobs`, `history` and `show`.

use crate::{
    advice,
    arguments::Invocation,
    connections::Connections,
    exit::{CommandError, Exit},
    json, report,
    spelling::nearest,
    terminal,
};
use batch_core::{
    __private::{Arity, grouped},
    JobDefinition, Report,
    storage::shown,
    store::{DataRecord, FileRole, FileUse},
};
use serde::Serialize;
use serde_json::{Value, json};

const FILES_SHOWN: usize = 50;

#[derive(Serialize)]
#[cfg_attr(feature = "serve", derive(schemars::JsonSchema), schemars(rename = "Parameter"))]
pub struct ParameterJson {
    name: &'static str,
    r#type: &'static str,
    required: bool,
    identifying: bool,
    many: bool,
    help: &'static str,
    default: Option<Value>,
}

pub fn parameters_json(job: &JobDefinition) -> Vec<ParameterJson> {
    let parameters = job.parameters.iter().map(|parameter| ParameterJson {
        name: parameter.name,
        r#type: (parameter.type_name)(),
        required: parameter.is_required(),
        identifying: parameter.identifying,
        many: parameter.arity == Arity::Many,
        help: parameter.help,
        default: parameter.default.and_then(|default| default().ok()),
    });
    parameters.collect()
}

pub fn jobs(jobs: &[&JobDefinition], as_json: bool) -> Result<Exit, CommandError> {
    if jobs.is_empty() {
        terminal::remark("This program has no job. Put `#[job]` on an async function.");
    }
    for job in jobs {
        if as_json {
            let (name, about, parameters) = (job.name, job.about, parameters_json(job));
            terminal::print_json(&json!({"name": name, "about": about, "parameters": parameters}))?;
            continue;
        }
        terminal::print(
            format!("{}  {}", job.name, job.about.lines().next().unwrap_or_default()).trim_end(),
        )?;
        for parameter in job.parameters {
            let (name, type_name) = (parameter.name, (parameter.type_name)());
            let usage = match parameter.arity {
                Arity::Flag => format!("[--{name}]"),
                Arity::Many => format!("[--{name} <{type_name}>]..."),
                _ if parameter.is_required() => format!("--{name} <{type_name}>"),
                _ => format!("[--{name} <{type_name}>]"),
            };
            terminal::print(
                format!("    {usage:24}  {}", parameter.help.replace('\n', " ")).trim_end(),
            )?;
        }
    }
    Ok(Exit::Completed)
}

pub async fn history(
    invocation: &Invocation,
    connections: &Connections,
    job: Option<&str>,
    limit: u32,
) -> Result<Exit, CommandError> {
    let executions = connections.repository().executions(job, 0, limit).await?;
    let known = JobDefinition::all()?;
    if let Some(job) =
        job.filter(|job| executions.is_empty() && known.iter().all(|known| known.name != *job))
    {
        let suggestion = nearest(job, known.iter().map(|known| known.name));
        return Err(CommandError::usage(format!(
            "there is no job `{}`{suggestion}",
            batch_sql::__private::redact_url(job)
        )));
    }
    if invocation.json {
        executions
            .iter()
            .try_for_each(|execution| terminal::print_json(&json::execution_json(execution)))?;
    } else if executions.is_empty() {
        terminal::remark(&format!("Nothing has run in {}.", connections.repository_url()));
    } else {
        let rows = executions.iter().map(|execution| {
            vec![
                execution.id.to_string(),
                execution.instance.job.clone(),
                execution.exit_status.clone()
                    + report::silence(execution).map_or("", |_| ", but silent"),
                execution.started.format("%F %T").to_string(),
                report::duration(execution),
                report::parameters(execution),
            ]
        });
        terminal::print(&terminal::table(
            &["id", "job", "status", "started (UTC)", "took", "parameters"],
            rows,
            0..1,
        ))?;
    }
    Ok(Exit::Completed)
}

pub async fn show(
    invocation: &Invocation,
    connections: &Connections,
    id: i64,
) -> Result<Exit, CommandError> {
    let report = connections.launcher.report(connections.execution(id).await?).await?;
    let record = connections.launcher.data_of(&report.execution.instance, &report.steps).await?;
    if invocation.json {
        terminal::print_json(&json::ExecutionJson {
            files: json::files_json(&record),
            ..json::report_json(&report)
        })?;
        return Ok(Exit::Completed);
    }
    report::print(invocation, connections, &report).await?;
    print_data(&report, &record)?;
    let execution = &report.execution;
    let (started, parameters) =
        (execution.started.format("%F %T UTC"), report::parameters(execution));
    terminal::print(
        format!("\nStarted at {started} by {} {parameters}", execution.process).trim_end(),
    )?;
    execution
        .overrides
        .iter()
        .try_for_each(|change| terminal::print(&format!("Overridden with {change}")))?;
    let newest = connections.repository().last_execution(&execution.instance).await?;
    let next = match newest.filter(|newest| newest.id != id) {
        Some(newest) => {
            let failure = execution
                .failure
                .as_ref()
                .map(|failure| format!("\n{}", terminal::error_text(&failure.to_string())));
            let command = invocation.suggest(&["show", &newest.id.to_string()]);
            Some(format!(
                "{}\nIt has been resumed since:\n  {command}",
                failure.unwrap_or_default()
            ))
        }
        None => advice::next_step(invocation, connections, &report).await,
    };
    next.map_or(Ok(()), |next| terminal::print(&next))?;
    Ok(Exit::Completed)
}

/// Prints the files and queries that the instance's steps have used.
fn print_data(report: &Report, record: &DataRecord) -> std::io::Result<()> {
    let row = |FileUse { step, file }: &FileUse| {
        let deed = match file.role {
            FileRole::Read if file.hash.is_none() => "opened",
            FileRole::Read => "read",
            FileRole::Listed => "listed",
            FileRole::Published => "published",
            FileRole::Changed => "changed",
            FileRole::MovedHere => "moved here",
            FileRole::MovedAway => "moved away",
        };
        let bytes =
            if file.role == FileRole::Listed { String::new() } else { grouped(file.stamp.length) };
        let hash = file.hash.iter().flat_map(|hash| hash.chars()).take(12).collect();
        vec![shown(&file.path), deed.to_owned(), step.clone(), bytes, hash]
    };
    if record.uses().next().is_some() {
        let rows = record.uses().take(FILES_SHOWN).map(row);
        terminal::print(&format!(
            "\n{}",
            terminal::table(&["file", "was", "by", "bytes", "hash"], rows, 3..4)
        ))?;
    }
    if let more @ 1.. = record.uses().skip(FILES_SHOWN).count() {
        terminal::print(&format!("and {} more, which --json lists", grouped(more as u64)))?;
    }
    let mut shown_queries = std::collections::HashSet::new();
    for step in &report.steps {
        if let Some(query) = step
            .checkpoint
            .query
            .as_ref()
            .filter(|query| !query.text.is_empty() && shown_queries.insert(&query.hash))
        {
            terminal::print(&format!("\n{} reads: {}", step.name, query.text))?;
        }
    }
    Ok(())
}
