//! Asks the team's own code about a transaction that the rules allow.
//!
//! The call is signed as Standard Webhooks asks. It is made while no MongoDB transaction is open, and its caller holds
//! none of the places of other uploads, so a slow hook delays only those that need it.

use std::{
    collections::BTreeMap,
    error::Error,
    sync::Arc,
    time::{SystemTime, UNIX_EPOCH},
};

use bson::{Document, RawDocumentBuf};
use ipnet::IpNet;
use reqwest::{Client, StatusCode, redirect::Policy};
use sakia_net::http::{check_url, client};
use serde::{Deserialize, Serialize};
use serde_json::{
    Map, Value as Json,
    value::{RawValue, to_raw_value},
};
use standardwebhooks::{HEADER_WEBHOOK_ID, HEADER_WEBHOOK_SIGNATURE, HEADER_WEBHOOK_TIMESTAMP, Webhook};
use tokio::sync::{OnceCell, Semaphore, SemaphorePermit};
use url::Url;

use crate::{
    limits::{HOOK_CALL_BYTES, HOOK_CALLS_MAX, HOOK_DEADLINE, TRANSACTION_BYTES_MAX},
    request::{Device, Operation, Queued},
};

const MESSAGE_CHARS_MAX: usize = 1000;

#[derive(Clone)]
pub struct HookSettings {
    url: Url,
    signer: Arc<Webhook>,
    rejected: Vec<IpNet>,
}

impl HookSettings {
    /// `None` unless the secret is `whsec_` and base64.
    pub fn new(url: Url, secret: &str, rejected: Vec<IpNet>) -> Option<Self> {
        let signer = Webhook::new(secret).ok().filter(|_| !matches!(secret, "" | "whsec_"))?;
        Some(Self { url, signer: Arc::new(signer), rejected })
    }
}

#[derive(Debug, PartialEq)]
pub enum Verdict {
    /// With the fields to set for each operation, or with none at all.
    Accept(Vec<RawDocumentBuf>),
    Refuse(String),
}

pub struct Question {
    /// It is the same for each try of a transaction.
    pub id: String,
    body: String,
    operations: usize,
}

pub struct Hook {
    settings: HookSettings,
    client: OnceCell<Client>,
    calls: Semaphore,
}

impl Hook {
    pub fn new(settings: HookSettings) -> Self {
        Self { settings, client: OnceCell::new(), calls: Semaphore::new(HOOK_CALLS_MAX) }
    }

    /// `None` while too many uploads wait for the hook.
    pub fn admit(&self, question: &Question) -> Option<SemaphorePermit<'_>> {
        self.calls.try_acquire_many(1 + (question.body.len() / HOOK_CALL_BYTES).min(HOOK_CALLS_MAX / 2) as u32).ok()
    }

    /// An error completes "the hook …". It never holds the URL, which may have a secret in it.
    pub async fn ask(&self, Question { id, body, operations }: Question) -> Result<Verdict, String> {
        let HookSettings { url, signer, rejected } = &self.settings;
        check_url(url, rejected).map_err(|why| format!("cannot be called: {why}"))?;
        let build = async || client(rejected).redirect(Policy::none()).timeout(HOOK_DEADLINE).build();
        let client = self.client.get_or_try_init(build).await.map_err(failure)?;

        let time = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs() as i64;
        let signature =
            signer.sign(&id, time, body.as_bytes()).map_err(|error| format!("cannot be called: {error}"))?;
        let request = client
            .post(url.clone())
            .header("content-type", "application/json")
            .header(HEADER_WEBHOOK_ID, id)
            .header(HEADER_WEBHOOK_TIMESTAMP, time)
            .header(HEADER_WEBHOOK_SIGNATURE, signature);

        let mut response = request.body(body).send().await.map_err(failure)?;
        if response.status() != StatusCode::OK {
            return Err(format!("answered with status {}", response.status().as_u16()));
        }
        let mut answer = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(failure)? {
            answer.extend_from_slice(&chunk);
            if answer.len() > TRANSACTION_BYTES_MAX {
                return Err(format!("answered with more than {} MiB", TRANSACTION_BYTES_MAX >> 20));
            }
        }
        verdict(&answer, operations).map_err(|why| format!("gave an answer that cannot be used: {why:.300}"))
    }
}

