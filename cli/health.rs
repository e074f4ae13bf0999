//! `sakia health`: asks a probe, for containers that have no HTTP client.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use sakia::config::ConfigArgs;
use sakia_sync::refusal::excerpt;
use url::Url;

use super::output::print;

const DEADLINE: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Args {
    #[arg(default_value = "liveness", value_parser = ["startup", "readiness", "liveness", "replication"])]
    probe: String,
    /// The address of the process, or of one of its probes. No config is then needed
    #[arg(long)]
    url: Option<Url>,
}

impl Args {
    pub async fn run(self, config: &ConfigArgs) -> Result<ExitCode> {
        let mut url = match self.url {
            Some(url) => url,
            None => format!("http://{}", config.load()?.local_address()).parse()?,
        };
        if url.path() == "/" {
            url.set_path(&format!("probes/{}", self.probe));
        }
        let client = reqwest::Client::builder().no_proxy().timeout(DEADLINE).build()?;
        let response = client.get(url.clone()).send().await.map_err(|error| {
            let cause = anyhow::Error::from(error).root_cause().to_string();
            anyhow!("nothing answers at {url} ({cause}). In the role sync, the port opens only with healthcheck.probes.use_http")
        })?;
        let status = response.status();
        ensure!(status.is_success(), "{url} answers {status}: {}", excerpt(&response.text().await?));
        print("ok");
        Ok(ExitCode::SUCCESS)
    }
}
