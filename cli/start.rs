//! The service as a process of its own: its flags, signals and exit code.

use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Error, Result};
use sakia::auth::Keyring;
use sakia::config::ConfigArgs;
use sakia::observe::logging;
use sakia::{InvalidRules, Role, serve};
use sakia_rules::Compiled;

use crate::signals::{Hangups, exit_on_panic, shutdown_on_signal};
use crate::{FAILED_TO_START, output, rules};

#[derive(clap::Args)]
pub struct Args {
    /// What this process does
    #[arg(short = 'r', long = "runner-type", value_name = "ROLE", env = "PS_RUNNER_TYPE", default_value = "unified")]
    role: Role,
}

impl Args {
    pub async fn run(self, config: &ConfigArgs) -> Result<ExitCode> {
        logging::use_stdout();
        exit_on_panic();
        let shutdown = shutdown_on_signal()?;
        let hangups = Hangups::listen()?;
        let start = async {
            let loaded = Arc::new(config.load()?);
            let keyring = Arc::new(Keyring::new(&loaded).map_err(Error::msg)?);
            tokio::spawn(hangups.reload_on_each(config.clone(), keyring.clone()));
            serve(loaded, keyring, self.role, shutdown).await
        };
        let Err(error) = start.await else {
            return Ok(ExitCode::SUCCESS);
        };
        if let Some(InvalidRules { name, text, errors, warnings }) = error.downcast_ref() {
            rules::accept(name, text, Compiled { rules: None, errors: errors.clone(), warnings: warnings.clone() })?;
        }
        output::print_error(&error);
        Ok(FAILED_TO_START.into())
    }
}
