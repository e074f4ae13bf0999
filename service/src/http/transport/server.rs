//! The accept loop, and the life of one socket.
//!
//! hyper serves ordinary requests. A sync stream takes the socket over from it as soon as its request is read, which
//! frees hyper's buffers: they would be most of what a client costs while it is idle, or waits for its turn.

use std::convert::Infallible;
use std::future::{pending, poll_fn};
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::pin::pin;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use axum::Router;
use axum::body::{HttpBody, to_bytes};
use axum::http::HeaderMap;
use axum::response::{IntoResponse, Response};
use bytes::BytesMut;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use parking_lot::Mutex;
use tokio::io::{AsyncWriteExt, copy, sink};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, mpsc};
use tokio::task::yield_now;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};
use tokio_util::io::InspectReader;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::http::lobby::Place;

/// For a new socket to say what it wants, and for each pause within a request's body.
pub const READ_DEADLINE: Duration = Duration::from_secs(15);
/// Between requests. Longer than load balancers keep theirs, so that they never reuse a socket as we close it.
const IDLE_DEADLINE: Duration = Duration::from_secs(75);
pub const HEADER_BYTES_MAX: usize = 64 << 10;
const LINGER: Duration = Duration::from_secs(5);
const SHUTDOWN_GRACE: Duration = Duration::from_secs(2);
/// More would let in a crowd no sooner, and others would wait longer.
const NEWCOMERS_OF_THREAD: usize = 2;

/// The task of a socket that has not spoken.
const SILENT_BYTES: usize = 2 << 10;
/// A socket whose request is small, with hyper's buffers and the route's future.
const SERVED_BYTES: usize = 32 << 10;
/// A socket that hyper has let go of, with the buffer that closing it takes.
pub const TAKEN_OVER_BYTES: usize = 16 << 10;

/// A socket that hyper has let go of.
pub struct Socket {
    pub stream: TcpStream,
    /// What the router's layers add to every response.
    pub headers: HeaderLines,
    /// What the client has sent beyond its request.
    pub unread: BytesMut,
    pub place: Place,
    pub shutdown: CancellationToken,
}

pub struct HeaderLines(Vec<u8>);

impl HeaderLines {
    fn of(headers: &HeaderMap) -> Self {
        let mut lines = Vec::new();
        // The router adds these for the empty response that stands in for the session's.
        for (name, value) in headers.iter().filter(|(name, _)| *name != "content-length" && *name != "allow") {
            lines.extend([name.as_ref(), b": ".as_slice(), value.as_bytes(), b"\r\n"].concat());
        }
        Self(lines)
    }

    /// The head of `response`, with these lines among its own.
    pub fn head(self, response: &Response) -> Vec<u8> {
        let status = format!("HTTP/1.1 {}\r\n", response.status());
        [status.as_bytes(), &Self::of(response.headers()).0, &self.0, b"\r\n"].concat()
    }

    /// All of a short response, as the last on its socket.
    pub async fn last_response(mut self, response: Response) -> Vec<u8> {
        let (parts, body) = response.into_parts();
        let body = to_bytes(body, usize::MAX).await.unwrap_or_default();
        self.0.extend(format!("content-length: {}\r\nconnection: close\r\n", body.len()).bytes());
        [&self.head(&parts.into_response())[..], &body].concat()
    }
}

type SocketHandler = Box<dyn FnOnce(Socket) -> BoxFuture<'static, ()> + Send>;

/// Extensions must be `Clone` and `Sync`; a session is neither.
#[derive(Clone)]
struct Takeover(Arc<Mutex<Option<SocketHandler>>>);

