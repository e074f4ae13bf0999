//! Decides which streams are written down, and which are ended. It does no I/O, and reads no clock.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use sakia_storage::{DeviceInfo, DeviceKey, DeviceRecord, REVOCATION_RETENTION, RecentRevocations, UserKey};
use tokio_util::sync::CancellationToken;

/// A stream that trails by less counts as current, or each checkpoint would cost a write for each of its devices.
const LAG_IGNORED: Duration = Duration::from_secs(2);
/// An open stream is written this often though nothing has changed, so that it does not expire.
const REWRITE_AFTER: Duration = Duration::from_mins(15);
/// While Postgres takes no writes, the ends of further streams are dropped, unless it has them as open.
const UNWRITTEN_ENDS_MAX: usize = 20_000;
/// Once those have texts of this size, further ones keep little more than their user.
const UNWRITTEN_END_BYTES_MAX: usize = 8 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct StreamNumber(i64);

/// Who opens a stream.
pub struct Opener {
    pub device: DeviceKey,
    pub user: UserKey,
    /// The token was issued at this time, in seconds since the epoch.
    pub issued_at: i64,
    pub info: Arc<DeviceInfo>,
    /// Whether the stream only empties its device.
    pub is_offboarded: bool,
    /// The roster cancels this when the token is revoked, or the user is offboarded or readmitted.
    pub revoked: CancellationToken,
}

/// How much of what there is a stream has been sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum SyncState {
    NeverSynced,
    BehindSince(Instant),
    Current,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum StreamState {
    Open,
    Ended,
}

/// What Postgres has of a stream.
#[derive(Clone, Copy)]
struct Written {
    at: Instant,
    sync_state: SyncState,
}

struct RosterEntry {
    opener: Opener,
    opened_at: Instant,
    state: StreamState,
    sync_state: SyncState,
    error: Option<String>,
    written: Option<Written>,
}

/// Records on their way to Postgres.
pub struct DueRecords {
    /// Each device has one record here, that of its newest stream.
    pub records: Vec<DeviceRecord>,
    covers: Vec<(StreamNumber, StreamState, Written)>,
}

#[derive(Default)]
pub struct Roster {
    entries: HashMap<StreamNumber, RosterEntry>,
    opened: i64,
    unwritten_ends: usize,
    unwritten_end_bytes: usize,
    /// For each revoked user, the earliest `iat` that is accepted.
    revoked: HashMap<UserKey, i64>,
    offboarded: HashSet<UserKey>,
}

impl Roster {
    pub fn is_offboarded(&self, user: UserKey) -> bool {
        self.offboarded.contains(&user)
    }

    /// No token of an offboarded user is refused, since her devices must connect in order to be emptied.
    pub fn is_revoked(&self, user: UserKey, issued_at: i64) -> bool {
        !self.is_offboarded(user) && self.revoked.get(&user).is_some_and(|issued_before| issued_at < *issued_before)
    }

    /// Revocations are only added or expire, so a restore of Postgres brings no token back to a process that runs.
    pub fn apply_revocations(&mut self, recent: &RecentRevocations) {
        let mut has_changed = false;
        for revocation in &recent.revocations {
            let known = self.revoked.entry(revocation.user).or_default();
            has_changed |= revocation.issued_before > *known;
            if revocation.issued_before >= *known {
                has_changed |= match revocation.is_offboarded {
                    true => self.offboarded.insert(revocation.user),
                    false => self.offboarded.remove(&revocation.user),
                };
            }
            *known = revocation.issued_before.max(*known);
        }
        if !has_changed {
            return;
        }
        let expired = recent.read_at - REVOCATION_RETENTION.as_secs() as i64;
        self.revoked.retain(|_, issued_before| *issued_before > expired);
        for entry in self.entries.values() {
            self.end_if_revoked(&entry.opener);
        }
    }

    pub fn open(&mut self, opener: Opener, now: Instant) -> StreamNumber {
        // A WebSocket shows its token once, and may open a stream long after.
        self.end_if_revoked(&opener);
        self.opened += 1;
        let number = StreamNumber(self.opened);
        let sync_state = SyncState::NeverSynced;
        self.entries.insert(
            number,
            RosterEntry { opener, opened_at: now, state: StreamState::Open, sync_state, error: None, written: None },
        );
        number
    }

    pub fn fall_behind(&mut self, stream: StreamNumber, now: Instant) {
        if let Some(entry) = self.entries.get_mut(&stream).filter(|entry| entry.sync_state == SyncState::Current) {
            entry.sync_state = SyncState::BehindSince(now);
        }
    }

    pub fn catch_up(&mut self, stream: StreamNumber) {
        if let Some(entry) = self.entries.get_mut(&stream) {
            entry.sync_state = SyncState::Current;
        }
    }

