//! A bound on the memory of sockets that no user answers for.
//!
//! Every socket has a [`Place`], which is in the *lobby* except while a valid token or an admin's turn covers it. So the
//! lobby holds sockets that are silent, that are sending a request, that wait for a key, that rest between requests and
//! that are closing.
//!
//! Nothing tells whose these are, so when the lobby is full the oldest is closed: of the large ones if they hold more
//! together, and else of the small ones. Say that strangers keep sending headers of 60 KiB and never end them. They
//! close each other's sockets, and a device's request passes. If they send one byte each, a device's socket is closed
//! only once 2,000 newer ones have spoken before its token is checked.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use axum::extract::Request;
use parking_lot::Mutex;
use tokio::task::AbortHandle;

const LOBBY_BYTES: usize = 64 << 20;
/// A socket with an ordinary request takes less.
const LARGE_FROM_BYTES: usize = 64 << 10;
/// So that one large answer to an admin does not close every other socket, and then its own.
const PLACE_BYTES_MAX: usize = LOBBY_BYTES / 4;
const LOG_INTERVAL: Duration = Duration::from_secs(60);

/// One for all ports.
static LOBBY: Mutex<Lobby<Weak<Occupant>>> = Mutex::new(Lobby::new(LOBBY_BYTES));
static LOGGED_AT: Mutex<Option<Instant>> = Mutex::new(None);

/// Later is greater.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Ticket(u64);

/// Decides who is closed. No I/O.
struct Lobby<T> {
    limit: usize,
    small: Queue<T>,
    large: Queue<T>,
    last: Ticket,
}

struct Queue<T> {
    entries: BTreeMap<Ticket, (usize, T)>,
    bytes: usize,
}

impl<T> Queue<T> {
    const fn new() -> Self {
        Self { entries: BTreeMap::new(), bytes: 0 }
    }

    fn remove(&mut self, ticket: Ticket) -> Option<T> {
        let (bytes, occupant) = self.entries.remove(&ticket)?;
        self.bytes -= bytes;
        Some(occupant)
    }

    fn remove_oldest(&mut self) -> Option<T> {
        self.remove(*self.entries.first_key_value()?.0)
    }
}

impl<T> Lobby<T> {
    const fn new(limit: usize) -> Self {
        Self { limit, small: Queue::new(), large: Queue::new(), last: Ticket(0) }
    }

    fn next_ticket(&mut self) -> Ticket {
        self.last.0 += 1;
        self.last
    }

    /// Enters or resizes. Returns those to close.
    fn put(&mut self, ticket: Ticket, bytes: usize, occupant: T) -> Vec<T> {
        self.remove(ticket);
        let queue = if bytes < LARGE_FROM_BYTES { &mut self.small } else { &mut self.large };
        queue.entries.insert(ticket, (bytes, occupant));
        queue.bytes += bytes;
        let mut closed = Vec::new();
        while self.small.bytes + self.large.bytes > self.limit {
            let fuller = if self.large.bytes > self.small.bytes { &mut self.large } else { &mut self.small };
            closed.extend(fuller.remove_oldest());
        }
        closed
    }

    fn remove(&mut self, ticket: Ticket) {
        self.small.remove(ticket).or_else(|| self.large.remove(ticket));
    }
}

/// What one socket holds. Each request has its socket's among its extensions.
#[derive(Clone, Default)]
pub struct Place(Arc<Occupant>);

#[derive(Default)]
struct Occupant {
    task: OnceLock<AbortHandle>,
    state: Mutex<PlaceState>,
}

#[derive(Default)]
struct PlaceState {
    bytes: usize,
    /// `None` while it is out of the lobby.
    ticket: Option<Ticket>,
}

/// Keeps a socket out of the lobby, while something else bounds its memory.
pub struct Admitted(Place);

impl Place {
    /// Enters the lobby, and runs the socket's work as a task that the lobby may end.
    pub fn enter(bytes: usize, spawn: impl FnOnce(Self) -> AbortHandle) {
        let place = Self::default();
        place.change(|state, lobby| *state = PlaceState { bytes, ticket: Some(lobby.next_ticket()) });
        let _ = place.0.task.set(spawn(place.clone()));
    }

