//! Reads what an operator's question needs from both databases.

use jiff::Timestamp;
use sakia_common::deployed::Deployed;
use sakia_rules::{Document, Limits};
use sakia_source::Source;
use sakia_storage::{Checkpoint, Storage};
use sakia_sync::refusal::{Kind, Refusal};
use serde::Deserialize;

use super::device::DeviceForm;
use super::document;
use super::grants::Grants;
use super::holdings::{Choice, Holdings};
use super::pasted::bare;
use super::verdict::{Audience, Case, Trace};
use crate::observe::health::Health;

/// How often an answer is begun, if compaction or new rules keep taking its checkpoint away.
const ATTEMPTS_MAX: usize = 5;
/// A lag below this is over before anyone has read about it.
const LAG_SECONDS_NOTED: u64 = 5;

#[derive(Deserialize)]
pub struct TraceQuestion {
    /// `name`, or `database.name`.
    pub collection: String,
    pub id: String,
    pub device: DeviceForm,
}

#[derive(Deserialize)]
pub struct HoldingsQuestion {
    device: DeviceForm,
    bucket: Option<String>,
    /// Part of a row's id.
    search: String,
}

pub struct Tracer<'a> {
    storage: &'a Storage,
    limits: Limits,
}

enum Halt {
    /// The checkpoint can no longer be read.
    Moved,
    Refused(Refusal),
}

impl From<Refusal> for Halt {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl From<sakia_storage::Error> for Halt {
    fn from(error: sakia_storage::Error) -> Self {
        match error {
            sakia_storage::Error::Moved => Self::Moved,
            error => Self::Refused(Refusal::new(Kind::Unavailable, error.to_string())),
        }
    }
}

impl<'a> Tracer<'a> {
    pub fn new(storage: &'a Storage, limits: &sakia_sync::Limits) -> Self {
        Self { storage, limits: Limits { buckets: limits.buckets, lookup_results: limits.lookup_results } }
    }

    pub async fn trace(&self, source: &Source, question: &TraceQuestion, now: Timestamp) -> Result<Trace, Refusal> {
        until_steady(|| self.try_trace(source, question, now)).await
    }

    pub async fn holdings(&self, question: &HoldingsQuestion) -> Result<Holdings, Refusal> {
        until_steady(|| self.try_holdings(question)).await
    }

    async fn try_trace(&self, source: &Source, question: &TraceQuestion, now: Timestamp) -> Result<Trace, Halt> {
        let request = (!question.device.is_blank()).then(|| question.device.request()).transpose()?;
        let (checkpoint, deployed) = self.published().await?;
        let audience = match &request {
            None => Audience::Anyone,
            Some(request) => {
                match Grants::read(self.storage.serve(), &checkpoint, &deployed, request, self.limits).await? {
                    Ok(grants) => Audience::Device(grants),
                    Err(error) => Audience::Refused(error),
                }
            }
        };
        let collection = document::collection(&deployed.rules, &source.settings().database, &question.collection)?;
        let bytes = document::fetch(source, &collection, &question.id).await?;
        let health = Health::of(&self.storage.inspect().status().await?);

        let case = Case { deployed: &deployed, collection, document: Document::new(&bytes, now.as_second()), audience };
        let mut trace = case.judge(document::readable(&bytes));
        trace.notes.extend(delay_note(health));
        Ok(trace)
    }

    async fn try_holdings(&self, question: &HoldingsQuestion) -> Result<Holdings, Halt> {
        let request = question.device.request()?;
        let (checkpoint, deployed) = self.published().await?;
        let store = self.storage.serve();
        let grants = Grants::read(store, &checkpoint, &deployed, &request, self.limits).await?;
        let grants =
            grants.map_err(|error| Refusal::new(Kind::Invalid, format!("The device cannot connect: {error}")))?;
        let choice = Choice { bucket: question.bucket.as_deref(), search: bare(&question.search) };
        Ok(Holdings::read(store, &checkpoint, &deployed, &grants, choice).await?)
    }

    /// What a device that connects now is served from.
    async fn published(&self) -> Result<(Checkpoint, Deployed), Halt> {
        let checkpoint = self.storage.serve().checkpoint().await?;
        let checkpoint = checkpoint.ok_or_else(|| Refusal::new(Kind::NoCheckpoint, "No rules are active yet"))?;
        let deployed = Deployed::load(self.storage, checkpoint.deployment).await;
        Ok((checkpoint, deployed.map_err(|error| Refusal::new(Kind::Unavailable, format!("{error:#}")))?))
    }
}

async fn until_steady<T, F: Future<Output = Result<T, Halt>>>(attempt: impl Fn() -> F) -> Result<T, Refusal> {
    for _ in 0..ATTEMPTS_MAX {
        match attempt().await {
            Ok(answer) => return Ok(answer),
            Err(Halt::Refused(refusal)) => return Err(refusal),
            Err(Halt::Moved) => {}
        }
    }
    Err(Refusal::new(Kind::Unavailable, "The checkpoint was compacted away while it was read: try again"))
}

fn delay_note(Health { stall, lag_seconds, .. }: Health) -> Option<String> {
    let delay = match stall {
        Some(stall) => format!("Replication is stalled ({stall})"),
        None if lag_seconds >= LAG_SECONDS_NOTED => format!("Replication is {lag_seconds} s behind"),
        None => return None,
    };
    Some(format!("{delay}, so devices may lack the latest changes to this document and to memberships."))
}
