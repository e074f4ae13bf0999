//! What a connector sends.
//!
//! A request of the wrong shape is the connector's fault, and is an error. Whatever the app's data can cause is a
//! refusal of that one transaction, so that the queue moves on.

use sakia_rules::writes::WriteTable;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Map, Value as Json, json, value::RawValue};

use crate::{
    body::Dropped,
    json,
    limits::{LABEL_BYTES_MAX, OPERATIONS_MAX, TRANSACTION_BYTES_MAX, TRANSACTIONS_MAX},
    refused::{Code, Refused, quoted},
    value,
};

/// Past so much text in one transaction, nested JSON is held as the text that newer SDKs send in its place.
/// Parsed, it takes up to sixty times as much.
const NESTED_BYTES_MAX: usize = 256 << 10;

#[derive(Deserialize)]
pub struct Upload {
    pub transactions: Vec<Queued>,
    pub client_id: Option<String>,
    /// When the device last completed a sync, in any form. It stands still while the queue has entries.
    pub synced_at: Option<String>,
    /// Who made the writes, if the connector knows.
    pub user_id: Option<String>,
}

/// An [`Upload`] that takes no memory.
#[derive(Deserialize)]
struct Outline {
    transactions: Vec<IgnoredAny>,
}

/// Who uploads.
#[derive(Clone, Copy)]
pub struct Device<'a> {
    pub user: &'a str,
    pub claims: &'a Map<String, Json>,
    pub client_id: Option<&'a str>,
    pub synced_at: Option<&'a str>,
}

/// One SDK transaction, as text.
#[derive(Deserialize)]
pub struct Queued {
    transaction_id: Option<i64>,
    /// Its `transaction_id`, or else that of its first operation.
    #[serde(skip)]
    pub(crate) id: Option<i64>,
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
    /// Stored receipts are found by it, so it must never change.
    pub digest: blake3::Hash,
}

impl Upload {
    /// One transaction, from the JSON of one operation or of a list of them.
    pub fn of_operations(crud: &str) -> Result<Self, String> {
        let list = if crud.trim_start().starts_with('[') { crud.to_owned() } else { format!("[{crud}]") };
        Self::parse(format!(r#"{{"transactions":[{{"crud":{list}}}]}}"#).as_bytes())
    }

    pub fn parse(body: &[u8]) -> Result<Self, String> {
        let body = str::from_utf8(body).map_err(|error| format!("the body is not UTF-8: {error}"))?;
        let body = json::mend_surrogates(body.strip_prefix('\u{feff}').unwrap_or(body));
        let unreadable = |error: serde_json::Error| format!("{:.300}", error.to_string());
        let check = |count: usize| match count {
            1..=TRANSACTIONS_MAX => Ok(()),
            _ => Err(format!("`transactions` must hold 1 to {TRANSACTIONS_MAX} transactions, not {count}")),
        };
        // A million empty transactions would take ten times their text.
        if body.len() > NESTED_BYTES_MAX {
            check(serde_json::from_str::<Outline>(&body).map_err(unreadable)?.transactions.len())?;
        }
        let mut upload: Self = serde_json::from_str(&body).map_err(unreadable)?;
        check(upload.transactions.len())?;
        upload.client_id.take_if(|id| id.is_empty());
        for (name, label) in [("client_id", &upload.client_id), ("synced_at", &upload.synced_at)] {
            if label.as_ref().is_some_and(|label| label.len() > LABEL_BYTES_MAX) {
                return Err(format!("`{name}` is longer than the limit of {LABEL_BYTES_MAX} bytes"));
            }
        }
        for (index, queued) in upload.transactions.iter_mut().enumerate() {
            let sent = queued.sent();
            let sent = sent.map_err(|error| format!("in transactions[{index}].crud: {:.300}", error.to_string()))?;
            queued.id = queued.transaction_id.or(sent.first().and_then(|first| first.transaction_id));
        }
        Ok(upload)
    }
}

impl Operation {
    /// Whether this PUT carries the column only because it saves the whole row.
    pub fn leaves(&self, name: &str, table: Option<&WriteTable>) -> bool {
        let value_type = table.and_then(|table| table.column(name)).map(|column| column.value_type);
        let is_as_before = |(previous, sent)| value::is_unchanged(previous, sent, value_type);
        self.verb == Verb::Put && self.previous.get(name).zip(self.data.get(name)).is_some_and(is_as_before)
    }

    /// Whether it was made on a row that the device already had.
    pub fn is_of_known_row(&self) -> bool {
        self.verb != Verb::Put || !self.previous.is_empty()
    }
}

impl Queued {
    /// The text of a JSON array of the operations at these indexes.
    pub(crate) fn text_of(&self, indexes: &[usize]) -> String {
        let all: Vec<&RawValue> = serde_json::from_str(self.crud.get()).unwrap_or_default();
        format!("[{}]", indexes.iter().filter_map(|at| Some(all.get(*at)?.get())).collect::<Vec<_>>().join(","))
    }

    /// Whether [`Self::text`] is all of it.
    pub(crate) fn is_whole(&self) -> bool {
        self.dropped.is_none()
    }

    /// The operations as the device sent them, or the start of a transaction that was too large.
    pub(crate) fn text(&self) -> &str {
        if let Some(Dropped::TooLarge { start }) = &self.dropped { start } else { self.crud.get() }
    }

    /// About the most memory that applying it takes. JSON inside a string is parsed too, so its values count as well.
    pub(crate) fn parsed_bytes(&self) -> usize {
        let text = self.crud.get();
        let values = text.bytes().filter(|byte| matches!(byte, b',' | b'[' | b'{')).count();
        8 * text.len() + 250 * values
    }

    /// The table and the id of each operation.
    pub(crate) fn rows(&self) -> Vec<(String, String)> {
        self.sent().unwrap_or_default().into_iter().map(|sent| (sent.table, sent.id)).collect()
    }

    pub(crate) fn had_no_room(&self) -> bool {
        self.dropped == Some(Dropped::NoRoom)
    }

    fn sent(&self) -> serde_json::Result<Vec<Sent<'_>>> {
        serde_json::from_str(self.crud.get())
    }

    pub(crate) fn read_as_sent(&self) -> Transaction {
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
        let mut bytes = 0;
        for (index, sent) in all.into_iter().enumerate() {
            let object = |name: &str, raw| {
                members(raw).map_err(|why| Refused {
                    error_code: Code::InvalidData,
                    rule: "limits".into(),
                    message: format!("Row {} of table {}: `{name}` {why}", quoted(&sent.id), quoted(&sent.table)),
                    operation_index: Some(index),
                })
            };
            let mut data = object("op_data", sent.op_data)?;
            let mut previous = object("previous_values", sent.previous_values)?;
            let metadata = sent.metadata.map(RawValue::get);
            let whole = json!([sent.op as u8, sent.table, sent.id, sent.transaction_id, data, previous, metadata]);
            hasher.update(json::canonical(whole).as_bytes());
            bytes += [sent.op_data, sent.previous_values].iter().flatten().map(|raw| raw.get().len()).sum::<usize>();
            if bytes > NESTED_BYTES_MAX {
                let values = data.values_mut().chain(previous.values_mut());
                values
                    .filter(|value| value.is_array() || value.is_object())
                    .for_each(|value| *value = value.to_string().into());
            }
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