/// Stands in for the response that `session` writes.
pub fn take_over<F>(session: impl FnOnce(Socket) -> F + Send + 'static) -> Response
where
    F: Future<Output = ()> + Send + 'static,
{
    let mut response = Response::default();
    response.extensions_mut().insert(Takeover(Arc::new(Mutex::new(Some(Box::new(|socket| session(socket).boxed()))))));
    response
}

pub fn bind(host: IpAddr, port: u16) -> io::Result<TcpListener> {
    let socket = if host.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(SocketAddr::new(host, port))?;
    // After a restart all clients come back at once. The kernel lowers this to its own limit.
    socket.listen(65_535)
}

pub async fn serve_router(listener: TcpListener, router: Router, shutdown: CancellationToken) {
    let sockets = TaskTracker::new();
    let mut is_failing = false;
    while let Some(accepted) = shutdown.run_until_cancelled(listener.accept()).await {
        match accepted {
            Ok((stream, _)) => {
                is_failing = false;
                // A child has a lock of its own, which every poll takes.
                let serve = |place| serve_socket(stream, place, router.clone(), shutdown.child_token());
                Place::enter(SILENT_BYTES, |place| sockets.spawn(serve(place)).abort_handle());
            }
            Err(error) if matches!(error.kind(), io::ErrorKind::ConnectionAborted | io::ErrorKind::ConnectionReset) => {
            }
            // Most likely out of descriptors. Clients wait in the backlog until some are closed.
            Err(error) => {
                if !std::mem::replace(&mut is_failing, true) {
                    tracing::warn!("cannot accept connections: {error}; raise the limit on open files (`ulimit -n`)");
                }
                sleep(Duration::from_millis(100)).await;
            }
        }
    }
    drop(listener);
    sockets.close();
    let _ = timeout(SHUTDOWN_GRACE, sockets.wait()).await;
}

async fn serve_socket(stream: TcpStream, place: Place, router: Router, shutdown: CancellationToken) {
    // A crowd that has connected but not yet spoken needs no buffers.
    let deadline = Instant::now() + READ_DEADLINE;
    let spoken = Box::pin(shutdown.run_until_cancelled(timeout_at(deadline, speaks(&stream))));
    let Some(Ok(true)) = spoken.await else { return };
    Box::pin(give_way()).await;
    // Boxed, or the task would keep the room that hyper needed.
    let session = Box::pin(serve_requests(stream, &place, router, deadline, shutdown)).await;
    if let Some(session) = session {
        session.await;
    }
}

/// Waits for the first byte, and leaves it unread. `readable` would not wait, since tokio takes a new socket for ready.
async fn speaks(stream: &TcpStream) -> bool {
    matches!(stream.peek(&mut [0]).await, Ok(1))
}

/// Lets in a few new sockets at a time, so that the work that is under way passes a crowd that arrives at once.
async fn give_way() {
    static NEWCOMERS: LazyLock<Semaphore> =
        LazyLock::new(|| Semaphore::new(NEWCOMERS_OF_THREAD * Handle::current().metrics().num_workers()));
    let _turn = NEWCOMERS.acquire().await;
    yield_now().await;
}

/// Answers requests until the socket is done with, or a response takes it over.
async fn serve_requests(
    stream: TcpStream,
    place: &Place,
    router: Router,
    first_request_by: Instant,
    shutdown: CancellationToken,
) -> Option<BoxFuture<'static, ()>> {
    tune(&stream).ok()?;
    let router = TowerToHyperService::new(router);
    let has_request = AtomicBool::new(false);
    let request_bytes = AtomicUsize::new(0);
    let stream = InspectReader::new(stream, |read: &[u8]| {
        let before = request_bytes.fetch_add(read.len(), Ordering::Relaxed);
        if before == 0 {
            place.renew();
        }
        place.grow_to(served_bytes(before + read.len()));
    });
    let (takeover, mut takeovers) = mpsc::channel(1);
    let service = service_fn(|mut request: hyper::Request<Incoming>| {
        has_request.store(true, Ordering::Relaxed);
        request.extensions_mut().insert(place.clone());
        let response = router.call(request);
        let (takeover, request_bytes) = (takeover.clone(), &request_bytes);
        Box::pin(async move {
            let Ok(mut response) = response.await;
            let Some(session) = response.extensions_mut().remove().and_then(|Takeover(session)| session.lock().take())
            else {
                let buffers = served_bytes(request_bytes.swap(0, Ordering::Relaxed));
                place.grow_to(buffers + response.body().size_hint().lower() as usize);
                return Ok::<_, Infallible>(response);
            };
            let _ = takeover.try_send((HeaderLines::of(response.headers()), session));
            pending().await
        })
    });
    let mut connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(IDLE_DEADLINE)
        .max_header_size(HEADER_BYTES_MAX)
        .max_buf_size(HEADER_BYTES_MAX)
        .serve_connection(TokioIo::new(stream), service);

    let mut first_request = pin!(sleep_until(first_request_by).fuse());
    let mut is_closing = false;
    let taken = loop {
        tokio::select! {
            biased;
            _ = poll_fn(|context| connection.poll_without_shutdown(context)) => break None,
            taken = takeovers.recv() => break taken,
            () = &mut first_request => if !has_request.load(Ordering::Relaxed) { return None },
            () = shutdown.cancelled(), if !is_closing => {
                is_closing = true;
                std::pin::Pin::new(&mut connection).graceful_shutdown();
            }
        }
    };
    let http1::Parts { io, read_buf, .. } = connection.into_parts();
    let stream = io.into_inner().into_inner();
    let unread = BytesMut::from(&read_buf[..]);
    place.resize(TAKEN_OVER_BYTES);
    let Some((headers, session)) = taken else {
        return (!is_closing).then(|| close(stream).boxed());
    };
    Some(session(Socket { stream, headers, unread, place: place.clone(), shutdown }))
}

/// What a socket holds once so much of one request has arrived. The headers and a piece of the body each keep a buffer
/// that may have doubled, and a stranger's body is copied.
fn served_bytes(request_bytes: usize) -> usize {
    SERVED_BYTES + 3 * request_bytes.min(2 * HEADER_BYTES_MAX)
}

/// Closing with input unread would reset the socket, and a client that is still sending would never see our answer.
pub async fn close(mut stream: TcpStream) {
    if stream.shutdown().await.is_ok() {
        let _ = timeout(LINGER, copy(&mut stream, &mut sink())).await;
    }
}

fn tune(stream: &TcpStream) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    {
        // Sandboxed kernels lack these, and can do without.
        let socket = socket2::SockRef::from(stream);
        // Left alone, the kernel queues megabytes for a client that does not read, ahead of every keepalive.
        let _ = socket.set_tcp_notsent_lowat(256 << 10);
        // Ends a socket whose peer has vanished, or does not read an ordinary response.
        let _ = socket.set_tcp_user_timeout(Some(Duration::from_secs(120)));
    }
    stream.set_nodelay(true)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_socket_has_spoken_only_once_it_has_sent_a_byte() {
        let listener = bind([127, 0, 0, 1].into(), 0).unwrap();
        for (sent, expected) in [("G", true), ("", false)] {
            let mut client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
            let (stream, _) = listener.accept().await.unwrap();
            assert_eq!(speaks(&stream).now_or_never(), None);
            client.write_all(sent.as_bytes()).await.unwrap();
            drop(client);
            assert_eq!(speaks(&stream).await, expected);
        }
    }
}
