//! Keys, as read from JWKs, and the signatures that they check.

use aws_lc_rs::hmac;
use aws_lc_rs::signature::{self, ParsedPublicKey, RsaPublicKeyComponents, VerificationAlgorithm};
use base64::Engine;
use base64::engine::{GeneralPurpose, general_purpose};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Signer;
use super::jwt::Jwt;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
pub enum Algorithm {
    HS256,
    HS384,
    HS512,
    RS256,
    RS384,
    RS512,
    ES256,
    ES384,
    ES512,
    #[serde(alias = "Ed25519")]
    EdDSA,
}

pub struct Key {
    pub id: Option<String>,
    pub signer: Signer,
    /// One for each algorithm that the key allows, so a public key can never pass for a shared secret.
    checks: Vec<(Algorithm, Check)>,
}

enum Check {
    Shared(Box<hmac::Key>),
    Public(ParsedPublicKey),
}

impl Key {
    /// Errors never repeat a member that could be secret.
    pub fn from_jwk(jwk: Jwk) -> Result<Self, String> {
        let mut checks = match jwk.text("kty")? {
            "oct" => shared(&jwk.bytes("k")?),
            "RSA" => rsa(&jwk.bytes("n")?, &jwk.bytes("e")?)?,
            "EC" | "OKP" => vec![curve(jwk)?],
            other => return Err(format!("`kty` is {other:?}; use oct, RSA, EC or OKP")),
        };
        if let Some(name) = jwk.0.get("alg") {
            let algorithm = Algorithm::deserialize(name).map_err(|error| format!("`alg`: {error}"))?;
            checks.retain(|(allowed, _)| *allowed == algorithm);
            if checks.is_empty() {
                return Err(format!("`alg` is {algorithm:?}, which does not go with the key's `kty` or `crv`"));
            }
        }
        let id = jwk.text("kid").ok().filter(|id| !id.is_empty()).map(str::to_owned);
        Ok(Self { id, signer: Signer::Other, checks })
    }

    pub fn supabase(secret: &str) -> Self {
        let mut checks = shared(secret.as_bytes());
        checks.retain(|(algorithm, _)| *algorithm == Algorithm::HS256);
        Self { id: None, signer: Signer::Supabase, checks }
    }

    pub fn is_shared(&self) -> bool {
        matches!(self.checks[..], [(_, Check::Shared(_)), ..])
    }

    pub fn is_named_by(&self, jwt: &Jwt) -> bool {
        self.id.is_some() && self.id == jwt.key_id
    }

    pub fn accepts(&self, algorithm: Algorithm) -> bool {
        self.checks.iter().any(|(allowed, _)| *allowed == algorithm)
    }

    pub fn signed(&self, jwt: &Jwt) -> bool {
        self.checks.iter().filter(|(algorithm, _)| *algorithm == jwt.algorithm).any(|(_, check)| match check {
            Check::Shared(key) => hmac::verify(key, jwt.message.as_bytes(), &jwt.signature).is_ok(),
            Check::Public(key) => key.verify_sig(jwt.message.as_bytes(), &jwt.signature).is_ok(),
        })
    }

    /// Only a shared key can sign.
    pub fn sign(&self, claims: &Value) -> Option<String> {
        let (algorithm, Check::Shared(key)) = self.checks.first()? else { return None };
        let mut header = json!({ "alg": algorithm, "typ": "JWT" });
        if let Some(id) = &self.id {
            header["kid"] = id.as_str().into();
        }
        let encode = |bytes: &[u8]| general_purpose::URL_SAFE_NO_PAD.encode(bytes);
        let message = [&header, claims].map(|part| encode(part.to_string().as_bytes())).join(".");
        Some(format!("{message}.{}", encode(hmac::sign(key, message.as_bytes()).as_ref())))
    }
}

#[derive(Clone, Copy)]
pub struct Jwk<'a>(pub &'a Value);

impl<'a> Jwk<'a> {
    /// Whether a key from a JWKS URI counts. A shared secret that is published is no secret.
    pub fn is_for_verifying(self) -> bool {
        self.0["kty"] != "oct"
            && self.0.get("use").is_none_or(|purpose| purpose == "sig")
            && self.0.get("key_ops").is_none_or(|ops| ops.as_array().is_some_and(|ops| ops.contains(&json!("verify"))))
    }

