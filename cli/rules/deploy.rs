//! `sakia rules deploy`, `rollback` and `cancel`. They leave a request in storage; the replicator does the work.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use sakia::config::{Config, ConfigArgs, RulesSource, read_text};
use sakia::connect;
use sakia::observe::logging::escape;
use sakia::uploads::missing_hook;
use sakia_rules::{Rules, Sample};
use sakia_storage::{Deployment, DeploymentState, Storage, Version};
use serde_json::json;

use super::history::{find, state_name};
use super::report::compile;
use super::typos;
use super::watch::{Ending, watch};
use super::write_steps::about_older_apps;
use crate::output::{note, print, print_json};

const PENDING: u8 = 3;
const OVERTAKEN: u8 = 4;
const EXIT_CODES: &str = "Exit codes:
  0  The rules are active or, with --no-wait, requested
  1  Nothing was deployed: the rules are invalid, or the command was refused or failed
  3  The deployment is stored, but was not seen to finish: no replicator, no Postgres, or --timeout
  4  The deployment was cancelled or superseded";

#[derive(clap::Args)]
#[command(after_help = EXIT_CODES)]
pub struct Deploy {
    /// The new rules
    file: PathBuf,
    /// Build every view anew. Devices download everything again
    #[arg(long)]
    rebuild: bool,
    /// Do not ask when a name looks like a typo
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    wait: WaitArgs,
}

#[derive(clap::Args)]
#[command(after_help = EXIT_CODES)]
pub struct Rollback {
    /// A version from `sakia rules history` [default: the rules that were active before these]
    version: Option<Version>,
    #[command(flatten)]
    wait: WaitArgs,
}

