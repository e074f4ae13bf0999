//! Who last deleted a parent, so that she may undo it and get its children back.
//!
//! These records lie among the receipts, and expire as those do.

use std::collections::{BTreeSet, HashMap, HashSet};

use bson::{DateTime, doc};
use serde_json::json;

use super::{
    fault::Fault,
    receipt::{RECEIPTS, Receipt},
    session::MongoSession,
};
use crate::{admit::Step, request::Verb, writes::Write};

fn id_of(step: &Step) -> String {
    format!("deleted {}", blake3::hash(json!([step.table.collection, step.read_id]).to_string().as_bytes()))
}

/// For the writes of an open transaction.
pub async fn record(
    session: &mut MongoSession,
    user: &str,
    at: DateTime,
    steps: &[Step<'_>],
    writes: &[Write],
) -> Result<(), Fault> {
    let written: HashSet<usize> = writes.iter().map(|write| write.operation_index).collect();
    let deletes = steps.iter().filter(|step| step.operation.verb == Verb::Delete && step.table.has_children());
    let ids = Vec::from_iter(BTreeSet::from_iter(deletes.filter(|step| written.contains(&step.index)).map(id_of)));
    if ids.is_empty() {
        return Ok(());
    }
    let records = ids.iter().map(|id| {
        let mut record = doc! { "_id": id, "at": at };
        record.extend(Receipt::of_user(user));
        record
    });
    session.run(doc! { "delete": RECEIPTS, "deletes": [{ "q": { "_id": { "$in": &ids } }, "limit": 0 }] }).await?;
    session.run(doc! { "insert": RECEIPTS, "documents": Vec::from_iter(records) }).await.map(drop)
}

/// The collection and the id of each parent among the steps' that this user has deleted.
pub async fn own(
    session: &mut MongoSession,
    user: &str,
    steps: &[Step<'_>],
) -> Result<HashSet<(String, String)>, Fault> {
    let puts = steps.iter().filter(|step| step.operation.verb == Verb::Put && step.table.has_children());
    let puts: HashMap<String, &Step> = puts.map(|step| (id_of(step), step)).collect();
    let mut filter = Receipt::of_user(user);
    filter.insert("_id", doc! { "$in": Vec::from_iter(puts.keys()) });
    let found = session.few(doc! { "find": RECEIPTS, "filter": filter, "batchSize": puts.len() as i64 }).await?;
    let steps = found.iter().filter_map(|record| puts.get(record.get_str("_id").ok()?));
    Ok(steps.map(|step| (step.table.collection.clone(), step.read_id.clone())).collect())
}
