//! The one follower of checkpoints in a process.

use std::{
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use sakia_common::deployed::Deployed;
use sakia_common::trouble::Trouble;
use sakia_storage::{
    BucketChange, BucketKey, Changes, Checkpoint, Delta, Error, Followed, Follower, Hints, OpId, OwnCommit, OwnCommits,
    Storage,
};

use super::{
    shared::{Current, Hub, Outage},
    tails::Tail,
    watches::{Event, Watch},
};
use crate::limits::Limits;
use crate::metrics::Metrics;

/// Long enough for a restart of Postgres, or for one dead connection to be noticed and replaced.
const CUT_OFF_AFTER: Duration = Duration::from_secs(15);
/// With more changes than this between two checkpoints, it is cheaper for everyone to look for themselves.
const CHANGES_MAX: usize = 100_000;
/// A bucket that gains more is downloaded in pages.
const TAIL_BYTES_MAX: usize = 1 << 20;
/// Of all the tails of one checkpoint.
const LOOK_BYTES_MAX: usize = 4 << 20;

/// Makes a process's hub, and keeps it at the newest checkpoint from now on.
pub fn start_hub(storage: Storage, limits: Limits, metrics: Arc<Metrics>) -> Arc<Hub> {
    let hub = Arc::new(Hub::new(storage, limits, metrics));
    tokio::spawn(follow(hub.clone()));
    let sweeper = hub.clone();
    tokio::spawn(async move { sweeper.line_cache().keep_sweeping().await });
    let reporter = hub.clone();
    tokio::spawn(async move { reporter.downloads().keep_reporting(reporter.storage()).await });
    hub
}

async fn follow(hub: Arc<Hub>) {
    let hints = hub.storage().serve().hints();
    let mut own_commits = hub.storage().serve().own_commits();
    let mut follower = hub.storage().serve().follower();
    let mut trouble = Trouble::new("following checkpoints");
    loop {
        let number = hub.polls().begin();
        let outcome = watch_over(&hub, poll(&hub, &mut follower)).await;
        hub.tails().evict(Instant::now());
        if let Err(error) = outcome {
            match error.downcast_ref() {
                Some(Error::SchemaTooNew) => hub.begin_outage(Outage::SchemaTooNew),
                Some(Error::SchemaTooOld) => hub.begin_outage(Outage::SchemaTooOld),
                _ => {}
            }
            trouble.pause_after(&error).await;
            continue;
        }
        hub.note_success(number);
        trouble.end();
        until_poll_is_due(&hub, &hints, &mut own_commits).await;
    }
}

/// Meanwhile it publishes the commits of a leader in this process, as long as they need no query.
async fn until_poll_is_due(hub: &Hub, hints: &Hints, own_commits: &mut OwnCommits) {
    let publishing = async { while publish_own(hub, &*own_commits.next().await).is_some() {} };
    tokio::select! {
        () = publishing => {}
        () = hints.wait() => {}
        () = hub.polls().until_asked() => {}
    }
}

/// `None` leaves it to a poll.
fn publish_own(hub: &Hub, commit: &OwnCommit) -> Option<()> {
    // A poll waits for the replica to have the checkpoint, without which clients' reads would go to the primary.
    let known = hub.board().current.clone().filter(|_| hub.storage().serve().replica().is_none())?;
    let Followed { checkpoint, delta: Delta::Listed(mut changes) } = commit.follow(&known.checkpoint)? else {
        return None;
    };
    changes.buckets.iter_mut().for_each(|(key, change)| _ = keep_if_watched(hub, *key, change));
    let events = events(hub, changes, known.checkpoint.op);
    hub.publish(Some(Current { checkpoint, deployed: known.deployed }), Some(&events));
    Some(())
}

/// Begins an outage once no poll has succeeded for too long, whether they fail or hang.
async fn watch_over(hub: &Hub, poll: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    let mut poll = pin!(poll);
    if hub.outage().is_none() {
        let time_left = CUT_OFF_AFTER.saturating_sub(hub.staleness());
        if let Ok(outcome) = tokio::time::timeout(time_left, &mut poll).await {
            return outcome;
        }
        hub.begin_outage(Outage::CutOff);
    }
    poll.await
}

async fn poll(hub: &Hub, follower: &mut Follower) -> anyhow::Result<()> {
    let known = hub.board().current.clone();
    let changes_max = if hub.board().watches.is_empty() { 0 } else { CHANGES_MAX };
    let followed = match follower.follow(known.as_ref().map(|known| &known.checkpoint), changes_max).await {
        // The process that replicates has yet to create the schema.
        Err(error) if error.is_unmigrated() => None,
        followed => followed?,
    };
    let Some(Followed { checkpoint, delta }) = followed else {
        hub.publish(None, None);
        return Ok(());
    };
    let continued =
        known.filter(|known| known.deployed.version == checkpoint.deployment && !matches!(delta, Delta::OtherHistory));
    let Some(known) = continued else {
        let deployed = Deployed::load(hub.storage(), checkpoint.deployment).await?.into();
        hub.publish(Some(Current { checkpoint, deployed }), None);
        return Ok(());
    };
    let events = match delta {
        Delta::Listed(mut changes) => {
            fetch_tails(hub, follower, &mut changes, known.checkpoint.op, &checkpoint).await?;
            Some(events(hub, changes, known.checkpoint.op))
        }
        _ if known.checkpoint == checkpoint => Some(Vec::new()),
        _ => None,
    };
    hub.publish(Some(Current { checkpoint, deployed: known.deployed }), events.as_deref());
    Ok(())
}

/// Leaves the new segments in `changes` for the buckets that clients of this process hold, the smallest first.
async fn fetch_tails(
    hub: &Hub,
    follower: &mut Follower,
    changes: &mut Changes,
    after: OpId,
    checkpoint: &Checkpoint,
) -> Result<(), Error> {
    let mut lacking = Vec::new();
    for (key, change) in &mut changes.buckets {
        if keep_if_watched(hub, *key, change) && change.segments.is_none() && change.bytes <= TAIL_BYTES_MAX {
            lacking.push((change.bytes, *key));
        }
    }
    lacking.sort_unstable();
    let mut total = 0;
    let fitting = lacking.into_iter().take_while(|(bytes, _)| {
        total += bytes;
        total <= LOOK_BYTES_MAX
    });
    let buckets: Vec<BucketKey> = fitting.map(|(_, key)| key).collect();
    if buckets.is_empty() {
        return Ok(());
    }
    let segments = match follower.segments(checkpoint, &buckets, after).await {
        // Clients will find that out too.
        Err(Error::Moved) => Vec::new(),
        segments => segments?,
    };
    for segment in segments {
        if let Some(change) = changes.buckets.get_mut(&segment.stored.bucket) {
            change.segments.get_or_insert_default().push(segment);
        }
    }
    Ok(())
}

/// Drops the segments of a bucket that no client of this process holds. Returns whether one does.
fn keep_if_watched(hub: &Hub, key: BucketKey, change: &mut BucketChange) -> bool {
    let is_watched = hub.is_watched(Watch::Bucket(key));
    change.segments.take_if(|_| !is_watched);
    is_watched
}

fn events(hub: &Hub, changes: Changes, after: OpId) -> Vec<Event> {
    let now = Instant::now();
    let buckets = changes.buckets.into_iter().map(|(key, change)| {
        let tail = change.segments.map(|segments| hub.tails().push(Tail::new(after, segments, change.bytes), now));
        Event::Bucket { key, state: change.state, tail }
    });
    let lookups = changes.lookups.into_iter().map(Event::Lookup);
    let reached = changes.write_checkpoints.into_iter().map(|(key, number)| Event::Reached(key, number));
    buckets.chain(lookups).chain(reached).collect()
}
