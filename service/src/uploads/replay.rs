//! A replay of kept work under the active rules: first what it would do, and then the doing.

use std::collections::HashMap;

use anyhow::{Context, Result};
use sakia_rules::Rules;
use sakia_storage::{Storage, UserKey};
use sakia_uploads::{Filter, Kept, KeptList, Order, Replayed, Replayer, Uploader};

use super::kept::{KeptWork, active_write_rules};

/// Of one replay. The rest wait for the next.
const TRANSACTIONS_MAX: usize = 100_000;

pub struct Report {
    pub work: KeptWork,
    pub result: Replayed,
}

pub struct Replay<'a> {
    uploader: &'a Uploader,
    storage: &'a Storage,
    rules: Rules,
    list: KeptList,
    is_forced: bool,
}

impl<'a> Replay<'a> {
    /// A forced one also takes the work of revoked users, and work on fields that have changed since.
    pub async fn new(uploader: &'a Uploader, storage: &'a Storage, filter: &Filter, is_forced: bool) -> Result<Self> {
        let rules = active_write_rules(storage).await?;
        let rules = rules.context("the active rules have no `writes` section, so they allow no upload")?;
        let list = uploader.kept(filter, Order::OldestFirst, TRANSACTIONS_MAX).await?;
        Ok(Self { uploader, storage, rules, list, is_forced })
    }

    /// Whether the filter matches more than this replay holds.
    pub fn has_more(&self) -> bool {
        self.list.has_more
    }

    /// Judges each transaction against the documents as they are, without the writes of those before it.
    pub async fn preview(&self, report: impl FnMut(Report)) -> Result<()> {
        self.each(async |replayer, kept| Ok(replayer.preview(kept).await?), report).await
    }

    /// It ends at the first fault, so that no later edit gets ahead of an earlier one.
    pub async fn apply(&self, report: impl FnMut(Report)) -> Result<()> {
        self.each(async |replayer, kept| Ok(replayer.apply(kept).await?), report).await
    }

    async fn each(
        &self,
        replay: impl AsyncFn(&mut Replayer, &Kept) -> Result<Replayed>,
        mut report: impl FnMut(Report),
    ) -> Result<()> {
        let revocations = self.storage.revocations().since(0).await?.revocations;
        let revoked: HashMap<_, _> = revocations
            .iter()
            .map(|each| (each.user, if each.is_offboarded { i64::MAX } else { each.issued_before }))
            .collect();
        let writes = self.rules.writes().expect("only such rules are taken");
        let mut replayer = Replayer::new(self.uploader, writes, self.is_forced);
        for kept in &self.list.work {
            // Work that came after a revocation was sent with a later token, so its user has been let in again.
            let is_revoked = revoked.get(&UserKey::new(&kept.user_id)).is_some_and(|before| {
                let issued_at = kept.claims().get("iat").and_then(serde_json::Value::as_f64);
                issued_at.map_or(kept.at.timestamp_millis() / 1000, |time| time as i64) < *before
            });
            let result = match is_revoked && !self.is_forced {
                true => Replayed::Skipped("its user has been revoked".into()),
                false => replay(&mut replayer, kept).await?,
            };
            report(Report { work: KeptWork::of(kept), result });
        }
        Ok(())
    }
}
