//! A refusal as a client sees it. `docs/errors.md` lists the codes.

use std::fmt;

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::json;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ApiError {
    pub status: StatusCode,
    /// SDKs fetch a new token when the code starts with `PSYNC_S21`.
    pub code: &'static str,
    pub description: String,
    pub details: Option<String>,
}

impl ApiError {
    pub fn new(status: u16, code: &'static str, description: impl Into<String>) -> Self {
        let status = StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        Self { status, code, description: description.into(), details: None }
    }

    pub fn with_details(self, details: impl Into<String>) -> Self {
        Self { details: Some(details.into()), ..self }
    }

    /// A well-formed request with a field that is missing, of the wrong type or past its limit.
    pub fn invalid(details: impl Into<String>) -> Self {
        Self::new(400, "PSYNC_S2001", "The request is not valid").with_details(details)
    }

    /// A failure of the service. The cause goes to the log alone, as it may name hosts and tables.
    pub fn internal(cause: impl fmt::Display) -> Self {
        tracing::error!("a request failed: {cause:#}");
        Self::new(500, "PSYNC_S2001", "The service failed; its log has the cause")
    }
}

/// The form that RSocket ERROR frames carry.
impl fmt::Display for ApiError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{}] {}", self.code, self.description)?;
        self.details.iter().try_for_each(|details| write!(f, "\n  {details}"))
    }
}

impl std::error::Error for ApiError {}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let name = match self.status.as_u16() {
            400 => "ValidationError",
            401 => "AuthorizationError",
            _ => "ServiceError",
        };
        let mut error =
            json!({ "code": self.code, "status": self.status.as_u16(), "description": self.description, "name": name });
        if let Some(details) = self.details {
            error["details"] = details.into();
        }
        (self.status, Json(json!({ "error": error }))).into_response()
    }
}

/// The start of a client's text, short enough to repeat in a message.
pub fn excerpt(text: &str) -> String {
    match text.char_indices().nth(200) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}
