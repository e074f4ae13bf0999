//! Revokes a user's tokens in every process.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use sakia_storage::{RevocationStore, Storage};

/// By then the revoked second is over, and processes, which ask each second, have heard.
const SPREAD: Duration = Duration::from_millis(1500);

pub struct Revoked {
    /// Tokens are accepted again from this time on, in seconds since the epoch.
    pub issued_before: i64,
    /// If the user has no known device, their name may be misspelled.
    pub has_devices: bool,
}

/// Returns once every process that reaches Postgres refuses the tokens issued so far.
pub async fn revoke(storage: &Storage, user: &str) -> Result<Revoked> {
    ensure!(!user.is_empty(), "the user is empty: give the `sub` of their tokens");
    let revocation = storage.revocations().revoke(user).await?.with_context(|| {
        format!(
            "{} users are revoked already, which is the limit. To refuse that many tokens, replace the signing key",
            RevocationStore::USERS_MAX
        )
    })?;
    let has_devices = storage.devices().list(Some(user), 1).await?.total > 0;
    tokio::time::sleep(SPREAD).await;
    Ok(Revoked { issued_before: revocation.issued_before, has_devices })
}
