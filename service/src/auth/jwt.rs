//! The parts of a JWT, and the checks on its claims.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD_INDIFFERENT as BASE64_URL;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::key::Algorithm;
use super::{Token, refused};
use crate::base::refusal::{Kind, Refusal, excerpt};

/// How far the issuer's clock may differ from ours.
const TOLERANCE_SECONDS: f64 = 60.0;

/// A token whose signature is not checked yet.
pub struct Jwt<'a> {
    pub algorithm: Algorithm,
    pub key_id: Option<String>,
    /// The header and the claims as they were sent.
    pub message: &'a str,
    pub signature: Vec<u8>,
    claims: Map<String, Value>,
}

impl<'a> Jwt<'a> {
    pub fn parse(text: &'a str) -> Result<Self, Refusal> {
        let malformed = |cause: &str| refused(format!("The token is not a JWT: {cause}"));
        let object = |part: &str, name: &str| {
            let fields = BASE64_URL.decode(part).ok().and_then(|json| serde_json::from_slice::<Map<_, _>>(&json).ok());
            fields.ok_or_else(|| malformed(&format!("its {name} is not a JSON object in base64url")))
        };
        let [header, claims, signature] = text.splitn(4, '.').collect::<Vec<_>>()[..] else {
            return Err(malformed("it must have three parts with dots between them"));
        };
        let message = &text[..header.len() + 1 + claims.len()];
        let header = object(header, "header")?;
        if header.contains_key("crit") {
            return Err(refused("The token's header has `crit`, and no extension is supported"));
        }
        let algorithm = header.get("alg").unwrap_or(&Value::Null);
        Ok(Self {
            algorithm: Algorithm::deserialize(algorithm).map_err(|_| {
                refused(format!("The token's algorithm {} is not supported", excerpt(&algorithm.to_string())))
            })?,
            key_id: header.get("kid").and_then(Value::as_str).filter(|id| !id.is_empty()).map(str::to_owned),
            message,
            signature: BASE64_URL.decode(signature).map_err(|_| malformed("its signature is not base64url"))?,
            claims: object(claims, "payload")?,
        })
    }

    /// Checks the claims. The signature must have been checked.
    pub fn into_token(self, audience: &[String], lifetime_seconds_max: u64, now: i64) -> Result<Token, Refusal> {
        let claims = self.claims;
        let claim = |name: &str| claims.get(name).ok_or_else(|| refused(format!("The token has no `{name}` claim")));
        let time = |name: &str| {
            claim(name)?
                .as_f64()
                .ok_or_else(|| refused(format!("The token's `{name}` claim is not a number of seconds")))
        };
        let (now, issued, expires) = (now as f64, time("iat")?, time("exp")?);
        if expires <= now - TOLERANCE_SECONDS {
            return Err(Refusal::new(
                Kind::ExpiredToken,
                format!("The token expired {:.0} seconds ago", now - expires),
            ));
        }
        if claims.contains_key("nbf") && time("nbf")? > now + TOLERANCE_SECONDS {
            return Err(refused(format!(
                "The token is not valid for another {:.0} seconds (`nbf`)",
                time("nbf")? - now
            )));
        }
        check_audience(claims.get("aud"), audience)?;
        let lifetime = expires - issued;
        if lifetime > lifetime_seconds_max as f64 {
            let description =
                format!("The token's lifetime is {lifetime:.0} seconds (limit of {lifetime_seconds_max})");
            return Err(Refusal::new(Kind::LongLivedToken, description));
        }
        if claims.get("parameters").is_some_and(|parameters| !parameters.is_object() && !parameters.is_null()) {
            return Err(refused("The token's `parameters` claim is not an object"));
        }
        let user = user_of(claim("sub")?);
        Ok(Token { claims, user, expires_at: expires as i64 })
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

fn check_audience(claim: Option<&Value>, audience: &[String]) -> Result<(), Refusal> {
    let is_accepted = |value: &Value| audience.iter().any(|accepted| value == accepted);
    let description = match claim {
        Some(Value::Array(values)) if values.iter().any(is_accepted) => return Ok(()),
        Some(value) if is_accepted(value) => return Ok(()),
        _ if audience.is_empty() => "No audience is accepted, since `client_auth.audience` is empty".to_owned(),
        Some(value) => {
            format!("The token's audience {} is not one that this service accepts", excerpt(&value.to_string()))
        }
        None => "The token has no audience (`aud` claim)".to_owned(),
    };
    Err(Refusal::new(Kind::WrongAudience, description))
}
