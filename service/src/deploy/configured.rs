//! Deploying the rules that a process has in its config.
//!
//! That happens when the process starts, never when it takes the lease. And during a rolling update, a process that
//! restarts with the old file must not bring the old rules back, leak and all: they return only once no live process
//! carries newer ones.

use std::time::{Duration, Instant};

use sakia_storage::{Deployment, DeploymentState, Error, RulesHeartbeat, Storage};
use tokio_util::sync::CancellationToken;

const BEAT: Duration = Duration::from_secs(2);
/// A process that was heard from this lately lives.
const SILENCE_MAX: Duration = Duration::from_secs(6);
/// How long the newer rules must stay without a process. Theirs may be restarting, or cut off from Postgres.
const GRACE: Duration = Duration::from_secs(12);
const LEAVE_DEADLINE: Duration = Duration::from_secs(2);

pub struct Configured {
    storage: Storage,
    heartbeat: RulesHeartbeat,
    /// While these rules wait: when newer ones may last have had a process.
    outranked_at: Option<Instant>,
}

#[derive(Debug, PartialEq, Eq)]
enum Action {
    Nothing,
    Cancel,
    Request,
}

impl Configured {
    /// Requests the rules, unless they are active, on their way, or outranked.
    pub async fn offer(storage: &Storage, process: i64, rules: &str) -> Result<Self, Error> {
        let heartbeat = storage.requests().heartbeat(process, rules);
        heartbeat.beat().await?;
        let outranked_at = heartbeat.newer_silence().await?.map(|_| Instant::now());
        let configured = Self { storage: storage.clone(), heartbeat, outranked_at };
        if outranked_at.is_some() {
            tracing::warn!(
                "another process has newer sync rules than this one's config, so those stay in force. To go back to \
                 these, stop or update every process that has the newer ones"
            );
        } else {
            configured.deploy().await?;
        }
        Ok(configured)
    }

    /// Shows that this process lives, and deploys its rules once they are no longer outranked.
    pub async fn keep_beating(mut self, shutdown: &CancellationToken) {
        let beating = async {
            loop {
                tokio::time::sleep(BEAT).await;
                if let Err(error) = self.beat().await {
                    tracing::debug!("cannot tell other processes of this one's rules: {error}");
                    self.outranked_at = self.outranked_at.map(|_| Instant::now());
                }
            }
        };
        shutdown.run_until_cancelled(beating).await;
        // If this fails, the record falls silent, which comes to the same a little later.
        let _ = tokio::time::timeout(LEAVE_DEADLINE, self.heartbeat.leave()).await;
    }

    async fn beat(&mut self) -> Result<(), Error> {
        self.heartbeat.beat().await?;
        let Some(outranked_at) = self.outranked_at else { return Ok(()) };
        if self.heartbeat.newer_silence().await?.is_some_and(|silence| silence <= SILENCE_MAX) {
            self.outranked_at = Some(Instant::now());
        } else if outranked_at.elapsed() >= GRACE {
            tracing::info!("no process has the newer sync rules any more, so this one deploys its own");
            self.deploy().await?;
            self.outranked_at = None;
        }
        Ok(())
    }

    async fn deploy(&self) -> Result<(), Error> {
        let rules = self.heartbeat.rules();
        let unfinished = self.storage.inspect().unfinished_deployments().await?;
        let has_rules = |one: &Deployment| (one.state, one.rules == rules);
        let requests = self.storage.requests();
        let is_settled = match action(&unfinished.iter().map(has_rules).collect::<Vec<_>>()) {
            Action::Nothing => true,
            // It may have begun to switch meanwhile.
            Action::Cancel => requests.cancel_deployment().await?.is_some(),
            Action::Request => false,
        };
        if !is_settled {
            requests.request_deployment(rules, "config", false).await?;
        }
        Ok(())
    }
}

/// For each unfinished deployment, oldest first: its state, and whether it has the config's rules.
fn action(unfinished: &[(DeploymentState, bool)]) -> Action {
    match unfinished {
        [.., (_, true)] => Action::Nothing,
        [.., (_, true), (DeploymentState::Requested | DeploymentState::Building, false)] => Action::Cancel,
        _ => Action::Request,
    }
}

#[cfg(test)]
mod tests {
    use DeploymentState::*;

    use super::*;

    #[test]
    fn the_config_s_rules_end_up_active_by_the_shortest_way() {
        for (unfinished, expected) in [
            (&[][..], Action::Request),
            (&[(Active, true)], Action::Nothing),
            (&[(Active, false)], Action::Request),
            (&[(Active, false), (Building, true)], Action::Nothing),
            (&[(Active, true), (Building, false)], Action::Cancel),
            (&[(Active, true), (Switching, false)], Action::Request),
            (&[(Active, false), (Switching, true), (Requested, false)], Action::Cancel),
        ] {
            assert_eq!(action(unfinished), expected, "{unfinished:?}");
        }
    }
}
