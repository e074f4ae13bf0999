//! The subcommands of `sakia rules`.

use std::process::ExitCode;

use anyhow::Result;
use sakia::config::ConfigArgs;

use super::{check, convert, deploy, fix, history, plan, preview, schema, test};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Report every error and warning in a rule file
    Check(check::Args),
    /// Mend, in place, the names and conditions that are refused because they may leak or lose rows
    Fix(fix::Args),
    /// Show the rows that one user would get
    Preview(preview::Args),
    /// Check who gets which rows, and which uploads are taken, against a file of examples
    Test(test::Args),
    /// Write the client's schema for the tables that the rules give
    Schema(schema::Args),
    /// Rewrite bucket definitions as edition 3 streams that give the same rows
    Convert(convert::Args),
    /// Show what deploying a rule file would build, and what devices would download
    Plan(plan::Args),
    /// Build what has changed while clients keep syncing, then switch to the new rules
    Deploy(deploy::Deploy),
    /// Show the active rules and the deployment in progress
    Status(history::StatusArgs),
    /// List every deployment
    History(history::HistoryArgs),
    /// Print the text of a version
    Show(history::Show),
    /// Stop the deployment in progress
    Cancel(deploy::Cancel),
    /// Deploy an earlier version again
    Rollback(deploy::Rollback),
}

impl Command {
    pub async fn run(self, config: &ConfigArgs) -> Result<ExitCode> {
        match self {
            Self::Check(args) => args.run(config).await,
            Self::Fix(args) => args.run(config).await,
            Self::Preview(args) => args.run(config).await,
            Self::Test(args) => args.run(),
            Self::Schema(args) => args.run(config).await,
            Self::Convert(args) => args.run(),
            Self::Plan(args) => args.run(config).await,
            Self::Deploy(args) => args.run(config).await,
            Self::Status(args) => args.run(config).await,
            Self::History(args) => args.run(config).await,
            Self::Show(args) => args.run(config).await,
            Self::Cancel(args) => args.run(config).await,
            Self::Rollback(args) => args.run(config).await,
        }
    }
}
