//! Decides which streams are written down, and which are ended. It does no I/O, and reads no clock.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use sakia_storage::{DeviceKey, Greeting, REVOCATION_RETENTION, RevocationNews, Sighting, UserKey};
use tokio_util::sync::CancellationToken;

/// A stream that trails by less counts as current, or each checkpoint would cost a write for each of its devices.
const SLACK: Duration = Duration::from_secs(2);
/// An open stream is written this often though nothing has changed, so that it does not expire.
const REWRITE_AFTER: Duration = Duration::from_mins(15);
/// While Postgres takes no writes, the ends of further streams are dropped, unless it has them as open.
const UNWRITTEN_ENDS_MAX: usize = 20_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct StreamNumber(i64);

/// Who opens a stream.
pub struct Arrival {
    pub device: DeviceKey,
    pub user: UserKey,
    /// Of the token, in seconds since the epoch.
    pub issued_at: i64,
    pub greeting: Arc<Greeting>,
    /// Is cancelled when the token is revoked.
    pub revoked: CancellationToken,
}

/// How much of what there is a stream has been sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Standing {
    NeverSynced,
    BehindSince(Instant),
    Current,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Life {
    Open,
    Ended,
}

/// What Postgres has of a stream.
#[derive(Clone, Copy)]
struct Written {
    at: Instant,
    standing: Standing,
}

struct Entry {
    arrival: Arrival,
    opened_at: Instant,
    life: Life,
    standing: Standing,
    error: Option<String>,
    written: Option<Written>,
}

/// Sightings on their way to Postgres.
pub struct Batch {
    /// The newest of each device.
    pub sightings: Vec<Sighting>,
    covers: Vec<(StreamNumber, Life, Written)>,
}

#[derive(Default)]
pub struct Roster {
    entries: HashMap<StreamNumber, Entry>,
    opened: i64,
    unwritten_ends: usize,
    /// For each revoked user, the earliest `iat` that is accepted.
    revoked: HashMap<UserKey, i64>,
}

impl Roster {
    pub fn is_revoked(&self, user: UserKey, issued_at: i64) -> bool {
        self.revoked.get(&user).is_some_and(|issued_before| issued_at < *issued_before)
    }

    /// Only adds and expires, so a restore of Postgres brings no token back to a process that runs.
    pub fn hear(&mut self, news: &RevocationNews) {
        let mut has_changed = false;
        for revocation in &news.revocations {
            let known = self.revoked.entry(revocation.user).or_default();
            has_changed |= revocation.issued_before > *known;
            *known = revocation.issued_before.max(*known);
        }
        if !has_changed {
            return;
        }
        let expired = news.read_at - REVOCATION_RETENTION.as_secs() as i64;
        self.revoked.retain(|_, issued_before| *issued_before > expired);
        for entry in self.entries.values() {
            self.end_if_revoked(&entry.arrival);
        }
    }

    pub fn open(&mut self, arrival: Arrival, now: Instant) -> StreamNumber {
        // A WebSocket shows its token once, and may open a stream long after.
        self.end_if_revoked(&arrival);
        self.opened += 1;
        let number = StreamNumber(self.opened);
        let standing = Standing::NeverSynced;
        self.entries
            .insert(number, Entry { arrival, opened_at: now, life: Life::Open, standing, error: None, written: None });
        number
    }

    pub fn fall_behind(&mut self, stream: StreamNumber, now: Instant) {
        if let Some(entry) = self.entries.get_mut(&stream).filter(|entry| entry.standing == Standing::Current) {
            entry.standing = Standing::BehindSince(now);
        }
    }

    pub fn catch_up(&mut self, stream: StreamNumber) {
        if let Some(entry) = self.entries.get_mut(&stream) {
            entry.standing = Standing::Current;
        }
    }

    pub fn end(&mut self, stream: StreamNumber, error: Option<String>) {
        let Some(entry) = self.entries.get_mut(&stream) else { return };
        if entry.written.is_none() && self.unwritten_ends >= UNWRITTEN_ENDS_MAX {
            self.entries.remove(&stream);
            return;
        }
        entry.life = Life::Ended;
        entry.error = error;
        self.unwritten_ends += 1;
    }

