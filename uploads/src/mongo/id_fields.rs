//! Tells the collections whose rows take their id from a field `id`, as they do under `SELECT _id AS id, *`.
//!
//! Writes go by `_id`, so they miss such a row's document. A DELETE would then seem done, and a PUT would insert a second
//! document for the same row. The field may have no index, so it is searched only where a sample shows it in use.

use std::{
    collections::HashMap,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use bson::doc;
use sakia_rules::writes::Mapping;
use tokio::time::Instant;

use super::{fault::Fault, session::MongoSession};
use crate::decide::own_id;

const SAMPLE: i32 = 100;
/// For so long, inserts rely on a sample that had no such field. A new one would cost each of them a round trip.
const SAMPLE_LIFE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct IdFields {
    /// When each collection was last sampled and had none. The write rules bound their number.
    plain_at: Mutex<HashMap<String, Instant>>,
}

impl IdFields {
    pub fn was_lately_plain(&self, collection: &str) -> bool {
        self.plain_at().get(collection).is_some_and(|at| at.elapsed() < SAMPLE_LIFE)
    }

    /// Whether some of the collection's documents have an id of their own.
    pub async fn sample(&self, session: &mut MongoSession, mapping: Mapping, collection: &str) -> Result<bool, Fault> {
        let documents = session.few(doc! { "find": collection, "projection": { "id": 1 }, "limit": SAMPLE }).await?;
        let has_any = documents.iter().any(|document| own_id(document, mapping).is_some());
        if has_any {
            self.plain_at().remove(collection);
        } else {
            self.plain_at().insert(collection.to_owned(), Instant::now());
        }
        Ok(has_any)
    }

    fn plain_at(&self) -> MutexGuard<'_, HashMap<String, Instant>> {
        self.plain_at.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
