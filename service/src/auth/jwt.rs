//! The parts of a JWT.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD_INDIFFERENT as BASE64_URL;
use sakia_sync::refusal::{Kind, Refusal, excerpt};
use serde_json::{Map, Value};

use super::algorithm::Algorithm;

/// A token whose signature is not checked yet.
pub struct Jwt<'a> {
    pub algorithm: Algorithm,
    pub key_id: Option<String>,
    /// The header and the claims as they were sent.
    pub message: &'a str,
    /// In base64url, without padding.
    pub signature: &'a str,
    pub claims: Map<String, Value>,
}

impl<'a> Jwt<'a> {
    pub fn parse(text: &'a str) -> Result<Self, Refusal> {
        let [header, claims, signature] = text.splitn(4, '.').collect::<Vec<_>>()[..] else {
            let parts = text.split('.').count();
            return Err(malformed(format!("it must have three parts with dots between them, and has {parts}")));
        };
        let message = &text[..header.len() + 1 + claims.len()];
        let header = object(header, "header")?;
        if header.contains_key("crit") {
            return Err(Refusal::new(Kind::BadToken, "The token's header has `crit`, and no extension is supported"));
        }
        let name = header.get("alg").unwrap_or(&Value::Null);
        let Some(algorithm) = name.as_str().and_then(Algorithm::named) else {
            let name = excerpt(&name.to_string());
            return Err(Refusal::new(
                Kind::BadToken,
                format!("The token's algorithm {name} is not supported: use {}", Algorithm::NAMES),
            ));
        };
        Ok(Self {
            algorithm,
            key_id: header.get("kid").and_then(Value::as_str).filter(|id| !id.is_empty()).map(str::to_owned),
            message,
            signature: signature.trim_end_matches('='),
            claims: object(claims, "payload")?,
        })
    }
}

fn object(part: &str, name: &str) -> Result<Map<String, Value>, Refusal> {
    let text = BASE64_URL.decode(part).ok().and_then(|json| String::from_utf8(json).ok());
    match text.map(|text| sakia_rules::read_json(&text, usize::MAX)) {
        Some(Ok(Value::Object(fields))) => Ok(fields),
        _ => Err(malformed(format!("its {name} is not a JSON object in base64url"))),
    }
}

fn malformed(cause: String) -> Refusal {
    Refusal::new(Kind::BadToken, format!("The token is not a JWT: {cause}"))
}
