//! Refused work, kept so that an app can show and recover it.

use bson::{Bson, DateTime, RawDocumentBuf, doc, rawdoc};
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::{fault::Fault, receipt::Receipt, session::MongoSession};
use crate::{
    json,
    limits::{ATLAS_DEPTH_MAX, HELD_BYTES_MAX, LARGE_REJECTIONS_BYTES_MAX, REJECTIONS_BYTES_MAX, START_BYTES},
    refused::Refused,
    request::Device,
    value,
};

pub const REJECTIONS: &str = "_sakia_rejections";
/// A rejection must be storable wherever its transaction was not. This leaves room for the command around it.
const CRUD_DEPTH_MAX: usize = ATLAS_DEPTH_MAX - 10;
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

/// Operations that were not applied, with all that applying them later takes.
pub struct Rejection<'a> {
    pub receipt: &'a Receipt,
    pub device: Device<'a>,
    pub transaction_id: Option<i64>,
    /// The text of a JSON array, or the start of one.
    pub crud: &'a str,
    pub is_whole: bool,
    /// Its `operation_index` counts within `crud`.
    pub refused: &'a Refused,
    pub at: DateTime,
}

impl Rejection<'_> {
    /// Stores as much as the user's share has room for, and says whether that is all. Older work is never pushed
    /// out, since its device was told that it is kept. A repeat replaces its earlier rejection.
    pub async fn store(&self, session: &mut MongoSession) -> Result<bool, Fault> {
        let is_large = self.crud.len() > START_BYTES;
        if is_large {
            Receipt::lock_user(session, self.device.user, self.at).await?;
        }
        let used = self.bytes_used(session).await?;
        let share = if is_large { LARGE_REJECTIONS_BYTES_MAX } else { REJECTIONS_BYTES_MAX };
        let mut document = self.document(crud(self.crud), self.is_whole)?;
        let fits = used + document.as_bytes().len() <= share;
        if !fits {
            document = self.document(self.crud[..self.crud.floor_char_boundary(START_BYTES)].into(), false)?;
            if used + document.as_bytes().len() > share {
                return Ok(false);
            }
        }
        let update = rawdoc! { "q": { "_id": self.receipt.to_hex() }, "u": document, "upsert": true };
        let database = session.database().to_owned();
        session.run_in(&database, rawdoc! { "update": REJECTIONS, "updates": [update] }).await?;
        Ok(fits && self.is_whole)
    }

    fn document(&self, crud: Bson, is_whole: bool) -> Result<RawDocumentBuf, Fault> {
        let mut document = doc! {
            "user_id": self.device.user,
            "client_id": self.device.client_id,
            "transaction_id": self.transaction_id,
            "at": self.at,
            // As text, since the name of a claim is often a URL, with dots.
            "claims": Json::from(self.device.claims.clone()).to_string(),
        };
        document.extend(bson::serialize_to_document(self.refused)?);
        document.extend(doc! { "crud": crud, "is_whole": is_whole });
        Ok(document.try_into()?)
    }

    async fn bytes_used(&self, session: &mut MongoSession) -> Result<usize, Fault> {
        let others = doc! { "user_id": { "$eq": self.device.user }, "_id": { "$ne": self.receipt.to_hex() } };
        let sum = doc! { "_id": null, "bytes": { "$sum": { "$toLong": { "$bsonSize": "$$ROOT" } } } };
        let pipeline = [doc! { "$match": others }, doc! { "$group": sum }];
        let found = session.few(doc! { "aggregate": REJECTIONS, "pipeline": &pipeline[..], "cursor": {} }).await?;
        Ok(found.first().map_or(Ok(0), |total| total.get_i64("bytes"))? as usize)
    }
}

/// Deletes the rejection of a transaction that is being judged again.
pub async fn withdraw(session: &mut MongoSession, receipt: &Receipt) -> Result<(), Fault> {
    let delete = doc! { "q": { "_id": receipt.to_hex() }, "limit": 1 };
    session.run(doc! { "delete": REJECTIONS, "deletes": [delete] }).await.map(drop)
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
        _ if depth > CRUD_DEPTH_MAX => false,
        Json::Array(items) => items.iter().all(|item| is_tame(item, depth + 1)),
        Json::Object(members) => members.iter().all(|(key, value)| !key.starts_with('$') && is_tame(value, depth + 1)),
        _ => true,
    }
}

/// The most frequent first.
pub async fn count(session: &mut MongoSession, since: DateTime) -> Result<Vec<RuleRefusals>, Fault> {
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
