//! The one follower of checkpoints in a process.

use std::{
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use sakia_storage::{Follower, Status, Storage};
use tokio::sync::{Notify, Semaphore, watch};

use super::{
    budget::Budget,
    mail::{Current, PostOffice},
};
use crate::{
    base::refusal::{Kind, Refusal},
    base::trouble::Trouble,
    config::Limits,
    deploy::deployed::Deployed,
};

/// How long the answer to "how far is the first snapshot?" is reused.
const PROGRESS_LASTS: Duration = Duration::from_millis(500);

pub struct Hub {
    pub(super) storage: Storage,
    pub(super) limits: Limits,
    pub(super) office: Mutex<PostOffice>,
    /// For pages of downloads. When it runs out, pages get small, so nobody waits for a client that has stalled.
    pub(super) pages: Budget,
    /// For rows that are larger than a page.
    pub(super) large_rows: Budget,
    pub(super) tails: Budget,
    /// Bounds the segments that are being read and decoded.
    pub(super) reads: Semaphore,
    hurry: Arc<Notify>,
    /// Odd while a look at storage is under way.
    looks: watch::Sender<u64>,
    followed_at: Mutex<Instant>,
    progress: tokio::sync::Mutex<Option<(Instant, String)>>,
}

impl Hub {
    pub fn start(storage: Storage, limits: Limits) -> Arc<Self> {
        let hub = Arc::new(Self {
            storage: storage.clone(),
            limits,
            office: Mutex::default(),
            pages: Budget::new(48 << 20),
            large_rows: Budget::new(64 << 20),
            tails: Budget::new(16 << 20),
            reads: Semaphore::new(limits.read_concurrency.clamp(1, 1024)),
            hurry: Arc::default(),
            looks: watch::Sender::new(0),
            followed_at: Mutex::new(Instant::now()),
            progress: tokio::sync::Mutex::default(),
        });
        tokio::spawn(follow(Arc::downgrade(&hub), storage, hub.hurry.clone()));
        hub
    }

    /// How long ago this process last saw the newest checkpoint.
    pub fn staleness(&self) -> Duration {
        self.followed_at.lock().elapsed()
    }

    /// Whether a download waits for memory that other clients hold.
    pub fn budget_is_contended(&self) -> bool {
        self.large_rows.is_contended()
    }

    /// Waits for a look at storage that starts after this call.
    pub(super) async fn refresh(&self) {
        let mut looks = self.looks.subscribe();
        let done = (*looks.borrow() + 3) & !1;
        self.hurry.notify_one();
        let _ = looks.wait_for(|looks| *looks >= done).await;
    }

    /// The rules of the newest checkpoint.
    pub async fn deployed(&self) -> Result<Arc<Deployed>, Refusal> {
        Ok(self.current().await?.deployed)
    }

    /// What is being served, or why nothing is.
    pub(super) async fn current(&self) -> Result<Current, Refusal> {
        let _ = self.looks.subscribe().wait_for(|looks| *looks >= 2).await;
        if let Some(current) = self.office.lock().current.clone() {
            return Ok(current);
        }
        let mut progress = self.progress.lock().await;
        let (_, details) = match progress.take().filter(|(at, _)| at.elapsed() < PROGRESS_LASTS) {
            Some(recent) => progress.insert(recent),
            None => progress.insert((Instant::now(), describe(self.storage.inspect().status().await))),
        };
        Err(Refusal::new(Kind::NoCheckpoint, "The first snapshot is not published yet").with_details(details.clone()))
    }

    async fn look(&self, follower: &mut Follower) -> anyhow::Result<()> {
        let (known, is_unwatched) = {
            let office = self.office.lock();
            (office.current.clone(), office.is_empty())
        };
        let since = known.as_ref().map(|known| &known.checkpoint).filter(|_| !is_unwatched);
        let (current, changed) = match follower.follow(since).await? {
            Some((checkpoint, _)) if known.as_ref().is_some_and(|known| known.checkpoint == checkpoint) => {
                return Ok(());
            }
            Some((checkpoint, changed)) => {
                let is_same = |known: &Current| {
                    (known.checkpoint.lease, known.checkpoint.deployment) == (checkpoint.lease, checkpoint.deployment)
                };
                let deployed = match known {
                    Some(known) if is_same(&known) => known.deployed,
                    _ => {
                        let loaded = Deployed::load(&self.storage, checkpoint.deployment).await?;
                        known
                            .map(|known| known.deployed)
                            .filter(|known| known.is_same(&loaded))
                            .unwrap_or_else(|| loaded.into())
                    }
                };
                (Some(Current { checkpoint, deployed }), changed)
            }
            None => (None, None),
        };
        self.office.lock().deliver(current, changed, &self.tails);
        Ok(())
    }
}

async fn follow(hub: Weak<Hub>, storage: Storage, hurry: Arc<Notify>) {
    let (hints, mut follower) = (storage.serve().hints(), storage.serve().follower());
    let mut trouble = Trouble::new("following checkpoints");
    while let Some(hub) = hub.upgrade() {
        hub.looks.send_modify(|looks| *looks += 1);
        let result = hub.look(&mut follower).await;
        hub.looks.send_modify(|looks| *looks += 1);
        match result {
            Ok(()) => {
                *hub.followed_at.lock() = Instant::now();
                trouble.end();
            }
            // The process that replicates has yet to migrate.
            Err(error) if error.downcast_ref().is_some_and(sakia_storage::Error::is_unmigrated) => {
                hub.office.lock().deliver(None, None, &hub.tails);
            }
            Err(error) => {
                trouble.pause_after(&error).await;
                continue;
            }
        }
        tokio::select! {
            () = hints.wait() => {}
            () = hurry.notified() => {}
        }
    }
}

/// Anyone with a token may read this, so it names no host and no error.
fn describe(status: Result<Status, sakia_storage::Error>) -> String {
    match status {
        Err(error) if error.is_unmigrated() => "The storage has not been migrated".into(),
        Err(_) => "The storage cannot be read; the service's log has the cause".into(),
        Ok(status) if status.leader.is_none() => "No process is replicating".into(),
        Ok(status) if status.report.error.is_some() => {
            "Replication is interrupted; `sakia status` has the cause".into()
        }
        Ok(status) => match status.progress() {
            (_, 0) if status.reconciling.is_empty() => {
                "The snapshot has not begun, or no sync rules are deployed".into()
            }
            (scanned, all) => format!("The snapshot has scanned {scanned} of about {all} documents"),
        },
    }
}
