//! The section `client_auth`.

use anyhow::Result;
use ipnet::{IpNet, Ipv6Net};
use url::Url;

use super::ip_ranges::{ip_ranges, local_ranges};
use super::section::Section;
use super::tree::Node;

/// What Microsoft Entra writes in place of the tenant, in the issuer of a key that serves them all.
pub const ANY_TENANT: &str = "{tenantid}";

#[derive(Clone, Default)]
pub struct ClientAuth {
    pub audience: Vec<String>,
    /// Empty if any issuer will do.
    pub issuers: Vec<String>,
    /// Each is http or https.
    pub jwks_uris: Vec<Url>,
    /// JWKs, each an object whose scalars are all strings.
    pub keys: Vec<serde_json::Value>,
    /// With `local` and `block_local_jwks` spelled out. Test addresses in their canonical form.
    pub reject_ip_ranges: Vec<IpNet>,
    /// Present only if `supabase` is on.
    pub supabase_secret: Option<String>,
}

impl ClientAuth {
    pub(super) fn read(section: &Section) -> Result<Self> {
        let uris = section.words("jwks_uri")?;
        let uris = uris.iter().map(|uri| Url::parse(uri).ok().filter(|url| matches!(url.scheme(), "http" | "https")));
        let jwks_uris =
            uris.collect::<Option<_>>().ok_or_else(|| section.error("jwks_uri", "must be an http or https URL"))?;
        let mut reject_ip_ranges = ip_ranges(section, "jwks_reject_ip_ranges")?;
        if section.flag("block_local_jwks")? == Some(true) {
            reject_ip_ranges.extend(local_ranges().chain([Ipv6Net::default().into()]));
        }
        let uses_supabase = section.flag("supabase")? == Some(true);
        let secret = section.text("supabase_jwt_secret")?;
        if secret.is_some() && !uses_supabase {
            section.warn("supabase_jwt_secret", "has no effect without `supabase: true`");
        }
        Ok(Self {
            audience: section.words("audience")?,
            issuers: issuers(section)?,
            jwks_uris,
            keys: section.section("jwks")?.maps("keys")?.iter().map(Node::to_json).collect(),
            reject_ip_ranges,
            supabase_secret: secret.filter(|_| uses_supabase),
        })
    }

    /// Why no token can pass, if that is so.
    pub fn fault(&self) -> Option<&'static str> {
        if self.supabase_secret.is_some() {
            None
        } else if self.keys.is_empty() && self.jwks_uris.is_empty() {
            Some(
                "client_auth has no key, so every client is refused: set client_auth.jwks_uri or client_auth.jwks.keys",
            )
        } else if self.audience.is_empty() {
            Some("client_auth.audience is empty, so every client is refused: list the `aud` of your tokens there")
        } else {
            None
        }
    }
}

/// A value that would let every issuer or tenant in is an error, since whoever wrote the key meant to keep some out.
fn issuers(section: &Section) -> Result<Vec<String>> {
    section.refuse_misspelt("issuer")?;
    let issuers = section.words("issuer")?;
    if issuers.is_empty() && section.has("issuer") {
        return Err(section.error("issuer", "is empty: give the `iss` of your tokens, or remove the key to accept any"));
    }
    if issuers.iter().any(|issuer| issuer.contains(ANY_TENANT)) {
        let cure = "put your tenant's id in its place, or remove the key to accept every tenant";
        return Err(section.error("issuer", format!("holds {ANY_TENANT}: {cure}")));
    }
    Ok(issuers)
}
