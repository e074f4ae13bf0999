//! One run of the server under test.

use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use sakia_testkit::{Endpoint, Folder, Service, Signal};
use serde_json::Value;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

pub struct Server {
    pub service: Service,
    /// From the launch to the first answer on the port.
    pub startup: Duration,
    crash_watch: AbortOnDropHandle<()>,
}

/// The folder holds the config, and must be kept until the process has read that.
pub fn launch(command: &str, config: &Value) -> Result<(Service, Folder)> {
    let folder = Folder::new()?;
    let config_path = folder.path().join("config.json");
    std::fs::write(&config_path, config.to_string())?;
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!(r#"exec {command} -c "$0""#)]).arg(config_path);
    Ok((Service::new(command.into(), config, folder.spawn(&mut shell, "server")?), folder))
}

impl Server {
    /// Waits for the first answer. If the process ends before `stop`, the end of its log goes to `crashes`.
    pub async fn start(command: &str, role: &str, config: &Value, crashes: mpsc::Sender<String>) -> Result<Self> {
        let launched_at = Instant::now();
        let (service, _folder) = launch(&format!("{command} start -r {role}"), config)?;

        let watched = service.clone();
        let crash_watch = AbortOnDropHandle::new(tokio::spawn(async move {
            while watched.exit().is_none() {
                sleep(Duration::from_millis(200)).await;
            }
            let _ = crashes.try_send(format!("the server exited:\n{}", watched.log_tail(20)));
        }));
        let endpoint = Endpoint::at(&service.url);
        let answer = async {
            while endpoint.probe("liveness").await.is_err() {
                sleep(Duration::from_millis(2)).await;
            }
        };
        timeout(Duration::from_secs(60), answer).await.context("the server does not answer on its port")?;
        Ok(Self { service, startup: launched_at.elapsed(), crash_watch })
    }

    pub fn kill(self) {
        drop(self.crash_watch);
        self.service.signal(Signal::KILL);
    }

    pub async fn stop(self) {
        drop(self.crash_watch);
        self.service.signal(Signal::TERM);
        let _ = timeout(Duration::from_secs(30), self.service.wait()).await;
        self.service.signal(Signal::KILL);
    }
}
