//! Processes and folders that cannot outlive their owner.
//!
//! Destructors run neither for statics nor after SIGKILL. So each has a watcher: a shell that waits for the end of a
//! pipe, which the kernel closes when the owner dies.

use std::fs::{self, File};
use std::io::PipeWriter;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};

struct Watcher {
    shell: Child,
    pipe: Option<PipeWriter>,
}

impl Watcher {
    /// Runs `script` once every copy of the pipe is closed. It leads a process group, out of reach of Ctrl-C.
    fn spawn(script: &str, argument: impl AsRef<std::ffi::OsStr>) -> Result<Self> {
        let (reader, writer) = std::io::pipe()?;
        let shell = Command::new("/bin/sh")
            .args(["-c", &format!("trap '' HUP INT QUIT TERM; read -r _; {script}"), "sakia-watcher"])
            .arg(argument)
            .current_dir("/")
            .stdin(reader)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .context("cannot run /bin/sh")?;
        Ok(Self { shell, pipe: Some(writer) })
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        self.pipe = None;
        let _ = self.shell.wait();
    }
}

/// A temporary folder, removed when its last clone and every process started in it are gone.
#[derive(Clone)]
pub struct Folder {
    path: PathBuf,
    watcher: Arc<Watcher>,
}

impl Folder {
    pub fn new() -> Result<Self> {
        // Under root, Postgres runs as another user, who must be able to reach the folder.
        let mut parent = std::path::absolute(std::env::temp_dir())?;
        let is_closed = |path: &Path| path.metadata().is_ok_and(|folder| folder.permissions().mode() & 0o001 == 0);
        if is_root() && parent.ancestors().any(is_closed) {
            parent = "/tmp".into();
        }
        let path = parent.join(format!("sakia-{}", &crate::secret()?[..12]));
        let watcher = Arc::new(Watcher::spawn(r#"command -p rm -rf "$1""#, &path)?);
        fs::DirBuilder::new()
            .mode(0o700)
            .create(&path)
            .with_context(|| format!("cannot create {}; set TMPDIR to a writable folder", path.display()))?;
        Ok(Self { path, watcher })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Starts `command` in this folder and appends its output to the files `LOG.out` and `LOG.err` there.
    pub fn spawn(&self, command: &mut Command, log: &str) -> Result<Process> {
        self.spawn_ending_with("KILL", command, log)
    }

    pub(crate) fn spawn_ending_with(&self, signal: &str, command: &mut Command, log: &str) -> Result<Process> {
        // The process joins the watcher's group, so it is covered from its first instant and no stale id is signalled.
        let watcher = Watcher::spawn(r#"kill -s "$1" 0; kill -s CONT 0"#, signal)?;
        let log = self.path.join(log);
        let output = |extension| File::options().create(true).append(true).open(log.with_extension(extension));
        // As their standard input, the process and its children hold the folder's pipe open until they are dead.
        let pipe = self.watcher.pipe.as_ref().context("the folder is being removed")?.try_clone()?;
        let child = command
            .current_dir(&self.path)
            .stdin(pipe)
            .stdout(output("out")?)
            .stderr(output("err")?)
            .process_group(watcher.shell.id() as i32)
            .spawn();
        command.stdin(Stdio::null());
        let name = command.get_program().display().to_string();
        let child = Mutex::new(child.with_context(|| format!("cannot run {name}"))?);
        Ok(Process { name, child, log, watcher: Mutex::new(Some(watcher)), _folder: self.clone() })
    }
}

/// A child process that is killed when dropped.
pub struct Process {
    name: String,
    child: Mutex<Child>,
    log: PathBuf,
    watcher: Mutex<Option<Watcher>>,
    _folder: Folder,
}

impl Process {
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

pub(crate) fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// The user that a program runs as.
#[derive(Clone, Copy)]
pub(crate) enum User {
    Current,
    Other { uid: u32, gid: u32 },
}

impl User {
    /// The current user, or `nobody` in place of root, whom Postgres refuses.
    pub fn unprivileged() -> Self {
        if !is_root() {
            return Self::Current;
        }
        let users = fs::read_to_string("/etc/passwd").unwrap_or_default();
        let entry = users.lines().find(|line| line.starts_with("nobody:")).unwrap_or_default();
        let field = |index| entry.split(':').nth(index).and_then(|id| id.parse().ok()).unwrap_or(65534);
        Self::Other { uid: field(2), gid: field(3) }
    }

    pub fn command(self, program: &Path) -> Command {
        let mut command = Command::new(program);
        if let Self::Other { uid, gid } = self {
            command.uid(uid).gid(gid);
        }
        command
    }

    pub fn own(self, path: &Path) -> std::io::Result<()> {
        match self {
            Self::Current => Ok(()),
            Self::Other { uid, gid } => std::os::unix::fs::chown(path, Some(uid), Some(gid)),
        }
    }

    /// Writes a file that only this user can read, as both servers demand of keys.
    pub fn write(self, path: &Path, text: &str) -> std::io::Result<()> {
        fs::write(path, text)?;
        fs::set_permissions(path, fs::Permissions::from_mode(0o600))?;
        self.own(path)
    }
}
