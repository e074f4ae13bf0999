//! Asks the leader for a verification, follows it, and sums up its result.

use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, anyhow, ensure};
use sakia_storage::verify::{Difference, PARTS, Phase, Verification, VerificationId};
use sakia_storage::{Status, Storage};
use serde::Serialize;

use crate::observe::health::{FIRST_LEADER_WAIT, Health, OUTAGE_WAIT};

const POLL: Duration = Duration::from_millis(100);
/// Shorter holds are part of normal work.
const HELD_AFTER_SECONDS: u64 = 3;

pub struct Options {
    pub repairs: bool,
    /// The most rows to read in a second.
    pub rate: Option<i64>,
    pub restarts: bool,
}

/// Resumes the unfinished verification, unless one of the two repairs and the other does not.
pub async fn request(storage: &Storage, Options { repairs, rate, restarts }: Options) -> Result<Follower> {
    const BUSY: &str =
        "another verification is running, and differs in --repair. CheckpointHold for it, or add --restart";
    storage.check_schema().await?;
    let (active, next) = storage.inspect().current_deployments().await?;
    ensure!(active.is_some() || next.is_some(), "no sync rules are deployed, so there is nothing to verify");
    let store = storage.verifications();
    let unfinished = store.unfinished().await?;
    if let Some(other) = unfinished.as_ref().filter(|other| restarts || other.is_paused && other.repairs != repairs) {
        store.abandon(other.id).await?;
    }
    let id = store.request(repairs, rate).await?.context(BUSY)?;
    let is_resumed = unfinished.is_some_and(|other| other.id == id);
    Ok(Follower { storage: storage.clone(), id, is_resumed, give_up_at: Instant::now() + FIRST_LEADER_WAIT })
}

pub struct Follower {
    storage: Storage,
    id: VerificationId,
    pub is_resumed: bool,
    give_up_at: Instant,
}

pub enum Look {
    Running { stage: &'static str, detail: String, done: u64, total: u64 },
    Finished(Summary),
}

impl Follower {
    /// Waits a moment, and says how far the verification is. It is paused if something keeps it back for long.
    pub async fn next(&mut self) -> Result<Look> {
        tokio::time::sleep(POLL).await;
        let store = self.storage.verifications();
        let read = tokio::try_join!(store.get(self.id), self.storage.inspect().status());
        let obstacle = match read {
            Ok((verification, status)) => {
                let verification = verification.context("another `sakia verify` has started over")?;
                if let Some(summary) = Summary::of(&verification) {
                    return Ok(Look::Finished(summary));
                }
                ensure!(!verification.is_paused, "another `sakia verify` has paused it. Run this again to resume");
                if status.leader.is_none() {
                    "no process replicates".into()
                } else if let Some(error) = verification.progress.error {
                    error
                } else {
                    self.give_up_at = Instant::now() + OUTAGE_WAIT;
                    return Ok(running(&verification, &status));
                }
            }
            Err(error) => error.to_string(),
        };
        if Instant::now() > self.give_up_at {
            return Err(self.pause(&obstacle).await);
        }
        Ok(waiting(&obstacle))
    }

    /// Returns what to tell the operator.
    pub async fn pause(&self, why: &str) -> Error {
        match self.storage.verifications().pause(self.id).await {
            Ok(()) => anyhow!("the verification is paused, because {why}. Run the same command to resume it"),
            Err(error) => anyhow!("the verification is unfinished, and could not be paused: {error}"),
        }
    }
}

fn waiting(why: &str) -> Look {
    Look::Running { stage: "Waiting", detail: format!(": {why}"), done: 0, total: 0 }
}

fn running(Verification { progress, .. }: &Verification, status: &Status) -> Look {
    let health = Health::of(status);
    let hold = health.hold.filter(|hold| hold.age_seconds >= HELD_AFTER_SECONDS);
    if let Some(why) = health.stall.or(hold.map(|hold| hold.description.to_string())) {
        return waiting(&why);
    }
    let (stage, done, total, unit) = match progress.phase {
        Phase::Requested => return Look::Running { stage: "Requested", detail: String::new(), done: 0, total: 0 },
        Phase::Ledger { .. } => ("1/4 Reading the ledger", progress.ledger_rows, progress.documents_estimated, "rows"),
        Phase::Buckets { .. } => ("2/4 Reading the buckets", progress.stored_rows, progress.ledger_rows, "rows"),
        Phase::Source { .. } => ("3/4 Reading MongoDB", progress.documents, progress.documents_estimated, "documents"),
        Phase::Matching { part } => ("4/4 Matching", part.min(PARTS) as u64, PARTS as u64, "parts"),
        Phase::Done => ("4/4 Matching", PARTS as u64, PARTS as u64, "parts"),
    };
    let (total, found) = (total.max(done), progress.findings.found);
    Look::Running {
        stage,
        detail: format!(": {done} of about {total} {unit}, {}", counted(found, "difference")),
        done,
        total,
    }
}

/// A finished verification, as the command, `sakia status` and the console show it.
#[derive(Serialize)]
pub struct Summary {
    /// The result in a few words.
    pub verdict: String,
    pub found: u64,
    pub repaired: u64,
    pub unrepaired: u64,
    /// The first that were found.
    pub differences: Vec<Difference>,
    pub documents: u64,
    pub rows: u64,
    /// What has ended it early.
    pub error: Option<String>,
    pub started_at_ms: i64,
    pub finished_at_ms: i64,
}

impl Summary {
    pub async fn last(storage: &Storage) -> Result<Option<Self>, sakia_storage::Error> {
        Ok(storage.verifications().last_finished().await?.as_ref().and_then(Self::of))
    }

    fn of(Verification { progress, started_at_ms, finished_at_ms, .. }: &Verification) -> Option<Self> {
        let findings = &progress.findings;
        let verdict = match (&progress.error, findings.found, findings.repaired) {
            (Some(error), ..) => format!("it could not finish, because {error}"),
            (None, 0, _) => "nothing differs".into(),
            (None, found, 0) => counted(found, "difference"),
            (None, found, repaired) => format!("{}, {repaired} repaired", counted(found, "difference")),
        };
        Some(Self {
            finished_at_ms: (*finished_at_ms)?,
            verdict,
            found: findings.found,
            repaired: findings.repaired,
            unrepaired: findings.unrepaired(),
            differences: findings.examples.clone(),
            documents: progress.documents,
            rows: progress.ledger_rows,
            error: progress.error.clone(),
            started_at_ms: *started_at_ms,
        })
    }

    pub fn extent(&self) -> String {
        format!("{} and {}", counted(self.documents, "document"), counted(self.rows, "row"))
    }
}

fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