    pub fn end(&mut self, stream: StreamNumber, error: Option<String>) {
        let Some(entry) = self.entries.get_mut(&stream) else { return };
        if entry.written.is_none() && self.unwritten_ends >= UNWRITTEN_ENDS_MAX {
            self.entries.remove(&stream);
            return;
        }
        if self.unwritten_end_bytes > UNWRITTEN_END_BYTES_MAX {
            let DeviceInfo { user, client_id, .. } = &*entry.opener.info;
            entry.opener.info =
                Arc::new(DeviceInfo { user: user.clone(), client_id: client_id.clone(), ..DeviceInfo::default() });
        }
        self.unwritten_end_bytes += entry.opener.info.bytes();
        entry.state = StreamState::Ended;
        entry.error = error;
        self.unwritten_ends += 1;
    }

    /// Postgres has one row for each device, so the end of one stream hides the device's other streams. This has the
    /// open streams of such devices written again.
    pub fn rewrite(&mut self, away: &[DeviceKey]) {
        let away: HashSet<_> = away.iter().collect();
        for entry in self.entries.values_mut().filter(|entry| away.contains(&entry.opener.device)) {
            entry.written = None;
        }
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The streams that Postgres does not have as they are.
    pub fn due(&self, now: Instant) -> DueRecords {
        let mut due: Vec<_> = self.entries.iter().filter(|(_, entry)| entry.is_due(now)).collect();
        due.sort_unstable_by_key(|(number, _)| **number);
        let mut newest = HashMap::<DeviceKey, DeviceRecord>::default();
        let mut covers = Vec::new();
        for (number, entry) in due {
            covers.push((*number, entry.state, Written { at: now, sync_state: entry.shown_sync_state(now) }));
            let mut record = entry.record(*number, now);
            if let Some(mut earlier) = newest.remove(&record.device) {
                if earlier.is_open && !record.is_open {
                    std::mem::swap(&mut earlier, &mut record);
                }
                record.error = record.error.or(earlier.error);
                record.behind = record.behind.or(earlier.behind.map(|behind| behind.max(LAG_IGNORED)));
            }
            newest.insert(record.device, record);
        }
        DueRecords { records: newest.into_values().collect(), covers }
    }

    pub fn mark_written(&mut self, batch: DueRecords) {
        for (number, state, written) in batch.covers {
            if state == StreamState::Ended {
                self.unwritten_end_bytes -= self.entries.remove(&number).map_or(0, |entry| entry.opener.info.bytes());
                self.unwritten_ends -= 1;
            } else if let Some(entry) = self.entries.get_mut(&number) {
                entry.written = Some(written);
            }
        }
    }

    fn end_if_revoked(&self, opener: &Opener) {
        if self.is_revoked(opener.user, opener.issued_at) || opener.is_offboarded != self.is_offboarded(opener.user) {
            opener.revoked.cancel();
        }
    }
}

impl RosterEntry {
    fn shown_sync_state(&self, now: Instant) -> SyncState {
        match self.sync_state {
            SyncState::BehindSince(since) if now - since < LAG_IGNORED => SyncState::Current,
            sync_state => sync_state,
        }
    }

    fn is_due(&self, now: Instant) -> bool {
        let is_stale =
            |written: Written| written.sync_state != self.shown_sync_state(now) || now - written.at >= REWRITE_AFTER;
        self.state == StreamState::Ended || self.written.is_none_or(is_stale)
    }

    fn record(&self, number: StreamNumber, now: Instant) -> DeviceRecord {
        DeviceRecord {
            device: self.opener.device,
            user: self.opener.user,
            info: self.opener.info.clone(),
            stream: number.0,
            is_open: self.state == StreamState::Open,
            age: now - self.opened_at,
            behind: match self.shown_sync_state(now) {
                SyncState::NeverSynced => None,
                SyncState::BehindSince(since) => Some(now - since),
                SyncState::Current => Some(Duration::ZERO),
            },
            error: self.error.clone(),
        }
    }
}

#[cfg(test)]
mod tests {
    use sakia_storage::Revocation;

    use super::*;

    fn opener(user: &str, issued_at: i64) -> Opener {
        let device = DeviceKey::new(user, None);
        Opener {
            device,
            user: UserKey::new(user),
            issued_at,
            info: Arc::default(),
            is_offboarded: false,
            revoked: CancellationToken::new(),
        }
    }

    fn revocation(user: &str, issued_before: i64) -> RecentRevocations {
        RecentRevocations {
            read_at: issued_before,
            revocations: vec![Revocation { user: UserKey::new(user), issued_before, is_offboarded: false }],
        }
    }

