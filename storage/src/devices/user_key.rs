//! A user's id at a fixed width.

use crate::ids::short_hash;

/// The hash is cryptographic, since users may choose their ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, sqlx::Type)]
#[sqlx(transparent)]
pub struct UserKey([u8; 16]);

impl UserKey {
    pub fn new(user: &str) -> Self {
        Self(short_hash(user))
    }
}
