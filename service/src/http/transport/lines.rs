//! What both transports send: a connection's lines, with notices of the token's expiry among them.

use std::convert::Infallible;
use std::future::pending;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use sakia_common::trouble::Failures;
use sakia_sync::Token;
use sakia_sync::compress::WireLine;
use sakia_sync::refusal::Refusal;
use sakia_sync::request::SyncRequest;
use sakia_sync::{Account, Connection, Format, Hub, SMALL_BYTES, Wire, emptying, token_expires_in};
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use crate::devices::TrackedStream;

/// Clients fetch a new token and reconnect when told that theirs has this little time left.
const WARNING: Duration = Duration::from_secs(20);
/// Lines that wait longer for a client count as its own. Until then they may be on their way to thousands of clients.
const PAUSED_AFTER: Duration = Duration::from_millis(100);

/// `None` is the orderly end of the stream.
pub type Next = Option<Result<Vec<WireLine>, Refusal>>;

/// Whether notices also serve to keep a quiet stream open.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Keepalives {
    Notices,
    /// The transport has its own.
    None,
}

struct Burst {
    lines: Vec<WireLine>,
    ends_checkpoint: bool,
}

pub struct Lines {
    hub: Arc<Hub>,
    failures: Failures,
    tracked: TrackedStream,
    /// For what the stream holds beside its connection. The two are evicted together.
    account: Account,
    /// What the last burst takes until it is sent, and when it was made.
    unsent: Option<(usize, Instant)>,
    bursts: BoxStream<'static, Result<Burst, Refusal>>,
    /// Whether the last burst did, so that a client who asks for more has taken all that there was.
    has_ended_checkpoint: bool,
    /// Whether `bursts` was left in the middle of a step.
    is_reading: bool,
    ready: Option<Next>,
    format: Format,
    keepalives: Keepalives,
    expires_at: Instant,
    /// `None` once the client has been told that its token has expired.
    notice_at: Option<Instant>,
}

impl Lines {
    /// Connects at the first call of `next`.
    pub fn new(
        hub: Arc<Hub>,
        failures: Failures,
        tracked: TrackedStream,
        token: Token,
        request: SyncRequest,
        wire: Wire,
        keepalives: Keepalives,
    ) -> Self {
        let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let time_left = Duration::from_secs(token.expires_at.max(0) as u64).saturating_sub(since_epoch);
        let expires_at = Instant::now() + time_left.min(Duration::from_secs(i32::MAX as u64));
        let account = hub.memory().account(&token.user);
        let opening = {
            let (hub, mut account) = (hub.clone(), account.sibling());
            // A WebSocket that gives no credit never connects, and keeps its request. A refusal is an eviction too.
            let _ = account.hold(token.bytes() + request.bytes());
            async move { account.eviction().interrupt(Connection::open(hub, account, &token, request, wire)).await }
        };
        let connection = stream::once(Box::pin(opening));
        let bursts = connection.map_ok(|connection| {
            stream::unfold(connection, |mut connection| async move {
                let lines = connection.next().await?;
                let burst = lines.map(|lines| Burst { lines, ends_checkpoint: connection.is_complete() });
                Some((burst, connection))
            })
            .boxed()
        });
        let bursts =
            if tracked.is_offboarded() { empty_checkpoints(wire.format) } else { bursts.try_flatten().boxed() };
        hub.metrics().concurrent_connections.inc();
        hub.metrics().sync_connections.inc();
        let mut lines = Self {
            hub,
            failures,
            tracked,
            account,
            unsent: None,
            bursts,
            has_ended_checkpoint: false,
            is_reading: false,
            ready: None,
            format: wire.format,
            keepalives,
            expires_at,
            notice_at: None,
        };
        lines.count_memory(0);
        lines.plan_notice();
        lines
    }

