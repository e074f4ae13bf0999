//! The checks that a token's claims have to pass.

use std::time::SystemTime;

use sakia_sync::Token;
use sakia_sync::refusal::{Kind, Refusal, excerpt};
use serde_json::{Map, Value};

use super::issuer::check_issuer;
use crate::config::ClientAuth;

/// How far the issuer's clock may differ from ours.
const TOLERANCE_SECONDS: f64 = 60.0;
/// The year 5138 in seconds, and 1973 in milliseconds.
const MILLISECONDS_FROM: f64 = 1e11;
/// Where providers name the app in a token without `aud`: Clerk in the first, and Cognito in the second.
const CLIENT_CLAIMS: [&str; 2] = ["azp", "client_id"];

/// What the tokens of one key must keep to.
#[derive(Clone)]
pub struct Terms {
    pub audience: Vec<String>,
    /// Empty if any will do.
    pub issuers: Vec<String>,
    pub lifetime_seconds_max: u64,
}

impl Terms {
    pub fn configured(settings: &ClientAuth) -> Self {
        Self { audience: settings.audience.clone(), issuers: settings.issuers.clone(), lifetime_seconds_max: 86_400 }
    }

    pub fn for_supabase(&self) -> Self {
        Self {
            audience: vec!["authenticated".to_owned()],
            issuers: self.issuers.clone(),
            lifetime_seconds_max: 606_000,
        }
    }

    /// Checks claims whose signature has been checked.
    pub(super) fn accept(&self, claims: Map<String, Value>, now: i64) -> Result<Token, Refusal> {
        let now = now as f64;
        let issued = time(&claims, "iat")?;
        let expires = time(&claims, "exp")?;
        if expires <= now - TOLERANCE_SECONDS {
            return Err(Refusal::new(
                Kind::ExpiredToken,
                format!("The token expired {:.0} seconds ago", now - expires),
            ));
        }
        if claims.contains_key("nbf") {
            let wait = time(&claims, "nbf")? - now;
            if wait > TOLERANCE_SECONDS {
                return Err(Refusal::new(
                    Kind::BadToken,
                    format!("The token is not valid for another {wait:.0} seconds (`nbf`)"),
                ));
            }
        }
        check_issuer(&claims, &self.issuers)?;
        self.check_audience(&claims)?;
        let limit = self.lifetime_seconds_max as f64;
        check_lifetime(issued, expires, now, limit)?;
        if let Some(other) = claims.get("parameters").filter(|value| !value.is_object() && !value.is_null()) {
            let other = excerpt(&other.to_string());
            return Err(Refusal::new(
                Kind::BadToken,
                format!("The token's `parameters` claim must be an object, not {other}"),
            ));
        }
        let user = user_of(claim(&claims, "sub")?);
        let issued_at = if issued > now + TOLERANCE_SECONDS { expires - limit } else { issued };
        Ok(Token { claims, user, issued_at: issued_at as i64, expires_at: expires as i64 })
    }

    /// A client's name means something only to its own issuer, so it stands in for `aud` only where that is checked.
    fn check_audience(&self, claims: &Map<String, Value>) -> Result<(), Refusal> {
        let audience = &self.audience;
        let is_accepted = |value: &Value| audience.iter().any(|accepted| value == accepted);
        let shown = |value: &Value| excerpt(&value.to_string());
        let client = CLIENT_CLAIMS.iter().find_map(|name| Some((name, claims.get(*name)?)));
        let description = match (claims.get("aud"), client) {
            _ if audience.is_empty() => "No audience is accepted, since `client_auth.audience` is empty".to_owned(),
            (Some(Value::Array(values)), _) if values.iter().any(is_accepted) => return Ok(()),
            (Some(value), _) if is_accepted(value) => return Ok(()),
            (Some(value), _) => format!("The token's audience {} is not one of {audience:?}", shown(value)),
            (None, Some((name, _))) if self.issuers.is_empty() => format!(
                "The token has no audience (`aud` claim). Its `{name}` counts as one only if `client_auth.issuer` is set"
            ),
            (None, Some((_, value))) if is_accepted(value) => return Ok(()),
            (None, Some((name, value))) => {
                format!("The token has no `aud`, and its `{name}` {} is not one of {audience:?}", shown(value))
            }
            (None, None) => format!("The token has no audience (`aud` claim), and needs one of {audience:?}"),
        };
        Err(Refusal::new(Kind::WrongAudience, description))
    }
}

/// `sub` may be any JSON value.
pub fn user_of(sub: &Value) -> String {
    match sub {
        Value::String(text) => text.clone(),
        Value::Bool(flag) => u8::from(*flag).to_string(),
        other => other.to_string(),
    }
}

/// Seconds since the epoch.
pub(super) fn now() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() as i64
}

fn claim<'a>(claims: &'a Map<String, Value>, name: &str) -> Result<&'a Value, Refusal> {
    claims.get(name).ok_or_else(|| Refusal::new(Kind::BadToken, format!("The token has no `{name}` claim")))
}

fn time(claims: &Map<String, Value>, name: &str) -> Result<f64, Refusal> {
    let value = claim(claims, name)?;
    value.as_f64().ok_or_else(|| {
        Refusal::new(
            Kind::BadToken,
            format!("The token's `{name}` claim must be a number of seconds, not {}", excerpt(&value.to_string())),
        )
    })
}

/// A token lives from when it was issued, which cannot be later than now, whatever its `iat` says.
fn check_lifetime(issued: f64, expires: f64, now: f64, limit: f64) -> Result<(), Refusal> {
    let lifetime = expires - issued.min(now + TOLERANCE_SECONDS);
    if lifetime <= limit {
        return Ok(());
    }
    let refusal =
        Refusal::new(Kind::LongLivedToken, format!("The token's lifetime is {lifetime:.0} seconds (limit of {limit})"));
    Err(if issued.max(expires) >= MILLISECONDS_FROM {
        refusal.with_details("Its `iat` or `exp` seems to count milliseconds. Both must count seconds")
    } else if issued > now + TOLERANCE_SECONDS {
        refusal.with_details(format!("Its `iat` is {:.0} seconds in the future, so it counts from now", issued - now))
    } else {
        refusal
    })
}
