//! Why a transaction will never be applied.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Code {
    Unauthorized,
    InvalidData,
    UniqueViolation,
    DocumentValidationFailure,
    UnclassifiedError,
    /// Such work is not kept.
    Offboarded,
    /// Of one operation, while the rest of its transaction is applied.
    NotFound,
}

/// It repeats only what the device sent and what the rules name, never a stored value.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Refused {
    pub error_code: Code,
    /// Such as `todos.update`. It holds no text of a device's, so it can label a metric.
    pub rule: String,
    pub message: String,
    pub operation_index: Option<usize>,
}

impl Refused {
    /// Of a transaction as a whole.
    pub(crate) fn past_limit(what: impl AsRef<str>) -> Self {
        Self {
            error_code: Code::InvalidData,
            rule: "limits".into(),
            message: format!("The transaction {}. Write less in one transaction", what.as_ref()),
            operation_index: None,
        }
    }
}

/// A device's text, short and on one line.
pub(crate) fn quoted(text: &str) -> String {
    let end = text.floor_char_boundary(100);
    format!("{:?}{}", &text[..end], if end < text.len() { "…" } else { "" })
}
