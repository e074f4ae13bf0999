//! `sakia rules`: write sync rules, then deploy them as one migrates a schema.

mod check;
mod convert;
mod deploy;
mod history;
mod impact;
mod live;
mod plan;
mod preview;
mod report;
mod schema;
mod watch;

use std::process::ExitCode;

use anyhow::Result;
use sakia_rules::{Compiled, Rules};

pub use self::report::render;
use super::output::note;
use crate::config::ConfigArgs;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Report every error and warning in a rule file
    Check(check::Args),
    /// Show the rows that one user would get
    Preview(preview::Args),
    /// Write the client's schema for the tables that the rules give
    Schema(schema::Args),
    /// Rewrite bucket definitions as edition 3 streams that give the same rows
    Convert(convert::Args),
    /// Show what deploying a rule file would build, and what devices would download
    Plan(plan::Args),
    /// Build what has changed while clients keep syncing, then switch to the new rules
    Deploy(deploy::Deploy),
    /// Show the active rules and the deployment in progress
    Status(history::Status),
    /// List every deployment
    History(history::History),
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
            Self::Preview(args) => args.run(config).await,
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

#[derive(Debug, thiserror::Error)]
#[error("the rules in {0} are not valid, so nothing is deployed")]
pub struct Invalid(String);

impl Invalid {
    /// Prints the errors with their lines.
    pub fn show(name: &str, text: &str, compiled: &Compiled) -> Self {
        show(name, text, compiled);
        Self(name.into())
    }
}

/// Prints errors and warnings on the way.
fn compile(name: &str, text: &str) -> Result<Rules, Invalid> {
    let compiled = sakia_rules::compile(text);
    show(name, text, &compiled);
    compiled.rules.ok_or_else(|| Invalid(name.into()))
}

fn show(name: &str, text: &str, compiled: &Compiled) {
    if !compiled.errors.is_empty() || !compiled.warnings.is_empty() {
        note(report::render(name, text, compiled) + "\n");
    }
}
