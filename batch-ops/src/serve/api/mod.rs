//! The REST API's routes, and the handlers that read jobs, executions and schedules.

mod openapi;
mod operations;
mod rejects;

use super::{Schedule, Shared, guard::Role, problem::Problem};
use crate::{
    inspect::{ParameterJson, parameters_json},
    json::{ExecutionJson, execution_json, report_json},
    spelling::nearest,
};
use axum::{
    Extension, Json, Router,
    extract::{Path, Query, State},
    http::StatusCode,
    response::{IntoResponse, Response},
    routing::{get, post},
};
use batch_core::{__private::locked, Execution, JobDefinition};
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::{sync::Arc, time::Duration};

const LARGEST_PAGE: u32 = 500;

/// The service is unhealthy if the repository has not answered for this long. The scheduler queries it every second.
const UNHEALTHY_AFTER: Duration = Duration::from_secs(15);

type Service = State<Arc<Shared>>;
type Answer<T = Json<Value>> = Result<T, Problem>;

pub fn routes() -> Router<Arc<Shared>> {
    let routes = Router::new()
        .route("/openapi.json", get(async || Json(openapi::document())))
        .route("/jobs", get(jobs))
        .route("/jobs/{name}/executions", get(executions))
        .route("/jobs/{name}/launch", post(operations::launch))
        .route("/jobs/{name}/stop/{id}", post(operations::stop))
        .route("/jobs/{name}/restart/{id}", post(operations::restart))
        .route("/jobs/{name}/abandon/{id}", post(operations::abandon))
        .route("/executions/{id}", get(execution))
        .route("/executions/{id}/rejects", get(rejects::page))
        .route("/executions/{id}/rejects.csv", get(rejects::download))
        .route("/schedules", get(schedules))
        .route("/token", get(async |Extension(role): Extension<Role>| Json(json!({"role": role}))))
        .fallback(async || {
            Problem(
                StatusCode::NOT_FOUND,
                "there is no such path; /api/batch/openapi.json lists them".to_owned(),
            )
        });
    Router::new().nest("/api/batch", routes)
}

/// The health routes. They need no token, so they never query the database themselves.
pub fn health() -> Router<Arc<Shared>> {
    let health = get(async |State(shared): Service| {
        let silence = locked(&shared.repository_answered).elapsed();
        match silence < UNHEALTHY_AFTER && !shared.launcher.stopper().is_stopped() {
            true => (StatusCode::OK, Json(json!({"status": "UP"}))),
            false => (StatusCode::SERVICE_UNAVAILABLE, Json(json!({"status": "DOWN"}))),
        }
    });
    Router::new().route("/health", health.clone()).route("/api/batch/health", health)
}

fn find_job(name: &str) -> Answer<&'static JobDefinition> {
    let jobs = JobDefinition::all()?;
    let unknown = || {
        Problem(
            StatusCode::NOT_FOUND,
            format!("there is no such job{}", nearest(name, jobs.iter().map(|job| job.name))),
        )
    };
    jobs.iter().copied().find(|job| job.name == name).ok_or_else(unknown)
}

async fn find_execution(shared: &Shared, id: i64) -> Answer<Execution> {
    shared
        .launcher
        .repository()
        .execution(id)
        .await?
        .ok_or_else(|| Problem(StatusCode::NOT_FOUND, format!("there is no execution {id}")))
}

fn page_size(wanted: Option<u32>, default: u32) -> Answer<u32> {
    let size = Some(wanted.unwrap_or(default)).filter(|size| (1..=LARGEST_PAGE).contains(size));
    size.ok_or_else(|| {
        Problem(StatusCode::BAD_REQUEST, format!("`size` goes from 1 to {LARGEST_PAGE}"))
    })
}

#[derive(Serialize, schemars::JsonSchema)]
#[schemars(rename = "Job")]
struct ListedJob<'a> {
    name: &'a str,
    about: &'a str,
    parameters: Vec<ParameterJson>,
    last_execution: Option<ExecutionJson<'a>>,
    next_run: Option<DateTime<Utc>>,
}

async fn jobs(State(shared): Service) -> Answer {
    let mut jobs = Vec::new();
    for job in JobDefinition::all()? {
        let last = shared.launcher.repository().executions(Some(job.name), 0, 1).await?;
        let timetables =
            shared.timetables.iter().filter(|timetable| timetable.job.name == job.name);
        jobs.push(json!(ListedJob {
            name: job.name,
            about: job.about,
            parameters: parameters_json(job),
            last_execution: last.first().map(execution_json),
            next_run: timetables.filter_map(|timetable| timetable.next_after(Utc::now())).min(),
        }));
    }
    Ok(Json(jobs.into()))
}

#[derive(Deserialize, schemars::JsonSchema)]
struct Page {
    /// The page number, starting at 0.
    page: Option<u32>,
    #[schemars(range(min = 1, max = LARGEST_PAGE))]
    size: Option<u32>,
}

async fn executions(
    State(shared): Service,
    Path(name): Path<String>,
    Query(wanted): Query<Page>,
) -> Answer {
    let (job, repository) = (find_job(&name)?.name, shared.launcher.repository());
    let (page, size) = (wanted.page.unwrap_or(0), page_size(wanted.size, 20)?);
    let (found, total) = tokio::try_join!(
        repository.executions(Some(job), u64::from(page) * u64::from(size), size),
        repository.count_executions(job)
    )?;
    Ok(Json(
        json!({"content": found.iter().map(execution_json).collect::<Vec<_>>(), "page": page, "size": size, "total": total}),
    ))
}

async fn execution(State(shared): Service, Path(id): Path<i64>) -> Answer<Response> {
    let report = shared.launcher.report(find_execution(&shared, id).await?).await?;
    let newest = shared.launcher.repository().last_execution(&report.execution.instance).await?;
    let resumed_by = newest.map(|newest| newest.id).filter(|newest| *newest != id);
    Ok(Json(ExecutionJson { resumed_by, ..report_json(&report) }).into_response())
}

#[derive(Serialize, schemars::JsonSchema)]
#[schemars(rename = "Schedule")]
struct ListedSchedule<'a> {
    name: &'a str,
    #[serde(flatten)]
    schedule: &'a Schedule,
    next_run: Option<DateTime<Utc>>,
}

async fn schedules(State(shared): Service) -> Json<Value> {
    let schedules = shared.timetables.iter().map(|timetable| {
        let next_run = timetable.next_after(Utc::now());
        json!(ListedSchedule { name: &timetable.name, schedule: &timetable.schedule, next_run })
    });
    Json(schedules.collect())
}
