//! The way to a Postgres that needs TLS or a check of its address.
//!
//! sqlx cannot be handed a socket, and its own TLS does not keep what the manual promises (see `tls.rs`). It also
//! resolves names out of sight of `reject_ip_ranges`. So it connects to a Unix socket of this process, and each
//! connection is carried on from here. The bytes are only copied, and without TLS or ranges there is no tunnel.

use std::{
    io::{self, ErrorKind},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use sakia_net::DialError;
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader},
    net::{TcpStream, UnixListener, UnixStream},
    task::JoinHandle,
};

use super::{
    settings::{Settings, SslMode},
    tls::{HANDSHAKE_CURE, Tls},
};
use crate::error::TUNNEL_ROUTINE;

/// Postgres accepts no longer start-up message.
const STARTUP_BYTES_MAX: u32 = 10_000;

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// Dropping the tunnel refuses new connections, and leaves the open ones alone.
pub(super) struct Tunnel {
    folder: PathBuf,
    listener: JoinHandle<()>,
    _on_disk: Option<TempDir>,
}

impl Tunnel {
    pub fn is_needed(settings: &Settings) -> bool {
        !settings.is_unix_socket() && (settings.ssl_mode != SslMode::Disable || !settings.reject_ip_ranges.is_empty())
    }

    pub fn open(settings: &Settings) -> Result<Self, String> {
        let tls = (settings.ssl_mode != SslMode::Disable).then(|| Tls::new(settings)).transpose()?;
        let route = Route { settings: settings.clone(), tls };
        Self::listen(route).map_err(|error| format!("cannot open a Unix socket for connections to Postgres: {error}"))
    }

    fn listen(route: Route) -> io::Result<Self> {
        // Linux has sockets without files, which a container with a read-only disk needs.
        let on_disk = if cfg!(target_os = "linux") { None } else { Some(tempfile::tempdir_in("/tmp")?) };
        let folder = match &on_disk {
            Some(folder) => folder.path().to_owned(),
            None => format!("\0sakia-{:016x}", rand::random::<u64>()).into(),
        };
        let socket = UnixListener::bind(folder.join(format!(".s.PGSQL.{}", route.settings.port)))?;
        Ok(Self { folder, listener: tokio::spawn(accept(socket, Arc::new(route))), _on_disk: on_disk })
    }

    /// What sqlx takes for the folder of Postgres's socket.
    pub fn folder(&self) -> &Path {
        &self.folder
    }
}

impl Drop for Tunnel {
    fn drop(&mut self) {
        self.listener.abort();
    }
}

async fn accept(socket: UnixListener, route: Arc<Route>) {
    loop {
        match socket.accept().await {
            Ok((local, _)) if is_from_this_process(&local) => drop(tokio::spawn(route.clone().carry(local))),
            Ok(_) => {}
            // The process is most likely out of descriptors.
            Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
}

/// Nobody else may borrow the client certificate.
fn is_from_this_process(local: &UnixStream) -> bool {
    local.peer_cred().is_ok_and(|peer| peer.pid() == i32::try_from(std::process::id()).ok())
}

struct Route {
    settings: Settings,
    tls: Option<Tls>,
}

impl Route {
    async fn carry(self: Arc<Self>, mut local: UnixStream) -> io::Result<()> {
        let startup = read_startup(&mut local).await?;
        let remote = match tokio::time::timeout(self.settings.connect_timeout, self.start(&startup)).await {
            Ok(Ok(remote)) => remote,
            // The close passes on that the connection was cut, which is worth another try.
            Ok(Err(error)) if matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset) => {
                return Ok(());
            }
            Ok(Err(error)) => return local.write_all(&self.error_response(&error)).await,
            Err(_) => return local.write_all(&self.error_response(&ErrorKind::TimedOut.into())).await,
        };
        let (mut from_remote, mut to_remote) = tokio::io::split(remote);
        let (mut from_local, mut to_local) = local.split();
        // Either end closes both, so that a half-open connection leaves no task behind.
        tokio::select! {
            biased;
            ended = tokio::io::copy(&mut from_remote, &mut to_local) => ended.map(drop),
            ended = tokio::io::copy(&mut from_local, &mut to_remote) => ended.map(drop),
        }
    }

    /// Also waits for the first reply, since only then does TLS 1.3 tell of a client certificate that is refused.
    async fn start(&self, startup: &[u8]) -> io::Result<impl Stream + use<>> {
        let tcp = self.dial().await?;
        let remote: Box<dyn Stream> = match &self.tls {
            Some(tls) => Box::new(tls.upgrade(tcp).await?),
            None => Box::new(tcp),
        };
        let mut remote = BufReader::new(remote);
        remote.write_all(startup).await?;
        remote.flush().await?;
        remote.fill_buf().await?;
        Ok(remote)
    }

    async fn dial(&self) -> io::Result<TcpStream> {
        let Settings { host, port, reject_ip_ranges, .. } = &self.settings;
        sakia_net::connect(host, *port, reject_ip_ranges).await.map_err(|error| match error {
            DialError::Unreachable(cause) => cause,
            DialError::Rejected(host, address) => {
                io::Error::other(format!("{host} has the address {address}, which storage.reject_ip_ranges forbids"))
            }
            DialError::Unresolved(..) => io::Error::other(error),
        })
    }

    /// The failure as a message of Postgres's protocol, which is how it reaches whoever asked for the connection.
    fn error_response(&self, error: &io::Error) -> Vec<u8> {
        let message = match error.get_ref().and_then(|cause| cause.downcast_ref::<openssl::ssl::Error>()) {
            Some(cause) => format!("TLS has failed ({cause}). {HANDSHAKE_CURE}"),
            None if error.kind() == ErrorKind::Other => error.to_string(),
            None => format!("{error}. Check that it runs, and that storage.uri names it"),
        };
        // The pool waits out a server that "cannot connect now", as it does a closed port that it dials itself.
        let code = if error.kind() == ErrorKind::ConnectionRefused { "57P03" } else { "08001" };
        let fields = format!("SFATAL\0C{code}\0R{TUNNEL_ROUTINE}\0M{}\0\0", message.replace('\0', ""));
        [b"E", &(fields.len() as u32 + 4).to_be_bytes()[..], fields.as_bytes()].concat()
    }
}

async fn read_startup(local: &mut UnixStream) -> io::Result<Vec<u8>> {
    let length = local.read_u32().await?;
    let mut startup = length.to_be_bytes().to_vec();
    startup.resize(length.clamp(4, STARTUP_BYTES_MAX) as usize, 0);
    local.read_exact(&mut startup[4..]).await?;
    Ok(startup)
}
