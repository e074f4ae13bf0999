//! Keys, as read from JWKs, and the signatures that they check.

use aws_lc_rs::signature::{self, ParsedPublicKey, RsaPublicKeyComponents, VerificationAlgorithm};
use base64::Engine;
use base64::engine::{GeneralPurpose, general_purpose};
use jsonwebtoken::Algorithm::{ES256, ES384, EdDSA, HS256, HS384, HS512, PS256, PS384, PS512, RS256, RS384, RS512};
use jsonwebtoken::{AlgorithmFamily, DecodingKey, EncodingKey, Header};
use serde_json::{Value, json};

use super::algorithm::Algorithm;
use super::issuer::is_from;
use super::jwt::Jwt;
use super::token::Terms;
use crate::config::ClientAuth;

pub struct Key {
    id: Option<String>,
    /// The only issuer that it signs for, if its JWK names one.
    issuer: Option<String>,
    is_supabase_secret: bool,
    /// Never empty, and all of one family, so a public key can never pass for a shared secret.
    algorithms: Vec<Algorithm>,
    material: Material,
}

enum Material {
    Library(DecodingKey),
    P521(ParsedPublicKey),
}

impl Key {
    /// The keys that the config itself holds.
    pub fn configured(settings: &ClientAuth) -> Result<Vec<Self>, String> {
        let mut keys = Vec::new();
        for (index, jwk) in settings.keys.iter().enumerate() {
            keys.push(Self::from_jwk(Jwk(jwk)).map_err(|error| format!("client_auth.jwks.keys[{index}]: {error}"))?);
        }
        if let Some(secret) = settings.supabase_secret.as_deref().filter(|secret| !secret.is_empty()) {
            keys.push(Self { is_supabase_secret: true, ..Self::shared(secret.as_bytes(), &[HS256])? });
        }
        Ok(keys)
    }

    /// Errors never repeat a member that could be secret.
    pub fn from_jwk(jwk: Jwk) -> Result<Self, String> {
        let mut key = match jwk.text("kty")? {
            "oct" => Self::shared(&jwk.bytes("k")?, &[HS256, HS384, HS512])?,
            "RSA" => Self::rsa(&jwk.bytes("n")?, &jwk.bytes("e")?)?,
            "EC" | "OKP" => Self::curve(jwk)?,
            other => return Err(format!("`kty` is {other:?}; use oct, RSA, EC or OKP")),
        };
        if let Some(name) = jwk.0.get("alg") {
            let Some(algorithm) = name.as_str().and_then(Algorithm::named).filter(|named| key.accepts(*named)) else {
                return Err(format!("`alg` is {name}, but a key of this `kty` and `crv` allows {}", key.allowed()));
            };
            key.algorithms = vec![algorithm];
        }
        key.id = jwk.text("kid").ok().filter(|id| !id.is_empty()).map(str::to_owned);
        if !jwk.0["issuer"].is_null() {
            key.issuer = Some(jwk.text("issuer")?.to_owned()).filter(|issuer| !issuer.is_empty());
        }
        Ok(key)
    }

    fn new(key: DecodingKey, algorithms: &[jsonwebtoken::Algorithm]) -> Self {
        let algorithms = algorithms.iter().copied().map(Algorithm::Library).collect();
        Self::of(Material::Library(key), algorithms)
    }

    fn of(material: Material, algorithms: Vec<Algorithm>) -> Self {
        Self { id: None, issuer: None, is_supabase_secret: false, algorithms, material }
    }

    fn shared(secret: &[u8], algorithms: &[jsonwebtoken::Algorithm]) -> Result<Self, String> {
        Ok(Self::new(DecodingKey::from_secret(secret).map_err(|_| "the secret is empty")?, algorithms))
    }

    // The library takes any bytes for a public key, and would refuse every token of a mistyped one without a word.
    // So `rsa` and `curve` parse theirs first.
    fn rsa(modulus: &[u8], exponent: &[u8]) -> Result<Self, String> {
        let parts = RsaPublicKeyComponents { n: without_leading_zeros(modulus), e: without_leading_zeros(exponent) };
        if !(256..=1024).contains(&parts.n.len()) {
            return Err(format!("the RSA key has {} bits; use 2048 to 8192", parts.n.len() * 8));
        }
        let parsed = parts.to_parsed_public_key(&signature::RSA_PKCS1_2048_8192_SHA256);
        parsed.map_err(|_| "`n` and `e` are not an RSA key")?;
        Ok(Self::new(
            DecodingKey::from_rsa_raw_components(parts.n, parts.e),
            &[RS256, RS384, RS512, PS256, PS384, PS512],
        ))
    }

