//! A user's id at a fixed width.

use crate::ids::{short_hash, stored_as};

/// The hash is cryptographic, since users may choose their ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct UserKey([u8; 16]);

stored_as!(UserKey, [u8; 16]);

impl UserKey {
    pub fn new(user: &str) -> Self {
        Self(short_hash(user))
    }
}
