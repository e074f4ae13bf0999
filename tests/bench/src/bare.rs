//! The floor of one bucket for many clients: a server that only writes given bytes to its sockets.
//!
//! It is this program again, in a process of its own, since one process may not hold both ends of so many sockets.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::process::Stdio;
use std::thread;

use anyhow::{Context, Result};
use sakia_testkit::{Endpoint, Transport};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpSocket;
use tokio::process::{Child, Command};
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;
use tokio_tungstenite::tungstenite::protocol::frame::Frame;
use tokio_tungstenite::tungstenite::protocol::frame::coding::{Data, OpCode};

const GZIP_HEAD: &str = "HTTP/1.1 200 OK\r\ncontent-type: application/vnd.powersync.bson-stream\r\n\
    content-encoding: gzip\r\ntransfer-encoding: chunked\r\n\r\n";
const GZIP_HEADER: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff];
/// A PAYLOAD frame of stream 1, with the flag NEXT.
const RSOCKET_NEXT: [u8; 6] = [0, 0, 0, 1, 0x28, 0x20];

/// The lines of one checkpoint.
pub type Burst = Vec<Vec<u8>>;

/// Dropping it ends the process.
pub struct BareServer {
    pub endpoint: Endpoint,
    transport: Transport,
    process: Child,
}

impl BareServer {
    /// It gives `first` to so many clients, over WebSocket or else BSON with gzip.
    pub async fn start(transport: Transport, clients: usize, first: &Burst) -> Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["--bare-server", &clients.to_string()]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut process = command.kill_on_drop(true).spawn()?;
        let port = process.stdout.as_mut().context("it has no output")?.read_u16().await?;
        let mut server = Self { endpoint: Endpoint::at(&format!("http://127.0.0.1:{port}")), transport, process };
        server.send(first).await?;
        Ok(server)
    }

    pub async fn send(&mut self, burst: &Burst) -> Result<()> {
        let bytes =
            if self.transport == Transport::WebSocket { messages(burst)? } else { chunk(&stored_blocks(burst)) };
        let input = self.process.stdin.as_mut().context("it has no input")?;
        Ok(input.write_all(&[&bytes.len().to_be_bytes()[..], &bytes].concat()).await?)
    }
}

fn messages(burst: &Burst) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    for line in burst {
        Frame::message([&RSOCKET_NEXT[..], line].concat(), OpCode::Data(Data::Binary), true).format(&mut bytes)?;
    }
    Ok(bytes)
}

/// Deflate without compression, which is how sakia sends a small change.
fn stored_blocks(burst: &Burst) -> Vec<u8> {
    let block = |bytes: &[u8]| {
        let length = bytes.len() as u16;
        [&[0][..], &length.to_le_bytes(), &(!length).to_le_bytes(), bytes].concat()
    };
    burst.concat().chunks(u16::MAX.into()).flat_map(block).collect()
}

fn chunk(bytes: &[u8]) -> Vec<u8> {
    [format!("{:x}\r\n", bytes.len()).as_bytes(), bytes, b"\r\n"].concat()
}

/// The process itself. It tells its port, then writes each message of its input to every client, on all cores.
pub fn serve(clients: usize) -> Result<()> {
    let socket = TcpSocket::new_v4()?;
    socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
    let listener = socket.listen(4096)?.into_std()?;
    listener.set_nonblocking(false)?;
    io::stdout().write_all(&listener.local_addr()?.port().to_be_bytes())?;
    io::stdout().flush()?;

    let first = next_message()?;
    let sockets = listener.incoming().take(clients).map(|socket| greet(socket?, &first));
    let sockets = sockets.collect::<io::Result<Vec<_>>>()?;
    let share = clients.div_ceil(thread::available_parallelism()?.get());
    while let Ok(message) = next_message() {
        let write = |sockets: &[TcpStream]| sockets.iter().try_for_each(|mut socket| socket.write_all(&message));
        thread::scope(|scope| {
            let writers: Vec<_> = sockets.chunks(share).map(|sockets| scope.spawn(|| write(sockets))).collect();
            writers.into_iter().try_for_each(|writer| writer.join().expect("writing does not panic"))
        })?;
    }
    Ok(())
}

fn next_message() -> io::Result<Vec<u8>> {
    let mut length = 0_usize.to_be_bytes();
    io::stdin().read_exact(&mut length)?;
    let mut message = vec![0; usize::from_be_bytes(length)];
    io::stdin().read_exact(&mut message).map(|()| message)
}

/// Nothing is read after the request's head.
fn greet(mut socket: TcpStream, first: &[u8]) -> io::Result<TcpStream> {
    socket.set_nodelay(true)?;
    let mut head = BufReader::new(&socket).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let key =
        head.find_map(|line| line.strip_prefix("Sec-WebSocket-Key: ").map(|key| derive_accept_key(key.as_bytes())));
    let answer = match key {
        Some(key) => format!(
            "HTTP/1.1 101 Switching Protocols\r\nupgrade: websocket\r\nconnection: Upgrade\r\nsec-websocket-accept: {key}\r\n\r\n"
        )
        .into_bytes(),
        None => [GZIP_HEAD.as_bytes(), &chunk(&GZIP_HEADER)].concat(),
    };
    socket.write_all(&[&answer, first].concat())?;
    Ok(socket)
}
