//! Refused work, kept so that an app can show and recover it.

use bson::{Bson, DateTime, RawDocumentBuf, doc};
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::{fault::Fault, receipt::Receipt, session::Session};
use crate::{
    json,
    limits::{DEPTH_MAX, HELD_BYTES_MAX},
    refused::Refused,
    request::{Device, Queued},
    value,
};

pub const REJECTIONS: &str = "_sakia_rejections";
const RULES_LISTED: i32 = 50;
const COUNT_MILLISECONDS_MAX: i32 = 2000;

/// The transactions that one rule has refused.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RuleRefusals {
    pub rule: String,
    pub count: i64,
    /// Of the latest, in milliseconds since 1970.
    pub last_at_ms: i64,
    pub last_message: String,
}

pub struct Rejection<'a> {
    pub receipt: Receipt,
    pub device: Device<'a>,
    pub queued: &'a Queued,
    pub refused: &'a Refused,
    pub at: DateTime,
}

impl Rejection<'_> {
    /// A repeat that has no receipt replaces its earlier rejection.
    pub async fn store(&self, session: &mut Session) -> Result<(), Fault> {
        let mut document = doc! { "user_id": self.device.user, "client_id": self.device.client_id, "at": self.at };
        document.extend(bson::serialize_to_document(self.refused)?);
        document.insert("crud", crud(self.queued.text()));
        let update = doc! { "q": { "_id": self.receipt.to_hex() }, "u": document, "upsert": true };
        session.run(doc! { "update": REJECTIONS, "updates": [update] }).await.map(drop)
    }
}

/// An array, or its text where MongoDB might not store that. A device reads both as JSON text.
fn crud(text: &str) -> Bson {
    let fits = |array: &Bson| {
        RawDocumentBuf::try_from(doc! { "crud": array }).is_ok_and(|raw| raw.as_bytes().len() <= HELD_BYTES_MAX)
    };
    let array = json::parse(text).ok().filter(|json| is_tame(json, 0)).map(|json| value::plain(&json));
    array.filter(fits).unwrap_or_else(|| text.into())
}

fn is_tame(json: &Json, depth: usize) -> bool {
    match json {
        _ if depth > DEPTH_MAX => false,
        Json::Array(items) => items.iter().all(|item| is_tame(item, depth + 1)),
        Json::Object(members) => members.iter().all(|(key, value)| !key.starts_with('$') && is_tame(value, depth + 1)),
        _ => true,
    }
}

/// The most frequent first.
pub async fn count(session: &mut Session, since: DateTime) -> Result<Vec<RuleRefusals>, Fault> {
    let group = doc! {
        "_id": "$rule",
        "count": { "$sum": 1 },
        "last": { "$max": { "at": "$at", "message": "$message" } },
    };
    let row =
        doc! { "rule": "$_id", "count": 1, "last_at_ms": { "$toLong": "$last.at" }, "last_message": "$last.message" };
    let command = doc! {
        "aggregate": REJECTIONS,
        "pipeline": [
            { "$match": { "at": { "$gte": since }, "rule": { "$type": "string" }, "message": { "$type": "string" } } },
            { "$group": group },
            { "$sort": { "count": -1, "_id": 1 } },
            { "$limit": RULES_LISTED },
            { "$project": row },
        ],
        "cursor": {},
        "maxTimeMS": COUNT_MILLISECONDS_MAX,
    };
    let rows = session.few(command).await?;
    Ok(rows.iter().map(|row| bson::deserialize_from_slice(row.as_bytes())).collect::<Result<_, _>>()?)
}
