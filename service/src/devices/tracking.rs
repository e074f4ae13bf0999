//! The roster as routes and streams use it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use sakia_storage::{DeviceKey, UserKey};
use sakia_sync::Token;
use sakia_sync::refusal::{Kind, Refusal, excerpt};
use sakia_sync::request::SyncRequest;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::info::info;
use super::roster::{Opener, Roster, StreamNumber};

/// A process that has been cut off from Postgres for longer may have missed a revocation, so it accepts no token.
const REVOCATIONS_TRUSTED_FOR: Duration = Duration::from_secs(60);
const REVOCATIONS_WAIT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Devices {
    roster: Mutex<Roster>,
    revocations_read_at: watch::Sender<Option<Instant>>,
}

impl Devices {
    /// Refuses a token that has been revoked, or may have been. It lets an offboarded user in, so each route must ask
    /// [`Self::is_offboarded`] before it gives or takes anything.
    pub async fn admit(&self, token: &Token) -> Result<(), Refusal> {
        let is_recent = |read_at: &Option<Instant>| read_at.is_some_and(|at| at.elapsed() < REVOCATIONS_TRUSTED_FOR);
        let mut read_at = self.revocations_read_at.subscribe();
        if tokio::time::timeout(REVOCATIONS_WAIT, read_at.wait_for(is_recent)).await.is_err() {
            return Err(Refusal::new(
                Kind::Unavailable,
                "The service cannot read from its storage which tokens are revoked",
            ));
        }
        let user = UserKey::new(&token.user);
        if self.roster().is_revoked(user, token.issued_at) { Err(revoked()) } else { Ok(()) }
    }

    pub fn is_offboarded(&self, token: &Token) -> bool {
        self.roster().is_offboarded(UserKey::new(&token.user))
    }

    /// `sdk` is the client's user agent.
    pub fn enter(self: &Arc<Self>, token: &Token, request: &SyncRequest, sdk: Option<&str>) -> TrackedStream {
        let revoked = CancellationToken::new();
        let (user, is_offboarded) = (UserKey::new(&token.user), self.is_offboarded(token));
        let opener = Opener {
            device: DeviceKey::new(&token.user, request.client_id.as_deref()),
            user,
            is_offboarded,
            issued_at: token.issued_at,
            info: Arc::new(info(token, request, sdk)),
            revoked: revoked.clone(),
        };
        let bytes = opener.info.bytes() + 4 * token.user.len();
        let stream = self.roster().open(opener, Instant::now());
        TrackedStream { devices: self.clone(), stream, user, is_offboarded, revoked, error: None, bytes }
    }

    pub(super) fn roster(&self) -> MutexGuard<'_, Roster> {
        self.roster.lock()
    }

    pub(super) fn mark_revocations_read(&self, at: Instant) {
        self.revocations_read_at.send_replace(Some(at));
    }
}

/// One sync stream's place in the roster, which it leaves when this is dropped.
pub struct TrackedStream {
    devices: Arc<Devices>,
    stream: StreamNumber,
    user: UserKey,
    is_offboarded: bool,
    revoked: CancellationToken,
    error: Option<String>,
    bytes: usize,
}

impl TrackedStream {
    /// Whether the stream may only empty its device. The roster ends it when that changes.
    pub fn is_offboarded(&self) -> bool {
        self.is_offboarded
    }

    /// About what the roster and the limits keep of the client's own texts.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// There is something that the client has yet to take.
    pub fn fall_behind(&self) {
        self.devices.roster().fall_behind(self.stream, Instant::now());
    }

    /// The client has taken a whole checkpoint.
    pub fn catch_up(&self) {
        self.devices.roster().catch_up(self.stream);
    }

    pub fn fail(&mut self, refusal: &Refusal) {
        self.error = Some(excerpt(&format!("[{}] {}", refusal.kind.code(), refusal.description)));
    }

    pub fn check(&self) -> Result<(), Refusal> {
        if self.revoked.is_cancelled() { Err(ending(&self.devices, self.user)) } else { Ok(()) }
    }

    /// Returns once the stream's token is revoked.
    pub fn revocation(&self) -> impl Future<Output = Refusal> + use<> {
        let cancelled = self.revoked.clone().cancelled_owned();
        let (devices, user) = (self.devices.clone(), self.user);
        async move {
            cancelled.await;
            ending(&devices, user)
        }
    }
}

impl Drop for TrackedStream {
    fn drop(&mut self) {
        if let Err(refusal) = self.check() {
            self.fail(&refusal);
        }
        self.devices.roster().end(self.stream, self.error.take());
    }
}

/// After an error about its token, an SDK would ask for another, which an offboarded user may not get. After any
/// other, it connects again with the one that it has, and is emptied.
fn ending(devices: &Devices, user: UserKey) -> Refusal {
    if devices.roster().is_offboarded(user) {
        Refusal::new(Kind::Unavailable, "The user's access has ended; connect again")
    } else {
        revoked()
    }
}

fn revoked() -> Refusal {
    Refusal::new(Kind::BadToken, "The token has been revoked").with_details("A token that is issued now is accepted")
}
