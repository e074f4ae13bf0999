//! Who runs a server, and owns its files.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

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
