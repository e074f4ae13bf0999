//! Resolves a name, leaves out the rejected addresses, and connects to one of the others.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use ipnet::IpNet;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpStream, lookup_host};
use tokio::time::timeout;

/// An address that does not answer keeps the next one waiting for this long.
const ADDRESS_TIMEOUT: Duration = Duration::from_secs(3);
/// Load balancers and NAT gateways forget a connection that has been silent for a few minutes.
const KEEPALIVE: Duration = Duration::from_secs(60);

#[derive(Debug, thiserror::Error)]
pub enum DialError {
    #[error("cannot resolve {0}: {1}")]
    Unresolved(String, io::Error),
    /// Every address of the host is rejected, and this is the first.
    #[error("{0} has the address {1}, which reject_ip_ranges forbids")]
    Rejected(String, IpAddr),
    #[error(transparent)]
    Unreachable(#[from] io::Error),
}

/// An IPv4 address counts as itself also when it is written as IPv6.
pub(crate) fn is_rejected(address: IpAddr, rejected: &[IpNet]) -> bool {
    rejected.iter().any(|range| range.contains(&address.to_canonical()))
}

/// Gives the addresses of `host` that lie in none of the ranges, of which there is at least one.
pub async fn resolve(host: &str, port: u16, rejected: &[IpNet]) -> Result<Vec<SocketAddr>, DialError> {
    let found = lookup_host((host, port)).await.map_err(|error| DialError::Unresolved(host.into(), error))?;
    allowed(host, found, rejected)
}

fn allowed(
    host: &str,
    found: impl Iterator<Item = SocketAddr>,
    rejected: &[IpNet],
) -> Result<Vec<SocketAddr>, DialError> {
    let (refused, allowed): (Vec<_>, Vec<_>) = found.partition(|address| is_rejected(address.ip(), rejected));
    match (&allowed[..], refused.first()) {
        ([], Some(first)) => Err(DialError::Rejected(host.into(), first.ip().to_canonical())),
        ([], None) => Err(DialError::Unresolved(host.into(), io::ErrorKind::AddrNotAvailable.into())),
        _ => Ok(allowed),
    }
}

/// Tries the allowed addresses in turn. The caller sets the deadline for the last.
pub async fn connect(host: &str, port: u16, rejected: &[IpNet]) -> Result<TcpStream, DialError> {
    let stream = connect_to_any(&resolve(host, port, rejected).await?).await?;
    stream.set_nodelay(true)?;
    SockRef::from(&stream).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE))?;
    Ok(stream)
}

async fn connect_to_any(addresses: &[SocketAddr]) -> io::Result<TcpStream> {
    let (last, others) = addresses.split_last().ok_or(io::ErrorKind::AddrNotAvailable)?;
    for address in others {
        if let Ok(Ok(stream)) = timeout(ADDRESS_TIMEOUT, TcpStream::connect(address)).await {
            return Ok(stream);
        }
    }
    TcpStream::connect(last).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_addresses_outside_the_ranges_are_left_however_they_are_written() {
        let left = |found: &[&str]| {
            let found = found.iter().map(|address| address.parse().unwrap());
            allowed("db", found, &["127.0.0.2/32".parse().unwrap()]).map_err(|error| error.to_string())
        };
        assert_eq!(left(&["127.0.0.2:1", "127.0.0.1:1"]), Ok(vec!["127.0.0.1:1".parse().unwrap()]));
        let refusal = "db has the address 127.0.0.2, which reject_ip_ranges forbids";
        assert_eq!(left(&["[::ffff:127.0.0.2]:1"]), Err(refusal.into()));
        assert!(left(&[]).unwrap_err().starts_with("cannot resolve db"));
    }
}
