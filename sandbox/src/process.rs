//! A process that cannot outlive its owner.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};

use crate::watcher::Watcher;

/// A child process that is killed when dropped.
pub struct Process {
    name: String,
    child: Mutex<Child>,
    log: PathBuf,
    watcher: Mutex<Option<Watcher>>,
    /// Keeps the folder that the process works in.
    _folder: Arc<Watcher>,
}

impl Process {
    /// `ending` names the signal that ends it. Its output is appended to `log` with the extensions `out` and `err`.
    pub(crate) fn spawn(command: &mut Command, ending: &str, log: PathBuf, folder: Arc<Watcher>) -> Result<Self> {
        // The process joins the watcher's group, so it is covered from its first instant and no stale id is signalled.
        let watcher = Watcher::spawn(r#"kill -s "$1" 0; kill -s CONT 0"#, ending)?;
        let output = |extension| File::options().create(true).append(true).open(log.with_extension(extension));
        // As their standard input, the process and its children hold the folder's pipe open until they are dead.
        let child = command
            .stdin(folder.hold()?)
            .stdout(output("out")?)
            .stderr(output("err")?)
            .process_group(watcher.process_group())
            .spawn();
        command.stdin(Stdio::null());
        let name = command.get_program().display().to_string();
        let child = Mutex::new(child.with_context(|| format!("cannot run {name}"))?);
        Ok(Self { name, child, log, watcher: Mutex::new(Some(watcher)), _folder: folder })
    }

    fn child(&self) -> std::sync::MutexGuard<'_, Child> {
        self.child.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn id(&self) -> u32 {
        self.child().id()
    }

    /// How it ended, or `None` while it runs.
    pub fn exit(&self) -> Option<ExitStatus> {
        self.child().try_wait().ok().flatten()
    }

    /// Does nothing once the process has ended.
    pub fn signal(&self, signal: Signal) {
        let mut child = self.child();
        if let Ok(None) = child.try_wait() {
            let _ = kill_process(Pid::from_child(&child), signal);
        }
    }

    /// Has the watcher end the process and its group now.
    pub(crate) fn end(&self) {
        *self.watcher.lock().unwrap_or_else(PoisonError::into_inner) = None;
    }

    pub async fn wait(&self) -> ExitStatus {
        loop {
            if let Some(exit) = self.exit() {
                return exit;
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }

    /// Waits for the end, and fails with the last output unless that was a success.
    pub async fn succeed(self) -> Result<()> {
        let exit = self.wait().await;
        ensure!(exit.success(), "{} failed ({exit}):\n{}", self.name, self.log_tail(20));
        Ok(())
    }

    pub fn stdout(&self) -> String {
        self.output("out")
    }

    pub fn stderr(&self) -> String {
        self.output("err")
    }

    /// Standard output so far, then standard error.
    pub fn log(&self) -> String {
        self.stdout() + &self.stderr()
    }

    fn output(&self, extension: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.log.with_extension(extension)).unwrap_or_default()).into_owned()
    }

    pub fn log_tail(&self, count: usize) -> String {
        let log = self.log();
        let lines: Vec<&str> = log.lines().collect();
        lines[lines.len().saturating_sub(count)..].join("\n")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.end();
        let _ = self.child().wait();
    }
}
