//! One run of the server under test, and what Linux says about its process.

use std::fs::{self, File};
use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};
use tokio::process::Command;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::transport::Endpoint;

/// The unit of the times in `/proc`, on every Linux.
const TICK: Duration = Duration::from_millis(10);

pub struct Server {
    pid: u32,
    launched_at: Instant,
    stop: oneshot::Sender<()>,
    keeper: AbortOnDropHandle<()>,
}

impl Server {
    /// If the process ends before `stop`, the end of its log goes to `crashes`.
    pub fn launch(command: &str, config: &Path, crashes: mpsc::Sender<String>) -> Result<Self> {
        let log_path = config.with_file_name("server.log");
        let log = File::create(&log_path)?;
        let launched_at = Instant::now();
        let mut child = Command::new("sh")
            .args(["-c", &format!(r#"exec {command} start -r unified -c "$0""#)])
            .arg(config)
            .current_dir(config.parent().context("the config has no folder")?)
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log)
            .kill_on_drop(true)
            .spawn()?;
        let pid = child.id().context("the server has no process id")?;
        let (stop, stopping) = oneshot::channel();
        let keeper = tokio::spawn(async move {
            tokio::select! {
                _ = child.wait() => {
                    let log = fs::read_to_string(log_path).unwrap_or_default();
                    let tail = &log[log.floor_char_boundary(log.len().saturating_sub(2000))..];
                    let _ = crashes.try_send(format!("the server exited:\n{tail}"));
                }
                _ = stopping => {
                    let _ = Pid::from_raw(pid as i32).map(|pid| kill_process(pid, Signal::TERM));
                    let _ = timeout(Duration::from_secs(30), child.wait()).await;
                }
            }
        });
        Ok(Self { pid, launched_at, stop, keeper: AbortOnDropHandle::new(keeper) })
    }

    /// Waits for the first answer on the port, and returns the time since the launch.
    pub async fn answers(&self, endpoint: &Endpoint) -> Result<Duration> {
        let answer = async {
            while !endpoint.answers().await {
                sleep(Duration::from_millis(2)).await;
            }
        };
        timeout(Duration::from_secs(60), answer).await.context("the server does not answer on its port")?;
        Ok(self.launched_at.elapsed())
    }

    pub async fn stop(self) {
        let _ = self.stop.send(());
        let _ = self.keeper.await;
    }

    pub fn peak_memory_mb(&self) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid))?;
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("no VmHWM in /proc")?;
        Ok(peak.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0)
    }

    /// User and system time so far.
    pub fn cpu_time(&self) -> Result<Duration> {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.pid))?;
        let (_, fields) = stat.rsplit_once(')').context("no process name in /proc")?;
        let ticks = fields.split_whitespace().skip(11).take(2).map(str::parse::<u32>).sum::<Result<u32, _>>()?;
        Ok(TICK * ticks)
    }
}
