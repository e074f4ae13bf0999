//! Lists of addresses that must not be dialled.

use std::net::IpAddr;

use anyhow::Result;
use ipnet::IpNet;

use super::section::Section;

/// Everything but public unicast, from IANA's registries of special addresses. For IPv6: all outside 2000::/3,
/// then the special blocks inside it.
const LOCAL_RANGES: &str = "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24 \
    192.0.2.0/24 192.88.99.0/24 192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 224.0.0.0/3 \
    ::/3 4000::/2 8000::/1 2001::/23 2001:db8::/32 2002::/16 3fff::/20";

pub fn ip_ranges(section: &Section, key: &'static str) -> Result<Vec<IpNet>> {
    let mut ranges = Vec::new();
    for word in section.words(key)? {
        if word == "local" {
            ranges.extend(local_ranges());
            continue;
        }
        let range = word.parse().or_else(|_| word.parse::<IpAddr>().map(IpNet::from));
        ranges.push(
            range.map_err(|_| section.error(key, format!("has `{word}`: write a range as 10.0.0.0/8, or `local`")))?,
        );
    }
    Ok(ranges)
}

pub fn local_ranges() -> impl Iterator<Item = IpNet> {
    LOCAL_RANGES.split_whitespace().map(|range| range.parse().expect("the list is well formed"))
}
