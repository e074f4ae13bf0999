//! The keys and admin tokens in force, which can be replaced while the service runs.

use std::net::IpAddr;
use std::sync::Arc;

use axum::http::HeaderMap;
use parking_lot::RwLock;
use sakia_sync::Token;
use sakia_sync::refusal::Refusal;

use super::admin::check_admin;
use super::guessable::refuse_guessable;
use super::verifier::Verifier;
use crate::config::Config;

pub struct Keyring {
    /// Where the process listens, which a new config does not change.
    host: IpAddr,
    current: RwLock<Arc<Keys>>,
}

struct Keys {
    verifier: Verifier,
    admin_tokens: Vec<String>,
}

impl Keyring {
    pub fn new(config: &Config) -> Result<Self, String> {
        refuse_guessable(config, config.host)?;
        let keys = Keys { verifier: Verifier::new(&config.client_auth)?, admin_tokens: config.admin_tokens.clone() };
        Ok(Self { host: config.host, current: RwLock::new(Arc::new(keys)) })
    }

    /// Takes all that `config` says, or nothing.
    pub fn replace(&self, config: &Config) -> Result<(), String> {
        refuse_guessable(config, self.host)?;
        let verifier = Verifier::new(&config.client_auth)?.with_fetched_keys_of(&self.current().verifier);
        *self.current.write() = Arc::new(Keys { verifier, admin_tokens: config.admin_tokens.clone() });
        Ok(())
    }

    /// `authorization` is the value of the header, scheme included.
    pub async fn verify(&self, authorization: Option<&str>) -> Result<Token, Refusal> {
        self.current().verifier.verify(authorization).await
    }

    pub fn check_admin(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        check_admin(&self.current().admin_tokens, headers)
    }

    fn current(&self) -> Arc<Keys> {
        self.current.read().clone()
    }
}
