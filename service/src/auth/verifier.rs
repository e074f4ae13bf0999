//! The choice of the key that decides on a client's token.

use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use sakia_sync::Token;
use sakia_sync::refusal::{Kind, Refusal, excerpt};

use super::header::credentials;
use super::issuer::wrong_issuer;
use super::jwks::Provider;
use super::jwt::Jwt;
use super::key::Key;
use super::token::{Terms, now};
use crate::config::ClientAuth;

/// Checks client tokens against the configured keys and those of the JWKS URIs.
pub struct Verifier {
    terms: Terms,
    keys: Vec<Key>,
    providers: Vec<Arc<Provider>>,
}

impl Verifier {
    /// Does no I/O: a JWKS URI is first fetched when a token needs it.
    pub fn new(settings: &ClientAuth) -> Result<Self, String> {
        let providers =
            settings.jwks_uris.iter().map(|url| Provider::new(url, &settings.reject_ip_ranges).map(Arc::new));
        Ok(Self {
            terms: Terms::configured(settings),
            keys: Key::configured(settings)?,
            providers: providers.collect::<Result<_, _>>().map_err(|error| format!("client_auth.jwks_uri: {error}"))?,
        })
    }

    /// Keeps the caches of JWKS URIs that have not changed, so that a provider that is down now locks nobody out.
    pub fn with_fetched_keys_of(mut self, earlier: &Self) -> Self {
        for provider in &mut self.providers {
            if let Some(same) = earlier.providers.iter().find(|other| other.is_same(provider)) {
                *provider = same.clone();
            }
        }
        self
    }

    /// `authorization` is the value of the header, scheme included.
    pub async fn verify(&self, authorization: Option<&str>) -> Result<Token, Refusal> {
        let Some(text) = authorization.and_then(credentials) else {
            let refusal = Refusal::new(Kind::NoToken, "Authentication required");
            return Err(refusal.with_details("Send `Authorization: Token <jwt>` or `Authorization: Bearer <jwt>`"));
        };
        let mut jwt = Jwt::parse(text)?;
        let mut terms = self.check_signature(&jwt);
        if terms.is_err() && !self.keys.iter().any(|key| key.is_named_by(&jwt) && key.signs_for_issuer_of(&jwt)) {
            // The key may be newer than the cache. A provider that hangs must not hold up one that answers.
            let mut refreshes: FuturesUnordered<_> = self.providers.iter().map(Provider::refresh).collect();
            while terms.is_err() && !refreshes.is_empty() {
                // Parsed claims can be a hundred times their text, which is too much to hold for a stranger.
                drop(jwt);
                refreshes.next().await;
                jwt = Jwt::parse(text)?;
                terms = self.check_signature(&jwt);
            }
        }
        terms?.accept(jwt.claims, now())
    }

    /// The first key with the token's key id decides. If there is none, every key without an id is tried. A key
    /// that names another issuer is passed over, since each tenant's JWKS may list the same key under its own name.
    fn check_signature(&self, jwt: &Jwt) -> Result<Terms, Refusal> {
        let fetched: Vec<_> = self.providers.iter().map(Provider::keys).collect();
        let all_keys = || self.keys.iter().chain(fetched.iter().flat_map(|keys| keys.iter()));
        let keys = || all_keys().filter(|key| key.signs_for_issuer_of(jwt));
        let algorithm = jwt.algorithm;
        let id = jwt.key_id.as_deref().map(excerpt);

        if let Some(key) = keys().find(|key| key.is_named_by(jwt)) {
            let id = id.unwrap_or_default();
            return if !key.accepts(algorithm) {
                let allowed = key.allowed();
                Err(Refusal::new(
                    Kind::BadToken,
                    format!("The token uses {algorithm}, which key {id:?} does not allow: it takes {allowed}"),
                ))
            } else if !key.signed(jwt) {
                Err(Refusal::new(Kind::BadToken, format!("The token's signature does not match key {id:?}")))
            } else {
                Ok(key.terms(&self.terms))
            };
        }
        let unnamed = || keys().filter(|key| key.id().is_none() && key.accepts(algorithm));
        if let Some(key) = unnamed().find(|key| key.signed(jwt)) {
            return Ok(key.terms(&self.terms));
        }

        let missing = match id {
            Some(id) => format!("No key has the token's key id {id:?}"),
            None => "The token has no key id".to_owned(),
        };
        if let Some(cause) = self.providers.iter().find_map(|provider| provider.failure()) {
            return Err(Refusal::new(Kind::UnreadableKeys, format!("{missing}, and a JWKS URI cannot be read"))
                .with_details(cause));
        }
        let is_the_signer = |key: &&Key| key.is_named_by(jwt) || key.id().is_none() && key.signed(jwt);
        if let Some(issuer) = all_keys().filter(|key| key.issuer().is_some()).find(is_the_signer).and_then(Key::issuer)
        {
            return Err(wrong_issuer(&jwt.claims, &format!("its key signs only for {:?}", excerpt(issuer))));
        }
        let refusal = match unnamed().next() {
            Some(_) => Refusal::new(
                Kind::BadToken,
                format!("{missing}, and its signature matches none of the keys without an id"),
            ),
            None => Refusal::new(Kind::BadToken, format!("{missing}, and there is no {algorithm} key without an id")),
        };
        // A key id is no secret: every token that the key signs shows it.
        let known: Vec<_> = all_keys().filter_map(Key::id).collect();
        Err(refusal.with_details(format!("The known key ids are {}", excerpt(&format!("{known:?}")))))
    }
}
