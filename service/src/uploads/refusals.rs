//! Recent refusals by rule, for `sakia status` and the console. They come from MongoDB, so they cover all processes.

use std::time::{Duration, SystemTime};

use sakia_storage::Storage;
use sakia_uploads::{Fault, Filter, Order, RuleRefusals, Uploader};
use serde::Serialize;

use super::kept::{KeptWork, active_write_rules};
use crate::config::Config;

const HOURS: u64 = 24;
const LATEST_MAX: usize = 10;

#[derive(Serialize)]
pub struct Refusals {
    pub hours: u64,
    /// The most frequent first.
    pub rules: Vec<RuleRefusals>,
    /// The newest first.
    pub latest: Vec<KeptWork>,
    /// Why they cannot be read.
    pub error: Option<String>,
}

impl Refusals {
    /// MongoDB is asked only if the active rules have a `writes` section.
    pub async fn if_uploads_are_taken(config: &Config, storage: &Storage) -> Option<Self> {
        active_write_rules(storage).await.ok()??;
        Some(Self::read(&config.uploader()?, SystemTime::now()).await)
    }

    /// As rows of `sakia status`.
    pub fn lines(&self) -> Vec<String> {
        let summary = match &self.error {
            Some(error) => format!("refusals are unknown: {error}"),
            None => format!("{} refused in {HOURS} hours", self.rules.iter().map(|rule| rule.count).sum::<i64>()),
        };
        let line =
            |each: &RuleRefusals| format!("{:<12} {} by {}. Last: {}", "", each.count, each.rule, each.last_message);
        [format!("{:<12} {summary}", "Uploads")].into_iter().chain(self.rules.iter().map(line)).collect()
    }

    pub async fn read(uploader: &Uploader, now: SystemTime) -> Self {
        let since = now - Duration::from_hours(HOURS);
        let filter = Filter { since_ms: Some(bson::DateTime::from(since).timestamp_millis()), ..Filter::default() };
        let reading = async {
            let rules = uploader.refusals(since).await?;
            let latest = uploader.kept(&filter, Order::NewestFirst, LATEST_MAX).await?;
            Ok::<_, Fault>((rules, latest.work.iter().map(KeptWork::of).collect()))
        };
        match reading.await {
            Ok((rules, latest)) => Self { hours: HOURS, rules, latest, error: None },
            Err(fault) => Self { hours: HOURS, rules: Vec::new(), latest: Vec::new(), error: Some(fault.to_string()) },
        }
    }
}
