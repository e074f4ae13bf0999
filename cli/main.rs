//! The command line. Each command is a file with its arguments and a `run` that gives the exit code.

mod demo;
mod dev;
mod devices;
mod files;
mod health;
mod init;
mod key;
#[cfg(test)]
mod manual;
mod output;
mod progress;
mod rules;
mod signals;
mod start;
mod status;
mod storage;
mod test_connection;
mod token;
mod trace;
mod uploads;
mod verify;

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use sakia::config::ConfigArgs;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The reference service's exit code for that, which existing scripts may test.
const FAILED_TO_START: u8 = 150;

/// Syncs MongoDB to the SQLite databases of PowerSync clients, through buckets in Postgres.
#[derive(Parser)]
#[command(name = "sakia", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    config: ConfigArgs,
}

#[derive(Subcommand)]
enum Command {
    /// Write a config, rules and a compose file for a new project
    Init(init::Args),
    /// Run the service on loopback with a private Postgres, and deploy the rule file on each save
    Dev(dev::Args),
    /// Run the service
    Start(start::Args),
    /// Check, preview, deploy and roll back sync rules
    #[command(subcommand)]
    Rules(rules::Command),
    /// See it work, on private databases with sample data
    Demo(demo::Args),
    /// Show the leader, position, lag, snapshot progress, last error and skipped documents
    Status(status::Args),
    /// List the devices that are connected or were lately, or revoke or offboard a user
    Devices(devices::Args),
    /// Say whether a user's device gets a document, and what keeps it away
    Trace(trace::Args),
    /// List the uploads that were refused, or apply them again
    #[command(subcommand)]
    Uploads(uploads::Command),
    /// Compare MongoDB with what devices would download, and repair what differs
    Verify(verify::Args),
    /// Check both databases, and say how to mend what is wrong
    TestConnection(test_connection::Args),
    /// Ask a probe of a running process; exit with 0 if it passes
    Health(health::Args),
    /// Make a client token for development, from a shared key in the config
    Token(token::Args),
    /// Make a key for signing client tokens, and print its JWKS
    Key(key::Args),
    /// Create, update or drop the tables in Postgres
    Migrate(storage::Migrate),
    /// Erase all superseded data now, rather than when its turn comes
    Compact(storage::Compact),
    /// Delete all synced data and stored rules from Postgres
    Teardown(storage::Teardown),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

impl Command {
    async fn run(self, config: &ConfigArgs) -> Result<ExitCode> {
        let is_service = matches!(self, Self::Start(_) | Self::Dev(_));
        let config = &if is_service { config.clone() } else { config.following_dev() };
        match self {
            Self::Init(args) => args.run().await,
            Self::Dev(args) => args.run(config).await,
            Self::Start(args) => args.run(config).await,
            Self::Rules(command) => command.run(config).await,
            Self::Demo(args) => args.run().await,
            Self::Status(args) => args.run(config).await,
            Self::Devices(args) => args.run(config).await,
            Self::Trace(args) => args.run(config).await,
            Self::Uploads(command) => command.run(config).await,
            Self::Verify(args) => args.run(config).await,
            Self::TestConnection(args) => args.run(config).await,
            Self::Health(args) => args.run(config).await,
            Self::Token(args) => args.run(config),
            Self::Key(args) => args.run(),
            Self::Migrate(args) => args.run(config).await,
            Self::Compact(args) => args.run(config).await,
            Self::Teardown(args) => args.run(config).await,
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "sakia", &mut script);
                output::print(String::from_utf8_lossy(&script));
                Ok(ExitCode::SUCCESS)
            }
        }
    }
}

fn main() -> ExitCode {
    let cli = Cli::parse_from(std::env::args_os().map(with_two_dashes));
    let result = tokio::runtime::Runtime::new().map_err(Into::into).and_then(|runtime| {
        let result = runtime.block_on(cli.command.run(&cli.config));
        // Waiting would let a stuck DNS look-up hold the exit.
        runtime.shutdown_background();
        result
    });
    result.unwrap_or_else(|error| {
        output::print_error(&error);
        ExitCode::FAILURE
    })
}

/// The reference service has two long flags with one dash, which clap would read as runs of short flags.
fn with_two_dashes(argument: OsString) -> OsString {
    let rewritten = [("-c64", "--config-base64"), ("-sync64", "--sync-base64")].iter().find_map(|(old, new)| {
        let rest = argument.to_str()?.strip_prefix(old)?;
        (rest.is_empty() || rest.starts_with('=')).then(|| format!("{new}{rest}").into())
    });
    rewritten.unwrap_or(argument)
}
