//! `sakia rules status`, `history` and `show`: the deployments in storage.

use std::process::ExitCode;

use anyhow::{Context, Result};
use sakia::config::ConfigArgs;
use sakia::connect;
use sakia::observe::health::{Health, iso_time};
use sakia::observe::logging::escape;
use sakia::status::errors_in;
use sakia_rules::Diagnostic;
use sakia_storage::{Deployment, DeploymentState, Storage, Version, ViewState};
use serde_json::{Value, json};

use super::report::count;
use crate::output::{ago, print, print_exactly, print_json, share};

#[derive(clap::Args)]
pub struct StatusArgs {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct HistoryArgs {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct Show {
    /// A version from `sakia rules history` [default: the active one]
    version: Option<Version>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl StatusArgs {
    pub async fn run(self, config: &ConfigArgs) -> Result<ExitCode> {
        let storage = connect(&config.load()?).await?;
        let ((active, next), status) =
            (storage.inspect().current_deployments().await?, storage.inspect().status().await?);
        let retired = storage.inspect().views().await?.iter().filter(|view| view.state == ViewState::Retired).count();
        let (scanned, estimated) = status.progress();
        let errors = errors_in(active.as_ref());
        if self.json {
            print_json(&json!({
                "rule_errors": errors,
                "active": active.as_ref().map(to_json),
                "next": next.as_ref().map(to_json),
                "progress": next.is_some().then(|| json!({ "scanned": scanned, "estimated": estimated })),
                "retired_views": retired,
                "stalled": Health::of(&status).stall,
            }));
            return Ok(ExitCode::SUCCESS);
        }
        let describe = |one: &Deployment, at_ms| {
            format!("version {} ({}, {})", one.version, one.origin, ago(status.now_ms, at_ms))
        };
        let active = active.map(|one| describe(&one, one.activated_at_ms.unwrap_or_default()));
        print(format!("Active       {}", active.as_deref().unwrap_or("none")));
        let progress = if estimated > 0 { format!(", {}", share(scanned, estimated)) } else { String::new() };
        let next =
            next.map(|one| format!("{}: {}{progress}", describe(&one, one.requested_at_ms), state_name(one.state)));
        print(format!("In progress  {}", next.as_deref().unwrap_or("none")));
        describe_errors(&errors).iter().for_each(|line| print(format!("Unsafe       {}", escape(line))));
        if retired > 0 {
            print(format!("Deleting     retired views: {retired}"));
        }
        if let Some(why) = Health::of(&status).stall {
            print(format!("Stalled      {}", escape(&why)));
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// One line for each error, and then one for the cure.
pub fn describe_errors(errors: &[Diagnostic]) -> Vec<String> {
    let cure = format!(
        "the active rules run, but have {}: save them with `sakia rules show > FILE`, run `sakia rules fix FILE`, \
         mend the rest, and deploy that",
        count(errors.len(), "error")
    );
    let lines = errors.iter().map(|error| format!("line {}: {}", error.line, error.message));
    lines.chain((!errors.is_empty()).then_some(cure)).collect()
}

impl HistoryArgs {
    pub async fn run(self, config: &ConfigArgs) -> Result<ExitCode> {
        let deployments = connect(&config.load()?).await?.inspect().deployments().await?;
        if self.json {
            print_json(&deployments.iter().map(to_json).collect::<Value>());
            return Ok(ExitCode::SUCCESS);
        }
        print(format!("{:>7}  {:<10}  {:<24}  ORIGIN", "VERSION", "STATE", "REQUESTED"));
        for one in deployments {
            let state = state_name(one.state);
            let requested = iso_time(one.requested_at_ms);
            let error = one.error.map(|error| format!(": {}", escape(&error))).unwrap_or_default();
            print(format!("{:>7}  {state:<10}  {requested}  {}{error}", one.version, one.origin));
        }
        Ok(ExitCode::SUCCESS)
    }
}

impl Show {
    pub async fn run(self, config: &ConfigArgs) -> Result<ExitCode> {
        let storage = connect(&config.load()?).await?;
        let deployment = match self.version {
            Some(version) => find(&storage, version).await?,
            None => storage
                .inspect()
                .current_deployments()
                .await?
                .0
                .context("no rules are active yet: name a version from `sakia rules history`")?,
        };
        if self.json {
            let mut json = to_json(&deployment);
            json["rules"] = deployment.rules.into();
            print_json(&json);
        } else {
            print_exactly(&deployment.rules);
        }
        Ok(ExitCode::SUCCESS)
    }
}

pub async fn find(storage: &Storage, version: Version) -> Result<Deployment> {
    storage
        .inspect()
        .deployment(version)
        .await?
        .with_context(|| format!("there is no version {version}: `sakia rules history` lists them"))
}

pub fn state_name(state: DeploymentState) -> String {
    format!("{state:?}").to_lowercase()
}

fn to_json(deployment: &Deployment) -> Value {
    json!({
        "version": deployment.version,
        "state": deployment.state,
        "origin": deployment.origin,
        "rebuild": deployment.rebuild,
        "requested_at": iso_time(deployment.requested_at_ms),
        "activated_at": deployment.activated_at_ms.map(iso_time),
        "error": deployment.error,
    })
}
