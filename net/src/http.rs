//! An HTTP client that reaches allowed addresses only, also when it is redirected.

use std::sync::Arc;

use ipnet::IpNet;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::redirect::Policy;
use url::{Host, Url};

use crate::dial::{DialError, is_rejected, resolve};

const REDIRECTS_MAX: usize = 5;
/// It names no address, since the cause of a failed request may be passed on to a device.
const REJECTED: &str = "its address is in one of the rejected IP ranges";

/// The caller must pass each URL through [`check_url`] before it makes a request.
pub fn client(rejected: &[IpNet]) -> reqwest::ClientBuilder {
    let ranges: Arc<[IpNet]> = rejected.into();
    let resolver = Resolver(ranges.clone());
    let redirects = Policy::custom(move |attempt| match check_url(attempt.url(), &ranges) {
        Err(cause) => attempt.error(cause),
        Ok(()) if attempt.previous().len() > REDIRECTS_MAX => attempt.error("too many redirects"),
        Ok(()) if attempt.url().scheme() == "http" && attempt.previous().iter().any(|url| url.scheme() == "https") => {
            attempt.error("it redirects from https to http")
        }
        Ok(()) => attempt.follow(),
    });
    reqwest::Client::builder()
        .user_agent(concat!("sakia/", env!("CARGO_PKG_VERSION")))
        // A proxy would resolve names itself, out of sight of the ranges.
        .no_proxy()
        .dns_resolver(resolver)
        .redirect(redirects)
        .referer(false)
}

/// Checks an address that is written in a URL, since such a host never reaches the client's resolver.
pub fn check_url(url: &Url, rejected: &[IpNet]) -> Result<(), &'static str> {
    match url.host() {
        Some(Host::Ipv4(address)) if is_rejected(address.into(), rejected) => Err(REJECTED),
        Some(Host::Ipv6(address)) if is_rejected(address.into(), rejected) => Err(REJECTED),
        _ => Ok(()),
    }
}

struct Resolver(Arc<[IpNet]>);

impl Resolve for Resolver {
    fn resolve(&self, name: Name) -> Resolving {
        let rejected = self.0.clone();
        Box::pin(async move {
            match resolve(name.as_str(), 0, &rejected).await {
                Ok(allowed) => Ok(Box::new(allowed.into_iter()) as Addrs),
                Err(DialError::Rejected(..)) => Err(REJECTED.into()),
                Err(DialError::Unresolved(_, cause) | DialError::Unreachable(cause)) => Err(cause.into()),
            }
        })
    }
}
