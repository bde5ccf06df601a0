//! The dashboard: one page that holds no data. Its script fetches the data from the API.

use super::Shared;
use axum::{
    Router,
    extract::{Request, State},
    http::{StatusCode, header},
    response::{Html, IntoResponse},
    routing::get,
};
use std::sync::Arc;

const STYLE: &str = include_str!("style.css");
const SCRIPT: &str = concat!(
    include_str!("common.js"),
    include_str!("jobs.js"),
    include_str!("execution.js"),
    include_str!("rejects.js"),
    include_str!("main.js")
);

pub fn routes() -> Router<Arc<Shared>> {
    Router::new().route("/", get(page))
}

/// Serves the page. A browser's first request has no token, so the page is the body of a 401 response, and the page
/// then asks the user for the token.
async fn page(State(shared): State<Arc<Shared>>, request: Request) -> impl IntoResponse {
    let status =
        shared.tokens.role_of(&request).map_or(StatusCode::UNAUTHORIZED, |_| StatusCode::OK);
    let nonce = uuid::Uuid::new_v4().simple();
    let policy = format!(
        "default-src 'none'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; connect-src 'self'; img-src data:; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    );
    let page = format!(
        "<!doctype html><html lang=en><meta charset=utf-8><meta name=viewport content='width=device-width, initial-scale=1'>\
         <title>batch</title><link rel=icon href=data:,><style nonce={nonce}>{STYLE}</style>\
         <header></header><main></main><script type=module nonce={nonce}>{SCRIPT}</script></html>"
    );
    (status, [(header::CONTENT_SECURITY_POLICY, policy)], Html(page))
}
