//! Reads and stores the baselines of rejections.
//!
//! They lie among the receipts, and expire as those do. A stream may send a rejection to its user, who must not learn
//! from it what a document holds.

use std::collections::{BTreeMap, BTreeSet};

use bson::{DateTime, Document, doc};
use sakia_rules::writes::{WriteRules, id_filter};

use super::{
    fault::{Fault, Stop},
    read::portions,
    receipt::{RECEIPTS, Receipt, baseline_id},
    session::MongoSession,
};
use crate::{
    baseline::Baseline,
    fields,
    limits::{ID_BYTES_MAX, READ_BYTES_MAX},
    refused::Refused,
    request::Operation,
};

/// For each operation, which is enough for a document of 100 fields. It keeps a baseline in proportion to its rejection.
const OPERATION_BYTES_MAX: usize = 1 << 10;
/// Any baseline may take this much more, for a few wide documents.
const SPARE_BYTES: usize = 4 << 10;
const BATCH_DOCUMENTS: usize = 100;

/// What these rows hold now, each given by its collection and its id.
pub async fn read(session: &mut MongoSession, rules: &WriteRules, rows: &[(&str, String)]) -> Result<Baseline, Fault> {
    let mut ids: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
    let mut baseline = Baseline::default();
    for (collection, id) in rows {
        ids.entry(collection).or_default().insert(id);
        baseline.note(collection, id, None);
    }
    let database = session.database().to_owned();
    let mut bytes = 0;
    for (collection, ids) in ids {
        for ids in portions(ids) {
            let find = doc! { "find": collection, "filter": id_filter("_id", ids) };
            let reading = session.query(&database, find, BATCH_DOCUMENTS, |raw| {
                bytes += raw.as_bytes().len();
                if bytes > READ_BYTES_MAX {
                    return Err(Refused::past_limit("is about too many bytes of documents").into());
                }
                if let Some(id) = rules.mapping.id(&fields::get(raw, "_id")?) {
                    baseline.note(collection, &id, Some(raw));
                }
                Ok(())
            });
            match reading.await {
                Ok(()) => {}
                Err(Stop::Refused(_)) => return Ok(Baseline::default()),
                Err(Stop::Fault(fault) | Stop::Write { fault, .. }) => return Err(fault),
            }
        }
    }
    Ok(baseline)
}

/// For the rejection that was just stored under this receipt.
pub async fn record(
    session: &mut MongoSession,
    rules: &WriteRules,
    user: &str,
    receipt: &Receipt,
    at: DateTime,
    operations: &[Operation],
) -> Result<(), Fault> {
    let mut rows = Vec::new();
    for Operation { table, id, .. } in operations.iter().filter(|operation| operation.id.len() <= ID_BYTES_MAX) {
        let Some(collection) = rules.collection_of(table) else { continue };
        // A UUID or an ObjectId that was sent in capitals reads in small letters.
        rows.extend([(collection, id.clone()), (collection, id.to_ascii_lowercase())]);
    }
    if rows.is_empty() {
        return Ok(());
    }
    let rows = read(session, rules, &rows).await?.to_bson(SPARE_BYTES + operations.len() * OPERATION_BYTES_MAX);
    let id = baseline_id(&receipt.to_hex());
    session.run(doc! { "delete": RECEIPTS, "deletes": [{ "q": { "_id": &id }, "limit": 1 }] }).await?;
    let mut baseline = doc! { "_id": id, "at": at, "rows": rows };
    // Offboarding erases it with the user's receipts.
    baseline.extend(Receipt::of_user(user));
    session.run(doc! { "insert": RECEIPTS, "documents": [baseline] }).await.map(drop)
}

/// It is empty if none was recorded for this rejection.
pub async fn load(session: &mut MongoSession, rejection: &str, at: DateTime) -> Result<Baseline, Fault> {
    let found = session.few(doc! { "find": RECEIPTS, "filter": { "_id": baseline_id(rejection), "at": at } }).await?;
    let Some(stored) = found.first() else { return Ok(Baseline::default()) };
    Ok(Baseline::from_bson(Document::try_from(stored.get_document("rows")?)?))
}
