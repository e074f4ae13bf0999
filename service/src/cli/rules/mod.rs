//! `sakia rules`: write sync rules, then deploy them as one migrates a schema.

use std::process::ExitCode;

use anyhow::Result;

use crate::config::ConfigArgs;

#[derive(clap::Subcommand)]
pub enum Command {}

impl Command {
    pub async fn run(self, config: &ConfigArgs) -> Result<ExitCode> {
        match self {}
    }
}
