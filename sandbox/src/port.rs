//! Ports that two sandboxes never share.

use std::hash::{BuildHasher, RandomState};
use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::ops::Range;

use anyhow::{Context, Result};

/// Below the range that outgoing connections draw from, so the port is still free when a stopped server comes back.
const NUMBERS: Range<u16> = 12_000..27_000;

/// A free TCP port on loopback that no other sandbox takes while this value lives.
pub struct Port {
    number: u16,
    /// Holding the UDP port of the same number is a lock between processes that leaves no file behind.
    _lock: UdpSocket,
}

impl Port {
    pub fn reserve() -> Result<Self> {
        let first = RandomState::new().hash_one(()) as usize % NUMBERS.len();
        (NUMBERS.cycle().skip(first).take(NUMBERS.len()))
            .find_map(Self::if_free)
            .with_context(|| format!("no port in {NUMBERS:?} can be opened on 127.0.0.1"))
    }

    pub fn if_free(number: u16) -> Option<Self> {
        let lock = UdpSocket::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
        Some(Self { number: listener.local_addr().ok()?.port(), _lock: lock })
    }

    pub fn number(&self) -> u16 {
        self.number
    }
}
