//! Who a connection is for.

use serde_json::{Map, Value};

use crate::protocol::request::map_bytes;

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

impl Token {
    /// About how much memory it takes, with the copies of the user's name that limits keep.
    pub fn bytes(&self) -> usize {
        map_bytes(&self.claims) + 4 * self.user.len()
    }
}