fn failure(error: reqwest::Error) -> String {
    if error.is_timeout() {
        return format!("did not answer within {} s", HOOK_DEADLINE.as_secs());
    }
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn Error), |error| (*error).source());
    format!("cannot be reached: {}", causes.last().unwrap_or(&error))
}

impl Question {
    /// The operations are as the device sent them, but in today's columns, so that no old name gets past the hook.
    pub fn new(id: String, device: Device, queued: &Queued, operations: &[Operation]) -> serde_json::Result<Self> {
        #[derive(Serialize)]
        struct Body<'a> {
            user: &'a str,
            claims: &'a Map<String, Json>,
            crud: Vec<BTreeMap<String, Box<RawValue>>>,
        }
        let mut body = Body { user: device.user, claims: device.claims, crud: serde_json::from_str(queued.text())? };
        for (sent, operation) in body.crud.iter_mut().zip(operations) {
            for (key, columns) in [("op_data", &operation.data), ("previous_values", &operation.previous)] {
                if let Some(raw) = sent.get_mut(key).filter(|raw| raw.get() != "null") {
                    *raw = to_raw_value(columns)?;
                }
            }
        }
        Ok(Self { id, body: serde_json::to_string(&body)?, operations: operations.len() })
    }
}

/// An unknown key is an error, or a misspelt `refuse` would accept the write.
fn verdict(answer: &[u8], operations: usize) -> Result<Verdict, String> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Answer {
        set: Option<Vec<Option<Map<String, Json>>>>,
        refuse: Option<String>,
    }
    let object = serde_json::from_slice::<Map<String, Json>>(answer).map(Json::Object);
    match object.and_then(serde_json::from_value).map_err(|error| error.to_string())? {
        Answer { refuse: Some(message), .. } => Ok(Verdict::Refuse(format!("{message:.MESSAGE_CHARS_MAX$}"))),
        Answer { set: None, .. } => Ok(Verdict::Accept(Vec::new())),
        Answer { set: Some(set), .. } if set.len() != operations => {
            Err(format!("`set` needs one entry for each of the {operations} operations, and has {}", set.len()))
        }
        Answer { set: Some(set), .. } => set
            .into_iter()
            .map(|fields| amendment(fields.unwrap_or_default()))
            .collect::<Result<_, _>>()
            .map(Verdict::Accept),
    }
}

fn amendment(fields: Map<String, Json>) -> Result<RawDocumentBuf, String> {
    let is_odd = |name: &&String| name.is_empty() || *name == "_id" || name.starts_with('$') || name.contains('.');
    if let Some(name) = fields.keys().find(is_odd) {
        return Err(format!("it can set only top-level fields other than `_id`, and not {name:?}"));
    }
    Document::try_from(fields).and_then(RawDocumentBuf::try_from).map_err(|error| error.to_string())
}

#[cfg(test)]
mod tests {
    use bson::{DateTime, rawdoc};

    use super::*;

    #[test]
    fn only_the_three_answers_of_the_contract_are_taken() {
        let read = |answer: &str| verdict(answer.as_bytes(), 2);
        assert_eq!(read("{}"), Ok(Verdict::Accept(Vec::new())));
        assert_eq!(read(r#"{"refuse": "No."}"#), Ok(Verdict::Refuse("No.".into())));
        let amended = vec![rawdoc! {}, rawdoc! { "n": 1, "at": DateTime::from_millis(0) }];
        assert_eq!(
            read(r#"{"set": [null, {"n": 1, "at": {"$date": "1970-01-01T00:00:00Z"}}]}"#),
            Ok(Verdict::Accept(amended))
        );
        for answer in ["", "OK", "[null, null]", r#"{"refused": "No."}"#, r#"{"refuse": true}"#, r#"{"set": [null]}"#] {
            assert!(read(answer).is_err(), "{answer}");
        }
        for fields in [r#"{"_id": 1}"#, r#"{"a.b": 1}"#, r#"{"$inc": {"a": 1}}"#, r#"{"a": {"$oid": "x"}}"#] {
            assert!(read(&format!(r#"{{"set": [null, {fields}]}}"#)).is_err(), "{fields}");
        }
    }
}
