//! Who is calling: a client with a JWT, or an operator with an admin token.
//!
//! A refusal names its cause, and repeats only what the caller sent: never a key or the address of one.

mod jwks;
mod jwt;
mod key;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use aws_lc_rs::constant_time::verify_slices_are_equal;
use aws_lc_rs::digest::{SHA256, digest};
use axum::http::{HeaderMap, header};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use serde_json::{Map, Value, json};

use self::jwks::Provider;
use self::jwt::Jwt;
pub use self::jwt::user_of;
use self::key::{Jwk, Key};
use crate::base::refusal::{Kind, Refusal, excerpt};
use crate::config::ClientAuth;

const LIFETIME_SECONDS_MAX: u64 = 86_400;
const SUPABASE_LIFETIME_SECONDS_MAX: u64 = 606_000;

/// A verified client token.
#[derive(Clone, Debug)]
pub struct Token {
    pub claims: Map<String, Value>,
    /// `sub` as text.
    pub user: String,
    /// Seconds since the epoch.
    pub expires_at: i64,
}

/// Checks client tokens against the configured keys and those of the JWKS URIs.
pub struct Verifier {
    audience: Vec<String>,
    keys: Vec<Key>,
    providers: Vec<Arc<Provider>>,
}

impl Verifier {
    /// Does no I/O: a JWKS URI is first fetched when a token needs it.
    pub fn new(settings: &ClientAuth) -> Result<Self, String> {
        let providers =
            settings.jwks_uris.iter().map(|url| Provider::new(url, &settings.reject_ip_ranges).map(Arc::new));
        Ok(Self {
            audience: settings.audience.clone(),
            keys: configured_keys(settings)?,
            providers: providers.collect::<Result<_, _>>().map_err(|error| format!("client_auth.jwks_uri: {error}"))?,
        })
    }

    /// `authorization` is the value of the header, scheme included.
    pub async fn verify(&self, authorization: Option<&str>) -> Result<Token, Refusal> {
        let Some(text) = authorization.and_then(credentials) else {
            let refusal = Refusal::new(Kind::NoToken, "Authentication required");
            return Err(refusal.with_details("Send `Authorization: Token <jwt>` or `Authorization: Bearer <jwt>`"));
        };
        let jwt = Jwt::parse(text)?;
        let mut signer = self.check_signature(&jwt);
        if signer.is_err() && !self.keys.iter().any(|key| key.is_named_by(&jwt)) {
            // The key may be newer than the cache. A provider that hangs must not hold up one that answers.
            let mut refreshes: FuturesUnordered<_> = self.providers.iter().map(Provider::refresh).collect();
            while signer.is_err() && refreshes.next().await.is_some() {
                signer = self.check_signature(&jwt);
            }
        }
        match signer? {
            Signer::Supabase => jwt.into_token(&["authenticated".to_owned()], SUPABASE_LIFETIME_SECONDS_MAX, now()),
            Signer::Other => jwt.into_token(&self.audience, LIFETIME_SECONDS_MAX, now()),
        }
    }

    /// The first key with the token's key id decides. If there is none, every key without an id is tried.
    fn check_signature(&self, jwt: &Jwt) -> Result<Signer, Refusal> {
        let fetched: Vec<_> = self.providers.iter().map(Provider::keys).collect();
        let keys = || self.keys.iter().chain(fetched.iter().flat_map(|keys| keys.iter()));
        let algorithm = jwt.algorithm;
        let id = jwt.key_id.as_deref().map(excerpt);

        if let (Some(key), Some(id)) = (keys().find(|key| key.is_named_by(jwt)), &id) {
            return if !key.accepts(algorithm) {
                Err(refused(format!("The token uses {algorithm:?}, which key {id:?} does not allow")))
            } else if !key.signed(jwt) {
                Err(refused(format!("The token's signature does not match key {id:?}")))
            } else {
                Ok(key.signer)
            };
        }
        let unnamed = || keys().filter(|key| key.id.is_none() && key.accepts(algorithm));
        if let Some(key) = unnamed().find(|key| key.signed(jwt)) {
            return Ok(key.signer);
        }
        let missing =
            id.map_or("The token has no key id".to_owned(), |id| format!("No key has the token's key id {id:?}"));
        Err(match self.providers.iter().find_map(|provider| provider.failure()) {
            Some(cause) => Refusal::new(Kind::UnreadableKeys, format!("{missing}, and a JWKS URI cannot be read"))
                .with_details(cause),
            None if unnamed().next().is_some() => {
                refused(format!("{missing}, and its signature matches none of the keys without an id"))
            }
            None => refused(format!("{missing}, and there is no {algorithm:?} key without an id")),
        })
    }
}

