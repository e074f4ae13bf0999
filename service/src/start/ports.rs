//! The ports that a process opens.

use std::net::SocketAddr;

use anyhow::Result;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::TcpListener;

use super::role::Role;
use crate::config::Config;
use crate::http;

pub struct Ports {
    /// This port serves clients and operators or, in a process that only replicates, just the probes.
    pub main: Option<TcpListener>,
    pub metrics: Option<TcpListener>,
}

impl Ports {
    pub fn open(config: &Config, role: Role) -> Result<Self> {
        raise_descriptor_limit();
        let main = (role.serves() || config.probes.http).then(|| listen(config, "port", config.port)).transpose()?;
        let metrics =
            config.prometheus_port.map(|port| listen(config, "telemetry.prometheus_port", port)).transpose()?;
        Ok(Self { main, metrics })
    }
}

fn listen(config: &Config, key: &str, port: u16) -> Result<TcpListener> {
    http::bind(config.host, port).map_err(|error| {
        let address = SocketAddr::new(config.host, port);
        anyhow::anyhow!("cannot listen on {address}: {error}. Stop what holds it, or change `{key}` or `host`")
    })
}

/// Each client takes a descriptor, and the usual soft limit is 1,024.
fn raise_descriptor_limit() {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    // macOS claims to have no hard limit, yet refuses more than the last of these.
    for wanted in maximum.into_iter().chain([1 << 20, 10_240]) {
        let is_enough = current.is_none_or(|current| current >= wanted);
        if is_enough || setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum }).is_ok() {
            return;
        }
    }
}