#[derive(clap::Args)]
struct WaitArgs {
    /// Return once the deployment is requested
    #[arg(long)]
    no_wait: bool,
    /// Stop waiting after this time. The deployment goes on
    #[arg(long, value_name = "SECONDS", conflicts_with = "no_wait")]
    timeout: Option<u32>,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
#[command(after_help = "Exits with 1 if no deployment was in progress, or it was switching already.")]
pub struct Cancel {
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

impl Deploy {
    pub async fn run(self, config: &ConfigArgs) -> Result<ExitCode> {
        let config = config.load()?;
        refuse_if_configured(&config)?;
        let text = read_text(&self.file)?;
        let name = self.file.display().to_string();
        let rules = compile(&config, &name, &text).await?;
        let samples = typos::samples_for(&config, &name, &rules).await;
        let storage = connect(&config).await?;
        warn_of_older_apps(&storage, &rules, &samples).await?;
        if let Some(fault) = rules.writes().and_then(|writes| missing_hook(&config, writes)) {
            note(format!("warning: {}.", escape(&fault)));
        }
        if typos::report(&name, &text, &rules, &samples) && !self.yes {
            typos::confirm()?;
        }
        deploy(&storage, &text, "deploy", self.rebuild, self.wait).await
    }
}

impl Rollback {
    pub async fn run(self, config: &ConfigArgs) -> Result<ExitCode> {
        let config = config.load()?;
        refuse_if_configured(&config)?;
        let storage = connect(&config).await?;
        let target = match self.version {
            Some(version) => find(&storage, version).await?,
            None => {
                let (active, next) = storage.inspect().current_deployments().await?;
                if let Some(next) = next {
                    bail!(
                        "version {} is not active yet: wait for it, stop it with `sakia rules cancel`, or name the version to go back to",
                        next.version
                    );
                }
                let is_other = |rules: &str| active.as_ref().is_some_and(|active| active.rules != rules);
                let mut history = storage.inspect().deployments().await?.into_iter();
                let previous = history.find(|one| one.state == DeploymentState::Replaced && is_other(&one.rules));
                previous.context("no other rules were ever active, so there is nothing to go back to")?
            }
        };
        let Ok(rules) = compile(&config, &format!("version {}", target.version), &target.rules).await else {
            bail!(
                "version {0} is refused as it stands, so nothing is deployed. Save it with `sakia rules show {0} > FILE`, \
                 mend it with `sakia rules fix FILE`, and deploy that",
                target.version
            );
        };
        warn_of_older_apps(&storage, &rules, &[]).await?;
        deploy(&storage, &target.rules, &format!("rollback to {}", target.version), false, self.wait).await
    }
}

impl Cancel {
    pub async fn run(self, config: &ConfigArgs) -> Result<ExitCode> {
        let config = config.load()?;
        let storage = connect(&config).await?;
        let cancelled = storage.requests().cancel_deployment().await?;
        let (_, next) = storage.inspect().current_deployments().await?;
        match (self.json, cancelled) {
            (true, _) => print_json(&json!({ "cancelled": cancelled })),
            (false, Some(version)) => print(format!("Version {version} is cancelled. Clients saw nothing of it.")),
            (false, None) if let Some(next) = next => print(format!(
                "Version {} is switching, so it is too late to cancel. Once it is active, run `sakia rules rollback`.",
                next.version
            )),
            (false, None) => print("No deployment is in progress. To undo the last one, run `sakia rules rollback`."),
        }
        if let (Some(source), Some(_)) = (&config.rules, cancelled) {
            note(format!("The next start deploys {} again.", source.name()));
        }
        Ok(if cancelled.is_some() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

async fn warn_of_older_apps(storage: &Storage, new: &Rules, samples: &[Sample]) -> Result<()> {
    let (active, _) = storage.inspect().current_deployments().await?;
    if let Some(old) = active.and_then(|active| sakia_rules::compile_stored(&active.rules).rules) {
        about_older_apps(&old.harms_to_older_apps(new, samples)).into_iter().for_each(note);
    }
    Ok(())
}

fn refuse_if_configured(config: &Config) -> Result<()> {
    let setting = match config.rules {
        None => return Ok(()),
        Some(RulesSource::Base64(_)) => "-sync64 or POWERSYNC_SYNC_CONFIG_B64, and any sync_config,",
        Some(_) => "sync_config (or sync_rules)",
    };
    bail!(
        "the config supplies the rules, so the next start would undo this. To hand them over to the CLI, remove \
         {setting} from the config of every replicator. The active rules stay in storage and nothing is rebuilt"
    )
}

/// Running it again with the same rules joins the same deployment, so a pipeline can retry.
async fn deploy(storage: &Storage, text: &str, origin: &str, rebuild: bool, wait: WaitArgs) -> Result<ExitCode> {
    let (active, next) = storage.inspect().current_deployments().await?;
    let same = next.as_ref().or(active.as_ref()).filter(|newest| newest.rules == text && !rebuild);
    let version = match same {
        Some(same) => same.version,
        None => storage.requests().request_deployment(text, origin, rebuild).await?,
    };
    if let Some(next) = next.as_ref().filter(|next| next.version != version) {
        note(format!("Version {version} supersedes version {}, which was in progress.", next.version));
    }
    let is_unchanged = same.is_some_and(|same| same.state == DeploymentState::Active);
    if !is_unchanged && active.as_ref().is_some_and(|active| active.origin == "config") {
        note(
            "The active rules came from a config. A replicator that still has them deploys them again when it restarts.",
        );
    }
    let ending = match wait.no_wait && !is_unchanged {
        true => Ending::Pending { has_leader: storage.inspect().status().await?.leader.is_some() },
        false => watch(storage, version, wait.timeout.map(|seconds| Duration::from_secs(seconds.into()))).await,
    };
    let state = if let Ending::Settled(deployment) = &ending { Some(deployment.state) } else { None };
    let code = match state {
        Some(DeploymentState::Active) => 0,
        Some(DeploymentState::Failed) => 1,
        Some(_) => OVERTAKEN,
        None if wait.no_wait => 0,
        None => PENDING,
    };
    let state = state.map_or("pending".into(), state_name);
    let message = if is_unchanged { "is already active with these rules".into() } else { describe(ending) };
    let message = format!("Version {version} {message}.");
    match wait.json {
        true => {
            print_json(&json!({ "version": version, "state": state, "changed": !is_unchanged, "message": message }))
        }
        false => print(message),
    }
    Ok(code.into())
}

fn describe(ending: Ending) -> String {
    match ending {
        Ending::Pending { has_leader: true } => "is in progress. Follow it with `sakia rules status`".into(),
        Ending::Pending { has_leader: false } => {
            "is stored, but no replicator is running. It goes on when `sakia start` runs; \
             `sakia rules cancel` withdraws it"
                .into()
        }
        Ending::Unknown(error) => format!("is stored, but cannot be followed: {error:#}"),
        Ending::Settled(Deployment { state, error, .. }) => match state {
            DeploymentState::Active => "is active".into(),
            DeploymentState::Failed => format!("was refused by the replicator: {}", error.unwrap_or_default()),
            DeploymentState::Cancelled => "was cancelled".into(),
            _ => "was superseded by a later deployment".into(),
        },
    }
}