    /// Postgres has one row for each device, so the end of one stream hides the device's other streams. This has the
    /// open streams of such devices written again.
    pub fn rewrite(&mut self, away: &[DeviceKey]) {
        let away: HashSet<_> = away.iter().collect();
        for entry in self.entries.values_mut().filter(|entry| away.contains(&entry.arrival.device)) {
            entry.written = None;
        }
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The streams that Postgres does not have as they are.
    pub fn due(&self, now: Instant) -> Batch {
        let mut due: Vec<_> = self.entries.iter().filter(|(_, entry)| entry.is_due(now)).collect();
        due.sort_unstable_by_key(|(number, _)| **number);
        let mut newest = HashMap::<DeviceKey, Sighting>::default();
        let mut covers = Vec::new();
        for (number, entry) in due {
            covers.push((*number, entry.life, Written { at: now, standing: entry.shown_standing(now) }));
            let mut sighting = entry.sighting(*number, now);
            if let Some(mut earlier) = newest.remove(&sighting.device) {
                if earlier.is_open && !sighting.is_open {
                    std::mem::swap(&mut earlier, &mut sighting);
                }
                sighting.error = sighting.error.or(earlier.error);
                sighting.behind = sighting.behind.or(earlier.behind.map(|behind| behind.max(SLACK)));
            }
            newest.insert(sighting.device, sighting);
        }
        Batch { sightings: newest.into_values().collect(), covers }
    }

    pub fn mark_written(&mut self, batch: Batch) {
        for (number, life, written) in batch.covers {
            if life == Life::Ended {
                self.entries.remove(&number);
                self.unwritten_ends -= 1;
            } else if let Some(entry) = self.entries.get_mut(&number) {
                entry.written = Some(written);
            }
        }
    }

    fn end_if_revoked(&self, arrival: &Arrival) {
        if self.is_revoked(arrival.user, arrival.issued_at) {
            arrival.revoked.cancel();
        }
    }
}

impl Entry {
    fn shown_standing(&self, now: Instant) -> Standing {
        match self.standing {
            Standing::BehindSince(since) if now - since < SLACK => Standing::Current,
            standing => standing,
        }
    }

    fn is_due(&self, now: Instant) -> bool {
        let is_stale =
            |written: Written| written.standing != self.shown_standing(now) || now - written.at >= REWRITE_AFTER;
        self.life == Life::Ended || self.written.is_none_or(is_stale)
    }

    fn sighting(&self, number: StreamNumber, now: Instant) -> Sighting {
        Sighting {
            device: self.arrival.device,
            user: self.arrival.user,
            greeting: self.arrival.greeting.clone(),
            stream: number.0,
            is_open: self.life == Life::Open,
            age: now - self.opened_at,
            behind: match self.shown_standing(now) {
                Standing::NeverSynced => None,
                Standing::BehindSince(since) => Some(now - since),
                Standing::Current => Some(Duration::ZERO),
            },
            error: self.error.clone(),
        }
    }
}

#[cfg(test)]
mod tests {
    use sakia_storage::Revocation;

    use super::*;

    fn arrival(user: &str, issued_at: i64) -> Arrival {
        let device = DeviceKey::new(user, None);
        Arrival {
            device,
            user: UserKey::new(user),
            issued_at,
            greeting: Arc::default(),
            revoked: CancellationToken::new(),
        }
    }

    fn revocation(user: &str, issued_before: i64) -> RevocationNews {
        RevocationNews {
            read_at: issued_before,
            revocations: vec![Revocation { user: UserKey::new(user), issued_before }],
        }
    }

    fn write(roster: &mut Roster, now: Instant) -> Vec<Sighting> {
        let batch = roster.due(now);
        let sightings = batch.sightings.clone();
        roster.mark_written(batch);
        sightings
    }

