//! How the leader tells the hub of its own process about a commit, which spares that hub a query of Postgres.
//!
//! Other hubs get only a notification. That cannot carry the rows, since any role that may connect to the database may
//! listen.

use std::sync::Arc;

use tokio::sync::watch;

use super::{
    checkpoint::Checkpoint,
    follow::{BucketChange, Changes, Delta, Followed},
    page::Served,
};
use crate::{
    format::segment::{Segment, Stored, superseded_ids},
    ids::{CommitNumber, LeaseToken, OpId},
};

/// Of the segments of a commit that is handed over, before compression.
const BYTES_MAX: i64 = 64 << 10;

/// A commit of this process that hubs are notified of.
pub struct OwnCommit {
    pub(crate) lease: LeaseToken,
    /// Every checkpoint from this commit up to the present one shows clients the same.
    pub(crate) unchanged_from: CommitNumber,
    pub(crate) commit: CommitNumber,
    pub(crate) op: OpId,
    /// `None` unless they are few, and all that it changes for clients.
    pub(crate) segments: Option<Vec<Segment>>,
}

impl OwnCommit {
    pub(crate) fn copy_if_small(segments: &[Segment]) -> Option<Vec<Segment>> {
        let bytes: i64 = segments.iter().map(|segment| i64::from(segment.tally.size)).sum();
        (bytes <= BYTES_MAX).then(|| segments.to_vec())
    }

    /// What [`super::Follower::follow`] would give right after this commit. `None` if only Postgres can tell.
    pub fn follow(&self, since: &Checkpoint) -> Option<Followed> {
        if since.lease != self.lease || since.commit < self.unchanged_from {
            return None;
        }
        let mut changes = Changes::default();
        if since.commit >= self.commit {
            return Some(Followed { checkpoint: *since, delta: Delta::Listed(changes) });
        }
        for segment in self.segments.as_ref()?.iter().filter(|segment| segment.announced) {
            let change: &mut BucketChange = changes.buckets.entry(segment.bucket).or_default();
            change.state = segment.state;
            change.bytes += segment.tally.size as usize;
            change.segments.get_or_insert_default().push(served(segment));
        }
        let checkpoint = Checkpoint { op: self.op, commit: self.commit, ..*since };
        Some(Followed { checkpoint, delta: Delta::Listed(changes) })
    }
}

fn served(Segment { bucket, state, supersedes, body, .. }: &Segment) -> Served {
    Served {
        stored: Stored { bucket: *bucket, last_op: state.last_op, checksum: state.checksum, body: body.clone() },
        supersedes: superseded_ids(supersedes.as_deref().unwrap_or_default()).collect(),
    }
}

/// Holds the latest. A hub that has missed one asks Postgres.
pub(crate) type OwnCommitSender = watch::Sender<Option<Arc<OwnCommit>>>;

pub struct OwnCommits(pub(super) watch::Receiver<Option<Arc<OwnCommit>>>);

impl OwnCommits {
    /// Cancel-safe.
    pub async fn next(&mut self) -> Arc<OwnCommit> {
        while self.0.changed().await.is_ok() {
            if let Some(commit) = self.0.borrow_and_update().clone() {
                return commit;
            }
        }
        std::future::pending().await
    }

    /// Whether a notification with this payload is of a commit that comes this way too.
    pub(super) fn covers(&self, payload: &str) -> bool {
        self.0.borrow().as_ref().is_some_and(|commit| payload.parse() == Ok(commit.lease.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        format::segment::{BucketState, Tally},
        ids::{ViewId, ViewKey},
    };

    fn segment(view: i32, announced: bool) -> Segment {
        Segment {
            bucket: ViewKey::new(ViewId(view), "ann").as_bucket(),
            state: BucketState { last_op: OpId(8), ..BucketState::default() },
            tally: Tally { size: 100, ..Tally::default() },
            announced,
            supersedes: Some(3_i64.to_be_bytes().into()),
            body: Vec::new(),
        }
    }

    #[test]
    fn a_commit_leads_on_only_from_a_checkpoint_that_has_all_before_it() {
        let own = |segments| OwnCommit {
            lease: LeaseToken(1),
            unchanged_from: CommitNumber(5),
            commit: CommitNumber(7),
            op: OpId(8),
            segments,
        };
        let (listed, unlisted) = (own(Some(vec![segment(1, true), segment(2, false)])), own(None));
        for (what, own, lease, commit, expected) in [
            ("the checkpoint before it", &listed, 1, 5, Some((7, 1))),
            ("a later one that changed nothing", &listed, 1, 6, Some((7, 1))),
            ("one that lacks a change", &listed, 1, 4, None),
            ("one of another lease", &listed, 2, 6, None),
            ("one that a poll has brought past it", &listed, 1, 9, Some((9, 0))),
            ("a commit with other changes", &unlisted, 1, 6, None),
        ] {
            let since = Checkpoint { lease: LeaseToken(lease), commit: CommitNumber(commit), ..Checkpoint::default() };
            let outcome = own.follow(&since).map(|Followed { checkpoint, delta }| {
                let Delta::Listed(changes) = delta else { panic!("{what}") };
                assert!(changes.buckets.values().all(|one| one.segments.as_ref().unwrap()[0].supersedes == [OpId(3)]));
                (checkpoint.commit.0, changes.buckets.len())
            });
            assert_eq!(outcome, expected, "{what}");
        }
    }
}
