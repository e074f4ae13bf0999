//! `uploads.hook`: the team's own code, which write rules can ask.

use anyhow::Result;
use ipnet::IpNet;
use sakia_uploads::HookSettings;
use url::Url;

use super::ip_ranges::ip_ranges;
use super::section::Section;

/// Unless the section has ranges of its own, it rejects those that are rejected `elsewhere` in the config.
pub fn read(section: &Section, elsewhere: Vec<IpNet>) -> Result<Option<HookSettings>> {
    let rejected = if section.has("reject_ip_ranges") { ip_ranges(section, "reject_ip_ranges")? } else { elsewhere };
    let cure = "give `whsec_` and the output of `openssl rand -base64 32`";
    let (url, secret) = match (section.word("url")?, section.word("secret")?) {
        (None, None) => return Ok(None),
        (None, Some(_)) => return Err(section.error("url", "is missing: give it together with `secret`")),
        (Some(_), None) => return Err(section.error("secret", format!("is missing: {cure}"))),
        (Some(url), Some(secret)) => (url, secret),
    };
    let url = Url::parse(&url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.ok_or_else(|| section.error("url", "must be an http or https URL"))?;
    let settings = HookSettings::new(url, &secret, rejected);
    settings.map(Some).ok_or_else(|| section.error("secret", format!("is not base64: {cure}")))
}