    pub fn of(request: &Request) -> &Self {
        request.extensions().get().expect("the server gives each request its socket's place")
    }

    pub fn bytes(&self) -> usize {
        self.0.state.lock().bytes
    }

    pub fn resize(&self, bytes: usize) {
        if bytes != self.bytes() {
            self.change(|state, _| state.bytes = bytes);
        }
    }

    /// For buffers that keep their largest size.
    pub fn grow_to(&self, bytes: usize) {
        self.resize(bytes.max(self.bytes()));
    }

    /// Makes it the newest in the lobby, if it is there.
    pub fn renew(&self) {
        self.change(|state, lobby| state.ticket = state.ticket.map(|_| lobby.next_ticket()));
    }

    pub fn admit(&self) -> Admitted {
        self.change(|state, _| state.ticket = None);
        Admitted(self.clone())
    }

    fn change(&self, change: impl FnOnce(&mut PlaceState, &mut Lobby<Weak<Occupant>>)) {
        let closed = {
            let (mut state, mut lobby) = (self.0.state.lock(), LOBBY.lock());
            state.ticket.inspect(|ticket| lobby.remove(*ticket));
            change(&mut state, &mut lobby);
            let Some(ticket) = state.ticket else { return };
            lobby.put(ticket, state.bytes.min(PLACE_BYTES_MAX), Arc::downgrade(&self.0))
        };
        // The locks are free by now, since dropping an occupant takes the lobby's.
        for occupant in closed.iter().filter_map(Weak::upgrade) {
            occupant.close();
        }
    }
}

impl Occupant {
    fn close(&self) {
        self.task.get().inspect(|task| task.abort());
        let mut logged_at = LOGGED_AT.lock();
        if logged_at.is_none_or(|at| at.elapsed() > LOG_INTERVAL) {
            *logged_at = Some(Instant::now());
            let limit = LOBBY_BYTES >> 20;
            tracing::info!(
                "sockets that are idle or have shown no valid token hold {limit} MB, so the oldest are closed"
            );
        }
    }
}

impl Drop for Occupant {
    fn drop(&mut self) {
        self.state.get_mut().ticket.inspect(|ticket| LOBBY.lock().remove(*ticket));
    }
}

impl Admitted {
    pub fn place(&self) -> &Place {
        &self.0
    }
}

impl Drop for Admitted {
    fn drop(&mut self) {
        self.0.change(|state, lobby| state.ticket = Some(lobby.next_ticket()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KB: usize = 1 << 10;

    #[test]
    fn the_oldest_of_the_kind_that_holds_more_are_closed() {
        for (what, sizes, expected) in [
            ("all fit", vec![40, 40, 200], vec![]),
            ("large ones close each other", vec![40, 100, 100, 100, 100], vec![1, 2]),
            ("a small one closes a large one", vec![10, 140, 140, 40], vec![1]),
            ("small ones close each other", vec![70, 60, 60, 60, 60], vec![1]),
            ("silent ones give way to one that speaks", [vec![20; 15], vec![40]].concat(), vec![0, 1]),
        ] {
            let mut lobby = Lobby::new(300 * KB);
            let mut closed = Vec::new();
            for (number, size) in sizes.into_iter().enumerate() {
                let ticket = lobby.next_ticket();
                closed.extend(lobby.put(ticket, size * KB, number));
            }
            assert_eq!(closed, expected, "{what}");
        }
    }

    #[test]
    fn one_that_grows_keeps_its_age_and_one_that_leaves_frees_its_bytes() {
        let mut lobby = Lobby::new(300 * KB);
        let [old, new] = [lobby.next_ticket(), lobby.next_ticket()];
        assert!(lobby.put(old, KB, "old").is_empty() && lobby.put(new, 200 * KB, "new").is_empty());
        assert_eq!(lobby.put(old, 200 * KB, "old"), ["old"]);
        lobby.remove(new);
        assert_eq!((lobby.small.bytes, lobby.large.bytes), (0, 0));
    }
}
