//! Sorts HTTP's failures into the built-in classes, by their status.

use super::shown;
use batch_core::{
    DynError, Fault,
    fault::{ConnectionLost, Fatal, Lens, RateLimited, Rejected, RetryAfter, Timeout, Unavailable},
};
use reqwest::{Response, StatusCode, header::RETRY_AFTER};
use std::time::{Duration, SystemTime};

/// How many characters of a reply's body an error quotes. More of the body is read (`SEARCHED`), so that a secret which
/// crosses the end of the quote is still masked.
const QUOTED: usize = 300;
const SEARCHED: usize = 16 << 10;

const LONGEST_WAIT: Duration = Duration::from_secs(60 * 60);

/// A marker type that lets this crate implement `Fault` for reqwest's error.
pub struct Http;

type Classes = (Rejected, (RateLimited, (Unavailable, (Timeout, (ConnectionLost, ())))));

/// Why a request failed.
#[derive(Debug, thiserror::Error)]
pub enum HttpError {
    /// The server replied with a status that is not a success.
    #[error("{message}")]
    Status {
        /// The reply's status.
        status: StatusCode,
        /// The address, the status and the start of the body.
        message: String,
        /// The wait that the reply's `Retry-After` header asks for.
        #[source]
        retry_after: Option<RetryAfter>,
    },
    /// The server answered a retry with 409, and may still be processing the previous attempt.
    #[error("{0}; an earlier attempt with this idempotency key may still be under way")]
    InProgress(String),
    /// There was no answer.
    #[error("{}", explain(.0))]
    Transport(#[source] reqwest::Error),
}

impl From<reqwest::Error> for HttpError {
    fn from(mut error: reqwest::Error) -> Self {
        if let Some(url) = error.url_mut() {
            *url = shown(url).parse().unwrap_or_else(|_| url.clone());
        }
        Self::Transport(error)
    }
}

fn class_of(status: StatusCode) -> &'static DynError {
    match status.as_u16() {
        400 | 409 | 413 | 422 => &Rejected,
        429 => &RateLimited,
        // 504 is not a `Timeout`, because a rule may skip timeouts, and the item did not cause this failure.
        408 | 425 | 500.. => &Unavailable,
        _ => Fatal::class(),
    }
}

impl Fault for HttpError {
    type Wraps = Classes;

    fn wrapped(&self) -> Option<&DynError> {
        Some(match self {
            Self::Status { status, .. } => class_of(*status),
            Self::InProgress(_) => &Unavailable,
            Self::Transport(error) => error,
        })
    }
}

impl Fault<Http> for reqwest::Error {
    type Wraps = Classes;

    fn wrapped(&self) -> Option<&DynError> {
        Some(match self.status() {
            Some(status) => class_of(status),
            None if is_of_tls(self) => Fatal::class(),
            None if self.is_connect() => &Unavailable,
            None if self.is_timeout() => &Timeout,
            None if self.is_request()
                || self.is_body()
                || causes(self).any(|cause| cause.is::<std::io::Error>()) =>
            {
                &ConnectionLost
            }
            None => Fatal::class(),
        })
    }

    fn explain(&self) -> Option<String> {
        Some(explain(self))
    }
}

inventory::submit!(Lens::of::<HttpError, _>());
inventory::submit!(Lens::of::<reqwest::Error, Http>());

fn causes(error: &reqwest::Error) -> impl Iterator<Item = &DynError> {
    std::iter::successors(std::error::Error::source(error), |&cause| {
        match cause.downcast_ref::<std::io::Error>() {
            Some(io) => io.get_ref().map(|inner| inner as &DynError),
            None => cause.source(),
        }
    })
}

/// Whether the failure came from TLS. Such a failure is fatal, since a retry will not make a certificate trusted.
fn is_of_tls(error: &reqwest::Error) -> bool {
    causes(error).any(|cause| cause.is::<rustls::Error>())
}

/// Describes the error without the URL's credentials and query, which reqwest's own message includes.
fn explain(error: &reqwest::Error) -> String {
    let own = error.to_string();
    let own = error.url().map_or(own.clone(), |url| own.replace(url.as_str(), &shown(url)));
    causes(error).last().map_or(own.clone(), |cause| format!("{own}: {cause}"))
}

/// Fails unless the reply is a success. Unlike `error_for_status`, it keeps `Retry-After` and the body's start.
pub async fn check(response: Response) -> Result<Response, HttpError> {
    check_masking(response, str::to_owned).await
}

pub(super) async fn check_masking(
    mut response: Response,
    mask: impl Fn(&str) -> String,
) -> Result<Response, HttpError> {
    let (status, mut body) = (response.status(), Vec::new());
    // 207 Multi-Status counts as a failure, since some parts of the request may have failed.
    if status.is_success() && status != StatusCode::MULTI_STATUS {
        return Ok(response);
    }
    let wait = response.headers().get(RETRY_AFTER).and_then(|value| wait_of(value.to_str().ok()?));
    // The body of a 401 or 403 is not read, since it often repeats the credentials that were sent.
    let is_of_login = status == StatusCode::UNAUTHORIZED || status == StatusCode::FORBIDDEN;
    while !is_of_login
        && body.len() < SEARCHED
        && let Ok(Some(piece)) = response.chunk().await
    {
        body.extend_from_slice(&piece);
    }
    let advice = match status {
        _ if is_of_login => "check the token and its rights".to_owned(),
        _ if status.is_redirection() => {
            "redirects are not followed, so give the final address".to_owned()
        }
        _ => mask(String::from_utf8_lossy(&body).trim()).chars().take(QUOTED).collect(),
    };
    let message = format!(
        "{} answered {status}{}{advice}",
        mask(&shown(response.url())),
        if advice.is_empty() { "" } else { ": " }
    );
    let retry_after = wait
        .map(|wait| RetryAfter { wait: wait.min(LONGEST_WAIT), cause: status.to_string().into() });
    Err(HttpError::Status { status, message, retry_after })
}

/// Parses a `Retry-After` value, which is a number of seconds or a date.
fn wait_of(text: &str) -> Option<Duration> {
    let until = || httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok();
    text.trim().parse().ok().map(Duration::from_secs).or_else(until)
}
