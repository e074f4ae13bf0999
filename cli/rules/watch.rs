//! Following a deployment until it settles.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use indicatif::{HumanCount, HumanDuration};
use sakia::observe::health::{FIRST_LEADER_WAIT, Health, OUTAGE_WAIT};
use sakia::observe::logging::escape;
use sakia_storage::{CollectionId, Deployment, DeploymentState, Status, Storage, Version};

use super::history::find;
use crate::output::share;
use crate::progress::Progress;

const POLL: Duration = Duration::from_millis(100);

pub enum Ending {
    Settled(Deployment),
    Pending {
        has_leader: bool,
    },
    /// Storage could not be read.
    Unknown(anyhow::Error),
}

pub async fn watch(storage: &Storage, version: Version, timeout: Option<Duration>) -> Ending {
    let started = Instant::now();
    let mut display = Display::new();
    let mut give_up_at = started + FIRST_LEADER_WAIT;
    loop {
        let look = async { anyhow::Ok((storage.inspect().status().await?, find(storage, version).await?)) };
        let ending = match look.await {
            Ok((
                status,
                Deployment {
                    state: state @ (DeploymentState::Requested | DeploymentState::Building | DeploymentState::Switching),
                    ..
                },
            )) => {
                if status.leader.is_some() {
                    give_up_at = Instant::now() + OUTAGE_WAIT;
                }
                display.show(&status, state);
                Ending::Pending { has_leader: status.leader.is_some() }
            }
            Ok((_, deployment)) => return Ending::Settled(deployment),
            Err(error) => Ending::Unknown(error),
        };
        if Instant::now() > give_up_at || timeout.is_some_and(|timeout| started.elapsed() > timeout) {
            return ending;
        }
        tokio::time::sleep(POLL).await;
    }
}

struct Display {
    progress: Progress,
    /// The size of each collection that has been seen in a scan, since storage forgets those that are done.
    sizes: HashMap<CollectionId, u64>,
    /// When the scan was first seen, and how far it had come.
    origin: Option<(Instant, u64)>,
}

impl Display {
    fn new() -> Self {
        Self { progress: Progress::new(), sizes: HashMap::new(), origin: None }
    }

    fn show(&mut self, status: &Status, state: DeploymentState) {
        let (scanned, estimated) = status.progress();
        for collection in &status.reconciling {
            let size = collection.progress().1;
            self.sizes.insert(collection.id, size);
        }
        let total: u64 = self.sizes.values().sum();
        let left = estimated - scanned;
        let done = total.saturating_sub(left);
        let (stage, detail) = match Health::of(status).stall {
            Some(why) => ("Waiting", format!(": {}", escape(&why))),
            None if state == DeploymentState::Requested => ("Requested", String::new()),
            None if state == DeploymentState::Switching => ("Switching", String::new()),
            None if estimated > 0 => ("Building", format!(" {}{}", share(done, total), self.pace(done, left))),
            None if !status.reconciling.is_empty() || self.sizes.is_empty() => ("Building", String::new()),
            None => ("Catching up", String::new()),
        };
        self.progress.show(stage, &detail, done, total);
    }

    fn pace(&mut self, done: u64, left: u64) -> String {
        let (since, from) = *self.origin.get_or_insert((Instant::now(), done));
        let per_second = done.saturating_sub(from) as f64 / since.elapsed().as_secs_f64();
        match Duration::try_from_secs_f64(left as f64 / per_second) {
            Ok(left) if done > from => format!(", {}/s, {} left", HumanCount(per_second as u64), HumanDuration(left)),
            _ => String::new(),
        }
    }
}