    #[test]
    fn a_stream_is_written_only_when_what_an_operator_sees_has_changed() {
        let start = Instant::now();
        let mut roster = Roster::default();
        let stream = roster.open(arrival("ann", 0), start);
        type Step<'a> = &'a dyn Fn(&mut Roster, Instant);
        let nothing: Step = &|_, _| {};
        let catch_up: Step = &|roster, _| roster.catch_up(stream);
        let fall_behind: Step = &|roster, now| roster.fall_behind(stream, now);
        let end: Step = &|roster, _| roster.end(stream, None);
        // The second, what happens in it, and the seconds behind of what is then written.
        let steps: [(u64, Step, &[Option<u64>]); 11] = [
            (0, nothing, &[None]),
            (1, fall_behind, &[]),
            (2, catch_up, &[Some(0)]),
            (3, fall_behind, &[]),
            (4, catch_up, &[]),
            (5, fall_behind, &[]),
            (8, fall_behind, &[Some(3)]),
            (9, nothing, &[]),
            (10, catch_up, &[Some(0)]),
            (1000, nothing, &[Some(0)]),
            (1001, end, &[Some(0)]),
        ];
        for (second, step, expected) in steps {
            let now = start + Duration::from_secs(second);
            step(&mut roster, now);
            let written = write(&mut roster, now);
            let behind: Vec<_> = written.iter().map(|one| one.behind.map(|behind| behind.as_secs())).collect();
            assert_eq!(behind, expected, "at {second} s");
        }
        assert!(roster.is_empty());
    }

    #[test]
    fn a_device_that_reconnects_is_written_once_and_keeps_its_error() {
        let now = Instant::now();
        let mut roster = Roster::default();
        let failed = roster.open(arrival("ann", 0), now);
        roster.end(failed, Some("too many buckets".into()));
        roster.open(arrival("ann", 0), now);
        let [sighting] = &write(&mut roster, now)[..] else { panic!("one device is one row") };
        assert!(sighting.is_open);
        assert_eq!(sighting.error.as_deref(), Some("too many buckets"));
    }

    #[test]
    fn an_older_stream_is_written_again_once_a_newer_one_has_ended() {
        let now = Instant::now();
        let mut roster = Roster::default();
        roster.open(arrival("ann", 0), now);
        roster.open(arrival("bob", 0), now);
        let newer = roster.open(arrival("ann", 0), now);
        write(&mut roster, now);
        roster.end(newer, None);
        let [end] = &write(&mut roster, now)[..] else { panic!("only the end is news") };
        roster.rewrite(&[end.device]);
        let [older] = &write(&mut roster, now)[..] else { panic!("only that device is written") };
        assert!(older.is_open && older.device == end.device);
    }

    #[test]
    fn ends_that_cannot_be_written_are_bounded() {
        let now = Instant::now();
        let mut roster = Roster::default();
        let written = roster.open(arrival("bob", 0), now);
        write(&mut roster, now);
        for _ in 0..UNWRITTEN_ENDS_MAX + 10 {
            let stream = roster.open(arrival("ann", 0), now);
            roster.end(stream, None);
        }
        roster.end(written, None);
        assert_eq!(roster.entries.len(), UNWRITTEN_ENDS_MAX + 1);
        assert_eq!(write(&mut roster, now).len(), 2);
        assert!(roster.is_empty());
    }

    #[test]
    fn a_revocation_ends_the_earlier_tokens_of_its_user_whenever_their_streams_open() {
        for (user, issued_at, is_ended) in [("ann", 99, true), ("ann", 100, false), ("bob", 99, false)] {
            let mut roster = Roster::default();
            let open = |roster: &mut Roster| {
                let arrival = arrival(user, issued_at);
                let revoked = arrival.revoked.clone();
                roster.open(arrival, Instant::now());
                revoked
            };
            let before = open(&mut roster);
            roster.hear(&revocation("ann", 100));
            roster.hear(&revocation("ann", 50));
            let after = open(&mut roster);
            assert_eq!([before.is_cancelled(), after.is_cancelled()], [is_ended; 2], "{user} at {issued_at}");
        }
    }

    #[test]
    fn a_revocation_is_forgotten_once_its_tokens_have_expired() {
        let mut roster = Roster::default();
        roster.hear(&revocation("ann", 100));
        roster.hear(&revocation("bob", 100 + 7 * 86_400));
        assert!(roster.is_revoked(UserKey::new("ann"), 0));
        roster.hear(&revocation("bob", 100 + 9 * 86_400));
        assert_eq!(roster.revoked.len(), 1);
    }
}
