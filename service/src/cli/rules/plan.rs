//! `sakia rules plan`: what a deployment would cost. It changes nothing.
//!
//! A view is kept if storage holds a live one with its identity, which is the test that the replicator applies.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use indicatif::HumanCount;
use sakia_rules::{Rules, SyncStream, View, ViewKind};
use sakia_source::Source;
use sakia_storage::{Deployment, Storage, Version, ViewState};
use serde::Serialize;

use super::impact::{self, Impact};
use crate::cli::connect;
use crate::cli::output::{print, print_json};
use crate::config::{ConfigArgs, read_text};
use crate::deploy::survey::{survey, tables};
use crate::observe::logging::escape;

type Identities = BTreeSet<[u8; 32]>;

#[derive(clap::Args)]
#[command(after_help = "Exits with 1 if the rules are invalid or a database cannot be read.")]
pub struct Args {
    /// The new rules
    file: PathBuf,
    #[command(flatten)]
    user: impact::Args,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Plan {
    active_version: Option<Version>,
    /// The deployment in progress, which this one would supersede.
    supersedes: Option<Version>,
    streams: Vec<Step>,
    /// The estimated size of each collection that must be read.
    scans: BTreeMap<String, u64>,
    documents: u64,
    /// Names in the rules that match no collection.
    warnings: Vec<String>,
    user: Option<Impact>,
}

#[derive(Serialize)]
struct Step {
    name: String,
    action: Action,
    is_new: bool,
    /// Present if it changes.
    auto_subscribe: Option<bool>,
    /// The collections whose rows of this stream devices download in full.
    downloads: BTreeSet<String>,
    /// The collections whose present rows of this stream devices delete.
    removes: BTreeSet<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Action {
    Keep,
    Build,
    Drop,
}

impl Args {
    pub async fn run(self, config: &ConfigArgs) -> Result<ExitCode> {
        let config = config.load()?;
        let text = read_text(&self.file)?;
        let new = super::compile(&self.file.display().to_string(), &text)?;
        let (active, next, live) = match stored(&connect(&config).await?).await {
            Err(error) if error.is_unmigrated() => Default::default(),
            stored => stored?,
        };
        let old = active.as_ref().and_then(|active| sakia_rules::compile_stored(&active.rules).rules);
        let source = Source::connect(config.require_source()?);
        let mut built =
            tables(views(&new).filter(|view| !live.contains(&view.identity())), &source.settings().database);
        survey(&source, &mut built).await?;
        let mut scans = BTreeMap::new();
        for collection in built.iter().flat_map(|table| &table.collections) {
            scans.insert(collection.namespace.to_string(), source.estimate(&collection.namespace).await?);
        }
        let plan = Plan {
            active_version: active.map(|active| active.version),
            supersedes: next.filter(|next| next.rules != text).map(|next| next.version),
            streams: steps(old.as_ref(), &new, &live),
            documents: scans.values().sum(),
            scans,
            warnings: built.iter().filter(|table| table.collections.is_empty()).map(|table| table.absence()).collect(),
            user: self.user.measure(&config, &source, old.as_ref(), &new).await?,
        };
        if self.json {
            print_json(&plan)
        } else {
            plan.print()
        }
        Ok(ExitCode::SUCCESS)
    }
}

async fn stored(
    storage: &Storage,
) -> Result<(Option<Deployment>, Option<Deployment>, Identities), sakia_storage::Error> {
    let (active, next) = storage.inspect().current_deployments().await?;
    let live = storage.inspect().views().await?.into_iter().filter(|view| view.state == ViewState::Live);
    Ok((active, next, live.map(|view| view.identity).collect()))
}

fn views(rules: &Rules) -> impl Iterator<Item = &View> {
    rules.views().iter().map(AsRef::as_ref)
}

/// The stream's views that are not among `others`.
fn lacking<'a>(rules: &'a Rules, stream: &SyncStream, others: &Identities) -> Vec<&'a View> {
    stream.views.iter().map(|&view| &*rules.views()[view]).filter(|view| !others.contains(&view.identity())).collect()
}

/// Devices hold no lookups, so only bucket views count.
fn synced_collections(views: &[&View]) -> BTreeSet<String> {
    let buckets = views.iter().filter(|view| view.kind() == ViewKind::Bucket);
    buckets.flat_map(|view| view.patterns()).map(ToString::to_string).collect()
}

