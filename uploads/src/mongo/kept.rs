//! Finds the work that `_sakia_rejections` keeps.

use bson::{Bson, DateTime, Document, doc};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json, json};

use super::{
    fault::{Fault, Stop},
    rejections::REJECTIONS,
    session::MongoSession,
};
use crate::{
    refused::Code,
    request::{Queued, Upload},
};

/// A list ends once it holds this much.
const LIST_BYTES_MAX: usize = 64 << 20;
const BATCH_DOCUMENTS: usize = 1000;

/// Work must match all that is given.
#[derive(Clone, Default)]
pub struct Filter {
    pub user: Option<String>,
    /// Some operation is on one of these tables and one of these rows. An empty list stands for any.
    pub tables: Vec<String>,
    pub ids: Vec<String>,
    /// Such as `todos.update`.
    pub rule: Option<String>,
    /// In milliseconds since 1970.
    pub since_ms: Option<i64>,
    pub until_ms: Option<i64>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Order {
    OldestFirst,
    NewestFirst,
}

#[derive(Default)]
pub struct KeptList {
    pub work: Vec<Kept>,
    pub has_more: bool,
}

/// One rejection. Those of earlier releases have no `claims` and no `is_whole`.
#[derive(Deserialize)]
pub struct Kept {
    #[serde(rename = "_id")]
    pub id: String,
    pub user_id: String,
    pub client_id: Option<String>,
    pub transaction_id: Option<i64>,
    pub at: DateTime,
    claims: Option<String>,
    pub error_code: Code,
    pub rule: String,
    pub message: String,
    pub operation_index: Option<usize>,
    pub(super) crud: Bson,
    is_whole: Option<bool>,
}

/// What one operation was about.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Row {
    pub op: String,
    pub table: String,
    pub id: String,
}

impl Kept {
    /// The JSON text of its operations, or the start of that.
    pub fn crud(&self) -> String {
        match &self.crud {
            Bson::String(text) => text.clone(),
            array => array.clone().into_relaxed_extjson().to_string(),
        }
    }

    /// It is empty if only the start of the work is kept.
    pub fn rows(&self) -> Vec<Row> {
        serde_json::from_str(&self.crud()).unwrap_or_default()
    }

    /// Those of the token that it was sent with.
    pub fn claims(&self) -> Map<String, Json> {
        let stored = self.claims.as_deref().and_then(|text| serde_json::from_str(text).ok());
        stored.unwrap_or_else(|| Map::from_iter([("sub".to_owned(), self.user_id.as_str().into())]))
    }

    /// `None` if only its start is kept.
    pub(super) fn queued(&self) -> Option<Queued> {
        let body = format!(
            r#"{{"transactions":[{{"transaction_id":{},"crud":{}}}]}}"#,
            json!(self.transaction_id),
            self.crud()
        );
        Upload::parse(body.as_bytes()).ok().filter(|_| self.is_whole != Some(false))?.transactions.pop()
    }
}

impl Filter {
    fn to_query(&self) -> Document {
        let mut all = vec![doc! {}];
        all.extend(self.user.iter().map(|user| doc! { "user_id": { "$eq": user } }));
        all.extend(self.rule.iter().map(|rule| doc! { "rule": { "$eq": rule } }));
        all.extend(self.since_ms.map(|time| doc! { "at": { "$gte": DateTime::from_millis(time) } }));
        all.extend(self.until_ms.map(|time| doc! { "at": { "$lt": DateTime::from_millis(time) } }));
        for (path, values) in [("crud.table", &self.tables), ("crud.id", &self.ids)] {
            // MongoDB cannot look into operations that are kept as text.
            let sides = [doc! { path: { "$in": values } }, doc! { "crud": { "$type": "string" } }];
            all.extend((!values.is_empty()).then(|| doc! { "$or": &sides[..] }));
        }
        doc! { "$and": all }
    }

    fn matches_rows(&self, kept: &Kept) -> bool {
        let is_among = |values: &[String], value: &String| values.is_empty() || values.contains(value);
        self.tables.is_empty() && self.ids.is_empty()
            || kept.rows().iter().any(|row| is_among(&self.tables, &row.table) && is_among(&self.ids, &row.id))
    }
}

pub async fn find(session: &mut MongoSession, filter: &Filter, order: Order, limit: usize) -> Result<KeptList, Fault> {
    let direction = if order == Order::OldestFirst { 1 } else { -1 };
    let find = doc! { "find": REJECTIONS, "filter": filter.to_query(), "sort": { "at": direction }, "limit": limit as i64 + 1 };
    let (mut list, mut count, mut bytes) = (KeptList::default(), 0, 0);
    let database = session.database().to_owned();
    let reading = session.query(&database, find, BATCH_DOCUMENTS, |raw| {
        count += 1;
        list.has_more = count > limit || bytes > LIST_BYTES_MAX;
        bytes += raw.as_bytes().len();
        if !list.has_more {
            let kept: Kept = bson::deserialize_from_slice(raw.as_bytes())?;
            list.work.extend(filter.matches_rows(&kept).then_some(kept));
        }
        Ok(())
    });
    if let Err(Stop::Fault(fault)) = reading.await {
        return Err(fault);
    }
    // A device's transactions can be refused within one millisecond.
    list.work.sort_by_key(|kept| (kept.at, kept.transaction_id));
    if order == Order::NewestFirst {
        list.work.reverse();
    }
    Ok(list)
}
