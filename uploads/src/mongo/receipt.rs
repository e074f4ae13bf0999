//! Receipts: the proof that a transaction has had its answer.
//!
//! Inserting one is a transaction's first step. A repeat fails on its `_id`, and a repeat that runs at the same time
//! conflicts on it, so no separate check is needed.

use bson::{Binary, Bson, DateTime, doc, spec::BinarySubtype};
use serde::Deserialize;

use super::{
    fault::{DUPLICATE_KEY, Fault},
    session::Session,
};
use crate::{
    limits::RECEIPTS_KEPT,
    refused::Refused,
    request::{Device, Transaction, Verb},
};

pub const RECEIPTS: &str = "_sakia_receipts";
const HALF: usize = 16;

/// Names one transaction of one device. The device comes first, so that its receipts are one range of the index.
#[derive(Clone, Copy)]
pub struct Receipt {
    device: [u8; HALF],
    transaction: [u8; HALF],
    is_stored: bool,
}

pub enum Claim {
    First,
    Repeat,
}

impl Receipt {
    pub fn new(device: Device, transaction: &Transaction) -> Self {
        let half = |hash: blake3::Hash| std::array::from_fn(|at| hash.as_bytes()[at]);
        let names = serde_json::json!([device.user, device.client_id]).to_string();
        // Two devices that are not told apart can send equal PATCHes, but never one new row.
        let has_put = transaction.operations.iter().flatten().any(|operation| operation.verb == Verb::Put);
        Self {
            device: half(blake3::hash(names.as_bytes())),
            transaction: half(transaction.digest),
            is_stored: device.client_id.is_some() || has_put,
        }
    }

    pub fn to_hex(self) -> String {
        hex::encode([self.device, self.transaction].concat())
    }

    fn id_of(&self, transaction: [u8; HALF]) -> Bson {
        Binary { subtype: BinarySubtype::Generic, bytes: [self.device, transaction].concat() }.into()
    }

    /// After a repeat, MongoDB has aborted the transaction.
    pub async fn claim(&self, session: &mut Session, at: DateTime, refused: Option<&Refused>) -> Result<Claim, Fault> {
        if !self.is_stored {
            return Ok(Claim::First);
        }
        let mut receipt = doc! { "_id": self.id_of(self.transaction), "at": at };
        if let Some(refused) = refused {
            receipt.insert("refused", bson::serialize_to_bson(refused)?);
        }
        match session.run(doc! { "insert": RECEIPTS, "documents": [receipt] }).await {
            Ok(_) => Ok(Claim::First),
            Err(fault) if fault.code() == Some(DUPLICATE_KEY) => Ok(Claim::Repeat),
            Err(fault) => Err(fault),
        }
    }

    /// The first answer, once a majority holds it. Until then a failover could undo what it promises.
    pub async fn first_refusal(&self, session: &mut Session) -> Result<Option<Refused>, Fault> {
        #[derive(Deserialize)]
        struct Answer {
            refused: Option<Refused>,
        }
        let filter = doc! { "_id": self.id_of(self.transaction) };
        let find = doc! { "find": RECEIPTS, "filter": filter, "readConcern": { "level": "majority" } };
        let found = session.few(find).await?.pop().ok_or(Fault::UnsettledReceipt)?;
        Ok(bson::deserialize_from_slice::<Answer>(found.as_bytes())?.refused)
    }

    /// Deletes all but the newest receipts of this one's device.
    pub async fn prune(&self, session: &mut Session) -> Result<(), Fault> {
        let own = doc! { "$gte": self.id_of([0; HALF]), "$lte": self.id_of([0xff; HALF]) };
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
