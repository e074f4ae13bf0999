//! The Postgres that a running `sakia dev` uses in place of the config's, so that other commands reach it too.
//!
//! `dev` keeps its URI in a file beside the config, and holds a lock on that file. A file that a killed `dev` has left
//! is not locked, and counts for nothing.

use std::fs::{File, TryLockError};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use sakia_storage::{Settings, SslMode};

use super::secrets::PRIVATE_FOLDER;
use super::text::read_text;

/// Other commands use the announced Postgres until this is dropped.
pub struct DevStorage {
    path: PathBuf,
    _lock: File,
}

impl DevStorage {
    /// `folder` is the config's, and must hold the [`PRIVATE_FOLDER`]. `None` if another `dev` stands in already.
    pub fn announce(folder: &Path, configured: &Settings, uri: &str) -> Result<Option<Self>> {
        let path = path(folder, configured);
        let announce = || {
            let mut file = File::options().write(true).create(true).truncate(false).mode(0o600).open(&path)?;
            match file.try_lock() {
                Err(TryLockError::WouldBlock) => return Ok(None),
                locked => locked?,
            }
            file.set_len(0)?;
            file.write_all(uri.as_bytes()).map(|()| Some(file))
        };
        let lock = announce().with_context(|| format!("cannot write {}", path.display()))?;
        Ok(lock.map(|lock| Self { path, _lock: lock }))
    }

    pub(super) fn find(folder: &Path, configured: &Settings) -> Result<Option<Settings>> {
        let path = path(folder, configured);
        match File::open(&path).map(|file| file.try_lock_shared()) {
            Ok(Err(TryLockError::WouldBlock)) => Self::settings(&read_text(&path)?).map(Some),
            _ => Ok(None),
        }
    }

    /// A server on this machine is asked for no TLS.
    pub fn settings(uri: &str) -> Result<Settings> {
        let (mut settings, _unread_options) =
            Settings::from_uri(uri.trim()).map_err(|why| anyhow!("--postgres {why}"))?;
        if is_this_machine(&settings) {
            settings.ssl_mode = SslMode::Disable;
        }
        Ok(settings)
    }
}

impl Drop for DevStorage {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.path);
    }
}

pub fn is_this_machine(settings: &Settings) -> bool {
    ["127.0.0.1", "localhost", "::1"].contains(&settings.host.as_str())
}

/// Named for the storage that it stands in for, so a config or a variable that names another is left alone.
fn path(folder: &Path, configured: &Settings) -> PathBuf {
    let hash = blake3::hash(configured.address().as_bytes()).to_hex();
    folder.join(PRIVATE_FOLDER).join(format!("dev-{}.uri", &hash[..16]))
}
