//! `sakia test-connection`: all that the databases must offer, each fault with its cure. It changes nothing.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use indicatif::HumanDuration;
use sakia::auth::Keyring;
use sakia::config::{Config, ConfigArgs};
use sakia::deploy::survey::{Table, post_image_command, survey, tables};
use sakia::observe::logging::escape;
use sakia_source::{Head, PostImages, Privileges, Source};
use sakia_storage::{BypassCause, ReplicaSettings, Storage};
use serde::Serialize;
use serde_json::json;

use super::output::{print, print_json};

/// The first whose change streams tell all that sakia needs.
const MONGO_MAJOR_MIN: u32 = 6;
const POSTGRES_MAJOR_MIN: i32 = 14;
/// Enough to mend an outage that began overnight.
const OPLOG_WINDOW_MIN: Duration = Duration::from_hours(24);

#[derive(clap::Args)]
#[command(after_help = "Exits with 1 if a check fails, and with 0 if there are only warnings.")]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Check {
    name: &'static str,
    result: CheckResult,
    message: String,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum CheckResult {
    Ok,
    Warning,
    Failed,
}

impl CheckResult {
    fn label(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Warning => "warning",
            Self::Failed => "FAILED",
        }
    }
}

#[derive(Default)]
struct Checks(Vec<Check>);

impl Checks {
    fn add(&mut self, name: &'static str, result: CheckResult, message: impl Into<String>) {
        self.0.push(Check { name, result, message: message.into() });
    }

    /// One line for each fault or, with none, one that says what was found.
    fn require(&mut self, name: &'static str, faults: impl IntoIterator<Item = String>, otherwise: impl Into<String>) {
        let before = self.0.len();
        faults.into_iter().for_each(|fault| self.add(name, CheckResult::Failed, fault));
        if self.0.len() == before {
            self.add(name, CheckResult::Ok, otherwise);
        }
    }
}

