use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};
use tokio_util::task::AbortOnDropHandle;

/// Connections are numbered as they arrive, so "all that exist now" is a bound on that number.
#[derive(Default)]
struct State {
    /// Connections go to each in turn.
    targets: Vec<String>,
    /// Sent to the target ahead of the client's bytes.
    preamble: Vec<u8>,
    accepted: u64,
    cut_below: u64,
    frozen_below: u64,
    fatal_request: Option<Vec<u8>>,
    replies_lost: usize,
    /// In each direction.
    delay: Duration,
}

/// A TCP proxy on loopback that plays a bad network.
pub struct Proxy {
    /// As `127.0.0.1:PORT`.
    pub address: String,
    state: Arc<watch::Sender<State>>,
    _task: AbortOnDropHandle<()>,
}

impl Proxy {
    /// `target` is an address, or an `http://` URL of one.
    pub async fn to(target: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let state = Arc::new(watch::Sender::new(State::default()));
        let proxy = Self {
            address,
            state: state.clone(),
            _task: AbortOnDropHandle::new(tokio::spawn(accept(listener, state))),
        };
        proxy.redirect(target);
        proxy
    }

    /// A load balancer, which spreads connections over `targets` and opens each with a header of the PROXY protocol.
    pub async fn balancing(targets: Vec<String>) -> Self {
        const SIGNATURE: &[u8] = b"\r\n\r\n\0\r\nQUIT\n";
        // Version 2, TCP over IPv4, and 12 bytes: the client's address and the server's, and then their ports.
        const FIELDS: &[u8] = &[0x21, 0x11, 0, 12, 127, 0, 0, 1, 127, 0, 0, 1, 0, 1, 0, 2];
        let proxy = Self::to(&targets[0]).await;
        proxy.state.send_modify(|state| (state.targets, state.preamble) = (targets, [SIGNATURE, FIELDS].concat()));
        proxy
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Sends later connections elsewhere.
    pub fn redirect(&self, target: &str) {
        self.state.send_modify(|state| state.targets = vec![target.trim_start_matches("http://").into()]);
    }

    /// From now on, bytes take this long in each direction.
    pub fn delay(&self, one_way: Duration) {
        self.state.send_modify(|state| state.delay = one_way);
    }

    /// How many connections have arrived.
    pub fn accepted(&self) -> u64 {
        self.state.borrow().accepted
    }

    /// Closes the present connections.
    pub fn cut(&self) {
        self.state.send_modify(|state| state.cut_below = state.accepted);
    }

    /// Closes the present connections, and later ones as they arrive.
    pub fn refuse(&self) {
        self.state.send_modify(|state| state.cut_below = u64::MAX);
    }

    /// Leaves the present connections half open: nothing passes, not even their end.
    pub fn freeze_present(&self) {
        self.state.send_modify(|state| state.frozen_below = state.accepted);
    }

    /// Does the same to later connections too.
    pub fn freeze(&self) {
        self.state.send_modify(|state| state.frozen_below = u64::MAX);
    }

    /// Lets later connections work. Those that are frozen stay so, as behind a router that forgot them.
    pub fn reopen(&self) {
        self.state.send_modify(|state| {
            state.cut_below = state.cut_below.min(state.accepted);
            state.frozen_below = state.frozen_below.min(state.accepted);
        });
    }

    /// Passes on the next request that contains `bytes`, and cuts its connection in place of the reply.
    pub fn lose_reply_to(&self, bytes: &[u8]) {
        self.state.send_modify(|state| state.fatal_request = Some(bytes.into()));
    }

    pub fn replies_lost(&self) -> usize {
        self.state.borrow().replies_lost
    }
}

async fn accept(listener: TcpListener, state: Arc<watch::Sender<State>>) {
    let mut connections = JoinSet::new();
    loop {
        let Ok((client, _)) = listener.accept().await else { continue };
        let number = state.borrow().accepted;
        state.send_modify(|state| state.accepted += 1);
        let state = state.clone();
        connections.spawn(async move {
            let (mut cut, mut frozen) = (state.subscribe(), state.subscribe());
            let mut relay = Box::pin(relay(client, number as usize, &state));
            let is_frozen = tokio::select! {
                biased;
                _ = cut.wait_for(|state| number < state.cut_below) => false,
                _ = frozen.wait_for(|state| number < state.frozen_below) => true,
                _ = &mut relay => false,
            };
            if is_frozen {
                let _ = cut.wait_for(|state| number < state.cut_below).await;
            }
        });
        while connections.try_join_next().is_some() {}
    }
}

async fn relay(mut client: TcpStream, number: usize, state: &watch::Sender<State>) -> std::io::Result<()> {
    let (target, preamble) = {
        let State { targets, preamble, .. } = &*state.borrow();
        (targets[number % targets.len()].clone(), preamble.clone())
    };
    let mut server = TcpStream::connect(target).await?;
    server.write_all(&preamble).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
    let loses_reply = AtomicBool::new(false);
    let requests = carry(from_client, to_server, state, |request| {
        let is_fatal = state.send_if_modified(|state| {
            state.fatal_request.take_if(|bytes| memchr::memmem::find(request, bytes).is_some()).is_some()
        });
        loses_reply.fetch_or(is_fatal, Ordering::Relaxed);
        true
    });
    let replies = carry(from_server, to_client, state, |_| {
        let is_lost = loses_reply.load(Ordering::Relaxed);
        if is_lost {
            state.send_modify(|state| state.replies_lost += 1);
        }
        !is_lost
    });
    tokio::select! {
        ended = requests => ended,
        ended = replies => ended,
    }
}

/// One direction, until its end or the first bytes that may not pass. It reads on while earlier bytes are delayed.
async fn carry(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    state: &watch::Sender<State>,
    may_pass: impl Fn(&[u8]) -> bool,
) -> std::io::Result<()> {
    let (sender, mut under_way) = mpsc::channel(8);
    let reading = async move {
        let mut buffer = vec![0; 1 << 16];
        // A reset counts as the end, so that the bytes before it still arrive.
        while let Ok(length) = from.read(&mut buffer).await
            && may_pass(&buffer[..length])
            && length > 0
        {
            let arrives_at = Instant::now() + state.borrow().delay;
            let _ = sender.send((arrives_at, buffer[..length].to_vec())).await;
        }
        Ok(())
    };
    let writing = async {
        while let Some((arrives_at, bytes)) = under_way.recv().await {
            // Even a sleep that is over takes until the timer's next tick.
            if arrives_at > Instant::now() {
                sleep_until(arrives_at).await;
            }
            to.write_all(&bytes).await?;
        }
        Ok(())
    };
    tokio::try_join!(reading, writing).map(drop)
}
