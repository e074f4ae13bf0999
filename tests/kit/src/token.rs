use std::time::{SystemTime, UNIX_EPOCH};

use aws_lc_rs::hmac;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde_json::{Value, json};

pub const AUDIENCE: &str = "tests";
pub const ADMIN_TOKEN: &str = "admin-token-of-the-tests";
const SECRET: &[u8] = b"the key that signs the tokens of the tests";

/// The JWK that an `App` puts in its config.
pub fn shared_key() -> Value {
    json!({ "kty": "oct", "alg": "HS256", "kid": "shared", "k": URL_SAFE_NO_PAD.encode(SECRET) })
}

/// Claims that are good for an hour.
pub fn claims(user: &str) -> Value {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs();
    json!({ "sub": user, "aud": AUDIENCE, "iat": now, "exp": now + 3600 })
}

/// A JWT with any header and claims. `signer` turns the signed text into the signature.
pub fn sign(header: &Value, claims: &Value, signer: impl FnOnce(&[u8]) -> Vec<u8>) -> String {
    let text = [header, claims].map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    format!("{text}.{}", URL_SAFE_NO_PAD.encode(signer(text.as_bytes())))
}

pub fn token(user: &str) -> String {
    token_with(user, &Value::Null)
}

/// A token with more or other claims. A null takes a claim out.
pub fn token_with(user: &str, changes: &Value) -> String {
    let mut claims = claims(user);
    crate::fixtures::merge(&mut claims, changes);
    let key = hmac::Key::new(hmac::HMAC_SHA256, SECRET);
    sign(&json!({ "alg": "HS256", "kid": "shared" }), &claims, |text| hmac::sign(&key, text).as_ref().to_vec())
}
