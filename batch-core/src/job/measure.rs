//! What jobs and steps tell the `metrics` facade and the log.

use crate::store::{Counts, Execution, Status, StepRecord};
use chrono::{DateTime, Utc};
use metrics::{counter, gauge, histogram};

fn seconds(started: DateTime<Utc>, ended: Option<DateTime<Utc>>) -> f64 {
    (ended.unwrap_or(started) - started).as_seconds_f64().max(0.0)
}

pub fn job_started(execution: &Execution) {
    counter!("batch_jobs_started_total", "job_name" => execution.instance.job.clone()).increment(1);
    tracing::info!("{} has started as execution {}", execution.instance.job, execution.id);
}

pub fn job_ended(execution: &Execution) {
    let (job, taken) = (&execution.instance.job, seconds(execution.started, execution.ended));
    histogram!("batch_job_duration_seconds", "job_name" => job.clone(), "status" => execution.status.to_string()).record(taken);
    if execution.status == Status::Completed
        && !execution.is_rehearsal()
        && execution.replay.is_none()
    {
        gauge!("batch_job_last_success_timestamp_seconds", "job_name" => job.clone())
            .set(Utc::now().timestamp() as f64);
    }
    tracing::info!(seconds = taken, "{job} has ended as {}", execution.exit_status);
}

/// Reports the end of a step.
/// `step` is the name in the code, since each key or partition would otherwise create its own metric series.
pub fn step_ended(job: &str, step: &str, record: &StepRecord) {
    let (taken, counts) = (seconds(record.started, record.ended), record.counts());
    let labels = [
        ("job_name", job.to_owned()),
        ("step", step.to_owned()),
        ("status", record.status.to_string()),
    ];
    histogram!("batch_step_duration_seconds", &labels).record(taken);
    tracing::info!(
        seconds = taken,
        written = counts.written,
        skipped = counts.skipped(),
        "{} has ended as {}",
        record.name,
        record.status
    );
}

pub fn committed(job: &str, step: &str, more: &Counts) {
    let counted = [
        ("batch_items_total", Some(("outcome", "read")), more.read),
        ("batch_items_total", Some(("outcome", "written")), more.written),
        ("batch_items_total", Some(("outcome", "filtered")), more.filtered),
        ("batch_skips_total", Some(("phase", "read")), more.read_skips),
        ("batch_skips_total", Some(("phase", "process")), more.process_skips),
        ("batch_skips_total", Some(("phase", "write")), more.write_skips),
        ("batch_retries_total", None, more.retries),
    ];
    for (name, label, count) in counted.into_iter().filter(|(.., count)| *count > 0) {
        let labels = [("job_name", job), ("step", step)].into_iter().chain(label);
        counter!(name, &labels.map(|(key, value)| (key, value.to_owned())).collect::<Vec<_>>())
            .increment(count);
    }
}
