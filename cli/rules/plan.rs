//! `sakia rules plan`: what a deployment would cost. It changes nothing.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use indicatif::HumanCount;
use sakia::config::{ConfigArgs, read_text};
use sakia::connect;
use sakia::deploy::buckets::BucketEstimate;
use sakia::deploy::survey::{samples, survey, tables};
use sakia::observe::logging::escape;
use sakia::uploads::missing_indexes;
use sakia_replicator::Origin;
use sakia_replicator::forecast::{Baseline, Sampled, Switch};
use sakia_rules::{Diagnostic, Rules, Sample};
use sakia_source::{Namespace, Source};
use sakia_storage::{Deployment, Storage, Version};
use serde::Serialize;

use super::impact::{self, Impact};
use super::report::{compile, render_all};
use super::steps::{StreamChange, describe_switch, steps};
use super::write_steps::WriteSteps;
use crate::output::{note, print, print_json};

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
    streams: Vec<StreamChange>,
    writes: WriteSteps,
    /// The estimated size of each collection that must be read.
    scans: BTreeMap<String, u64>,
    documents: u64,
    switch: Switch,
    buckets: BucketEstimate,
    /// Names in the rules that match no collection, and indexes that write rules lack.
    warnings: Vec<String>,
    /// The warnings about the file, which are printed with their lines.
    diagnostics: Vec<Diagnostic>,
    user: Option<Impact>,
}

impl Args {
    pub async fn run(self, config: &ConfigArgs) -> Result<ExitCode> {
        let config = config.load()?;
        let text = read_text(&self.file)?;
        let name = self.file.display().to_string();
        let new = compile(&config, &name, &text).await?;
        let (baseline, next) = stored(&connect(&config).await?).await?;
        let old = baseline.active.as_ref().map(|active| &active.rules);
        let source = Source::connect(config.require_source()?);
        let mut sampled = samples(&source, &new).await?;
        let typos = new.near_misses(&sampled);
        if !typos.is_empty() {
            note(render_all(&name, &text, &[], &typos) + "\n");
        }
        // An edit may also take a collection out of a view.
        if let Some(old) = old.filter(|old| old.patterns() != new.patterns()) {
            let is_unread = |sample: &Sample| !reads(&new, sample);
            sampled.extend(samples(&source, old).await?.into_iter().filter(is_unread));
        }
        let writes = WriteSteps::new(old, &new, &sampled);
        let collections = with_sizes(&source, sampled).await?;
        let forecast = baseline.forecast(&new, &collections, &source.settings().database);
        let changed = new.views().iter().zip(&forecast.views).filter(|(_, (origin, _))| *origin != Origin::Kept);
        let mut built = tables(changed.map(|(view, _)| view.as_ref()), &source.settings().database);
        survey(&source, &mut built).await?;
        let absent = built.iter().filter(|table| table.collections.is_empty()).map(|table| table.absence());
        let plan = Plan {
            active_version: baseline.active.as_ref().map(|active| active.version),
            supersedes: next.filter(|next| next.rules != text).map(|next| next.version),
            streams: steps(old, &new, &forecast),
            writes,
            documents: forecast.scans.values().sum(),
            scans: forecast.scans,
            switch: forecast.switch,
            buckets: BucketEstimate::read(&source, &new, config.limits.buckets).await?,
            warnings: absent.chain(missing_indexes(source.settings(), &new).await).collect(),
            diagnostics: [sakia_rules::compile(&text).warnings, typos].concat(),
            user: self.user.measure(&config, &source, old, &new).await?,
        };
        if self.json {
            print_json(&plan)
        } else {
            plan.print()
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Also gives the deployment in progress.
async fn stored(storage: &Storage) -> Result<(Baseline, Option<Deployment>)> {
    match storage.inspect().current_deployments().await {
        Err(error) if error.is_unmigrated() => Ok(Default::default()),
        current => {
            let (active, next) = current?;
            Ok((Baseline::read(storage, active.map(|active| active.version)).await?, next))
        }
    }
}

fn reads(rules: &Rules, sample: &Sample) -> bool {
    rules.views().iter().any(|view| view.reads(&sample.collection()))
}

async fn with_sizes(source: &Source, samples: Vec<Sample>) -> Result<Vec<Sampled>> {
    let mut collections = Vec::new();
    for sample in samples.into_iter().filter(|sample| !sample.documents.is_empty()) {
        let namespace = Namespace { database: sample.database.clone(), name: sample.name.clone() };
        collections.push(Sampled { size: source.estimate(&namespace).await?, sample });
    }
    Ok(collections)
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
        describe_switch(self.switch).into_iter().for_each(print);
        self.buckets.sentences().iter().for_each(|sentence| print(escape(sentence)));
        if let Some(version) = self.supersedes {
            print(format!("Deploying would supersede version {version}, which is in progress."));
        }
        self.warnings.iter().for_each(|warning| print(format!("warning: {}.", escape(warning))));
        self.writes.print();
        if let Some(user) = &self.user {
            user.print();
        }
    }
}
