//! What became of one transaction, and how a connector is told.

use serde_json::{Value as Json, json};

use crate::refused::Refused;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Applied,
    Refused(Refused),
    /// Its receipt was found, with the refusal that it got then, if any.
    Repeated(Option<Refused>),
    /// It did not fit this request, in size or in time, and can be sent again at once.
    Postponed,
    /// A passing fault. The cause is for the log alone, as it may name hosts.
    Failed {
        cause: String,
    },
    NotAttempted,
}

impl Outcome {
    pub fn is_success(&self) -> bool {
        matches!(self, Self::Applied | Self::Repeated(None))
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Applied => "applied",
            Self::Refused(_) => "refused",
            Self::Repeated(_) => "repeated",
            Self::Postponed => "postponed",
            Self::Failed { .. } => "failed",
            Self::NotAttempted => "not_attempted",
        }
    }

    pub fn to_json(&self) -> Json {
        match self {
            Self::Applied | Self::Repeated(None) => json!({ "status": "success" }),
            Self::Refused(refused) | Self::Repeated(Some(refused)) => {
                let mut operation = json!({ "error_code": refused.error_code, "message": refused.message });
                if let Some(index) = refused.operation_index {
                    operation["operation_index"] = index.into();
                }
                json!({
                    "status": "fatal_error",
                    "requires_client_handling": false,
                    "message": refused.message,
                    "failed_operation": operation,
                })
            }
            Self::Postponed => json!({
                "status": "retryable_error",
                "message": "The request holds more than can be applied at once: send the rest again",
                "retry_after_ms": 0,
            }),
            Self::Failed { .. } => json!({
                "status": "retryable_error",
                "message": "The database cannot take the write just now; the service's log has the cause",
                "retry_after_ms": 1000,
            }),
            Self::NotAttempted => json!({ "status": "not_attempted" }),
        }
    }
}
