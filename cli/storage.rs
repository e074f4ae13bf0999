//! `sakia migrate`, `compact` and `teardown`: the upkeep of storage.

use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use sakia::config::ConfigArgs;
use sakia::connect;
use sakia_storage::Storage;

use super::FAILED_TO_START;
use super::output::{note, print};

#[derive(clap::Args)]
pub struct Migrate {
    direction: Direction,
    /// Confirm that `down` is to delete all synced data and stored rules
    #[arg(long)]
    yes: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Direction {
    /// Create or update the tables
    Up,
    /// Drop the tables, with all that they hold; needs --yes
    Down,
}

impl Migrate {
    pub async fn run(self, config: &ConfigArgs) -> Result<ExitCode> {
        let config = config.load()?;
        let storage = connect(&config).await?;
        match self.direction {
            Direction::Up => {
                storage.migrate().await?;
                print("The storage is up to date.");
            }
            Direction::Down => {
                if let Some(leader) = leader(&storage).await? {
                    bail!("the replicator {leader} is using this storage: stop it first");
                }
                ensure!(
                    self.yes,
                    "this deletes all synced data and stored rules in {}, so every device downloads everything again. \
                     To confirm, run `sakia migrate down --yes`",
                    config.storage.address()
                );
                storage.teardown().await?;
                print("The storage is empty.");
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

#[derive(clap::Args)]
pub struct Compact {
    /// Full bucket names. All other buckets with superseded data are compacted too
    #[arg(short, long, value_name = "NAME,..")]
    buckets: Option<String>,
    /// Accepted for existing scripts: lookups are always compacted
    #[arg(short, long)]
    parameter_indexes: bool,
    /// Accepted for existing scripts: lookups are always compacted
    #[arg(long)]
    no_parameter_indexes: bool,
    /// Leave the work to the replicator, which compacts incrementally all the time
    #[arg(long)]
    incremental_only: bool,
}

impl Compact {
    pub async fn run(self, config: &ConfigArgs) -> Result<ExitCode> {
        // A name's parameters may hold commas, so only the start of the list is sure to be the start of a name.
        let first = self.buckets.as_deref().and_then(|names| names.split(',').next());
        ensure!(
            first.is_none_or(|name| name.contains('[')),
            "--buckets takes full names, which end in parameters such as [\"ann\"] or []"
        );
        let config = config.load()?;
        let storage = connect(&config).await?;
        if self.incremental_only {
            print("Nothing to do: the replicator compacts incrementally by itself.");
        } else {
            sakia_replicator::compact_now(storage, config.compaction).await?;
            print("Compacted.");
        }
        Ok(ExitCode::SUCCESS)
    }
}

#[derive(clap::Args)]
pub struct Teardown {
    /// The word TEARDOWN, to confirm
    #[arg(value_name = "TEARDOWN")]
    confirmation: Option<String>,
}

impl Teardown {
    pub async fn run(self, config: &ConfigArgs) -> Result<ExitCode> {
        if self.confirmation.as_deref() != Some("TEARDOWN") {
            note(
                "error: [PSYNC_S0102] this deletes all synced data and stored rules. To confirm, run `sakia teardown TEARDOWN`",
            );
            return Ok(FAILED_TO_START.into());
        }
        let storage = connect(&config.load()?).await?;
        let leader = leader(&storage).await?;
        storage.teardown().await?;
        print("The storage is empty. MongoDB is untouched.");
        if let Some(leader) = leader {
            note(format!("The replicator {leader} is still running, and can do nothing until it is restarted."));
        }
        Ok(ExitCode::SUCCESS)
    }
}

async fn leader(storage: &Storage) -> Result<Option<String>> {
    match storage.inspect().status().await {
        Err(error) if error.is_unmigrated() => Ok(None),
        status => Ok(status?.leader),
    }
}
