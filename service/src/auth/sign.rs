//! Tokens for development.

use std::time::Duration;

use serde_json::{Map, Value, json};

use super::key::Key;
use super::token::{Terms, now};
use crate::config::ClientAuth;

/// Signs with the first shared key of the config. `claims` add to the standard ones, or replace them.
pub fn sign(
    settings: &ClientAuth,
    user: &str,
    lifetime: Duration,
    claims: Map<String, Value>,
) -> Result<String, String> {
    let keys = Key::configured(settings)?;
    let key = keys.iter().find(|key| key.is_shared()).ok_or(
        "the config has no shared key to sign with: add one with `kty: oct`, `alg: HS256` and a base64url `k` \
         under client_auth.jwks.keys",
    )?;
    let terms = key.terms(&Terms::configured(settings));
    let audience = terms.audience.first().ok_or("client_auth.audience is empty, so every token is refused: add one")?;
    if lifetime.as_secs() > terms.lifetime_seconds_max {
        return Err(format!("a token that lasts more than {} seconds would be refused", terms.lifetime_seconds_max));
    }
    let issued = now();
    let mut all = json!({ "sub": user, "aud": audience, "iat": issued, "exp": issued + lifetime.as_secs() as i64 });
    if let Some(issuer) = key.issuer().or(terms.issuers.first().map(String::as_str)) {
        all["iss"] = issuer.into();
    }
    for (name, value) in claims {
        all[name] = value;
    }
    key.sign(&all).ok_or_else(|| "the shared key cannot sign".to_owned())
}
