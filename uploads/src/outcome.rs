//! What became of one transaction, and how a connector is told.

use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use crate::refused::{Code, Refused};

/// Why an operation is dropped.
pub const NOT_FOUND: &str =
    "no document has the row's id as its `_id`. It may have been deleted, or its insert refused";

/// The last word on a transaction. Its receipt stores it, so that a repeat gets the same.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Answer {
    /// `None` if it was applied.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refused: Option<Refused>,
    /// The indexes of the operations that were left out of it, since their document is missing.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub dropped: Vec<usize>,
    /// Whether the server had no room for what was refused or dropped, so that the device must keep it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_left_to_device: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Settled(Answer),
    /// Its receipt was found.
    Repeated(Answer),
    /// It did not fit this request, in size or in time, and can be sent again at once.
    Postponed,
    /// A passing fault. The cause is for the log alone, as it may name hosts.
    Failed {
        cause: String,
    },
    NotAttempted,
}

impl Answer {
    pub fn refusing(refused: Refused) -> Self {
        Self { refused: Some(refused), ..Self::default() }
    }

    pub fn to_json(&self) -> Json {
        let mut json = match &self.refused {
            None => json!({ "status": "success" }),
            Some(refused) => {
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
        };
        if !self.dropped.is_empty() {
            let message = format!("The edit was not applied: {NOT_FOUND}");
            let entry = |index| json!({ "operation_index": index, "error_code": Code::NotFound, "message": message });
            json["dropped"] = self.dropped.iter().map(entry).collect();
        }
        if self.is_left_to_device {
            json["kept"] = false.into();
        }
        json
    }
}

impl Outcome {
    pub fn is_success(&self) -> bool {
        matches!(self, Self::Settled(answer) | Self::Repeated(answer) if answer.refused.is_none())
    }

    /// Whether the server has just stored some of its operations as a rejection.
    pub fn leaves_kept_work(&self) -> bool {
        matches!(self, Self::Settled(answer) if !answer.is_left_to_device && *answer != Answer::default())
    }

    /// Why it was refused just now, which a repeat was not.
    pub fn new_refusal(&self) -> Option<&Refused> {
        if let Self::Settled(answer) = self { answer.refused.as_ref() } else { None }
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Settled(Answer { refused: Some(_), .. }) => "refused",
            Self::Settled(answer) if !answer.dropped.is_empty() => "partly_applied",
            Self::Settled(_) => "applied",
            Self::Repeated(_) => "repeated",
            Self::Postponed => "postponed",
            Self::Failed { .. } => "failed",
            Self::NotAttempted => "not_attempted",
        }
    }

    pub fn to_json(&self) -> Json {
        match self {
            Self::Settled(answer) | Self::Repeated(answer) => answer.to_json(),
            Self::Postponed => json!({
                "status": "retryable_error",
                "message": "The request holds more than can be applied at once: send the rest again",
                "retry_after_ms": 0,
            }),
            Self::Failed { .. } => json!({
                "status": "retryable_error",
                "message": "The database cannot take the write just now; the service's log has the cause",
                // Devices that have failed together must not come back together.
                "retry_after_ms": rand::random_range(500..=1500),
            }),
            Self::NotAttempted => json!({ "status": "not_attempted" }),
        }
    }
}
