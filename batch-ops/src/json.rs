//! The JSON form of an execution, for `--json` and the API.

use batch_core::{
    Counts, Report, Status,
    store::{DataRecord, Execution, FileRole, FileUse, Reason, Seconds},
};
use chrono::{DateTime, Utc};
use serde::Serialize;
use serde_json::Value;
use std::{collections::BTreeMap, path::Path};

#[derive(Serialize)]
#[cfg_attr(feature = "serve", derive(schemars::JsonSchema), schemars(rename = "Execution"))]
pub struct ExecutionJson<'a> {
    pub job: &'a str,
    pub instance_id: i64,
    pub execution_id: i64,
    #[cfg_attr(feature = "serve", schemars(schema_with = "crate::schemas::status"))]
    pub status: Status,
    pub exit_status: &'a str,
    pub parameters: BTreeMap<&'a str, Value>,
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
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[cfg_attr(feature = "serve", schemars(skip))]
    pub files: Vec<FileJson<'a>>,
}

#[derive(Serialize)]
pub struct FileJson<'a> {
    step: &'a str,
    role: FileRole,
    path: &'a Path,
    length: u64,
    hash: Option<&'a str>,
}

pub fn files_json(record: &DataRecord) -> Vec<FileJson<'_>> {
    let files = record.uses().map(|FileUse { step, file }| FileJson {
        step,
        role: file.role,
        path: &file.path,
        length: file.stamp.length,
        hash: file.hash.as_deref(),
    });
    files.collect()
}

#[derive(Serialize)]
#[cfg_attr(feature = "serve", derive(schemars::JsonSchema), schemars(rename = "Step"))]
pub struct StepJson<'a> {
    name: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    partition_of: Option<&'a str>,
    #[cfg_attr(feature = "serve", schemars(schema_with = "crate::schemas::status"))]
    status: Status,
    #[serde(skip_serializing_if = "Option::is_none")]
    exit_status: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    failure: Option<&'a str>,
    #[serde(flatten)]
    #[cfg_attr(feature = "serve", schemars(schema_with = "crate::schemas::of::<Counts>"))]
    counts: Counts,
    execution_id: i64,
    /// How many of this step's records were committed by earlier executions.
    records_before: u64,
    started: DateTime<Utc>,
    ended: Option<DateTime<Utc>>,
    #[cfg_attr(feature = "serve", schemars(schema_with = "crate::schemas::of::<Seconds>"))]
    seconds: Seconds,
    #[serde(skip_serializing_if = "Option::is_none")]
    share_read: Option<f64>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    #[cfg_attr(feature = "serve", schemars(schema_with = "crate::schemas::reasons"))]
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
            .map(|parameter| {
                (&*parameter.name, batch_core::__private::without_passwords(&parameter.value))
            })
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
        files: Vec::new(),
    }
}

pub fn report_json(report: &Report) -> ExecutionJson<'_> {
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