    fn curve(jwk: Jwk) -> Result<Self, String> {
        let parse = |scheme: &'static dyn VerificationAlgorithm, point: Vec<u8>| {
            ParsedPublicKey::new(scheme, point).map_err(|_| "the key is not a point on its curve")
        };
        match jwk.text("crv")? {
            "P-256" => {
                let point = parse(&signature::ECDSA_P256_SHA256_FIXED, jwk.point(32)?)?;
                Ok(Self::new(DecodingKey::from_ec_der(point.as_ref()), &[ES256]))
            }
            "P-384" => {
                let point = parse(&signature::ECDSA_P384_SHA384_FIXED, jwk.point(48)?)?;
                Ok(Self::new(DecodingKey::from_ec_der(point.as_ref()), &[ES384]))
            }
            "P-521" => {
                let material = Material::P521(parse(&signature::ECDSA_P521_SHA512_FIXED, jwk.point(66)?)?);
                Ok(Self::of(material, vec![Algorithm::Es512]))
            }
            "Ed25519" => {
                let point = parse(&signature::ED25519, jwk.bytes("x")?)?;
                Ok(Self::new(DecodingKey::from_ed_der(point.as_ref()), &[EdDSA]))
            }
            other => Err(format!("the curve {other:?} is not supported; use P-256, P-384, P-521 or Ed25519")),
        }
    }

    pub fn id(&self) -> Option<&str> {
        self.id.as_deref()
    }

    pub fn issuer(&self) -> Option<&str> {
        self.issuer.as_deref()
    }

    pub fn signs_for_issuer_of(&self, jwt: &Jwt) -> bool {
        self.issuer().is_none_or(|issuer| is_from(issuer, &jwt.claims))
    }

    /// `configured` is what the config asks of every token.
    pub fn terms(&self, configured: &Terms) -> Terms {
        if self.is_supabase_secret { configured.for_supabase() } else { configured.clone() }
    }

    pub fn is_named_by(&self, jwt: &Jwt) -> bool {
        self.id.is_some() && self.id == jwt.key_id
    }

    pub fn accepts(&self, algorithm: Algorithm) -> bool {
        self.algorithms.contains(&algorithm)
    }

    /// Its algorithms, for messages.
    pub fn allowed(&self) -> String {
        self.algorithms.iter().map(Algorithm::to_string).collect::<Vec<_>>().join(", ")
    }

    pub fn signed(&self, jwt: &Jwt) -> bool {
        let message = jwt.message.as_bytes();
        match (&self.material, jwt.algorithm) {
            _ if !self.accepts(jwt.algorithm) => false,
            (Material::Library(key), Algorithm::Library(algorithm)) => {
                jsonwebtoken::crypto::verify(jwt.signature, message, key, algorithm).unwrap_or(false)
            }
            (Material::P521(key), Algorithm::Es512) => {
                let signature = general_purpose::URL_SAFE_NO_PAD.decode(jwt.signature);
                signature.is_ok_and(|signature| key.verify_sig(message, &signature).is_ok())
            }
            _ => false,
        }
    }

    pub fn is_shared(&self) -> bool {
        self.secret().is_some()
    }

    pub fn secret(&self) -> Option<&[u8]> {
        match &self.material {
            Material::Library(key) if key.family() == AlgorithmFamily::Hmac => key.try_get_as_bytes().ok(),
            _ => None,
        }
    }

    /// Only a shared key can sign.
    pub fn sign(&self, claims: &Value) -> Option<String> {
        let Algorithm::Library(algorithm) = *self.algorithms.first()? else { return None };
        let mut header = Header::new(algorithm);
        header.kid.clone_from(&self.id);
        jsonwebtoken::encode(&header, claims, &EncodingKey::from_secret(self.secret()?).ok()?).ok()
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

    /// The uncompressed form of a point whose coordinates have `width` bytes.
    fn point(self, width: usize) -> Result<Vec<u8>, String> {
        let mut point = vec![4];
        for name in ["x", "y"] {
            // Some libraries drop a coordinate's leading zeros, and others add one as a sign.
            let bytes = self.bytes(name)?;
            let digits = without_leading_zeros(&bytes);
            point.extend(std::iter::repeat_n(0, width.saturating_sub(digits.len())));
            point.extend(digits);
        }
        Ok(point)
    }
}

fn without_leading_zeros(number: &[u8]) -> &[u8] {
    &number[number.iter().take_while(|byte| **byte == 0).count()..]
}
