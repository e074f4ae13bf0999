//! Who a connection is for.

use serde_json::{Map, Value};

/// A verified client token.
#[derive(Clone, Debug)]
pub struct Token {
    pub claims: Map<String, Value>,
    /// `sub` as text.
    pub user: String,
    /// Seconds since the epoch. For an `iat` in the future, which says nothing, the earliest that it could stand for.
    pub issued_at: i64,
    /// Seconds since the epoch.
    pub expires_at: i64,
}
