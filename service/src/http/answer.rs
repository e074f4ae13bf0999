//! The bodies of ordinary answers.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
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
        (status, Json(json!({ "error": error }))).into_response()
    }
}
