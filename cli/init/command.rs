//! Samples MongoDB if asked to, writes the files, and says what comes next.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, ensure};
use sakia::propose::{Proposal, sample_database};
use sakia::rule_tests::starter;
use sakia_sandbox::Port;
use sakia_source::{Login, Settings, Source};

use super::choose::{Named, describe_choices};
use super::project::{CONFIG, EXAMPLE_RULES, EXAMPLE_TESTS, Mongo, Project};
use crate::files::{PRIVATE_FOLDER, create, create_secret};
use crate::output::{note, print};

const CONFIG_FILE: &str = "powersync.yaml";
const RULES_FILE: &str = "sync.yaml";
const TESTS_FILE: &str = "sync.test.yaml";
const COMPOSE_FILE: &str = "compose.yaml";
const SECRETS_FILE: &str = "secrets.env";
const COMPOSE_SECRETS_FILE: &str = "compose.env";
const POSTGRES_SECRETS_FILE: &str = "postgres.env";

#[derive(clap::Args)]
#[command(
    after_help = "Writes powersync.yaml, sync.yaml, sync.test.yaml and compose.yaml, and fresh secrets in .sakia/, which git \
    ignores. If one of the files exists, it writes none.\n\nWith --from, no rule is live until you name its collection. On a \
    terminal it asks, and in a script the flags name them."
)]
pub struct Args {
    /// Where to write [default: this folder]
    folder: Option<PathBuf>,
    /// Sample this MongoDB database, and propose rules for its collections. It is only read
    #[arg(long, value_name = "MONGO_URI")]
    from: Option<String>,
    #[command(flatten)]
    named: Named,
}

impl Args {
    pub async fn run(self) -> Result<ExitCode> {
        let folder = self.folder.unwrap_or_default();
        let public = [CONFIG_FILE, RULES_FILE, TESTS_FILE, COMPOSE_FILE].map(|name| folder.join(name));
        let private = [SECRETS_FILE, COMPOSE_SECRETS_FILE, POSTGRES_SECRETS_FILE]
            .map(|name| folder.join(PRIVATE_FOLDER).join(name));
        let existing = public.iter().chain(&private).filter(|path| path.symlink_metadata().is_ok());
        let existing: Vec<_> = existing.map(|path| path.display().to_string()).collect();
        ensure!(
            existing.is_empty(),
            "nothing was written, since that would replace {}. Name a new folder, as in `sakia init sync`",
            existing.join(", ")
        );

        let mut mongo = Mongo::InCompose;
        let mut proposal = None;
        if let Some(uri) = self.from.as_deref().map(str::trim) {
            let settings = settings_of(uri)?;
            note(format!("Sampling {}...", settings.address()));
            let shapes = sample_database(&Source::connect(&settings)).await.with_context(|| settings.address())?;
            ensure!(
                !shapes.is_empty(),
                "{} has no collections. Check the database's name, or run `sakia init` without --from",
                settings.address()
            );
            mongo = Mongo::at(uri, &settings.address());
            self.named.choose(proposal.insert(Proposal::new(&shapes))).context("nothing was written")?;
        }

        let (rules, tests) = match proposal.as_ref().map(Proposal::rules) {
            Some(rules) => {
                let tests = starter(&sakia_rules::compile(&rules).rules.context("the proposed rules are not valid")?)?;
                (rules, tests)
            }
            None => (EXAMPLE_RULES.into(), EXAMPLE_TESTS.into()),
        };
        let project = Project::new(mongo, Port::reserve()?.number());
        std::fs::create_dir_all(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
        create_secret(&folder, SECRETS_FILE, &project.secrets_env())?;
        create_secret(&folder, COMPOSE_SECRETS_FILE, &project.compose_env())?;
        create_secret(&folder, POSTGRES_SECRETS_FILE, &project.postgres_env())?;
        create(&folder.join(CONFIG_FILE), CONFIG)?;
        create(&folder.join(RULES_FILE), &rules)?;
        create(&folder.join(TESTS_FILE), &tests)?;
        create(&folder.join(COMPOSE_FILE), &project.compose())?;

        let [config, rules, tests, compose] = public.map(|path| path.display().to_string());
        let secrets = folder.join(PRIVATE_FOLDER);
        print(format!(
            "Wrote {config}, {rules}, {tests} and {compose}, and secrets in {}, which git ignores.",
            secrets.display()
        ));
        match &proposal {
            Some(proposal) => print(describe_choices(proposal, &rules)),
            None => print(format!(
                "\nStart MongoDB with `docker compose up --wait mongo`, or name your own in {}.",
                secrets.join(SECRETS_FILE).display()
            )),
        }
        let there = if folder.as_os_str().is_empty() { String::new() } else { format!(" in {}", folder.display()) };
        print(format!("Then run `sakia dev`{there}."));
        print("In the app, call the connector's `signIn(db, user)` before a user writes, as docs/connectors.md shows.");
        Ok(ExitCode::SUCCESS)
    }
}

fn settings_of(uri: &str) -> Result<Settings> {
    let (settings, _unread_options) =
        Settings::from_uri(uri, &Login::default()).map_err(|why| anyhow!("--from {why}"))?;
    ensure!(!settings.database.is_empty(), "--from names no database: end the URI's path with /DATABASE");
    Ok(settings)
}
