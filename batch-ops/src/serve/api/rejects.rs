//! Serves an execution's rejects, either a page at a time or as one CSV file for a spreadsheet.

use super::{Answer, Service, Shared, find_execution, page_size};
use crate::{commands::RejectFilter, report::RejectJson, serve::problem::Problem};
use axum::{
    Json,
    body::Body,
    extract::{Path, Query, State},
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use batch_core::{BoxError, Reject, Report};
use batch_io::__private::guard_formulas;
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use serde_json::json;
use std::{
    sync::Arc,
    time::{Duration, Instant},
};

/// A page ends after this long, even with few matches, so that a search does not delay other requests.
const SEARCH_TIME: Duration = Duration::from_millis(40);

/// A page ends once its records and messages exceed this many bytes, since one record may have megabytes.
const PAGE_BYTES: usize = 4 << 20;

#[derive(Deserialize, schemars::JsonSchema)]
pub struct Page {
    /// The `next` value of the previous page. Leave it out to get the first page.
    #[schemars(pattern("^[0-9]{1,9}-[0-9]{1,18}$"))]
    after: Option<String>,
    #[schemars(range(min = 1, max = super::LARGEST_PAGE))]
    size: Option<u32>,
}

async fn report_of(shared: &Shared, id: i64, filter: &RejectFilter) -> Answer<Report> {
    filter.check().map_err(|why| Problem(StatusCode::BAD_REQUEST, why))?;
    let execution = find_execution(shared, id).await?;
    let newest = shared.launcher.repository().last_execution(&execution.instance).await?;
    let mut report = shared.launcher.report(newest.unwrap_or(execution)).await?;
    report.steps = filter
        .steps(&report)
        .map_err(|unknown| Problem(StatusCode::NOT_FOUND, unknown.message))?
        .into_iter()
        .cloned()
        .collect();
    Ok(report)
}

pub async fn page(
    State(shared): Service,
    Path(id): Path<i64>,
    Query(filter): Query<RejectFilter>,
    Query(page): Query<Page>,
) -> Answer {
    let cursor = page.after.as_deref().unwrap_or("0-0").split_once('-');
    let cursor = cursor.and_then(|(step, number)| {
        Some((step.parse::<usize>().ok()?, number.parse::<i64>().ok()?.try_into().ok()?))
    });
    let (first, mut after) = cursor.ok_or(Problem(
        StatusCode::BAD_REQUEST,
        "`after` takes the `next` of the page before".to_owned(),
    ))?;
    let (size, started, report) =
        (page_size(page.size, 100)?, Instant::now(), report_of(&shared, id, &filter).await?);
    let (mut content, mut bytes) = (Vec::new(), 0);
    for (index, step) in report.steps.iter().enumerate().skip(first) {
        let mut pages = shared
            .launcher
            .rejects(&report.execution, step)
            .await?
            .after(std::mem::take(&mut after));
        while let Some(rejects) = pages.next().await? {
            let last = rejects.len() - 1;
            for (nth, reject) in rejects.iter().enumerate() {
                if filter.takes(reject) {
                    bytes += reject.record.len() + reject.message.len();
                    content.push(json!(RejectJson::of(step, reject)));
                }
                if content.len() == size as usize
                    || bytes > PAGE_BYTES
                    || (nth == last && started.elapsed() > SEARCH_TIME)
                {
                    return Ok(Json(
                        json!({"content": content, "next": format!("{index}-{}", reject.number)}),
                    ));
                }
            }
        }
    }
    Ok(Json(json!({"content": content, "next": null})))
}

pub async fn download(
    State(shared): Service,
    Path(id): Path<i64>,
    Query(filter): Query<RejectFilter>,
) -> Answer<Response> {
    let Report { execution, steps, .. } = report_of(&shared, id, &filter).await?;
    // Query the repository here, not in the response's body, which is cancelled if the client disconnects.
    let (filter, mut found) = (Arc::new(filter), Vec::new());
    for step in steps {
        found.push((shared.launcher.rejects(&execution, &step).await?, step.name));
    }
    let of_steps = stream::iter(found).flat_map(move |(pages, step)| {
        let filter = filter.clone();
        stream::try_unfold(pages, async |mut pages| {
            Ok::<_, BoxError>(pages.next().await?.map(|page| (page, pages)))
        })
        .map(move |page| rows(&step, page?.iter().filter(|reject| filter.takes(reject))))
    });
    let heading = "\u{feff}step,source,line,number,phase,class,message,record,resolved\n";
    let headers = [
        (header::CONTENT_TYPE, "text/csv; charset=utf-8".to_owned()),
        (header::CONTENT_DISPOSITION, format!("attachment; filename=\"rejects-{id}.csv\"")),
    ];
    Ok((headers, Body::from_stream(stream::iter([Ok(heading.into())]).chain(of_steps)))
        .into_response())
}

fn rows<'r>(step: &str, rejects: impl Iterator<Item = &'r Reject>) -> Result<Vec<u8>, BoxError> {
    let (mut table, mut guarded) = (csv::Writer::from_writer(Vec::new()), Vec::new());
    for Reject { number, line, source, phase, class, message, record, is_resolved, .. } in rejects {
        table.serialize((
            step,
            source,
            line,
            number,
            phase,
            class,
            message,
            String::from_utf8_lossy(record),
            is_resolved,
        ))?;
    }
    guard_formulas(
        &table.into_inner().map_err(|error| error.into_error())?,
        b",;\t\r\n",
        &mut guarded,
    );
    Ok(guarded)
}
