//! Reads what an operator's question needs from both databases.

use std::ops::ControlFlow;

use jiff::Timestamp;
use sakia_common::deployed::Deployed;
use sakia_rules::{Ancestry, Collection, Document, Limits};
use sakia_source::{Id, Namespace, Source};
use sakia_storage::{BucketKey, Checkpoint, DocumentKey, Storage};
use sakia_sync::refusal::{Kind, Refusal};
use serde::{Deserialize, Serialize};

use super::ancestors;
use super::clashes::Clashes;
use super::device::DeviceForm;
use super::document::{self, DocumentName, Found, unavailable};
use super::grants::Grants;
use super::holdings::{Holdings, RowSelection};
use super::pasted::bare;
use super::rows::walk_buckets;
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
    /// Only rows whose id contains this text are shown.
    search: String,
}

/// Whose a bucket is. Its parameters are stored only as a hash, so they are worked out from one of its documents.
#[derive(Default, Serialize)]
pub struct BucketOwner {
    /// A document in the bucket.
    example: Option<DocumentName>,
    /// The values that name the bucket, as a JSON array.
    parameters: Option<String>,
    /// The SQL that ties those values to a device.
    conditions: Vec<String>,
}

pub struct Tracer<'a> {
    storage: &'a Storage,
    limits: Limits,
}

enum AttemptError {
    /// The checkpoint can no longer be read.
    Moved,
    Refused(Refusal),
}

impl From<Refusal> for AttemptError {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl From<sakia_storage::Error> for AttemptError {
    fn from(error: sakia_storage::Error) -> Self {
        match error {
            sakia_storage::Error::Moved => Self::Moved,
            error => Self::Refused(unavailable(error)),
        }
    }
}

impl<'a> Tracer<'a> {
    pub fn new(storage: &'a Storage, limits: &sakia_sync::Limits) -> Self {
        Self { storage, limits: limits.of_request() }
    }

    pub async fn trace(&self, source: &Source, question: &TraceQuestion, now: Timestamp) -> Result<Trace, Refusal> {
        until_steady(|| self.try_trace(source, question, now)).await
    }

    pub async fn holdings(&self, question: &HoldingsQuestion) -> Result<Holdings, Refusal> {
        until_steady(|| self.try_holdings(question)).await
    }

    /// Gives an owner for each bucket. Without `source`, or while it fails, each has only its example.
    pub async fn owners(&self, source: Option<&Source>, buckets: &[BucketKey]) -> Result<Vec<BucketOwner>, Refusal> {
        until_steady(|| self.try_owners(source, buckets)).await
    }

    async fn try_trace(
        &self,
        source: &Source,
        question: &TraceQuestion,
        now: Timestamp,
    ) -> Result<Trace, AttemptError> {
        let request = (!question.device.is_blank()).then(|| question.device.request()).transpose()?;
        let (earlier, deployed) = self.published().await?;
        let collection = document::collection(&deployed.rules, &source.settings().database, &question.collection)?;
        let Found { ledger, present } =
            document::find(source, self.storage.inspect(), &collection, &question.id).await?;
        // This checkpoint is read after the ledger, so it lacks the ledger's ops only if something holds them back.
        let checkpoint = self.storage.serve().checkpoint().await?;
        let checkpoint =
            checkpoint.filter(|newest| newest.deployment == earlier.deployment).ok_or(AttemptError::Moved)?;
        let audience = match &request {
            None => Audience::Anyone,
            Some(request) => {
                match Grants::read(self.storage.serve(), &checkpoint, &deployed, request, self.limits).await? {
                    Ok(grants) => Audience::Device(grants),
                    Err(error) => Audience::Refused(error),
                }
            }
        };
        let document = present.as_ref().ok().map(|bytes| Document::new(bytes, now.as_second()));
        let mut ancestry = Ancestry::new(&source.settings().database, now.as_second());
        let failure = match &document {
            Some(document) => {
                ancestors::read(source, &deployed.rules, (&collection, document), &mut ancestry).await.err()
            }
            None => None,
        };
        let case = Case::new(&deployed, collection, document, ancestry, &ledger, audience)?;
        let key = ledger.first().map(|row| row.document);
        let clashes = match (key, case.received()) {
            (Some(key), (entries, buckets)) if !entries.is_empty() => {
                Clashes::with_document(self.storage, &checkpoint, key, &entries, buckets).await?
            }
            _ => Clashes::default(),
        };
        let health = Health::of(&self.storage.inspect().status().await?);

        let shown = present.as_ref().map_or_else(String::clone, |bytes| document::readable(bytes));
        let mut trace = case.judge(key, &clashes, checkpoint.op, shown);
        trace.notes.extend(present.as_ref().err().cloned());
        trace.notes.extend(failure.map(|error| format!("Its ancestors cannot be read from MongoDB: {error}")));
        trace.notes.extend(delay_note(health));
        Ok(trace)
    }

