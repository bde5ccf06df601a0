//! The API requests that change something. Each does the same as the matching command of the command line.

use super::{Answer, Service, Shared, find_execution, find_job};
use crate::{
    configuration,
    json::execution_json,
    serve::{problem::Problem, trigger},
};
use axum::{
    Json,
    body::Bytes,
    extract::{Path, State},
    http::StatusCode,
};
use batch_core::{
    Execution, JobDefinition, JobHandle, Launch, LaunchError, Launcher,
    store::{Action, Override},
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json, value::RawValue};
use std::{collections::BTreeMap, sync::Arc};

/// The user name that is recorded for an override, since a token has no name.
const USER: &str = "the API";

type Done = Answer<(StatusCode, Json<Value>)>;

#[derive(Default, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct LaunchBody {
    parameters: BTreeMap<String, Box<RawValue>>,
    again: bool,
    /// Overrides of the steps' options, each as `STEP.OPTION=VALUE`, such as `load-trades.chunk=500`.
    set: Vec<String>,
}

#[derive(Default, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RestartBody {
    /// Overrides of the steps' options, each as `STEP.OPTION=VALUE`, such as `load-trades.chunk=500`.
    set: Vec<String>,
}

#[derive(Default, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AbandonBody {
    reason: Option<String>,
}

fn bad(why: impl ToString) -> Problem {
    Problem(StatusCode::BAD_REQUEST, why.to_string())
}

/// Parses a JSON body. For the convenience of scripts, the body may be empty, and `Content-Type` is not checked.
fn parse<T: DeserializeOwned + Default>(body: &[u8]) -> Answer<T> {
    match body.trim_ascii() {
        [] => Ok(T::default()),
        [b'{', ..] => serde_json::from_slice(body)
            .map_err(|error| bad(format!("the body does not fit: {error}"))),
        _ => Err(bad("the body must be a JSON object")),
    }
}

/// Converts a JSON value to the text that would be typed on the command line. A number keeps every digit.
fn text_of(value: &RawValue) -> Answer<Option<String>> {
    match value.get() {
        "null" => Ok(None),

        text if text.starts_with(['{', '[']) => {
            Err(bad("a parameter is text, a number, true or false, or a list of those"))
        }
        text => match serde_json::from_str(text).unwrap_or_else(|_| text.to_owned()) {
            text if std::path::Path::new(&text) == std::path::Path::new("-") => {
                Err(bad("`-` would be the service's own standard input"))
            }
            text => Ok(Some(text)),
        },
    }
}

pub async fn launch(State(shared): Service, Path(name): Path<String>, body: Bytes) -> Done {
    let (job, body, mut flags) = (find_job(&name)?, parse::<LaunchBody>(&body)?, Vec::new());
    for (flag, given) in &body.parameters {
        for value in
            serde_json::from_str::<Vec<&RawValue>>(given.get()).unwrap_or_else(|_| vec![given])
        {
            flags.extend(text_of(value)?.map(|text| (flag.replace('_', "-"), text)));
        }
    }
    let launch =
        job.bind(&flags.iter().map(|(flag, text)| (&**flag, &**text)).collect::<Vec<_>>())?;
    let (launcher, overrides) = launcher_for(&shared, job, body.set)?;
    start(
        &shared,
        job,
        launcher.start(Launch { again: launch.again || body.again, overrides, ..launch }),
    )
    .await
}

pub async fn restart(
    State(shared): Service,
    Path((name, id)): Path<(String, i64)>,
    body: Bytes,
) -> Done {
    let (job, execution) = find(&shared, &name, id).await?;
    let (launcher, overrides) = launcher_for(&shared, job, parse::<RestartBody>(&body)?.set)?;
    start(&shared, job, launcher.start_restart(&execution.instance, overrides)).await
}

pub async fn stop(State(shared): Service, Path((name, id)): Path<(String, i64)>) -> Done {
    let (_, execution) = find(&shared, &name, id).await?;
    if !shared.launcher.request_stop(id).await? {
        return Err(Problem(
            StatusCode::CONFLICT,
            format!("execution {id} has already ended: {}", execution.exit_status),
        ));
    }
    answer(&shared, StatusCode::ACCEPTED, id).await
}

pub async fn abandon(
    State(shared): Service,
    Path((name, id)): Path<(String, i64)>,
    body: Bytes,
) -> Done {
    let ((_, execution), reason) =
        (find(&shared, &name, id).await?, parse::<AbandonBody>(&body)?.reason);
    let abandoned = shared.launcher.abandon(&execution.instance, USER, reason).await?;
    answer(&shared, StatusCode::OK, abandoned.map_or(id, |last| last.id)).await
}

async fn find(shared: &Shared, name: &str, id: i64) -> Answer<(&'static JobDefinition, Execution)> {
    match (find_job(name)?, find_execution(shared, id).await?) {
        (job, execution) if execution.instance.job == job.name => Ok((job, execution)),
        _ => Err(Problem(StatusCode::NOT_FOUND, format!("execution {id} is of another job"))),
    }
}

fn launcher_for(
    shared: &Shared,
    job: &JobDefinition,
    assignments: Vec<String>,
) -> Answer<(Launcher, Vec<Override>)> {
    let mut settings = shared.launcher.settings_so_far().clone();
    assignments
        .iter()
        .try_for_each(|assignment| configuration::set(&mut settings, assignment))
        .map_err(bad)?;
    let recorded = assignments.into_iter().map(|assignment| Override {
        action: Action::Set(assignment),
        user: USER.to_owned(),
        reason: None,
    });
    Ok((
        shared.launcher.clone().settings(settings).triggered_by(trigger(job, None)),
        recorded.collect(),
    ))
}

async fn start(
    shared: &Arc<Shared>,
    job: &JobDefinition,
    starting: impl Future<Output = Result<JobHandle, LaunchError>>,
) -> Done {
    if shared.launcher.stopper().is_stopped() {
        return Err(Problem(
            StatusCode::SERVICE_UNAVAILABLE,
            "the service is shutting down".to_owned(),
        ));
    }
    let busy = |_| {
        Problem(
            StatusCode::TOO_MANY_REQUESTS,
            "as many jobs run as may; try again when one has ended".to_owned(),
        )
    };
    let place = shared.run_permits.clone().try_acquire_owned().map_err(busy)?;
    let handle = starting.await?;
    let id = handle.execution_id();
    shared.supervise(handle, job.name, None, place);
    answer(shared, StatusCode::ACCEPTED, id).await
}

async fn answer(shared: &Shared, status: StatusCode, id: i64) -> Done {
    Ok((status, Json(json!(execution_json(&find_execution(shared, id).await?)))))
}