impl Args {
    pub async fn run(self, config: &ConfigArgs) -> Result<ExitCode> {
        let config = config.load()?;
        let mut checks = Checks::default();
        let stored_rules = check_storage(&config, &mut checks).await.unwrap_or_else(|error| {
            checks.add("Postgres", CheckResult::Failed, format!("{}: {error}", config.storage.address()));
            None
        });
        let rules = check_rules(&config, stored_rules, &mut checks);
        let uploads = check_uploads(&config, rules.as_ref()).await;
        if let Err(error) = check_source(&config, rules, &mut checks).await {
            checks.add("MongoDB", CheckResult::Failed, format!("{error:#}"));
        }
        checks.0.extend(uploads);
        if let Err(fault) = Keyring::new(&config) {
            checks.add("Clients", CheckResult::Failed, fault);
        } else if let Some(fault) = config.client_auth.fault() {
            checks.add("Clients", CheckResult::Warning, fault);
        }
        let passes = checks.0.iter().all(|check| check.result != CheckResult::Failed);
        if self.json {
            print_json(&json!({ "ok": passes, "checks": checks.0 }));
        } else {
            for Check { name, result, message } in &checks.0 {
                print(format!("{:<8} {name}: {}", result.label(), escape(message)));
            }
        }
        Ok(if passes { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

/// Gives the newest stored rules, if there are any.
async fn check_storage(config: &Config, checks: &mut Checks) -> Result<Option<String>> {
    let storage = Storage::connect(&config.storage).await?;
    let server = storage.inspect().server().await?;
    let deployments = match storage.inspect().current_deployments().await {
        Err(error) if error.is_unmigrated() => None,
        deployments => Some(deployments?),
    };
    let faults = [
        (
            server.major_version < POSTGRES_MAJOR_MIN,
            format!("version {} is too old. Use {POSTGRES_MAJOR_MIN} or later", server.version),
        ),
        (server.is_read_only, "it is read-only. Point storage.uri at a primary that accepts writes".into()),
        (
            deployments.is_none() && !server.may_create,
            "the user cannot create the schema sakia. Grant it CREATE on the database".into(),
        ),
        (
            deployments.is_none() && !config.auto_migrate,
            "it has no tables, and automatic migration is off. Run `sakia migrate up`".into(),
        ),
    ];
    let faults = faults.into_iter().filter_map(|(is_fault, message)| is_fault.then_some(message));
    checks.require("Postgres", faults, format!("{}, version {}", config.storage.address(), server.version));
    if let Some(settings) = &config.read_replica {
        let (verdict, finding) = check_replica(&storage, settings).await;
        checks.add("Read replica", verdict, format!("{}: {finding}", settings.server.address()));
    }
    Ok(deployments.and_then(|(active, next)| next.or(active)).map(|deployment| deployment.rules))
}

async fn check_replica(storage: &Storage, settings: &ReplicaSettings) -> (CheckResult, String) {
    match storage.examine_replica(settings).await {
        Ok(None) => (CheckResult::Ok, "it follows the primary".into()),
        Ok(Some(fault)) if fault.cause == BypassCause::Behind => (CheckResult::Warning, fault.to_string()),
        Ok(Some(fault)) => (CheckResult::Failed, fault.to_string()),
        Err(error) if error.is_unmigrated() => {
            (CheckResult::Warning, "it answers, but cannot be compared with the primary before that has tables".into())
        }
        Err(error) => (CheckResult::Failed, error.to_string()),
    }
}

fn check_rules(config: &Config, stored: Option<String>, checks: &mut Checks) -> Option<sakia_rules::Rules> {
    let (name, text) = match (&config.rules, stored) {
        (Some(source), _) => (source.name(), source.read()),
        (None, Some(text)) => ("the stored rules".into(), Ok(text)),
        (None, None) => {
            checks.add("Rules", CheckResult::Warning, "there are none yet, so no collection is checked");
            return None;
        }
    };
    let text = text.inspect_err(|error| checks.add("Rules", CheckResult::Failed, format!("{error:#}"))).ok()?;
    let compiled =
        if config.rules.is_some() { sakia_rules::compile(&text) } else { sakia_rules::compile_stored(&text) };
    checks.require("Rules", compiled.errors.iter().map(|error| format!("{name}: {error}")), &name);
    compiled.rules
}

/// Gives `None` if there are no write rules.
async fn check_uploads(config: &Config, rules: Option<&sakia_rules::Rules>) -> Option<Check> {
    let missing = sakia::uploads::missing_rights(config.uploads.as_ref()?, rules?.writes()?).await;
    let fault = missing.unwrap_or_else(|error| Some(error.to_string()));
    let fault = fault.or(sakia::uploads::missing_hook(config, rules?.writes()?));
    let result = if fault.is_some() { CheckResult::Failed } else { CheckResult::Ok };
    Some(Check { name: "Uploads", result, message: fault.unwrap_or("the user can write what the rules allow".into()) })
}

async fn check_source(config: &Config, rules: Option<sakia_rules::Rules>, checks: &mut Checks) -> Result<()> {
    let settings = config.require_source()?;
    let source = Source::connect(settings);
    let version = source.version().await.map_err(|error| anyhow::anyhow!("{}: {error}", settings.address()))?;
    let is_old = version
        .split('.')
        .next()
        .and_then(|major| major.parse().ok())
        .is_some_and(|major: u32| major < MONGO_MAJOR_MIN);
    let fault = is_old.then(|| format!("version {version} is too old. Use {MONGO_MAJOR_MIN}.0 or later"));
    checks.require("MongoDB", fault, format!("{}, version {version}", settings.address()));
    let head = source.head().await;
    let deployment = match &head {
        Ok(head) if head.cluster.is_some() => "it is a sharded cluster, and the user may see what its shards commit",
        _ => "it has a primary",
    };
    checks.require("Replica set", head.as_ref().err().map(ToString::to_string), deployment);
    let Ok(head) = head else { return Ok(()) };

    let views = rules.iter().flat_map(|rules| rules.views()).map(AsRef::as_ref);
    let mut tables = tables(views, &settings.database);
    let privileges = source.privileges().await?;
    let missing = missing_privileges(&privileges, &settings.database, &tables);
    if let Some(fault) = missing {
        checks.add("Privileges", CheckResult::Failed, fault);
    } else {
        // Without a login, only a read shows whether the server demands one.
        survey(&source, &mut tables).await?;
        checks.add("Privileges", CheckResult::Ok, "the user can read and watch what the rules name");
        for table in tables.iter().filter(|table| table.collections.is_empty()) {
            checks.add("Collections", CheckResult::Warning, table.absence());
        }
        check_post_images(settings.post_images, &privileges, &tables, checks);
    }
    check_oplog(&source, head, checks).await;
    Ok(())
}

fn missing_privileges(privileges: &Privileges, database: &str, tables: &[Table]) -> Option<String> {
    // Rules that name another database need one stream over the whole deployment.
    let is_wide = tables.iter().any(|table| table.pattern.database != database);
    let watched = if is_wide { "" } else { database };
    let role = if is_wide { "readAnyDatabase".into() } else { format!("read on {database}") };
    let actions = ["find", "changeStream", "listCollections"].into_iter();
    let missing: Vec<_> = actions.filter(|action| !privileges.allows(action, watched, "")).collect();
    (!missing.is_empty()).then(|| {
        format!("the user lacks {}. Grant it the role {role} (on Atlas, under Database Access)", missing.join(", "))
    })
}

fn check_post_images(mode: PostImages, privileges: &Privileges, tables: &[Table], checks: &mut Checks) {
    const NAME: &str = "Post-images";
    let lacking = tables.iter().flat_map(|table| &table.collections).filter(|one| !one.has_post_images);
    match mode {
        PostImages::Off => checks.add(NAME, CheckResult::Ok, "none are needed"),
        PostImages::ReadOnly => {
            let faults = lacking.map(|one| format!("{} has none. Run {}", one.namespace, post_image_command(one)));
            checks.require(NAME, faults, "they are on");
        }
        PostImages::AutoConfigure => {
            let refused =
                lacking.filter(|one| !privileges.allows("collMod", &one.namespace.database, &one.namespace.name));
            let faults = refused.map(|one| {
                let namespace = &one.namespace;
                let command = post_image_command(one);
                format!("the user may not turn them on for {namespace}. Grant it the action collMod, or run {command}")
            });
            checks.require(NAME, faults, "they are on, or sakia may turn them on");
        }
    }
}

async fn check_oplog(source: &Source, head: Head, checks: &mut Checks) {
    let (verdict, message) = match oplog_window(source, head).await {
        Ok((finding, Some(window))) if window < OPLOG_WINDOW_MIN => (
            CheckResult::Warning,
            format!(
                "{finding}, so a longer outage costs a fresh snapshot. On Atlas, set the minimum oplog window to 24 hours \
                 in the cluster's additional settings (M10 and up). On your own servers, run \
                 db.adminCommand({{ replSetResizeOplog: 1, minRetentionHours: 24 }}) on each"
            ),
        ),
        Ok((finding, _)) => (CheckResult::Ok, finding),
        Err(error) if error.is_unauthorized() => {
            (CheckResult::Warning, "its window is unknown. To see it, grant the user the role read on local".into())
        }
        Err(error) => (CheckResult::Warning, format!("its window is unknown: {error}")),
    };
    checks.add("Oplog", verdict, message);
}

/// What was found, and the window unless it is still growing.
async fn oplog_window(source: &Source, head: Head) -> Result<(String, Option<Duration>), sakia_source::Error> {
    if head.cluster.is_some() {
        let window = source.cluster_oplog_window(head.time).await?;
        let finding = match window {
            None => "it reaches back to the start of every shard".into(),
            Some(Duration::ZERO) => "on some shard it reaches back less than a minute".into(),
            Some(window) => format!("it reaches back at least {} on every shard", HumanDuration(window)),
        };
        return Ok((finding, window));
    }
    let oplog = source.oplog().await?;
    let window = Duration::from_secs(head.time.seconds().saturating_sub(oplog.start.seconds()).into());
    let room = if oplog.is_full { "" } else { ", and has room to grow" };
    Ok((format!("it reaches back {}{room}", HumanDuration(window)), oplog.is_full.then_some(window)))
}