    /// Cancelling it loses nothing.
    pub async fn next(&mut self) -> Next {
        let notice_at = self.notice_at?;
        if let Err(revoked) = self.tracked.check() {
            return Some(Err(revoked));
        }
        // A timeout lets a ready burst through, and a download must not outrun the token.
        let read = if Instant::now() < notice_at { timeout_at(notice_at, self.read()).await.ok() } else { None };
        let mut next = read.unwrap_or_else(|| Some(Ok(vec![self.notice()])));
        match &mut next {
            Some(Ok(lines)) => _ = self.hub.metrics().data_synced_bytes.inc_by(plain_size(lines) as u64),
            // SDKs retry in silence, so this may be the only sign that a user cannot sync.
            Some(Err(refusal)) if refusal.kind.status() == 500 => {
                let cause = refusal.cause.take();
                self.failures.note(&cause.unwrap_or_else(|| refusal.to_string()));
            }
            _ => {}
        }
        next
    }

    pub fn expires_at(&self) -> Instant {
        self.expires_at
    }

    /// Returns once the token is revoked or others need the memory, whether or not the client is taking lines.
    pub fn interruption(&self) -> impl Future<Output = Refusal> + use<> {
        let (revocation, eviction) = (self.tracked.revocation(), self.account.eviction());
        async {
            tokio::select! {
                refusal = revocation => refusal,
                refusal = eviction.wait() => refusal,
            }
        }
    }

    pub fn has_ended(&self) -> bool {
        self.notice_at.is_none()
    }

    /// Run this while waiting for the client. A read that a notice cut into may hold a Postgres connection.
    pub async fn finish_reading(&mut self) -> Infallible {
        if self.is_reading {
            self.ready = Some(self.read().await);
        }
        if let Some((bytes, made_at)) = self.unsent {
            Box::pin(sleep_until(made_at + PAUSED_AFTER)).await;
            self.count_memory(bytes);
        }
        pending().await
    }

    /// A refusal comes as an interruption.
    fn count_memory(&mut self, unsent_bytes: usize) {
        let _ = self.account.hold(self.tracked.bytes() + unsent_bytes);
    }

    async fn read(&mut self) -> Next {
        if let Some(next) = self.ready.take() {
            return next;
        }
        if std::mem::take(&mut self.has_ended_checkpoint) {
            self.tracked.catch_up();
        }
        if self.unsent.take().is_some() {
            self.count_memory(0);
        }
        self.is_reading = true;
        let next = self.bursts.next().await;
        self.is_reading = false;
        match next? {
            Ok(Burst { lines, ends_checkpoint }) => {
                self.tracked.fall_behind();
                self.has_ended_checkpoint = ends_checkpoint;
                // A longer line has a share of the hub's budgets, and only a piece of it is copied at a time.
                let bytes: usize = lines.iter().map(|line| line.size().min(SMALL_BYTES)).sum();
                self.unsent = (bytes >= Account::STEP_BYTES).then(|| (bytes, Instant::now()));
                Some(Ok(lines))
            }
            Err(refusal) => {
                self.tracked.fail(&refusal);
                Some(Err(refusal))
            }
        }
    }

    fn notice(&mut self) -> WireLine {
        let seconds = self.expires_at.saturating_duration_since(Instant::now()).as_secs_f64().ceil() as i32;
        if seconds == 0 {
            self.notice_at = None;
        } else {
            self.plan_notice();
        }
        token_expires_in(self.format, seconds).into()
    }

    fn plan_notice(&mut self) {
        let now = Instant::now();
        let warning = self.expires_at.checked_sub(WARNING).filter(|warning| *warning > now);
        // Spread out, so that clients which connected together are not woken together.
        let keepalive = (self.keepalives == Keepalives::Notices)
            .then(|| now + Duration::from_millis(rand::random_range(18_000..22_000)));
        self.notice_at = [warning, keepalive, Some(self.expires_at)].into_iter().flatten().min();
    }
}

impl Drop for Lines {
    fn drop(&mut self) {
        self.hub.metrics().concurrent_connections.dec();
    }
}

/// All that an offboarded user's device is sent.
fn empty_checkpoints(format: Format) -> BoxStream<'static, Result<Burst, Refusal>> {
    let bursts = stream::unfold(Duration::ZERO, move |pause| async move {
        sleep(pause).await;
        let lines = emptying::checkpoint(format).into_iter().map(WireLine::from).collect();
        Some((Ok(Burst { lines, ends_checkpoint: true }), emptying::REPEAT_EVERY))
    });
    bursts.boxed()
}

pub fn plain_size(lines: &[WireLine]) -> usize {
    lines.iter().map(WireLine::plain_size).sum()
}
