//! Who issued a token.
//!
//! Some providers sign for all their tenants with one key, so a good signature does not say whose user this is. The
//! claim `iss` does. The config lists the issuers that it trusts, and a JWK may name the one that it signs for.

use sakia_sync::refusal::{Kind, Refusal, excerpt};
use serde_json::{Map, Value};

use crate::config::ANY_TENANT;

/// Whether the token is from the issuer that a JWK names. [`ANY_TENANT`] in that name stands for the claim `tid`.
pub fn is_from(issuer: &str, claims: &Map<String, Value>) -> bool {
    let text = |name: &str| claims.get(name).and_then(Value::as_str);
    match text("tid") {
        Some(tenant) => text("iss") == Some(&issuer.replace(ANY_TENANT, tenant)),
        None => text("iss") == Some(issuer) && !issuer.contains(ANY_TENANT),
    }
}

/// Any issuer passes if the config lists none.
pub fn check_issuer(claims: &Map<String, Value>, issuers: &[String]) -> Result<(), Refusal> {
    if issuers.is_empty() || issuers.iter().any(|issuer| is_from(issuer, claims)) {
        return Ok(());
    }
    Err(wrong_issuer(claims, &format!("`client_auth.issuer` takes {issuers:?}")))
}

pub fn wrong_issuer(claims: &Map<String, Value>, expected: &str) -> Refusal {
    let found = match claims.get("iss") {
        Some(issuer) => format!("The token's issuer is {}", excerpt(&issuer.to_string())),
        None => "The token has no issuer (`iss` claim)".to_owned(),
    };
    Refusal::new(Kind::BadToken, format!("{found}, but {expected}"))
}
