//! Recent refusals by rule, for `sakia status` and the console. They come from MongoDB, so they cover all processes.

use std::time::{Duration, SystemTime};

use sakia_storage::Storage;
use sakia_uploads::{RuleRefusals, Uploader};
use serde::Serialize;

use crate::config::Config;

const HOURS: u64 = 24;

#[derive(Serialize)]
pub struct Refusals {
    pub hours: u64,
    /// The most frequent first.
    pub rules: Vec<RuleRefusals>,
    /// Why they cannot be read.
    pub error: Option<String>,
}

impl Refusals {
    /// MongoDB is asked only if the active rules have a `writes` section.
    pub async fn if_uploads_are_taken(config: &Config, storage: &Storage) -> Option<Self> {
        let (active, _) = storage.inspect().current_deployments().await.ok()?;
        sakia_rules::compile_stored(&active?.rules).rules?.writes()?;
        Some(Self::read(&Uploader::new(config.uploads.as_ref()?), SystemTime::now()).await)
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
        match uploader.refusals(now - Duration::from_hours(HOURS)).await {
            Ok(rules) => Self { hours: HOURS, rules, error: None },
            Err(fault) => Self { hours: HOURS, rules: Vec::new(), error: Some(fault.to_string()) },
        }
    }
}
