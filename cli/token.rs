//! `sakia token`: a client token for development.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Error, Result};
use sakia::config::ConfigArgs;
use serde_json::{Map, Value};

use super::output::print;

#[derive(clap::Args)]
pub struct Args {
    /// The user, as `auth.user_id()` gives it to the rules
    #[arg(long, value_name = "USER")]
    sub: String,
    /// More claims, as a JSON object such as '{"team": "red"}'
    #[arg(long, value_name = "JSON", value_parser = parse_object)]
    claims: Option<Map<String, Value>>,
    /// How long it is valid
    #[arg(long, value_name = "SECONDS", default_value_t = 43_200)]
    expires_in: u64,
}

fn parse_object(text: &str) -> Result<Map<String, Value>, String> {
    serde_json::from_str(text).map_err(|error| format!("it is not a JSON object: {error}"))
}

impl Args {
    pub fn run(self, config: &ConfigArgs) -> Result<ExitCode> {
        let lifetime = Duration::from_secs(self.expires_in);
        let claims = self.claims.unwrap_or_default();
        print(sakia::auth::sign(&config.load()?.client_auth, &self.sub, lifetime, claims).map_err(Error::msg)?);
        Ok(ExitCode::SUCCESS)
    }
}
