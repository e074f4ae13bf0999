//! Chooses a stream's format and compression from the request's headers.

use axum::http::{HeaderMap, HeaderName, header};
use sakia_sync::compress::Encoding;

pub const BSON: &str = "application/vnd.powersync.bson-stream";
pub const NDJSON: &str = "application/x-ndjson";

pub fn prefers_bson(headers: &HeaderMap) -> bool {
    let offers = [(&[NDJSON, "application/*", "*/*"][..], false), (&[BSON], true)];
    best(headers, header::ACCEPT, &offers).unwrap_or(false)
}

pub fn encoding(headers: &HeaderMap) -> Option<Encoding> {
    // On a tie a listed `identity` wins, then zstd, whatever the client's order.
    let offers =
        [(&["identity"][..], None), (&["zstd", "*"], Some(Encoding::Zstd)), (&["gzip", "*"], Some(Encoding::Gzip))];
    let weighted = offers.map(|(names, encoding)| (rank(headers, &header::ACCEPT_ENCODING, names), encoding));
    let accepted = weighted.into_iter().rev().filter_map(|(rank, encoding)| Some((rank?.weight, encoding)));
    accepted.max_by_key(|(weight, _)| *weight)?.1
}

/// The offer with the highest weight; on a tie, the one that the client lists first.
fn best<T: Copy>(headers: &HeaderMap, header: HeaderName, offers: &[(&[&str], T)]) -> Option<T> {
    let accepted = offers.iter().filter_map(|(names, offer)| Some((rank(headers, &header, names)?, *offer)));
    accepted.max_by_key(|(rank, _)| (rank.weight, usize::MAX - rank.position)).map(|(_, offer)| offer)
}

struct Rank {
    /// `q`, in thousandths.
    weight: u16,
    position: usize,
}

/// How the header ranks an offer that goes by `names`, the most exact first. `None` if it is not accepted.
fn rank(headers: &HeaderMap, header: &HeaderName, names: &[&str]) -> Option<Rank> {
    let find = |name: &&str| {
        list(headers, header).enumerate().find_map(|(position, entry)| {
            let mut parts = entry.split(';').map(str::trim);
            parts.next().filter(|listed| listed.eq_ignore_ascii_case(name))?;
            let weight = parts.find_map(|part| part.strip_prefix(['q', 'Q'])?.strip_prefix('=')?.parse::<f32>().ok());
            Some(Rank { weight: (weight.unwrap_or(1.0) * 1000.0) as u16, position })
        })
    };
    names.iter().find_map(find).filter(|rank| rank.weight > 0)
}

/// The entries of a header that holds a list.
pub fn list<'a>(headers: &'a HeaderMap, header: &HeaderName) -> impl Iterator<Item = &'a str> + use<'a> {
    let values = headers.get_all(header).into_iter().filter_map(|value| value.to_str().ok());
    values.flat_map(|value| value.split(',')).map(str::trim)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn headers(name: HeaderName, value: &str) -> HeaderMap {
        HeaderMap::from_iter([(name, value.parse().unwrap())])
    }

    #[test]
    fn bson_must_rank_first() {
        for (accept, expected) in [
            (format!("{BSON};q=0.9,{NDJSON};q=0.8"), true),
            (format!("{BSON}, {NDJSON}"), true),
            (format!("text/html, {BSON}; q=0.1"), true),
            (format!("{NDJSON}, {BSON}"), false),
            (format!("{BSON};q=0.5, */*"), false),
            (format!("{BSON};q=0"), false),
            ("*/*".into(), false),
        ] {
            assert_eq!(prefers_bson(&headers(header::ACCEPT, &accept)), expected, "{accept}");
        }
    }

    #[test]
    fn the_highest_weight_picks_the_encoding() {
        for (accept, expected) in [
            ("gzip, deflate, br, zstd", Some(Encoding::Zstd)),
            ("*", Some(Encoding::Zstd)),
            ("zstd;q=0, *", Some(Encoding::Gzip)),
            ("zstd;q=0.5, GZIP", Some(Encoding::Gzip)),
            ("identity;q=0.5, gzip", Some(Encoding::Gzip)),
            ("identity, gzip", None),
            ("br", None),
            ("", None),
        ] {
            assert_eq!(encoding(&headers(header::ACCEPT_ENCODING, accept)), expected, "{accept}");
        }
    }
}
