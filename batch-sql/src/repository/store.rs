//! The statements that write the history.

use super::{ExecutionContext, STOP_AWAITING, only};
use crate::session::{Session, from_word, storable, to_json, values};
use batch_core::{
    Failure, Launch, Status,
    store::{Execution, Instance, Signal, StepRecord},
};
use sea_orm::{DbErr, Value};
use serde::Serialize;

const SHORT_CONTEXT_LENGTH: usize = 2500;

fn exit_message(failure: Option<&Failure>) -> Value {
    storable(&failure.map(Failure::to_string).unwrap_or_default())
}

pub async fn insert_execution(
    session: &Session,
    instance: &Instance,
    launch: &Launch,
) -> Result<i64, DbErr> {
    let sql = "INSERT INTO BATCH_JOB_EXECUTION \
               (JOB_INSTANCE_ID, CREATE_TIME, START_TIME, LAST_UPDATED, STATUS, EXIT_CODE, PROCESS, OF_JOB, AWAITED) \
               VALUES (?, {now}, {now}, {now}, 'STARTED', 'EXECUTING', ?, ?, ?)";
    session
        .change(
            "UPDATE BATCH_JOB_EXECUTION SET AWAITED = 0 WHERE JOB_INSTANCE_ID = ? AND AWAITED = 1",
            values![instance.id],
        )
        .await?;
    let host = whoami::hostname().unwrap_or_else(|_| "an unnamed host".to_owned());
    let process = format!("process {} on {host}", std::process::id());
    let row = format!("BATCH_JOB_EXECUTION WHERE JOB_EXECUTION_ID = {}", session.dialect().last_id);
    let rows = session
        .change_returning(
            sql,
            values![instance.id, process, &instance.job, i16::from(launch.trigger.is_some())],
            "JOB_EXECUTION_ID",
            (&row, Vec::new()),
        )
        .await?;
    let id: i64 = only(&rows)?.try_get_by_index(0)?;
    if let Some((identity, generation)) = &launch.further_identity {
        let sql = "INSERT INTO BATCH_JOB_IDENTITY (JOB_NAME, IDENTITY_KEY, GENERATION, JOB_INSTANCE_ID) VALUES (?, ?, ?, ?)";
        session.change(sql, values![&instance.job, identity, *generation, instance.id]).await?;
    }
    let Launch { parameters, overrides, replay, trigger, .. } = launch.clone();
    let purpose = (parameters.iter().any(|parameter| parameter.rehearses).then_some("REHEARSAL"))
        .or(replay.as_ref().map(|_| "REPLAY"));
    if let Some(purpose) = purpose {
        session
            .change(
                "UPDATE BATCH_JOB_INSTANCE SET PURPOSE = ? WHERE JOB_INSTANCE_ID = ?",
                values![purpose, instance.id],
            )
            .await?;
    }
    for parameter in &parameters {
        let sql = "INSERT INTO BATCH_JOB_EXECUTION_PARAMS \
                   (JOB_EXECUTION_ID, PARAMETER_NAME, PARAMETER_TYPE, PARAMETER_VALUE, IDENTIFYING) VALUES (?, ?, ?, ?, ?)";
        let value = if parameter.value.is_null() {
            Value::String(None)
        } else {
            storable(&parameter.text())
        };
        let identifying = if parameter.identifying { "Y" } else { "N" };
        session
            .change(sql, values![id, &parameter.name, &parameter.type_name, value, identifying])
            .await?;
    }
    store_context(
        session,
        "JOB",
        id,
        &ExecutionContext {
            parameters,
            failure: None,
            overrides,
            replay,
            trigger,
            is_exclusive: launch.exclusive,
        },
    )
    .await?;
    Ok(id)
}

/// `level` is `JOB` or `STEP`.
async fn store_context(
    session: &Session,
    level: &str,
    id: i64,
    context: &(impl Serialize + Sync),
) -> Result<(), DbErr> {
    let sql = format!(
        "INSERT INTO BATCH_{level}_EXECUTION_CONTEXT ({level}_EXECUTION_ID, SHORT_CONTEXT, SERIALIZED_CONTEXT) \
         VALUES (?, ?, ?) {}",
        session.dialect().replacing(
            &[format!("{level}_EXECUTION_ID")],
            &["SHORT_CONTEXT", "SERIALIZED_CONTEXT"]
        )
    );
    let json = to_json(context)?;
    let short: String = json.chars().take(SHORT_CONTEXT_LENGTH).collect();
    session.change(&sql, values![id, short, json]).await.map(drop)
}

