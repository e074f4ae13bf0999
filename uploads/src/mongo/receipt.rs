//! Receipts: the proof that a transaction has had its answer.
//!
//! Inserting one is a transaction's first step. A repeat fails on its `_id`, and a repeat that runs at the same time
//! conflicts on it, so a first upload needs no separate check. The `_id` is a digest of the device, the transaction's
//! id and its operations. A receipt that is in the way is read, and need not be a repeat's:
//!
//! - A restored device uses its transaction ids again. If it has synced since, the write is new, and takes a second
//!   `_id`, which also covers the time of that sync.
//! - A refusal holds only for the claims that got it. Under others, the receipt is replaced and the rules judge again.
//! - Transactions with no id share one receipt for each device, which names the latest. See [`Sequence`].

use bson::{Binary, Bson, DateTime, Document, doc, spec::BinarySubtype};
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use super::{
    fault::{DUPLICATE_KEY, Fault},
    session::MongoSession,
};
use crate::{
    admit::Step,
    json,
    limits::RECEIPTS_KEPT,
    outcome::Answer,
    request::{Device, Queued, Transaction, Verb},
};

pub const RECEIPTS: &str = "_sakia_receipts";
/// These differ from token to token, and say nothing of the user.
const ISSUING_CLAIMS: [&str; 4] = ["iat", "exp", "nbf", "jti"];

type Digest = [u8; 16];

/// Names one transaction of one device. The device comes first, so that its receipts are one range of the index.
pub struct Receipt {
    user: Digest,
    device: Digest,
    transaction: Digest,
    kind: Kind,
    synced_at: Option<String>,
    /// A digest of the token's claims.
    claims: String,
    /// The receipt that has to make room for this one.
    outdated: Option<Stored>,
}

enum Kind {
    /// Nothing tells its repeat from a new write, so each is applied.
    Unstored,
    Numbered,
    Unnumbered {
        sequence: Sequence,
        adds_to_counter: bool,
    },
}

/// A receipt's document, without its `_id`. Those of earlier releases have only `at` and `refused`.
#[derive(Serialize, Deserialize)]
struct Stored {
    at: DateTime,
    #[serde(flatten)]
    answer: Answer,
    #[serde(skip_serializing_if = "Option::is_none")]
    synced_at: Option<String>,
    /// Only a refusal has them.
    #[serde(skip_serializing_if = "Option::is_none")]
    claims: Option<String>,
    /// Of an unnumbered transaction: a digest of it alone, and one of its request up to it.
    #[serde(skip_serializing_if = "Option::is_none")]
    latest: Option<[String; 2]>,
}

/// For a request's transactions that have no id: a digest of each alone, and of the request up to it.
///
/// Equal operations may well be new, as in on, off, on. But a device repeats only its last request. So a transaction
/// is a repeat if the device's latest one comes later in the same request. If it is the latest itself, applying it
/// again is harmless, and is done unless it adds to a counter.
#[derive(Default)]
pub struct Sequence(Vec<[String; 2]>);

impl Sequence {
    pub fn new(device: Device, transactions: &[Queued]) -> Self {
        if transactions.iter().all(|queued| queued.id.is_some()) {
            return Self::default();
        }
        let start = blake3::Hasher::new().update(json!([device.synced_at]).to_string().as_bytes()).clone();
        let mut request = start.clone();
        let digests = |queued: &Queued| {
            [&mut start.clone(), &mut request]
                .map(|hasher| hasher.update(queued.text().as_bytes()).finalize().to_string())
        };
        Self(transactions.iter().map(digests).collect())
    }

    /// The part that starts with this transaction.
    pub fn from(&self, index: usize) -> Self {
        Self(self.0.get(index..).unwrap_or_default().to_vec())
    }
}

impl Receipt {
    pub fn new(device: Device, queued: &Queued, transaction: &Transaction, steps: &[Step], sequence: Sequence) -> Self {
        // Two devices that are not told apart can send equal PATCHes, but never one new row.
        let has_put = transaction.operations.iter().flatten().any(|operation| operation.verb == Verb::Put);
        let kind = match (queued.id, device.client_id) {
            (Some(_), client_id) if client_id.is_some() || has_put => Kind::Numbered,
            (None, Some(_)) => Kind::Unnumbered { sequence, adds_to_counter: steps.iter().any(Step::adds_to_counter) },
            _ => Kind::Unstored,
        };
        let mut claims = device.claims.clone();
        claims.retain(|name, _| !ISSUING_CLAIMS.contains(&name.as_str()));
        Self {
            user: user_digest(device.user),
            device: device_digest(device.user, device.client_id),
            transaction: shorten(transaction.digest),
            kind,
            synced_at: device.synced_at.map(str::to_owned),
            claims: hex::encode(digest(&json::canonical(Json::Object(claims)))),
            outdated: None,
        }
    }

