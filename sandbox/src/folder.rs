//! A folder that processes work in.

use std::fs::DirBuilder;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use anyhow::{Context, Result};

use crate::process::Process;
use crate::secret::secret;
use crate::user::is_root;
use crate::watcher::Watcher;

#[derive(Clone)]
pub struct Folder {
    path: PathBuf,
    watcher: Arc<Watcher>,
}

impl Folder {
    /// A temporary folder, removed when its last clone and every process started in it are gone.
    pub fn new() -> Result<Self> {
        // Under root, Postgres runs as another user, who must be able to reach the folder.
        let mut parent = std::path::absolute(std::env::temp_dir())?;
        let is_closed = |path: &Path| path.metadata().is_ok_and(|folder| folder.permissions().mode() & 0o001 == 0);
        if is_root() && parent.ancestors().any(is_closed) {
            parent = "/tmp".into();
        }
        let path = parent.join(format!("sakia-{}", &secret()?[..12]));
        let watcher = Arc::new(Watcher::spawn(r#"command -p rm -rf "$1""#, &path)?);
        DirBuilder::new()
            .mode(0o700)
            .create(&path)
            .with_context(|| format!("cannot create {}; set TMPDIR to a writable folder", path.display()))?;
        Ok(Self { path, watcher })
    }

    /// A folder that exists, and stays.
    pub(crate) fn lasting(path: &Path) -> Result<Self> {
        Ok(Self { path: path.to_owned(), watcher: Arc::new(Watcher::spawn(":", path)?) })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Starts `command` in this folder and appends its output to the files `LOG.out` and `LOG.err` there.
    pub fn spawn(&self, command: &mut Command, log: &str) -> Result<Process> {
        self.spawn_ending_with("KILL", command, log)
    }

    pub(crate) fn spawn_ending_with(&self, signal: &str, command: &mut Command, log: &str) -> Result<Process> {
        Process::spawn(command.current_dir(&self.path), signal, self.path.join(log), self.watcher.clone())
    }
}
