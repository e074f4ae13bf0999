//! Following a deployment until it settles, with a progress bar on a terminal and plain lines elsewhere.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use indicatif::{HumanCount, HumanDuration, ProgressBar, ProgressStyle};
use sakia::observe::health::Health;
use sakia::observe::logging::escape;
use sakia_storage::{CollectionId, Deployment, DeploymentState, Status, Storage, Version};

use super::history::find;
use crate::output::{note, share};

const POLL: Duration = Duration::from_millis(100);
const LINE_INTERVAL: Duration = Duration::from_secs(2);
/// For a replicator that is just starting.
const FIRST_LEADER_WAIT: Duration = Duration::from_secs(3);
/// For a standby to take over, or either side of Postgres to restart.
const OUTAGE_WAIT: Duration = Duration::from_secs(30);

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
    bar: ProgressBar,
    /// The size of each collection that has been seen in a scan, since storage forgets those that are done.
    sizes: HashMap<CollectionId, u64>,
    /// When the scan was first seen, and how far it had come.
    origin: Option<(Instant, u64)>,
    last_line: Option<(Instant, String)>,
}

impl Display {
    fn new() -> Self {
        let style = ProgressStyle::with_template("{bar:24} {wide_msg}").expect("the template is well formed");
        let bar = ProgressBar::new(1).with_style(style).with_finish(indicatif::ProgressFinish::AndClear);
        Self { bar, sizes: HashMap::new(), origin: None, last_line: None }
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
        if !self.bar.is_hidden() {
            self.bar.set_length(total.max(1));
            self.bar.set_position(done);
            self.bar.set_message(format!("{stage}{detail}"));
            return;
        }
        let line = format!("{stage}{detail}");
        let is_due = |(at, last): &(Instant, String)| {
            !last.starts_with(stage) || (at.elapsed() > LINE_INTERVAL && *last != line)
        };
        if self.last_line.as_ref().is_none_or(is_due) {
            note(&line);
            self.last_line = Some((Instant::now(), line));
        }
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