/// Supabase's tokens have an audience and a lifetime of their own.
#[derive(Clone, Copy, PartialEq)]
enum Signer {
    Supabase,
    Other,
}

fn configured_keys(settings: &ClientAuth) -> Result<Vec<Key>, String> {
    let listed = settings.keys.iter().enumerate().map(|(index, jwk)| {
        Key::from_jwk(Jwk(jwk)).map_err(|error| format!("client_auth.jwks.keys[{index}]: {error}"))
    });
    let secret = settings.supabase_secret.as_deref().filter(|secret| !secret.is_empty());
    listed.chain(secret.map(|secret| Ok(Key::supabase(secret)))).collect()
}

/// Makes a development token with the first shared key of the config. `claims` add to the standard ones, or replace them.
pub fn sign(
    settings: &ClientAuth,
    user: &str,
    lifetime: Duration,
    claims: Map<String, Value>,
) -> Result<String, String> {
    let keys = configured_keys(settings)?;
    let key = keys.iter().find(|key| key.is_shared()).ok_or(
        "the config has no shared key to sign with: add one with `kty: oct`, `alg: HS256` and a base64url `k` \
         under client_auth.jwks.keys",
    )?;
    let (audience, seconds_max) = match (key.signer, settings.audience.first()) {
        (Signer::Supabase, _) => ("authenticated", SUPABASE_LIFETIME_SECONDS_MAX),
        (Signer::Other, Some(audience)) => (audience.as_str(), LIFETIME_SECONDS_MAX),
        (Signer::Other, None) => return Err("client_auth.audience is empty, so every token is refused: add one".into()),
    };
    if lifetime.as_secs() > seconds_max {
        return Err(format!("a token that lasts more than {seconds_max} seconds would be refused"));
    }
    let issued = now();
    let mut all = json!({ "sub": user, "aud": audience, "iat": issued, "exp": issued + lifetime.as_secs() as i64 });
    claims.into_iter().for_each(|(name, value)| all[name] = value);
    key.sign(&all).ok_or_else(|| "the shared key cannot sign".to_owned())
}

pub fn check_admin(tokens: &[String], headers: &HeaderMap) -> Result<(), Refusal> {
    let Some(given) = authorization(headers).and_then(credentials) else {
        return Err(refused("Authentication required: send `Authorization: Bearer <token>` with one of `api.tokens`"));
    };
    // Digests have one length, so the time taken tells nothing about a token, not even its length.
    let given = digest(&SHA256, given.as_bytes());
    let equals =
        |token: &&String| verify_slices_are_equal(digest(&SHA256, token.as_bytes()).as_ref(), given.as_ref()).is_ok();
    match tokens.iter().filter(equals).count() {
        0 if tokens.is_empty() => Err(refused("The config has no `api.tokens`, so admin routes are closed")),
        0 => Err(refused("The token is not one of `api.tokens`")),
        _ => Ok(()),
    }
}

pub fn authorization(headers: &HeaderMap) -> Option<&str> {
    str::from_utf8(headers.get(header::AUTHORIZATION)?.as_bytes()).ok()
}

fn credentials(authorization: &str) -> Option<&str> {
    authorization
        .strip_prefix("Token ")
        .or_else(|| authorization.strip_prefix("Bearer "))
        .filter(|text| !text.is_empty())
}

fn refused(description: impl Into<String>) -> Refusal {
    Refusal::new(Kind::BadToken, description)
}

fn now() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() as i64
}
