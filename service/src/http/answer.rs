//! The bodies of ordinary answers.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use sakia_sync::refusal::{Kind, Refusal, excerpt};
use serde::Serialize;
use serde_json::json;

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

/// What a route returns.
pub type Answer = Result<Response, Refused>;

/// A refusal as an HTTP response.
pub struct Refused(pub Refusal);

impl From<Refusal> for Refused {
    fn from(refusal: Refusal) -> Self {
        Self(refusal)
    }
}

impl IntoResponse for Refused {
    fn into_response(self) -> Response {
        let Self(refusal) = self;
        let status = refusal.kind.status();
        let name = match status {
            400 => "ValidationError",
            401 => "AuthorizationError",
            _ => "ServiceError",
        };
        let mut error =
            json!({ "code": refusal.kind.code(), "status": status, "description": refusal.description, "name": name });
        if let Some(details) = refusal.details {
            error["details"] = details.into();
        }
        let status = StatusCode::from_u16(status).expect("the table holds valid statuses");
        let cause = refusal.cause.map(|cause| Extension(Cause(cause)));
        (status, cause, Json(json!({ "error": error }))).into_response()
    }
}
