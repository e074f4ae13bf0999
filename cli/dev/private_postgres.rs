//! The Postgres of a project under development. Its data outlasts a run.

use std::path::Path;

use anyhow::{Context, Result};
use sakia::config::is_this_machine;
use sakia_sandbox::{Claim, Port, Postgres};
use sakia_storage::{Settings, SslMode};

pub struct PrivatePostgres {
    server: Postgres,
    claim: Claim,
}

impl PrivatePostgres {
    /// Listens where `configured` points if it can, so that other commands reach it with the same config.
    pub async fn start(rules: &Path, configured: &Settings) -> Result<Self> {
        let stands_in = can_stand_in(configured);
        let password = stands_in.then_some(configured.password.as_str());
        let claim = Claim::new(&folder_name(&std::path::absolute(rules)?, password))
            .context("cannot open the private Postgres; is `sakia dev` running already?")?;
        let port = match stands_in.then(|| Port::if_free(configured.port)).flatten() {
            Some(port) => port,
            None => Port::reserve()?,
        };
        let server = Postgres::open(&claim, port, password).await.with_context(|| {
            format!(
                "cannot start a private Postgres. Pass --postgres URI, or delete {} to start anew",
                claim.path().display()
            )
        })?;
        Ok(Self { server, claim })
    }

    pub fn uri(&self) -> String {
        self.server.url("postgres")
    }

    pub fn folder(&self) -> &Path {
        self.claim.path()
    }

    pub async fn stop(self) {
        self.server.stop().await;
    }
}

/// Whether the config describes a server like the private one, as that of `sakia init` does.
fn can_stand_in(configured: &Settings) -> bool {
    is_this_machine(configured)
        && configured.ssl_mode == SslMode::Disable
        && configured.username == "postgres"
        && configured.database == "postgres"
        && !configured.password.is_empty()
        && configured.password.bytes().all(|byte| byte.is_ascii_alphanumeric())
}

/// A project that is made anew in the same place has a new password, and so starts with no data.
fn folder_name(rules: &Path, password: Option<&str>) -> String {
    let mut hasher = blake3::Hasher::new();
    hasher.update(rules.as_os_str().as_encoded_bytes()).update(password.unwrap_or_default().as_bytes());
    format!("dev-{}", &hasher.finalize().to_hex()[..16])
}
