//! What a connector sends.
//!
//! A request of the wrong shape is the connector's fault, and is an error. Whatever the app's data can cause is a
//! refusal of that one transaction, so that the queue moves on.

use serde::Deserialize;
use serde_json::{Map, Value as Json, json, value::RawValue};

use crate::{
    body::Dropped,
    json,
    limits::{CLIENT_ID_BYTES_MAX, OPERATIONS_MAX, TRANSACTION_BYTES_MAX, TRANSACTIONS_MAX},
    refused::{Code, Refused, quoted},
};

#[derive(Deserialize)]
pub struct Upload {
    pub transactions: Vec<Queued>,
    pub client_id: Option<String>,
}

/// Who uploads.
#[derive(Clone, Copy)]
pub struct Device<'a> {
    pub user: &'a str,
    pub claims: &'a Map<String, Json>,
    pub client_id: Option<&'a str>,
}

/// One SDK transaction, as text.
#[derive(Deserialize)]
pub struct Queued {
    transaction_id: Option<i64>,
    crud: Box<RawValue>,
    dropped: Option<Dropped>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub(crate) enum Verb {
    Put,
    Patch,
    Delete,
}

#[derive(Deserialize)]
struct Sent<'a> {
    op: Verb,
    table: String,
    id: String,
    transaction_id: Option<i64>,
    #[serde(borrow)]
    op_data: Option<&'a RawValue>,
    #[serde(borrow)]
    previous_values: Option<&'a RawValue>,
    #[serde(borrow)]
    metadata: Option<&'a RawValue>,
}

pub(crate) struct Operation {
    pub verb: Verb,
    pub table: String,
    pub id: String,
    pub data: Map<String, Json>,
    /// The device's claim, never proof.
    pub previous: Map<String, Json>,
}

/// One SDK transaction, read.
pub(crate) struct Transaction {
    pub operations: Result<Vec<Operation>, Refused>,
    /// Of all of it, whatever the order of its keys, which some SDKs do not keep from one try to the next.
    pub digest: blake3::Hash,
}

impl Upload {
    pub fn parse(body: &[u8]) -> Result<Self, String> {
        let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
        let mut upload: Self = serde_json::from_slice(body).map_err(|error| format!("{:.300}", error.to_string()))?;
        let count = upload.transactions.len();
        if !(1..=TRANSACTIONS_MAX).contains(&count) {
            return Err(format!("`transactions` must hold 1 to {TRANSACTIONS_MAX} transactions, not {count}"));
        }
        upload.client_id.take_if(|id| id.is_empty());
        if upload.client_id.as_ref().is_some_and(|id| id.len() > CLIENT_ID_BYTES_MAX) {
            return Err(format!("`client_id` is longer than the limit of {CLIENT_ID_BYTES_MAX} bytes"));
        }
        for (index, queued) in upload.transactions.iter().enumerate() {
            queued.sent().map_err(|error| format!("in transactions[{index}].crud: {:.300}", error.to_string()))?;
        }
        Ok(upload)
    }
}

impl Queued {
    /// The operations as the device sent them, or the start of a transaction that was too large.
    pub(crate) fn text(&self) -> &str {
        if let Some(Dropped::TooLarge { start }) = &self.dropped { start } else { self.crud.get() }
    }

    pub(crate) fn had_no_room(&self) -> bool {
        self.dropped == Some(Dropped::NoRoom)
    }

    fn sent(&self) -> serde_json::Result<Vec<Sent<'_>>> {
        serde_json::from_str(self.crud.get())
    }

    pub(crate) fn read(&self) -> Transaction {
        let mut hasher = blake3::Hasher::new();
        hasher.update(json!([self.transaction_id]).to_string().as_bytes());
        let operations = self.operations(&mut hasher);
        if operations.is_err() {
            hasher.update(self.text().as_bytes());
        }
        Transaction { operations, digest: hasher.finalize() }
    }

    fn operations(&self, hasher: &mut blake3::Hasher) -> Result<Vec<Operation>, Refused> {
        if self.dropped.is_some() {
            return Err(Refused::past_limit(format!(
                "is larger than the limit of {} MiB",
                TRANSACTION_BYTES_MAX >> 20
            )));
        }
        let all = self.sent().map_err(|_| Refused::past_limit("cannot be read"))?;
        if all.len() > OPERATIONS_MAX {
            return Err(Refused::past_limit(format!("has more than the limit of {OPERATIONS_MAX} operations")));
        }
        let mut operations = Vec::with_capacity(all.len());
        for (index, sent) in all.into_iter().enumerate() {
            let object = |name: &str, raw| {
                members(raw).map_err(|why| Refused {
                    error_code: Code::InvalidData,
                    rule: "limits".into(),
                    message: format!("Row {} of table {}: `{name}` {why}", quoted(&sent.id), quoted(&sent.table)),
                    operation_index: Some(index),
                })
            };
            let data = object("op_data", sent.op_data)?;
            let previous = object("previous_values", sent.previous_values)?;
            let metadata = sent.metadata.map(RawValue::get);
            let whole = json!([sent.op as u8, sent.table, sent.id, sent.transaction_id, data, previous, metadata]);
            hasher.update(json::canonical(whole).as_bytes());
            operations.push(Operation { verb: sent.op, table: sent.table, id: sent.id, data, previous });
        }
        Ok(operations)
    }
}

fn members(raw: Option<&RawValue>) -> Result<Map<String, Json>, String> {
    match raw.map(|raw| json::parse(raw.get())) {
        None => Ok(Map::new()),
        Some(Ok(Json::Object(members))) => Ok(members),
        Some(Ok(_)) => Err("is no object".into()),
        Some(Err(error)) => Err(format!("cannot be read: {error}")),
    }
}
