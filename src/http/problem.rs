//! Errors, in Elasticsearch's shape, each saying whether the request was refused or its outcome is unknown.

use crate::{Error, ErrorKind};
use axum::http::{Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};
use std::fmt::Display;

/// What a handler gives.
pub type Answer = Result<Response, Problem>;

#[derive(Debug)]
pub struct Problem {
    pub status: StatusCode,
    kind: &'static str,
    reason: String,
    /// Which condition failed, and the revision that was found.
    condition: Option<(usize, u64)>,
}

impl Problem {
    pub fn new(status: StatusCode, kind: &'static str, reason: impl Display) -> Self {
        Self { status, kind, reason: reason.to_string(), condition: None }
    }

    pub fn invalid(reason: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "invalid", reason)
    }

    pub fn forbidden(reason: impl Display) -> Self {
        Self::new(StatusCode::FORBIDDEN, "forbidden", reason)
    }

    pub fn not_found(reason: impl Display) -> Self {
        Self::new(StatusCode::NOT_FOUND, "not_found", reason)
    }

    pub fn too_large(reason: impl Display) -> Self {
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, "too_large", reason)
    }

    pub fn unavailable(reason: impl Display) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "unavailable", reason)
    }

    pub fn busy(what: &str, limit: usize) -> Self {
        Self::unavailable(format_args!("this server is at its limit of {limit} {what}; try again, or try another"))
    }

    pub fn stopping() -> Self {
        Self::unavailable("this server is stopping; try another")
    }

    pub fn internal(reason: impl Display) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "internal", reason)
    }

    pub fn wrong_method(method: &Method) -> Self {
        let why = format_args!(
            "this path does not take {method}, only the methods in the header `Allow`, which `curl -i` shows"
        );
        Self::new(StatusCode::METHOD_NOT_ALLOWED, "wrong_method", why)
    }

    pub fn to_json(&self) -> Value {
        let cause = json!({ "type": self.kind, "reason": self.reason });
        let mut error = cause.clone();
        if let Some((index, found)) = self.condition {
            (error["condition"], error["found"]) = (index.into(), found.into());
        }
        error["root_cause"] = json!([cause]);
        let outcome = if self.status == StatusCode::GATEWAY_TIMEOUT { "unknown" } else { "refused" };
        json!({ "error": error, "status": self.status.as_u16(), "outcome": outcome })
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        match error.kind() {
            ErrorKind::Unknown => Self::new(StatusCode::GATEWAY_TIMEOUT, "unknown", error),
            ErrorKind::ConditionFailed { index, found } => {
                Self { condition: Some((index, found.0)), ..Self::new(StatusCode::CONFLICT, "condition_failed", error) }
            }
            ErrorKind::LockHeld => Self::new(StatusCode::CONFLICT, "lock_held", error),
            ErrorKind::UnknownLease => Self::new(StatusCode::NOT_FOUND, "unknown_lease", error),
            ErrorKind::NotFound => Self::not_found(error),
            ErrorKind::TooLarge => Self::too_large(error),
            ErrorKind::FutureRevision => Self::new(StatusCode::BAD_REQUEST, "future_revision", error),
            ErrorKind::Invalid | ErrorKind::Exists | ErrorKind::Rejected => Self::invalid(error),
            ErrorKind::Forbidden => Self::forbidden(error),
            ErrorKind::Blocked => Self::new(StatusCode::FORBIDDEN, "blocked", error),
            _ => Self::unavailable(error),
        }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        (self.status, [(header::CONTENT_TYPE, "application/json")], format!("{}\n", self.to_json())).into_response()
    }
}
