//! What a replay adds to the MongoDB transaction that applies kept work.
//!
//! It deletes the rejection in that transaction. So the work is applied once, also if a replay is killed or two run at
//! the same time.

use std::sync::{Mutex, PoisonError};

use bson::{DateTime, doc};
use sakia_rules::writes::WriteRules;

use super::{baselines, fault::Fault, kept::Kept, receipt::Receipt, rejections::REJECTIONS, session::MongoSession};
use crate::{
    baseline::{Baseline, Written},
    writes::Write,
};

pub struct Recovery<'a> {
    kept: &'a Kept,
    /// `None` if the replay is forced.
    baseline: Option<Baseline>,
    written: &'a Written,
    /// What the latest attempt has written.
    own: Mutex<Written>,
}

impl<'a> Recovery<'a> {
    pub fn new(kept: &'a Kept, baseline: Option<Baseline>, written: &'a Written) -> Self {
        Self { kept, baseline, written, own: Mutex::default() }
    }

    pub fn receipt(&self) -> Receipt {
        Receipt::of_rejection(&self.kept.id)
    }

    /// What stays kept keeps this time, and so its place in the order.
    pub fn refused_at(&self) -> DateTime {
        self.kept.at
    }

    /// Fails with [`Fault::Skipped`] if the writes would go over somebody's later edit.
    pub async fn check(&self, session: &mut MongoSession, rules: &WriteRules, writes: &[Write]) -> Result<(), Fault> {
        let Some(baseline) = &self.baseline else { return Ok(()) };
        let rows: Vec<_> =
            writes.iter().filter_map(|write| Some((&write.collection[..], rules.mapping.id(&write.id)?))).collect();
        let now = baselines::read(session, rules, &rows).await?;
        *self.own.lock().unwrap_or_else(PoisonError::into_inner) = Written::by(writes, &now, rules);
        baseline.conflict(&now, self.written, rules, writes).map_or(Ok(()), |why| Err(Fault::Skipped(why)))
    }

    pub async fn take(&self, session: &mut MongoSession, rules: &WriteRules, writes: &[Write]) -> Result<(), Fault> {
        let Kept { id, at, crud, .. } = self.kept;
        // Another replay may have applied part of it, and kept the rest under this id.
        let delete = doc! { "q": { "_id": id, "at": at, "crud": { "$eq": crud } }, "limit": 1 };
        if session.run(doc! { "delete": REJECTIONS, "deletes": [delete] }).await?.get_i32("n")? == 0 {
            return Err(Fault::Skipped("it is no longer kept, since it was applied or removed meanwhile".into()));
        }
        self.check(session, rules, writes).await?;
        self.receipt().note_replay(session, *at).await
    }

    pub fn into_written(self) -> Written {
        self.own.into_inner().unwrap_or_else(PoisonError::into_inner)
    }
}
