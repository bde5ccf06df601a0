//! The JSON response to a request that has failed.

use axum::{
    Json,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use batch_core::{BoxError, LaunchError, fault};
use serde_json::json;

pub struct Problem(pub StatusCode, pub String);

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        (self.0, Json(json!({"error": self.1}))).into_response()
    }
}

impl From<BoxError> for Problem {
    fn from(error: BoxError) -> Self {
        Self(StatusCode::SERVICE_UNAVAILABLE, fault::describe(&*error))
    }
}

impl From<LaunchError> for Problem {
    fn from(error: LaunchError) -> Self {
        let status = match error {
            LaunchError::Usage(_) => StatusCode::BAD_REQUEST,
            LaunchError::Repository(_) => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::CONFLICT,
        };
        Self(status, error.to_string())
    }
}
