//! The signature algorithms that tokens may use.

use std::fmt;

use jsonwebtoken::Algorithm::{ES256, ES384, EdDSA, HS256, HS384, HS512, PS256, PS384, PS512, RS256, RS384, RS512};

#[derive(Clone, Copy, PartialEq)]
pub enum Algorithm {
    Library(jsonwebtoken::Algorithm),
    /// `jsonwebtoken` has no ES512, which issuers use, and cannot even read a header that names it. So that
    /// signature is checked by hand, and `jwt.rs` takes tokens apart.
    Es512,
}

impl Algorithm {
    pub const NAMES: &str =
        "HS256, HS384, HS512, RS256, RS384, RS512, PS256, PS384, PS512, ES256, ES384, ES512 or EdDSA";

    pub fn named(name: &str) -> Option<Self> {
        match name {
            "ES512" => Some(Self::Es512),
            "Ed25519" => Some(Self::Library(EdDSA)),
            _ => {
                let supported = [HS256, HS384, HS512, RS256, RS384, RS512, PS256, PS384, PS512, ES256, ES384, EdDSA];
                name.parse().ok().filter(|algorithm| supported.contains(algorithm)).map(Self::Library)
            }
        }
    }
}

impl fmt::Display for Algorithm {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Library(algorithm) => write!(formatter, "{algorithm:?}"),
            Self::Es512 => formatter.write_str("ES512"),
        }
    }
}
