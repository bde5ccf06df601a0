//! Checks each request's token, and sets the headers and error format that all responses share.
//!
//! The token travels in a header and never in a cookie, so no other site's page can make a browser send it.

use super::{Shared, problem::Problem};
use axum::{
    Router,
    extract::{DefaultBodyLimit, Request, State},
    http::{HeaderValue, StatusCode, header},
    middleware::{Next, from_fn_with_state},
    response::{IntoResponse, Response},
};
use std::sync::Arc;
use subtle::ConstantTimeEq;

const LARGEST_BODY: usize = 64 << 10;

pub struct Tokens {
    pub operator: String,
    pub reader: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, serde::Serialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Operator,
    Reader,
}

impl Tokens {
    pub fn check(&self) -> Result<(), &'static str> {
        let fits_header =
            |token: &String| !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic());
        match std::iter::once(&self.operator).chain(&self.reader).all(fits_header) {
            false => {
                Err("a token is empty, or has a blank, a line break or a letter that is not ASCII")
            }
            true if self.reader.as_ref() == Some(&self.operator) => {
                Err("the token that only reads must differ from the other")
            }
            true => Ok(()),
        }
    }

    pub fn role_of(&self, request: &Request) -> Option<Role> {
        let (scheme, token) =
            request.headers().get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
        let is = |own: &String| {
            scheme.eq_ignore_ascii_case("bearer")
                && bool::from(own.as_bytes().ct_eq(token.trim().as_bytes()))
        };
        is(&self.operator).then_some(Role::Operator).or(self
            .reader
            .as_ref()
            .is_some_and(is)
            .then_some(Role::Reader))
    }
}

pub fn around(routes: Router<Arc<Shared>>, shared: &Arc<Shared>) -> Router<Arc<Shared>> {
    routes
        .layer(from_fn_with_state(shared.clone(), authorize))
        .layer(DefaultBodyLimit::max(LARGEST_BODY))
}

async fn authorize(
    State(shared): State<Arc<Shared>>,
    mut request: Request,
    next: Next,
) -> Response {
    match shared.tokens.role_of(&request) {
        None => Problem(
            StatusCode::UNAUTHORIZED,
            "send the token as `Authorization: Bearer TOKEN`".to_owned(),
        )
        .into_response(),
        Some(Role::Reader) if !request.method().is_safe() => {
            Problem(StatusCode::FORBIDDEN, "this token only reads".to_owned()).into_response()
        }
        Some(role) => {
            request.extensions_mut().insert(role);
            // Run the handler as a task, so that a client that disconnects does not cancel it. A cancelled query would
            // close its connection, which would release the locks of running jobs.
            tokio::spawn(next.run(request)).await.unwrap_or_else(|error| {
                Problem(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response()
            })
        }
    }
}

/// Converts axum's own error responses to JSON, and tells browsers not to guess content types or cache responses.
pub async fn finish(response: Response) -> Response {
    let (mut head, mut body) = response.into_parts();
    let is_plain = head
        .headers
        .get(header::CONTENT_TYPE)
        .is_none_or(|kind| kind.as_bytes().starts_with(b"text/plain"));
    if head.status.is_client_error() && is_plain {
        let said = axum::body::to_bytes(body, 2 * LARGEST_BODY).await.unwrap_or_default();
        let said = if said.is_empty() {
            head.status.to_string()
        } else {
            String::from_utf8_lossy(&said).into_owned()
        };
        let (own, json) = Problem(head.status, said).into_response().into_parts();
        head.headers.remove(header::CONTENT_LENGTH);
        head.headers.extend(own.headers);
        body = json;
    }
    let challenge =
        (head.status == StatusCode::UNAUTHORIZED).then_some((header::WWW_AUTHENTICATE, "Bearer"));
    for (name, value) in
        [(header::X_CONTENT_TYPE_OPTIONS, "nosniff"), (header::CACHE_CONTROL, "no-store")]
            .into_iter()
            .chain(challenge)
    {
        head.headers.insert(name, HeaderValue::from_static(value));
    }
    Response::from_parts(head, body)
}