    /// For the replay of the rejection with this id. It stores nothing, since taking the rejection is the proof.
    pub fn of_rejection(id: &str) -> Self {
        let mut halves = [Digest::default(); 2];
        if hex::decode_to_slice(id, halves.as_flattened_mut()).is_err() {
            halves[1] = digest(id);
        }
        let [device, transaction] = halves;
        Self {
            user: Digest::default(),
            device,
            transaction,
            kind: Kind::Unstored,
            synced_at: None,
            claims: String::new(),
            outdated: None,
        }
    }

    /// Turns the refusal that was given `at` that time into a success, so that a late repeat is not judged again.
    pub async fn note_replay(&self, session: &mut MongoSession, at: DateTime) -> Result<(), Fault> {
        let ids = [id_of(self.device, self.transaction), id_of(self.device, Digest::default())];
        let take =
            doc! { "findAndModify": RECEIPTS, "query": { "_id": { "$in": &ids[..] }, "at": at }, "remove": true };
        let Ok(mut receipt) = session.run(take).await?.get_document("value").and_then(Document::try_from) else {
            return Ok(());
        };
        receipt.remove("refused");
        receipt.remove("claims");
        session.run(doc! { "insert": RECEIPTS, "documents": [receipt] }).await.map(drop)
    }

    /// The same for each try of the transaction, and another for a later one with the same operations.
    pub fn hook_id(&self) -> String {
        format!("msg_{}", hex::encode(digest(&json!([self.to_hex(), self.synced_at]).to_string())))
    }

    pub fn to_hex(&self) -> String {
        hex::encode([self.device, self.transaction].concat())
    }

    fn id(&self) -> Bson {
        let is_shared = matches!(self.kind, Kind::Unnumbered { .. });
        id_of(self.device, if is_shared { Digest::default() } else { self.transaction })
    }

    /// Whether it takes the place of a refusal of the same transaction.
    pub fn overturns_refusal(&self) -> bool {
        self.outdated.as_ref().is_some_and(|outdated| {
            outdated.answer.refused.is_some() && outdated.latest.as_ref().is_none_or(|latest| self.is_latest(latest))
        })
    }

    /// False if another receipt is in the way. MongoDB has then aborted the transaction.
    pub async fn claim(&self, session: &mut MongoSession, at: DateTime, answer: &Answer) -> Result<bool, Fault> {
        if let Some(Stored { at, claims, latest, .. }) = &self.outdated {
            let latest = latest.as_ref().map(|digests| digests.to_vec());
            delete(session, doc! { "_id": self.id(), "at": at, "claims": claims, "latest": latest }).await?;
        }
        match self.insert(session, at, answer).await {
            Ok(()) => Ok(true),
            Err(fault) if fault.code() == Some(DUPLICATE_KEY) => Ok(false),
            Err(fault) => Err(fault),
        }
    }

    /// Changes the answer of a receipt that this transaction has claimed.
    pub async fn amend(&self, session: &mut MongoSession, at: DateTime, answer: &Answer) -> Result<(), Fault> {
        delete(session, doc! { "_id": self.id() }).await?;
        self.insert(session, at, answer).await
    }

    async fn insert(&self, session: &mut MongoSession, at: DateTime, answer: &Answer) -> Result<(), Fault> {
        let latest = match &self.kind {
            Kind::Unstored => return Ok(()),
            Kind::Numbered => None,
            Kind::Unnumbered { sequence, .. } => sequence.0.first().cloned(),
        };
        let claims = answer.refused.as_ref().map(|_| self.claims.clone());
        let stored = Stored { at, answer: answer.clone(), synced_at: self.synced_at.clone(), claims, latest };
        let mut receipt = doc! { "_id": self.id(), "user": binary(self.user.into()) };
        receipt.extend(bson::serialize_to_document(&stored)?);
        session.run(doc! { "insert": RECEIPTS, "documents": [receipt] }).await.map(drop)
    }

    /// Reads the receipt that was in the way, and gives its answer if this is a repeat. Otherwise the next claim gets
    /// past it. It waits for a majority, since until then a failover could undo what a receipt promises.
    pub async fn first_answer(&mut self, session: &mut MongoSession) -> Result<Option<Answer>, Fault> {
        let find = doc! { "find": RECEIPTS, "filter": { "_id": self.id() }, "readConcern": { "level": "majority" } };
        let found = session.few(find).await?.pop().ok_or(Fault::UnsettledReceipt)?;
        Ok(self.meet(bson::deserialize_from_slice(found.as_bytes())?))
    }