    async fn try_owners(
        &self,
        mut source: Option<&Source>,
        buckets: &[BucketKey],
    ) -> Result<Vec<BucketOwner>, AttemptError> {
        if buckets.is_empty() {
            return Ok(Vec::new());
        }
        let (checkpoint, deployed) = self.published().await?;
        let collections = self.storage.inspect().collections().await?;
        let mut owners = Vec::new();
        for bucket in buckets {
            let mut example = None;
            let _ = walk_buckets(self.storage.serve(), &checkpoint, [*bucket], |row| {
                example = DocumentKey::from_bytes(row.key.document);
                ControlFlow::Break(())
            })
            .await?;
            let mut owner = BucketOwner::default();
            if let Some((reachable, example)) = source.zip(example) {
                match owner_of(reachable, &deployed, &collections, *bucket, &example).await {
                    Ok(found) => owner = found.unwrap_or_default(),
                    Err(_) => source = None,
                }
            }
            owners.push(BucketOwner { example: example.map(|key| DocumentName::new(&key, &collections)), ..owner });
        }
        Ok(owners)
    }

    async fn try_holdings(&self, question: &HoldingsQuestion) -> Result<Holdings, AttemptError> {
        let request = question.device.request()?;
        let (checkpoint, deployed) = self.published().await?;
        let store = self.storage.serve();
        let grants = Grants::read(store, &checkpoint, &deployed, &request, self.limits).await?;
        let grants =
            grants.map_err(|error| Refusal::new(Kind::Invalid, format!("The device cannot connect: {error}")))?;
        let selection = RowSelection { bucket: question.bucket.as_deref(), search: bare(&question.search) };
        Ok(Holdings::read(store, &checkpoint, &deployed, &grants, selection).await?)
    }

    /// What a device that connects now is served from.
    async fn published(&self) -> Result<(Checkpoint, Deployed), AttemptError> {
        let checkpoint = self.storage.serve().checkpoint().await?;
        let checkpoint = checkpoint.ok_or_else(|| Refusal::new(Kind::NoCheckpoint, "No rules are active yet"))?;
        let deployed = Deployed::load(self.storage, checkpoint.deployment).await;
        Ok((checkpoint, deployed.map_err(|error| Refusal::new(Kind::Unavailable, format!("{error:#}")))?))
    }
}

/// Evaluates a document of the bucket, to find the parameters that hash to the bucket's key.
async fn owner_of(
    source: &Source,
    deployed: &Deployed,
    collections: &[sakia_storage::Collection],
    bucket: BucketKey,
    example: &DocumentKey,
) -> Result<Option<BucketOwner>, sakia_source::Error> {
    let stored = collections.iter().find(|each| each.id == example.collection());
    let view = deployed.views.iter().position(|view| view.id == bucket.view());
    let (Some(stored), Some(view), Some(id)) = (stored, view, example.id().and_then(Id::wrapped_from_key)) else {
        return Ok(None);
    };
    let database = stored.database.as_ref().unwrap_or(&source.settings().database);
    let namespace = Namespace { database: database.clone(), name: stored.name.clone() };
    let Some(bytes) = source.document(&namespace, Id::of(id.as_bytes())?).await? else { return Ok(None) };
    let collection = Collection { database, name: &stored.name, is_default_database: stored.database.is_none() };
    let now = Timestamp::now().as_second();
    let (document, mut ancestry) = (Document::new(&bytes, now), Ancestry::new(&source.settings().database, now));
    ancestors::read(source, &deployed.rules, (&collection, &document), &mut ancestry).await?;
    let rules = &deployed.rules.views()[view];
    Ok(rules.explain(view, &collection, &document).into_iter().find_map(|mut branch| {
        ancestry.complete(rules, &collection, &mut branch);
        let parameters = branch.buckets.into_iter().find(|each| deployed.key(view, each).as_bucket() == bucket)?;
        Some(BucketOwner { example: None, parameters: Some(parameters), conditions: branch.matches })
    }))
}

async fn until_steady<T, F: Future<Output = Result<T, AttemptError>>>(attempt: impl Fn() -> F) -> Result<T, Refusal> {
    for _ in 0..ATTEMPTS_MAX {
        match attempt().await {
            Ok(answer) => return Ok(answer),
            Err(AttemptError::Refused(refusal)) => return Err(refusal),
            Err(AttemptError::Moved) => {}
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
