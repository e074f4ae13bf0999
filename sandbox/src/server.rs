//! What `mongod` and `postgres` have in common: a port, a data folder and a process that can come and go.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::Signal;

use crate::folder::Folder;
use crate::port::Port;
use crate::process::Process;
use crate::user::User;

/// Bounds a hang. A loaded machine can take many seconds to start a server.
const PATIENCE: Duration = Duration::from_secs(120);

/// The signals that end a kind of server.
#[derive(Clone, Copy)]
pub(crate) struct Endings {
    pub orderly: Signal,
    pub abrupt: &'static str,
}

/// Where a server listens and works.
pub(crate) struct Place {
    pub port: Port,
    pub folder: Folder,
}

impl Place {
    pub fn temporary() -> Result<Self> {
        Ok(Self { port: Port::reserve()?, folder: Folder::new()? })
    }
}

/// One database process. It works in a folder of its own, with its data under `data`.
pub struct Server {
    process: Mutex<Option<Arc<Process>>>,
    program: PathBuf,
    arguments: Vec<String>,
    user: User,
    endings: Endings,
    port: Port,
    folder: Folder,
}

/// A copy of a server's data folder.
pub struct Backup(Folder);

impl Server {
    pub(crate) fn new(
        program: PathBuf,
        arguments: Vec<String>,
        user: User,
        endings: Endings,
        place: Place,
    ) -> Result<Self> {
        let Place { port, folder } = place;
        user.own(folder.path())?;
        Ok(Self { process: Mutex::default(), program, arguments, user, endings, port, folder })
    }

    pub fn port(&self) -> u16 {
        self.port.number()
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port())
    }

    pub fn data(&self) -> PathBuf {
        self.path("data")
    }

    /// The process, unless it was stopped or killed.
    pub fn process(&self) -> Option<Arc<Process>> {
        self.slot().clone()
    }

    /// Starts the process unless it runs, and waits until its port is open.
    pub async fn start(&self) -> Result<()> {
        if self.process().is_none() {
            let mut arguments = self.arguments.clone();
            arguments.push(format!("--port={}", self.port()));
            *self.slot() = Some(Arc::new(self.spawn(&self.program, &arguments)?));
        }
        self.until("open its port", || async { Ok(tokio::net::TcpStream::connect(self.address()).await?) }).await?;
        Ok(())
    }

    /// Shuts down in good order.
    pub async fn stop(&self) {
        let process = self.slot().take();
        if let Some(process) = process {
            process.signal(self.endings.orderly);
            process.signal(Signal::CONT);
            process.wait().await;
        }
    }

    /// Ends at once and writes nothing more, so the next start is a crash recovery.
    pub async fn kill(&self) {
        let process = self.slot().take();
        if let Some(process) = process {
            process.end();
            process.wait().await;
        }
    }

    /// Copies the data folder of a server that does not run.
    pub fn backup(&self) -> Result<Backup> {
        ensure!(self.process().is_none(), "stop the server before copying its data");
        let folder = Folder::new()?;
        copy(&self.data(), &folder.path().join("data"), User::Current)?;
        Ok(Backup(folder))
    }

    /// Replaces the data folder of a server that does not run.
    pub fn restore(&self, backup: &Backup) -> Result<()> {
        ensure!(self.process().is_none(), "stop the server before replacing its data");
        fs::remove_dir_all(self.data())?;
        Ok(copy(&backup.0.path().join("data"), &self.data(), self.user)?)
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, text: &str) -> Result<()> {
        Ok(self.user.write(&self.path(name), text)?)
    }

    /// Runs one of the programs that lie beside the server.
    pub(crate) async fn run_tool(&self, name: &str, arguments: &[&str]) -> Result<()> {
        self.spawn(&self.program.with_file_name(name), arguments)?.succeed().await
    }

    /// Repeats `attempt` until it succeeds. Gives up at once if the server ends.
    pub(crate) async fn until<T, F>(&self, what: &str, attempt: impl Fn() -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let process = self.process().context("the server is stopped")?;
        let deadline = Instant::now() + PATIENCE;
        loop {
            let error = match attempt().await {
                Ok(value) => return Ok(value),
                Err(error) => error,
            };
            if process.exit().is_some() || Instant::now() > deadline {
                bail!("{} did not {what} ({error:#}). Its log ends:\n{}", self.program.display(), process.log_tail(20));
            }
            tokio::time::sleep(Duration::from_millis(25)).await;
        }
    }

    fn spawn(&self, program: &Path, arguments: &[impl AsRef<std::ffi::OsStr>]) -> Result<Process> {
        let mut command = self.user.command(program);
        // Variables such as PGDATA or an uninstalled locale must not reach a private server.
        command.args(arguments).env_clear().env("LC_ALL", "C");
        for name in ["PATH", "LD_LIBRARY_PATH"] {
            command.envs(std::env::var_os(name).map(|value| (name, value)));
        }
        self.folder.spawn_ending_with(self.endings.abrupt, &mut command, "log")
    }

    fn slot(&self) -> std::sync::MutexGuard<'_, Option<Arc<Process>>> {
        self.process.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn copy(from: &Path, to: &Path, owner: User) -> std::io::Result<()> {
    if from.is_dir() {
        fs::create_dir(to)?;
        fs::set_permissions(to, from.metadata()?.permissions())?;
        for entry in fs::read_dir(from)? {
            let name = entry?.file_name();
            copy(&from.join(&name), &to.join(&name), owner)?;
        }
    } else {
        fs::copy(from, to)?;
    }
    owner.own(to)
}
