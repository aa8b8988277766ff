//! Errors, with Elasticsearch's statuses and types.

use super::output;
use crate::{Error, ErrorKind};
use axum::http::{Method, StatusCode};
use axum::response::Response;
use serde_json::{Value, json};

pub type Result<T> = std::result::Result<T, Fault>;

#[derive(Debug)]
pub struct Fault {
    status: StatusCode,
    /// An object; or a string, for a request that reached no handler.
    error: Value,
}

impl Fault {
    pub fn new(status: StatusCode, kind: &str, reason: impl ToString) -> Self {
        Self { status, error: json!({ "type": kind, "reason": reason.to_string() }) }
    }

    pub fn plain(status: StatusCode, reason: String) -> Self {
        Self { status, error: reason.into() }
    }

    pub fn no_handler(method: &Method, path: &str) -> Self {
        Self::plain(StatusCode::BAD_REQUEST, format!("no handler found for {method} {path}"))
    }

    pub fn bad(kind: &str, reason: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, kind, reason)
    }

    pub fn argument(reason: impl ToString) -> Self {
        Self::bad("illegal_argument_exception", reason)
    }

    pub fn incomplete(reason: impl ToString) -> Self {
        Self::bad("action_request_validation_exception", reason)
    }

    pub fn internal(reason: impl ToString) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "exception", reason)
    }

    pub fn no_index(name: &str) -> Self {
        let fault = Self::new(StatusCode::NOT_FOUND, "index_not_found_exception", format!("no such index [{name}]"));
        fault.about(name, None).with("resource.id", name).with("resource.type", "index_or_alias")
    }

    pub fn index_name(name: &str, reason: impl ToString) -> Self {
        Self::bad("invalid_index_name_exception", reason).about(name, None)
    }

    pub fn blocked(status: StatusCode, reason: impl ToString) -> Self {
        Self::new(status, "cluster_block_exception", reason)
    }

    /// Elasticsearch gives no reason here, so ours goes in as the cause.
    pub fn no_master(why: impl ToString) -> Self {
        let fault = Self::new(StatusCode::SERVICE_UNAVAILABLE, "cluster_manager_not_discovered_exception", "");
        fault.with("reason", Value::Null).with("caused_by", Self::internal(why).error)
    }

    pub fn about(self, index: &str, uuid: Option<&str>) -> Self {
        self.with("index", index).with("index_uuid", uuid.unwrap_or("_na_"))
    }

    pub fn with(mut self, field: &str, value: impl Into<Value>) -> Self {
        self.error[field] = value.into();
        self
    }

    pub fn into_response(self, pretty: bool) -> Response {
        let status = self.status.as_u16();
        let body = match self.error {
            Value::Object(fields) => {
                let mut root = fields.clone();
                root.shift_remove("caused_by");
                let error: Value = [("root_cause".into(), json!([root]))].into_iter().chain(fields).collect();
                json!({ "error": error, "status": status })
            }
            text if self.status == StatusCode::BAD_REQUEST => json!({ "error": text }),
            text => json!({ "error": text, "status": status }),
        };
        let mut response = output::respond(output::JSON, output::encode(&body, pretty));
        *response.status_mut() = self.status;
        response
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        let reason = error.to_string();
        match error.kind() {
            ErrorKind::Unavailable | ErrorKind::NotMaster | ErrorKind::Closed => Self::no_master(reason),
            // Not 503, which clients take as leave to send it again.
            ErrorKind::Unknown => {
                Self::new(StatusCode::INTERNAL_SERVER_ERROR, "failed_to_commit_cluster_state_exception", reason)
            }
            ErrorKind::Blocked => Self::blocked(StatusCode::FORBIDDEN, reason),
            ErrorKind::NotFound => Self::new(StatusCode::NOT_FOUND, "resource_not_found_exception", reason),
            ErrorKind::Invalid if reason.starts_with("unknown setting") || reason.contains("change at run time") => {
                Self::bad("settings_exception", reason)
            }
            _ => Self::argument(reason),
        }
    }
}
