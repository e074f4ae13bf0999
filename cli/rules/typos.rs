//! Names that are most likely typos, and would lose rows. One that would leak is an error of the audit instead.

use std::io::{IsTerminal, stderr, stdin};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use sakia::config::Config;
use sakia::deploy::survey::samples;
use sakia_rules::{Rules, Sample};
use sakia_source::Source;

use super::report::render_all;
use crate::output::{is_confirmed, note};

/// A deployment needs only Postgres, so it does not wait long for MongoDB.
const SAMPLING_WAIT: Duration = Duration::from_secs(10);

/// None if MongoDB cannot be read, which gets a warning.
pub async fn samples_for(config: &Config, name: &str, rules: &Rules) -> Vec<Sample> {
    read_samples(config, rules).await.unwrap_or_else(|error| {
        note(format!("warning: the names in {name} are not checked against MongoDB: {error:#}"));
        Vec::new()
    })
}

/// Prints them, and tells whether there are any.
pub fn report(name: &str, text: &str, rules: &Rules, samples: &[Sample]) -> bool {
    let found = rules.near_misses(samples);
    if !found.is_empty() {
        note(render_all(name, text, &[], &found) + "\n");
    }
    !found.is_empty()
}

async fn read_samples(config: &Config, rules: &Rules) -> Result<Vec<Sample>> {
    if config.source.is_none() {
        return Ok(Vec::new());
    }
    let source = Source::connect(config.require_source()?);
    Ok(tokio::time::timeout(SAMPLING_WAIT, samples(&source, rules)).await.context("it does not answer")??)
}

/// Asks whoever is at the terminal. A script is not asked, and goes on.
pub fn confirm() -> Result<()> {
    if stdin().is_terminal() && stderr().is_terminal() {
        ensure!(is_confirmed("Deploy anyway?")?, "nothing is deployed");
    }
    Ok(())
}
