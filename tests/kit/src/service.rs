use std::ops::Deref;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use sakia_sandbox::{Process, Signal};
use serde_json::Value;

use crate::{PATIENCE, Reply, http, wait};

/// The binary under test: `SAKIA_BINARY`, or the one that cargo built with the tests.
pub fn binary() -> PathBuf {
    match ["SAKIA_BINARY", "CARGO_BIN_EXE_sakia"].into_iter().find_map(std::env::var_os) {
        Some(path) => std::path::absolute(path).unwrap(),
        None => std::env::current_exe().unwrap().parent().unwrap().with_file_name("sakia"),
    }
}

/// The user and system time of a process so far, unless it is gone.
pub fn cpu_time(id: u32) -> Option<Duration> {
    /// The unit of the times in `/proc`, on every Linux.
    const TICK: Duration = Duration::from_millis(10);
    let stat = std::fs::read_to_string(format!("/proc/{id}/stat")).ok()?;
    let fields = stat.rsplit_once(')')?.1.split_whitespace();
    Some(TICK * fields.skip(11).take(2).map(|ticks| ticks.parse::<u32>().ok()).sum::<Option<u32>>()?)
}

/// How one process differs from the app's defaults.
#[derive(Clone, Default)]
pub struct Launch {
    /// Laid over the app's config. A null takes a key out.
    pub config: Value,
    pub env: Vec<(String, String)>,
    /// Leaves out the usual `-c FILE`.
    pub without_config: bool,
    /// Another build than the one under test.
    pub binary: Option<PathBuf>,
}

impl Launch {
    pub fn config(config: Value) -> Self {
        Self { config, ..Self::default() }
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    /// The process aborts at this crash point, given as `NAME` or `NAME:COUNT`. Release builds have none.
    pub fn crash_at(point: &str) -> Self {
        Self::default().env("SAKIA_CRASH_AT", point)
    }
}

/// What a command left behind.
#[derive(Debug)]
pub struct Outcome {
    /// `None` after a signal.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    pub fn output(&self) -> String {
        format!("{}{}", self.stdout, self.stderr)
    }

    #[track_caller]
    pub fn success(self) -> Self {
        assert_eq!(self.code, Some(0), "{}", self.output());
        self
    }
}

/// One `sakia` process. `log`, `exit` and `signal` come from [`Process`].
#[derive(Clone)]
pub struct Service {
    pub title: String,
    pub url: String,
    metrics_url: String,
    process: Arc<Process>,
    must_live: Arc<AtomicBool>,
}

impl Deref for Service {
    type Target = Process;
    fn deref(&self) -> &Process {
        &self.process
    }
}

impl Service {
    /// Wraps a process that was started with `config`.
    pub fn new(title: String, config: &Value, process: Process) -> Self {
        let url = format!("http://127.0.0.1:{}", config["port"]);
        let metrics_url = format!("http://127.0.0.1:{}/metrics", config["telemetry"]["prometheus_port"]);
        Self { title, url, metrics_url, process: Arc::new(process), must_live: Arc::default() }
    }

    /// Whether its end fails the test.
    pub fn must_live(&self, must_live: bool) {
        self.must_live.store(must_live, Ordering::Relaxed);
    }

    pub(crate) fn assert_alive(&self) {
        if let Some(exit) = self.exit().filter(|_| self.must_live.load(Ordering::Relaxed)) {
            panic!("`{}` ended by itself ({exit})", self.title);
        }
    }

    /// Waits until the process ends.
    pub async fn ended(&self) -> Outcome {
        self.must_live(false);
        let exit = tokio::time::timeout(PATIENCE, self.wait()).await;
        let exit = exit.unwrap_or_else(|_| panic!("`{}` does not end", self.title));
        Outcome { code: exit.code(), stdout: self.stdout(), stderr: self.stderr() }
    }

    /// Sends SIGTERM, and expects a clean end.
    pub async fn stop(&self) {
        self.assert_alive();
        self.signal(Signal::TERM);
        self.ended().await.success();
    }

    pub async fn kill(&self) {
        self.assert_alive();
        self.signal(Signal::KILL);
        self.ended().await;
    }

    /// All that Prometheus would scrape.
    pub async fn metrics(&self) -> anyhow::Result<String> {
        Ok(Reply::to(http().get(&self.metrics_url)).await?.text)
    }

    /// The value of a metric. Its labels, if it has any, are part of `name`.
    pub async fn metric(&self, name: &str) -> f64 {
        // Nothing has waited for a process that only replicates to open its ports.
        let text = wait::until("the metrics answer", async || self.metrics().await, || self.assert_alive()).await;
        let value = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok());
        value.unwrap_or_else(|| panic!("no metric {name} in\n{text}"))
    }

    /// How many documents it has taken from scans and changes. A small number shows that it took no snapshot.
    pub async fn documents_read(&self) -> usize {
        self.metric("powersync_rows_replicated_total").await as usize
    }

    pub fn resident_bytes(&self) -> u64 {
        self.memory_bytes("VmRSS:")
    }

    pub fn peak_resident_bytes(&self) -> u64 {
        self.memory_bytes("VmHWM:")
    }

    fn memory_bytes(&self, label: &str) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.id())).unwrap();
        let kibibytes = status.split_once(label).unwrap().1.split_whitespace().next().unwrap();
        kibibytes.parse::<u64>().unwrap() * 1024
    }

    pub fn cpu_time(&self) -> Duration {
        cpu_time(self.id()).unwrap()
    }

    pub fn descriptors(&self) -> usize {
        std::fs::read_dir(format!("/proc/{}/fd", self.id())).unwrap().count()
    }
}