    fn text(self, name: &str) -> Result<&'a str, String> {
        self.0[name].as_str().ok_or_else(|| format!("`{name}` is missing, or is not text"))
    }

    /// Takes plain base64 too, with or without padding and line breaks, as `openssl rand -base64` prints it.
    fn bytes(self, name: &str) -> Result<Vec<u8>, String> {
        const LENIENT: GeneralPurpose = GeneralPurpose::new(
            &base64::alphabet::URL_SAFE,
            general_purpose::NO_PAD.with_decode_allow_trailing_bits(true),
        );
        let text = self.text(name)?.replace('+', "-").replace('/', "_").replace(['=', ' ', '\r', '\n'], "");
        let bytes = LENIENT.decode(text).ok().filter(|bytes| !bytes.is_empty());
        bytes.ok_or_else(|| format!("`{name}` is empty, or is not base64url"))
    }
}

fn shared(secret: &[u8]) -> Vec<(Algorithm, Check)> {
    [
        (Algorithm::HS256, hmac::HMAC_SHA256),
        (Algorithm::HS384, hmac::HMAC_SHA384),
        (Algorithm::HS512, hmac::HMAC_SHA512),
    ]
    .map(|(algorithm, hash)| (algorithm, Check::Shared(Box::new(hmac::Key::new(hash, secret)))))
    .into()
}

fn rsa(modulus: &[u8], exponent: &[u8]) -> Result<Vec<(Algorithm, Check)>, String> {
    let components = RsaPublicKeyComponents { n: without_leading_zeros(modulus), e: without_leading_zeros(exponent) };
    if !(256..=1024).contains(&components.n.len()) {
        return Err(format!("the RSA key has {} bits; use 2048 to 8192", components.n.len() * 8));
    }
    [
        (Algorithm::RS256, &signature::RSA_PKCS1_2048_8192_SHA256),
        (Algorithm::RS384, &signature::RSA_PKCS1_2048_8192_SHA384),
        (Algorithm::RS512, &signature::RSA_PKCS1_2048_8192_SHA512),
    ]
    .into_iter()
    .map(|(algorithm, scheme)| {
        let key = components.to_parsed_public_key(scheme).map_err(|_| "`n` and `e` are not an RSA key")?;
        Ok((algorithm, Check::Public(key)))
    })
    .collect()
}

fn curve(jwk: Jwk) -> Result<(Algorithm, Check), String> {
    // Some libraries drop a coordinate's leading zeros, and others add one as a sign.
    let coordinate = |name: &str, width: usize| {
        let bytes = jwk.bytes(name)?;
        let digits = without_leading_zeros(&bytes);
        Ok::<_, String>([&vec![0; width.saturating_sub(digits.len())], digits].concat())
    };
    let point = |width: usize| Ok::<_, String>([vec![4], coordinate("x", width)?, coordinate("y", width)?].concat());
    let (algorithm, scheme, bytes): (_, &'static dyn VerificationAlgorithm, _) = match jwk.text("crv")? {
        "P-256" => (Algorithm::ES256, &signature::ECDSA_P256_SHA256_FIXED, point(32)?),
        "P-384" => (Algorithm::ES384, &signature::ECDSA_P384_SHA384_FIXED, point(48)?),
        "P-521" => (Algorithm::ES512, &signature::ECDSA_P521_SHA512_FIXED, point(66)?),
        "Ed25519" => (Algorithm::EdDSA, &signature::ED25519, jwk.bytes("x")?),
        other => return Err(format!("the curve {other:?} is not supported; use P-256, P-384, P-521 or Ed25519")),
    };
    let key = ParsedPublicKey::new(scheme, bytes).map_err(|_| "the key is not a point on its curve")?;
    Ok((algorithm, Check::Public(key)))
}

fn without_leading_zeros(number: &[u8]) -> &[u8] {
    &number[number.iter().take_while(|byte| **byte == 0).count()..]
}
