//! The documents that the cases sync, and how fast MongoDB hands them out with no sync server in between.

use std::cell::RefCell;
use std::ops::Range;
use std::time::Instant;

use anyhow::{Context, Result};
use bson::oid::ObjectId;
use bson::{DateTime, Document, RawBson, RawDocumentBuf, Timestamp, doc, rawdoc};
use futures_util::{StreamExt, TryStreamExt, stream};
use mongodb::Collection;
use mongodb::options::{Hint, ReadConcern};
use mongodb::raw_batch_cursor::RawBatchCursor;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::figures::per_second;

pub type Documents = Collection<RawDocumentBuf>;

/// One bucket for each owner. A case may append more streams.
pub const OWN_TASKS: &str = "
  own_tasks:
    auto_subscribe: true
    query: SELECT _id AS id, * FROM tasks WHERE owner = auth.user_id()";

pub const OWNERS: usize = 1000;
const FILL_BATCH_BYTES: usize = 2 << 20;
const READ_BATCH_DOCUMENTS: u32 = 20_000;

#[rustfmt::skip]
const WORDS: [&str; 32] = [
    "inspect", "pump", "valve", "north", "south", "site", "replace", "filter", "check", "gauge", "report", "leak",
    "order", "parts", "call", "customer", "confirm", "visit", "measure", "flow", "log", "reading", "clean", "sensor",
    "update", "map", "tighten", "seal", "photograph", "damage", "schedule", "crew",
];

pub fn random(below: usize) -> usize {
    thread_local!(static RNG: RefCell<SmallRng> = RefCell::new(SmallRng::seed_from_u64(1)));
    RNG.with_borrow_mut(|rng| rng.random_range(0..below))
}

pub fn words(count: usize) -> String {
    (0..count).map(|_| WORDS[random(WORDS.len())]).collect::<Vec<_>>().join(" ")
}

pub fn user(number: usize) -> String {
    format!("user{number}")
}

/// A document of about 340 bytes.
pub struct Task {
    pub id: RawBson,
    pub owner: String,
    pub title: String,
    pub notes: String,
}

impl Task {
    pub fn of(owner: impl Into<String>) -> Self {
        Self { id: ObjectId::new().into(), owner: owner.into(), title: words(4), notes: words(20) }
    }

    pub fn of_anyone() -> Self {
        Self::of(user(random(OWNERS)))
    }

    /// A task that a client spots without parsing rows: see `Meter::sees`.
    pub fn marked(owner: impl Into<String>, mark: impl std::fmt::Display) -> Self {
        Self { title: format!("~mark:{mark};"), ..Self::of(owner) }
    }

    pub fn document(self) -> RawDocumentBuf {
        rawdoc! {
            "_id": self.id,
            "owner": self.owner,
            "title": self.title,
            "notes": self.notes,
            "done": random(2) == 0,
            "rank": random(1000) as i32,
            "hours": random(4000) as f64 / 100.0 + 0.001,
            "due": DateTime::from_millis(1_700_000_000_000 + random(1_000_000_000) as i64 * 100),
            "tags": [words(1), words(1)],
            "site": { "code": format!("S{}", random(9999)), "floor": random(20) as i32 },
        }
    }
}

/// Inserts `make(0)` to `make(count - 1)`, and returns their size in bytes.
pub async fn fill(collection: &Documents, count: usize, make: impl FnMut(usize) -> RawDocumentBuf) -> Result<usize> {
    let mut documents = (0..count).map(make);
    let batches = std::iter::from_fn(|| {
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while bytes < FILL_BATCH_BYTES
            && let Some(document) = documents.next()
        {
            bytes += document.as_bytes().len();
            batch.push(document);
        }
        (bytes > 0).then_some((batch, bytes))
    });
    // Ordered writes would go through `mongos` one at a time.
    stream::iter(batches)
        .map(|(batch, bytes)| async move { collection.insert_many(batch).ordered(false).await.map(|_| bytes) })
        .buffered(2)
        .try_fold(0, |total, bytes| async move { Ok(total + bytes) })
        .await
        .context("filling MongoDB")
}

/// Has MongoDB itself make a small document for each number. `fields` are expressions, in which `$n` is the number.
pub async fn generate(collection: &Documents, numbers: Range<usize>, fields: Document) -> Result<()> {
    const BATCH: usize = 100_000;
    let database = collection.client().database(&collection.namespace().db);
    // Only `$out` writes in bulk, and it replaces the collection, so it is for filling an empty one.
    let output = match numbers.start {
        0 => doc! { "$out": collection.name() },
        _ => doc! { "$merge": { "into": collection.name(), "whenMatched": "fail" } },
    };
    let end = numbers.end as i64;
    let batches: Vec<Document> = numbers.step_by(BATCH).map(|first| doc! { "first": first as i64 }).collect();
    let pipeline = [
        doc! { "$documents": batches },
        doc! { "$project": { "n": { "$range": ["$first", { "$min": [{ "$add": ["$first", BATCH as i64] }, end] }] } } },
        doc! { "$unwind": "$n" },
        doc! { "$set": { "_id": "$n" } },
        doc! { "$set": fields },
        output,
    ];
    database.aggregate(pipeline).await.context("filling MongoDB")?;
    Ok(())
}

/// Documents a second, when reading the collection undecoded.
pub async fn scan_floor(collection: &Documents, count: usize) -> Result<f64> {
    let from = Instant::now();
    let scan = collection.find(doc! {}).hint(Hint::Name("_id_".into())).read_concern(ReadConcern::majority());
    drain(scan.batch_size(READ_BATCH_DOCUMENTS).batch().await?, count, from).await
}

/// Events a second, when reading the collection's changes undecoded from the stream of its database.
pub async fn stream_floor(collection: &Documents, start: Timestamp, count: usize) -> Result<f64> {
    let from = Instant::now();
    let pipeline = [
        doc! { "$changeStream": { "startAtOperationTime": start } },
        doc! { "$match": { "ns.coll": collection.name() } },
    ];
    let database = collection.client().database(&collection.namespace().db);
    drain(database.aggregate(pipeline).batch_size(READ_BATCH_DOCUMENTS).batch().await?, count, from).await
}

async fn drain(mut cursor: RawBatchCursor, count: usize, from: Instant) -> Result<f64> {
    let mut read = 0;
    while read < count {
        let batch = cursor.try_next().await?.context("MongoDB ran out of documents")?;
        read += batch.doc_slices()?.into_iter().count();
    }
    Ok(per_second(read, from, Instant::now()))
}
