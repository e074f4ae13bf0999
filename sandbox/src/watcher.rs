//! Clean-up that happens however the owner ends.
//!
//! Destructors run neither for statics nor after SIGKILL. So a shell waits for the end of a pipe, which the kernel
//! closes when the owner dies.

use std::ffi::OsStr;
use std::io::PipeWriter;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};

pub(crate) struct Watcher {
    shell: Child,
    /// Absent only while the watcher is dropped.
    pipe: Option<PipeWriter>,
}

impl Watcher {
    /// Runs `script` once every copy of the pipe is closed. It leads a process group, out of reach of Ctrl-C.
    pub fn spawn(script: &str, argument: impl AsRef<OsStr>) -> Result<Self> {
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

    pub fn process_group(&self) -> i32 {
        self.shell.id() as i32
    }

    /// A copy of the pipe. The script does not run while it is open.
    pub fn hold(&self) -> Result<PipeWriter> {
        Ok(self.pipe.as_ref().context("the watcher is ending")?.try_clone()?)
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        self.pipe = None;
        let _ = self.shell.wait();
    }
}
