//! A user's id at a fixed width.

/// The hash is cryptographic, since users may choose their ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, sqlx::Type)]
#[sqlx(transparent)]
pub struct UserKey([u8; 16]);

impl UserKey {
    pub fn new(user: &str) -> Self {
        let mut key = [0; 16];
        blake3::Hasher::new().update(user.as_bytes()).finalize_xof().fill(&mut key);
        Self(key)
    }
}