fn steps(old: Option<&Rules>, new: &Rules, live: &Identities) -> Vec<Step> {
    let wanted: Identities = views(new).map(View::identity).collect();
    let mut removals: BTreeMap<&str, _> = BTreeMap::new();
    if let Some(old) = old {
        removals.extend(
            old.streams()
                .iter()
                .map(|stream| (stream.name.as_str(), synced_collections(&lacking(old, stream, &wanted)))),
        );
    }
    let mut steps = Vec::new();
    for stream in new.streams() {
        let (built, removes) = (lacking(new, stream, live), removals.remove(stream.name.as_str()));
        let before = old.and_then(|old| old.streams().iter().find(|one| one.name == stream.name));
        steps.push(Step {
            name: stream.name.clone(),
            action: if built.is_empty() { Action::Keep } else { Action::Build },
            is_new: before.is_none(),
            auto_subscribe: before.filter(|before| before.is_default != stream.is_default).map(|_| stream.is_default),
            downloads: synced_collections(&built),
            removes: removes.unwrap_or_default(),
        });
    }
    let dropped = |(name, removes): (&str, _)| Step {
        name: name.into(),
        action: Action::Drop,
        is_new: false,
        auto_subscribe: None,
        downloads: BTreeSet::new(),
        removes,
    };
    steps.extend(removals.into_iter().map(dropped));
    steps
}

impl Step {
    fn effect(&self) -> String {
        let phrase = |words: &str, names: Vec<&String>| {
            (!names.is_empty()).then(|| words.replace("{}", &Vec::from_iter(names.into_iter().cloned()).join(", ")))
        };
        let phrases = [
            phrase("download {} again", self.downloads.intersection(&self.removes).collect()),
            phrase("download {}", self.downloads.difference(&self.removes).collect()),
            phrase("delete its rows of {}", self.removes.difference(&self.downloads).collect()),
        ];
        let phrases: Vec<String> = phrases.into_iter().flatten().collect();
        let effect = match (self.action, phrases.is_empty()) {
            (_, false) => format!("devices {}", phrases.join(" and ")),
            (Action::Build, _) => "only a lookup is built; devices download just the buckets that they gain".into(),
            (Action::Keep, _) if self.is_new => "new, and made of existing buckets".into(),
            (Action::Keep, _) => "devices keep its buckets".into(),
            (Action::Drop, _) => "its buckets live on in another stream".into(),
        };
        match self.auto_subscribe {
            Some(true) => format!("{effect}; those that do not subscribe now download it too"),
            Some(false) => format!("{effect}; those that do not subscribe now delete its rows"),
            None => effect,
        }
    }
}

impl Plan {
    fn print(&self) {
        print(
            self.active_version
                .map_or("No rules are active yet.\n".into(), |version| format!("Compared with version {version}:\n")),
        );
        let width = self.streams.iter().map(|step| step.name.chars().count()).max().unwrap_or(0).min(60);
        for step in &self.streams {
            let action = format!("{:?}", step.action).to_lowercase();
            print(escape(&format!("  {action:<5}  {:<width$}  {}", step.name, step.effect())));
        }
        let scans: Vec<String> =
            self.scans.iter().map(|(name, size)| format!("{} ({})", escape(name), HumanCount(*size))).collect();
        match scans.is_empty() {
            true => print("\nNo document must be scanned."),
            false => print(format!(
                "\nAbout {} documents must be scanned: {}.",
                HumanCount(self.documents),
                scans.join(", ")
            )),
        }
        if let Some(version) = self.supersedes {
            print(format!("Deploying would supersede version {version}, which is in progress."));
        }
        self.warnings.iter().for_each(|warning| print(format!("warning: {}.", escape(warning))));
        if let Some(user) = &self.user {
            user.print();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rules(streams: &str) -> Rules {
        sakia_rules::compile(&format!("config: {{ edition: 3 }}\nstreams:\n{streams}")).rules.unwrap()
    }

    #[test]
    fn each_stream_is_told_what_devices_will_do() {
        let old = rules(
            "  same: { query: 'SELECT _id AS id FROM a' }
  wider: { query: 'SELECT _id AS id FROM b' }
  joined: { query: 'SELECT _id AS id FROM c WHERE k IN (SELECT k FROM m WHERE u = auth.user_id())' }
  before: { query: 'SELECT _id AS id FROM d' }
  opened: { query: 'SELECT _id AS id FROM g' }
  gone: { query: 'SELECT _id AS id FROM e' }",
        );
        let new = rules(
            "  same: { query: 'select   _id as id from a' }
  wider: { query: 'SELECT _id AS id, title FROM b' }
  joined: { query: 'SELECT _id AS id FROM c WHERE k IN (SELECT k FROM m WHERE u = auth.user_id() AND ok = 1)' }
  after: { query: 'SELECT _id AS id FROM d' }
  opened: { auto_subscribe: true, query: 'SELECT _id AS id FROM g' }
  added: { query: 'SELECT _id AS id FROM f' }",
        );
        let live = views(&old).map(View::identity).collect();
        let told: Vec<String> = steps(Some(&old), &new, &live)
            .iter()
            .map(|step| format!("{:?} {}: {}", step.action, step.name, step.effect()))
            .collect();
        let expected = [
            "Keep same: devices keep its buckets",
            "Build wider: devices download b again",
            "Build joined: only a lookup is built; devices download just the buckets that they gain",
            "Keep after: new, and made of existing buckets",
            "Keep opened: devices keep its buckets; those that do not subscribe now download it too",
            "Build added: devices download f",
            "Drop before: its buckets live on in another stream",
            "Drop gone: devices delete its rows of e",
        ];
        assert_eq!(told, expected);
    }
}
