//! Holds every connection to MongoDB to `reject_ip_ranges`.
//!
//! The driver dials whatever members a server names, and resolves their names itself. Its one hook is a SOCKS proxy,
//! so this is one, on loopback and with a password that only this process knows. It runs only if there are ranges.
//! `fast_socks5` speaks the protocol, but cannot be told how to dial, so the dialling and its reply are done here.

use std::{io, net::Ipv4Addr, sync::Arc, time::Duration};

use fast_socks5::{
    consts::{SOCKS5_REPLY_CONNECTION_NOT_ALLOWED, SOCKS5_REPLY_HOST_UNREACHABLE, SOCKS5_REPLY_SUCCEEDED},
    server::{Config, SimpleUserPassword, Socks5Socket},
    util::target_addr::TargetAddr,
};
use ipnet::IpNet;
use mongodb::options::Socks5Proxy;
use sakia_net::DialError;
use tokio::{
    io::{AsyncWriteExt, copy_bidirectional_with_sizes},
    net::{TcpListener, TcpStream},
    sync::Mutex,
    time::timeout,
};

const USERNAME: &str = "sakia";
/// The greeting and the dialling each get this long.
const DEADLINE: Duration = Duration::from_secs(10);
const BUFFER_BYTES: usize = 64 << 10;

pub(crate) struct Firewall {
    ranges: Vec<IpNet>,
    socks: Arc<Config<SimpleUserPassword>>,
    /// What has been logged. The driver tries a member again for as long as it is listed.
    reported: Mutex<Vec<String>>,
}

impl Firewall {
    /// It runs until the process ends, since a client may outlive its settings.
    pub async fn start(ranges: &[IpNet]) -> io::Result<Socks5Proxy> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let password = hex::encode(rand::random::<[u8; 16]>());
        let proxy = Socks5Proxy::builder()
            .host(Ipv4Addr::LOCALHOST.to_string())
            .port(listener.local_addr()?.port())
            .authentication((USERNAME.to_owned(), password.clone()))
            .build();
        let mut socks =
            <Config>::default().with_authentication(SimpleUserPassword { username: USERNAME.into(), password });
        // The library only reads the request. The address that is checked must be the one that is dialled.
        socks.set_dns_resolve(false).set_execute_command(false);
        let firewall = Arc::new(Self { ranges: ranges.to_vec(), socks: Arc::new(socks), reported: Mutex::default() });
        tokio::spawn(async move {
            loop {
                match listener.accept().await {
                    Ok((driver, _)) => drop(tokio::spawn(firewall.clone().carry(driver))),
                    // Out of descriptors, most likely.
                    Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
                }
            }
        });
        Ok(proxy)
    }

    async fn carry(self: Arc<Self>, mut driver: TcpStream) -> io::Result<()> {
        driver.set_nodelay(true)?;
        let greeting = Socks5Socket::new(&mut driver, self.socks.clone()).upgrade_to_socks5();
        let target = timeout(DEADLINE, greeting).await?.map_err(io::Error::other)?.target_addr().cloned();
        let (host, port) = match target.ok_or(io::ErrorKind::InvalidData)? {
            TargetAddr::Ip(address) => (address.ip().to_string(), address.port()),
            TargetAddr::Domain(host, port) => (host, port),
        };
        let mut server = match timeout(DEADLINE, sakia_net::connect(&host, port, &self.ranges)).await {
            Ok(Ok(server)) => server,
            Ok(Err(rejected @ DialError::Rejected(..))) => {
                self.report(rejected.to_string()).await;
                return reply(&mut driver, SOCKS5_REPLY_CONNECTION_NOT_ALLOWED).await;
            }
            Ok(Err(_)) | Err(_) => return reply(&mut driver, SOCKS5_REPLY_HOST_UNREACHABLE).await,
        };
        reply(&mut driver, SOCKS5_REPLY_SUCCEEDED).await?;
        copy_bidirectional_with_sizes(&mut driver, &mut server, BUFFER_BYTES, BUFFER_BYTES).await.map(drop)
    }

    async fn report(&self, cause: String) {
        /// As many as a replica set has members.
        const REPORTED_MAX: usize = 50;
        let mut reported = self.reported.lock().await;
        if !reported.contains(&cause) && reported.len() < REPORTED_MAX {
            tracing::warn!("not connecting to a member of MongoDB: {cause}");
            reported.push(cause);
        }
    }
}

/// After the code comes the proxy's own address, which the driver does not use: here 0.0.0.0, port 0.
async fn reply(driver: &mut TcpStream, code: u8) -> io::Result<()> {
    driver.write_all(&[5, code, 0, 1, 0, 0, 0, 0, 0, 0]).await
}