    fn meet(&mut self, found: Stored) -> Option<Answer> {
        let is_repeat = match (&self.kind, &found.latest, &self.synced_at, &found.synced_at) {
            (Kind::Unnumbered { sequence, adds_to_counter }, Some(latest), ..) => {
                if sequence.0.iter().skip(1).any(|[_, request]| *request == latest[1]) {
                    return Some(Answer::default());
                }
                *adds_to_counter && self.is_latest(latest)
            }
            (.., Some(own), Some(theirs)) if own != theirs => {
                self.transaction = digest(&format!("{} {own}", self.to_hex()));
                self.outdated = None;
                return None;
            }
            _ => true,
        };
        if is_repeat && found.claims.as_ref().is_none_or(|claims| *claims == self.claims) {
            return Some(found.answer);
        }
        self.outdated = Some(found);
        None
    }

    /// Whether the device's latest unnumbered transaction is this one: in the same request, or now at the head of one.
    fn is_latest(&self, latest: &[String; 2]) -> bool {
        let Kind::Unnumbered { sequence, .. } = &self.kind else { return false };
        sequence.0.first().is_some_and(|[_, request]| latest.contains(request))
    }

    /// Makes the transaction conflict with any other that does this for the user, so that they run one by one.
    pub async fn lock_user(session: &mut MongoSession, user: &str, at: DateTime) -> Result<(), Fault> {
        let id = id_of(user_digest(user), Digest::default());
        delete(session, doc! { "_id": &id }).await?;
        session.run(doc! { "insert": RECEIPTS, "documents": [{ "_id": id, "at": at }] }).await.map(drop)
    }

    /// Matches the receipts and baselines of these devices, and the user's lock.
    pub fn of_devices<'c>(user: &str, client_ids: impl IntoIterator<Item = Option<&'c str>>) -> Document {
        let devices = client_ids.into_iter().map(|client_id| device_digest(user, client_id)).chain([user_digest(user)]);
        let ranges = devices.flat_map(|device| {
            let [first, last] = [[0; _], [0xff; _]].map(|end| baseline_id(&hex::encode([device, end].concat())));
            [ids_of(device), doc! { "$gte": first, "$lte": last }]
        });
        doc! { "$or": ranges.map(|range| doc! { "_id": range }).collect::<Vec<_>>() }
    }

    /// Matches a user's receipts, but for those of earlier releases, which do not name her.
    pub fn of_user(user: &str) -> Document {
        doc! { "user": binary(user_digest(user).into()) }
    }

    /// Deletes all but the newest receipts of this one's device.
    pub async fn prune(&self, session: &mut MongoSession) -> Result<(), Fault> {
        let own = ids_of(self.device);
        let find = doc! {
            "find": RECEIPTS,
            "filter": { "_id": &own },
            "hint": { "_id": 1 },
            "sort": { "at": -1 },
            "skip": RECEIPTS_KEPT,
            "limit": 1,
        };
        let Some(last) = session.few(find).await?.pop() else { return Ok(()) };
        let older = doc! { "_id": own, "at": { "$lt": last.get_datetime("at")? } };
        session.run(doc! { "delete": RECEIPTS, "deletes": [{ "q": older, "limit": 0, "hint": { "_id": 1 } }] }).await?;
        Ok(())
    }
}

async fn delete(session: &mut MongoSession, filter: Document) -> Result<(), Fault> {
    session.run(doc! { "delete": RECEIPTS, "deletes": [{ "q": filter, "limit": 1 }] }).await.map(drop)
}

fn id_of(device: Digest, transaction: Digest) -> Bson {
    binary([device, transaction].concat())
}

/// A rejection's baseline lies among the receipts, but outside the range that is pruned.
pub fn baseline_id(rejection: &str) -> String {
    format!("baseline {rejection}")
}

fn ids_of(device: Digest) -> Document {
    doc! { "$gte": id_of(device, [0; _]), "$lte": id_of(device, [0xff; _]) }
}

fn binary(bytes: Vec<u8>) -> Bson {
    Binary { subtype: BinarySubtype::Generic, bytes }.into()
}

fn user_digest(user: &str) -> Digest {
    digest(&json!([user]).to_string())
}

fn device_digest(user: &str, client_id: Option<&str>) -> Digest {
    digest(&json!([user, client_id]).to_string())
}

fn digest(text: &str) -> Digest {
    shorten(blake3::hash(text.as_bytes()))
}

fn shorten(hash: blake3::Hash) -> Digest {
    std::array::from_fn(|at| hash.as_bytes()[at])
}
