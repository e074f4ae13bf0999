//! The bodies of ordinary answers.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use serde::Serialize;
use serde_json::json;

use crate::base::refusal::{Kind, Refusal, excerpt};

/// A successful answer.
pub fn data(value: impl Serialize) -> Response {
    Json(json!({ "data": value })).into_response()
}

pub fn no_route(route: &str) -> Refusal {
    Refusal::new(Kind::NotFound, format!("There is no route {}", excerpt(route)))
}

/// Why the service failed a request. It travels with the response to where it is logged.
#[derive(Clone)]
pub(super) struct Cause(pub String);

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let status = self.kind.status();
        let name = match status {
            400 => "ValidationError",
            401 => "AuthorizationError",
            _ => "ServiceError",
        };
        let mut error =
            json!({ "code": self.kind.code(), "status": status, "description": self.description, "name": name });
        if let Some(details) = self.details {
            error["details"] = details.into();
        }
        let status = StatusCode::from_u16(status).expect("the table holds valid statuses");
        let cause = self.cause.map(|cause| Extension(Cause(cause)));
        (status, cause, Json(json!({ "error": error }))).into_response()
    }
}