    fn write(roster: &mut Roster, now: Instant) -> Vec<DeviceRecord> {
        let batch = roster.due(now);
        let records = batch.records.clone();
        roster.mark_written(batch);
        records
    }

    #[test]
    fn a_stream_is_written_only_when_what_an_operator_sees_has_changed() {
        let start = Instant::now();
        let mut roster = Roster::default();
        let stream = roster.open(opener("ann", 0), start);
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
        let failed = roster.open(opener("ann", 0), now);
        roster.end(failed, Some("too many buckets".into()));
        roster.open(opener("ann", 0), now);
        let [record] = &write(&mut roster, now)[..] else { panic!("one device is one row") };
        assert!(record.is_open);
        assert_eq!(record.error.as_deref(), Some("too many buckets"));
    }

    #[test]
    fn an_older_stream_is_written_again_once_a_newer_one_has_ended() {
        let now = Instant::now();
        let mut roster = Roster::default();
        roster.open(opener("ann", 0), now);
        roster.open(opener("bob", 0), now);
        let newer = roster.open(opener("ann", 0), now);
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
        let written = roster.open(opener("bob", 0), now);
        write(&mut roster, now);
        for _ in 0..UNWRITTEN_ENDS_MAX + 10 {
            let stream = roster.open(opener("ann", 0), now);
            roster.end(stream, None);
        }
        roster.end(written, None);
        assert_eq!(roster.entries.len(), UNWRITTEN_ENDS_MAX + 1);
        assert_eq!(write(&mut roster, now).len(), 2);
        assert!(roster.is_empty());
    }

    #[test]
    fn ends_with_long_texts_are_bounded_in_bytes() {
        let now = Instant::now();
        let mut roster = Roster::default();
        let info = Arc::new(DeviceInfo { subscriptions: vec!["x".repeat(64 << 10)], ..DeviceInfo::default() });
        for _ in 0..1000 {
            let stream = roster.open(Opener { info: info.clone(), ..opener("ann", 0) }, now);
            roster.end(stream, None);
        }
        let held: usize = roster.entries.values().map(|entry| entry.opener.info.bytes()).sum();
        assert!(held <= UNWRITTEN_END_BYTES_MAX + info.bytes(), "{held}");
        write(&mut roster, now);
        assert_eq!(roster.unwritten_end_bytes, 0);
    }

    #[test]
    fn a_revocation_ends_the_earlier_tokens_of_its_user_whenever_their_streams_open() {
        for (user, issued_at, is_ended) in [("ann", 99, true), ("ann", 100, false), ("bob", 99, false)] {
            let mut roster = Roster::default();
            let open = |roster: &mut Roster| {
                let opener = opener(user, issued_at);
                let revoked = opener.revoked.clone();
                roster.open(opener, Instant::now());
                revoked
            };
            let before = open(&mut roster);
            roster.apply_revocations(&revocation("ann", 100));
            roster.apply_revocations(&revocation("ann", 50));
            let after = open(&mut roster);
            assert_eq!([before.is_cancelled(), after.is_cancelled()], [is_ended; 2], "{user} at {issued_at}");
        }
    }

    #[test]
    fn offboarding_ends_streams_with_any_token_and_lasts_until_a_readmission_ends_those_that_empty() {
        let (mut roster, ann) = (Roster::default(), UserKey::new("ann"));
        let open = |roster: &mut Roster| {
            let opener = Opener { is_offboarded: roster.is_offboarded(ann), ..opener("ann", i64::MAX) };
            let ended = opener.revoked.clone();
            roster.open(opener, Instant::now());
            ended
        };
        let syncing = open(&mut roster);
        let mut offboarding = revocation("ann", 100);
        offboarding.revocations[0].is_offboarded = true;
        roster.apply_revocations(&offboarding);
        let emptying = open(&mut roster);
        roster.apply_revocations(&revocation("ann", 50));
        roster.apply_revocations(&revocation("bob", 30 * 86_400));
        assert!(syncing.is_cancelled() && !emptying.is_cancelled() && !roster.is_revoked(ann, 0));
        roster.apply_revocations(&revocation("ann", 31 * 86_400));
        assert!(emptying.is_cancelled() && !roster.is_offboarded(ann) && roster.is_revoked(ann, 0));
    }

    #[test]
    fn a_revocation_is_forgotten_once_its_tokens_have_expired() {
        let mut roster = Roster::default();
        roster.apply_revocations(&revocation("ann", 100));
        roster.apply_revocations(&revocation("bob", 100 + 7 * 86_400));
        assert!(roster.is_revoked(UserKey::new("ann"), 0));
        roster.apply_revocations(&revocation("bob", 100 + 9 * 86_400));
        assert_eq!(roster.revoked.len(), 1);
    }
}