pub async fn store_report(
    session: &Session,
    execution: i64,
    steps: &[StepRecord],
) -> Result<Signal, DbErr> {
    let running = "WHERE JOB_EXECUTION_ID = ? AND STATUS IN ('STARTED', 'STOPPING')";
    let (sql, row) = (
        format!("UPDATE BATCH_JOB_EXECUTION SET LAST_UPDATED = {{now}} {running}"),
        format!("BATCH_JOB_EXECUTION {running}"),
    );
    let rows = session
        .change_returning(&sql, values![execution], "STATUS", (&row, values![execution]))
        .await?;
    let Some(row) = rows.first() else { return Ok(Signal::Superseded) };
    for step in steps {
        store_step(session, step).await?;
    }
    Ok(Signal::of(from_word(&row.try_get_by_index::<String>(0)?)?))
}

async fn store_step(session: &Session, step: &StepRecord) -> Result<(), DbErr> {
    let share = step.checkpoint.counts.since(&step.earlier);
    let columns: [(&str, Value); 13] = [
        ("STATUS", step.status.to_string().into()),
        ("EXIT_CODE", storable(&step.exit_status())),
        ("EXIT_MESSAGE", exit_message(step.failure.as_ref())),
        ("COMMIT_COUNT", share.commits.into()),
        ("READ_COUNT", share.read.into()),
        ("FILTER_COUNT", share.filtered.into()),
        ("WRITE_COUNT", share.written.into()),
        ("READ_SKIP_COUNT", share.read_skips.into()),
        ("WRITE_SKIP_COUNT", share.write_skips.into()),
        ("PROCESS_SKIP_COUNT", share.process_skips.into()),
        ("SKIP_COUNT", share.skipped().into()),
        ("ROLLBACK_COUNT", share.rollbacks.into()),
        ("RETRY_COUNT", share.retries.into()),
    ];
    let names = columns.iter().map(|(name, _)| *name).collect::<Vec<_>>();
    let sql = format!(
        "INSERT INTO BATCH_STEP_EXECUTION (JOB_EXECUTION_ID, STEP_NAME, CREATE_TIME, START_TIME, LAST_UPDATED, END_TIME, {}) \
         VALUES (?, ?, {{now}}, {{now}}, {{now}}, {}{}) {}, VERSION = BATCH_STEP_EXECUTION.VERSION + 1, \
           END_TIME = coalesce(BATCH_STEP_EXECUTION.END_TIME, {})",
        names.join(", "),
        if step.status.is_running() { "NULL" } else { "{now}" },
        ", ?".repeat(names.len()),
        session.dialect().replacing(
            &["JOB_EXECUTION_ID", "STEP_NAME"],
            &[&names[..], &["LAST_UPDATED"]].concat()
        ),
        (session.dialect().incoming)("END_TIME"),
    );
    let row =
        values![step.execution, &step.name].into_iter().chain(columns.map(|(_, value)| value));
    let stored = (
        "BATCH_STEP_EXECUTION WHERE JOB_EXECUTION_ID = ? AND STEP_NAME = ?",
        values![step.execution, &step.name],
    );
    let id =
        only(&session.change_returning(&sql, row.collect(), "STEP_EXECUTION_ID", stored).await?)?
            .try_get_by_index(0)?;
    store_context(session, "STEP", id, step).await
}

pub async fn store_end(session: &Session, execution: &Execution) -> Result<(), DbErr> {
    // The last heartbeat serves as the end time. For a process that died, that is about when it died. For any other
    // process, the last heartbeat was just now.
    let end = |table: &str, condition: &str| {
        format!(
            "UPDATE {table} SET STATUS = ?, EXIT_CODE = ?, EXIT_MESSAGE = ?, VERSION = VERSION + 1, \
             END_TIME = coalesce(END_TIME, LAST_UPDATED) WHERE JOB_EXECUTION_ID = ? {condition}"
        )
    };
    let running = "AND STATUS IN ('STARTED', 'STOPPING')";
    let Execution { id, status, exit_status, failure, instance, .. } = execution;
    let row =
        values![status.to_string(), storable(exit_status), exit_message(failure.as_ref()), *id];
    let condition = if *status == Status::Abandoned { "" } else { running };
    if session.change(&end("BATCH_JOB_EXECUTION", condition), row.clone()).await? == 0 {
        return Ok(());
    }
    if execution.trigger.is_some() && !execution.is_awaited {
        session.change(STOP_AWAITING, values![*id]).await?;
    }
    session.change(&end("BATCH_STEP_EXECUTION", running), row).await?;
    if *status != Status::Completed {
        let Execution { parameters, failure, overrides, replay, trigger, .. } = execution.clone();
        let context = ExecutionContext {
            parameters,
            failure,
            overrides,
            replay,
            trigger,
            is_exclusive: execution.is_exclusive,
        };
        store_context(session, "JOB", *id, &context).await?;
    }
    if status.is_final() {
        let sql = "UPDATE BATCH_JOB_INSTANCE SET ENDING = ?, VERSION = VERSION + 1 WHERE JOB_INSTANCE_ID = ?";
        session.change(sql, values![status.to_string(), instance.id]).await?;
    }
    Ok(())
}
