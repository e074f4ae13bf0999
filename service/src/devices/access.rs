//! Ends a user's access in every process: by revoking her tokens, or for good by offboarding her.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use sakia_storage::{AccessChange, RevocationStore, Storage};
use sakia_uploads::{Erased, Reach, Uploader};

use crate::config::Config;

/// By then the revoked second is over, and processes, which ask each second, have heard.
const SPREAD: Duration = Duration::from_millis(1500);

pub struct Revoked {
    /// Tokens are accepted again from this time on, in seconds since the epoch.
    pub issued_before: i64,
    /// If the user has no known device, their name may be misspelled.
    pub has_devices: bool,
}

/// What offboarding has erased.
pub struct Offboarded {
    pub devices: u64,
    /// `None` if the config names no MongoDB.
    pub uploads: Option<Erased>,
}

/// Returns once every process that reaches Postgres refuses the tokens issued so far.
pub async fn revoke(storage: &Storage, user: &str) -> Result<Revoked> {
    let issued_before = change(storage, user, AccessChange::Revoke).await?;
    Ok(Revoked { issued_before, has_devices: storage.devices().list(Some(user), 1).await?.total > 0 })
}

/// Ends her access first, so that nothing new is kept about her while the rest is erased. It can be repeated.
pub async fn offboard(config: &Config, storage: &Storage, user: &str) -> Result<Offboarded> {
    change(storage, user, AccessChange::Offboard).await?;
    let unfinished = || format!("{user:?} is offboarded, but not all is erased yet. Run this command again");
    let known = storage.devices().list(Some(user), u32::MAX).await.with_context(unfinished)?.devices;
    let client_ids: Vec<_> = known.iter().filter_map(|device| device.info.client_id.as_deref()).collect();
    let mut uploads = None;
    if let Some(settings) = &config.uploads {
        let erased = Uploader::new(settings).erase(user, &client_ids, Reach::AllDevices).await;
        uploads = Some(erased.with_context(unfinished)?);
    }
    Ok(Offboarded { devices: storage.devices().erase(user).await.with_context(unfinished)?, uploads })
}

/// Undoes an offboarding. The tokens issued so far stay refused.
pub async fn readmit(storage: &Storage, user: &str) -> Result<()> {
    ensure!(
        storage.revocations().is_offboarded(user).await?,
        "{user:?} is not offboarded: give exactly the `sub` of their tokens"
    );
    change(storage, user, AccessChange::Readmit).await.map(drop)
}

/// Gives the time before which tokens are refused, once every process has heard.
async fn change(storage: &Storage, user: &str, change: AccessChange) -> Result<i64> {
    ensure!(!user.is_empty(), "the user is empty: give the `sub` of their tokens");
    let revocation = storage.revocations().revoke(user, change).await?.with_context(|| {
        let limit = RevocationStore::USERS_MAX;
        match change {
            AccessChange::Offboard => format!(
                "{limit} users are offboarded already, which is the limit. Readmit some who can no longer get a token"
            ),
            _ => format!(
                "{limit} users are revoked already, which is the limit. To refuse that many tokens, replace the signing key"
            ),
        }
    })?;
    tokio::time::sleep(SPREAD).await;
    Ok(revocation.issued_before)
}
